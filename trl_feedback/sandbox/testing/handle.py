"""Stands in for an object that lives in the other process."""

import operator
import types
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Literal, cast

from .errors import split_error

if TYPE_CHECKING:
    from .peer import Peer

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_DIFFERENCES = ("sub", "xor")
_ARITHMETIC = ("add", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or")
_IN_PLACE = tuple(f"i{name}" for name in (*_DIFFERENCES, *_ARITHMETIC))
_MEASURES = ("abs", "bool", "float", "int", "round")
_TEXT_TESTS = ("startswith", "endswith")  # their argument is the expected value
_KINDS = {"generator": types.GeneratorType, "async_generator": types.AsyncGeneratorType}
BINARY = {name: getattr(operator, f"__{name}__") for name in (*_COMPARISONS, *_DIFFERENCES, *_ARITHMETIC, *_IN_PLACE)}
FORWARDED: dict[str, Callable[..., object]] = {
    **{f.__name__: f for f in (abs, bool, float, format, hash, int, iter, len, next, repr, reversed, round, str)},
    **{name: getattr(operator, name) for name in ("neg", "pos", "invert", "index", "getitem", "setitem", "delitem")},
    "delattr": delattr,
    "enter": lambda target: target.__enter__(),
}


class Handle:
    """A proxy for an object in the other process.

    In the test process, a handle never takes the solution's word for how it compares with a plain value.

    The plain side of a comparison or a difference is the expected value, so it is not sent at all. Only an
    object that the tests made from a class, as in `Vector(1, 2) - 3`, takes part in any arithmetic.
    """

    __slots__ = ("_base", "_label", "_number", "_peer", "_role", "_used")
    _peer: "Peer"
    _number: int
    _base: type | None  # the plain type that the object extends
    _label: str
    _role: Literal["", "class", "instance", "difference"]  # as far as the tests show it
    _used: bool  # whether the tests have reached for one of its attributes

    def __init__(self, peer: "Peer", number: int, base: type | None, label: str) -> None:
        fields = {"_peer": peer, "_number": number, "_base": base, "_label": label, "_role": "", "_used": False}
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._base or _KINDS.get(self._label, Handle)

    def __getattr__(self, name: str) -> object:
        if name.startswith("__") and name not in ("__name__", "__doc__", "__dict__", "__wrapped__"):
            raise AttributeError(name)
        if name == "__dict__" and not self._peer.wary:
            return {}
        if self._peer.wary and name in _TEXT_TESTS and self._base is not str:
            raise AttributeError(f"{self._label} is not a string")
        value = self._peer.ask("getattr", self, name)
        object.__setattr__(self, "_used", True)
        return value

    def __setattr__(self, name: str, value: object) -> None:
        self._peer.ask("setattr", self, name, value)

    def __call__(self, *args: object, **kwargs: object) -> object:
        result = self._peer.call(self, args, kwargs)
        return with_role(result, "instance") if self._role == "class" else result

    def __contains__(self, item: object) -> bool:
        if self._base:
            return item in cast("Collection[object]", self._plain())
        if self._used or not self._peer.wary:  # a structure that the tests built, such as a trie, not a bare result
            return bool(self._peer.ask("contains", self, item))
        return any(element == item for element in cast("Iterable[object]", self._peer.ask("iter", self)))

    def __instancecheck__(self, instance: object) -> bool:
        return type(instance) is Handle and bool(self._peer.ask("isinstance", instance, self))

    def __subclasscheck__(self, subclass: object) -> bool:
        return type(subclass) is Handle and bool(self._peer.ask("issubclass", subclass, self))

    def __aiter__(self) -> object:
        return self._peer.ask("aiter", self)

    async def __anext__(self) -> object:
        return await self._peer.awaited(self._peer.ask("begin_anext", self))

    async def __aenter__(self) -> object:
        return await self._peer.awaited(self._peer.ask("begin_aenter", self))

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._peer.awaited(self._peer.ask("begin_aexit", self))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        """Leave the other process's context manager.

        The solution neither sees a failed assertion nor swallows any error of the tests.
        """
        is_told = isinstance(error, Exception) and not (self._peer.wary and isinstance(error, AssertionError))
        swallows = self._peer.ask(
            "exit", self, split_error(error, self._peer.wary) if error is not None and is_told else None
        )
        return not self._peer.wary and bool(swallows)

    def __copy__(self) -> object:
        return self._peer.ask("copy", self)

    def __deepcopy__(self, memo: object) -> object:
        return self._peer.ask("deepcopy", self)

    def _plain(self) -> object:
        value = self._peer.ask("plain", self)
        if type(value) is Handle:
            raise TypeError(f"{self._label} is not plain data")
        return value

    def _operate(self, name: str, other: object, reflected: bool) -> object:
        def ordered(mine: object) -> tuple[object, object]:
            return (other, mine) if reflected else (mine, other)

        if type(other) is Handle or not self._peer.wary:
            return self._peer.ask(name, *ordered(self))
        if self._base:
            return BINARY[name](*ordered(self._plain()))
        is_difference = name.removeprefix("i") in _DIFFERENCES
        if name in _COMPARISONS or (is_difference and self._role != "instance"):
            self._peer.compared = self
            return NotImplemented
        result = self._peer.ask(name, *ordered(self))
        if type(result) is Handle and not result._base:
            return with_role(result, "difference") if is_difference else result
        return result if self._role == "instance" and not is_difference else NotImplemented


def with_role(value: object, role: str) -> object:
    """Notes what a handle is to the tests, and returns it."""
    if type(value) is Handle:
        object.__setattr__(value, "_role", role)
    return value


def type_of(value: object) -> object:
    """The function that the tests' `type(value)` is compiled to.

    The solution cannot claim a plain type for one of its objects.
    """
    if type(value) is not Handle:
        return type(value)
    kind = value._peer.ask("type", value)
    return kind if type(kind) is Handle else Handle


def class_of(value: object) -> object:
    """The function that the tests' `value.__class__` is compiled to."""
    return type_of(value) if type(value) is Handle else value.__class__


def _define_methods() -> None:
    def forward(name: str) -> Callable[..., object]:
        def method(self: Handle, *args: object) -> object:
            if self._role == "difference" and name in _MEASURES:  # it could claim to be 0
                raise TypeError(f"the difference of {self._label} and a plain value is not plain data")
            return self._peer.ask(name, self, *args)

        return method

    def operate(name: str, reflected: bool) -> Callable[..., object]:
        return lambda self, other: self._operate(name, other, reflected)

    Handle.__doc__ = property(lambda self: self.__getattr__("__doc__"))  # type: ignore[assignment]
    for name in FORWARDED:
        setattr(Handle, f"__{name}__", forward(name))
    for name in BINARY:
        setattr(Handle, f"__{name}__", operate(name, False))
        if name in (*_DIFFERENCES, *_ARITHMETIC):
            setattr(Handle, f"__r{name}__", operate(name, True))


_define_methods()
