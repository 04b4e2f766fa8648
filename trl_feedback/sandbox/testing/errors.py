"""Carries an exception to the other process, with its attributes."""

import sys
from collections.abc import Callable

from ..script import describe

_SCALARS = (str, int, float, bool)
_BUILT_IN_ATTRIBUTES: dict[type, tuple[str, ...]] = {  # those that `vars` does not show
    OSError: ("errno", "strerror", "filename", "filename2"),
    UnicodeError: ("encoding", "object", "start", "end", "reason"),
    StopIteration: ("value",),
    SystemExit: ("code",),
    ImportError: ("name", "msg"),
    SyntaxError: ("msg", "lineno", "offset", "text"),
}


def split_error(error: BaseException, is_wary: bool) -> tuple:
    """Take an error apart into the arguments of `rebuild_error`.

    The tests' own errors keep their objects and their tracebacks to themselves.
    """
    attributes = {name: getattr(error, name, None) for name in _built_in_attributes(error)}
    attributes = {name: value for name, value in attributes.items() if value is not None} | vars(error)
    attributes = {name: value for name, value in attributes.items() if not name.startswith(("_", "remote_"))}
    if is_wary:
        details = [value if type(value) in _SCALARS else repr(value) for value in error.args]
        scalars = {name: value for name, value in attributes.items() if type(value) in _SCALARS}
        return type(error), details, scalars, str(error), "", None, None
    cause = error.__cause__ if isinstance(error.__cause__, Exception) and not error.__cause__.__cause__ else None
    return type(error), error.args, attributes, str(error), describe(error), cause and split_error(cause, False), error


def rebuild_error(
    kind: object,
    details: list[object],
    attributes: dict[str, object],
    message: str,
    traceback: str,
    cause: tuple | None,
    original: object,
) -> BaseException:
    error_class = _exception_class(kind)
    error = error_class.__new__(error_class)
    error.args, error.__cause__ = tuple(details), rebuild_error(*cause) if cause else None
    built_in = _built_in_attributes(error)
    for name, value in attributes.items():
        if name in built_in:
            setattr(error, name, value)
        elif not name.startswith("_"):
            vars(error)[name] = value
    vars(error).update(remote_message=str(message), remote_traceback=str(traceback), remote_original=original)
    return error


def mirror(number: int, name: str, module: str, base: object) -> type:
    """A local class for an exception class of the other process.

    `except` and `pytest.raises` need a real class. The standard library's own is used, such as `JSONDecodeError`.
    """
    is_standard = module.partition(".")[0] in sys.stdlib_module_names - {"unittest", "bdb"}  # `SkipTest` drops a case
    known = vars(sys.modules[module]).get(name) if is_standard and module in sys.modules else None
    if isinstance(known, type) and issubclass(known, Exception):
        return known
    members: dict[str, int | Callable[..., object]] = {"_number": number, "__str__": _message, "__getattr__": _fetch}
    return type(name, (_exception_class(base),), members)


def _message(error: BaseException) -> str:
    return str(vars(error).get("remote_message", ""))


def _fetch(error: BaseException, name: str) -> object:
    """Get a method or a property from the original exception, in the other process."""
    original = vars(error).get("remote_original")
    if original is None or name.startswith("_"):
        raise AttributeError(name)
    return getattr(original, name)


def _built_in_attributes(error: BaseException) -> list[str]:
    return [name for kind, names in _BUILT_IN_ATTRIBUTES.items() if isinstance(error, kind) for name in names]


def _exception_class(kind: object) -> type[BaseException]:
    if not (kind is SystemExit or (isinstance(kind, type) and issubclass(kind, Exception))):
        raise TypeError("not an exception class")
    return kind
