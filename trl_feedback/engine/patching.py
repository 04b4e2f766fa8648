"""Temporary changes to TRL's objects, which let the engine call TRL's methods instead of copying them."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from transformers.integrations import deepspeed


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
