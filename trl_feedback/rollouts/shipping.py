"""A grown tree without its task, which every process has already, for sending to the others."""

import copy
from collections.abc import Sequence

from .tree import Group, Task


def without_tasks(trees: Sequence[Group]) -> list[Group]:
    """Copies that share their samples and grades with the originals."""
    return [_with_task(copy.copy(tree), {}) for tree in trees]


def with_task_of(planted: Group, grown: Group) -> Group:
    return _with_task(grown, planted.task)


def _with_task(group: Group, task: Task) -> Group:
    group.task, group.attempts = task, [copy.copy(attempt) for attempt in group.attempts]
    for attempt in group.attempts:
        attempt.group = group
        if attempt.retry:
            attempt.retry = _with_task(copy.copy(attempt.retry), task)
            attempt.retry.parent = attempt
    return group
