"""The kinds of value that an answer is parsed into."""

from dataclasses import dataclass

from sympy import Expr, Set, Symbol


@dataclass(frozen=True)
class Quantity:
    """A number or a formula, with its unit."""

    value: Expr
    unit: tuple[str, ...] = ()  # the words and signs after it
    decimals: tuple[str, ...] = ()  # as they were written, which says how precise they are


@dataclass(frozen=True)
class Relation:
    """An equation or a chain of inequalities."""

    sides: tuple[Quantity, ...]
    signs: tuple[str, ...]


@dataclass(frozen=True)
class Labelled:
    """A value with a label, such as `x = 5` or `Area: 5`. With `a + b = 5`, the label is no name."""

    label: str
    value: "Value"
    is_name: bool = True
    equation: Relation | None = None  # the whole, if it can be rearranged


@dataclass(frozen=True)
class Group:
    """A list, a tuple, an interval, a set, a ratio or a matrix's rows."""

    items: tuple["Value", ...]
    marks: str  # its brackets, such as "(]"; "" for a bare list, ":" for a ratio, "and" for conditions that all hold


@dataclass(frozen=True)
class Region:
    """A set of real numbers."""

    points: Set
    name: Symbol | None = None


@dataclass(frozen=True)
class Phrase:
    """An answer in words, which equals only the same words."""

    words: tuple[str, ...]


@dataclass(frozen=True)
class Restricted:
    """A formula with a condition on its variable, such as `y = 1/x (x ≠ 0)`."""

    value: "Value"
    domain: Region


@dataclass(frozen=True)
class Forms:
    """One answer that was given in several forms, as in `1/3 ≈ 0.33`, or that can be read in several ways."""

    forms: tuple["Value", ...]


Value = Quantity | Relation | Labelled | Group | Region | Phrase | Restricted | Forms


def symbols_in(value: Value) -> set[Symbol]:
    """The variables of an answer. A name that only labels it is not one."""
    match value:
        case Quantity(number):
            return set(number.free_symbols)
        case Relation(parts) | Group(parts) | Forms(parts):
            return {symbol for part in parts for symbol in symbols_in(part)}
        case Labelled(_, inner, is_name, equation):
            return symbols_in(equation if equation and (symbols_in(inner) or not is_name) else inner)
        case Restricted(inner):
            return symbols_in(inner)
        case Region(points):
            return set(points.free_symbols)
    return set()
