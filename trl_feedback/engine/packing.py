"""Prefix sharing: scores a batch of rows by running its trie through the model once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from .trie import Trie

_BLOCK = {"cpu": 256}  # queries per attention call; accelerators prefer fewer, larger calls
_ACCELERATOR_BLOCK = 1024


@dataclass
class _Layout:
    """For each block of queries, the nodes that it can see and its mask over them. Memory is nodes x row length."""

    block: int
    keys: list[Tensor]
    masks: list[Tensor]
    calls: int = 0

    @classmethod
    def of(cls, trie: Trie, device: torch.device) -> "_Layout":
        layout = cls(_BLOCK.get(device.type, _ACCELERATOR_BLOCK), [], [])
        ends = torch.as_tensor(trie.ends, device=device)
        for start in range(0, len(ends), layout.block):
            stop = min(start + layout.block, len(ends))
            keys = torch.as_tensor(trie.visible(start, stop), device=device)
            queries = torch.arange(start, stop, device=device)[:, None]
            layout.keys.append(keys)
            layout.masks.append(((keys <= queries) & (queries < ends[keys]))[None, None])
        return layout


class _TrieAttention:
    """Wraps a registered attention function. Calls that bring no trie go to it unchanged."""

    def __init__(self, plain: Callable[..., Any]) -> None:
        self._plain = plain

    def __call__(self, module: Any, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Any:
        layout = kwargs.pop("trie_layout", None)
        if layout is None:
            return self._plain(module, query, key, value, *args, **kwargs)
        layout.calls += 1
        options = {"dropout": kwargs.get("dropout", 0.0), "scaling": kwargs.get("scaling"), "is_causal": False}
        blocks = [
            sdpa_attention_forward(module, part, key[:, :, keys], value[:, :, keys], mask, **options)[0]
            for part, keys, mask in zip(query.split(layout.block, dim=2), layout.keys, layout.masks, strict=True)
        ]
        return torch.cat(blocks, dim=1), None


def obstacle(config: Any) -> str | None:
    """Why a model with this config cannot be packed exactly, if its config shows a reason."""
    if config.get_text_config() is not config:
        return "it is multimodal"
    layer_types = getattr(config, "layer_types", None)
    if layer_types is not None and set(layer_types) != {"full_attention"}:
        return f"it has {', '.join(sorted(set(layer_types) - {'full_attention'}))} layers"
    if layer_types is None and getattr(config, "sliding_window", None):
        return "it has sliding-window attention"
    if getattr(config, "attn_logit_softcapping", None):
        return "it caps its attention scores"
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") in ("dynamic", "longrope"):
        return "its position encoding depends on the longest row in a batch"
    if config._attn_implementation not in AttentionInterface():
        return f"it uses {config._attn_implementation} attention"
    return None


def install(config: Any) -> None:
    """Let models that use this config's attention function take a trie. It stays in place for recomputation."""
    name = config._attn_implementation
    plain = AttentionInterface()[name]
    if not isinstance(plain, _TrieAttention):
        AttentionInterface.register(name, _TrieAttention(plain))


class NotPackedError(RuntimeError):
    """Some of the model's layers mixed tokens without consulting the trie."""


def packed_scores(
    model: Any, layers: int, input_ids: Tensor, attention_mask: Tensor, width: int, support: Tensor | None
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

    labels = torch.full((len(trie.tokens),), -100, device=device)
    labels[nodes] = torch.as_tensor(trie.labels, device=device)[nodes]
    support_ids = None
    if support is not None:
        support_ids = support.new_full((1, len(labels), support.size(-1)), -1)
        # Rows that share a node may list its candidates in different orders, so one row's list is taken whole.
        unique, first = np.unique(np.concatenate(tails), return_index=True)
        support_ids[0, unique] = support[where][first]
    layout = _Layout.of(trie, device)
    outputs = model(
        input_ids=torch.as_tensor(trie.tokens, device=device)[None],
        position_ids=torch.as_tensor(trie.positions, device=device)[None],
        attention_mask=torch.ones(1, 1, 1, 1, dtype=torch.bool, device=device),  # 4D, so the model builds no mask
        shift_labels=labels[None],
        support_ids=support_ids,
        fused_lm_head=True,
        trie_layout=layout,
    )
    if layout.calls != layers:
        raise NotPackedError(f"{layout.calls} of its {layers} layers accept a prefix tree")

    def unpack(values: Tensor) -> Tensor:
        return values.new_zeros(where.shape).masked_scatter(where, values[0, nodes])

    return unpack(outputs.log_probs), None if outputs.entropy is None else unpack(outputs.entropy)
