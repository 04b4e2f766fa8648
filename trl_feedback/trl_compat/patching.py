"""Temporary changes to TRL's objects, which let the trainer call TRL's methods instead of copying them."""

import inspect
import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from accelerate.accelerator import Accelerator
from accelerate.utils import is_peft_model
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils import ModelOutput
from trl.trainer import utils

from ..records import Options

_CPU_TILE = 1024  # entries of the vocabulary


@contextmanager
def swapped(target: object, **attributes: object) -> Iterator[None]:
    """Give `target` other attribute values inside the block."""
    saved = {name: getattr(target, name) for name in attributes}
    methods = [name for name in saved if inspect.ismethod(saved[name]) and name not in vars(target)]
    try:
        for name, value in attributes.items():
            setattr(target, name, value)
        yield
    finally:
        for name, value in saved.items():
            setattr(target, name, value)
        for name in methods:  # leave no bound method on the instance, where it would hide the class's
            delattr(target, name)


@contextmanager
def noting_signals() -> Iterator[list[int]]:
    """Collect the signals that this thread tries to handle inside the block."""
    handle, owner, tried = signal.signal, threading.get_ident(), list[int]()

    def noting(number: int, handler: signal.Handlers) -> object:
        if threading.get_ident() == owner:
            tried.append(number)
        return handle(number, handler)

    with swapped(signal, signal=noting):
        yield tried


class LocalAccelerator:
    """An accelerator that gathers nothing. TRL's gathers need equal rows on all ranks, which micro-batches lack."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator

    def __getattr__(self, name: str) -> object:
        return getattr(self._accelerator, name)

    def gather(self, tensor: Tensor) -> Tensor:
        return tensor

    gather_for_metrics = gather

    def reduce(self, tensor: Tensor, reduction: str) -> Tensor:
        return tensor


def head_tiles_for(device: torch.device) -> AbstractContextManager[None]:
    """Give TRL's head smaller tiles of the vocabulary on a CPU, which would map fresh memory for each large one."""
    return swapped(utils, _CHUNKED_LOGPROB_CHUNK_SIZE=_CPU_TILE) if device.type == "cpu" else nullcontext()


def unwrapped(model: PreTrainedModel) -> PreTrainedModel:
    """The model itself, or the one inside a PEFT wrapper."""
    return model.get_base_model() if is_peft_model(model) else model  # type: ignore[operator]


def backbone_of(model: PreTrainedModel) -> nn.Module:
    return unwrapped(model).base_model


@contextmanager
def router_logits_of(model: PreTrainedModel) -> Iterator[list[Tensor]]:
    """Collect each router's logits in the forward pass inside the block. TRL's head would keep them to itself."""
    backbone = backbone_of(model)
    logits: list[Tensor] = []

    def ask(module: nn.Module, args: tuple[object, ...], kwargs: Options) -> tuple[tuple[object, ...], Options]:
        return args, kwargs | {"output_router_logits": True}

    def keep(module: nn.Module, args: object, output: ModelOutput) -> None:
        logits.extend(output.get("router_logits") or ())

    with backbone.register_forward_pre_hook(ask, with_kwargs=True), backbone.register_forward_hook(keep):
        yield logits
