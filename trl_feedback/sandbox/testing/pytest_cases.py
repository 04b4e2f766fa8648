"""Inside the test process: runs a module under pytest, from memory, where the solution cannot read it."""

import ast
import importlib
import marshal
import sys
import types
from collections.abc import Generator
from functools import cached_property
from pathlib import Path

import pytest
from _pytest.config import default_plugins

from .session import Session, show

_UNUSED = ("cacheprovider", "doctest", "faulthandler", "junitxml", "pastebin", "stepwise", "terminal", "logging")
_NOT_TESTS = ("solution", "unittest.case")  # `from unittest import *` brings a `FunctionTestCase`
_PLACEHOLDER = "test_solution.py"

# The worker imports this module, so each forked test process finds pytest's plugins loaded.
for _plugin in default_plugins:
    importlib.import_module(f"_pytest.{_plugin}")


class _Plugin:
    """The pytest plugin that collects the tests from memory, and reports each to the session."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._error: BaseException | None = None
        self._cases = 0

    def _import(self) -> types.ModuleType:
        session = self._session
        module = sys.modules["test_solution"] = types.ModuleType("test_solution")

        def run() -> None:
            session.load()
            session.bind_entry_point()
            vars(module).update(session.namespace)
            exec(marshal.loads(bytes.fromhex(session.job["compiled"])), vars(module))

        if error := session.attempt(run):
            session.fail_all(error)
            return types.ModuleType("test_solution")
        return module

    def pytest_pycollect_makemodule(self, module_path: Path, parent: pytest.Collector) -> pytest.Module:
        load = self._import

        class InMemoryModule(pytest.Module):
            def _getobj(self) -> types.ModuleType:
                return load()

        return InMemoryModule.from_parent(parent, path=module_path)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, obj: object) -> list[pytest.Item] | None:
        """Collect nothing that the solution defines, whatever its name."""
        is_the_solutions = type(obj).__name__ == "Handle" or getattr(obj, "__module__", None) in _NOT_TESTS
        return [] if is_the_solutions else None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if session.items:
            self._session.report("collected", items=list(map(_described, session.items)))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._error = None
        self._session.begin(self._cases, item.name)
        self._cases += 1
        result = yield
        is_skip = isinstance(self._error, pytest.skip.Exception | pytest.xfail.Exception)
        if self._error and is_skip and self._session.solutions_traceback(self._error) is None:
            self._session.report("skipped")
        else:
            self._session.end(self._error, self._failing_statement(self._error))
        if self._session.is_over:
            item.session.shouldstop = "the solution ended"
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> pytest.TestReport:
        """Keeps the error, and spares pytest the work of formatting it."""
        # pytest holds a unittest case's errors apart from the call's.
        failure = call.excinfo or next(iter(getattr(item, "_excinfo", None) or []), None)
        if failure and self._error is None:
            is_expected = item.get_closest_marker("xfail") is not None
            self._error = pytest.xfail.Exception() if is_expected else failure.value
        assert call.when != "collect"
        return pytest.TestReport(item.nodeid, ("", 0, ""), {}, "failed" if failure else "passed", None, call.when)

    def _failing_statement(self, error: BaseException | None) -> str | None:
        line, traceback = None, error and error.__traceback__
        while traceback:
            line = traceback.tb_lineno if traceback.tb_frame.f_code.co_filename == "tests" else line
            traceback = traceback.tb_next
        statement = self._statements.get(line) if line else None
        return ast.unparse(statement) if statement else None

    @cached_property
    def _statements(self) -> dict[int, ast.stmt]:
        """The innermost statement on each line."""
        nodes = [node for node in ast.walk(ast.parse(self._session.job["module"])) if isinstance(node, ast.stmt)]
        return {line: node for node in nodes for line in range(node.lineno, (node.end_lineno or 0) + 1)}


def _described(item: pytest.Item) -> list[str]:
    """The name of a test's function, which is empty if it may be skipped, and then its parameters."""
    function = getattr(item, "obj", None)
    is_marked = any(mark.name in ("skip", "skipif", "xfail") for mark in item.iter_markers())
    if is_marked or any(getattr(each, "__unittest_skip__", False) for each in (function, getattr(item, "cls", None))):
        return [""]
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else []
    return [str(getattr(function, "__qualname__", item.nodeid)), *map(show, parameters)]


def run(session: Session) -> None:
    Path(_PLACEHOLDER).touch()
    options = ["--noconftest", "--assert=plain", "--capture=sys", "--disable-plugin-autoload", "--basetemp=.pytest"]
    disabled = [f"-pno:{name}" for name in _UNUSED]
    status = pytest.main(
        [*options, *disabled, "-c/dev/null", "--rootdir=.", "--confcutdir=.", _PLACEHOLDER], plugins=[_Plugin(session)]
    )
    if status in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR):
        event = "fault" if status == pytest.ExitCode.USAGE_ERROR else "broken"
        session.conclude(event, RuntimeError(f"pytest: {status!r}"))
