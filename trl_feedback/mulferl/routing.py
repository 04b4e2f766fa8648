"""What becomes of each group. Pure."""

import random
from collections import Counter
from collections.abc import Sequence

from ..rollouts.metrics import mean, solve_rates, solved_within
from ..rollouts.tree import Attempt, Group, attempts_of, groups_of

FAILED, CONTRASTIVE, SOLVED = STATES = ("failed", "contrastive", "solved")


def state(group: Group) -> str | None:
    """Whether a group's scorable attempts all failed, are all solved, or are mixed. `None` if there are none."""
    outcomes = {attempt.grade.solved for attempt in group.attempts if attempt.reward is not None}
    if not outcomes:
        return None
    if len(outcomes) == 2:
        return CONTRASTIVE
    return SOLVED if True in outcomes else FAILED


def regenerated(attempt: Attempt) -> list[Attempt]:
    """The attempts that were sampled on the feedback about this attempt's whole group."""
    return [child for sibling in attempt.group.attempts for child in sibling.children]


def route(tree: Group, negatives: str | None, mask_truncated: bool, rng: random.Random) -> None:
    """Set each attempt's objective. Only the last group of a tree can be other than failed.

    Args:
        negatives: Which failed group a group that is solved after feedback is paired with. `None` turns FCO off.
    """

    def can_pair(attempt: Attempt) -> bool:
        return attempt.reward is not None and not attempt.sample.is_masked(mask_truncated)

    for attempt in attempts_of([tree]):
        attempt.objective = None
    *earlier, last = tree.walk()
    if state(last) == CONTRASTIVE:
        for attempt in last.attempts:
            attempt.objective = "grpo"
    elif state(last) == SOLVED and earlier and negatives:
        failures = list(filter(can_pair, earlier[0 if negatives == "first" else -1].attempts))
        rng.shuffle(failures)
        for solved, failed in zip(filter(can_pair, last.attempts), failures, strict=False):
            solved.objective, failed.objective, solved.rival = "fco", "fco", failed


def routing_metrics(trees: Sequence[Group], turns: int) -> dict[str, float]:
    groups = Counter((group.turn, state(group)) for group in groups_of(trees))
    metrics: dict[str, float] = {
        f"groups/turn_{t}/{name}": float(groups[t, name]) for t in range(1, turns + 1) for name in STATES
    }
    retries = [group for group in groups_of(trees) if group.parent]
    metrics |= {f"transitions/failed_to_{name}": mean(state(group) == name for group in retries) for name in STATES}
    metrics |= solve_rates(trees, turns) | solved_within(trees, turns, regenerated)
    endings = [state(list(tree.walk())[-1]) for tree in trees if state(tree) == FAILED]
    return metrics | {"rescue_rate": mean(ending in (CONTRASTIVE, SOLVED) for ending in endings)}
