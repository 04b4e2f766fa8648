"""Streamed datasets on several ranks."""

from collections.abc import Iterator

import datasets
from torch.utils.data import IterableDataset

from ...rollouts.tree import Task


class WholeStream(IterableDataset[Task]):
    """Makes every rank read the same stream, and take its part of each batch.

    accelerate would give each rank its own files of a stream that has several. A group that spans ranks would then
    mix tasks, and a rank whose files end first would leave the others waiting.
    """

    def __init__(self, stream: datasets.IterableDataset) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[Task]:
        return iter(self._stream)

    def set_epoch(self, epoch: int) -> None:
        self._stream.set_epoch(epoch)
