"""The package's own part of a checkpoint, and the search for the last whole one.

That part is a file of state and, with `sync_ref_model`, the reference policy, which TRL moves and does not save.
"""

import json
import logging
import math
import re
import time
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers.trainer import TRAINER_STATE_NAME

from ..records import Record, read_versioned, unreadable_version
from ..sharding.weights import whole

logger = logging.getLogger(__name__)

STATE_NAME = "trl_feedback_state.json"
VERSION = 1
_REFERENCE_NAME, _REFERENCE_VERSION = "reference.safetensors", "1"


def write_state(checkpoint: Path, method: str, state: Record) -> None:
    (checkpoint / STATE_NAME).write_text(
        json.dumps({"version": VERSION, "method": method, "saved_at": time.time(), **state}, indent=2)
    )


def read_state(checkpoint: Path, method: str) -> Record:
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
    saved_method, state = read_versioned(path, VERSION, lambda state: (state["method"], state))
    if saved_method != method:
        raise ValueError(f"{checkpoint} was saved by {saved_method}, not {method}. Pass it as the model instead.")
    return state


def is_whole(checkpoint: Path) -> bool:
    """Whether a save finished. The trainer's state is written last, once every rank has written its files."""
    try:
        json.loads((checkpoint / TRAINER_STATE_NAME).read_text())
    except (OSError, ValueError):
        return False
    return True


def find(output_dir: Path) -> list[Path]:
    """A folder's checkpoints, in the order of their steps."""
    numbered = [path for path in output_dir.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(numbered, key=step_of)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("-")[2])


def last_whole(output_dir: Path) -> Path | None:
    """The whole checkpoint saved last, which need not have the highest step if two runs have shared the folder."""
    whole = []
    for path in find(output_dir):
        if is_whole(path):
            whole.append(path)
        else:
            logger.warning(f"Skipping {path}, whose save did not finish.")
    return max(reversed(whole), key=saved_at, default=None)


def saved_at(checkpoint: Path) -> float:
    try:
        return float(json.loads((checkpoint / STATE_NAME).read_text())["saved_at"])
    except (OSError, ValueError, KeyError, TypeError):
        return 0.0


def place_in_stream(checkpoint: Path, accumulation: int) -> tuple[int, int]:
    """The epoch of a streamed dataset that a checkpoint was in, and the batches of it that were done.

    transformers takes one epoch to last for all of `max_steps`, and counts the share of that in `epoch`.
    """
    state = json.loads((checkpoint / TRAINER_STATE_NAME).read_text())
    finished = max(math.ceil(state["epoch"]) - 1, 0)
    return finished, round((state["epoch"] - finished) * state["max_steps"] * accumulation)


def reference_weights(model: nn.Module, wanted: bool) -> dict[str, Tensor]:
    """A model's weights in the host's memory, on the ranks that want them. Under ZeRO-3 it is a collective."""
    weights = {}
    for name, parameter in model.named_parameters():
        with whole(parameter) as value:
            if wanted:
                weights[name] = value.to("cpu", copy=True)
    return weights


def save_reference(weights: dict[str, Tensor], checkpoint: Path) -> None:
    save_file(weights, checkpoint / _REFERENCE_NAME, {"version": _REFERENCE_VERSION})


def load_reference(model: nn.Module, checkpoint: Path) -> None:
    """Restore the reference policy from a checkpoint. Under ZeRO-3 it is a collective."""
    path = checkpoint / _REFERENCE_NAME
    if not path.is_file():
        logger.warning(f"{checkpoint} has no {path.name}, so sync_ref_model starts again from the initial reference.")
        return
    with safe_open(path, "pt") as file:
        if (version := file.metadata()["version"]) != _REFERENCE_VERSION:
            raise unreadable_version(path, version)
        for name, parameter in model.named_parameters():
            with whole(parameter, writer=0) as value:
                value.copy_(file.get_tensor(name))
