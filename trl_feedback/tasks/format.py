"""The adapter for one dataset format, and the helpers with which adapters read cells and write prompts."""

from collections.abc import Callable
from dataclasses import dataclass

from ..records import Record

REPLY_IN_A_BLOCK = "Reply with the whole solution in one ```python code block."


@dataclass(frozen=True)
class Format:
    """A dataset format. `convert` makes a task of a row, or raises `ValueError` with the cause."""

    columns: tuple[str, ...]  # those by which the format is recognised
    convert: Callable[[Record], Record]
    optional: tuple[str, ...] = ()
    split_of: Callable[[Record], str] | None = None  # for sets whose file holds every split


class NotGradable(ValueError):
    """A published row that no program or answer could pass. It is left out, with a warning."""


def chat(*paragraphs: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": "\n\n".join(paragraph.strip("\n") for paragraph in paragraphs if paragraph)}]


def fenced(code: str) -> str:
    return f"```python\n{code.strip(chr(10))}\n```"


def text(row: Record, column: str, required: bool = True) -> str:
    """A cell as text. A table may have stored it as a number."""
    value = row.get(column)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if isinstance(value, int | float) and value == value:
        return str(value)
    if isinstance(value, str) and (value.strip() or not required):
        return value.replace("\r\n", "\n")
    if required or isinstance(value, list | dict):
        raise ValueError(f"{column!r} must be non-empty text, but got {value!r:.100}")
    return ""
