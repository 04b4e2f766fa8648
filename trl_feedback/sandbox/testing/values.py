"""Plain data, as JSON that is safe to read from an untrusted process. Everything else crosses as a handle."""

import array
import builtins
import datetime
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from pathlib import PosixPath
from typing import Any, TypeAlias

from .libraries import CARRIERS, Value, carrier_name, split_moment

Wire: TypeAlias = Any  # JSON from the other process, which may be malformed

_SCALARS = {type(None), bool, int, float, str}
_MAPPINGS: tuple[type, ...] = (Counter, OrderedDict, defaultdict, dict)
_MUTABLE: dict[str, Value] = {kind.__name__: kind for kind in (*_MAPPINGS, list, set, deque, bytearray)}
# For each immutable type: how to take it apart, and how to put it together.
_IMMUTABLE: dict[type, tuple[Callable[[Value], Value], Callable[..., Value]]] = {
    tuple: (list, lambda *items: items),
    frozenset: (list, lambda *items: frozenset(items)),
    bytes: (lambda value: [value.hex()], bytes.fromhex),
    complex: (lambda value: [value.real, value.imag], complex),
    range: (lambda value: [value.start, value.stop, value.step], range),
    slice: (lambda value: [value.start, value.stop, value.step], slice),
    Decimal: (lambda value: [str(value)], Decimal),
    Fraction: (lambda value: [value.numerator, value.denominator], Fraction),
    PosixPath: (lambda value: [str(value)], PosixPath),
    array.array: (lambda value: [value.typecode, value.tolist()], array.array),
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
    k.__name__: k for k in (*_SCALARS, *_MUTABLE.values(), *_IMMUTABLE, *_EXCEPTIONS, SystemExit, object)
}

_COPIERS: dict[type, Callable[[Value], Value]] = {int: int.__int__, float: float.__float__, str: str.__str__}
_SET_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.items()))


def plain_base(value: Value) -> type | None:
    """The plain type that `value` extends, such as `tuple` for a named tuple, unless it redefines equality."""
    if isinstance(value, _SET_VIEWS):
        return set
    for kind in (*_COPIERS, *_MUTABLE.values(), tuple, frozenset, bytes):
        if isinstance(value, kind):
            return kind if type(value).__eq__ is kind.__eq__ else None
    return None


def as_plain(value: Value) -> Value:
    kind = plain_base(value)
    if kind is None:
        raise TypeError(f"{type(value).__name__} is not plain data")
    return dict(value) if kind is defaultdict else _COPIERS.get(kind, kind)(value)


class Codec:
    """Encodes and decodes one call and its reply. Containers are numbered, so aliases and changes in place survive."""

    def __init__(self, export: Callable[[Value], list[Value]], resolve: Callable[..., Value]) -> None:
        self._export, self._resolve = export, resolve
        self._containers: list[Value] = []
        self._numbers: dict[int, int] = {}
        self._received: list[tuple[Value, list[Value]]] = []
        self._received_whole: list[tuple[Value, Wire]] = []  # arrays and tables, and what they held

    def encode(self, value: Value) -> Wire:
        kind: Value = type(value)
        if kind in _SCALARS:
            return value
        name = type(value).__name__
        if _MUTABLE.get(name) is kind:
            if id(value) in self._numbers:
                return ["again", self._numbers[id(value)]]
            self._number(value)
            option = value.default_factory if kind is defaultdict else getattr(value, "maxlen", None)
            return [name, self.encode(option), self._encode_all(_contents(value))]
        if kind in _IMMUTABLE:
            return [name, *self._encode_all(_IMMUTABLE[kind][0](value))]
        if kind is type and value in CLASSES.values():
            return ["class", value.__name__]
        if carried := carrier_name(value):
            return self._encode_carried(value, carried)
        return self._export(value)

    def _encode_carried(self, value: Value, name: str) -> Wire:
        if CARRIERS[name].overwrite:
            if id(value) in self._numbers:
                return ["again", self._numbers[id(value)]]
            encoded = self._apart(value, name)
            self._number(value)
            return encoded
        return self._apart(value, name)

    def _apart(self, value: Value, name: str) -> Wire:
        """The parts are numbered on their own, since they are made afresh each time."""
        return [name, *Codec(self._export, self._resolve)._encode_all(CARRIERS[name].split(value))]

    def _together(self, name: str, parts: list[Wire]) -> Value:
        return CARRIERS[name].build(*Codec(self._export, self._resolve)._decode_all(parts))

    def decode(self, data: Wire) -> Value:
        if type(data) in _SCALARS:
            return data
        tag, *parts = data
        if tag in _MUTABLE:
            option = self.decode(parts[0]) if tag == "deque" else None
            container: Value = deque(maxlen=option) if tag == "deque" else _MUTABLE[tag]()
            self._number(container)
            if tag == "defaultdict":
                container.default_factory = self.decode(parts[0])
            _fill(container, self._decode_all(parts[1]))
            self._received.append((container, _contents(container)))
            return container
        if tag in _BUILDERS:
            return _BUILDERS[tag](*self._decode_all(parts))
        if tag == "again":
            return self._containers[parts[0]]
        if tag == "class":
            return CLASSES[parts[0]]
        if tag in CARRIERS:
            value = self._together(tag, parts)
            if CARRIERS[tag].overwrite:
                self._number(value)
                self._received_whole.append((value, data))
            return value
        return self._resolve(tag, *parts)

    def changes(self) -> list[Wire]:
        """The new contents of each container that was received and has since been changed."""
        changes = []
        for container, before in self._received:
            if list(map(id, now := _contents(container))) != list(map(id, before)):
                changes.append([self._numbers[id(container)], self._encode_all(now)])
        for value, before in self._received_whole:
            if (now := self._apart(value, before[0])) != before:
                changes.append([self._numbers[id(value)], now[1:]])
        return changes

    def apply(self, changes: list[Wire]) -> None:
        for number, items in changes:
            target = self._containers[number]
            if (name := carrier_name(target)) and (overwrite := CARRIERS[name].overwrite):
                overwrite(target, self._together(name, items))
            else:
                _fill(target, self._decode_all(items))

    def _number(self, container: Value) -> None:
        self._numbers[id(container)] = len(self._containers)
        self._containers.append(container)

    def _encode_all(self, items: list[Value]) -> list[Wire]:
        return items if _SCALARS.issuperset(map(type, items)) else [self.encode(item) for item in items]

    def _decode_all(self, items: list[Value]) -> list[Value]:
        return items if _SCALARS.issuperset(map(type, items)) else [self.decode(item) for item in items]


def _contents(container: Value) -> list[Value]:
    return [part for item in container.items() for part in item] if isinstance(container, dict) else list(container)


def _fill(container: Value, items: list[Value]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            container[key] = value
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)


def _in_zone(moment: datetime.datetime | datetime.time, zone: datetime.tzinfo | None, fold: int) -> Value:
    return moment.replace(tzinfo=zone, fold=fold)
