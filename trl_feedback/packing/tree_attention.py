"""Prefix sharing: scores a batch of rows by running its trie through the model once."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from .attention import Replacement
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

    def attend(self, module: Any, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        def attend_block(part: Tensor, key: Tensor, value: Tensor, keys: Tensor) -> Tensor:
            queries = keys[-part.size(2) :, None]
            mask = ((keys >= 0) & (keys <= queries) & (queries < self._ends[keys]))[None, None]
            nodes = keys.clamp(min=0)
            visible = key.index_select(2, nodes), value.index_select(2, nodes)
            return sdpa_attention_forward(module, part, *visible, mask, is_causal=False, **options)[0]

        recomputed = partial(checkpoint, attend_block, use_reentrant=False) if torch.is_grad_enabled() else attend_block
        blocks = [
            (recomputed if len(keys) > _MAX_KEPT_BLOCKS * self._block else attend_block)(part, key, value, keys)
            for part, keys in zip(query.split(self._block, dim=2), self._keys, strict=True)
        ]
        return torch.cat(blocks, dim=1)


def packed_scores(
    model: Any,
    layers: int,
    kind: Callable[[Trie, torch.device], TrieAttention],
    input_ids: Tensor,
    attention_mask: Tensor,
    width: int,
    support: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    """Log-probabilities and entropies of each row's last `width` columns, both (rows, width), and 0 where masked.

    `support` is TRL's `sampling_mask`: (rows, width, candidates).
    """
    device = input_ids.device
    ids, present = input_ids.cpu().numpy().astype(np.int32), attention_mask.cpu().numpy().astype(bool)
    trie = Trie.of([row[mask] for row, mask in zip(ids, present, strict=True)])
    scored = present[:, -width:]
    tails = [path[len(path) - count :] for path, count in zip(trie.paths, scored.sum(axis=1), strict=True)]
    nodes, where = torch.as_tensor(np.concatenate(tails), device=device), torch.as_tensor(scored, device=device)

    attention = kind(trie, device)
    labels = torch.full_like(attention.tokens[0], -100)
    labels[nodes] = torch.as_tensor(trie.labels, device=device)[nodes]
    support_ids = None
    if support is not None:
        support_ids = support.new_full((1, len(labels), support.size(-1)), -1)
        # Rows that share a node may list its candidates in different orders, so one row's list is taken whole.
        unique, first = np.unique(np.concatenate(tails), return_index=True)
        support_ids[0, unique] = support[where][first]
    head = {"fused_lm_head": True, "shift_labels": labels[None], "support_ids": support_ids}
    outputs = attention.run(model, layers, attention.tokens, attention.positions, **head)

    def unpack(values: Tensor) -> Tensor:
        return values.new_zeros(where.shape).masked_scatter(where, values[0, nodes])

    return unpack(outputs.log_probs), None if outputs.entropy is None else unpack(outputs.entropy)
