"""From the evaluations of several arms and seeds to one table, with paired differences and their verdicts. Pure."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ..records import Record
from .estimators import CONFIDENCE, bounded_interval
from .evaluation import Evaluation
from .summary import guidance, task_values

UNTRAINED = "untrained"
_ByTask: TypeAlias = dict[tuple[str, int], dict[str, float]]  # by a task's digest and occurrence, and then by metric


class Outcome(NamedTuple):
    """One arm's result with one seed."""

    evaluation: Evaluation
    tokens: float = 0
    seconds: float = 0


def estimate(values: NDArray[np.float64], least: float = 0.0) -> Record:
    """The mean of (seeds, tasks), with an interval that allows for both other seeds and other tasks.

    Each side adds, in quadrature, the t interval over the seeds' means to the interval over the tasks' means. With
    one seed nothing is known of other seeds, and the interval is that over the tasks.
    """
    mean, by_seed = float(values.mean()), values.mean(1)
    low, high = bounded_interval(values.mean(0).tolist(), least, 1.0)
    over_seeds = stats.t.ppf((1 + CONFIDENCE) / 2, len(by_seed) - 1) * stats.sem(by_seed) if len(by_seed) > 1 else 0.0
    low, high = mean - math.hypot(mean - low, over_seeds), mean + math.hypot(high - mean, over_seeds)
    return {"value": mean, "low": max(low, least), "high": min(high, 1.0), "seeds": len(by_seed)}


def compare(outcomes: Mapping[str, Mapping[int, Outcome]], baseline: str) -> list[Record]:
    """A row for each arm, on the tasks that every evaluation has and any has scored. Unscorable is then unsolved.

    An arm's `differences` are from `baseline`, and the baseline's from the untrained model, on the seeds that both ran.
    """
    values = {arm: {seed: _by_task(one.evaluation) for seed, one in runs.items()} for arm, runs in outcomes.items()}
    every = [by_task for runs in values.values() for by_task in runs.values()]
    metrics = list(dict.fromkeys(metric for by_task in every for task in by_task.values() for metric in task))
    tasks = [task for task in every[0] if all(task in own for own in every) and any(own[task] for own in every)]
    metrics.sort(key=lambda metric: (metric.endswith("samples"), int(re.sub(r"\D", "", metric))))
    if not tasks or not metrics:
        raise ValueError("No test task was scored, so there is nothing to compare.")

    def matrix(arm: str, seeds: Sequence[int], metric: str) -> NDArray[np.float64]:
        return np.array([[values[arm][seed][task].get(metric, 0.0) for task in tasks] for seed in seeds])

    rows = []
    for arm, runs in outcomes.items():
        other = UNTRAINED if arm == baseline or baseline not in outcomes else baseline
        seeds = [seed for seed in runs if arm != UNTRAINED and seed in outcomes.get(other, ())]
        rounds = [metric for metric in metrics if seeds and metric.startswith("round")]
        rows.append(
            {
                "arm": arm,
                "seeds": list(runs),
                "tasks": len(tasks),
                "solved": {metric: estimate(matrix(arm, list(runs), metric)) for metric in metrics},
                "against": other if seeds else None,
                "differences": {m: estimate(matrix(arm, seeds, m) - matrix(other, seeds, m), -1.0) for m in rounds},
                "tokens": float(np.mean([one.tokens for one in runs.values()])),
                "seconds": float(np.mean([one.seconds for one in runs.values()])),
            }
        )
    return rows


def final_solve_rates(evaluation: Evaluation) -> list[float]:
    """The share solved by each round, the last first: the order in which learning rates are ranked."""
    tasks = _by_task(evaluation).values()
    rounds = [f"round {limit}" for limit in evaluation.settings["rounds"]]
    return [float(np.mean([task.get(metric, 0.0) for task in tasks])) for metric in reversed(rounds)]


def _by_task(evaluation: Evaluation) -> _ByTask:
    """Each task's solve rates, under the names "round N" and "N samples"."""
    tasks: _ByTask = {}
    seen = Counter[str]()
    for part in evaluation.benchmarks:
        for task in part["tasks"]:
            seen[task["digest"]] += 1
            own = tasks[task["digest"], seen[task["digest"]]] = {}
            for name, value in task_values(task, part["kind"], evaluation.settings, [1]).items():
                if found := re.match(r"pass@1(?:, round (\d+))?$|solved by round (\d+)", name):
                    own[f"round {found[1] or found[2] or 1}"] = value
                elif found := re.match(r"solved by (\d+) independent", name):
                    own[f"{found[1]} samples"] = value
            if own and not guidance(part["kind"], evaluation.settings):  # it has one attempt, whatever the round
                later = [limit for limit in evaluation.settings["rounds"] if limit > 1]
                own |= {name: own["round 1"] for limit in later for name in (f"round {limit}", f"{limit} samples")}
    return tasks


def cells(rows: Sequence[Record]) -> list[list[str]]:
    """A header and rows of text. Solve rates are in percent, and differences in points."""
    metrics = list(rows[0]["solved"])
    rounds = [metric for metric in metrics if metric.startswith("round")]
    header = ["Arm", "Seeds", *map(str.capitalize, metrics), "Against", *(f"At {name}" for name in rounds)]
    table = [[*header, "Tokens", "Seconds"]]
    for row in rows:
        solved = [_as_text(row["solved"][metric], "") for metric in metrics]
        differences = [_as_text(row["differences"][name], "+") if row["against"] else "" for name in rounds]
        cost = [f"{row['tokens']:,.0f}", f"{row['seconds']:,.0f}"]
        table.append([row["arm"], str(len(row["seeds"])), *solved, row["against"] or "", *differences, *cost])
    return table


def verdicts(rows: Sequence[Record]) -> list[str]:
    """Each difference in words."""
    lines = []
    for row in rows:
        for metric, difference in row["differences"].items():
            pair = f"{row['arm']} against {row['against']}, at {metric}"
            if difference["seeds"] == 1:
                lines.append(f"{pair}: a difference is not established, since one seed does not show how runs vary.")
            elif difference["low"] <= 0 <= difference["high"]:
                lines.append(f"{pair}: a difference is not established, since its interval includes 0.")
            else:
                side = "better" if difference["value"] > 0 else "worse"
                lines.append(f"{pair}: {side} by {100 * abs(difference['value']):.1f} points.")
    return lines


def _as_text(share: Record, sign: str) -> str:
    value, low, high = (f"{100 * share[key]:{sign}.1f}" for key in ("value", "low", "high"))
    return f"{value} ({low} to {high})"
