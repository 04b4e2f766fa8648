"""Reads an answer's structure: lists, labels, relations, sets, tuples and units, down to single expressions."""
# ruff: noqa: RUF001

import itertools
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

import sympy

from . import units, words
from .equality import rounds_to, same_quantity
from .expressions import Unreadable, expression, has_function, is_letter, is_number, variable
from .regions import REALS, as_region
from .spelling import Tokens, tokens_of, word_in
from .values import Forms, Group, Labelled, Phrase, Quantity, Region, Relation, Restricted, Value, symbols_in

_OPENING = {"(", "[", "{", r"\{", r"\begin{matrix}"}
_CLOSING = {")", "]", "}", r"\}", r"\end{matrix}"}
_SEPARATORS = {",", ";", "⏎", "«or»", "«and»"}
_SIGNS = {"=", "≈", "<", ">", "≤", "≥", "≠"}
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\d)")
_INEQUALITY = r"(?!\\forall)[^(),«]*[<>≤≥≠][^(),]*"
_RESTRICTED = re.compile(
    rf"(?P<formula>[^<>≤≥≠]+?)(?: ,)? (?:\( (?:«for» )?(?P<enclosed>{_INEQUALITY}) \)"
    rf"|(?:,|«(?:for|where|when|with|if)»(?: «all»)?|\\forall) (?P<bare>{_INEQUALITY}))"
)
_NAMED_SETS = {
    r"\mathbbR": REALS,
    "all real numbers": REALS,
    "all reals": REALS,
    "∅": sympy.EmptySet,
    "empty set": sympy.EmptySet,
    "no solution": sympy.EmptySet,
    "no solutions": sympy.EmptySet,
    r"\mathbbZ": sympy.Integers,
    r"\mathbbN": sympy.Naturals,
    r"\mathbbQ": sympy.Rationals,
    r"\mathbbC": sympy.Complexes,
}
_OPERATIONS = {"∪": sympy.Union, "∩": sympy.Intersection, "∖": sympy.Complement}


def read(text: str, variables: Collection[str] = (), letters_are_units: bool = False) -> Value:
    """Parse an answer, or raise `Unreadable`. `100,200` is read both as one number and as two."""
    spellings = [_THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)]
    if spellings[0] != text and not re.search(r",0\d\d", text):
        spellings.append(text)
    forms = []
    for spelling in spellings:
        with suppress(ValueError, TypeError, ArithmeticError, RecursionError):
            forms.append(_Reader(letters_are_units).list(tokens_of(spelling, variables)))
    with suppress(ValueError, TypeError, ArithmeticError, RecursionError):
        forms.append(_Reader(letters_are_units=False).restricted(tokens_of(text, variables)))
    if not forms:
        raise Unreadable(text)
    return _one_of(forms)


@dataclass(frozen=True)
class _Reader:
    """Parses an answer's tokens into a `Value`, from the outermost list inwards."""

    letters_are_units: bool  # such as the `m` of `5 m`

    def list(self, tokens: Tokens) -> Value:
        items, separators = self._items(tokens)
        if len(items) == 1:
            return items[0]
        are_conditions = all(isinstance(item, Relation | Region) for item in items)
        return Group(items, "and" if are_conditions and "«and»" in separators else "")

    def restricted(self, tokens: Tokens) -> Restricted:
        match = _RESTRICTED.fullmatch(" ".join(tokens))
        if not match:
            raise Unreadable("no condition")
        value = self._item(tuple(match["formula"].split()))
        domain = as_region(self.list(tuple((match["enclosed"] or match["bare"]).split())))
        if not domain or domain.name not in symbols_in(value):
            raise Unreadable("no condition on its variable")
        return Restricted(value, domain)

    def _items(self, tokens: Tokens) -> tuple[tuple[Value, ...], Tokens]:
        parts, separators = _split(tokens, _SEPARATORS)
        items = tuple(self._item(signed) for part in parts if part for signed in _with_each_sign(part))
        if not items:
            raise Unreadable("nothing")
        return items, separators

    def _item(self, tokens: Tokens) -> Value:
        """Parse one item of a list. One that has words in it and is no formula can only equal the same words."""
        if not tokens:
            raise Unreadable("nothing")
        said = tuple(word for word in map(_lower, tokens) if word not in words.FILLERS) or tuple(map(_lower, tokens))
        if (named := _NAMED_SETS.get(" ".join(said), _NAMED_SETS.get(tokens[0] * len(tokens)))) is not None:
            return Region(named)
        if len(said) == 1 and said[0] in words.NUMBERS:
            return Quantity(sympy.Integer(words.NUMBERS.index(said[0])))
        try:
            return self._labelled(tokens)
        except Unreadable:
            if not any(map(_is_word, tokens)):
                raise
            return Phrase(said)

    def _labelled(self, tokens: Tokens) -> Value:
        lead = tuple(itertools.takewhile(lambda token: _is_word(token) or token in (":", "'", "«a»"), tokens))
        rest = tokens[len(lead) :]
        parts, _ = _split(tokens, {":"})
        if len(parts) == 2 and any(map(word_in, parts[0])) and not is_number(parts[0][0]):
            lead, rest = parts
        if not lead or not rest or rest[0] in _SIGNS - {"=", "≈"}:
            return self._statement(tokens)
        _refuse_changes(lead)
        label = " ".join(word for word in map(_lower, lead) if word not in words.FILLERS and word != ":")
        value = self._statement(rest[1:] if rest[0] in _SIGNS else rest)
        return Labelled(label, value) if label and not isinstance(value, Labelled) else value

    def _statement(self, tokens: Tokens) -> Value:
        sides, signs = _split(tokens, _SIGNS | {"∈"})
        if not signs:
            return self._term(tokens)
        if signs == ("∈",):
            return self._member(*sides)
        if set(signs) <= {"=", "≈"}:
            return self._equation(sides, signs)
        if {"∈", "≈"}.intersection(signs):
            raise Unreadable("a chain of mixed signs")
        return Relation(tuple(map(self._quantity, sides)), signs)

    def _member(self, name: Tokens, container: Tokens) -> Value:
        value = self._item(container)
        if isinstance(value, Group) and value.marks == "{}":
            return Labelled("".join(name), value)
        return Region(_points(value), variable("".join(name)))

    def _equation(self, sides: tuple[Tokens, ...], signs: Tokens) -> Value:
        """Parse a chain of equalities.

        Names come first. The sides after them are forms of one value, and so must agree.
        """
        first, *others = sides
        values = [self._term(side) for side in others]
        try:
            left = _Reader(letters_are_units=False)._term(first)
        except Unreadable:  # such as `P(A | B)`
            if any(map(is_number, first[:1])) or not first:
                raise
            _refuse_changes(first)
            return Labelled("".join(first).lstrip("\\"), _agreed(values, signs[1:]))
        if not symbols_in(left) and first not in (("e",), ("i",)):
            if isinstance(values[-1], Quantity) and symbols_in(values[-1]) and len(sides) == 2:
                return self._equation(sides[::-1], signs)
            return _agreed([left, *values], signs)
        names = [left, *itertools.takewhile(_is_name, values[:-1])]
        value = _agreed(values[len(names) - 1 :], signs[len(names) :])
        labelled = [_with_label(name, value) for name in names]
        return labelled[0] if len(names) == 1 else Forms((labelled[0], Group(tuple(labelled), "")))

    def _term(self, tokens: Tokens) -> Value:
        if not tokens:
            raise Unreadable("nothing")
        if region := self._set_operation(tokens):
            return region
        terms, _ = _split(tokens, {":"})
        if len(terms) > 1:
            return Group(tuple(map(self._quantity, terms)), ":")
        bare, unit = self._without_unit(tokens)
        if _is_enclosed(bare) and (group := self._enclosed(bare)):
            return group if not unit else _in_unit(group, unit)
        return self._scaled_matrix(tokens) or self._quantity(tokens)

    def _set_operation(self, tokens: Tokens) -> Region | None:
        spelled = list(tokens)
        for index, pair in enumerate(itertools.pairwise(tokens)):
            if pair in (("-", r"\{"), ("\\", r"\{")) and index:
                spelled[index] = "∖"
            elif pair[0] == "U" and index and pair[1] in "([":
                spelled[index] = "∪"
        operands, operators = _split(tuple(spelled), _OPERATIONS.keys())
        if not operators:
            return None
        points, *others = (REALS if each == ("R",) else _points(self._item(each)) for each in operands if each)
        for operator, other in zip(operators, others, strict=True):
            points = _OPERATIONS[operator](points, other)
        return Region(points)

    def _enclosed(self, tokens: Tokens) -> Value | None:
        opening, inside, closing = tokens[0], tokens[1:-1], tokens[-1]
        if opening == r"\begin{matrix}":
            rows = [_split(row, {"&"})[0] for row in _split(inside, {"⏎"})[0] if row]
            if len(rows) == 1 or all(len(row) == 1 for row in rows):
                return Group(tuple(self._quantity(cell) for row in rows for cell in row), "<>")
            return Group(tuple(Group(tuple(map(self._quantity, row)), "<>") for row in rows), "<>")
        has_several = bool(_split(inside, _SEPARATORS)[1])
        if opening == r"\{" or (opening == "{" and (has_several or _split(inside, _SIGNS)[1])):
            return self._set(inside)
        if not has_several:
            return self._enclosed(inside) if _is_enclosed(inside) else None
        return Group(tuple(map(self._item, _split(inside, {",", ";"})[0])), opening + closing)

    def _set(self, inside: Tokens) -> Value:
        if not inside:
            return Region(sympy.EmptySet)
        (head, *_), bars = _split(inside, {"|", ":"})
        if not bars or not head or not is_letter(head[0]) or head[1:] not in ((), ("∈", r"\mathbbR"), ("∈", "R")):
            items = self._items(inside)[0]
            return items[0] if len(items) == 1 and isinstance(items[0], Relation) else Group(items, "{}")
        condition = self.list(inside[len(head) + 1 :])
        region = as_region(condition)
        return Region(region.points) if region else condition

    def _scaled_matrix(self, tokens: Tokens) -> Value | None:
        if r"\begin{matrix}" not in tokens[1:]:
            return None
        start = tokens.index(r"\begin{matrix}")
        factor = expression((*tokens[:start], "(", "1", ")"))
        return _scaled(self._term(tokens[start:]), factor) if start else None

    def _quantity(self, tokens: Tokens) -> Quantity:
        bare, unit = self._without_unit(tokens)
        value = expression(bare)
        while unit and (scale := words.SCALES.get(unit[0].lower().removesuffix("s"))):
            value, unit = value * scale, unit[1:]
        counts_a_power = any(word in units.NAMES or word.startswith("unit") for word in unit)
        _refuse_changes(tuple(f"«{word}»" for word in unit if not (counts_a_power and word in ("squared", "cubed"))))
        decimals = tuple(token for token in bare if is_number(token) and "." in token[:-1])
        return Quantity(value, unit, () if r"\overline" in bare else decimals)

    def _without_unit(self, tokens: Tokens) -> tuple[Tokens, tuple[str, ...]]:
        """Split off the unit, which is the longest ending that consists of words, with powers and slashes."""
        if base := re.fullmatch(r"(\d+) _ (?:\{ )?«?(\w+)»?(?: \})?", " ".join(tokens)):
            return (base[1],), (f"_{words.NUMBERS.index(base[2]) if base[2] in words.NUMBERS else base[2]}",)
        for start in range(1, len(tokens)):
            if tokens[start - 1] not in ("_", "^", "/", "*", "+", "-") and (unit := self._unit(tokens, start)):
                return tokens[:start], unit
        return tokens, ()

    def _unit(self, tokens: Tokens, start: int) -> tuple[str, ...]:
        is_sign = tokens[start] in "°%" and tokens.count(tokens[start]) == 1 and not has_function(tokens)
        if not is_sign and not self._unit_word(tokens[start]):
            return ()
        ending = " ".join(self._unit_word(token) or token for token in tokens[start:])
        ending = re.sub(r"(?<=») \^ (?:\{ (- )?(\d) \}|(- )?(\d))", _power, ending.replace("° C", "° «C»"))
        ending = ending.replace("° F", "° «F»").replace("» a «", "» «per» «")
        if not re.fullmatch(r"[°%]?(?: ?(?:«[^»]+»|\^-?\d|[/*'-](?= [«°])|°))*", ending):
            return ()
        return tuple(word_in(part) or part for part in ending.split())

    def _unit_word(self, token: str) -> str | None:
        if word_in(token):
            return token
        letter = "Ω" if token == r"\Omega" else token
        return f"«{letter}»" if self.letters_are_units and letter in units.NAMES else None


def _power(match: re.Match[str]) -> str:
    return " ^" + "".join(part.strip() for part in match.groups() if part)


def _split(tokens: Tokens, separators: Collection[str]) -> tuple[tuple[Tokens, ...], Tokens]:
    """The parts between those separators that are outside all brackets, and the separators."""
    places, depth = [], 0
    for index, token in enumerate(tokens):
        depth += (token in _OPENING) - (token in _CLOSING)
        if depth == 0 and token in separators:
            places.append(index)
    bounds = itertools.pairwise([-1, *places, len(tokens)])
    return tuple(tokens[start + 1 : end] for start, end in bounds), tuple(tokens[place] for place in places)


def _is_enclosed(tokens: Tokens) -> bool:
    depths = list(itertools.accumulate((token in _OPENING) - (token in _CLOSING) for token in tokens))
    return len(tokens) > 1 and depths[-1] == 0 and min(depths[:-1]) > 0


def _with_each_sign(tokens: Tokens) -> list[Tokens]:
    """The versions of an answer that its `±` signs stand for.

    Each `±` is chosen freely, unless a `∓` ties them together. Those in a set are left for its members.
    """
    places = [index for index, token in enumerate(tokens) if token in "±∓"]
    if not places or r"\{" in tokens or len(places) > 4:
        return [tokens]
    choices = list(itertools.product((0, 1), repeat=len(places)))
    if "∓" in tokens:
        choices = [choices[0], choices[-1]]
    versions = []
    for choice in choices:
        signs = {
            place: ("+-" if tokens[place] == "±" else "-+")[pick] for place, pick in zip(places, choice, strict=True)
        }
        versions.append(tuple(signs.get(index, token) for index, token in enumerate(tokens)))
    return versions


def _is_word(token: str) -> bool:
    word = word_in(token) or ""
    return len(word) > 1 or bool(re.match(words.CJK, word))


def _lower(token: str) -> str:
    return (word_in(token) or token).lower()


def _refuse_changes(tokens: Tokens) -> None:
    said = {_lower(token) for token in tokens if _is_word(token)}
    if changes := said & {*words.CHANGE_THE_VALUE, *words.SCALES, *words.NUMBERS[2:]}:
        raise Unreadable(changes.pop())


def _is_name(value: Value) -> bool:
    if isinstance(value, Group):
        return all(map(_is_name, value.items))
    return isinstance(value, Quantity) and value.value.is_Symbol


def _with_label(left: Value, value: Value) -> Value:
    if isinstance(left, Group) and isinstance(value, Group) and len(left.items) == len(value.items):
        return replace(value, items=tuple(map(_with_label, left.items, value.items)))
    if not isinstance(left, Quantity):
        return Labelled("", value)
    right = value.forms[0] if isinstance(value, Forms) else value
    equation = Relation((left, right), ("=",)) if isinstance(right, Quantity) else None
    unknowns = symbols_in(left)
    is_unsolved = len(unknowns) == 1 and left.value.is_polynomial() and (left.value.is_Add or left.value.is_Mul)
    if equation and (is_unsolved or unknowns & symbols_in(value)):
        return equation
    return Labelled(str(left.value), value, _is_name(left) or not unknowns, equation)


def _agreed(values: list[Value], signs: Tokens) -> Value:
    """The sides of an equation as forms of one answer, such as `\\sqrt{2} ≈ 1.41`. `4 = 6` is unreadable."""
    for (left, right), sign in zip(itertools.pairwise(values), signs, strict=True):
        if not isinstance(left, Quantity) or not isinstance(right, Quantity):
            raise Unreadable("a chain of more than numbers")
        is_near = sign == "≈" and right.value.is_Integer and abs(left.value - right.value) <= sympy.S.Half
        if not (same_quantity(left, right) or rounds_to(left, right) or is_near):
            raise Unreadable("a false equation")
    return _one_of(values)


def _one_of(forms: list[Value]) -> Value:
    return forms[0] if len(forms) == 1 else Forms(tuple(forms))


def _points(value: Value) -> sympy.Set:
    if region := as_region(value):
        return region.points
    raise Unreadable("not a set of numbers")


def _in_unit(value: Value, unit: tuple[str, ...]) -> Value:
    _refuse_changes(tuple(f"«{word}»" for word in unit))
    if isinstance(value, Group):
        return replace(value, items=tuple(_in_unit(item, unit) for item in value.items))
    return replace(value, unit=unit) if isinstance(value, Quantity) else value


def _scaled(value: Value, factor: sympy.Expr) -> Value:
    if isinstance(value, Group):
        return replace(value, items=tuple(_scaled(item, factor) for item in value.items))
    return replace(value, value=value.value * factor) if isinstance(value, Quantity) else value
