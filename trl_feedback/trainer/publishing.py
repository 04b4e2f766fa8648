"""What goes to the Hub: the model's own files and its card, and nothing else that lies in `output_dir`."""

import logging
import re
from collections.abc import Collection
from pathlib import Path

from ..generation import seen

logger = logging.getLogger(__name__)

_PUBLISHED = re.compile(
    r"""(adapter_|pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?
    | (adapter_|generation_|tokenizer_|processor_|preprocessor_|trl_feedback_)?config\.json
    | (tokenizer|vocab|added_tokens|special_tokens_map|chat_template|tekken)\.json | (vocab|merges)\.txt
    | [^/]*\.(model|tiktoken|jinja) | additional_chat_templates/[^/]*\.jinja
    | (modeling|configuration|tokenization)_\w+\.py
    | (trainer_state|(all|train|eval)_results)\.json | runs/.*tfevents[^/]*
    | README\.md | (LICENSE|NOTICE)(\.\w+)? | \.gitattributes""",
    re.VERBOSE,
)


class Uploads:
    """Chooses the files to upload, and names once those left out. `private` are a checkpoint's that must stay."""

    def __init__(self, private: Collection[str]) -> None:
        self._private = {*private, seen.FILE}
        self._reported = {seen.FILE, "training_args.bin"}

    def choose(self, folder: Path, is_checkpoint: bool) -> set[str]:
        files = _files_in(folder, is_checkpoint)
        chosen = files - self._private if is_checkpoint else set(filter(_PUBLISHED.fullmatch, files))
        left_out = {name.partition("/")[0] for name in files - chosen} - self._reported
        if left_out:
            self._reported |= left_out
            logger.warning(f"Not uploading {', '.join(sorted(left_out))} from {folder}: it may hold training data.")
        return chosen


def model_files(folder: Path) -> set[str]:
    """The files of the model itself and its card, without the run's logs and state."""
    files = filter(_PUBLISHED.fullmatch, _files_in(folder, is_checkpoint=False))
    return {
        name for name in files if not name.startswith("runs/") and not name.endswith(("_state.json", "_results.json"))
    }


def _files_in(folder: Path, is_checkpoint: bool) -> set[str]:
    """The files in a folder that transformers would upload."""
    files = set()
    for entry in folder.iterdir():
        if is_checkpoint or not entry.name.startswith(("_", "checkpoint-")):
            files |= {path.relative_to(folder).as_posix() for path in (entry, *entry.rglob("*")) if path.is_file()}
    return files
