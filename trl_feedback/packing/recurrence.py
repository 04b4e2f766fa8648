"""Convolutions and recurrences over a trie, with the model's own functions for plain sequences.

Each branch starts from the state at the end of its parent, and passes its gradient back through that state.
"""

import functools
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from .trie import Indices, Trie

if TYPE_CHECKING:
    from .tree_attention import TrieAttention

Convolution = Callable[[Tensor], Tensor]  # of (batch, channels, tokens)
Recurrence = Callable[..., tuple[Tensor, Tensor]]  # transformers' chunked delta rules

_CONVOLUTION, _RECURRENCE = "causal_conv1d_forward", re.compile(r"(torch_)?chunk_\w*delta\w*")
_CHUNK = 64  # tokens, to which the rules pad every sequence


class _Level(NamedTuple):
    """Branches of similar length whose parents are all in earlier levels."""

    nodes: Tensor  # (branches, tokens), padded with the index after the last node
    parents: Tensor  # their places among the states: 0 is the empty one, and then come the levels' in order


class Branches:
    """A trie as its runs of nodes without a fork."""

    def __init__(self, trie: Trie, device: torch.device) -> None:
        self._device, self._size = device, len(trie.ends)
        self._parents = np.full(self._size, -1)
        for path in trie.paths:
            self._parents[path[1:]] = path[:-1]
        children = np.bincount(self._parents + 1, minlength=self._size + 1)[1:]
        continues = (self._parents >= 0) & (children[self._parents] == 1)
        continues[max(path[-1] for path in trie.paths) + 2 :] = True  # padding is one run
        self._runs = np.split(np.arange(self._size), np.flatnonzero(~continues)[1:])
        self._windows: dict[int, tuple[Tensor, Tensor]] = {}

    def convolve(self, convolution: Convolution, inputs: Tensor, reach: int) -> Tensor:
        """Apply a convolution to the runs laid end to end, each after the `reach` nodes before it on its own path."""
        if reach not in self._windows:
            self._windows[reach] = self._laid_out(reach)
        nodes, own = self._windows[reach]
        return convolution(pad(inputs, (0, 1)).index_select(2, nodes)).index_select(2, own)

    def _laid_out(self, reach: int) -> tuple[Tensor, Tensor]:
        parents, parts = np.append(self._parents, -1), []
        for run in self._runs:
            before = [run[0]]
            for _ in range(reach):
                before.append(parents[before[-1]])
            parts += [np.array(before[:0:-1], np.int64) % (self._size + 1), run]
        own = np.arange(self._size) + reach * np.repeat(np.arange(len(self._runs)) + 1, list(map(len, self._runs)))
        return self._tensor(np.concatenate(parts)), self._tensor(own)

    def recur(self, rule: Recurrence, query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor) -> Tensor:
        """Apply a recurrence level by level, so that each run starts from its parent's final state.

        Inputs are (1, nodes, ...). Padding has no decay and writes nothing, so it leaves a state as it is.
        """
        inputs = [torch.cat([part[0], torch.zeros_like(part[0, :1])]) for part in (query, key, value, g, beta)]
        levels, places = self._levels
        states = value.new_zeros(1, value.size(2), key.size(3), value.size(3), dtype=torch.float32)
        outputs = []
        for nodes, parents in levels:
            *own, decay, strength = (part.index_select(0, nodes.flatten()).unflatten(0, nodes.shape) for part in inputs)
            output, final = rule(*own, g=decay, beta=strength, initial_state=states[parents], output_final_state=True)
            states = torch.cat([states, final])
            outputs.append(output.flatten(0, 1))
        return torch.cat(outputs).index_select(0, places)[None]

    @functools.cached_property
    def _levels(self) -> tuple[list[_Level], Tensor]:
        """The levels, and where each node is among their outputs."""
        depths, alike = {-1: 0}, defaultdict(list)  # the depths are by each run's last node
        for run in self._runs:
            depths[run[-1]] = depths[self._parents[run[0]]] + 1
            alike[depths[run[-1]], ((len(run) - 1) // _CHUNK).bit_length()].append(run)
        states, levels, laid_out = {-1: 0}, [], []
        for _, runs in sorted(alike.items()):
            width = max(map(len, runs))
            nodes = np.stack([np.pad(run, (0, width - len(run)), constant_values=self._size) for run in runs])
            parents = np.array([states[self._parents[run[0]]] for run in runs])
            levels.append(_Level(self._tensor(nodes), self._tensor(parents)))
            states |= {run[-1]: len(states) + index for index, run in enumerate(runs)}
            laid_out.append(nodes.ravel())
        return levels, self._tensor(np.argsort(np.concatenate(laid_out), kind="stable")[: self._size])

    def _tensor(self, indices: Indices) -> Tensor:
        return torch.as_tensor(indices, device=self._device)


def install(model: nn.Module) -> None:
    """Let a forward pass that brings a replacement take over the functions that the model's layers call."""
    for module in {sys.modules[type(layer).__module__] for layer in model.modules()}:
        for name, function in list(vars(module).items()):
            if getattr(function, "takes_replacement", False):
                continue
            if name == _CONVOLUTION:
                setattr(module, name, _switch(function, _convolve))
            elif _RECURRENCE.fullmatch(name):
                setattr(module, name, _switch(function, _recur))


def _switch(plain: Callable[..., object], replaced: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(plain)
    def switch(*args: Any, replacement_attention: "TrieAttention | None" = None, **kwargs: Any) -> object:
        if replacement_attention is None:
            return plain(*args, **kwargs)
        return replaced(replacement_attention, plain, *args, **kwargs)

    vars(switch)["takes_replacement"] = True
    return switch


def _convolve(
    replacement: "TrieAttention",
    plain: Callable[..., Tensor],
    layer: nn.Conv1d,
    inputs: Tensor,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    replacement.seen.convolutions += 1
    reach = (layer.kernel_size[0] - 1) * layer.dilation[0]
    return replacement.branches.convolve(lambda laid_out: plain(layer, laid_out, *args, **kwargs), inputs, reach)


def _recur(
    replacement: "TrieAttention", plain: Recurrence, *inputs: Tensor, g: Tensor, beta: Tensor, **kwargs: Any
) -> tuple[Tensor, None]:
    replacement.seen.recurrences += 1
    query, key, value = inputs
    return replacement.branches.recur(functools.partial(plain, **kwargs), query, key, value, g, beta), None
