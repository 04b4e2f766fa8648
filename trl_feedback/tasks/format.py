"""What an adapter for one dataset format looks like."""

from collections.abc import Callable
from dataclasses import dataclass

from .files import Row


@dataclass(frozen=True)
class Format:
    """`convert` makes a task of a row, or raises `ValueError` with the cause."""

    name: str
    columns: tuple[str, ...]  # those by which the format is recognised
    convert: Callable[[Row], Row]
    optional: tuple[str, ...] = ()
    split_of: Callable[[Row], str] | None = None  # for sets whose file holds every split


class NotGradable(ValueError):
    """A published row that no program or answer could pass. It is left out, with a warning."""


def chat(*paragraphs: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": "\n\n".join(paragraph.strip("\n") for paragraph in paragraphs if paragraph)}]


def text(row: Row, column: str, required: bool = True) -> str:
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
