"""The types of data whose shape belongs to someone else: a file, a user's dataset or another library."""

from typing import Any, TypeAlias

Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"
Record: TypeAlias = dict[str, Any]  # a JSON object, as it is stored
Options: TypeAlias = dict[str, Any]  # keyword arguments that are passed on to a library
