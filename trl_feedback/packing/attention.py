"""Lets one forward pass replace a model's attention, through transformers' registry of attention functions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedConfig
from transformers.utils import ModelOutput

# What transformers hands to an attention function that does not change what it computes.
_HARMLESS = frozenset(
    {"position_ids", "use_cache", "output_attentions", "output_hidden_states", "output_router_logits"}
)


class NotPackedError(RuntimeError):
    """The model's layers do something to mix tokens that the replacement does not."""


class Call(NamedTuple):
    """One layer's attention. Each tensor is (batch, tokens, heads, features)."""

    query: Tensor
    key: Tensor
    output: Tensor


class Options(NamedTuple):
    dropout: float = 0.0
    scaling: float | None = None


class Replacement:
    """Attention over tokens that are not one plain sequence."""

    calls = 0
    unknown: frozenset[str] = frozenset()  # arguments that the layers gave, and that `attend` would ignore

    def attend(self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, options: Options) -> Tensor:
        """Take (batch, heads, tokens, features), and return (batch, tokens, heads, features)."""
        raise NotImplementedError

    def run(
        self, model: nn.Module, layers: int, input_ids: Tensor, position_ids: Tensor, **kwargs: Tensor | int | None
    ) -> ModelOutput:
        self.calls = 0
        outputs = model(
            input_ids=input_ids,
            position_ids=position_ids,
            attention_mask=torch.ones(1, 1, 1, 1, dtype=torch.bool, device=input_ids.device),  # 4D: no mask is built
            use_cache=False,
            replacement_attention=self,
            **kwargs,
        )
        if self.calls != layers:
            raise NotPackedError(f"{self.calls} of its {layers} layers accept a prefix tree")
        if self.unknown:
            raise NotPackedError(f"its attention takes {', '.join(sorted(self.unknown))}, which would be ignored")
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
        if replacement is None:
            output, weights = self._plain(module, query, key, value, *args, **kwargs)
        else:
            options = Options(kwargs.pop("dropout", 0.0), kwargs.pop("scaling", None))
            replacement.calls += 1
            replacement.unknown |= _unknown_arguments(module, *args, **kwargs)
            output, weights = replacement.attend(module, query, key, value, options), None
        if _Switch.recorded is not None:
            _Switch.recorded.append(Call(query.transpose(1, 2), key.transpose(1, 2), output))
        return output, weights


def _unknown_arguments(
    module: nn.Module,
    attention_mask: Tensor | None = None,
    *unnamed: object,
    is_causal: bool | None = None,
    **named: object,
) -> set[str]:
    unknown = {name for name, value in named.items() if value is not None} - _HARMLESS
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
    """It stays in place, because activation checkpointing calls attention again during the backward pass."""
    name = config._attn_implementation
    plain = AttentionInterface()[name]
    if not isinstance(plain, _Switch):
        AttentionInterface.register(name, _Switch(plain))


def head_shape(config: PreTrainedConfig) -> tuple[int, int, int]:
    """Query heads, key heads, and the features of each."""
    heads = config.num_attention_heads
    features = getattr(config, "head_dim", None) or config.hidden_size // heads
    return heads, getattr(config, "num_key_value_heads", None) or heads, features


def obstacle(config: PreTrainedConfig) -> str | None:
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
