"""One end of the conversation between the tests and the solution. Either may call the other, to any depth."""

import copy
import dataclasses
import functools
import importlib
import json
import operator
import os
import threading
import types
import warnings
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, TypeAlias, cast

from ...records import Json
from .errors import mirror, rebuild_error, split_error
from .handle import BINARY, FORWARDED, Handle
from .surroundings import RoomForDeepValues, SeedWatcher, SettingsWatcher, adopt, adopt_seed
from .values import CLASSES, Codec, Packed, as_plain, plain_base

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Request: TypeAlias = tuple[str, str, bool, Packed]  # "ask", the operation, whether it is an aside, and the operands
Reply: TypeAlias = tuple[str, Packed, str]  # "result" or "error", that with the warnings, and what was printed

_WARM_UP_CALLS = 64
_MAX_MESSAGE = 64 * 2**20
# Attributes of these lead to the variables of the tests.
_OPAQUE = (str, types.ModuleType, types.FrameType, types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType)
_OPERATIONS: dict[str, Callable[..., object]] = {
    **BINARY,
    **FORWARDED,
    "aiter": aiter,
    "await": lambda awaitable: _run(awaitable),
    "begin_anext": anext,
    "begin_aenter": lambda target: target.__aenter__(),
    "begin_aexit": lambda target: target.__aexit__(None, None, None),
    "call": lambda function, args, kwargs: function(*args, **dict(kwargs)),
    "contains": operator.contains,
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "exit": lambda target, error: _exit(target, error and rebuild_error(*error)),
    "getattr": getattr,
    "isinstance": isinstance,
    "issubclass": issubclass,
    "plain": as_plain,
    "setattr": setattr,
}
_OF_THE_SOLUTION: dict[str, Callable[..., object]] = {  # which only the tests may ask for
    "dataclasses": lambda name, args, kwargs: getattr(dataclasses, name)(*args, **kwargs),
    "defines_equality": lambda value: type(value).__eq__ is not object.__eq__,
    "seed": adopt_seed,
    "settings": adopt,
    "type": type,
}


class PeerGone(BaseException):
    """The other process ended, or sent nonsense. It is no `Exception`, so tests do not take it for one."""


class Peer:
    """One process's end of the channel, which sends requests and serves the other's.

    `wary` is set in the test process, which treats all that it receives as hostile.

    `seeded` are the modules whose random numbers the tests may seed. `pipes` are read and written.
    """

    def __init__(
        self,
        wary: bool,
        seeded: Sequence[str] = (),
        pipes: tuple[int, int] = (3, 4),
        **operations: Callable[..., object],
    ) -> None:
        self.wary = wary
        self.gone = False
        self.last_call: tuple[str, tuple[object, ...], dict[str, object]] | None = None
        self.returned: list[object] = []  # what that call gave, unless it raised
        self.calls = 0
        self.printed: Callable[[], str] = str  # what this side has printed since its last message
        self.show: Callable[[str], object] = str  # where to put what the other side printed
        self.warned: Callable[[], list[tuple[str, type]]] = list  # this side's warnings since its last message
        self.compared: Handle | None = None  # the last object that was refused a comparison with plain data
        self._operations = _OPERATIONS | ({} if wary else _OF_THE_SOLUTION) | operations
        self._settings = SettingsWatcher() if wary else None
        self._seeds = SeedWatcher(seeded) if wary else None
        self._reader, self._writer = open(pipes[0], "rb"), open(pipes[1], "wb")  # noqa: SIM115
        self._lock = threading.RLock()
        self._exported: dict[int, object] = {}
        self._imported: dict[int, object] = {}
        self._codec = Codec(self._export, self._resolve, 1 if wary else -1)
        self._recent: list[int] = []  # the containers in the last reply
        self._is_unpacking = False

    def call(self, function: Handle, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        self.last_call, self.returned = (function._label, args, kwargs), []
        self.calls += 1
        if settings := self._settings and self._settings.changed():
            self.ask("settings", *settings)
        for seeded in self._seeds.take() if self._seeds else []:
            self.ask("seed", *seeded)
        result = self.ask("call", function, args, tuple(kwargs.items()))  # a dict would be watched for changes
        self.returned = [result]
        return self.awaited(result) if type(result) is Handle and result._label == "coroutine" else result

    async def awaited(self, coroutine: object) -> object:
        """Run the other process's coroutine to its end, inside a real one, which an event loop needs."""
        return self.ask("await", coroutine)

    def ask(self, operation: str, *operands: object) -> object:
        """Have the other process apply an operation, and serve its own requests until it replies."""
        with self._lock:
            # Unpacking a set asks for the hash of each handle in it. Such a request leaves what is shared alone.
            is_aside = self._is_unpacking
            codec = Codec(self._export, self._resolve) if is_aside else self._codec
            with RoomForDeepValues():
                self._send(("ask", operation, is_aside, codec.pack(operands, self._recent)))
            try:
                while (message := self._receive())[0] == "ask":
                    self._answer(message)
                kind, data, printed = message
                (result, warned), recent = self._unpack(codec, data)
                self._recent = self._recent if is_aside else recent
                error = None if kind == "result" else rebuild_error(*result)
                warned = [_warning(*each) for each in warned]
                self.show(str(printed))
            except Exception as failure:
                self.gone = True
                raise PeerGone from failure
        for warning in warned:
            warnings.warn(warning, stacklevel=1)
        if error is not None:
            raise error
        return result

    def serve(self) -> None:
        while True:
            self._answer(self._receive())

    def _answer(self, message: list) -> None:
        _, operation, is_aside, data = message
        codec = Codec(self._export, self._resolve, -1) if is_aside else self._codec
        operands, recent = self._unpack(codec, data)
        try:
            if self.wary:
                _check_request(operation, operands)
            kind, result = "result", self._operations[operation](*operands)
        except (Exception, SystemExit) as error:
            if isinstance(error, SystemExit) and (self.wary or operation != "call"):
                raise
            kind, result = "error", split_error(error, self.wary)
        del operands  # or they would count as in use
        is_exhausted = operation == "next" and kind == "error"
        with RoomForDeepValues():
            self._send((kind, codec.pack((result, tuple(self.warned())), recent, is_exhausted), self.printed()))

    def _unpack(self, codec: Codec, data: Packed) -> tuple[tuple, list[int]]:
        was_unpacking, self._is_unpacking = self._is_unpacking, True
        try:
            with RoomForDeepValues():
                return cast("tuple[tuple, list[int]]", codec.unpack(data))
        finally:
            self._is_unpacking = was_unpacking

    def _send(self, message: Request | Reply) -> None:
        try:
            self._writer.write(json.dumps(message).encode() + b"\n")
            self._writer.flush()
        except OSError as error:
            self.gone = True
            raise PeerGone from error

    def _receive(self) -> list:
        """The next `Request` or `Reply`. In the test process it may be malformed, which `ask` takes as the end."""
        line = b"" if self.gone else self._reader.readline(_MAX_MESSAGE)
        if not line.endswith(b"\n"):
            self.gone = True
            raise PeerGone
        with RoomForDeepValues():
            return json.loads(line.decode())

    def _export(self, value: object) -> list[Json]:
        if type(value) is Handle:
            return ["yours", value._number]
        if isinstance(value, type) and self._imported.get(number := getattr(value, "_number", -1), object) is value:
            return ["yours", number]
        self._exported[id(value)] = value
        if isinstance(value, type) and issubclass(value, Exception):
            base_class = _nearest_exception_base(value, self._export)
            return ["exception", id(value), value.__name__, base_class, str(value.__module__)]
        base = plain_base(value)
        named = value if isinstance(value, type | types.FunctionType | types.MethodType) else type(value)
        return ["mine", id(value), base.__name__ if base else None, named.__name__]

    def _resolve(self, tag: str, number: int, *details: Json) -> object:
        if tag == "yours":
            return self._exported[number]
        if number not in self._imported and tag == "exception":
            base = Codec(self._export, self._resolve).decode(details[1])
            self._imported[number] = mirror(number, str(details[0]), str(details[2]), base)
        elif number not in self._imported:
            self._imported[number] = Handle(self, number, CLASSES.get(str(details[0])), str(details[1]))
        return self._imported[number]


def warm_up() -> None:
    """Let a peer talk to itself in the worker, or Python would specialise this code anew in every forked process."""
    peer = Peer(wary=True, pipes=os.pipe())
    ours, theirs = (Codec(peer._export, peer._resolve, sign) for sign in (1, -1))
    echo = cast(Handle, ours.decode(theirs.encode(lambda *args: args)))
    with peer._reader, peer._writer:
        for _ in range(_WARM_UP_CALLS):
            echo(1, "a", (2.0, None))
            theirs.unpack(ours.pack((([1, [2]], "a"), {}), []))


def _nearest_exception_base(kind: type, export: Callable[[object], list[Json]]) -> list[Json]:
    base = next(base for base in kind.__bases__ if issubclass(base, Exception))
    return ["class", base.__name__] if CLASSES.get(base.__name__) is base else export(base)


def _exit(manager: AbstractContextManager[object], error: BaseException | None) -> bool:
    return bool(manager.__exit__(None if error is None else type(error), error, None))


def _warning(text: str, category: type[Warning]) -> Warning:
    warning = rebuild_error(category, [str(text)], {}, text, "", None, None)
    if not isinstance(warning, Warning):
        raise TypeError("not a warning")
    return warning


@functools.cache
def _event_loop() -> "AbstractEventLoop":
    """The one event loop of all calls, since an asynchronous generator or a queue belongs to its first loop."""
    return importlib.import_module("asyncio").new_event_loop()


def _run(awaitable: Awaitable[object]) -> object:
    return _event_loop().run_until_complete(_finish(awaitable))


async def _finish(awaitable: Awaitable[object]) -> object:
    return await awaitable


def _check_request(operation: str, operands: tuple[object, ...]) -> None:
    """Refuse a request of the solution that reaches beyond the public side of what the tests gave it."""
    if operation not in ("getattr", "setattr", "delattr"):
        return
    target, name = operands[:2]
    if operation == "getattr" and type(target) is types.FunctionType and name in ("__name__", "__doc__"):
        return  # for `functools.wraps`
    # A built-in value or class, which the solution can name for itself, would lend it `str.format` in this process.
    is_plain = type(target) in CLASSES.values() or any(target is kind for kind in CLASSES.values())
    changes_class = operation != "getattr" and isinstance(target, type)
    if type(name) is not str or name.startswith("_") or is_plain or changes_class or isinstance(target, _OPAQUE):
        raise AttributeError(f"the tests' {type(target).__name__} object does not share the attribute {name!r}")
