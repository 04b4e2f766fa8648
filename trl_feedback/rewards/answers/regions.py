"""The set of real numbers that an interval, an inequality or a list of them describes."""

import sympy
from sympy import FiniteSet, Interval, Set, Symbol, oo

from .values import Group, Labelled, Quantity, Region, Relation, Value

REALS = Interval(-oo, oo)


def as_region(value: Value) -> Region | None:
    match value:
        case Region():
            return value
        case Group((Quantity(start), Quantity(end)), "()" | "[]" | "(]" | "[)" as marks):
            if start.is_extended_real is False or end.is_extended_real is False:
                return None
            interval = Interval(start, end, marks[0] == "(", marks[1] == ")")
            return None if interval is sympy.EmptySet else Region(interval)
        case Group(items, "{}") if all(isinstance(item, Quantity) for item in items):
            return Region(FiniteSet(*(item.value for item in items if isinstance(item, Quantity))))
        case Group(items, "" | "and"):
            return _combined(items, all_hold=value.marks == "and")
        case Labelled(_, Quantity(point), True, Relation((Quantity(Symbol() as name), _))):
            return Region(FiniteSet(point), name)
        case Labelled(_, Group() | Region() as inner):
            return as_region(inner)
        case Relation():
            return _solutions(value)
    return None


def pieces(points: Set) -> tuple[Set, ...]:
    """The intervals and single points that make up a set."""
    if isinstance(points, FiniteSet):
        return tuple(map(FiniteSet, points.args))
    if isinstance(points, sympy.Union):
        return tuple(piece for part in points.args for piece in pieces(part))
    return (points,)


def _combined(items: tuple[Value, ...], all_hold: bool) -> Region | None:
    """The union of the items' regions, or their intersection if all must hold.

    People also write "and" between pieces that have nothing in common, and a comma before an exception.
    """
    regions = [region for region in map(as_region, items) if region]
    names = {region.name for region in regions} - {None}
    if len(regions) < len(items) or len(names) > 1:
        return None
    sets, name = [region.points for region in regions], next(iter(names), None)
    has_exception = any(isinstance(item, Relation) and item.signs == ("≠",) for item in items)
    common = sympy.Intersection(*sets)
    if (all_hold or has_exception) and common is not sympy.EmptySet:
        return Region(common, name)
    return Region(sympy.Union(*sets), name)


def _solutions(relation: Relation) -> Region | None:
    """The solutions of a relation in which the variable already stands alone, between its bounds."""
    sides = [side.value for side in relation.sides]
    alone = [index for index, side in enumerate(sides) if isinstance(side, Symbol)]
    place = 1 if len(sides) == 3 else next(iter(alone), None)
    if place not in alone or len(sides) > 3:
        return None
    name, points = sides[place], REALS
    for index, sign in enumerate(relation.signs):
        bound = sides[index] if index < place else sides[index + 1]
        if bound.has(name) or bound.is_extended_real is False:
            return None
        if sign == "≠":
            points -= FiniteSet(bound)
        elif sign == "=" or not isinstance(points, Interval):
            return None
        elif (sign in "<≤") == (index < place):
            points = Interval(bound, points.end, sign in "<>", points.right_open)
        else:
            points = Interval(points.start, bound, points.left_open, sign in "<>")
    return None if points is sympy.EmptySet else Region(points, name)
