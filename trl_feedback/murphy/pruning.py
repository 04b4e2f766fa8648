"""IntraP and InterP: train on the part of a tree whose rewards vary most."""

from collections.abc import Sequence
from statistics import pvariance

from ..rollouts.tree import Attempt, Group, attempts_of


def most_varied(rewards: Sequence[float], budget: int) -> list[int]:
    """The indices of the `budget` rewards of greatest variance.

    That subset is always the k lowest and the `budget - k` highest, so a scan over k is exact. Ties go to the
    smallest k, and then to the sampling order.
    """
    order = sorted(range(len(rewards)), key=rewards.__getitem__)
    if len(order) <= budget:
        return sorted(order)
    subsets = (order[:low] + order[len(order) - (budget - low) :] for low in range(budget + 1))
    return sorted(max(subsets, key=lambda subset: _variance([rewards[index] for index in subset])))


def prune_attempts(tree: Group, budget: int) -> None:
    """IntraP: keep `budget` attempts in each group. An unscorable attempt stays only in a group within the budget."""
    for group in tree.walk():
        if len(group.attempts) > budget:
            scorable = [attempt for attempt in group.attempts if attempt.reward is not None]
            keep = {scorable[index] for index in most_varied(_rewards(group), budget)}
            _drop([attempt for attempt in group.attempts if attempt not in keep])


def prune_groups(tree: Group, budget: int) -> None:
    """InterP: in each later turn, keep the `budget` groups of greatest variance. Ties go to the earlier group."""
    level = [tree]
    while level:
        retries = [attempt.retry for group in level for attempt in group.attempts if attempt.retry]
        ranked = sorted(retries, key=lambda group: -_variance(_rewards(group)))
        for group in ranked[budget:]:
            _drop(group.attempts)
        level = [group for group in retries if group in ranked[:budget]]


def _rewards(group: Group) -> list[float]:
    return [attempt.reward for attempt in group.attempts if attempt.reward is not None]


def _variance(rewards: list[float]) -> float:
    return pvariance(rewards) if rewards else -1.0  # exact arithmetic, so the order of the rewards cannot break a tie


def _drop(attempts: list[Attempt]) -> None:
    for attempt in attempts + attempts_of(attempt.retry for attempt in attempts if attempt.retry):
        attempt.objective = None
