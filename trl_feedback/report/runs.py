"""Reads what the page shows of a run: its method, its curves, its logged trees and its evaluations."""

import itertools
import json
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..rollouts import history, log
from ..scores import summary
from ..scores.evaluation import FOLDER, Evaluation
from ..support.records import Json, Record

_SHOWN = "id group parent turn completion feedback reward solved truncated credit advantage objective".split()
_TELLTALES = {
    "repair_rate": "MURPHY",
    "rescue_rate": "MulFeRL",
    "pass_rate": "VARL",
    "noise/raw_reward": "NoiseCorrectedGRPO",
}


def read_runs(folders: Sequence[Path]) -> list[Record]:
    """Runs are named by the shortest ends of their paths that tell them apart."""
    paths = list(dict.fromkeys(Path(os.path.abspath(folder)) for folder in folders))
    depth = next(depth for depth in itertools.count(1) if len({path.parts[-depth:] for path in paths}) == len(paths))
    return [{"name": "/".join(path.parts[-depth:]), **_read(path)} for path in paths]


def _read(folder: Path) -> Record:
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}. Name a run's output_dir.")
    start, entries = history.read(folder)
    first = min((entry["step"] for entry in entries), default=math.inf)
    if not start or first > 1:  # the trainer's own state covers steps that the history lacks
        entries = [
            entry for entry in _saved_metrics(folder) if not start or entry["step"] <= min(start["step"], first - 1)
        ] + entries
    trees = _trees(folder)
    if not (start or entries or trees):
        raise FileNotFoundError(f"{folder} has no metrics and no rollout log. Name a run's output_dir.")
    curves: dict[str, list[list[float]]] = defaultdict(list)
    for entry in entries:
        for name, value in history.numbers(entry).items():
            curves[name].append([entry["step"], value])
    guessed = next((method for name, method in _TELLTALES.items() if any(name in entry for entry in entries)), "")
    curves.pop("step", None)
    return {
        "method": start.get("method", guessed),
        "settings": start.get("settings", {}),
        "curves": curves | _logged_curves(trees),
        "trees": trees,
        "evaluations": [_evaluation(folder, path) for path in sorted((folder / FOLDER).rglob("*.json"))],
    }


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


def _trees(folder: Path) -> list[Record]:
    trees = []
    for table in log.tables(folder):
        for _, group in itertools.groupby(
            table.select(["step", "tree", "task", *_SHOWN]).to_pylist(), lambda r: r["tree"]
        ):
            rows = list(group)
            attempts = [{name: _finite(row[name]) for name in _SHOWN} for row in rows]
            trees.append({name: rows[0][name] for name in ("step", "tree", "task")} | {"attempts": attempts})
    return trees


def _finite(value: Json) -> Json:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _logged_curves(trees: list[Record]) -> dict[str, list[list[float]]]:
    """A curve from the log alone, which a run has before its first `logging_steps`."""
    points = []
    for step, of_step in itertools.groupby(trees, lambda tree: tree["step"]):
        solved = [any(attempt["solved"] for attempt in tree["attempts"]) for tree in of_step]
        points.append([step, sum(solved) / len(solved)])
    return {"logged trees with a solution": points} if points else {}
