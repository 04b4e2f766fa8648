"""Processes that work on the same data. Every method is a collective: all of them call it, in the same order."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Ranks:
    """The processes of a run. This class is one process on its own, and a subclass for several overrides `gather`."""

    index: int = 0
    count: int = 1

    def gather(self, work: Callable[[], T]) -> list[T]:
        """Run `work` on every process and give all the results to all. If it raises anywhere, it raises everywhere."""
        return [work()]

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This process's part of `items`. Parts are consecutive, and differ in size by one at most."""
        start = len(items) * self.index // self.count
        stop = len(items) * (self.index + 1) // self.count
        return items[start:stop]

    def largest_share(self, items: Sequence[T]) -> int:
        return -(-len(items) // self.count)

    def join(self, work: Callable[[], Sequence[T]]) -> list[T]:
        """What `work` gives on every process, in their order."""
        return [item for part in self.gather(work) for item in part]

    def concatenate(self, items: Sequence[T]) -> list[T]:
        """Every process's `items`, in the order of the processes."""
        return self.join(lambda: items)

    def map(self, work: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]) -> list[R]:
        """Deal `items`, which all hold, and give everyone the results. `work` must not be a collective."""
        mine = self.share(items)
        return self.join(lambda: work(mine) if mine else [])

    def from_first(self, work: Callable[[], T]) -> T:
        """Run `work` on the first process alone and give its result to all."""
        (result,) = self.join(lambda: [work()] if self.index == 0 else [])
        return result


ALONE = Ranks()


def split_evenly(items: Sequence[T], parts: int) -> list[Sequence[T]]:
    """Consecutive parts that differ in size by one at most. The longer ones come last."""
    small, larger = divmod(len(items), parts)
    stops = itertools.accumulate(small + (part >= parts - larger) for part in range(parts))
    return [items[start:stop] for start, stop in itertools.pairwise([0, *stops])]
