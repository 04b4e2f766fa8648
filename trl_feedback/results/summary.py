"""From an evaluation's attempts to scores with intervals, differences between two models, and tables. Pure."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TypeVar

from ..records import Record
from .estimators import CONFIDENCE, bootstrap_interval, bounded_interval, pass_at_k

T = TypeVar("T")
SCORER, SEPARATE = "scorer", "separate"  # what guides retries
_GUIDED = ", guided by the scorer"
_PLAIN_NUMBERS = ("edit distance", "feature entropy", "mean reward")  # the other metrics are shares
_GROUP_ORDER = {name: rank for rank, name in enumerate("easy introductory medium interview hard competition".split())}


def guidance(kind: str, settings: Record) -> str | None:
    """What decides on the retries of one kind of task. `None` if it has none."""
    if settings.get("feedback_funcs"):
        return SCORER if settings["guided_by_scorer"] else SEPARATE
    return {"code": SEPARATE, "own": SCORER}.get(kind)


def task_values(task: Record, kind: str, settings: Record, ks: Sequence[int]) -> dict[str, float]:
    """One task's metrics.

    A sample's answer after `n` rounds is its `n`-th attempt, or its last. One with no attempt is wrong.
    """
    guide = guidance(kind, settings)
    rounds = settings["rounds"] if guide else [1]
    if kind == "writing":  # it has measures, and no right answer
        rounds = []
    values: dict[str, float] = {}
    for limit in rounds:
        outcomes = [attempts[:limit][-1]["solved"] if attempts else False for attempts in task["samples"]]
        known = [outcome for outcome in outcomes if outcome is not None]
        if guide != SCORER or limit == 1:
            suffix = f", round {limit}" if guide else ""
            values |= {f"pass@{k}{suffix}": pass_at_k(len(known), sum(known), k) for k in ks if k <= len(known)}
        elif known:  # stopping at the first success makes this a best of several, whatever the feedback is worth
            values[f"solved by round {limit}{_GUIDED}"] = fmean(known)
        if known and limit > 1 and "resamples" in task:
            values[f"solved by {limit} independent samples"] = _resampled(task, outcomes, limit)
    suffix = _GUIDED if guide == SCORER and max(settings["rounds"]) > 1 else ""
    return values | {name + suffix: value for name, value in task["measures"].items()}


def _resampled(task: Record, outcomes: Sequence[bool | None], limit: int) -> float:
    """The share of the scorable samples that are solved when they stop, after `limit - 1` fresh attempts at most."""
    return fmean(
        any(attempt["solved"] for attempt in [*attempts[:1], *fresh][:limit][-1:])
        for attempts, fresh, outcome in zip(task["samples"], task["resamples"], outcomes, strict=True)
        if outcome is not None
    )


def _is_plain(metric: str) -> bool:
    return metric.removesuffix(_GUIDED).endswith(_PLAIN_NUMBERS)


def _interval(metric: str, measured: Sequence[float], values: Sequence[float], least: float) -> Record:
    """The interval for the mean of `values`, which are what was `measured` or differences of it.

    A reward within 0 and 1 is treated as a share.
    """
    is_share = not _is_plain(metric) or (metric.startswith("mean reward") and 0 <= min(measured) <= max(measured) <= 1)
    low, high = bounded_interval(values, least, 1.0) if is_share else bootstrap_interval(values)
    return {"low": low, "high": high}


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
    return [task_values(task, benchmark["kind"], data["settings"], data["k"]) for task in benchmark["tasks"]]


def scores(data: Record) -> list[Record]:
    return [
        row | {"value": fmean(values)} | _interval(row["metric"], values, values, 0.0)
        for part in data["benchmarks"]
        for row, values in _rows(
            part["name"], [*zip((t["group"] for t in part["tasks"]), _values(data, part), strict=True)]
        )
    ]


def differences(data: Record, baseline: Record) -> list[Record]:
    """Rows that compare two evaluations. Tasks are paired by their content, and resampled in pairs."""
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
            own_values, base_values = zip(*pairs, strict=True)
            changes = [a - b for a, b in pairs]
            means = {"value": fmean(own_values), "baseline": fmean(base_values), "difference": fmean(changes)}
            rows.append(row | means | _interval(row["metric"], own_values + base_values, changes, -1.0))
    return rows


def notes(data: Record) -> list[str]:
    """Where feedback and scores came from, and what was left out or cut short."""
    lines, settings = [], data["settings"]
    limit = "max_completion_length" if settings.get("max_completion_length") else "the end of the room for a reply"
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
            f"attempts reached {limit}": sum(attempt["truncated"] for attempt in attempts),
            "attempts could not be scored, and are left out": sum(a["solved"] is None for a in attempts)
            * (part["kind"] != "writing"),
            "attempts have no verdict from the judge, and are left out": sum(a.get("win", 0) is None for a in attempts),
            "samples did not fit the model's context, and count as wrong": samples.count([]),
            "samples had no room for a retry, and keep their last attempt": sum("no_room" in a for a in attempts),
        }
        lines += [f"{name}: {count} {problem}." for problem, count in problems.items() if count] + part["notes"]
        if refused := sorted({parameter for task in tasks for parameter in task.get("refused", ())}):
            lines.append(f"{name}: the endpoint takes no {' or '.join(refused)}, so it sampled with its own.")
    guides = {guidance(part["kind"], settings) for part in data["benchmarks"]} - {None}
    if max(settings["rounds"]) > 1 and guides:
        names = [name.partition(" (")[0] for name in settings.get("feedback_funcs", ())]
        failure = " or ".join(names) or (settings["verifier"] if SCORER in guides else "a visible test")
        lines.append(f"Round 1 is the first attempt. Each later round retries, with feedback, what failed {failure}.")
        if SCORER in guides:
            lines.append(
                "That also gives the score, so later rounds are a best of several tries. Independent samples are the "
                "first attempt and fresh ones, without feedback. To score retries apart, set feedback_funcs."
            )
    if settings.get("as_trained"):
        lines.append(f"As in training: {', '.join(settings['as_trained'])}.")
    return lines + data.get("remarks", [])


def cells(rows: Sequence[Record]) -> list[list[str]]:
    """A header and rows of text, for scores or for differences."""
    is_paired = any("difference" in row for row in rows)
    shown = ["Model", "Baseline", "Difference"] if is_paired else ["Score"]
    table = [["Benchmark", "Metric", "Tasks", *shown, f"{CONFIDENCE:.0%} interval"]]
    for row in rows:
        form, sign = ".2f" if _is_plain(row["metric"]) else ".1%", "+" if is_paired else ""
        numbers = [f"{row[key]:{form}}" for key in ("value", "baseline") if key in row]
        numbers += [f"{row['difference']:+{form}}"] if is_paired else []
        name = row["benchmark"] + (f" ({row['group']})" if row["group"] else "")
        interval = "none" if row["low"] is None else f"{row['low']:{sign}{form}} to {row['high']:{sign}{form}}"
        table.append([name, row["metric"], str(row["tasks"]), *numbers, interval])
    return table
