"""Puts comparisons at several budgets together: tables of paired differences, and a plot against tokens and time."""

import re
from collections import defaultdict
from collections.abc import Mapping
from operator import itemgetter
from pathlib import Path

import numpy as np

from trl_feedback.cli.recipes.comparison import cost_of
from trl_feedback.evaluation import Evaluation
from trl_feedback.records import Record
from trl_feedback.results import comparison
from trl_feedback.results.comparison import UNTRAINED, Outcome

BASELINES = ("grpo", "grpo-low", "paper", "chains", "narrow", "mulferl")
LABELS = {"grpo": "GRPO", "chains": "Multi-turn GRPO", "paper": "MURPHY, the paper's tree", "narrow": "MURPHY, default"}
LABELS |= {"grpo-low": "GRPO, at the lower rate"}
_ENDS = itemgetter("value", "low", "high")


def outcomes_in(folder: Path) -> dict[str, dict[int, Outcome]]:
    """Every run that has been evaluated, by its arm and seed. Below the largest budget, an arm is "NAME at TOKENS"."""
    outcomes: dict[str, dict[int, Outcome]] = defaultdict(dict)
    for evaluation in map(Evaluation.load, sorted(folder.glob("_untrained/*.json"))):
        if evaluation.benchmarks[0]["name"] == "test.jsonl":
            outcomes[UNTRAINED][evaluation.settings["seed"]] = Outcome(evaluation)
    budgets = sorted((int(path.name) for path in folder.iterdir() if path.name.isdigit()), reverse=True)
    for budget in budgets:
        for path in sorted(folder.glob(f"{budget}/*-seed*/_evaluations/*.json")):
            run = path.parents[1]
            arm, seed = re.split(r"-seed", run.name)
            name = arm if budget == budgets[0] else f"{arm} at {budget}"
            outcomes[name][int(seed)] = Outcome(Evaluation.load(path), *cost_of(run))
    return outcomes


def write(folders: Mapping[str, Path], output: Path) -> None:
    """Write `tables.md` for these studies, and `curves.png` for MURPHY's."""
    outcomes, lines = {name: outcomes_in(folder) for name, folder in folders.items()}, []
    for name, own in outcomes.items():
        for baseline in filter(own.__contains__, BASELINES):
            header, *rows = (f"| {' | '.join(row)} |" for row in comparison.cells(comparison.compare(own, baseline)))
            lines += [f"## {name}, against {baseline}", "", header, "|---" * header.count(" |") + "|", *rows, ""]
    (output / "tables.md").write_text("\n".join(lines))
    if trees := {name: comparison.compare(own, BASELINES[0]) for name, own in outcomes.items() if "narrow" in own}:
        _plot(trees, output / "curves.png")
    print(f"The results are in {output}")


def _plot(rows_by_task: Mapping[str, list[Record]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 0.6 + 2.9 * len(rows_by_task)), layout="constrained")
    grid, handles = figure.subplots(len(rows_by_task), 2, sharey="row", squeeze=False), {}
    for (name, (start, *rows)), pair in zip(rows_by_task.items(), grid, strict=True):
        for axes, (cost, unit) in zip(
            pair, {"tokens": "Sampled tokens", "seconds": "Seconds of training"}.items(), strict=True
        ):
            for color, (arm, label) in enumerate(LABELS.items()):
                points = sorted((row for row in rows if row["arm"].split()[0] == arm), key=lambda row: row[cost])
                if points:
                    shown = [start, *points]
                    rates, lows, highs = 100 * np.array([_ENDS(row["solved"]["round 3"]) for row in shown]).T
                    costs, errors = [row[cost] for row in shown], (rates - lows, highs - rates)
                    handles[label] = axes.errorbar(costs, rates, errors, fmt="o:", color=f"C{color}", elinewidth=0.6)
            axes.set(xlabel=unit, title=f"The {name} task")
            axes.grid(alpha=0.3)
        pair[0].set_ylabel("Solved by round 3 (%)")
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)
