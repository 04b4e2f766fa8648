"""Exchange between the ranks of a training run."""

import traceback
from collections.abc import Callable, Iterable
from typing import TypeVar

import torch
from accelerate.utils import gather_object
from torch import Tensor

from ..rollouts.ranks import Ranks

T = TypeVar("T")


class TorchRanks(Ranks):
    """The processes of a training run. Every method is a collective."""

    def gather(self, work: Callable[[], T]) -> list[T]:
        if self.count == 1:
            return [work()]
        try:
            outcome = (work(), None)
        except (Exception, SystemExit):  # a rank that left in silence would keep the others waiting
            gather_object([(None, traceback.format_exc())])
            raise
        outcomes = gather_object([outcome])
        for rank, (_, error) in enumerate(outcomes):
            if error is not None:
                raise RuntimeError(f"Stopping because rank {rank} failed:\n{error}")
        return [result for result, _ in outcomes]

    def add_up(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor with its sum over all ranks."""
        if self.count > 1:
            for tensor in tensors:
                torch.distributed.all_reduce(tensor)

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        if self.count > 1:
            for tensor in tensors:
                torch.distributed.broadcast(tensor.data, 0)
