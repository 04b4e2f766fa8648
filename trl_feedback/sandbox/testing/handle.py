"""Stands in for an object that lives in the other process."""

import operator
import types
from collections.abc import Callable
from typing import TYPE_CHECKING

from .libraries import Value

if TYPE_CHECKING:
    from .peer import Peer

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_DIFFERENCES = ("sub", "xor")
_ARITHMETIC = ("add", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or")
_TEXT_TESTS = ("startswith", "endswith")  # their argument is the expected value
_KINDS = {"generator": types.GeneratorType, "async_generator": types.AsyncGeneratorType}
BINARY = {name: getattr(operator, f"__{name}__") for name in (*_COMPARISONS, *_DIFFERENCES, *_ARITHMETIC)}
FORWARDED: dict[str, Callable[..., Value]] = {
    **{f.__name__: f for f in (abs, bool, float, format, hash, int, iter, len, next, repr, reversed, round, str)},
    **{name: getattr(operator, name) for name in ("neg", "pos", "invert", "index", "getitem", "setitem", "delitem")},
    "enter": lambda target: target.__enter__(),
}


class Handle:
    """In the test process, a handle never takes the solution's word for how it compares with a plain value.

    The plain side of a comparison or a difference is the expected value, so it is not sent at all.
    """

    __slots__ = ("_base", "_label", "_number", "_peer", "_used")
    _peer: "Peer"
    _number: int
    _base: type | None  # the plain type that the object extends
    _label: str
    _used: bool  # whether the tests have reached for one of its attributes

    def __init__(self, peer: "Peer", number: int, base: type | None, label: str) -> None:
        for name, value in {"_peer": peer, "_number": number, "_base": base, "_label": label, "_used": False}.items():
            object.__setattr__(self, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._base or _KINDS.get(self._label, Handle)

    def __getattr__(self, name: str) -> Value:
        if name.startswith("__") and name not in ("__name__", "__doc__", "__dict__", "__wrapped__"):
            raise AttributeError(name)
        if name == "__dict__" and not self._peer.wary:
            return {}
        if self._peer.wary and name in _TEXT_TESTS and self._base is not str:
            raise AttributeError(f"{self._label} is not a string")
        value = self._peer.ask("getattr", self, name)
        object.__setattr__(self, "_used", True)
        return value

    def __setattr__(self, name: str, value: Value) -> None:
        self._peer.ask("setattr", self, name, value)

    def __call__(self, *args: Value, **kwargs: Value) -> Value:
        return self._peer.call(self, args, kwargs)

    def __contains__(self, item: Value) -> bool:
        if self._base:
            return item in self._plain()
        if self._used or not self._peer.wary:  # a structure that the tests built, such as a trie, not a bare result
            return bool(self._peer.ask("contains", self, item))
        return any(element == item for element in self._peer.ask("iter", self))

    def __instancecheck__(self, instance: Value) -> bool:
        return type(instance) is Handle and bool(self._peer.ask("isinstance", instance, self))

    def __subclasscheck__(self, subclass: Value) -> bool:
        return type(subclass) is Handle and bool(self._peer.ask("issubclass", subclass, self))

    def __aiter__(self) -> Value:
        return self._peer.ask("aiter", self)

    async def __anext__(self) -> Value:
        return await self._peer.awaited(self._peer.ask("begin_anext", self))

    async def __aenter__(self) -> Value:
        return await self._peer.awaited(self._peer.ask("begin_aenter", self))

    async def __aexit__(self, kind: Value, error: Value, traceback: Value) -> None:
        await self._peer.awaited(self._peer.ask("begin_aexit", self))

    def __exit__(self, kind: Value, error: Value, traceback: Value) -> None:
        self._peer.ask("exit", self)  # the result is ignored, or it could swallow a failed assertion

    def __copy__(self) -> Value:
        return self._peer.ask("copy", self)

    def __deepcopy__(self, memo: Value) -> Value:
        return self._peer.ask("deepcopy", self)

    def _plain(self) -> Value:
        value = self._peer.ask("plain", self)
        if type(value) is Handle:
            raise TypeError(f"{self._label} is not plain data")
        return value

    def _operate(self, name: str, other: Value, reflected: bool) -> Value:
        def ordered(mine: Value) -> tuple[Value, Value]:
            return (other, mine) if reflected else (mine, other)

        if type(other) is Handle or not self._peer.wary:
            return self._peer.ask(name, *ordered(self))
        if self._base:
            return BINARY[name](*ordered(self._plain()))
        if name not in _ARITHMETIC:
            self._peer.compared = self
            return NotImplemented
        result = self._peer.ask(name, *ordered(self))
        return result if type(result) is Handle and not result._base else NotImplemented


def type_of(value: Value) -> Value:
    """What the tests' `type(value)` is compiled to. The solution cannot claim a plain type for one of its objects."""
    if type(value) is not Handle:
        return type(value)
    kind = value._peer.ask("type", value)
    return kind if type(kind) is Handle else Handle


def class_of(value: Value) -> Value:
    """What the tests' `value.__class__` is compiled to."""
    return type_of(value) if type(value) is Handle else value.__class__


def _define_methods() -> None:
    def forward(name: str) -> Callable[..., Value]:
        return lambda self, *args: self._peer.ask(name, self, *args)

    def operate(name: str, reflected: bool) -> Callable[..., Value]:
        return lambda self, other: self._operate(name, other, reflected)

    Handle.__doc__ = property(lambda self: self.__getattr__("__doc__"))  # type: ignore[assignment]
    for name in FORWARDED:
        setattr(Handle, f"__{name}__", forward(name))
    for name in BINARY:
        setattr(Handle, f"__{name}__", operate(name, False))
        if name not in _COMPARISONS:
            setattr(Handle, f"__r{name}__", operate(name, True))


_define_methods()
