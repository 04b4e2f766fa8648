"""Attention over a trie with PyTorch's FlexAttention, which has a backward pass on GPUs only."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention
from torch.nn.functional import pad

from .attention import Call, Options
from .tree_attention import TrieAttention
from .trie import Trie

_BLOCK = 128
# Gradients, autocast and LoRA each compile a variant. PyTorch allows 8 by default.
_VARIANTS = 64


@cache
def _kernel() -> Callable[..., Tensor]:
    return torch.compile(flex_attention, dynamic=True, fullgraph=True)  # after a graph break it would be dense


def block_mask(ends: Tensor, positions: Tensor | None = None, window: int | None = None) -> BlockMask:
    """The mask of a trie whose size is a multiple of the block's, without building one of nodes x nodes."""
    blocks = ends.view(-1, _BLOCK)
    starts = torch.arange(0, len(ends), _BLOCK, device=ends.device)
    queries, keys = starts[:, None], starts[None]
    full = (keys < queries) & (blocks.amin(1) >= queries + _BLOCK)
    mixed = (keys <= queries) & (blocks.amax(1) > queries) & ~full
    places = torch.zeros_like(ends) if positions is None else positions
    reach = torch.tensor(window or 2**30, device=ends.device)  # a tensor, so that all windows share one compilation
    lowest, highest = places.view(-1, _BLOCK).aminmax(dim=1)
    all_near, some_near = highest[:, None] - lowest < reach, lowest[:, None] - highest < reach
    full, mixed = full & all_near, (mixed | (full & ~all_near)) & some_near

    def listed(chosen: Tensor) -> tuple[Tensor, Tensor]:
        order = chosen.int().argsort(dim=1, descending=True, stable=True)
        return chosen.sum(1).int()[None, None], order.int()[None, None]

    def is_ancestor(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query < ends[key]) & (places[query] - places[key] < reach)

    return BlockMask.from_kv_blocks(*listed(mixed), *listed(full), _BLOCK, is_ancestor)


class FlexTrieAttention(TrieAttention):
    """`TrieAttention` in one compiled FlexAttention kernel. With dropout it falls back to the plain kernels."""

    def __init__(self, trie: Trie, device: torch.device, multiple: int = 1) -> None:
        super().__init__(trie, device, multiple)
        nodes = len(self._ends)
        # Each added node sees only itself. A single block would compile apart from several.
        self._padding = max(-nodes % _BLOCK, 2 * _BLOCK - nodes)
        self._all_ends = torch.cat([self._ends, nodes + 1 + torch.arange(self._padding, device=device)])
        self._masks: dict[int | None, BlockMask] = {}

    def mask(self, window: int | None) -> BlockMask:
        if window not in self._masks:
            self._masks[window] = block_mask(self._all_ends, pad(self.positions[0], (0, self._padding)), window)
        return self._masks[window]

    def attend(self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, options: Options) -> Tensor:
        if options.dropout:
            return super().attend(module, query, key, value, options)
        # Under autocast, rotary embeddings leave queries and keys in a wider type than values.
        parts = [pad(part.to(value.dtype), (0, 0, 0, self._padding)).contiguous() for part in (query, key, value)]
        score_mod = _capping(options.softcap, query.device) if options.softcap else None
        kernel = partial(_kernel(), *parts, score_mod, self.mask(options.window), options.scaling, enable_gqa=True)
        with torch._dynamo.config.patch(recompile_limit=_VARIANTS):
            if options.sinks is None:
                result: Tensor = kernel()
            else:  # a sink takes its share of each query's weight, and gives nothing
                result, extras = kernel(return_aux=AuxRequest(lse=True))
                result = result * torch.sigmoid(extras.lse - options.sinks[:, None])[..., None].to(result.dtype)
        return result[:, :, : query.size(2)].transpose(1, 2).contiguous()


@cache
def _capping(softcap: float, device: torch.device) -> Callable[..., Tensor]:
    cap = torch.tensor(softcap, device=device)  # with dynamic shapes, PyTorch cannot trace a float here
    return lambda score, batch, head, query, key: cap * torch.tanh(score / cap)


class Variant(NamedTuple):
    """The properties of a layer's attention for which FlexAttention compiles a separate kernel."""

    heads: int
    key_heads: int
    features: int
    has_window: bool = False
    softcap: float | None = None
    has_sinks: bool = False

    @classmethod
    def of(cls, call: Call) -> "Variant":
        _, _, window, softcap, sinks = call.options
        return cls(call.query.size(2), call.key.size(2), call.query.size(3), bool(window), softcap, sinks is not None)


def obstacle(variant: Variant, dtype: torch.dtype, device: torch.device) -> str | None:
    """Why the kernel cannot be used here, if it fails or its outputs or gradients differ from plain attention's."""
    generator = torch.Generator(device).manual_seed(0)
    heads, key_heads, features, has_window, softcap, has_sinks = variant
    sinks = torch.randn(heads, generator=generator, device=device).requires_grad_() if has_sinks else None
    options = Options(0.0, features**-0.5, 100 if has_window else None, softcap, sinks)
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
                    output = kind(trie, device).attend(module, query, key, value, options)
                    inputs += [] if sinks is None else [sinks]
                    results.append([output, *torch.autograd.grad(output, inputs, weights.transpose(1, 2))])
        except Exception as failure:  # compilers raise errors of many kinds
            return str(failure).strip().partition("\n")[0] or type(failure).__name__
        for plain, flex in zip(*results, strict=True):
            error = ((flex - plain).float().norm() / plain.float().norm()).item()
            if not error <= (1e-3 if dtype == torch.float32 else 5e-2):
                return f"its results differ from plain attention's by {error:.2g}"
    return None
