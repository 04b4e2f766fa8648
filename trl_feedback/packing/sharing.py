"""Scores a batch of rows by running their prefix tree through the model once."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .layers import Layout
from .tree_attention import TrieAttention
from .trie import Indices, Trie

_IGNORED = -100


class Packed(NamedTuple):
    """The scores of a batch of rows that went through the model as one trie."""

    logps: Tensor
    entropies: Tensor | None
    paths: list[Indices]  # each row's tokens but its last, as places among those that went through the model


@dataclass
class Sharing:
    """The settings that say whether and how one model's rows are packed."""

    layout: Layout = field(default_factory=Layout)
    multiple: int = 1  # what a tree is padded to
    kind: type[TrieAttention] = TrieAttention
    packed: bool = False
    decodes: bool = False  # whether `decoding` can sample from it too
    decided: bool = False

    def scores(
        self, model: nn.Module, input_ids: Tensor, attention_mask: Tensor, width: int, support: Tensor | None
    ) -> Packed:
        """Log-probabilities and entropies of each row's last `width` columns, both (rows, width), and 0 where masked.

        The model has TRL's fused head. `support` is TRL's `sampling_mask`: (rows, width, candidates).
        """
        device = input_ids.device
        trie, scored, tails = _packed(input_ids, attention_mask, width)
        nodes, where = torch.as_tensor(tails, device=device), torch.as_tensor(scored, device=device)

        attention = self.kind(trie, device, self.multiple)
        labels = torch.full_like(attention.tokens, _IGNORED)
        labels[0, nodes] = torch.as_tensor(trie.labels, device=device)[nodes]
        support_ids = None
        if support is not None:
            support_ids = support.new_full((*labels.shape, support.size(-1)), -1)
            # Rows that share a node may list its candidates in different orders, so one row's list is taken whole.
            unique, first = np.unique(tails, return_index=True)
            support_ids[0, unique] = support[where][first]
        outputs = attention.run(
            model,
            self.layout,
            attention.tokens,
            attention.positions,
            fused_lm_head=True,
            shift_labels=labels,
            support_ids=support_ids,
            output_router_logits=False,  # or the head would take their loss over the packed row
        )

        def unpack(values: Tensor) -> Tensor:
            return values.new_zeros(where.shape).masked_scatter(where, values[0, nodes])

        entropies = unpack(outputs["entropy"]) if "entropy" in outputs else None
        return Packed(unpack(outputs["log_probs"]), entropies, trie.paths)

    def places(self, input_ids: Tensor, attention_mask: Tensor, width: int) -> Tensor:
        """The index, among the model's flattened last hidden states, of the one that predicts each column.

        It covers each row's last `width` columns, and so is (rows, width).
        """
        if not self.packed:
            return torch.arange(input_ids.numel(), device=input_ids.device).view_as(input_ids)[:, -width - 1 : -1]
        _, scored, tails = _packed(input_ids, attention_mask, width)
        places = np.zeros(scored.shape, np.int64)
        places[scored] = tails
        return torch.as_tensor(places, device=input_ids.device)


def _packed(input_ids: Tensor, attention_mask: Tensor, width: int) -> tuple[Trie, NDArray[np.bool_], Indices]:
    """The rows' tree, which of their last `width` columns are present, and the nodes that predict those."""
    ids, present = input_ids.cpu().numpy().astype(np.int32), attention_mask.cpu().numpy().astype(bool)
    trie = Trie.of([row[mask] for row, mask in zip(ids, present, strict=True)])
    scored = present[:, -width:]
    tails = [path[len(path) - count :] for path, count in zip(trie.paths, scored.sum(1), strict=True)]
    return trie, scored, np.concatenate(tails)
