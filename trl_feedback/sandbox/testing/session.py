"""Inside the test process: the solution as the tests see it, and the report that goes back to the caller."""

import ast
import builtins
import importlib
import json
import reprlib
import sys
import types
from collections.abc import Callable
from typing import Any

from .peer import Peer, PeerGone

_REPORT = 6
_ALIASES = {"np": "numpy", "pd": "pandas"}
_short = reprlib.Repr()
_short.maxlist = _short.maxtuple = _short.maxset = _short.maxdict = _short.maxdeque = 30
_short.maxstring = _short.maxother = _short.maxlong = 300


def show(value: Any) -> str:
    text = _short.repr(value)
    return text if len(text) <= 400 else f"{text[:400]}..."


class Session:
    """`job` is a suite (see `rewards.suites`) with the solution's `code`."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        self.peer = Peer(wary=True)
        self.peer.show = lambda text: sys.stdout.write(text)  # for tests that capture what the solution prints
        self.namespace: dict[str, Any] = {"__name__": "test_solution", "__note__": self._note}
        self._report = open(_REPORT, "w", buffering=1)  # noqa: SIM115
        self._noted: dict[str, Any] = {}
        self._module: Any = None
        self._defined: list[str] = []

    def report(self, event: str, **fields: Any) -> None:
        self._report.write(json.dumps({"event": event, **fields}) + "\n")

    def load(self) -> None:
        """Run the solution, and give the tests the names that they expect of it and no others."""
        for name in self.job["modules"]:
            self.namespace[name] = importlib.import_module(_ALIASES.get(name, name))
        self._module, defined = self.peer.ask("load", self.job["code"])
        self._defined = [name for name in defined if type(name) is str]
        self.namespace.update({name: self.get(name) for name in self.job["names"] if name in self._defined})
        stand_in = sys.modules["solution"] = types.ModuleType("solution")
        public = [name for name in self.job["names"] if name in self._defined]
        vars(stand_in).update(__getattr__=self._attribute, __all__=public)

    def _attribute(self, name: str) -> Any:
        if name not in self._defined:
            raise AttributeError(f"the solution does not define {name!r}")
        return self.get(name)

    def get(self, name: str) -> Any:
        return self.peer.ask("getattr", self._module, name)

    def entry_point(self) -> Any:
        """The function under test, which may also be a method of a class named `Solution`."""
        name = self.job["entry_point"]
        if name in self._defined:
            return self.get(name)
        if "Solution" in self._defined:
            return getattr(self.get("Solution")(), name)
        raise NameError(f"the solution does not define {name!r}")

    def compile(self, source: str) -> types.CodeType:
        tree = ast.parse(source)
        for node in ast.walk(tree) if "assert" in source else ():
            if isinstance(node, ast.Assert):
                _note_operands(node, {*self.job["names"], "candidate"})
        return builtins.compile(tree, "tests", "exec", dont_inherit=True)

    def _note(self, label: str, value: Any, first: bool = False) -> Any:
        if first:
            self._noted.clear()
        self._noted[label] = value
        return value

    def begin(self, index: int, source: str | None = None) -> None:
        self._noted.clear()
        self.peer.last_call = None
        self.report("begin", case=index, source=source)

    def end(self, error: BaseException | None, source: str | None = None) -> None:
        detail = self.explain(error) if error else ""
        self.report("end", passed=error is None and not self.peer.gone, detail=detail, source=source)

    def attempt(self, action: Callable[[], object]) -> BaseException | None:
        try:
            action()
        except BaseException as error:
            return error
        return None

    def explain(self, error: BaseException) -> str:
        """What went wrong, for the model to read. It is empty if the solution ended, which the caller explains."""
        try:
            lines = []
            if self.peer.last_call:
                name, args, kwargs = self.peer.last_call
                arguments = [*map(show, args), *(f"{key}={show(value)}" for key, value in kwargs.items())]
                lines.append(f"Call: {name:.100}({', '.join(arguments):.600})")
            if remote := getattr(error, "remote_traceback", None):
                lines.append(remote[-2000:])
            elif isinstance(error, AssertionError) and self._noted:
                lines += [f"{label}: {show(value)}" for label, value in sorted(self._noted.items(), reverse=True)]
            else:
                lines.append(f"{type(error).__name__}: {error!s:.500}".removesuffix(": "))
            return "" if self.peer.gone else "\n".join(lines)
        except (Exception, PeerGone):
            return ""

    def fail_all(self, error: BaseException) -> None:
        """Report that no case can run. Only a module that the tests themselves lack makes that our fault."""
        ours = isinstance(error, ModuleNotFoundError) and not hasattr(error, "remote_traceback")
        self.peer.last_call = None
        self.report("fault" if ours else "broken", detail=self.explain(error))


def _note_operands(node: ast.Assert, solution_names: set[str]) -> None:
    """Make an assertion record the values that it is about."""

    def noted(label: str, value: ast.expr, first: bool) -> ast.expr:
        call = ast.Call(ast.Name("__note__", ast.Load()), [ast.Constant(label), value, ast.Constant(first)], [])
        for new in (call, call.func, call.args[0], call.args[2]):
            ast.copy_location(new, value)
        return call

    def calls_solution(side: ast.expr) -> bool:
        return any(isinstance(part, ast.Name) and part.id in solution_names for part in ast.walk(side))

    test = node.test
    if isinstance(test, ast.Compare) and len(test.ops) == 1 and isinstance(test.ops[0], ast.Eq | ast.Is):
        left, right = test.left, test.comparators[0]
        labels = (
            ("Expected", "Actual") if calls_solution(right) and not calls_solution(left) else ("Actual", "Expected")
        )
        test.left, test.comparators[0] = noted(labels[0], left, True), noted(labels[1], right, False)
    elif isinstance(test, ast.Compare):
        test.left = noted("Left side", test.left, True)
    elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test.operand = noted("Expected a false value, but got", test.operand, True)
    else:
        node.test = noted("Expected a true value, but got", test, True)
