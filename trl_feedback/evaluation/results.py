"""An evaluation's file, and the journal from which an interrupted one continues."""

import json
import os
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ..scores import summary
from ..scores.summary import Record

FORMAT, VERSION = "trl_feedback.evaluation", 1
FOLDER = "_evaluations"  # inside a model's folder, where its model card looks
_FREE = ("model", "weights", "backend", "model_kwargs", "seed", "rounds", "num_samples", "group_by")  # in a comparison


class Evaluation:
    """The result of [`evaluate_model`].

    Attributes:
        settings (`dict`):
            The model, and how it was sampled and graded.
        benchmarks (`list[dict]`):
            Each has a `name`, a `kind` and `tasks`. A task's `samples` are lists of attempts, one for each round.
    """

    def __init__(self, data: Record) -> None:
        self._data = data
        self.settings: Record = data["settings"]
        self.benchmarks: list[Record] = data["benchmarks"]

    @cached_property
    def scores(self) -> list[Record]:
        """Rows of `benchmark`, `group`, `metric`, `tasks`, `value`, and its 95% interval from `low` to `high`."""
        return summary.scores(self._data)

    @property
    def notes(self) -> list[str]:
        """Where feedback and scores came from, and what was left out or cut short."""
        return summary.notes(self._data)

    def compare(self, baseline: "Evaluation") -> list[Record]:
        """Rows like `scores`, on the tasks that both have, with `baseline`, `difference` and its interval."""
        rows = summary.differences(self._data, baseline._data)
        if not rows:
            raise ValueError("The two evaluations have no task with a metric in common. Run both on the same tasks.")
        if differing := [
            key
            for key, value in self.settings.items()
            if key not in _FREE and baseline.settings.get(key, value) != value
        ]:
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
        data = _decode(Path(path).read_bytes(), path)
        try:
            evaluation = cls({key: data[key] for key in ("settings", "k", "benchmarks")})
            summary.notes(evaluation._data)
        except (KeyError, TypeError) as error:
            raise ValueError(f"{path} is a damaged evaluation file: {error!r}.") from error
        return evaluation


def _decode(content: bytes, path: str | os.PathLike[str]) -> Record:
    try:
        data = json.loads(content)
    except ValueError:
        data = None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ValueError(f"{path} is not an evaluation file, or is cut short.")
    if data.get("version") != VERSION:
        raise ValueError(f"{path} has format {data.get('version')}, but this release reads {VERSION}. Upgrade it.")
    return data


class Journal:
    """The finished tasks of a run: in its file if it ended, and beside it, one batch a line, while it goes on."""

    def __init__(self, output: Path | None, settings: Record, overwrite: bool) -> None:
        self._output, self._settings = output, settings
        self._path = output and Path(f"{output}.partial")
        self.finished: dict[tuple[str, int, str], Record] = {}  # by benchmark, row and digest
        self._replaced: list[Path] = []
        if output is None or self._path is None:
            return
        if output.is_dir():
            raise ValueError(f"The output {output} is a folder. Name a file.")
        output.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(output.parent, os.W_OK):
            raise PermissionError(f"Cannot write to {output.parent}. Choose another output.")
        earlier = Evaluation.load(output) if output.exists() else None  # never replace a file of another kind
        if overwrite:
            self._replaced = [output, self._path]  # kept until there is something to put in their place
            return
        if earlier:
            self._require_same(earlier.settings)
            for part in earlier.benchmarks:
                self._remember(part["name"], part["tasks"])
        if self._path.exists():
            self._read(self._path)

    def _read(self, path: Path) -> None:
        *lines, torn = path.read_bytes().split(b"\n")
        for line in lines:
            entry = _decode(line, path)
            self._require_same(entry["settings"])
            self._remember(entry["benchmark"], entry["tasks"])
        os.truncate(path, path.stat().st_size - len(torn))

    def _remember(self, name: str, tasks: list[Record]) -> None:
        self.finished |= {(name, task["row"], task["digest"]): task for task in tasks}

    def _require_same(self, stored: Record) -> None:
        for key, value in self._settings.items():
            if stored.get(key) != value:
                raise self.conflict(f"has {key}={stored.get(key)!r}, not {value!r}")

    def conflict(self, difference: str) -> ValueError:
        return ValueError(f"The evaluation in {self._output} {difference}. Choose another output, or set overwrite.")

    def add(self, name: str, tasks: list[Record]) -> None:
        self._remember(name, tasks)
        while self._replaced:
            self._replaced.pop().unlink(missing_ok=True)
        if self._path:
            entry: dict[str, Any] = {"format": FORMAT, "version": VERSION, "settings": self._settings}
            with self._path.open("a") as file:
                file.write(json.dumps(entry | {"benchmark": name, "tasks": tasks}) + "\n")

    def finish(self, evaluation: Evaluation) -> None:
        if self._output and self._path:
            evaluation.save(self._output)
            self._path.unlink(missing_ok=True)
