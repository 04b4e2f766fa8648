"""From an evaluation's attempts to scores with intervals, differences between two models, and tables. Pure."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

from ..support.records import Record
from .estimators import CONFIDENCE, mean_with_interval, pass_at_k

T = TypeVar("T")
_PLAIN_NUMBERS = ("edit distance", "feature entropy", "mean reward")  # the other metrics are shares
_GROUP_ORDER = {name: rank for rank, name in enumerate("easy introductory medium interview hard competition".split())}


def task_values(task: Record, kind: str, rounds: Sequence[int], ks: Sequence[int]) -> dict[str, float]:
    """A sample's answer after `n` rounds is its `n`-th attempt, or its last. One with no attempt is wrong."""
    values: dict[str, float] = {}
    for limit in {"code": rounds, "own": rounds, "writing": []}.get(kind, [1]):
        outcomes = [attempts[:limit][-1]["solved"] if attempts else False for attempts in task["samples"]]
        known = [outcome for outcome in outcomes if outcome is not None]
        suffix = f", round {limit}" if kind in ("code", "own") else ""
        values |= {f"pass@{k}{suffix}": pass_at_k(len(known), sum(known), k) for k in ks if k <= len(known)}
    return values | task["measures"]


def _rows(name: str, tasks: Sequence[tuple[str | None, Mapping[str, T]]]) -> list[tuple[Record, list[T]]]:
    """Each metric's values over all tasks, and then over each group of them."""
    groups = sorted({group for group, _ in tasks if group}, key=lambda group: (_GROUP_ORDER.get(group, 9), group))
    columns: dict[str | None, dict[str, list[T]]] = {group: defaultdict(list) for group in [None, *groups]}
    for group, values in tasks:
        for metric, value in values.items():
            for part in {None, group}:
                columns[part][metric].append(value)
    return [
        ({"benchmark": name, "group": group, "metric": metric, "tasks": len(values)}, values)
        for group, metrics in columns.items()
        for metric, values in metrics.items()
    ]


def _values(data: Record, benchmark: Record) -> list[dict[str, float]]:
    return [task_values(task, benchmark["kind"], data["settings"]["rounds"], data["k"]) for task in benchmark["tasks"]]


def scores(data: Record) -> list[Record]:
    return [
        row | dict(zip(("value", "low", "high"), mean_with_interval(values), strict=True))
        for part in data["benchmarks"]
        for row, values in _rows(
            part["name"], [*zip((t["group"] for t in part["tasks"]), _values(data, part), strict=True)]
        )
    ]


def differences(data: Record, baseline: Record) -> list[Record]:
    """Tasks are paired by their content, and resampled in pairs."""
    theirs: dict[str, list[dict[str, float]]] = defaultdict(list)
    for part in baseline["benchmarks"]:
        for task, values in zip(part["tasks"], _values(baseline, part), strict=True):
            theirs[task["digest"]].append(values)
    rows = []
    for part in data["benchmarks"]:
        paired, seen = [], Counter[str]()
        for task, own in zip(part["tasks"], _values(data, part), strict=True):
            if seen[task["digest"]] < len(theirs[task["digest"]]):
                other = theirs[task["digest"]][seen[task["digest"]]]
                paired.append((task["group"], {name: (own[name], other[name]) for name in own if name in other}))
            seen[task["digest"]] += 1
        for row, pairs in _rows(part["name"], paired):
            value, base = (sum(side) / len(pairs) for side in zip(*pairs, strict=True))
            difference, low, high = mean_with_interval([a - b for a, b in pairs])
            rows.append(row | {"value": value, "baseline": base, "difference": difference, "low": low, "high": high})
    return rows


def notes(data: Record) -> list[str]:
    """Where feedback and scores came from, and what was left out or cut short."""
    lines = []
    for part in data["benchmarks"]:
        name, tasks = part["name"], part["tasks"]
        for key, label in {
            "feedback_from": "feedback and stopping come from",
            "scored_on": "the score comes from",
        }.items():
            counts = Counter(task[key] for task in tasks if key in task).most_common()
            sources = [source + (f" ({count} tasks)" if len(counts) > 1 else "") for source, count in counts]
            lines += [f"{name}: {label} {'; '.join(sources)}."] if counts else []
        samples = [attempts for task in tasks for attempts in task["samples"]]
        attempts = [attempt for sample in samples for attempt in sample]
        problems = {
            "attempts reached max_completion_length": sum(attempt["truncated"] for attempt in attempts),
            "attempts could not be scored, and are left out": sum(a["solved"] is None for a in attempts)
            * (part["kind"] != "writing"),
            "attempts have no verdict from the judge, and are left out": sum(a.get("win", 0) is None for a in attempts),
            "samples did not fit the model's context, and count as wrong": samples.count([]),
        }
        lines += [f"{name}: {count} {problem}." for problem, count in problems.items() if count] + part["notes"]
    settings, kinds = data["settings"], {part["kind"] for part in data["benchmarks"]}
    if max(settings["rounds"]) > 1 and kinds & {"code", "own"}:
        failure = settings["verifier"] if "own" in kinds else "a visible test"
        lines.append(f"Round 1 is the first attempt. Each later round retries, with feedback, what failed {failure}.")
    if settings.get("as_trained"):
        lines.append(f"As in training: {', '.join(settings['as_trained'])}.")
    return lines


def cells(rows: Sequence[Record]) -> list[list[str]]:
    """A header and rows of text, for scores or for differences."""
    is_paired = any("difference" in row for row in rows)
    shown = ["Model", "Baseline", "Difference"] if is_paired else ["Score"]
    table = [["Benchmark", "Metric", "Tasks", *shown, f"{CONFIDENCE:.0%} interval"]]
    for row in rows:
        form, sign = ".2f" if row["metric"].endswith(_PLAIN_NUMBERS) else ".1%", "+" if is_paired else ""
        numbers = [f"{row[key]:{form}}" for key in ("value", "baseline") if key in row]
        numbers += [f"{row['difference']:+{form}}"] if is_paired else []
        name = row["benchmark"] + (f" ({row['group']})" if row["group"] else "")
        interval = f"{row['low']:{sign}{form}} to {row['high']:{sign}{form}}"
        table.append([name, row["metric"], str(row["tasks"]), *numbers, interval])
    return table
