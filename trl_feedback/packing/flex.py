"""Attention over a trie with PyTorch's FlexAttention, which has a backward pass on GPUs only."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import pad

from .attention import Options
from .tree_attention import TrieAttention
from .trie import Trie

_BLOCK = 128
# Gradients, autocast and LoRA each compile a variant. Past PyTorch's limit, 8 by default, attention would be dense.
_VARIANTS = 64


@cache
def _kernel() -> Callable[..., Tensor]:
    return torch.compile(flex_attention, dynamic=True)


def block_mask(ends: Tensor) -> BlockMask:
    """The mask of a trie whose size is a multiple of the block's, without building one of nodes x nodes."""
    blocks = ends.view(-1, _BLOCK)
    starts = torch.arange(0, len(ends), _BLOCK, device=ends.device)
    queries, keys = starts[:, None], starts[None]
    full = (keys < queries) & (blocks.amin(1) >= queries + _BLOCK)
    partial = (keys <= queries) & (blocks.amax(1) > queries) & ~full

    def listed(chosen: Tensor) -> tuple[Tensor, Tensor]:
        order = chosen.int().argsort(dim=1, descending=True, stable=True)
        return chosen.sum(1).int()[None, None], order.int()[None, None]

    def is_ancestor(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query < ends[key])

    return BlockMask.from_kv_blocks(*listed(partial), *listed(full), _BLOCK, is_ancestor)


class FlexTrieAttention(TrieAttention):
    def __init__(self, trie: Trie, device: torch.device, multiple: int = 1) -> None:
        super().__init__(trie, device, multiple)
        nodes = len(self._ends)
        # Each added node sees only itself. A single block would compile apart from several.
        self._padding = max(-nodes % _BLOCK, 2 * _BLOCK - nodes)
        self._mask = block_mask(torch.cat([self._ends, nodes + 1 + torch.arange(self._padding, device=device)]))

    def attend(self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, options: Options) -> Tensor:
        if options.dropout:
            return super().attend(module, query, key, value, options)
        # Under autocast, rotary embeddings leave queries and keys in a wider type than values.
        parts = [pad(part.to(value.dtype), (0, 0, 0, self._padding)).contiguous() for part in (query, key, value)]
        with torch._dynamo.config.patch(recompile_limit=_VARIANTS):
            result: Tensor = _kernel()(*parts, block_mask=self._mask, scale=options.scaling, enable_gqa=True)
        return result[:, :, : query.size(2)].transpose(1, 2).contiguous()


def obstacle(heads: int, key_heads: int, features: int, dtype: torch.dtype, device: torch.device) -> str | None:
    """Why the kernel cannot be used here, if it fails or its outputs or gradients differ from plain attention's."""
    generator = torch.Generator(device).manual_seed(0)
    module = type("Layer", (nn.Module,), {"num_key_value_groups": heads // key_heads})()
    for stem in (3, 300):  # mostly padding, and several blocks
        trie = Trie.of([np.array([*range(stem), *[leaf] * stem], np.int32) for leaf in range(3)])
        shapes = [(1, count, len(trie.ends), features) for count in (heads, key_heads, key_heads, heads)]
        *parts, weights = (torch.randn(shape, generator=generator, device=device, dtype=dtype) for shape in shapes)
        results = []
        try:
            with torch.enable_grad():
                for kind in (TrieAttention, FlexTrieAttention):
                    query, key, value = inputs = [part.clone().requires_grad_() for part in parts]
                    output = kind(trie, device).attend(module, query, key, value, Options(scaling=features**-0.5))
                    results.append([output, *torch.autograd.grad(output, inputs, weights.transpose(1, 2))])
        except Exception as failure:  # compilers raise errors of many kinds
            return str(failure).strip().partition("\n")[0] or type(failure).__name__
        for plain, flex in zip(*results, strict=True):
            error = ((flex - plain).float().norm() / plain.float().norm()).item()
            if not error <= (1e-3 if dtype == torch.float32 else 5e-2):
                return f"its results differ from plain attention's by {error:.2g}"
    return None
