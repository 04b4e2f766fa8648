"""Checks that a model computes on a prefix tree what it computes on plain rows.

In bfloat16, log-probabilities alone are too blunt: rounding moves them as much as a wrong mask or wrong positions may.
So every layer's attention is compared too, where those faults act directly.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..rollouts.tree import Ids
from .attention import Call, recording
from .trie import Trie

STEM, BRANCH, BRANCHES = 8, 16, 4
Scores = Callable[[], Tensor]


def rows(vocabulary: Sequence[int]) -> list[Ids]:
    """Make test rows of one length that share a stem. In their trie, most tokens stand away from their positions."""
    tokens = np.random.default_rng(0).choice(vocabulary, STEM + BRANCH * BRANCHES).astype(np.int32)
    return [np.concatenate([tokens[:STEM], branch]) for branch in np.split(tokens[STEM:], BRANCHES)]


class Finding(NamedTuple):
    """The result of comparing a packed forward pass with a plain one."""

    difference: str | None  # if it is more than rounding
    calls: Sequence[Call] = ()  # of the packed run


def compare(sequences: Sequence[Ids], plain: Scores, packed: Scores, is_exact: bool) -> Finding:
    """Score `sequences` as plain rows and as a trie, and compare the results."""
    with recording() as plain_calls:
        expected = plain()
    with recording() as packed_calls:
        actual = packed()
    difference = _in_attention(sequences, plain_calls, packed_calls, is_exact) or in_scores(actual, expected, is_exact)
    return Finding(difference, packed_calls)


def _in_attention(sequences: Sequence[Ids], plain: list[Call], packed: list[Call], is_exact: bool) -> str | None:
    """Describe the first layer whose attention differs, if any does.

    Branch starts are compared apart, since a layer that looks at its neighbours in the packed row errs only there.
    """
    paths = torch.as_tensor(np.stack(Trie.of(sequences).paths))
    for layer, (wanted, found) in enumerate(zip(plain, packed, strict=True), 1):
        for name, as_rows, as_trie in zip(("queries", "keys", "outputs"), wanted[:3], found[:3], strict=True):
            for tokens in (slice(STEM, paths.size(1)), slice(STEM - 1, STEM)):
                error = _typical_error(as_trie[0, paths[:, tokens]], as_rows[:, tokens])
                if not error <= (0.01 if is_exact else 0.1):
                    return f"its packed and plain attention {name} differ by {error:.0%} in layer {layer}"
    return None


def in_scores(actual: Tensor, expected: Tensor, is_exact: bool) -> str | None:
    error = (actual - expected).abs().mean().item()
    if not error <= (0.01 if is_exact else 0.25):
        return f"its packed and plain log-probabilities differ by {error:.2g}"
    return None


def _typical_error(actual: Tensor, expected: Tensor) -> float:
    """The median over tokens of the relative error. A mixture of experts may route a few tokens otherwise."""
    actual, expected = actual.flatten(2).float(), expected.flatten(2).float()
    return ((actual - expected).norm(dim=2) / expected.norm(dim=2).clamp(min=1e-12)).median().item()
