"""The expansion budget: decides, before sampling, which failures are retried. It is not part of the paper."""

from collections import Counter
from collections.abc import Sequence

from ..rollouts.tree import Attempt, Group, with_steps


def most_distinct(failures: Sequence[Attempt], budget: int) -> list[Attempt]:
    """At most `budget` of one tree's failures in a turn, in sampling order.

    Each kind of feedback gets one retry group before any gets a second. A repeat of a sibling is never chosen, since
    its context would be the same: it shares that sibling's retries.
    """
    firsts: dict[tuple[Group, str, str], Attempt] = {}
    for failure in failures:
        firsts.setdefault(_context(failure), failure)
    seen: Counter[str] = Counter()
    rank = {}
    for failure in firsts.values():
        rank[failure] = seen[failure.grade.feedback]
        seen[failure.grade.feedback] += 1
    chosen = set(sorted(rank, key=rank.__getitem__)[:budget])
    return [failure for failure in failures if failure in chosen]


def retries_of(attempt: Attempt) -> list[Attempt]:
    """An attempt's children or, if it was not expanded, those of a sibling with the same reply and feedback."""
    if attempt.retry or not attempt.failed:
        return attempt.children
    repeats = (other for other in attempt.group.attempts if other.retry and _context(other) == _context(attempt))
    return next(repeats, attempt).children


def retries_like(attempt: Attempt) -> list[Attempt]:
    """For metrics: a failure that the budget passed over is taken to fare as its first retried sibling did."""
    retries = retries_of(attempt)
    if retries or not attempt.failed or attempt.not_retried:
        return retries
    return next((other.children for other in attempt.group.attempts if other.retry), [])


def _context(failure: Attempt) -> tuple[Group, str, str]:
    """What a failure's retry would be shown. Episodes that end with the same reply may differ in their calls."""
    return failure.group, with_steps(failure.sample.completion, failure.text), failure.grade.feedback
