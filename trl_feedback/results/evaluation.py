"""A finished evaluation, its file, and the digest of the weights that it is about."""

import hashlib
import itertools
import json
import logging
import os
import warnings
from functools import cached_property
from pathlib import Path
from typing import Self

from ..records import Record, unreadable_version
from . import summary

logger = logging.getLogger(__name__)

FORMAT, VERSION = "trl_feedback.evaluation", 2
FOLDER = "_evaluations"  # inside a model's folder, where its model card looks
_FREE = "model weights backend model_kwargs seed rounds num_samples group_by as_trained".split()  # in a comparison
# These are stored only if they are set.
_OPTIONAL = "system_prompt feedback_placement max_context_length slot_prompt reward_funcs feedback_funcs".split()


class Evaluation:
    """The result of [`evaluate_model`].

    Attributes:
        settings (`dict`):
            The model, and how it was sampled and graded.
        benchmarks (`list[dict]`):
            Each has a `name`, a `kind` and `tasks`. A task's `samples` are lists of attempts, one for each round.
        scores (`list[dict]`):
            Rows of `benchmark`, `group`, `metric`, `tasks`, `value`, and its 95% interval from `low` to `high`.
        notes (`list[str]`):
            Where feedback and scores came from, and what was left out or cut short.
    """

    def __init__(self, data: Record) -> None:
        self._data = data
        self.settings: Record = data["settings"]
        self.benchmarks: list[Record] = data["benchmarks"]

    @cached_property
    def scores(self) -> list[Record]:
        return summary.scores(self._data)

    @property
    def notes(self) -> list[str]:
        return summary.notes(self._data)

    def compare(self, baseline: "Evaluation") -> list[Record]:
        """Rows like `scores`, on the tasks that both have, with `baseline`, `difference` and its interval."""
        rows = summary.differences(self._data, baseline._data)
        if not rows:
            raise ValueError("The two evaluations have no task with a metric in common. Run both on the same tasks.")
        ours, theirs = (dict.fromkeys(_OPTIONAL) | one.settings for one in (self, baseline))
        if differing := [key for key, value in ours.items() if key not in _FREE and theirs.get(key, value) != value]:
            warnings.warn(
                f"The two evaluations differ in {', '.join(differing)}, not only in their model.", stacklevel=2
            )
        return rows

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON with the scores and every attempt."""
        whole = {"format": FORMAT, "version": VERSION, "scores": self.scores, "notes": self.notes, **self._data}
        path, unfinished = Path(path), Path(f"{path}.tmp")
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished.write_text(json.dumps(whole, indent=1))
        unfinished.replace(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` or `trl-feedback eval` wrote."""
        data = decode(Path(path).read_bytes(), path)
        try:
            evaluation = cls(
                {key: data[key] for key in ("settings", "k", "benchmarks")} | {"remarks": data.get("remarks", [])}
            )
            summary.notes(evaluation._data)
        except (KeyError, TypeError) as error:
            raise ValueError(f"{path} is a damaged evaluation file: {error!r}.") from error
        return evaluation


def decode(content: bytes, path: str | os.PathLike[str]) -> Record:
    try:
        data = json.loads(content)
    except ValueError:
        data = None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ValueError(f"{path} is not an evaluation file, or is cut short.")
    if data.get("version") not in range(1, VERSION + 1):
        raise unreadable_version(path, data.get("version"))
    return data


def weights_digest(folder: str | Path) -> str | None:
    """A digest of 64 pieces of each weights file, which tells them from those that a later run saves there."""
    paths = sorted(path for name in ("*model*.safetensors", "*_model*.bin") for path in Path(folder).glob(name))
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            for piece in range(64):
                file.seek(path.stat().st_size * piece // 64)
                digest.update(file.read(2**16))
    return digest.hexdigest()[:16] if paths else None


def set_aside(path: Path) -> None:
    """Rename a file to the first free name of `NAME.earlier-1`, `NAME.earlier-2` and so on."""
    names = (Path(f"{path}.earlier-{number}") for number in itertools.count(1))
    kept = path.rename(next(name for name in names if not name.exists()))
    logger.warning(f"The earlier result in {path} is kept as {kept.name}.")
