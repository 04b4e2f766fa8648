"""Lets one forward pass replace a model's attention, through transformers' registry of attention functions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedConfig
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.utils import ModelOutput

from .layers import Layout

# What transformers hands to an attention function that does not change what it computes.
_HARMLESS = frozenset(
    "position_ids use_cache output_attentions output_hidden_states output_router_logits return_dict".split()
)
_OPTIONS = {"dropout": 0.0, "scaling": None, "sliding_window": None, "softcap": None, "s_aux": None}  # as in `Options`


class NotPackedError(RuntimeError):
    """The model's layers do something to mix tokens that the replacement does not."""


class Options(NamedTuple):
    """The arguments of an attention call that change what it computes."""

    dropout: float = 0.0
    scaling: float | None = None
    window: int | None = None  # how many positions a token sees, with its own
    softcap: float | None = None
    sinks: Tensor | None = None  # for each head, the score of a key that has no value


class Call(NamedTuple):
    """One layer's attention. Each tensor is (batch, tokens, heads, features)."""

    query: Tensor
    key: Tensor
    output: Tensor
    options: Options


@dataclass
class Seen:
    """A record of what the layers have asked for in one forward pass."""

    options: list[Options] = field(default_factory=list)
    unknown: set[str] = field(default_factory=set)  # arguments that would be ignored
    convolutions: int = 0
    recurrences: int = 0

    def check(self, layout: Layout) -> None:
        """Raise `NotPackedError` unless the layers made exactly the calls that `layout` expects."""
        if len(self.options) != len(layout.windows):
            raise NotPackedError(
                f"{len(self.options)} of its {len(layout.windows)} attention layers take a prefix tree"
            )
        if (self.convolutions, self.recurrences) != (layout.convolutions, layout.recurrences):
            raise NotPackedError("its recurrent or convolutional layers are of a kind that does not take a prefix tree")
        if self.unknown:
            raise NotPackedError(f"its attention takes {', '.join(sorted(self.unknown))}, which would be ignored")
        if tuple(options.window for options in self.options) != layout.windows:
            raise NotPackedError("its attention is not given the sliding windows that its config has")
        if any(options.softcap != layout.softcap for options in self.options):
            raise NotPackedError("its attention is not given the cap on its scores that its config has")


class Replacement:
    """Attention over tokens that are not one plain sequence."""

    seen: Seen

    def attend(self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, options: Options) -> Tensor:
        """Take (batch, heads, tokens, features), and return (batch, tokens, heads, features)."""
        raise NotImplementedError

    def run(
        self, model: nn.Module, layout: Layout, input_ids: Tensor, position_ids: Tensor, **kwargs: Tensor | int | None
    ) -> ModelOutput:
        """Run one forward pass in which this object computes every layer's attention."""
        self.seen = Seen()
        outputs = model(
            input_ids=input_ids,
            position_ids=position_ids,
            attention_mask=torch.ones(1, 1, 1, 1, dtype=torch.bool, device=input_ids.device),  # 4D: no mask is built
            use_cache=False,
            replacement_attention=self,
            **kwargs,
        )
        self.seen.check(layout)
        return outputs


class _Switch:
    """Wraps a registered attention function. Calls that bring no replacement go to it unchanged."""

    recorded: ClassVar[list[Call] | None] = None

    def __init__(self, plain: Callable[..., tuple[Tensor, Tensor | None]]) -> None:
        self._plain = plain

    def __call__(
        self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *args: Tensor | None, **kwargs: Any
    ) -> tuple[Tensor, Tensor | None]:
        replacement = kwargs.pop("replacement_attention", None)
        if replacement is None and _Switch.recorded is None:
            return self._plain(module, query, key, value, *args, **kwargs)
        # A list, since `torch.compile` walks a generator's globals, and never ends if the built-ins hold themselves.
        options = Options._make([kwargs.get(name, default) for name, default in _OPTIONS.items()])
        if replacement is None:
            output, weights = self._plain(module, query, key, value, *args, **kwargs)
        else:
            replacement.seen.options.append(options._replace(sinks=None))
            replacement.seen.unknown |= _unknown_arguments(module, *args, **kwargs)
            output, weights = replacement.attend(module, query, key, value, options), None
        if _Switch.recorded is not None:
            _Switch.recorded.append(Call(query.transpose(1, 2), key.transpose(1, 2), output, options))
        return output, weights


def _unknown_arguments(
    module: nn.Module,
    attention_mask: Tensor | None = None,
    *unnamed: object,
    is_causal: bool | None = None,
    **named: object,
) -> set[str]:
    unknown = {name for name, value in named.items() if value is not None} - _HARMLESS - _OPTIONS.keys()
    if unnamed:
        unknown.add("unnamed arguments")
    if attention_mask is not None and attention_mask.numel() > 1:
        unknown.add("a mask of its own")
    if not (getattr(module, "is_causal", True) if is_causal is None else is_causal):
        unknown.add("is_causal=False")
    return unknown


@contextmanager
def recording() -> Iterator[list[Call]]:
    """Collects every call of attention inside the block."""
    calls: list[Call] = []
    _Switch.recorded = calls
    try:
        yield calls
    finally:
        _Switch.recorded = None


def install(config: PreTrainedConfig) -> None:
    """Wrap the model's attention function, so that a forward pass can bring a `Replacement`.

    It stays in place, because activation checkpointing calls attention again during the backward pass.
    """
    name = config.get_text_config()._attn_implementation
    if name == "eager":  # each model brings its own function, as the default of this lookup
        vars(ALL_ATTENTION_FUNCTIONS)["get_interface"] = _get_interface
    elif not isinstance(plain := AttentionInterface()[name], _Switch):
        AttentionInterface.register(name, _Switch(plain))


def _get_interface(name: str, default: Callable[..., tuple[Tensor, Tensor | None]]) -> Callable[..., object]:
    found = AttentionInterface.get_interface(ALL_ATTENTION_FUNCTIONS, name, default)
    return _Switch(found) if found is default else found


def head_shape(config: PreTrainedConfig) -> tuple[int, int, int]:
    """The number of query heads, the number of key heads, and the features of each head."""
    heads = config.num_attention_heads
    features = getattr(config, "head_dim", None) or config.hidden_size // heads
    return heads, getattr(config, "num_key_value_heads", None) or heads, features
