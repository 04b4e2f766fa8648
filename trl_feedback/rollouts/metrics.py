"""Pure metrics of trees and of micro-batches, under TRL's names where TRL has them."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Self

import numpy as np

from .advantages import Array, deviation, weighted_total
from .credit import Children, own_children
from .tree import Attempt, Group, attempts_of, groups_of, verifier_first

_EXTREME = re.compile(r"completions/(min|max)_.*|clip_ratio/.*_(min|max)|sampling/.*/(min|max)")


class Mean(float):
    """A mean that remembers how much it stands for, so that the means of unequal batches can be pooled."""

    weight: float

    def __new__(cls, value: float, weight: float) -> Self:
        self = super().__new__(cls, value)
        self.weight = weight
        return self

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        return float, (float(self),)


class Deviation(float):
    """A sample deviation that keeps its values, so that those of several batches can be pooled."""

    values: Array

    def __new__(cls, values: Array) -> Self:
        self = super().__new__(cls, deviation(values))
        self.values = values
        return self


def mean(values: Iterable[float]) -> Mean:
    """The mean of the values that are not NaN. With none it is NaN, which TRL leaves out of its averages."""
    known = [value for value in values if not math.isnan(value)]
    return Mean(sum(known) / len(known) if known else math.nan, len(known))


def extreme_of(name: str) -> Callable[[Sequence[float]], float] | None:
    """`min` or `max`, if the metric is one of TRL's extremes. A user's own metrics are means, whatever their names."""
    found = _EXTREME.fullmatch(name)
    if found is None:
        return None
    return min if "min" in found.groups() else max


def pooled(name: str, batches: Sequence[tuple[float, float]]) -> float | None:
    """A metric of a whole evaluation, from each batch's (size, value). `None` if no batch has a value."""
    known = [(getattr(value, "weight", size), value) for size, value in batches if not math.isnan(value)]
    values = [value for weight, value in known if weight]
    if not values:
        return None
    if spreads := [value.values for value in values if isinstance(value, Deviation)]:
        return deviation(np.concatenate(spreads))
    if extreme := extreme_of(name):
        return float(extreme(values))
    return float(sum(weight * value for weight, value in known) / sum(weight for weight, _ in known))


def reward_matrix(attempts: Sequence[Attempt]) -> Array:
    """The rewards, of shape (attempts, reward functions), with the verifier first and NaN for `None`."""
    grades = [attempt.grade for attempt in attempts]
    return np.array([verifier_first(grade.rewards, grade.verifier) for grade in grades], dtype=np.float64)


def rollout_metrics(trees: Sequence[Group], names: Sequence[str], weights: Array) -> dict[str, float]:
    """TRL's usual metrics, over the attempts of all turns."""
    attempts = attempts_of(trees)
    rewards = reward_matrix(attempts)
    totals = weighted_total(rewards, weights)
    lengths = [len(attempt.sample.ids) for attempt in attempts]
    finished = [len(attempt.sample.ids) for attempt in attempts if not attempt.sample.truncated]
    spreads = [deviation(weighted_total(reward_matrix(group.attempts), weights)) for group in groups_of(trees)]
    metrics = {
        "completions/mean_length": mean(lengths),
        "completions/min_length": float(min(lengths)),
        "completions/max_length": float(max(lengths)),
        "completions/clipped_ratio": mean(attempt.sample.truncated for attempt in attempts),
        "completions/mean_terminated_length": Mean(mean(finished or [0]), len(finished)),
        "completions/min_terminated_length": Mean(min(finished, default=0), len(finished)),
        "completions/max_terminated_length": Mean(max(finished, default=0), len(finished)),
        "reward": mean(totals),
        "reward_std": Deviation(totals),
        "frac_reward_zero_std": mean(spread < 1e-8 for spread in spreads),
        "frac_unscorable": mean(attempt.reward is None for attempt in attempts),
    }
    for name, column in zip(names, rewards.T, strict=True):
        metrics[f"rewards/{name}/mean"], metrics[f"rewards/{name}/std"] = mean(column), Deviation(column)
    return metrics


def tool_metrics(trees: Sequence[Group]) -> dict[str, float]:
    episodes = [attempt.sample.episode for attempt in attempts_of(trees) if attempt.sample.episode]
    calls, failures = sum(one.calls for one in episodes), sum(one.failed_calls for one in episodes)
    return {
        "tools/call_frequency": mean(episode.calls for episode in episodes),
        "tools/failure_frequency": Mean(failures / max(calls, 1), max(calls, 1)),
    }


def solve_rates(trees: Sequence[Group], turns: int) -> dict[str, float]:
    """The share of each turn's scorable attempts that are solved."""
    scorable = [attempt for attempt in attempts_of(trees) if attempt.reward is not None]
    return {
        f"solve_rate/turn_{turn}": mean(attempt.grade.solved for attempt in scorable if attempt.group.turn == turn)
        for turn in range(1, turns + 1)
    }


def first_attempts(trees: Sequence[Group]) -> list[Attempt]:
    """The scorable attempts of the first turn."""
    return [attempt for tree in trees for attempt in tree.attempts if attempt.reward is not None]


def solved_within(trees: Sequence[Group], turns: int, retries_of: Children = own_children) -> dict[str, float]:
    """The share of scorable first attempts that are solved by each turn, themselves or by any of their retries."""

    def is_solved(attempt: Attempt, turn: int) -> bool:
        later = retries_of(attempt) if attempt.group.turn < turn else []
        return attempt.grade.solved or any(is_solved(retry, turn) for retry in later)

    firsts = first_attempts(trees)
    return {f"solved_within/turn_{turn}": mean(is_solved(a, turn) for a in firsts) for turn in range(1, turns + 1)}


def waste(trees: Sequence[Group], informative: Set[Attempt], turns: int) -> dict[str, float]:
    """The share of the sampled tokens whose attempts are not `informative`: of all turns, and of each."""

    def share(attempts: Sequence[Attempt]) -> Mean:
        total = sum(attempt.sample.sampled_tokens for attempt in attempts)
        wasted = sum(attempt.sample.sampled_tokens for attempt in attempts if attempt not in informative)
        return Mean(wasted / total if total else math.nan, total)

    attempts = attempts_of(trees)
    by_turn = {turn: [attempt for attempt in attempts if attempt.group.turn == turn] for turn in range(1, turns + 1)}
    return {"wasted_tokens": share(attempts)} | {f"wasted_tokens/turn_{n}": share(own) for n, own in by_turn.items()}


def merge_micro_batches(micro_batches: Iterable[tuple[int, Mapping[str, float]]]) -> dict[str, float]:
    """Merge the (size, metrics) of micro-batches: extremes stay extremes, and means are weighted by size."""
    columns = defaultdict(list)
    for size, metrics in micro_batches:
        for name, value in metrics.items():
            if size and not math.isnan(value):
                columns[name].append((size, value))
    return {
        name: Mean(pooled(name, column) or 0.0, sum(size for size, _ in column)) for name, column in columns.items()
    }
