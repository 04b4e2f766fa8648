"""Metrics of trees of retries. Pure."""

from collections.abc import Sequence

from ..rollouts.credit import Children, own_children
from ..rollouts.metrics import Mean, first_attempts, mean, solve_rates, solved_within
from ..rollouts.tree import Attempt, Group, attempts_of, groups_of
from .critic import LEAKED, MISSING, Critic
from .failures import NO_ROOM


def tree_metrics(trees: Sequence[Group], turns: int, retries_of: Children = own_children) -> dict[str, float]:
    attempts = attempts_of(trees)
    retried = [attempt for attempt in attempts if attempt.retry]
    metrics: dict[str, float] = {
        "repair_rate": mean(any(child.grade.solved for child in attempt.children) for attempt in retried),
        "tree_size": Mean(len(attempts) / len(trees), len(trees)),
        "pruned_share": mean(attempt.objective is None for attempt in attempts),
    }
    for turn in range(2, turns + 1):
        chances = [_chance(attempt, turn, retries_of) for attempt in first_attempts(trees)]
        metrics[f"chain_solve_rate/turn_{turn}"] = mean(chances)
    return metrics | context_metrics(trees) | solve_rates(trees, turns) | solved_within(trees, turns, retries_of)


def context_metrics(trees: Sequence[Group]) -> dict[str, float]:
    return {
        "contexts/shortened": float(sum(group.shortened for group in groups_of(trees))),
        "contexts/no_room": count_not_retried(trees, NO_ROOM),
        "feedback/leaked": float(sum(a.leaked or LEAKED in (a.not_retried, a.no_critique) for a in attempts_of(trees))),
    }


def count_not_retried(trees: Sequence[Group], reason: str) -> float:
    return float(sum(reason in (attempt.not_retried, attempt.no_critique) for attempt in attempts_of(trees)))


def _chance(attempt: Attempt, turn: int, retries_of: Children) -> float:
    """The chance of a solution by `turn` with a single retry for each failure, which is what evaluation gives."""
    retries = [retry for retry in retries_of(attempt) if retry.reward is not None]
    if attempt.group.turn == turn or not retries:
        return float(attempt.grade.solved)
    return mean(_chance(retry, turn, retries_of) for retry in retries)


def critic_metrics(trees: Sequence[Group], critic: Critic) -> dict[str, float]:
    missing = {"feedback/missing": count_not_retried(trees, MISSING)}
    return {name: float(count) for name, count in critic.metrics.items()} | missing
