"""Decides whether two expressions have the same value. Those with variables are tried at fixed points."""

import random
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import sympy
from sympy import Expr, Rational, Symbol

from .units import read_unit
from .values import Quantity, Relation

_POINTS = 8
_COUNTERS = ("k", "m", "n")  # whole numbers, as in (-1)^n
_PIECEWISE = (sympy.Abs, sympy.floor, sympy.ceiling, sympy.Max, sympy.Min)
_UNDEFINED = (sympy.nan, sympy.zoo, sympy.oo, -sympy.oo)
_MIRRORED = {"<": ">", ">": "<", "≤": "≥", "≥": "≤", "=": "=", "≠": "≠"}
_FACTOR_OF = {"%": Rational(1, 100), "°": sympy.pi / 180}


class Tolerance(NamedTuple):
    """The error that a task allows in a number."""

    relative: float = 0
    absolute: float = 0


EXACT = Tolerance()


def same_quantity(gold: Quantity, answer: Quantity, tolerance: Tolerance = EXACT) -> bool:
    slack = max(tolerance.relative, _rounding(gold, digits=6, places=4), _rounding(answer, digits=6, places=4))
    for value in _in_unit_of(gold, answer):
        is_endless = value.is_number and not answer.decimals and not _terminates(value)
        rounded = _rounding(gold, digits=3, places=1) if is_endless and gold.value.is_Rational else 0
        if same_value(gold.value, _renamed(value, gold.value), Tolerance(max(slack, rounded), tolerance.absolute)):
            return True
    return False


def same_value(gold: Expr, answer: Expr, tolerance: Tolerance = EXACT) -> bool:
    if gold == answer:
        return not gold.has(sympy.nan, sympy.zoo)
    pairs = list(_sampled(gold, answer))
    return bool(pairs) and all(_is_close(*pair, tolerance) for pair in pairs)


def same_relation(gold: Relation, answer: Relation, tolerance: Tolerance = EXACT) -> bool:
    """Whether two relations say the same. Each link may have its terms moved, and be multiplied by a constant."""
    mirrored = Relation(answer.sides[::-1], tuple(_MIRRORED[sign] for sign in reversed(answer.signs)))
    rounding = max(_rounding(side, digits=6, places=4) for side in gold.sides + answer.sides)
    tolerance = Tolerance(max(tolerance.relative, 4 * rounding))
    return len(gold.signs) == len(answer.signs) and any(
        all(_same_link(*links, tolerance) for links in zip(_links(gold), _links(order), strict=True))
        for order in (answer, mirrored)
    )


def rounds_to(exact: Quantity, decimal: Quantity) -> bool:
    """Whether `decimal` is `exact` to within one unit of its last digit."""
    slack = Tolerance(2 * _rounding(decimal, digits=1, places=1))
    return any(same_value(decimal.value, value, slack) for value in _in_unit_of(decimal, exact))


def _in_unit_of(gold: Quantity, answer: Quantity) -> list[Expr]:
    """The values that the answer may stand for. A unit that only one side names is taken as understood."""
    wanted, given = read_unit(gold.unit), read_unit(answer.unit)
    if wanted and given:
        return [answer.value * Rational(given.size / wanted.size)] if wanted.kinds == given.kinds else []
    for sign, factor in _FACTOR_OF.items():
        if (sign in gold.unit) != (sign in answer.unit):
            converted = answer.value * factor if sign in answer.unit else answer.value / factor
            in_radians = any(word.startswith("rad") for word in gold.unit + answer.unit)
            return [converted] if in_radians else [answer.value, converted]
    return [answer.value]


def _rounding(quantity: Quantity, digits: int, places: int) -> float:
    """The relative error of its decimals, counting those with so many significant digits and decimal places."""
    errors = [0.0]
    for decimal in map(Decimal, quantity.decimals):
        _, significant, exponent = decimal.as_tuple()
        if decimal and len(significant) >= digits and -int(exponent) >= places:
            errors.append(float(Decimal("0.5").scaleb(int(exponent)) / decimal))
    return max(errors)


def _terminates(value: Expr) -> bool:
    return bool(value.is_Rational) and pow(10, value.q.bit_length(), value.q) == 0


def _renamed(answer: Expr, gold: Expr) -> Expr:
    """The answer with its arbitrary constant renamed to the gold answer's, as in `x + C` or `2kπ`."""
    missing, extra = gold.free_symbols - answer.free_symbols, answer.free_symbols - gold.free_symbols
    if len(missing) != 1 or len(extra) != 1:
        return answer
    wanted, given = missing.pop(), extra.pop()
    names = {wanted.name, given.name}
    is_period = names <= set(_COUNTERS) and (gold.diff(wanted) / sympy.pi).is_Rational
    is_constant = names <= {"c", "C", "K"} and gold.diff(wanted) == 1 and len(gold.free_symbols) > 1
    return answer.xreplace({given: wanted}) if is_period or is_constant else answer


def _sampled(gold: Expr, answer: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Both values at each point where they are defined. Variables are positive, unless their sign can matter."""
    symbols = sorted(gold.free_symbols | answer.free_symbols, key=str)
    is_piecewise = gold.has(*_PIECEWISE) or answer.has(*_PIECEWISE)
    draw = random.Random(0)
    for index in range((4 * _POINTS if is_piecewise else _POINTS) if symbols else 1):
        point = {symbol: _coordinate(symbol, index, is_piecewise, draw) for symbol in symbols}
        pair = gold.xreplace(point), answer.xreplace(point)
        if not any(value.has(*_UNDEFINED) for value in pair):
            yield pair


def _coordinate(symbol: Symbol, index: int, is_piecewise: bool, draw: random.Random) -> Rational:
    if symbol.name in _COUNTERS:
        return Rational(index + draw.choice([2, 14, 26]) + ord(symbol.name) % 3)
    if is_piecewise:
        return Rational(draw.randint(-999, 999), draw.choice([7, 97, 997]))
    return Rational(draw.randint(11, 299), 101)


def _is_close(gold: Expr, answer: Expr, tolerance: Tolerance) -> bool:
    """Whether two numbers are within the tolerance. A difference that shrinks as precision grows is rounding error."""
    difference = gold - answer
    coarse, fine = (abs(difference.evalf(digits, maxn=2 * digits)) for digits in (40, 120))
    if not fine.is_comparable and not fine.is_Number:
        return False
    allowed = tolerance.absolute + tolerance.relative * abs(gold.evalf(40))
    return bool(fine <= allowed * (1 + 1e-9) or fine < coarse * 1e-20)


def _links(relation: Relation) -> list[tuple[Expr, str]]:
    """Each link as a comparison with zero."""
    pairs = zip(relation.sides, relation.sides[1:], relation.signs, strict=False)
    return [(left.value - right.value, sign) for left, right, sign in pairs]


def _same_link(gold: tuple[Expr, str], answer: tuple[Expr, str], tolerance: Tolerance) -> bool:
    (wanted, sign), (given, given_sign) = gold, answer
    if not wanted.free_symbols or not given.free_symbols:
        return sign == given_sign and wanted != 0 and same_value(wanted, given)
    factor = _constant_ratio(wanted, given, tolerance)
    if sign in "=≠":
        cleared = (sympy.numer(sympy.together(side)) for side in (wanted, given))  # y = 1/x is xy = 1
        return sign == given_sign and (factor or _constant_ratio(next(cleared), next(cleared), tolerance)) is not None
    return factor is not None and given_sign == (sign if factor.is_positive else _MIRRORED[sign])


def _constant_ratio(wanted: Expr, given: Expr, tolerance: Tolerance) -> Expr | None:
    pairs = [pair for pair in _sampled(wanted, given) if pair != (0, 0)]
    if not pairs or any(_is_close(value, sympy.S.Zero, EXACT) for pair in pairs for value in pair):
        return None
    first, *ratios = (left / right for left, right in pairs)
    return first if all(_is_close(first, ratio, tolerance) for ratio in ratios) else None
