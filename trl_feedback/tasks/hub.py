"""Finds published sets on the Hub, and reads their rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import datasets
import huggingface_hub

from .files import Located, read_rows


@dataclass(frozen=True)
class Source:
    """The place of a published set on the Hub."""

    repo: str
    config: str | None = None
    split: str = "train"  # the default
    is_exam: bool = False  # its one split, whatever its name, is also the test split


SOURCES = {
    "humaneval": Source("openai/openai_humaneval", split="test"),
    "humanevalfix": Source("bigcode/humanevalpack", "python", "test"),
    "mbpp": Source("google-research-datasets/mbpp", "full"),
    "mbpp-sanitized": Source("google-research-datasets/mbpp", "sanitized"),
    "kodcode": Source("KodCode/KodCode-V1"),
    "apps": Source("codeparrot/apps"),
    "livecodebench": Source("livecodebench/code_generation_lite", "release_v6", "test"),
    "gsm8k": Source("openai/gsm8k", "main"),
    "math500": Source("HuggingFaceH4/MATH-500", split="test"),
    "openr1-math": Source("open-r1/OpenR1-Math-220k", "default"),
    "amc23": Source("math-ai/amc23", split="test"),
    "aime24": Source("HuggingFaceH4/aime_2024", is_exam=True),
    "olympiadbench": Source("Hothan/OlympiadBench", "OE_TO_maths_en_COMP", is_exam=True),
    "minerva": Source("math-ai/minervamath", split="test"),
    "mmlu-pro": Source("TIGER-Lab/MMLU-Pro", split="test"),
    "gpqa-diamond": Source("Idavidrein/gpqa", "gpqa_diamond", is_exam=True),
    "theoremqa": Source("TIGER-Lab/TheoremQA", split="test"),
}


def find_source(name: str) -> Source | None:
    """Find a set by its short name, in any case and punctuation, or by its Hub id."""

    def bare(text: str) -> str:
        return re.sub(r"[-_ ]", "", text.lower())

    for short, source in SOURCES.items():
        if bare(name) in (bare(short), bare(source.repo)):
            return source
    return Source(name) if re.fullmatch(r"[\w.-]+/[\w.-]+", name) else None


def hub_rows(source: Source, split: str | None, config: str | None) -> Iterator[Located]:
    split = source.split if split is None or (source.is_exam and split == "test") else split
    config = config or source.config
    if files := _files_behind_script(source.repo, split, config):
        for name in files:
            path = Path(huggingface_hub.hf_hub_download(source.repo, name, repo_type="dataset"))
            yield from ((f"{name}, {where}", row) for where, row in read_rows(path, bool))
        return
    rows = datasets.load_dataset(source.repo, config, split=split)
    for name, feature in getattr(rows, "features", {}).items():
        if isinstance(feature, datasets.Image):  # decoding would need Pillow, only for the row to be left out
            rows = rows.cast_column(name, datasets.Image(decode=False))
    yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))


def _files_behind_script(repo: str, split: str, config: str | None) -> list[str]:
    """The data files of a set that is published with a loading script, which `datasets` no longer runs."""
    if repo == SOURCES["apps"].repo:
        if split not in ("train", "test") or config not in (None, "all"):
            raise ValueError("APPS has the splits 'train' and 'test'. To choose a difficulty, filter the result.")
        return [f"{split}.jsonl"]
    if repo == SOURCES["livecodebench"].repo:
        version = re.fullmatch(r"(release_)?v([1-6])", config or "")
        if split != "test" or not version:
            raise ValueError("LiveCodeBench has the split 'test', and configs v1 to v6 and release_v1 to release_v6.")
        parts = range(1 if version[1] else int(version[2]), int(version[2]) + 1)
        return [f"test{part if part > 1 else ''}.jsonl" for part in parts]
    return []
