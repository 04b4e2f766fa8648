"""Inside the sandbox: runs a program as `python solution.py` would."""

import atexit
import json
import linecache
import os
import random
import sys
import threading
import traceback
import types
from contextlib import suppress
from pathlib import Path

from .contest import prepare_for_contest
from .semaphore import keep_semaphores_in_process

FILENAME = "solution.py"
_SOURCE, _REPORT = 3, 4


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
    keep_semaphores_in_process()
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
