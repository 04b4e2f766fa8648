"""Decides which rows go in which step, micro-batch and rank. It is pure, so every rank computes the same plan."""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ...packing.trie import round_up, shared_nodes
from ...rollouts.ranks import split_evenly
from ...rollouts.tree import Attempt, Ids

T = TypeVar("T")
Unit = tuple[Attempt, ...]  # rows that a loss needs together: one for GRPO, or a preferred one and its rival


class MicroBatch(NamedTuple):
    """The units of one forward and backward pass. With none, it only keeps its rank in step with the others."""

    kind: int = 0  # which of the lists of units its own come from
    units: Sequence[Unit] = ()


def deal_batches(units: Sequence[T], lengths: Sequence[int], steps: Sequence[int]) -> list[list[T]]:
    """Deal shuffled units into one batch per entry of `steps`, as TRL does.

    Batches with equal entries are trained in the same optimizer steps, and sort their units by length between them.
    """
    parts = split_evenly(range(len(units)), len(steps))
    keys = [(step, lengths[index]) for step, part in zip(steps, parts, strict=True) for index in part]
    order = sorted(range(len(units)), key=keys.__getitem__)
    return [[units[order[index]] for index in part] for part in parts]


def sequence_of(attempt: Attempt) -> Ids:
    return np.concatenate([attempt.prompt_ids, attempt.sample.ids])


class _Costs:
    """Units in the order that packs best, and the tokens that any run of them puts through the model."""

    def __init__(self, units: Sequence[Unit], packed: bool, multiple: int) -> None:
        self._packed, self._multiple = packed, multiple
        if packed:
            self.units = sorted(units, key=lambda unit: sequence_of(unit[0]).tobytes())
            self._alone, added = [], []
            previous: list[Ids] = []
            for unit in self.units:
                sequences = [sequence_of(attempt) for attempt in unit]
                self._alone.append(sum(len(sequence) - 1 for sequence in sequences))
                added.append(self._alone[-1] - sum(map(shared_nodes, previous, sequences)))
                previous = sequences
            self._so_far = list(itertools.accumulate(added))
        else:
            self.units = sorted(units, key=self._shape)
            self._shapes = [self._shape(unit) for unit in self.units]

    def _shape(self, unit: Unit) -> tuple[int, int]:
        prompt, completion = max(len(a.prompt_ids) for a in unit), max(len(a.sample.ids) for a in unit)
        return round_up(prompt, self._multiple), round_up(completion, self._multiple)

    def longest_run(self, start: int, budget: int) -> tuple[int, int]:
        """The end and the cost of the longest run from `start` that fits. A run holds at least one unit."""
        if self._packed:
            offset = self._so_far[start] - self._alone[start]
            stop = max(bisect.bisect_right(self._so_far, budget + offset, lo=start), start + 1)
            return stop, self._so_far[stop - 1] - offset
        rows = longest_completion = cost = 0
        for stop in range(start, len(self.units)):
            prompt, completion = self._shapes[stop]
            rows, longest_completion = rows + len(self.units[stop]), max(longest_completion, completion)
            if stop > start and rows * (prompt + longest_completion) > budget:
                return stop, cost
            cost = rows * (prompt + longest_completion)
        return len(self.units), cost

    def cut(self, budget: int) -> list[tuple[int, Sequence[Unit]]]:
        """Cut all the units into runs that fit, each with its cost."""
        runs: list[tuple[int, Sequence[Unit]]] = []
        start = 0
        while start < len(self.units):
            stop, cost = self.longest_run(start, budget)
            runs.append((cost, self.units[start:stop]))
            start = stop
        return runs


def plan_micro_batches(
    kinds: Sequence[Sequence[Unit]], budget: int, packed: bool, ranks: int, at_least: int = 1, multiple: int = 1
) -> list[list[MicroBatch]]:
    """Cut units into micro-batches of at most `budget` tokens, and deal those to ranks.

    Args:
        kinds: Lists of units. A micro-batch takes its units from one list.
        budget: Counts unique tokens if `packed`, and padded tokens otherwise. A larger unit gets one to itself.
        at_least: The fewest micro-batches per rank.
        multiple: What the prompts and completions of plain rows are padded to.

    Returns:
        Each rank's micro-batches. All ranks have the same number, so some may be empty.
    """
    costs = [_Costs(units, packed, multiple) for units in kinds]

    def cut(limit: int) -> list[tuple[int, MicroBatch]]:
        runs = []
        for kind, of_kind in enumerate(costs):
            runs += [(cost, MicroBatch(kind, units)) for cost, units in of_kind.cut(limit)]
        return runs

    slots = max(-(-len(cut(budget)) // ranks), at_least) * ranks
    if slots > 1:
        # Ranks wait for each other at every micro-batch, so take the smallest limit that needs no more of them.
        smallest = bisect.bisect_left(range(budget), True, lo=1, key=lambda limit: len(cut(limit)) <= slots)
        budget = min(smallest, budget)
    micro_batches = [micro_batch for _, micro_batch in sorted(cut(budget), key=lambda run: -run[0])]
    micro_batches += [MicroBatch()] * (slots - len(micro_batches))
    return [micro_batches[rank::ranks] for rank in range(ranks)]
