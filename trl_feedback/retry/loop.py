"""The loop: sample, grade, and sample again from what the expander makes of the grades."""

from collections.abc import Sequence
from typing import Protocol

from ..rollouts.tree import Attempt, Grade, Group, Row, Sample


class Policy(Protocol):
    def sample(self, groups: Sequence[Group]) -> Sequence[Sample | None]:
        """One sample for each seat of each group, in order. `None` where a context does not fit the model."""


class Grader(Protocol):
    def grade(self, rows: Sequence[Row]) -> Sequence[Grade]:
        """One grade for each row, in order."""


class Expander(Protocol):
    def expand(self, attempts: Sequence[Attempt]) -> Sequence[Group]:
        """The groups to sample next, each with its parent among these graded attempts of one turn."""


def grow(trees: Sequence[Group], policy: Policy, grader: Grader, expander: Expander | None = None) -> None:
    """Fill the first-turn groups `trees` with graded attempts, and hang their retries under them, turn by turn."""
    groups = trees
    while groups:
        rows = _sample(groups, policy)
        if not rows:
            return
        attempts = attach(rows, grader.grade(rows))
        if expander is None:
            return
        groups = expander.expand(attempts)


def _sample(groups: Sequence[Group], policy: Policy) -> list[Row]:
    rows = []
    places = [(group, index) for group in groups for index in range(group.size)]
    for (group, index), sample in zip(places, policy.sample(groups), strict=True):
        if sample is not None:
            sample.index = index
            rows.append(Row(group, sample))
    return rows


def attach(rows: Sequence[Row], grades: Sequence[Grade]) -> list[Attempt]:
    attempts = []
    for (group, sample), grade in zip(rows, grades, strict=True):
        attempt = Attempt(group, sample, grade)
        group.attempts.append(attempt)
        if group.parent:
            group.parent.retry = group
        attempts.append(attempt)
    return attempts
