"""Digests of the prompts that a model was trained on, by which evaluation keeps those rows out of a test score."""

import hashlib
import json
import random
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from ..records import read_versioned
from ..rollouts.tree import Task, Text, question_of

if TYPE_CHECKING:
    from torch.nn import Module

FILE = "trl_feedback_prompts.json"  # never uploaded, since it would confirm a guess at a private task
_VERSION = 1
_IN_MEMORY: "WeakKeyDictionary[Module, set[str]]" = WeakKeyDictionary()


def digest(prompt: Text) -> str:
    """A prompt's digest, which is the same for plain text and for a chat with that text and any system message."""
    return hashlib.blake2b(question_of(prompt).strip().encode(errors="replace"), digest_size=8).hexdigest()


def key(task: Task, by_row: bool = False) -> str:
    """What tells a task from others: its prompt or, where an environment makes the task from it, its whole row."""
    if not by_row:
        return digest(task["prompt"])
    cells = {name: cell for name, cell in task.items() if name not in ("prompt", "split") and cell is not None}
    return digest(question_of(task["prompt"]) + json.dumps(cells, sort_keys=True, default=str))


def held_out(keys: Iterable[str], share: float) -> set[str]:
    """A share of the distinct keys, and one at least. It is the same in every run."""
    distinct = sorted(set(keys))
    return set(random.Random(0).sample(distinct, max(round(share * len(distinct)), 1)))


def attach(model: "Module", digests: set[str]) -> None:
    _IN_MEMORY[model] = digests


def save(folder: Path, digests: set[str]) -> None:
    (folder / FILE).write_text(json.dumps({"version": _VERSION, "digests": sorted(digests)}))


def seen_by(model: "str | Path | Module") -> set[str]:
    """The digests of a folder's or a loaded model's training prompts. It is empty where there is no record."""
    if not isinstance(model, str | Path):
        source = str(getattr(model, "name_or_path", ""))
        return _IN_MEMORY.get(model) or (seen_by(source) if source else set())
    path = Path(model, FILE)
    return read_versioned(path, _VERSION, lambda content: set(content["digests"])) if path.is_file() else set()
