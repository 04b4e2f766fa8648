"""Inside the sandbox: the entry points of the test process and of the solution's process."""

import json
import marshal
import math
import os
import sys
from functools import partial
from types import ModuleType

from ...records import Json
from ..script import execute, new_module, prepare_for_contest
from .peer import Peer
from .placements import Apart, Together
from .session import Session
from .surroundings import Warnings

_JOB = 5

_MAX_PRINTED = 2**16


def run_tests() -> int:
    """Run the tests, and report each case."""
    job = json.loads(os.read(_JOB, os.fstat(_JOB).st_size).decode())
    if not job["same_process"]:
        sys.setrecursionlimit(5000)  # values may nest as deeply as the solution's own recursion allows
    session = Together(job) if job["same_process"] else Apart(job)
    session.report("ready")
    if session.job["kind"] == "pytest":
        from . import pytest_cases

        pytest_cases.run(session)
    elif error := session.attempt(partial(_run_calls if session.job["kind"] == "calls" else _run_steps, session)):
        session.fail_all(error)
    return 0


def _run_steps(session: Session) -> None:
    """Run statements in order in one namespace. Those that are not cases are set-up."""
    setup, *steps = marshal.loads(bytes.fromhex(session.job["compiled"]))
    session.load()
    namespace = session.namespace
    exec(setup, namespace)
    session.share_setup()
    session.bind_entry_point()  # after the set-up, which may define a stub of the same name
    cases = 0
    for code, is_case in steps:
        run = partial(exec, code, namespace)
        if not is_case:
            run()
            continue
        session.begin(cases)
        session.end(session.attempt(run))
        cases += 1
        if session.is_over:
            return


def _run_calls(session: Session) -> None:
    session.load()
    session.entry_point()

    def check(arguments: list[Json], expected: Json) -> None:
        actual = session.entry_point()(*arguments)
        session.note("Actual", actual)
        session.note("Expected", expected)
        assert _same_json(actual, expected)

    for index, (arguments, expected) in enumerate(map(json.loads, session.job["calls"])):
        session.begin(index)
        session.end(session.attempt(partial(check, arguments, expected)))
        if session.is_over:
            return


def _same_json(actual: object, expected: Json) -> bool:
    """Equality for an expected value that came from JSON, which has no tuples, no exact floats and only text keys."""
    if isinstance(expected, list):
        return (
            isinstance(actual, list | tuple) and len(actual) == len(expected) and all(map(_same_json, actual, expected))
        )
    if isinstance(expected, dict) and isinstance(actual, dict):
        found = {key if isinstance(key, str) else json.dumps(key): value for key, value in actual.items()}
        return found.keys() == expected.keys() and all(_same_json(found[key], expected[key]) for key in expected)
    if isinstance(expected, float) and isinstance(actual, int | float):
        is_rounded = round(actual, 5) == expected or round(expected, 5) == actual
        return is_rounded or math.isclose(actual, expected, rel_tol=1e-9, abs_tol=1e-6)
    return bool(actual == expected)


def serve_solution() -> int:
    """Hold the solution, and answer the test process."""
    module, stdout, position = new_module("solution"), sys.stdout, 0

    def load(code: str, names: list[str], is_contest: bool) -> tuple[ModuleType, dict[str, object]]:
        if is_contest:
            prepare_for_contest(code)
        execute(code, module)
        return module, {name: vars(module)[name] for name in names if name in vars(module)}

    def printed() -> str:
        nonlocal position
        if not stdout.closed:
            stdout.flush()
        start, position = position, os.fstat(1).st_size
        if position <= start:
            return ""
        return os.pread(1, min(position - start, _MAX_PRINTED), start).decode(errors="replace")

    peer = Peer(wary=False, load=load)
    peer.printed, peer.warned = printed, Warnings().take
    peer.serve()
    return 0
