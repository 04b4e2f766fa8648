"""Access to weights that ZeRO-3 or FSDP2 may have spread over the ranks."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar, cast

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers import PreTrainedModel
from transformers.integrations import deepspeed

Model = TypeVar("Model", bound=PreTrainedModel)
_CLAIMED = "trl_feedback_trains_with_it"


def _is_zeros(parameter: Tensor) -> bool:
    """Whether ZeRO-3 holds it, in which case it is empty until it is gathered."""
    return hasattr(parameter, "ds_id")


def size_of(parameter: Tensor) -> int:
    return getattr(parameter, "ds_numel", None) or parameter.numel()


@contextmanager
def whole(parameter: nn.Parameter, writer: int | None = None) -> Iterator[Tensor]:
    """A parameter's whole value, for this block. What the rank `writer` puts in it is kept. A collective."""
    if _is_zeros(parameter):
        from deepspeed import zero

        with zero.GatheredParameters([parameter], modifier_rank=writer):
            yield parameter.data
    elif isinstance(parameter, DTensor):
        mesh = parameter.device_mesh
        shards = cast(DTensor, parameter.detach())
        value = cast(DTensor, shards.to(mesh.device_type)).full_tensor()
        yield value
        if writer is not None:
            torch.distributed.broadcast(value, writer)
            shard = distribute_tensor(value, mesh, parameter.placements, src_data_rank=None)
            shards.to_local().copy_(shard.to_local())
    else:
        yield parameter.data


def whole_model(model: Model) -> Model:
    """The model, or a whole copy if it was loaded after ZeRO-3 had been configured. Call it inside `unsharded`."""
    if not any(map(_is_zeros, model.parameters())):
        return model
    from deepspeed import zero

    with torch.random.fork_rng(devices=[]):
        copy = type(model)(model.config)
    with zero.GatheredParameters(list(model.parameters())):
        copy.load_state_dict(model.state_dict())
    return copy


def from_shards(checkpoint: Path) -> dict[str, Tensor]:
    """The float32 weights of a ZeRO-3 checkpoint that was saved without gathering them."""
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    return dict(get_fp32_state_dict_from_zero_checkpoint(str(checkpoint)))


@contextmanager
def unsharded() -> Iterator[None]:
    """Keep the models built in this block whole. Once ZeRO-3 is configured, transformers would shard them."""
    reference = deepspeed._hf_deepspeed_config_weak_ref
    config = reference() if reference else None
    deepspeed.unset_hf_deepspeed_config()
    try:
        yield
    finally:
        if config is not None:
            deepspeed.set_hf_deepspeed_config(config)


def claim_weights(*models: nn.Module | None) -> None:
    """Mark weights as the trainer's own. They stay marked, since DeepSpeed keeps them past their trainer."""
    for model in filter(None, models):
        for parameter in model.parameters():
            vars(parameter)[_CLAIMED] = True


def has_other_sharded_weights() -> bool:
    """Whether this process holds sharded weights that no trainer has claimed.

    ZeRO-3 shards any model that is loaded after its config, such as one that a reward function uses.
    """
    was_frozen = gc.get_freeze_count() > 0
    gc.unfreeze()  # `gc.freeze` hides objects from `get_objects`
    try:
        if not _sees_unclaimed_shards():
            return False
        gc.collect()  # they may be garbage
        return _sees_unclaimed_shards()
    finally:
        if was_frozen:
            gc.freeze()


def _sees_unclaimed_shards() -> bool:
    parameters = (thing for thing in gc.get_objects() if issubclass(type(thing), nn.Parameter))
    return any(_is_zeros(parameter) and not hasattr(parameter, _CLAIMED) for parameter in parameters)
