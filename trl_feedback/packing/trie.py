"""Folds token sequences into a trie, so that a shared prefix is stored once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..rollouts.tree import Ids

Indices = NDArray[np.int64]


def round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def shared_nodes(first: Ids, second: Ids) -> int:
    """How many trie nodes two sequences share. A node is a token with its successor, so n tokens make n - 1."""
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    return max((int(differs.argmax()) if differs.any() else length) - 1, 0)


@dataclass(frozen=True)
class Trie:
    """A prefix tree of token sequences, as flat arrays.

    Nodes in depth-first order: node `j` is an ancestor of node `i`, or `i` itself, when `j <= i < ends[j]`.
    """

    tokens: Indices
    labels: Indices  # the token that each node predicts
    positions: Indices
    ends: Indices
    paths: list[Indices]  # for each sequence, the node that predicts each of its tokens after the first

    @classmethod
    def of(cls, sequences: Sequence[Ids]) -> "Trie":
        capacity = sum(len(sequence) - 1 for sequence in sequences)
        tokens, labels, positions, ends = (np.zeros(capacity, np.int64) for _ in range(4))
        paths = [np.zeros(0, np.int64)] * len(sequences)
        size, previous, previous_path = 0, np.zeros(0, np.int32), paths[0]
        # In sorted order, a sequence shares no more with any earlier one than with the one just before it.
        for row in sorted(range(len(sequences)), key=lambda row: sequences[row].tobytes()):
            sequence = sequences[row]
            shared = shared_nodes(previous, sequence)
            new = slice(size, size + len(sequence) - 1 - shared)
            tokens[new], labels[new] = sequence[shared:-1], sequence[shared + 1 :]
            positions[new] = np.arange(shared, len(sequence) - 1)
            paths[row], size = np.concatenate([previous_path[:shared], np.arange(size, new.stop)]), new.stop
            ends[paths[row]] = size
            previous, previous_path = sequence, paths[row]
        return cls(tokens[:size], labels[:size], positions[:size], ends[:size], paths)

    def padded(self, multiple: int) -> "Trie":
        """A copy with a multiple of `multiple` nodes. Each added node sees only itself, and is on no path."""
        size = len(self.ends)
        added = np.arange(size, round_up(size, multiple))
        tokens, labels, positions = (
            np.pad(part, (0, len(added))) for part in (self.tokens, self.labels, self.positions)
        )
        return Trie(tokens, labels, positions, np.concatenate([self.ends, added + 1]), self.paths)

    def visible(self, start: int, stop: int, window: int | None = None) -> Indices:
        """The nodes that any of the nodes `start` to `stop - 1` attends to: those, and the ancestors of the first."""
        nodes = np.flatnonzero(self.ends[:stop] > start)
        return nodes[self.positions[nodes] > self.positions[start:stop].min() - window] if window else nodes
