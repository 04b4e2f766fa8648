"""The load-balancing loss of a mixture of experts, for each row on its own. Pure.

Over a whole micro-batch, as transformers computes it, the loss would depend on which rows share the micro-batch.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .trie import Indices


def balance_losses(router_logits: Sequence[Tensor], rows: Sequence[Indices], top_k: int) -> Tensor:
    """Switch Transformer's loss over each row's tokens in all layers.

    Args:
        router_logits: For each layer, (tokens, experts).
        rows: Each row's places among those tokens.
    """
    device, experts = router_logits[0].device, router_logits[0].size(-1)
    chances = torch.stack([logits.reshape(-1, experts).to(device).float().softmax(-1) for logits in router_logits])
    chosen = torch.zeros_like(chances).scatter_(2, chances.topk(top_k).indices, 1.0)
    lengths = list(map(len, rows))
    tokens = torch.as_tensor(np.concatenate(rows), device=device)
    owners = torch.as_tensor(np.repeat(np.arange(len(rows)), lengths), device=device)

    def mean_by_row(values: Tensor) -> Tensor:
        sums = values.new_zeros(len(rows), experts).index_add(0, owners, values.mean(0).index_select(0, tokens))
        return sums / torch.tensor(lengths, device=device).clamp(min=1)[:, None]

    return experts * (mean_by_row(chosen) * mean_by_row(chances)).sum(1)
