"""How rewards flow back up a tree. Pruned and unscorable attempts get no credit and give none."""

from collections.abc import Callable
from operator import attrgetter
from statistics import fmean

from .tree import Attempt, Group

Children = Callable[[Attempt], list[Attempt]]
own_children: Children = attrgetter("children")


def kept(attempts: list[Attempt]) -> list[Attempt]:
    """The attempts that are neither pruned nor unscorable."""
    return [attempt for attempt in attempts if attempt.objective is not None and attempt.signal is not None]


def mars(tree: Group, children_of: Children = own_children) -> dict[Attempt, float]:
    """Max-reward credit: `credit(v) = max(r(v), max over children of credit)`."""
    credit: dict[Attempt, float] = {}
    for attempt, reward in _leaves_first(tree):
        credit[attempt] = max([reward, *(credit[child] for child in kept(children_of(attempt)))])
    return credit


def mers(
    tree: Group,
    max_turns: int,
    gamma: float,
    cap: float,
    normalize: str = "children",
    children_of: Children = own_children,
) -> dict[Attempt, float]:
    """Mean-reward credit: `credit(v) = r(v) + gamma * mean(children's credit) / Z`, with `Z = max_turns - turn + 1`.

    With `normalize="sum"`, Z divides the whole sum. A leaf keeps its reward; other credit is at most `cap`, so that
    failing first never outranks solving.
    """
    credit: dict[Attempt, float] = {}
    for attempt, reward in _leaves_first(tree):
        credit[attempt] = reward
        if children := kept(children_of(attempt)):
            future = gamma * fmean(credit[child] for child in children)
            turns_left = max_turns - attempt.group.turn + 1
            total = (reward + future) / turns_left if normalize == "sum" else reward + future / turns_left
            credit[attempt] = min(total, cap)
    return credit


def chains(tree: Group) -> list[list[Attempt]]:
    """The scorable attempts of each linear chain, first turn first."""
    found = []
    for attempt in kept(tree.attempts):
        while children := kept(attempt.children):
            (attempt,) = children
        found.append(attempt.lineage())
    return found


def trajectory(tree: Group) -> dict[Attempt, float]:
    """GRPO-MT: every attempt gets the last reward of its chain."""
    return {attempt: chain[-1].signal or 0.0 for chain in chains(tree) for attempt in chain}


def _leaves_first(tree: Group) -> list[tuple[Attempt, float]]:
    groups = reversed(list(tree.walk()))
    return [(attempt, attempt.signal or 0.0) for group in groups for attempt in kept(group.attempts)]
