"""A study's results over seeds, as a table, as verdicts on its targets, and as a plot."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

WARM_START = "warm start"
Results = dict[str, dict[str, list[float]]]  # by arm and measure, one value for each seed


def percent(results: Results, arm: str, measure: str | None = None) -> NDArray[np.float64]:
    """An arm's values of a measure, in percent. By default that is the study's first measure."""
    return 100 * np.array(results[arm][measure or next(iter(results[arm]))])


def half_width(values: ArrayLike) -> float:
    """Half the width of the 95% t interval for the mean over seeds."""
    count = np.size(values)
    return float(stats.t.ppf(0.975, count - 1) * stats.sem(values)) if count > 1 else np.nan


def estimate(values: ArrayLike) -> str:
    mean = np.mean(np.asarray(values))
    return f"{mean:.1f} ± {half_width(values):.1f}" if np.size(values) > 1 else f"{mean:.1f}"


def verdict(target: str, is_met: object, measured: str, gain: ArrayLike | None = None) -> str:
    """Say whether a target is met. One about a `gain` is not established while its interval includes 0."""
    outcome = "Met" if is_met else "Missed"
    if is_met and gain is not None and not np.mean(np.asarray(gain)) > half_width(gain):
        outcome = "Not established"
    return f"{outcome}: {target}. Measured: {measured}."


def lead(results: Results, arm: str, other: str, points: float = 0, measure: str | None = None) -> Iterator[str]:
    """The verdict on `arm` being so many points above `other`, if both were run."""
    if arm in results and other in results:
        gain = percent(results, arm, measure) - percent(results, other, measure)
        target = f"{arm} is {f'{points:g} points ' if points else ''}above {other}{f' ({measure})' if measure else ''}"
        yield verdict(target, gain.mean() >= points and gain.mean() > 0, estimate(gain), gain)


def against_the_best(results: Results, arm: str, others: Sequence[str]) -> Iterator[str]:
    if set(others) <= set(results):
        yield from lead(results, arm, max(others, key=lambda other: percent(results, other).mean()))


def table(results: Results) -> str:
    measures = list(results[WARM_START])
    rows = [[arm, *(estimate(percent(results, arm, measure)) for measure in measures)] for arm in results]
    header, *lines = (f"| {' | '.join(row)} |" for row in [["Arm", *(f"{measure} (%)" for measure in measures)], *rows])
    return "\n".join([header, "|" + "---|" * (len(measures) + 1), *lines])


def plot(title: str, results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    measures = list(results[WARM_START])
    figure = Figure(figsize=(3 + 3.2 * len(measures), 1.3 + 0.3 * len(results)), layout="constrained")
    for axes, measure in zip(figure.subplots(1, len(measures), sharey=True, squeeze=False)[0], measures, strict=True):
        for row, arm in enumerate(results):
            values = percent(results, arm, measure)
            axes.plot(values, [row] * len(values), ".", color="#9aa5b4")
            axes.errorbar(
                values.mean(), row, xerr=half_width(values), fmt="D", color="#2563eb", markersize=4, capsize=3
            )
        axes.set(xlabel=f"{measure} (%)", xlim=(-3, 103), ylim=(len(results) - 0.5, -0.5))
        axes.set_yticks(range(len(results)), list(results))
        axes.grid(axis="x", alpha=0.3)
    figure.suptitle(f"{title}: each seed, and the mean with its 95% interval", fontsize=10)
    figure.savefig(path, dpi=110)
