"""Metrics of trees and of passes, under TRL's names where TRL has them. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ..rollouts.advantages import Array, deviation, weighted_total
from ..rollouts.tree import Attempt, Group, attempts_of, groups_of


def mean(values: Iterable[float]) -> float:
    """NaN for no values, which TRL leaves out when it averages a metric over steps."""
    known = [value for value in values if not math.isnan(value)]
    return float(sum(known) / len(known)) if known else math.nan


def reward_matrix(attempts: Sequence[Attempt]) -> Array:
    """(attempts, reward functions), with NaN for `None`."""
    return np.array([attempt.grade.rewards for attempt in attempts], dtype=np.float64)


def rollout_metrics(trees: Sequence[Group], names: Sequence[str], weights: Array) -> dict[str, float]:
    """TRL's usual metrics, over the attempts of all turns."""
    attempts = attempts_of(trees)
    rewards = reward_matrix(attempts)
    totals = weighted_total(rewards, weights)
    lengths = [len(attempt.sample.ids) for attempt in attempts]
    finished = [len(attempt.sample.ids) for attempt in attempts if not attempt.sample.truncated] or [0]
    spreads = [deviation(weighted_total(reward_matrix(group.attempts), weights)) for group in groups_of(trees)]
    metrics = {
        "completions/mean_length": mean(lengths),
        "completions/min_length": float(min(lengths)),
        "completions/max_length": float(max(lengths)),
        "completions/clipped_ratio": mean(attempt.sample.truncated for attempt in attempts),
        "completions/mean_terminated_length": mean(finished),
        "completions/min_terminated_length": float(min(finished)),
        "completions/max_terminated_length": float(max(finished)),
        "reward": mean(totals),
        "reward_std": deviation(totals),
        "frac_reward_zero_std": mean(spread < 1e-8 for spread in spreads),
        "frac_unscorable": mean(attempt.reward is None for attempt in attempts),
    }
    for name, column in zip(names, rewards.T, strict=True):
        metrics[f"rewards/{name}/mean"], metrics[f"rewards/{name}/std"] = mean(column), deviation(column)
    return metrics


def solve_rates(trees: Sequence[Group], turns: int) -> dict[str, float]:
    """The share of each turn's scorable attempts that are solved."""
    scorable = [attempt for attempt in attempts_of(trees) if attempt.reward is not None]
    return {
        f"solve_rate/turn_{turn}": mean(attempt.grade.solved for attempt in scorable if attempt.group.turn == turn)
        for turn in range(1, turns + 1)
    }


def merge_passes(passes: Iterable[tuple[int, Mapping[str, float]]]) -> dict[str, float]:
    """Merge the (size, metrics) of many passes: extremes stay extremes, and means are weighted by size."""
    columns = defaultdict(list)
    for size, metrics in passes:
        for name, value in metrics.items():
            if size and not math.isnan(value):
                columns[name].append((size, value))
    merged = {}
    for name, column in columns.items():
        sizes, values = zip(*column, strict=True)
        if name.endswith(("min", "max")):
            merged[name] = (min if name.endswith("min") else max)(values)
        else:
            merged[name] = float(np.average(values, weights=sizes))
    return merged
