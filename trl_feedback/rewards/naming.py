"""Finds the function that a user names as `file.py:name` or `module:name`."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TypeVar

Result = TypeVar("Result")  # what the caller expects of the function, which only a call can check
FORMS = "FILE.py:NAME or MODULE:NAME"


def load_named(reference: str, option: str) -> Callable[..., Result]:
    """Import the function that `reference` names. `option` is named in errors.

    A class is called with no arguments, and its instance is returned.
    """
    found = find_named(reference, option)
    found = found() if inspect.isclass(found) else found
    if not callable(found):
        raise ValueError(f"{option}: {reference} is a {type(found).__name__}, which cannot be called.")
    return found


def find_named(reference: str, option: str) -> object:
    """Import whatever `reference` names."""
    place, _, name = reference.strip().rpartition(":")
    if not (place and name):
        raise ValueError(f"{option} must be {FORMS}, but got {reference!r}.")
    module = _file(place, option) if place.endswith(".py") else _module(place, option)
    if not hasattr(module, name):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise ValueError(f"{option}: {place} does not define {name!r}. It defines {', '.join(defined) or 'nothing'}.")
    return getattr(module, name)


def _module(name: str, option: str) -> ModuleType:
    _search(os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # it is there, and one of its own imports is not
            raise
        raise ValueError(f"{option}: there is no module {name!r}. A file's name must end in .py.") from None


def _file(place: str, option: str) -> ModuleType:
    path = Path(place).expanduser().resolve()
    if not path.is_file():
        raise FileNotFoundError(f"{option}: there is no file {place} in {os.getcwd()}.")
    return _run_once(path, path.read_bytes())


@cache
def _run_once(path: Path, source: bytes) -> ModuleType:
    """Run a file as a module that can import its neighbours, and whose functions can be pickled.

    It hides no other module of the same name.
    """
    _search(str(path.parent))
    name = path.stem.replace(".", "_")
    while name in sys.modules or _is_another(name, path):
        name += "_"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    exec(compile(source, path, "exec"), vars(module))
    return module


def _is_another(name: str, path: Path) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin != str(path)


def _search(folder: str) -> None:
    if folder not in sys.path:
        sys.path.append(folder)
