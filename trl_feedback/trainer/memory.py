"""A lower bound on the memory that a run needs on each device, so that one that cannot fit is refused at once."""

import copy
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig, PreTrainedConfig, PreTrainedModel

from ..config import FeedbackConfig
from ..generation.loading import adapter_config, base_of, hub_access
from ..sharding import weights as sharded
from ..sharding.engines import Division, division_for
from .precision import compensates

if TYPE_CHECKING:
    from peft import PeftConfig

GB = 1e9


class Size(NamedTuple):
    """A model's numbers of weights."""

    weights: int
    trained: int
    frozen_bytes: float  # of all that are not trained
    cache_bytes: int  # of keys and values, for one token in 16 bits

    @property
    def is_adapted(self) -> bool:
        return self.trained < self.weights


class Item(NamedTuple):
    """One part of a run's memory, and how the user can make it smaller."""

    bytes: float
    remedy: str


def footprint(size: Size, args: FeedbackConfig, sharding: Division, device_bytes: float) -> dict[str, Item]:
    """What stays on one device for a whole step. Activations come on top, and follow `max_tokens_per_pass`."""
    width = 2 if (sharding.has_masters and (args.bf16 or args.fp16)) or compensates(args) else 4
    state = _optimizer_bytes(args) + (4 if sharding.has_masters and width == 2 else 0)
    smaller = "use_peft (LoRA) or load_in_4bit, or shard over more GPUs with ZeRO-3"
    weights = (size.frozen_bytes + width * size.trained) / sharding.weights
    items = {
        "policy": Item(weights, smaller),
        "gradients": Item(width * size.trained / sharding.gradients, smaller),
        "optimizer": Item(state * size.trained / sharding.optimizer, f"optim='adamw_8bit', or {smaller}"),
    }
    if (args.beta or args._needs_reference()) and not size.is_adapted:
        items["reference"] = Item(weights, "beta=0 (and in MulFeRL fco_weight=0), or use_peft")
    if args._needs_teacher():
        items["teacher"] = Item((4 if width == 4 else 6) * size.trained / sharding.weights, smaller)
    if args.use_vllm and args.vllm_mode == "colocate" and not args.vllm_enable_sleep_mode:
        remedy = "a lower vllm_gpu_memory_utilization, vllm_enable_sleep_mode=True or vllm_mode='server'"
        items["vLLM"] = Item(args.vllm_gpu_memory_utilization * device_bytes, remedy)
    return items


def vllm_needs(size: Size, args: FeedbackConfig) -> float:
    """Its own copy of the weights, which TRL gives it unquantized, and the cache of one whole sequence."""
    tokens = args.vllm_max_model_length or args.max_completion_length or 0
    return (2 * size.weights + size.cache_bytes * tokens) / args.vllm_tensor_parallel_size


def check(
    model: str | PreTrainedModel,
    args: FeedbackConfig,
    peft_config: "PeftConfig | None",
    quantization: BitsAndBytesConfig | None,
    extra: Callable[[FeedbackConfig, Size], dict[str, Item]],
) -> None:
    """Refuse a run that cannot fit. `extra` gives what the method keeps beside the policy."""
    size, available = size_of(model, args, peft_config, quantization), device_memory(args)
    if size is None:
        return
    items = footprint(size, args, division_for(args), available) | extra(args, size)
    if args.device.type == "cpu":  # vLLM's share is an option for GPUs
        items.pop("vLLM", None)
    elif args.use_vllm and args.vllm_mode == "colocate":
        share, needed = args.vllm_gpu_memory_utilization, vllm_needs(size, args)
        if needed > share * available:
            raise ValueError(
                f"vLLM needs {needed / GB:.1f} GB for its weights and one sequence, but vllm_gpu_memory_utilization="
                f"{share} gives it {share * available / GB:.1f} GB. Raise that or vllm_tensor_parallel_size, lower "
                "vllm_max_model_length, or set use_vllm=False."
            )
    total = sum(item.bytes for item in items.values())
    if total > available:
        largest = max(items, key=lambda name: items[name].bytes)
        parts = ", ".join(f"{name} {item.bytes / GB:.1f}" for name, item in items.items())
        raise ValueError(
            f"This run needs at least {total / GB:.1f} GB of memory on each device, which has {available / GB:.1f} GB "
            f"({parts}). The largest part is the {largest}: use {items[largest].remedy}."
        )


def device_memory(args: FeedbackConfig) -> float:
    if args.device.type == "cuda":
        return torch.cuda.get_device_properties(args.device).total_memory
    if args.device.type == "cpu":
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return float("inf")


def size_of(
    model: str | PreTrainedModel,
    args: FeedbackConfig,
    peft_config: "PeftConfig | None" = None,
    quantization: BitsAndBytesConfig | None = None,
) -> Size | None:
    """A model's size, or `None` if transformers cannot build it from its config. No weights are loaded."""
    options = args.model_init_kwargs or {}
    quantization = quantization or options.get("quantization_config")
    adapter = adapter_config(model, options) if isinstance(model, str) else None
    if isinstance(model, str):
        name, options = base_of(model, adapter, options) if adapter else (model, options)
        config = AutoConfig.from_pretrained(name, trust_remote_code=args.trust_remote_code, **hub_access(options))
        skeleton = _skeleton(config, args)
    else:
        skeleton = model
    if skeleton is None:
        return None
    counts = {weight: sharded.size_of(weight) for weight in skeleton.parameters()}
    weights = sum(counts.values())
    if peft_config or adapter:
        added = _lora_weights(skeleton, adapter or vars(peft_config))
        frozen = counts
        weights, trained = weights + added, added
    else:
        frozen = {weight: count for weight, count in counts.items() if not weight.requires_grad}
        trained = weights - sum(frozen.values())
    if isinstance(model, str):
        frozen_bytes = _stored_bytes(skeleton, options.get("dtype", "float32"), quantization) if frozen else 0.0
    else:
        frozen_bytes = sum(count * weight.element_size() for weight, count in frozen.items())
    return Size(weights, trained, frozen_bytes, _cache_bytes(skeleton.config))


def _skeleton(config: PreTrainedConfig, args: FeedbackConfig) -> PreTrainedModel | None:
    try:
        with sharded.unsharded(), torch.device("meta"), torch.random.fork_rng(devices=[]):
            return AutoModelForCausalLM.from_config(copy.deepcopy(config), trust_remote_code=args.trust_remote_code)
    except ValueError:
        return None


def _lora_weights(model: nn.Module, adapter: dict[str, object]) -> int:
    """A lower bound on an adapter's weights. PEFT's default targets are the query and value projections."""
    targets, rank = adapter.get("target_modules") or ("q_proj", "v_proj"), adapter.get("r")
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.Linear)}
    if targets == "all-linear":
        chosen = [layer for name, layer in layers.items() if not name.endswith("lm_head")]
    else:
        endings = (targets,) if isinstance(targets, str) else tuple(targets)  # type: ignore[arg-type]
        chosen = [layer for name, layer in layers.items() if name.endswith(endings)]
    return rank * sum(layer.in_features + layer.out_features for layer in chosen) if isinstance(rank, int) else 0


def _stored_bytes(model: nn.Module, dtype: object, quantization: BitsAndBytesConfig | None) -> float:
    """The bytes of a model's weights as they are loaded. bitsandbytes quantizes linear layers but for the head."""
    width = 4 if str(dtype).endswith("float32") else 2
    total = sum(weight.numel() for weight in model.parameters())
    if quantization is None:
        return width * total
    linear = [layer for name, layer in model.named_modules() if isinstance(layer, nn.Linear) and "lm_head" not in name]
    packed = sum(layer.weight.numel() for layer in linear)
    return packed * (1.0 if getattr(quantization, "load_in_8bit", False) else 0.5) + width * (total - packed)


def _cache_bytes(config: PreTrainedConfig) -> int:
    """The bytes of one token's keys and values, in the layers that attend to the whole sequence."""
    text = config.get_text_config()
    if not getattr(text, "num_attention_heads", None) or hasattr(text, "kv_lora_rank"):
        return 0
    kinds = getattr(text, "layer_types", None) or ["full_attention"] * text.num_hidden_layers
    heads = getattr(text, "num_key_value_heads", None) or text.num_attention_heads
    features = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    return 2 * 2 * kinds.count("full_attention") * heads * features


def _optimizer_bytes(args: FeedbackConfig) -> float:
    """The optimizer's bytes for each trained weight. State that is paged, or less than Adam's, counts as none."""
    name = str(getattr(args.optim, "value", args.optim))
    if not name.startswith("adamw") or "anyprecision" in name:
        return 0
    if "4bit" in name:
        return 1
    return 2 if "8bit" in name else 8
