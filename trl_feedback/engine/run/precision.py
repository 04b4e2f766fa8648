"""Warns when weights are kept in 16 bits, and most updates are too small to change them."""

import warnings
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from ..config import FeedbackConfig

_SAMPLED = 1024  # weights of each tensor
_NARROW = {"bf16": torch.bfloat16, "fp16": torch.float16}


def warn_of_lost_updates(
    parameters: Iterable[Tensor], args: FeedbackConfig, deepspeed: Mapping[str, Mapping[str, object]] | None
) -> None:
    """`deepspeed` is DeepSpeed's config. It updates float32 copies of the weights, unless it is told not to."""
    kept_as = None
    if deepspeed is not None:
        narrow = [name for name in _NARROW if deepspeed.get(name, {}).get(f"{name}_master_weights_and_grads")]
        kept_as = _NARROW[narrow[0]] if narrow else torch.float32
    samples = [_sample(parameter, kept_as) for parameter in parameters if parameter.requires_grad]
    if not args.learning_rate or not samples or _compensates(args):
        return
    # Adam moves a weight by about the learning rate at most.
    stuck = torch.cat([weights + args.learning_rate == weights for weights in samples]).float().mean().item()
    if stuck > 0.5:
        warnings.warn(
            f"The trained weights are kept in {samples[0].dtype}, with no float32 master weights, so an update of "
            f"learning_rate={args.learning_rate:g} is rounded away for {stuck:.0%} of them. Load the model with "
            "dtype=float32 and set bf16=True, which still computes in bfloat16; or use DeepSpeed's float32 master "
            "weights.",
            stacklevel=3,
        )


def _sample(parameter: Tensor, dtype: torch.dtype | None) -> Tensor:
    weights = getattr(parameter, "ds_tensor", parameter).detach().flatten()
    return weights[:: max(len(weights) // _SAMPLED, 1)].to("cpu", dtype)


def _compensates(args: FeedbackConfig) -> bool:
    """Kahan summation and stochastic rounding keep small updates."""
    options = (args.optim_args or "").replace(" ", "").lower()
    asked_for = "use_kahan_summation=true" in options or "bf16_stochastic_round=true" in options
    return asked_for or args.optim == "stable_adamw"
