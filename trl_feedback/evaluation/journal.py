"""The journal from which an interrupted evaluation continues."""

import json
import os
from pathlib import Path

from ..records import Record
from ..results.evaluation import FORMAT, VERSION, Evaluation, decode, set_aside
from .benchmarks import Benchmark


def first_format_settings(output: Path, is_reusable: bool) -> Record | None:
    """The settings of the evaluation in `output`, or on its way there, if it is to be continued and is that old."""
    settings, partial = None, Path(f"{output}.partial")
    if is_reusable and output.is_file():
        settings = Evaluation.load(output).settings
    elif partial.is_file():
        with partial.open("rb") as file:
            line = file.readline()
        settings = decode(line, partial)["settings"] if line.endswith(b"\n") else None
    return settings if settings and "prompt_format" not in settings and "max_completion_length" in settings else None


class Journal:
    """The finished tasks of a run: in its file if it ended, and beside it, one batch a line, while it goes on.

    Unless a run that has ended `is_reusable`, none of its tasks is taken, and its file is kept under another name.
    """

    def __init__(self, output: Path | None, settings: Record, overwrite: bool, is_reusable: bool) -> None:
        self._output, self._settings = output, settings
        self._path = output and Path(f"{output}.partial")
        self.finished: dict[tuple[str, int, str], Record] = {}  # by benchmark, row and digest
        self._replaced: list[Path] = []
        self._is_superseding = False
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
        if earlier and not is_reusable and earlier.settings["model"] == settings["model"]:
            self._is_superseding = True
        elif earlier:
            self._require_same(earlier.settings)
            for part in earlier.benchmarks:
                self._remember(part["name"], part["tasks"])
        if self._path.exists():
            self._read(self._path)

    def _read(self, path: Path) -> None:
        *lines, torn = path.read_bytes().split(b"\n")
        for line in lines:
            entry = decode(line, path)
            self._require_same(entry["settings"])
            self._remember(entry["benchmark"], entry["tasks"])
        os.truncate(path, path.stat().st_size - len(torn))

    def _remember(self, name: str, tasks: list[Record]) -> None:
        self.finished |= {(name, task["row"], task["digest"]): task for task in tasks}

    def _require_same(self, stored: Record) -> None:
        for key in self._settings | stored:
            if key != "as_trained" and stored.get(key) != (value := self._settings.get(key)):
                raise self.conflict(f"has {key}={stored.get(key)!r}, not {value!r}")

    def match_by_prompt(self, benchmark: Benchmark) -> None:
        """Match stored tasks of the first format by their prompts, since its release gave some other digests."""
        for name, row, digest in list(self.finished):
            if name != benchmark.name or row >= len(benchmark.digests) or digest == benchmark.digests[row]:
                continue
            task, stored = benchmark.tasks[row], self.finished[name, row, digest]
            is_same = task["prompt"] == stored["prompt"]
            if is_same or (stored["task_id"] and stored["task_id"] == str(task.get("task_id"))):
                del self.finished[name, row, digest]  # a task that is now worded otherwise is sampled again
            if is_same:
                self._remember(name, [stored | {"digest": benchmark.digests[row]}])

    def conflict(self, difference: str) -> ValueError:
        return ValueError(f"The evaluation in {self._output} {difference}. Choose another output, or set overwrite.")

    def add(self, name: str, tasks: list[Record]) -> None:
        self._remember(name, tasks)
        while self._replaced:
            self._replaced.pop().unlink(missing_ok=True)
        if self._path:
            entry: Record = {"format": FORMAT, "version": VERSION, "settings": self._settings}
            with self._path.open("a") as file:
                file.write(json.dumps(entry | {"benchmark": name, "tasks": tasks}) + "\n")

    def finish(self, evaluation: Evaluation) -> None:
        if self._output and self._path:
            if self._is_superseding:
                set_aside(self._output)
            evaluation.save(self._output)
            self._path.unlink(missing_ok=True)
