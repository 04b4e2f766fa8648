"""Exchange between ranks. Every method here is a collective: all ranks call it, in the same order."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from accelerate.utils import gather_object

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Ranks:
    index: int
    count: int

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's part of `items`. Parts are consecutive, and differ in size by one at most."""
        return items[len(items) * self.index // self.count : len(items) * (self.index + 1) // self.count]

    def largest_share(self, items: Sequence[T]) -> int:
        return -(-len(items) // self.count)

    def gather(self, work: Callable[[], T]) -> list[T]:
        """Run `work` on every rank and give all the results to all. If it raises anywhere, it raises everywhere."""
        if self.count == 1:
            return [work()]
        try:
            outcome = (work(), None)
        except Exception:
            gather_object([(None, traceback.format_exc())])
            raise
        outcomes = gather_object([outcome])
        for rank, (_, error) in enumerate(outcomes):
            if error is not None:
                raise RuntimeError(f"Stopping because rank {rank} failed:\n{error}")
        return [result for result, _ in outcomes]

    def concatenate(self, items: Sequence[T]) -> list[T]:
        """Every rank's items, in rank order."""
        return [item for part in self.gather(lambda: items) for item in part]

    def map(self, work: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]) -> list[R]:
        """Deal `items`, which all ranks hold, and give everyone the results. `work` must not be a collective."""
        mine = self.share(items)
        return [result for part in self.gather(lambda: work(mine) if mine else []) for result in part]

    def from_first(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0 alone and give its result to all."""
        return self.gather(lambda: work() if self.index == 0 else None)[0]  # type: ignore[return-value]

    def add_up(self, tensors: Sequence[Any]) -> None:
        """Replace each tensor with its sum over all ranks."""
        for tensor in tensors if self.count > 1 else ():
            torch.distributed.all_reduce(tensor)

    def copy_from_first(self, tensors: Sequence[Any]) -> None:
        for tensor in tensors if self.count > 1 else ():
            torch.distributed.broadcast(tensor.data, 0)
