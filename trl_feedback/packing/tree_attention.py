"""Attention over a trie, with PyTorch's ordinary kernels."""

from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from .attention import Options, Replacement
from .recurrence import Branches
from .trie import Trie, round_up

_CPU_BLOCK, _ACCELERATOR_BLOCK = 128, 1024  # queries per attention call
_CPU_KEPT, _ACCELERATOR_KEPT = 1024, 4096  # a block that sees more keys is recomputed in the backward pass


class TrieAttention(Replacement):
    """Block-sparse attention: each block of nodes is run against its ancestors alone.

    What is kept for the backward pass grows with the number of nodes, and not with the length of the rows. The
    nodes, and each block's keys, are padded to a `multiple`, since some kernels keep a plan for every shape they meet.
    """

    def __init__(self, trie: Trie, device: torch.device, multiple: int = 1) -> None:
        trie = trie.padded(multiple)
        self.tokens = torch.as_tensor(trie.tokens, device=device)[None]
        self.positions = torch.as_tensor(trie.positions, device=device)[None]
        block, self._most_kept = (
            (_CPU_BLOCK, _CPU_KEPT) if device.type == "cpu" else (_ACCELERATOR_BLOCK, _ACCELERATOR_KEPT)
        )
        self._block, self._ends = round_up(block, multiple), torch.as_tensor(trie.ends, device=device)
        self._trie, self._multiple = trie, multiple
        self._keys: dict[int | None, list[Tensor]] = {}

    @cached_property
    def branches(self) -> Branches:
        return Branches(self._trie, self._ends.device)

    def _keys_within(self, window: int | None) -> list[Tensor]:
        """The nodes that each block sees, ending with its own. Padding comes first, and is -1."""
        if window not in self._keys:
            blocks = self._keys[window] = []
            for start in range(0, len(self._trie.ends), self._block):
                visible = self._trie.visible(start, start + self._block, window)
                padded = np.pad(visible, (-len(visible) % self._multiple, 0), constant_values=-1)
                blocks.append(torch.as_tensor(padded, device=self._ends.device))
        return self._keys[window]

    def attend(self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, options: Options) -> Tensor:
        has_kernel = options.softcap is None and options.sinks is None

        def attend_block(part: Tensor, key: Tensor, value: Tensor, keys: Tensor) -> Tensor:
            queries = keys[-part.size(2) :, None]
            mask = (keys >= 0) & (keys <= queries) & (queries < self._ends[keys])
            if options.window:
                mask &= self.positions[0, queries] - self.positions[0, keys] < options.window
            nodes = keys.clamp(min=0)
            visible = key.index_select(2, nodes), value.index_select(2, nodes)
            if not has_kernel:
                return _written_out(part, *visible, mask, options)
            return sdpa_attention_forward(
                module,
                part,
                *visible,
                mask[None, None],
                is_causal=False,
                dropout=options.dropout,
                scaling=options.scaling,
            )[0]

        recomputed = partial(checkpoint, attend_block, use_reentrant=False) if torch.is_grad_enabled() else attend_block
        blocks = [
            (recomputed if len(keys) > self._most_kept else attend_block)(part, key, value, keys)
            for part, keys in zip(query.split(self._block, dim=2), self._keys_within(options.window), strict=True)
        ]
        return torch.cat(blocks, dim=1)


def _written_out(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, options: Options) -> Tensor:
    """Attention in plain operations, for the soft caps and sinks that PyTorch's kernels lack.

    Query heads are grouped by their key head.
    """
    grouped = query.unflatten(1, (key.size(1), -1)) * (options.scaling or query.size(3) ** -0.5)
    scores = (grouped @ key[:, :, None].mT.to(grouped.dtype)).float()
    if options.softcap:
        scores = options.softcap * torch.tanh(scores / options.softcap)
    scores = scores.masked_fill(~mask, -torch.inf)
    if options.sinks is not None:
        sinks = options.sinks.float().view(1, key.size(1), -1, 1, 1).expand(*scores.shape[:-1], 1)
        scores = torch.cat([scores, sinks], dim=-1)
    weights = nn.functional.dropout(scores.softmax(-1)[..., : key.size(2)], options.dropout)
    return (weights.to(value.dtype) @ value[:, :, None]).flatten(1, 2).transpose(1, 2)
