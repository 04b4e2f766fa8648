"""Values as tables hold them: numbers and lists that were saved as text, and the names of splits."""

import ast
import difflib
import io
import json
import re
import string
import tokenize
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TypeGuard, TypeVar

from ..records import Json, Record
from .files import canonical

T = TypeVar("T")
# A number that its value gives back: `007` and `1.10` are names. An exponent has a sign, since `12e3` may be a hash.
_NUMBER = re.compile(r"-?((0|[1-9]\d{0,14})(\.(\d*[1-9]|0))?|\d(\.\d+)?[eE][-+]\d{1,2})", re.ASCII)
_CLOSES = ("]", "}", ")")


def as_written(cells: list[str | None], may_be_numbers: bool = True) -> Sequence[Json]:
    """A user's column of a table: numbers if all its cells are, lists and dicts if all are, and otherwise its text."""
    filled = [cell for cell in cells if cell is not None]
    if may_be_numbers and all(_NUMBER.fullmatch(cell.strip()) for cell in filled):
        return [cell and json.loads(cell) for cell in cells]
    values = [structured(cell, ("[", "{")) for cell in cells]
    return values if all(isinstance(value, list | dict | None) for value in values) else list(cells)


def structured(value: Json, openings: tuple[str, ...] = ("[",)) -> Json:
    """A list that was saved as text, by `json.dumps`, pandas or NumPy, as a list again. Anything else is unchanged."""
    if not (isinstance(value, str) and value.lstrip().startswith(openings)):
        return value
    for read in (json.loads, _python_list):
        try:
            return read(value.strip())
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError, tokenize.TokenError):
            continue
    return value


def _python_list(text: str) -> Json:
    """Parse a list as Python or NumPy prints it.

    NumPy, and so `Dataset.to_csv`, puts no commas between items. Python would join such strings into one.
    """
    pieces, after_value = [], False
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if not token.string.strip():
            continue
        is_atom = token.type in (tokenize.STRING, tokenize.NUMBER, tokenize.NAME)
        if after_value and (is_atom or token.string in ("[", "{", "-")):
            pieces.append(",")
        if token.string == "...":
            raise ValueError("NumPy left out the middle of this list")
        pieces.append(token.string)
        after_value = is_atom or token.string in _CLOSES
    return ast.literal_eval(_Arrays().visit(ast.parse(" ".join(pieces), mode="eval")))


class _Arrays(ast.NodeTransformer):
    """Takes the list out of a nested `array([...], dtype=...)`."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_array = isinstance(node.func, ast.Name) and node.func.id == "array" and len(node.args) == 1
        return self.visit(node.args[0]) if is_array else node


def is_list_of(value: object, kind: type[T]) -> TypeGuard[list[T]]:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def is_blank(value: object) -> bool:
    return value is None or value != value or value == [] or (isinstance(value, str) and value.strip() in ("", "[]"))


def split_cell(row: Record) -> Json:
    return next((value for column, value in row.items() if canonical(column) == "split"), None)


def keyword(typed: object) -> str:
    """A word that was typed in a cell, without its case, and the spaces and stops around it."""
    return unicodedata.normalize("NFKC", str(typed)).casefold().strip(string.whitespace + string.punctuation)


class SplitFilter:
    """Picks one split's rows. A file in which no row names a split is taken whole."""

    def __init__(self, name: str, wanted: str | None) -> None:
        self._name, self._wanted = name, wanted and keyword(wanted)
        self._first_unnamed: str | None = None
        self.seen: set[str] = set()

    def keeps(self, where: str, split: object) -> bool:
        if self._wanted in (None, "all"):
            return True
        own = None if is_blank(split) else keyword(split)
        if own is None:
            self._first_unnamed = self._first_unnamed or where
        elif own not in self.seen:
            self.seen.add(own)
            if self._wanted and own != self._wanted and difflib.get_close_matches(own, [self._wanted], cutoff=0.75):
                warnings.warn(
                    f"{self._name}, {where}: the split {own!r} is not {self._wanted!r}, so its rows are left out.",
                    stacklevel=2,
                )
        if self._first_unnamed and self.seen:
            raise ValueError(
                f"{self._name}, {self._first_unnamed} has no 'split', but others do. Give every row its split."
            )
        return own in (None, self._wanted)

    def require_some(self) -> None:
        """Raise `ValueError` if the user named a split and the rows have none. Call it after the last row."""
        if self._wanted not in (None, "all") and not self.seen and str(self._wanted) not in Path(self._name).name:
            raise ValueError(
                f"{self._name} has no 'split' column, so it has no split {self._wanted!r}. To take all of its rows, "
                "leave split unset."
            )

    @property
    def others(self) -> str:
        """The end of the message that no row was kept, which lists the splits that there are."""
        return f" in the split {self._wanted!r}. Its splits are {sorted(self.seen)}" if self.seen else ""
