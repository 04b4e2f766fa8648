"""One interface for what differs between plain data parallelism, DeepSpeed and FSDP2 in a training run."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.metadata import version
from typing import NamedTuple

from accelerate import Accelerator
from packaging.version import Version
from torch import Tensor, distributed, nn
from torch.distributed.fsdp import FSDPModule, StateDictType
from transformers import TrainingArguments
from trl import GRPOConfig
from trl.models import prepare_deepspeed, prepare_fsdp

from ..options import refuse
from ..records import Record


class Division(NamedTuple):
    """Among how many devices each kind of state is divided. Where it is offloaded, that is infinitely many."""

    weights: float = 1
    gradients: float = 1
    optimizer: float = 1
    has_masters: bool = False  # whether 16-bit weights get a float32 copy beside the optimizer's state


def division_for(args: TrainingArguments) -> Division:
    """How a run will divide its state. It is known before anything is loaded."""
    if args.fsdp or os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true":
        options = args.fsdp_plugin_args or {}
        offloads = options.get("cpu_offload") or os.environ.get("FSDP_OFFLOAD_PARAMS", "").lower() == "true"
        return Division(*[float("inf") if offloads else args.world_size] * 3)  # type: ignore[arg-type]
    if args.deepspeed_plugin is None:
        return Division()
    zero = args.deepspeed_plugin.deepspeed_config.get("zero_optimization", {})

    def divisor(least_stage: int, offload: str) -> float:
        if zero.get("stage", 0) < least_stage:
            return 1
        return float("inf") if (zero.get(offload) or {}).get("device") in ("cpu", "nvme") else args.world_size

    optimizer = "offload_optimizer"
    return Division(divisor(3, "offload_param"), divisor(2, optimizer), divisor(1, optimizer), has_masters=True)


def shards_on_load(args: TrainingArguments) -> bool:
    """Whether models are sharded as they are loaded, as under ZeRO-3: also those of a reward function."""
    return bool(args.deepspeed_plugin and args.deepspeed_plugin.zero_stage == 3)


def places_models(args: TrainingArguments) -> bool:
    """Whether the engine, and not a `device_map`, puts a model on its device."""
    return args.world_size > 1 or bool(args.deepspeed_plugin)


def needs_use_cpu() -> bool:
    """Whether a run without an accelerator must say so. That option would turn DeepSpeed off."""
    return os.environ.get("ACCELERATE_USE_DEEPSPEED") != "true"


class Engine:
    """Every rank holds the whole model: one process, or DDP."""

    keeps_masters = False  # whether it keeps float32 copies of 16-bit weights by itself
    shards_weights = False
    samples_sharded = False  # whether each step of decoding is a collective
    frees_weights = False  # whether a tensor of gathered weights loses its memory when the forward pass ends
    can_restart = True

    def __init__(self, accelerator: Accelerator, args: GRPOConfig) -> None:
        self._accelerator, self._args = accelerator, args

    def check(self, has_token_budget: bool) -> None:
        """Refuse the settings under which this engine would train wrongly."""

    def prepare_frozen(self, model: nn.Module) -> nn.Module:
        """Wrap a model that is only run, as TRL wraps a reference policy. The result is what to call."""
        return self._accelerator.prepare_model(model.requires_grad_(False), evaluation_mode=True)

    def unsynchronised(self, model: nn.Module) -> AbstractContextManager[None]:
        """The block for a micro-batch that is not its step's last. Sharded gradients are reduced after each."""
        return self._accelerator.no_sync(model)

    def backward(self, loss: Tensor) -> None:
        self._accelerator.backward(loss)

    def release(self, model: nn.Module) -> None:
        """Let go of what a forward pass without a gradient has gathered."""

    def saving(self) -> AbstractContextManager[None]:
        """The block in which transformers saves the model, so that it writes whole weights."""
        return nullcontext()


class DeepSpeed(Engine):
    """Any stage of ZeRO."""

    keeps_masters, can_restart = True, False

    def __init__(self, accelerator: Accelerator, args: GRPOConfig) -> None:
        super().__init__(accelerator, args)
        self.shards_weights = shards_on_load(args)
        self.samples_sharded = self.shards_weights and not args.ds3_gather_for_generation

    def check(self, has_token_budget: bool) -> None:
        config = self._accelerator.state.deepspeed_plugin.deepspeed_config
        check_deepspeed(
            config, version("deepspeed"), distributed.get_backend() if distributed.is_initialized() else None
        )
        if has_token_budget and "scheduler" in config:
            reason = "it follows steps, and not the tokens spent"
            raise refuse("DeepSpeed's own scheduler with max_sampled_tokens", reason, "Remove it from that config")

    def prepare_frozen(self, model: nn.Module) -> nn.Module:
        return prepare_deepspeed(model, self._accelerator)

    def unsynchronised(self, model: nn.Module) -> AbstractContextManager[None]:
        return nullcontext()

    def backward(self, loss: Tensor) -> None:
        self._accelerator.backward(loss, scale_wrt_gas=False)


class FSDP2(Engine):
    """PyTorch's `fully_shard`, as Accelerate applies it."""

    shards_weights = samples_sharded = frees_weights = True

    def __init__(self, accelerator: Accelerator, args: GRPOConfig) -> None:
        super().__init__(accelerator, args)
        self._plugin = accelerator.state.fsdp_plugin
        accelerator.gradient_state.plugin_kwargs["sync_each_batch"] = True  # or each rank would hold whole gradients

    def check(self, has_token_budget: bool) -> None:
        if self._plugin.fsdp_version != 2:
            raise refuse("FSDP 1", "steps of several micro-batches are not verified under it", "Set fsdp_version: 2")
        if self._plugin.cpu_ram_efficient_loading:
            reason = "it leaves every model but the policy without its weights on all ranks but the first"
            raise refuse("FSDP's cpu_ram_efficient_loading", reason, "Set fsdp_cpu_ram_efficient_loading: false")

    def prepare_frozen(self, model: nn.Module) -> nn.Module:
        return shard_by_layer(model.requires_grad_(False), self._accelerator)

    def unsynchronised(self, model: nn.Module) -> AbstractContextManager[None]:
        return nullcontext()

    def release(self, model: nn.Module) -> None:
        """Until then the model's parameters would be gathered copies, and a write to one would be lost."""
        for module in model.modules():
            if isinstance(module, FSDPModule):
                module.reshard()

    @contextmanager
    def saving(self) -> Iterator[None]:
        """With sharded checkpoints, transformers would save no model at all."""
        usual, self._plugin.state_dict_type = self._plugin.state_dict_type, StateDictType.FULL_STATE_DICT
        try:
            yield
        finally:
            self._plugin.state_dict_type = usual


def shard_by_layer(model: nn.Module, accelerator: Accelerator) -> nn.Module:
    """Shard a frozen model with FSDP2. TRL wraps only its root, so that each forward pass would gather all of it."""
    layers = [
        module
        for module in model.modules()
        if type(module).__name__ in (getattr(model, "_no_split_modules", None) or ())
    ]
    for module in [*reversed(layers), model] if accelerator.is_fsdp2 else [model]:
        prepare_fsdp(module, accelerator)
    return model


def engine_for(accelerator: Accelerator, args: GRPOConfig) -> Engine:
    if getattr(accelerator.state, "deepspeed_plugin", None) is not None:
        return DeepSpeed(accelerator, args)
    return (Engine if getattr(accelerator.state, "fsdp_plugin", None) is None else FSDP2)(accelerator, args)


def check_deepspeed(config: Record, installed: str, backend: str | None) -> None:
    zero, upgrade = config.get("zero_optimization", {}), "Run pip install 'deepspeed>=0.20.2'"
    offloads = zero.get("cpu_offload") or (zero.get("offload_optimizer") or {}).get("device") in ("cpu", "nvme")
    if offloads and zero.get("stage") in (1, 2) and Version(installed) < Version("0.19"):
        raise refuse(
            f"ZeRO-{zero['stage']} with offload_optimizer in DeepSpeed {installed}",
            "it drops the gradients of all but one of a step's micro-batches",
            upgrade,
        )
    if zero.get("stage") == 3 and backend == "gloo" and Version(installed) < Version("0.19.8"):
        raise refuse(
            f"ZeRO-3 over gloo in DeepSpeed {installed}", "it can use gathered weights before they arrive", upgrade
        )
