"""PEFT adapters in training: continuing a saved one, and frozen copies of one for a reference policy or a teacher."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING

import torch
from accelerate.utils import is_peft_model
from torch import nn
from transformers import BitsAndBytesConfig

from ..config import FeedbackConfig
from ..generation import loading
from ..options import refuse
from ..sharding.engines import places_models, shards_on_load
from ..sharding.weights import whole
from .patching import swapped

if TYPE_CHECKING:
    from peft import PeftConfig, PeftModel

_REFERENCE = "ref"  # TRL's name for it


def load_to_continue(folder: str, args: FeedbackConfig, quantization: BitsAndBytesConfig | None) -> "PeftModel":
    """A saved adapter on its base model, which is loaded as TRL would load it."""
    options = {"trust_remote_code": args.trust_remote_code, **(args.model_init_kwargs or {})}
    if quantization is not None:
        options["quantization_config"] = quantization
    if places_models(args):
        options["device_map"] = None
    return loading.load_adapter(folder, options, is_trainable=True)


def check_adapter(config: "PeftConfig", args: FeedbackConfig) -> None:
    """Refuse the variants that would train, sample or load as another model than they seem to be."""
    start = _start_of(config)
    if start.startswith(loading._UNREPEATABLE_STARTS):
        reason = "it changes the base model in a way that cannot be repeated when the adapter is loaded"
        raise refuse(f"init_lora_weights={start!r}", reason, "Use 'pissa', 'olora' or the default")
    if _rewrites_base(config) and shards_on_load(args):
        reason = "PEFT cannot rewrite a base model that is sharded"
        raise refuse(f"init_lora_weights={start!r} under ZeRO-3", reason, "Use the default, or ZeRO-2")
    if config.is_prompt_learning:
        reason = "its virtual tokens shift the positions that are scored"
        raise refuse(type(config).__name__, reason, "Use a LoraConfig")
    if getattr(config, "trainable_token_indices", None):
        reason = "TRL's head and its weights for vLLM leave those tokens' changes out"
        raise refuse("trainable_token_indices", reason, "Use modules_to_save=['embed_tokens', 'lm_head']")
    if getattr(config, "bias", "none") != "none":
        reason = "it trains the base model's biases, which the reference policy and a teacher share"
        if args.beta or args._needs_reference() or args._needs_teacher():
            raise refuse(f"bias={config.bias!r} in an adapter here", reason, "Use bias='none'")  # type: ignore[attr-defined]
    if args.use_vllm and config.peft_type != "LORA":
        reason = "TRL merges only LoRA into the weights that it gives vLLM"
        raise refuse(f"{type(config).__name__} with use_vllm", reason, "Use a LoraConfig")


@contextmanager
def keeping_adapter_intact(model: object) -> Iterator[None]:
    """Keep TRL's constructor from rewriting a PiSSA base again, and from rounding a QLoRA adapter to bfloat16."""
    if not isinstance(model, nn.Module) or not is_peft_model(model):
        yield
        return
    trained = {weight: weight.data for weight in model.parameters() if weight.requires_grad}
    with ExitStack() as stack:
        for config in model.peft_config.values():  # type: ignore[operator]
            if _rewrites_base(config):
                stack.enter_context(swapped(config, init_lora_weights=True))
        yield
    for weight, data in trained.items():
        if weight.dtype != data.dtype:
            weight.data = data.to(weight.device)


def settle_reference(model: "PeftModel") -> None:
    """Make the reference policy the initial policy, where switching the adapter off would give another model."""
    if _REFERENCE not in model.peft_config and not _rewrites_base(model.active_peft_config):
        return
    add_frozen_copy(model, _REFERENCE)
    for policy, reference in paired_weights(model, _REFERENCE).values():
        with whole(policy) as value, whole(reference, writer=0):  # TRL's copy of a sharded weight copies nothing
            reference.data = reference.data.to(policy.dtype).copy_(value)


def add_frozen_copy(model: "PeftModel", name: str) -> None:
    """Add an adapter of the active one's shape, with arbitrary weights. It is left out of what the model saves."""
    if name not in model.peft_config:
        if not isinstance(model.save_pretrained, partial):
            model.save_pretrained = partial(model.save_pretrained, selected_adapters=list(model.peft_config))  # type: ignore[method-assign]
        config = copy.deepcopy(model.active_peft_config)
        if _rewrites_base(config):
            config.init_lora_weights = True
        with torch.random.fork_rng(devices=[]):
            model.add_adapter(name, config)
    for key, parameter in model.named_parameters():
        if name in key.split("."):
            parameter.requires_grad_(False)


def paired_weights(model: "PeftModel", name: str) -> dict[str, tuple[nn.Parameter, nn.Parameter]]:
    """Each weight of the active adapter, by its name, with the same weight of the adapter `name`."""
    weights, active = dict(model.named_parameters()), f".{model.active_adapter}."
    keys = [key for key in weights if active in f"{key}."]
    return {key: (weights[key], weights[f"{key}.".replace(active, f".{name}.")[:-1]]) for key in keys}


def keep_differentiable(model: nn.Module) -> None:
    """Keep bitsandbytes from repacking 4-bit weights, as it does on some CPUs, for a kernel with no gradient."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False  # type: ignore[assignment]


def _start_of(config: "PeftConfig") -> str:
    return str(getattr(config, "init_lora_weights", "")).lower()


def _rewrites_base(config: "PeftConfig") -> bool:
    return _start_of(config) in ("pissa", "olora")
