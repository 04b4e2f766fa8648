"""Temporary changes to TRL's objects, which let the engine call TRL's methods instead of copying them."""

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from transformers.integrations import deepspeed
from trl.trainer import utils

_CPU_TILE = 1024  # entries of the vocabulary


@contextmanager
def swapped(target: Any, **attributes: Any) -> Iterator[None]:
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
def unsharded() -> Iterator[None]:
    """Once ZeRO-3 is configured, transformers shards every model that it loads. Inside this block it does not."""
    with swapped(deepspeed, _hf_deepspeed_config_weak_ref=None):
        yield


def head_tiles_for(device: torch.device) -> AbstractContextManager[None]:
    """TRL's head scores the vocabulary in tiles sized for a GPU. A CPU would map fresh memory for each of those."""
    return swapped(utils, _CHUNKED_LOGPROB_CHUNK_SIZE=_CPU_TILE) if device.type == "cpu" else nullcontext()
