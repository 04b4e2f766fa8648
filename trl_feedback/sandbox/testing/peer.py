"""One end of the conversation between the tests and the solution. Either may call the other, to any depth."""

import copy
import importlib
import json
import operator
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

from ..script import describe
from .handle import BINARY, FORWARDED, Handle
from .values import CLASSES, Codec, Value, Wire, as_plain, plain_base

_INCOMING, _OUTGOING = 3, 4
_MAX_MESSAGE = 64 * 2**20
# Attributes of these lead to the variables of the tests.
_OPAQUE = (str, types.ModuleType, types.FrameType, types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType)
_OPERATIONS: dict[str, Callable[..., Value]] = {
    **BINARY,
    **FORWARDED,
    "await": lambda coroutine: importlib.import_module("asyncio").run(coroutine),
    "call": lambda function, args, kwargs: function(*args, **kwargs),
    "contains": operator.contains,
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "exit": lambda target: target.__exit__(None, None, None),
    "getattr": getattr,
    "isinstance": isinstance,
    "plain": as_plain,
    "setattr": setattr,
}


class PeerGone(BaseException):
    """The other process ended, or sent nonsense. It is no `Exception`, so tests do not take it for one."""


class Peer:
    """`wary` is set in the test process, which treats all that it receives as hostile."""

    def __init__(self, wary: bool, **operations: Callable[..., Value]) -> None:
        self.wary = wary
        self.gone = False
        self.last_call: tuple[str, tuple[Value, ...], dict[str, Value]] | None = None
        self.printed: Callable[[], str] = str  # what this side has printed since its last message
        self.show: Callable[[str], object] = str  # where to put what the other side printed
        self._operations = _OPERATIONS | operations
        self._reader, self._writer = open(_INCOMING, "rb"), open(_OUTGOING, "wb")  # noqa: SIM115
        self._lock = threading.RLock()
        self._exported: dict[int, Value] = {}
        self._imported: dict[int, Any] = {}

    def call(self, function: Handle, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
        self.last_call = (function._label, args, kwargs)
        result = self.ask("call", function, args, kwargs)
        return self._awaited(result) if type(result) is Handle and result._label == "coroutine" else result

    async def _awaited(self, coroutine: Handle) -> Value:
        """An event loop needs a real coroutine. This one runs the other process's to its end."""
        return self.ask("await", coroutine)

    def ask(self, operation: str, *operands: Value) -> Value:
        """Have the other process apply an operation, and serve its own requests until it replies."""
        with self._lock:
            codec = Codec(self._export, self._resolve)
            self._send(["ask", operation, codec.encode(operands)])
            try:
                while (message := self._receive())[0] == "ask":
                    self._answer(message)
                kind, changes, data, printed = message
                codec.apply(changes)
                result = codec.decode(data)
                error = None if kind == "result" else _rebuild_error(*result)
                self.show(str(printed))
            except Exception as failure:
                self.gone = True
                raise PeerGone from failure
        if error is not None:
            raise error
        return result

    def serve(self) -> None:
        while True:
            self._answer(self._receive())

    def _answer(self, message: list[Wire]) -> None:
        codec = Codec(self._export, self._resolve)
        _, operation, data = message
        operands = codec.decode(data)
        try:
            if self.wary:
                _check_request(operation, operands)
            kind, result = "result", self._operations[operation](*operands)
        except (Exception, SystemExit) as error:
            if isinstance(error, SystemExit) and (self.wary or operation != "call"):
                raise
            attributes = {name: value for name, value in vars(error).items() if type(value) in (str, int, float, bool)}
            details = [value if type(value) in (str, int, float) else repr(value) for value in error.args]
            kind, result = "error", (type(error), details, attributes, str(error), "" if self.wary else describe(error))
        self._send([kind, codec.changes(), codec.encode(result), self.printed()])

    def _send(self, message: list[Wire]) -> None:
        try:
            self._writer.write(json.dumps(message).encode() + b"\n")
            self._writer.flush()
        except OSError as error:
            self.gone = True
            raise PeerGone from error

    def _receive(self) -> Wire:
        line = b"" if self.gone else self._reader.readline(_MAX_MESSAGE)
        if not line.endswith(b"\n"):
            self.gone = True
            raise PeerGone
        return json.loads(line.decode())

    def _export(self, value: Value) -> list[Wire]:
        if type(value) is Handle:
            return ["yours", value._number]
        is_class = isinstance(value, type)
        if is_class and self._imported.get(number := getattr(value, "_number", -1), object) is value:
            return ["yours", number]
        self._exported[id(value)] = value
        if is_class and issubclass(value, Exception):
            base_class = _nearest_exception_base(value, self._export)
            return ["exception", id(value), value.__name__, base_class, str(value.__module__)]
        base = plain_base(value)
        named = is_class or isinstance(value, types.FunctionType | types.MethodType)
        return ["mine", id(value), base and base.__name__, value.__name__ if named else type(value).__name__]

    def _resolve(self, tag: str, number: int, *details: Wire) -> Value:
        if tag == "yours":
            return self._exported[number]
        if number not in self._imported and tag == "exception":
            # `except` and `pytest.raises` need a real class, so an exception class is mirrored.
            name, base = details[0], Codec(self._export, self._resolve).decode(details[1])
            members = {"_number": number, "__str__": lambda error: vars(error).get("remote_message", "")}
            self._imported[number] = _known_exception(details[2], name) or type(
                name, (_exception_class(base),), members
            )
        elif number not in self._imported:
            self._imported[number] = Handle(self, number, CLASSES.get(details[0]), str(details[1]))
        return self._imported[number]


def _nearest_exception_base(kind: type, export: Callable[[Value], list[Value]]) -> list[Wire]:
    base = next(base for base in kind.__bases__ if issubclass(base, Exception))
    return ["class", base.__name__] if CLASSES.get(base.__name__) is base else export(base)


def _known_exception(module: str, name: str) -> type | None:
    """The standard library's own class, such as `JSONDecodeError`. Not `SkipTest`, which would drop the case."""
    is_standard = module.partition(".")[0] in sys.stdlib_module_names - {"unittest", "bdb"}
    kind = vars(sys.modules[module]).get(name) if is_standard and module in sys.modules else None
    return kind if isinstance(kind, type) and issubclass(kind, Exception) else None


def _exception_class(kind: Value) -> type[BaseException]:
    if not (kind is SystemExit or (isinstance(kind, type) and issubclass(kind, Exception))):
        raise TypeError("not an exception class")
    return kind


def _rebuild_error(
    kind: Value, details: list[Value], attributes: dict[str, Value], message: str, traceback: str
) -> BaseException:
    error = _exception_class(kind).__new__(kind)
    error.args = (message,) if isinstance(error, OSError) else tuple(details)
    if isinstance(error, SystemExit):
        error.code = next(iter(details), None)
    public = {name: value for name, value in attributes.items() if not name.startswith("_")}
    vars(error).update(public, remote_message=str(message), remote_traceback=str(traceback))
    return error


def _check_request(operation: str, operands: tuple[Value, ...]) -> None:
    """The solution may use the public side of what the tests gave it, and nothing that leads further."""
    if operation not in ("getattr", "setattr"):
        return
    target, name = operands[:2]
    # A built-in value or class, which the solution can name for itself, would lend it `str.format` in this process.
    is_plain = type(target) in CLASSES.values() or any(target is kind for kind in CLASSES.values())
    changes_class = operation == "setattr" and isinstance(target, type)
    if type(name) is not str or name.startswith("_") or is_plain or changes_class or isinstance(target, _OPAQUE):
        raise AttributeError(f"the tests' {type(target).__name__} object does not share the attribute {name!r}")
