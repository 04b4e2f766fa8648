"""Reads what the page shows of a run: its method, its curves, its logged trees and its evaluations."""

import itertools
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

import pyarrow as pa

from ...records import Json, Record
from ...results import summary
from ...results.evaluation import FOLDER, Evaluation
from ...rollouts import history, log
from .arms import arm_names
from .page import as_data

MAX_TREE_BYTES = 64 * 2**20  # of all runs together. A browser shows an empty page from about 512 MiB
_SHOWN = "id group parent turn completion feedback reward solved truncated credit advantage objective".split()
_TELLTALES = {
    "repair_rate": "MURPHY",
    "rescue_rate": "MulFeRL",
    "pass_rate": "VARL",
    "noise/raw_reward": "NoiseCorrectedGRPO",
}


def read_runs(folders: Sequence[Path], steps: Container[int] | None = None) -> list[Record]:
    """Runs are named by the shortest ends of their paths that tell them apart. Trees come only from `steps`."""
    paths = list(dict.fromkeys(run for folder in folders for run in _runs_in(Path(os.path.abspath(folder)))))
    depth = next(depth for depth in itertools.count(1) if len({path.parts[-depth:] for path in paths}) == len(paths))
    room = MAX_TREE_BYTES // len(paths)
    runs = [{"name": "/".join(path.parts[-depth:]), **_read(path, steps, room)} for path in paths]
    _require_trees(paths, runs, steps)
    return [run | {"arm": arm} for run, arm in zip(runs, arm_names(runs), strict=True)]


def _is_run(folder: Path) -> bool:
    return any(history.read(folder)) or bool(_saved_metrics(folder)) or any(log.tables(folder, ["step"]))


def _runs_in(folder: Path) -> list[Path]:
    """The folder itself, unless it is no run and holds some. Seed 10 comes after seed 2."""
    if not folder.is_dir() or _is_run(folder):
        return [folder]
    inside = [path for path in folder.iterdir() if not path.name.startswith(("_", ".")) and path.is_dir()]
    inside.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))
    return list(filter(_is_run, inside)) or [folder]


def _require_trees(paths: Sequence[Path], runs: Sequence[Record], steps: Container[int] | None) -> None:
    """Runs with one budget end at different steps, so `steps` need only meet one of them."""
    if steps is None or any(run["trees"] for run in runs):
        return
    for path in paths:
        if logged := _outcomes(path):
            raise ValueError(f"{path} has logged trees only for steps {min(logged)} to {max(logged)}. Change --steps.")


def _read(folder: Path, steps: Container[int] | None, room: int) -> Record:
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}. Name a run's output_dir.")
    start, entries = history.read(folder)
    first = min((entry["step"] for entry in entries), default=math.inf)
    if not start or first > 1:  # the trainer's own state covers steps that the history lacks
        entries = [
            entry for entry in _saved_metrics(folder) if not start or entry["step"] <= min(start["step"], first - 1)
        ] + entries
    outcomes = _outcomes(folder)
    if not (start or entries or outcomes):
        raise FileNotFoundError(
            f"{folder} has no metrics and no rollout log. Name a run's output_dir, or a folder of runs."
        )
    curves: dict[str, list[list[float]]] = defaultdict(list)
    for entry in entries:
        for name, value in history.numbers(entry).items():
            curves[name].append([entry["step"], value])
    trees = _spread(_logged_trees(folder, steps), room)
    solved = [[step, fmean(of_step)] for step, of_step in outcomes.items()]
    guessed = next((method for name, method in _TELLTALES.items() if any(name in entry for entry in entries)), "")
    curves.pop("step", None)
    return {
        "method": start.get("method", guessed),
        "settings": start.get("settings", {}),
        "curves": curves | ({"logged trees with a solution": solved} if solved else {}),
        "tokens": _tokens_by_step(entries),
        "trees": trees,
        "logged_trees": sum(map(len, outcomes.values())),
        "evaluations": [_evaluation(folder, path) for path in sorted((folder / FOLDER).rglob("*.json"))],
    }


def _tokens_by_step(entries: Sequence[Record]) -> dict[int, float] | None:
    """`None` unless every training entry has the count: one that began at a resume lacks the earlier tokens."""
    logged = [history.numbers(entry) for entry in entries]
    counts = {int(entry["step"]): entry["sampled_tokens"] for entry in logged if "sampled_tokens" in entry}
    is_whole = all(entry["step"] in counts for entry in logged if "reward" in entry or "loss" in entry)
    return {0: 0.0} | counts if counts and is_whole else None


def _evaluation(folder: Path, path: Path) -> Record:
    name = path.relative_to(folder / FOLDER).as_posix()
    try:
        evaluation = Evaluation.load(path)
    except (OSError, ValueError) as error:
        return {"name": name, "cells": [], "notes": [str(error)]}
    notes = [f"The model was {evaluation.settings['model']}.", *evaluation.notes]
    return {"name": name, "cells": summary.cells(evaluation.scores), "notes": notes}


def _saved_metrics(folder: Path) -> list[Record]:
    states = []
    for path in [*folder.glob("trainer_state.json"), *folder.glob("checkpoint-*/trainer_state.json")]:
        try:
            states.append(json.loads(path.read_text()))
        except (OSError, ValueError):  # it is being written or rotated
            continue
    return list(max(states, key=lambda state: state["global_step"])["log_history"]) if states else []


def _outcomes(folder: Path) -> dict[int, list[bool]]:
    """For each step, whether each logged tree has a solution. A run has these before its first `logging_steps`."""
    outcomes = defaultdict(list)
    for table in log.tables(folder, ["step", "tree", "solved"]):
        for (step, _), rows in itertools.groupby(table.to_pylist(), lambda row: (row["step"], row["tree"])):
            outcomes[step].append(any(row["solved"] for row in rows))
    return outcomes


def _logged_trees(folder: Path, steps: Container[int] | None) -> Iterator[pa.Table]:
    for table in log.tables(folder, ["step", "tree", "task", *_SHOWN]):
        start = 0
        for _, rows in itertools.groupby(table["tree"].to_pylist()):
            tree = table.slice(start, len(list(rows)))
            start += len(tree)
            if steps is None or tree["step"][0].as_py() in steps:
                yield tree


def _spread(trees: Iterable[pa.Table], room: int) -> list[Record]:
    """All trees if they fit in `room` bytes. Otherwise every second, or every fourth and so on, and the last."""
    kept: list[tuple[Record, int]] = []
    stride, size, skipped = 1, 0, None
    for number, table in enumerate(trees):
        skipped = table if number % stride else None
        if skipped is None:
            tree = _as_record(table)
            kept.append((tree, len(as_data(tree))))
            size += kept[-1][1]
        while size > room and len(kept) > 1:
            kept, stride = kept[::2], stride * 2
            size, skipped = sum(length for _, length in kept), table if number % stride else None
    return [tree for tree, _ in kept] + ([] if skipped is None else [_as_record(skipped)])


def _as_record(tree: pa.Table) -> Record:
    attempts = [{name: _finite(value) for name, value in row.items()} for row in tree.select(_SHOWN).to_pylist()]
    return {name: tree[name][0].as_py() for name in ("step", "tree", "task")} | {"attempts": attempts}


def _finite(value: Json) -> Json:
    return None if isinstance(value, float) and not math.isfinite(value) else value
