"""The one place where a tree grows: sample, grade, and sample again from what the expander makes of the grades.

Training, evaluation and `Solver` all use it, on every backend.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, Protocol, TypeAlias, get_args

from .awaiting import is_async
from .scheduling import gather, on_caller, run
from .tree import Attempt, Grade, Group, Row, Sample

Scope: TypeAlias = Literal["attempt", "group", "turn"]


class ContextTooLong(Exception):
    """A sampler's answer to a context that does not fit the model. Its group is left out of the tree."""


class Sampler(Protocol):
    async def sample(self, group: Group, index: int) -> Sample:
        """One completion of the group's context. `index` is its place in the group."""


class Grader(Protocol):
    async def grade(self, row: Row) -> Grade:
        """What the reward functions say of one sample."""


class Expander(Protocol):
    """Decides what is sampled next.

    An attribute `waits_for` may say that `expand` needs only one `"attempt"` or one `"group"` at a time, so that
    retries start sooner. Without it, `expand` gets a tree's whole `"turn"`. In lockstep it gets that of all trees.
    """

    def expand(self, attempts: Sequence[Attempt]) -> Sequence[Group] | Awaitable[Sequence[Group]]:
        """The groups to sample next, each with its parent among these graded attempts. It may be asynchronous."""


def grow(
    trees: Sequence[Group],
    sampler: Sampler,
    grader: Grader,
    expander: Expander | None = None,
    *,
    lockstep: bool = False,
    watch: Callable[[], None] = lambda: None,
) -> None:
    """Fill first-turn groups with graded attempts, and hang their retries under them.

    The trees are the same in whatever order their attempts end.

    Args:
        lockstep: Whether all trees go turn by turn together, as a sampler or a grader with collectives needs.
            Otherwise an attempt is graded when it ends, and its retries start as soon as the expander can tell.
        watch: Is called several times a second, and may raise to end the run.
    """
    run(growing(trees, sampler, grader, expander, lockstep), lockstep, watch)


async def growing(
    trees: Sequence[Group], sampler: Sampler, grader: Grader, expander: Expander | None, lockstep: bool = False
) -> None:
    """`grow` as a coroutine."""
    waits_for = getattr(expander, "waits_for", "turn")
    if waits_for not in get_args(Scope):
        raise ValueError(f"An expander's waits_for must be one of {get_args(Scope)}, but got {waits_for!r}.")
    if lockstep:
        waits_for = "turn"

    async def fill_turn(groups: Sequence[Group]) -> None:
        await gather(map(fill_group, groups))
        await follow("turn", [attempt for group in groups for attempt in group.attempts])

    async def fill_group(group: Group) -> None:
        with suppress(ContextTooLong):
            group.attempts = await gather(make_attempt(group, index) for index in range(group.size))
            if group.parent:
                group.parent.retry = group
        await follow("group", group.attempts)

    async def make_attempt(group: Group, index: int) -> Attempt:
        sample = await sampler.sample(group, index)
        sample.index = index
        attempt = Attempt(group, sample, await grader.grade(Row(group, sample)))
        await follow("attempt", [attempt])
        return attempt

    async def follow(ended: Scope, attempts: Sequence[Attempt]) -> None:
        if expander is not None and attempts and ended == waits_for:
            expand = partial(expander.expand, attempts)
            groups = expand() if is_async(expander.expand) else on_caller(expand)
            if isinstance(groups, Awaitable):
                groups = await groups
            await fill_turn(_checked(groups, attempts))

    await gather([fill_turn(trees)] if lockstep else [fill_turn([tree]) for tree in trees])


def _checked(groups: Iterable[Group], attempts: Sequence[Attempt]) -> list[Group]:
    """Refuse the groups that would be sampled and then lost, since an attempt has room for one group of retries."""
    groups, free = list(groups), set(attempts)
    for group in groups:
        if group.parent not in free:
            raise ValueError(
                "Each group from an expander needs a parent of its own among the attempts that expand() was given. "
                "Make it with Group.retrying(parent, ...), and raise its size for more retries of one attempt."
            )
        free.remove(group.parent)
    return groups
