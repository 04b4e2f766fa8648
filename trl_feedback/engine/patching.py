"""Temporary changes to TRL's objects, which let the engine call TRL's methods instead of copying them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def swapped(target: Any, **attributes: Any) -> Iterator[None]:
    """Give `target` other attribute values inside the block."""
    saved = {name: getattr(target, name) for name in attributes}
    try:
        for name, value in attributes.items():
            setattr(target, name, value)
        yield
    finally:
        for name, value in saved.items():
            setattr(target, name, value)
