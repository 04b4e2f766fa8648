"""Keeps trained weights in float32. In 16 bits, most of Adam's updates are too small to change a weight."""

import torch
from torch import nn

from ..config import FeedbackConfig

_NARROW = (torch.bfloat16, torch.float16)


def keep_master_weights(policy: nn.Module, reference: nn.Module | None, args: FeedbackConfig) -> None:
    """Widen the trained weights to float32, as DeepSpeed does by itself. `bf16=True` still computes in bfloat16."""
    narrow = {name: weight for name, weight in policy.named_parameters() if weight.dtype in _NARROW}
    trained = {name: weight for name, weight in narrow.items() if weight.requires_grad}
    if not trained or compensates(args):
        return
    # A LoRA layer casts its own input. Other layers can differ in type from their neighbours only under autocast.
    may_mix = args.bf16 or args.fp16 or all("lora_" in name for name in trained)
    widened = list((trained if may_mix else narrow).values())
    if reference is not None:  # so that it rounds as the policy does, and the first KL is 0
        widened += [weight for name, weight in reference.named_parameters() if name in trained or not may_mix]
    for weight in widened:
        if not hasattr(weight, "quant_state"):  # packed 4-bit values may be stored under a 16-bit type
            weight.data = weight.data.float()


def compensates(args: FeedbackConfig) -> bool:
    """Whether the optimizer keeps small updates by Kahan summation or stochastic rounding."""
    options = (args.optim_args or "").replace(" ", "").lower()
    asked_for = "use_kahan_summation=true" in options or "bf16_stochastic_round=true" in options
    return asked_for or args.optim == "stable_adamw"
