"""The package's own part of a checkpoint, and the search for the last whole one."""

import json
import logging
import re
from pathlib import Path
from typing import Any

from transformers.trainer import TRAINER_STATE_NAME

logger = logging.getLogger(__name__)

STATE_NAME = "trl_feedback_state.json"
VERSION = 1


def write_state(checkpoint: Path, method: str, state: dict[str, Any]) -> None:
    (checkpoint / STATE_NAME).write_text(json.dumps({"version": VERSION, "method": method, **state}, indent=2))


def read_state(checkpoint: Path, method: str) -> dict[str, Any]:
    path = checkpoint / STATE_NAME
    if not checkpoint.is_dir():
        raise FileNotFoundError(f"Cannot resume from {checkpoint}: there is no such folder.")
    if not is_whole(checkpoint):
        raise ValueError(
            f"Cannot resume from {checkpoint}: its {TRAINER_STATE_NAME} is missing or cut short, so its save did not "
            "finish. Pass resume_from_checkpoint=True to use the last whole checkpoint."
        )
    if not path.is_file():
        raise FileNotFoundError(
            f"Cannot resume from {checkpoint}: it has no {STATE_NAME}, so it was saved by another trainer or with "
            "save_only_model. To start a new run from its weights, pass it as the model."
        )
    try:
        state: dict[str, Any] = json.loads(path.read_text())
        version, saved_method = state["version"], state["method"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"Cannot resume from {checkpoint}: {STATE_NAME} is damaged ({error}).") from error
    if version != VERSION:
        raise ValueError(f"{path} has format {version}, but this release reads format {VERSION}. Upgrade trl_feedback.")
    if saved_method != method:
        raise ValueError(f"{checkpoint} was saved by {saved_method}, not {method}. Pass it as the model instead.")
    return state


def is_whole(checkpoint: Path) -> bool:
    """The trainer's state is written last, once every rank has written its files."""
    try:
        json.loads((checkpoint / TRAINER_STATE_NAME).read_text())
    except (OSError, ValueError):
        return False
    return True


def last_whole(output_dir: Path) -> Path:
    numbered = [path for path in output_dir.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    for path in sorted(numbered, key=lambda path: int(path.name.rpartition("-")[2]), reverse=True):
        if is_whole(path):
            return path
        logger.warning(f"Skipping {path}, whose save did not finish.")
    raise ValueError(f"There is no whole checkpoint in {output_dir}. Start without resume_from_checkpoint.")
