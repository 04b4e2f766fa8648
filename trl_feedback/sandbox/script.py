"""Inside the sandbox: runs a program as `python solution.py` would, or as a contest's judge would."""

import _multiprocessing
import atexit
import builtins
import importlib
import json
import linecache
import os
import random
import re
import sys
import threading
import traceback
import types
from contextlib import suppress
from pathlib import Path

FILENAME = "solution.py"
_SOURCE, _REPORT = 3, 4

_EVERY_NAME_OF = (  # where two have one name, the later wins
    "typing string re datetime collections heapq bisect copy math random statistics itertools functools operator io "
    "sys json"
).split()
_MODULES = (*_EVERY_NAME_OF, "time", "fractions")
_SLOW_TO_IMPORT = {"np": "numpy", **dict.fromkeys(["SortedList", "SortedDict", "SortedSet"], "sortedcontainers")}
_RECURSION_LIMIT = 600_000  # APPS's

_RECURSIVE = 0


def main() -> int:
    with open(_SOURCE, "rb") as file:
        job = json.load(file)
    for name, text in job["files"].items():
        Path(name).write_text(text, encoding="utf-8", errors="replace")
    if job["files"]:
        sys.path.insert(0, os.getcwd())
    with open(_REPORT, "w") as report:
        report.write(job["mark"] + '{"event": "ready"}\n')
    if job["is_contest"]:
        prepare_for_contest(job["code"])
    status = 0
    try:
        execute(job["code"], new_module("__main__"))
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException as error:
        print(describe(error), file=sys.__stderr__)
        status = 1
    while threads := [t for t in threading.enumerate() if t is not threading.current_thread() and not t.daemon]:
        threads[0].join()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    return status % 256


def prepare_interpreter() -> None:
    """Set, once in the worker, what every program inherits. The standard streams will get each program's files."""
    sys.argv = [FILENAME]
    vars(_multiprocessing)["SemLock"] = _ThreadSemaphore  # the real one needs the host's shared memory
    random.seed(0)  # so that verdicts repeat


def new_module(name: str) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = FILENAME
    return module


def execute(code: str, module: types.ModuleType) -> None:
    linecache.cache[FILENAME] = (len(code), None, code.splitlines(keepends=True), FILENAME)
    exec(compile(code, FILENAME, "exec", dont_inherit=True), vars(module))


def describe(error: BaseException) -> str:
    """The error, under the last few lines of the program's own that led to it."""
    frames = traceback.walk_tb(error.__traceback__)
    own = [(frame.f_code.co_name, line) for frame, line in frames if frame.f_code.co_filename == FILENAME]
    lines = [
        f'  File "{FILENAME}", line {line}, in {name}\n    {linecache.getline(FILENAME, line).strip():.200}\n'
        for name, line in dict.fromkeys(own[-3:])
    ]
    lines += [f"{line[:500].rstrip()}\n" for line in traceback.format_exception_only(error)[-5:]]
    return ("Traceback (most recent call last):\n" if own else "") + "".join(lines).rstrip()


def _preamble() -> dict[str, object]:
    """The names that LiveCodeBench's and APPS's judges give a program before its first line."""
    names: dict[str, object] = {}
    for module in map(importlib.import_module, _EVERY_NAME_OF):
        public = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
        names |= {name: getattr(module, name) for name in public if name in vars(module)}
    return names | {name: importlib.import_module(name) for name in _MODULES}


_PREAMBLE = _preamble()


def prepare_for_contest(code: str) -> None:
    """Give a program what a contest's judge would import for it.

    The names are built-ins, not the program's own, so an empty program does not define `gcd`.
    """
    names = dict(_PREAMBLE)
    for name in _SLOW_TO_IMPORT.keys() & re.findall(r"\w+", code):
        with suppress(ImportError):
            module = importlib.import_module(_SLOW_TO_IMPORT[name])
            names[name] = module if name == "np" else getattr(module, name)
    vars(builtins).update(names | vars(builtins))
    sys.setrecursionlimit(_RECURSION_LIMIT)


class _ThreadSemaphore:
    """Stands in for `_multiprocessing.SemLock`. A program cannot start a process, so only its threads share one."""

    SEM_VALUE_MAX = 2**31 - 1
    name = None
    handle = 0

    def __init__(self, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> None:
        self.kind, self.maxvalue = kind, maxvalue
        self._lock = threading.RLock() if kind == _RECURSIVE else threading.Semaphore(value)
        self.release = self._lock.release

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        return self._lock.acquire(block) if timeout is None or not block else self._lock.acquire(True, max(timeout, 0))

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()
