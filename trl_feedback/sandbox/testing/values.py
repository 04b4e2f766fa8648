"""Plain data, as JSON that is safe to read from an untrusted process. Everything else crosses as a handle."""

import array
import builtins
import datetime
import itertools
import json
import operator
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import PosixPath
from typing import TypeAlias, cast

from ...records import Json
from .libraries import CARRIERS, carrier_name, split_moment

Container: TypeAlias = dict | list | set | deque | bytearray
Change: TypeAlias = tuple[int, list[Json]]  # a container's number, and its new contents
Packed: TypeAlias = tuple[Json, list[Change], list[int]]  # a value, the changes, and the numbers no longer in use

_SCALARS = {type(None), bool, int, float, str}
_MAPPINGS: tuple[type, ...] = (Counter, OrderedDict, defaultdict, dict)
_MUTABLE: dict[str, type] = {kind.__name__: kind for kind in (*_MAPPINGS, list, set, deque, bytearray)}
# For each immutable type: how to take it apart, and how to put it together.
_IMMUTABLE: dict[type, tuple[Callable[..., list[object]], Callable[..., object]]] = {
    tuple: (list, lambda *items: items),
    frozenset: (list, lambda *items: frozenset(items)),
    bytes: (lambda value: [value.hex()], bytes.fromhex),
    complex: (lambda value: [value.real, value.imag], complex),
    range: (lambda value: [value.start, value.stop, value.step], range),
    slice: (lambda value: [value.start, value.stop, value.step], slice),
    Decimal: (lambda value: [str(value)], Decimal),
    Fraction: (lambda value: [value.numerator, value.denominator], Fraction),
    PosixPath: (lambda value: [str(value)], PosixPath),
    datetime.date: (lambda value: [value.isoformat()], datetime.date.fromisoformat),
    datetime.time: (split_moment, lambda text, zone, fold: _in_zone(datetime.time.fromisoformat(text), zone, fold)),
    datetime.datetime: (
        split_moment,
        lambda text, zone, fold: _in_zone(datetime.datetime.fromisoformat(text), zone, fold),
    ),
    datetime.timezone: (lambda value: list(value.__getinitargs__()), datetime.timezone),
    datetime.timedelta: (lambda value: [value.days, value.seconds, value.microseconds], datetime.timedelta),
}
_BUILDERS = {kind.__name__: build for kind, (_, build) in _IMMUTABLE.items()}
_EXCEPTIONS = [kind for kind in vars(builtins).values() if isinstance(kind, type) and issubclass(kind, Exception)]
CLASSES: dict[str, type] = {
    k.__name__: k for k in (*_SCALARS, *_MUTABLE.values(), *_IMMUTABLE, *_EXCEPTIONS, SystemExit, array.array, object)
}

_COPIERS: dict[type, Callable[..., object]] = {int: int.__int__, float: float.__float__, str: str.__str__}
_SET_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.items()))

# What looking for changes may cost, and does cost, in comparisons of one item.
_FIRST_CREDIT, _CREDIT_PER_MESSAGE = 3_000_000, 500
_COST_OF_A_CONTAINER, _COST_OF_AN_ARRAY, _COST_OF_SENDING = 50, 10_000, 10


def plain_base(value: object) -> type | None:
    """The plain type that `value` extends, such as `tuple` for a named tuple, unless it redefines equality."""
    if isinstance(value, _SET_VIEWS):
        return set
    for kind in (*_COPIERS, *_MUTABLE.values(), tuple, frozenset, bytes):
        if isinstance(value, kind):
            return kind if type(value).__eq__ is kind.__eq__ else None
    return None


def as_plain(value: object) -> object:
    kind = plain_base(value)
    if kind is None:
        raise TypeError(f"{type(value).__name__} is not plain data")
    return _COPIERS.get(kind, dict if kind is defaultdict else kind)(value)


@dataclass(slots=True)
class _Shared:
    """A container that both processes hold, and what it held when they last agreed."""

    value: object
    contents: list[object] | str  # for an array or a table, its encoding

    @property
    def references(self) -> int:
        return sys.getrefcount(self.value)


_UNUSED = _Shared([], []).references


class Codec:
    """Encodes and decodes one side's messages. Containers are numbered, so aliases and changes in place survive.

    A container stays shared until one side drops it, and each message brings the changes to all of them. That takes
    time, so once `_credit` is spent, most messages cover only the containers that are part of the current call.
    """

    def __init__(self, export: Callable[[object], Json], resolve: Callable[..., object], sign: int = 1) -> None:
        self._export, self._resolve = export, resolve
        self._new_numbers = itertools.count(sign, sign)  # the two sides count in opposite directions
        self._shared: dict[int, _Shared] = {}
        self._numbers: dict[int, int] = {}  # by `id`
        self._met: dict[int, None] = {}  # the numbers in the message at hand, outermost first
        self._due: deque[int] = deque()  # those of them that may have changed
        self._credit = _FIRST_CREDIT

    def pack(self, value: object, recent: list[int], is_thorough: bool = False) -> Packed:
        """`value`, the containers that have changed, and those that this side no longer uses.

        `recent` are looked at in any case, and with `is_thorough` all are.
        """
        self._met, self._credit = {}, self._credit + _CREDIT_PER_MESSAGE
        is_thorough |= self._credit > 0
        for number in list(self._shared) if is_thorough else recent:
            self._meet(number)
        data, changes = self.encode(value), []
        while self._due:
            changes += self._change(self._due.popleft(), is_thorough)
        return data, changes, [number for number in self._met if self._release_if_unused(number)]

    def unpack(self, message: Packed) -> tuple[object, list[int]]:
        """The value in the other side's `pack`, and the numbers of its containers."""
        data, changes, released = message
        self._met = {}
        value = self.decode(data)
        for number, items in changes:
            shared = self._shared[number]
            if (name := carrier_name(shared.value)) and (overwrite := CARRIERS[name].overwrite):
                overwrite(shared.value, self._together(name, items))
            else:
                _fill(cast(Container, shared.value), self._decode_all(items))
            shared.contents = self._snapshot(shared.value)
        for number in released:
            del self._numbers[id(self._shared.pop(number).value)]
        return value, list(self._met)

    def encode(self, value: object) -> Json:
        kind = type(value)
        if kind in _SCALARS:
            return cast(Json, value)
        if (number := self._numbers.get(id(value))) is not None:
            self._meet(number)
            return ["again", number]
        name = kind.__name__
        if _MUTABLE.get(name) is kind:
            number, contents = next(self._new_numbers), _contents(cast(Container, value))
            self._share(number, value, contents)
            option = getattr(value, "default_factory" if kind is defaultdict else "maxlen", None)
            return [name, number, self.encode(option), self._encode_all(contents)]
        if kind in _IMMUTABLE:
            return [name, *self._encode_all(_IMMUTABLE[kind][0](value))]
        if type(value) is type and value in CLASSES.values():
            return ["class", value.__name__]
        if carried := carrier_name(value):
            number, parts = next(self._new_numbers), self._apart(value, carried)
            if CARRIERS[carried].overwrite:
                self._share(number, value, json.dumps(parts))
            return [carried, number, parts]
        return self._export(value)

    def decode(self, data: Json) -> object:
        if type(data) in _SCALARS:
            return data
        match data:
            case [str(tag), int(number), option, list(items)] if tag in _MUTABLE:
                container = _MUTABLE[tag]((), self.decode(option)) if tag == "deque" else _MUTABLE[tag]()
                shared = self._share(number, container, [])
                if tag == "defaultdict":
                    container.default_factory = self.decode(option)
                _fill(container, self._decode_all(items))
                shared.contents = _contents(container)
                return container
            case [str(tag), *parts] if tag in _BUILDERS:
                return _BUILDERS[tag](*self._decode_all(parts))
            case ["again", int(number)]:
                self._met[number] = None
                return self._shared[number].value
            case ["class", str(name)]:
                return CLASSES[name]
            case [str(tag), int(number), list(parts)] if tag in CARRIERS:
                value = self._together(tag, parts)
                if CARRIERS[tag].overwrite:
                    self._share(number, value, self._snapshot(value))
                return value
            case [str(tag), int(number), *details]:
                return self._resolve(tag, number, *details)
        raise ValueError("not an encoded value")

    def _share(self, number: int, value: object, contents: list[object] | str) -> _Shared:
        if type(number) is not int or number in self._shared:
            raise ValueError("not a new number")
        shared = self._shared[number] = _Shared(value, contents)
        self._numbers[id(value)], self._met[number] = number, None
        return shared

    def _meet(self, number: int) -> None:
        if number in self._shared and number not in self._met:
            self._met[number] = None
            self._due.append(number)

    def _change(self, number: int, is_thorough: bool) -> list[Change]:
        """The container's number and new contents, if it has changed."""
        shared = self._shared[number]
        before, now = shared.contents, self._snapshot(shared.value)
        shared.contents = now
        if isinstance(now, str):
            self._credit -= is_thorough * (len(now) // 4 + _COST_OF_AN_ARRAY)
            return [] if now == before else [(number, json.loads(now))]
        is_same = len(now) == len(before) and all(map(operator.is_, now, before))
        self._credit -= is_thorough * (len(now) * (1 if is_same else _COST_OF_SENDING) + _COST_OF_A_CONTAINER)
        if not is_same:
            return [(number, self._encode_all(now))]
        if not is_thorough:
            self._encode_all(now)  # meets the containers inside it
        return []

    def _release_if_unused(self, number: int) -> bool:
        is_unused = self._shared[number].references <= _UNUSED
        if is_unused:
            del self._numbers[id(self._shared.pop(number).value)]
        return is_unused

    def _snapshot(self, value: object) -> list[object] | str:
        name = None if type(value).__name__ in _MUTABLE else carrier_name(value)
        return json.dumps(self._apart(value, name)) if name else _contents(cast(Container, value))

    def _apart(self, value: object, name: str) -> list[Json]:
        """Encode a library's value. Its parts are numbered on their own, since they are made afresh each time."""
        return Codec(self._export, self._resolve)._encode_all(CARRIERS[name].split(value))

    def _together(self, name: str, parts: list[Json]) -> object:
        return CARRIERS[name].build(*Codec(self._export, self._resolve)._decode_all(parts))

    def _encode_all(self, items: list[object]) -> list[Json]:
        return cast(list, items) if _SCALARS.issuperset(map(type, items)) else [self.encode(item) for item in items]

    def _decode_all(self, items: list[Json]) -> list[object]:
        return list(items) if _SCALARS.issuperset(map(type, items)) else [self.decode(item) for item in items]


def _contents(container: Container) -> list[object]:
    return list(itertools.chain.from_iterable(container.items()) if isinstance(container, dict) else container)


def _fill(container: Container, items: list) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            container[key] = value
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)


def _in_zone(
    moment: datetime.datetime | datetime.time, zone: datetime.tzinfo | None, fold: int
) -> datetime.datetime | datetime.time:
    return moment.replace(tzinfo=zone, fold=fold)
