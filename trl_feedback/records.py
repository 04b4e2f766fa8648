"""Data whose shape belongs to someone else: a file, a user's dataset or another library."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"
Record: TypeAlias = dict[str, Any]  # a JSON object, as it is stored
Options: TypeAlias = dict[str, Any]  # keyword arguments that are passed on to a library


def unreadable_version(path: object, found: object) -> ValueError:
    return ValueError(f"{path} has format {found}, which this release does not read. Upgrade trl_feedback.")


def read_versioned(path: Path, version: int, build: Callable[[Record], T]) -> T:
    """What `build` makes of a JSON file that this package has written."""
    try:
        content = json.loads(path.read_bytes())
        if content["version"] == version:
            return build(content)
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    raise unreadable_version(path, content["version"])
