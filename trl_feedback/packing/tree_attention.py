"""Attention over a trie, with PyTorch's ordinary kernels."""

from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from .attention import Options, Replacement
from .trie import Trie, round_up

_CPU_BLOCK, _ACCELERATOR_BLOCK = 256, 1024  # queries per attention call
_MAX_KEPT_BLOCKS = 4  # a block that sees more keys than this many blocks hold is recomputed in the backward pass


class TrieAttention(Replacement):
    """Block-sparse attention: each block of nodes is run against its ancestors alone.

    What is kept for the backward pass grows with the number of nodes, and not with the length of the rows. The
    nodes, and each block's keys, are padded to a `multiple`, since some kernels keep a plan for every shape they meet.
    """

    def __init__(self, trie: Trie, device: torch.device, multiple: int = 1) -> None:
        trie = trie.padded(multiple)
        self.tokens = torch.as_tensor(trie.tokens, device=device)[None]
        self.positions = torch.as_tensor(trie.positions, device=device)[None]
        self._block = round_up(_CPU_BLOCK if device.type == "cpu" else _ACCELERATOR_BLOCK, multiple)
        self._ends = torch.as_tensor(trie.ends, device=device)
        self._trie, self._multiple = trie, multiple

    @cached_property
    def _keys(self) -> list[Tensor]:
        """The nodes that each block sees, ending with its own. Padding comes first, and is -1."""
        blocks = []
        for start in range(0, len(self._trie.ends), self._block):
            visible = self._trie.visible(start, start + self._block)
            padded = np.pad(visible, (-len(visible) % self._multiple, 0), constant_values=-1)
            blocks.append(torch.as_tensor(padded, device=self._ends.device))
        return blocks

    def attend(self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, options: Options) -> Tensor:
        def attend_block(part: Tensor, key: Tensor, value: Tensor, keys: Tensor) -> Tensor:
            queries = keys[-part.size(2) :, None]
            mask = ((keys >= 0) & (keys <= queries) & (queries < self._ends[keys]))[None, None]
            nodes = keys.clamp(min=0)
            visible = key.index_select(2, nodes), value.index_select(2, nodes)
            return sdpa_attention_forward(
                module, part, *visible, mask, is_causal=False, dropout=options.dropout, scaling=options.scaling
            )[0]

        recomputed = partial(checkpoint, attend_block, use_reentrant=False) if torch.is_grad_enabled() else attend_block
        blocks = [
            (recomputed if len(keys) > _MAX_KEPT_BLOCKS * self._block else attend_block)(part, key, value, keys)
            for part, keys in zip(query.split(self._block, dim=2), self._keys, strict=True)
        ]
        return torch.cat(blocks, dim=1)
