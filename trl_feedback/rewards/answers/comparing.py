"""Decides whether an answer equals the gold answer. It never sees the rest of the reply."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from sympy import FiniteSet, Interval, Reals, Set, oo
from sympy.calculus.util import continuous_domain

from ...text.boxes import boxes_in
from .equality import EXACT, Tolerance, same_quantity, same_relation, same_value
from .expressions import Unreadable, variable
from .reading import read
from .regions import as_region, pieces
from .spelling import number_sets, tokens_of
from .values import Forms, Group, Labelled, Phrase, Quantity, Region, Relation, Restricted, Value, symbols_in

T = TypeVar("T")

LONGEST = 2000  # characters of an answer
_MEASUREMENT = re.compile(r"(\w *= *)?-?[\d.,]+( *[ghlms]| +[NJWVAKLFCHT]| *(Ω|Ω|\\Omega))(/\w+)?(\^\{?\d\}?|[²³])?")
_FUNCTION = re.compile(r"\w+(?:\(([a-z])\)|_([kmn]))")


class Reference:
    """A parsed gold answer, with which other answers are compared. Raises `Unreadable` if it has no parse."""

    def __init__(self, gold: str) -> None:
        if boxes := boxes_in(gold):
            gold = boxes[-1].text or ""
        self._readings = [read(gold)] if len(gold) <= LONGEST else []
        if _MEASUREMENT.fullmatch(re.sub(r"\\[,; ]|~", " ", gold.strip("$ "))):
            self._readings.append(read(gold, letters_are_units=True))
        if not self._readings:
            raise Unreadable(gold)
        self._letters = {token for token in tokens_of(gold) if len(token) == 1}
        self._number_sets = number_sets(gold)

    @property
    def parts(self) -> int:
        """How many answers it lists."""
        first = self._readings[0]
        return len(first.items) if isinstance(first, Group) and not first.marks else 1

    def equals(self, answer: str, tolerance: Tolerance = EXACT) -> bool:
        """Whether `answer` can be shown to equal the gold answer."""
        if len(answer) > LONGEST or (self._number_sets and number_sets(answer) - self._number_sets):
            return False
        for gold in self._readings:
            variables = {symbol.name[0] for symbol in symbols_in(gold)}
            with suppress(ValueError, TypeError, ArithmeticError, NotImplementedError, RecursionError):
                given = read(answer, variables | (self._letters & {"e", "i"}), letters_are_units=not variables)
                if _Comparison(tolerance).same(gold, given):
                    return True
        return False


@dataclass(frozen=True)
class _Comparison:
    """The rules by which two parsed answers are equal, within one tolerance."""

    tolerance: Tolerance

    def same(self, gold: Value, answer: Value) -> bool:
        if isinstance(gold, Forms):
            return any(self.same(form, answer) for form in gold.forms)
        if isinstance(answer, Forms):
            return any(self.same(gold, form) for form in answer.forms)
        return self._same_form(gold, answer) or self._same_region(gold, answer)

    def _same_form(self, gold: Value, answer: Value) -> bool:
        match gold, answer:
            case Restricted(), Restricted():
                return self.same(gold.value, answer.value) and self.same(gold.domain, answer.domain)
            case Restricted(), _:
                return _excludes_nothing(gold) and self.same(gold.value, answer)
            case _, Restricted():
                return self.same(gold, answer.value) and _excludes_nothing(answer)
            case Group(), Group() if self._same_group(gold, answer):
                return True
            case _, Group(items, "" | "{}") if not _is_list(gold) and all(self.same(gold, item) for item in items):
                return True  # one answer, said more than once
            case Group((item,), "{}"), _:
                return self.same(item, answer)
            case (Labelled(), _) | (_, Labelled()):
                return self._same_with_label(gold, answer)
            case Quantity(), Quantity():
                return same_quantity(gold, answer, self.tolerance)
            case Relation(), Relation():
                return same_relation(gold, answer, self.tolerance)
            case Quantity(), Group((Quantity(above), Quantity(below)), ":"):
                return same_quantity(gold, Quantity(above / below), self.tolerance)
            case Group((Quantity(above), Quantity(below)), ":"), Quantity() if not _is_a_time(gold):
                return same_quantity(Quantity(above / below), answer, self.tolerance)
            case (Phrase(), _) | (_, Phrase()):
                return _spelled(gold) == _spelled(answer)
        return False

    def _same_with_label(self, gold: Value, answer: Value) -> bool:
        wanted, given = _equation(gold), _equation(answer)
        if wanted and given and same_relation(wanted, given, self.tolerance):
            return True
        if not isinstance(gold, Labelled):
            return isinstance(answer, Labelled) and self.same(gold, answer.value)
        if not isinstance(answer, Labelled):
            return gold.is_name and self.same(gold.value, answer)
        if gold.label != answer.label and (not gold.is_name or not answer.is_name or _conflict(gold, answer)):
            return False
        return self.same(gold.value, _with_argument_of(gold, answer))

    def _same_group(self, gold: Group, answer: Group) -> bool:
        marks = {gold.marks, answer.marks}
        if len(gold.items) != len(answer.items):
            return False
        if ":" in marks:
            return marks == {":"} and self._same_ratio(gold, answer)
        wanted, given = _labels(gold), _labels(answer)
        if wanted and given and set(wanted) == set(given):
            by_label = dict(zip(given, answer.items, strict=True))
            return all(self.same(item, by_label[label]) for label, item in zip(wanted, gold.items, strict=True))
        if marks <= {"", "{}", "and"} and ("{}" in marks or not (wanted or given)):
            return _pair_off(gold.items, answer.items, self.same)
        return self._brackets_agree(marks, len(gold.items)) and all(map(self.same, _ordered(gold), _ordered(answer)))

    def _brackets_agree(self, marks: set[str], length: int) -> bool:
        """Whether two groups' brackets mean the same.

        A pair in square brackets is an interval, unless the task has a tolerance, which is for lists.
        """
        square_is_a_list = length != 2 or self.tolerance != EXACT or "<>" in marks
        return len(marks) == 1 or marks <= {"", "()", "<>", "[]" if square_is_a_list else ""}

    def _same_ratio(self, gold: Group, answer: Group) -> bool:
        if all(map(self.same, gold.items, answer.items)):
            return True
        wanted, given = ([item.value for item in each.items if isinstance(item, Quantity)] for each in (gold, answer))
        if _is_a_time(gold) or not all(term != 0 for term in given):
            return False
        return all(same_value(a / wanted[0], b / given[0]) for a, b in zip(wanted, given, strict=True))

    def _same_region(self, gold: Value, answer: Value) -> bool:
        """Whether both describe the same set of numbers.

        Two lists of pairs are lists of points. Only a sign, a union or an open end says that they are intervals.
        """
        if not _describes_a_region(gold) and not _describes_a_region(answer):
            return False
        wanted, given = as_region(gold), as_region(answer)
        if not wanted or not given or len({wanted.name, given.name} - {None}) > 1:
            return False
        return _pair_off(pieces(wanted.points), pieces(given.points), self._same_piece)

    def _same_piece(self, gold: Set, answer: Set) -> bool:
        if isinstance(gold, Interval) and isinstance(answer, Interval):
            ends = zip(gold.args[:2], answer.args[:2], strict=True)
            return gold.args[2:] == answer.args[2:] and all(self.same(Quantity(a), Quantity(b)) for a, b in ends)
        if isinstance(gold, FiniteSet) and isinstance(answer, FiniteSet):
            return same_value(gold.args[0], answer.args[0], self.tolerance)
        return bool(gold == answer)


def _pair_off(wanted: Sequence[T], given: Sequence[T], same: Callable[[T, T], bool]) -> bool:
    """Whether they are the same in some order."""
    left = list(given)
    for item in wanted:
        partner = next((index for index, other in enumerate(left) if same(item, other)), None)
        if partner is None:
            return False
        del left[partner]
    return not left


def _excludes_nothing(formula: Restricted) -> bool:
    """Whether its condition goes without saying, as `n ≥ 1` does for a sequence, and `x ≠ 0` for `1/x`."""
    name, allowed = formula.domain.name, formula.domain.points
    value = formula.value.value if isinstance(formula.value, Labelled) else formula.value
    if not isinstance(value, Quantity):
        return False
    needed = continuous_domain(value.value, name, Reals)
    return bool((needed & Interval(1, oo) if str(name) == "n" else needed).is_subset(allowed))


def _is_list(value: Value) -> bool:
    return isinstance(value, Group) and value.marks in ("", "{}") and len(value.items) > 1


def _is_a_time(ratio: Value) -> bool:
    """Whether a ratio looks like a time of day, such as 4:30, which does not equal 2:15."""
    match ratio:
        case Group((Quantity(hours), Quantity(minutes, unit)), ":") if hours.is_Integer and minutes.is_Integer:
            return bool(unit) or minutes == 0 or (hours <= 24 and 10 <= minutes < 60 and minutes % 5 == 0)
    return False


def _describes_a_region(value: Value) -> bool:
    if isinstance(value, Group):
        return not value.marks.strip("and") and any(map(_describes_a_region, value.items))
    return isinstance(value, Region | Relation)


def _equation(value: Value) -> Relation | None:
    if isinstance(value, Labelled):
        return value.equation
    return value if isinstance(value, Relation) else None


def _spelled(value: Value) -> object:
    """A value as words, since letters that were read as a product may have been a short word."""
    if isinstance(value, Quantity):
        return (str(value.value).lower(),) if value.value.is_Symbol else value
    return value.words if isinstance(value, Phrase) else value


def _conflict(gold: Labelled, answer: Labelled) -> bool:
    """Whether two labels name different things.

    `x = 5` is not `y = 5`, nor is a minimum a maximum. Other labels may be two names of one thing.
    """
    labels = {gold.label.lower(), answer.label.lower()}
    are_letters = len(labels) == 2 and all(len(label) == 1 for label in labels)
    extremes = {found for label in labels for found in re.findall("min|max|最大|最小|최대|최소|최댓|최솟", label)}
    return are_letters or {found in ("max", "最大", "최대", "최댓") for found in extremes} == {True, False}


def _with_argument_of(gold: Labelled, answer: Labelled) -> Value:
    """The answer's value in the gold answer's variable, so that `f(t) = t^2` equals `f(x) = x^2`."""
    wanted, given = _FUNCTION.fullmatch(gold.label), _FUNCTION.fullmatch(answer.label)
    if not wanted or not given or not isinstance(answer.value, Quantity):
        return answer.value
    renaming = {variable(given[1] or given[2]): variable(wanted[1] or wanted[2])}
    return replace(answer.value, value=answer.value.value.xreplace(renaming))


def _labels(group: Group) -> list[str]:
    """The names or nouns that tell its items apart, if they do. `x_1` and `x_2` only number some roots."""
    labels = []
    for item in group.items:
        if isinstance(item, Labelled):
            labels.append(item.label)
        elif isinstance(item, Quantity) and item.unit:
            labels.append(" ".join(item.unit).lower().removesuffix("s"))
    stems = {label if group.marks else re.sub(r"_\d$", "", label) for label in labels}
    return labels if len(stems) == len(group.items) else []


def _ordered(group: Group) -> tuple[Value, ...]:
    """A group's items, sorted by label if they are coordinates: `y = 2, x = 1` is the point (1, 2)."""
    labels = _labels(group)
    if labels and not group.marks and "".join(sorted(labels)) in "abcdefgh mn pqr uv xyz":
        return tuple(item for _, item in sorted(zip(labels, group.items, strict=True), key=lambda pair: pair[0]))
    return group.items
