"""Inside the test process: the solution as the tests see it, and the report that goes back to the caller."""

import importlib
import json
import os
import reprlib
import sys
import types
from collections.abc import Callable
from functools import partial

from ...support.records import Record
from .peer import Peer, PeerGone
from .values import Value

_REPORT = 6
_ALIASES = {"np": "numpy", "pd": "pandas"}
_short = reprlib.Repr()
_short.maxlist = _short.maxtuple = _short.maxset = _short.maxdict = _short.maxdeque = 30
_short.maxstring = _short.maxother = _short.maxlong = 300


def show(value: Value) -> str:
    text = _short.repr(value)
    return text if len(text) <= 400 else f"{text[:400]}..."


class Session:
    """`job` is a suite (see `rewards.suites`) with the solution's `code`."""

    def __init__(self, job: Record) -> None:
        self.job = job
        self.peer = Peer(wary=True)
        self.peer.show = lambda text: sys.stdout.write(text)  # for tests that capture what the solution prints
        self.namespace: dict[str, Value] = {"__name__": "test_solution", "__note__": self._note}
        self._noted: dict[str, Value] = {}
        self._module: Value = None
        self._defined: dict[str, Value] = {}

    def report(self, event: str, **fields: str | int | None) -> None:
        os.write(_REPORT, json.dumps({"event": event, **fields}).encode() + b"\n")

    def load(self) -> None:
        """Run the solution, and give the tests the names that they expect of it and no others."""
        for name in self.job["modules"]:
            self.namespace[name] = importlib.import_module(_ALIASES.get(name, name))
        self._module, defined = self.peer.ask("load", self.job["code"], [*self.job["names"], "Solution"])
        self._defined = dict(defined)
        given = {name: self._defined[name] for name in self.job["names"] if name in self._defined}
        self.namespace.update(given)
        stand_in = sys.modules["solution"] = types.ModuleType("solution")
        vars(stand_in).update(given, __getattr__=partial(getattr, self._module), __all__=list(given))

    def entry_point(self) -> Value:
        """The function under test, which may also be a method of a class named `Solution`."""
        name = self.job["entry_point"]
        if name in self._defined:
            return self._defined[name]
        if "Solution" in self._defined:
            return getattr(self._defined["Solution"](), name)
        raise NameError(f"the solution does not define {name!r}")

    def _note(self, label: str, value: Value, first: bool = False) -> Value:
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
