"""The rollout log: one Parquet file per sampled batch, one row per attempt."""

import hashlib
import itertools
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..records import Record, unreadable_version
from .tree import Group, groups_of, with_steps

if TYPE_CHECKING:
    from datasets import Dataset

FOLDER = "_rollouts"  # the underscore keeps it out of `push_to_hub`
VERSION = 1
_VERSION_KEY = b"trl_feedback.rollouts.version"
_FILE_NAME = re.compile(r"step-(\d+)-(\d+)\.parquet")
_COLUMNS = {
    "step": pa.int64(),
    "id": pa.int64(),
    "group": pa.int64(),
    "tree": pa.int64(),
    "parent": pa.int64(),
    "turn": pa.int64(),
    "prompt_ids": pa.list_(pa.int32()),
    "completion_ids": pa.list_(pa.int32()),
    "tool_mask": pa.list_(pa.int32()),
    "task": pa.string(),
    "completion": pa.string(),
    "feedback": pa.string(),
    "reward": pa.float64(),
    "rewards": pa.list_(pa.float64()),
    "solved": pa.bool_(),
    "truncated": pa.bool_(),
    "credit": pa.float64(),
    "advantage": pa.float64(),
    "objective": pa.string(),
    "policy_version": pa.int64(),
}


class RolloutWriter:
    """Writes the first `max_trees` whole trees of each step (all, if negative). A step may sample several batches."""

    def __init__(self, output_dir: str, max_trees: int) -> None:
        self._folder = Path(output_dir, FOLDER)
        self._max_trees = max_trees
        self._start_step(0)

    def _start_step(self, step: int) -> None:
        self._step = step
        self._trees = self._groups = self._attempts = 0

    def rewind(self, step: int) -> None:
        """Continue after `step`. Files from later steps belong to an abandoned run, and move to a subfolder."""
        self._start_step(0)
        stale = [path for (logged_step, _), path in _files(self._folder) if logged_step > step]
        archive(stale, self._folder / "superseded")

    def write(self, step: int, trees: Sequence[Group]) -> None:
        if step != self._step:
            self._start_step(step)
        if self._max_trees >= 0:
            trees = trees[: self._max_trees - self._trees]
        if not trees:
            return
        path = self._folder / f"step-{step:06d}-{self._trees:04d}.parquet"
        rows = [row for tree in trees for row in self._rows(tree)]
        table = pa.Table.from_pylist(rows, pa.schema(_COLUMNS, {_VERSION_KEY: str(VERSION)}))
        self._folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")  # a reader never sees half a file
        pq.write_table(table, partial, compression="zstd")
        partial.replace(path)

    def _rows(self, tree: Group) -> list[Record]:
        rows, ids, task = [], {}, _task_text(tree)
        for group in groups_of([tree]):
            for attempt in group.attempts:
                ids[attempt] = self._attempts
                self._attempts += 1
                rows.append(
                    {
                        "step": self._step,
                        "id": ids[attempt],
                        "group": self._groups,
                        "tree": self._trees,
                        "parent": ids[group.parent] if group.parent else None,
                        "turn": group.turn,
                        "prompt_ids": attempt.prompt_ids,
                        "completion_ids": attempt.sample.ids,
                        "tool_mask": attempt.sample.written,
                        "task": task,
                        "completion": with_steps(attempt.sample.completion, attempt.sample.transcript),
                        "feedback": attempt.feedback,
                        "reward": attempt.reward,
                        "rewards": attempt.grade.rewards,
                        "solved": attempt.grade.solved,
                        "truncated": attempt.sample.truncated,
                        "credit": attempt.credit,
                        "advantage": attempt.advantage,
                        "objective": attempt.objective,
                        "policy_version": attempt.sample.policy_version,
                    }
                )
            self._groups += 1
        self._trees += 1
        return rows


def archive(paths: Sequence[Path], stem: Path) -> None:
    """Move files, if there are any, to a new folder: the first of `STEM-1`, `STEM-2` and so on that is free."""
    if not paths:
        return
    names = (Path(f"{stem}-{number}") for number in itertools.count(1))
    folder = next(name for name in names if not name.exists())
    folder.mkdir()
    for path in paths:
        path.rename(folder / path.name)


def read_rollouts(output_dir: str | os.PathLike[str]) -> "Dataset":
    """Read a run's rollout log. The run may still be in progress.

    The rows are unpacked into a temporary file, and mapped from there, so a log may be larger than memory.

    The log is in `output_dir/_rollouts/`. A resume moves later steps to its `superseded-N/`, which can be read too.

    - `step`: the optimizer step that the attempt was sampled for, from 1. `policy_version`: the steps behind the
      weights that sampled it.
    - `id`, `group`, `tree`: each is unique within a step. `parent`: the `id` that it retries, which in MulFeRL is the
      failed group's first. `turn`: from 1.
    - `prompt_ids`, `completion_ids`: exactly what it was sampled from and trained on. `tool_mask`: in an episode, 0 for
      the tokens that the model did not write.
    - `task`, `completion`, `feedback`: as text. An episode's `completion` has its calls and results.
    - `reward`, `rewards`: the verifier's, and every function's. `solved`, `truncated`.
    - `credit`, `advantage`: what the method found it worth, and that compared with its group.
    - `objective`: `grpo`, `fco`, `distillation`, or null if it was pruned or dropped.

    Args:
        output_dir (`str` or `os.PathLike`):
            The run's `output_dir`.

    Returns:
        [`~datasets.Dataset`] with one row per attempt, in step order.
    """
    from datasets import Dataset

    paths = _paths(output_dir)
    if not paths:
        raise FileNotFoundError(
            f"No rollout log in {Path(output_dir, FOLDER)}. Pass the output_dir of a run that has taken a step with "
            "max_logged_trees other than 0."
        )
    return Dataset.from_file(str(_unpacked(paths)))


def tables(output_dir: str | os.PathLike[str], columns: list[str] | None = None) -> Iterator[pa.Table]:
    """The log, one sampled batch at a time."""
    return (_read(path, columns) for path in _paths(output_dir))


def _paths(output_dir: str | os.PathLike[str]) -> list[Path]:
    folder = Path(output_dir, FOLDER) if Path(output_dir, FOLDER).is_dir() else Path(output_dir)
    return [path for _, path in _files(folder)]


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """A folder that lasts as long as the process."""
    return tempfile.TemporaryDirectory(prefix="trl_feedback-", ignore_cleanup_errors=True)


def _unpacked(paths: Sequence[Path]) -> Path:
    """The log as one Arrow file. It replaces any earlier one, which stays readable while it is mapped."""

    def digest(value: object) -> str:
        return hashlib.sha256(repr(value).encode()).hexdigest()[:16]

    folder = Path(_scratch().name, digest((os.getpid(), paths[0].parent.resolve())))
    states = [(path.name, (status := path.stat()).st_size, status.st_mtime_ns, status.st_ino) for path in paths]
    unpacked = folder / f"log-{digest(states)}.arrow"
    if unpacked.exists():
        return unpacked
    folder.mkdir(exist_ok=True)
    for stale in folder.glob("log-*"):
        stale.unlink()
    partial, schema = unpacked.with_suffix(".partial"), pa.schema(_COLUMNS)
    with pa.OSFile(str(partial), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for table in map(_read, paths):
            writer.write_table(table.cast(schema))
    return partial.replace(unpacked)


def _read(path: Path, columns: list[str] | None = None) -> pa.Table:
    try:
        with pq.ParquetFile(path) as file:
            table = file.read(columns)
    except pa.ArrowException as error:
        raise ValueError(f"{path} is not a readable rollout log: {error}") from error
    version = (table.schema.metadata or {}).get(_VERSION_KEY, b"none").decode()
    if version != str(VERSION):
        raise unreadable_version(path, version)
    if columns is None and "policy_version" not in table.column_names:  # such a file's attempts are all on-policy
        table = table.append_column("policy_version", pc.subtract(table["step"], 1))
    return table.replace_schema_metadata()


def _files(folder: Path) -> list[tuple[tuple[int, int], Path]]:
    matches = ((_FILE_NAME.fullmatch(path.name), path) for path in folder.glob("*.parquet"))
    return sorted(((int(match[1]), int(match[2])), path) for match, path in matches if match)


def _task_text(tree: Group) -> str:
    return tree.prompt if isinstance(tree.prompt, str) else str(tree.prompt[-1].get("content"))
