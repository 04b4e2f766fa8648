"""`load_tasks`: find the rows of a name, a Hub id, a file or a folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from datasets import Dataset

from . import bundled
from .conversion import Conversion
from .files import SUFFIXES, TABLES, Located, read_rows, suffix_of
from .hub import SOURCES, find_source, hub_rows
from .layouts import is_header


def load_tasks(
    name_or_path: str | os.PathLike[str],
    split: str | None = None,
    *,
    config: str | None = None,
    limit: int | None = None,
    own_reward: bool = False,
) -> Dataset:
    """Load tasks, in file order, with `prompt` and the columns that a reward reads.

    JSONL, JSON, CSV, TSV and Parquet are read, also gzipped, up to 2 GiB and 512 Mi characters a line. What is wrong or
    ambiguous is an error with the file, the row and the cause. None of these makes a difference:

    - UTF-8 or UTF-16, a byte-order mark, CRLF or blank lines;
    - a Markdown fence around the file, or comments and commas between JSON lines;
    - another separator, a space after each, title rows, or a row of totals;
    - the case and spacing of splits, and of the headers that this package reads;
    - lists saved as text by JSON, pandas or `Dataset.to_csv`, and numbers as answers.

    A CSV column of your own becomes numbers, lists or dicts if all its cells are. Otherwise, or if any is like `007`,
    `1.10` or `1,250`, it stays text, as does `answer`. An empty cell is `None`.

    With `own_reward`, a file that spells `prompt` exactly keeps all its headers. A column of mixed types is stored as
    JSON, which indexing and the trainers read exactly; `Dataset.to_list` and `map` may change a float's last digit, and
    take no integer beyond 64 bits. Without it, `question` or `problem` beside `answer` is taken as maths.

    Published sets load by a short name, with chat prompts. A row that cannot be graded is left out with a warning.

    - `humaneval`, `humanevalfix`: they share their problems, so never train on one and report on the other.
    - `mbpp`, `mbpp-sanitized`: the prompt shows the first test. A local file is split by `task_id`: prompt 1-10, test
      11-510, validation 511-600 and train 601-974.
    - `kodcode` (CC BY-NC 4.0), `apps`, `livecodebench`: the last is 4.5 GB, or its latest part with `config="v6"`. Its
      private tests are unpickled as plain text only, and may inflate to 512 MiB.
    - `gsm8k`, `math500`, `openr1-math`, `amc23`, `aime24`, `minerva`, `mmlu-pro`.
    - `olympiadbench`: the English text-only maths problems. A row's `error` is its absolute tolerance.
    - `gpqa-diamond`: it is gated. The choices are shuffled, the same way at every load.
    - `theoremqa`: rows with a picture are left out. As in its authors' grader, real numbers may be 4% off and integers
      are rounded; unlike there, the order in a list counts.

    Args:
        name_or_path (`str` or `os.PathLike`):
            A short name such as `"mbpp"`, a Hub id, or a local JSONL, JSON, CSV or Parquet file or a folder of them.
            The format is recognised by its columns.
        split (`str`, *optional*):
            The split. If `None`, it is the whole of a local file, and a named set's `"train"` split if it has one.
            A local file is split only if it is MBPP or has a `split` column.
        config (`str`, *optional*):
            The Hub dataset's configuration, such as `"v6"` for LiveCodeBench.
        limit (`int`, *optional*):
            Stop after this many tasks.
        own_reward (`bool`, *optional*, defaults to `False`):
            Whether the tasks are for a reward of your own. A row with a `prompt` is then kept as it was written,
            and need not suit this package's graders.

    Returns:
        [`~datasets.Dataset`]
    """
    return load_split(name_or_path, split, config, limit, own_reward, must_split=False)


def load_split(
    name_or_path: str | os.PathLike[str],
    split: str | None,
    config: str | None,
    limit: int | None,
    own_reward: bool,
    must_split: bool,
) -> Dataset:
    """Load tasks as `load_tasks` does. With `must_split`, naming a split of a file that has none is an error."""
    if limit is not None and limit < 1:
        raise ValueError(f"limit must be at least 1, but got {limit}.")
    name, path = os.fspath(name_or_path), Path(name_or_path).expanduser()
    if name in bundled.SETS and not path.is_file():
        if config is not None:
            raise ValueError(f"config={config!r} selects part of a Hub dataset, but {name} is bundled. Leave it unset.")
        return Dataset.from_list(bundled.load(name, split or "train")[:limit])
    looks_like_file = suffix_of(path) in SUFFIXES or name.startswith((".", "/", "~"))
    source = None if looks_like_file or path.is_file() else find_source(name)
    if source and not (path.is_dir() and _data_files(path)):
        conversion = Conversion(name, None, limit, own_reward, is_known=source in SOURCES.values())
        return conversion.of(hub_rows(source, split, config))
    if not path.exists():
        known = ", ".join([*bundled.SETS, *SOURCES])
        raise FileNotFoundError(f"{name} is not a file, a folder, a Hub id or a known name ({known}).")
    if config is not None:
        raise ValueError(f"config={config!r} selects part of a Hub dataset, but {name} is local. Leave it unset.")
    files = _data_files(path) if path.is_dir() else [path]
    is_table = all(suffix_of(file) in TABLES for file in files)
    rows = _folder_rows(path, split) if path.is_dir() else read_rows(path, is_header)
    conversion = Conversion(name, split, limit, own_reward, is_text=is_table, must_split=must_split and path.is_file())
    return conversion.of(rows)


def _data_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file() and suffix_of(path) in SUFFIXES)


def _folder_rows(folder: Path, split: str | None) -> Iterator[Located]:
    files = _data_files(folder)
    is_named_for_split = len(files) > 1 or any(re.match("train|test|valid", path.name) for path in files)
    chosen = [path for path in files if path.name.startswith(split)] if split and is_named_for_split else files
    if not chosen or (split is None and len(chosen) > 1):
        names = ", ".join(path.name for path in files) or "no data files"
        raise ValueError(f"{folder} has {names}. Name one file, or a split that the files' names start with.")
    for path in chosen:
        yield from ((f"{path.name}, {where}", row) for where, row in read_rows(path, is_header))
