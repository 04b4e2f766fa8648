"""Reads from a model's config how its layers mix tokens."""

from dataclasses import dataclass

from transformers import AttentionInterface, PreTrainedConfig, PreTrainedModel

_ATTENTION = ("full_attention", "sliding_attention")
_KNOWN = (*_ATTENTION, "linear_attention", "conv")


@dataclass(frozen=True)
class Layout:
    """The calls that one forward pass must make. A model that makes others mixes tokens in some unknown way."""

    windows: tuple[int | None, ...] = ()  # of each attention layer, in order
    softcap: float | None = None
    convolutions: int = 0
    recurrences: int = 0

    @classmethod
    def of(cls, config: PreTrainedConfig) -> "Layout":
        text = config.get_text_config()
        kinds, window = _kinds(text), getattr(text, "sliding_window", None)
        return cls(
            windows=tuple(window if kind == "sliding_attention" else None for kind in kinds if kind in _ATTENTION),
            softcap=getattr(text, "attn_logit_softcapping", None),
            convolutions=kinds.count("conv") + kinds.count("linear_attention"),
            recurrences=kinds.count("linear_attention"),
        )

    @property
    def is_plain(self) -> bool:
        return not (any(self.windows) or self.softcap or self.convolutions)


def obstacle(model: PreTrainedModel) -> str | None:
    """Why a model cannot be packed exactly, if that shows without running it."""
    text = model.config.get_text_config()
    if unknown := sorted(set(_kinds(text)) - set(_KNOWN)):
        return f"it has {', '.join(unknown)} layers"
    rope = getattr(text, "rope_parameters", None) or {}
    by_layer_type = [part for part in rope.values() if isinstance(part, dict)]
    if any(part.get("rope_type") in ("dynamic", "longrope") for part in [rope, *by_layer_type]):
        return "its position encoding depends on the longest row in a batch"
    # Where a kernel can stand in for a model's own attention, the arguments say all that it computes.
    has_kernel = model._supports_sdpa or model._supports_flash_attn or model._supports_flex_attn
    name = text._attn_implementation
    return None if name in AttentionInterface() or (name == "eager" and has_kernel) else f"it uses {name} attention"


def _kinds(text: PreTrainedConfig) -> list[str]:
    uniform = "sliding_attention" if getattr(text, "sliding_window", None) else "full_attention"
    return list(getattr(text, "layer_types", None) or [uniform] * text.num_hidden_layers)
