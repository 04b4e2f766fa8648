"""Inside the test process: the solution as the tests see it, and the report that goes back to the caller."""

import datetime
import importlib
import json
import os
import reprlib
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from ...records import Record
from .handle import class_of, type_of
from .peer import PeerGone

_REPORT = 6
_ALIASES = {"np": "numpy", "pd": "pandas"}
_short = reprlib.Repr()
_short.maxlist = _short.maxtuple = _short.maxset = _short.maxdict = _short.maxdeque = 30
_short.maxstring = _short.maxother = _short.maxlong = 300


def show(value: object) -> str:
    text = _short.repr(value)
    return text if len(text) <= 400 else f"{text[:400]}..."


def _standard(name: str, attributes: list[str]) -> object:
    """What the tests mean by a module's name that they do not import, such as `datetime` in `datetime.strptime`.

    It is the module, or else a class of that name, whichever has the attributes that they use. `None` if neither has.
    """
    module = importlib.import_module(_ALIASES.get(name, name))
    for candidate in (module, getattr(module, name, None), getattr(datetime, name, None)):
        if candidate is not None and all(hasattr(candidate, attribute) for attribute in attributes):
            return candidate
    return module if hasattr(module, "__path__") else None  # a package's attribute may be a module yet to load


class Session:
    """One run of a suite against a solution. A subclass says where the solution runs.

    `job` is a suite (see `rewards.programs.suites`) with the solution's `code`.
    """

    def __init__(self, job: Record) -> None:
        self.job = job
        self.namespace: dict[str, object] = {"__name__": "test_solution", "__note__": self.note}
        self.namespace |= {"__type__": type_of, "__class_of__": class_of}
        self._noted: dict[str, object] = {}
        self._defined: dict[str, object] = {}
        self._names: list[str] = list(job["names"])

    @property
    def is_over(self) -> bool:
        """Whether the solution has ended."""
        return False

    @property
    def calls(self) -> int:
        """How often the tests have called the solution, where that can be known."""
        return 0

    def report(self, event: str, **fields: str | int | list[list[str]] | None) -> None:
        os.write(_REPORT, f"\n{self.job['mark']}{json.dumps({'event': event, **fields})}\n".encode())

    def load(self) -> None:
        """Run the solution, and give the tests the names that they expect of it and no others."""
        for name, attributes in self.job["modules"].items():
            if (standard := _standard(name, attributes)) is None:
                self._names.append(name)
            else:
                self.namespace[name] = standard
        self._defined = self._run_solution()
        self.namespace.update(self._given())
        self.report("loaded")

    def _given(self) -> dict[str, object]:
        return {name: self._defined[name] for name in self._names if name in self._defined}

    def _run_solution(self) -> dict[str, object]:
        raise NotImplementedError

    def solutions_traceback(self, error: BaseException) -> str | None:
        """The traceback of an error that the solution raised. `None` if the tests raised it themselves."""
        raise NotImplementedError

    def share_setup(self) -> None:
        """Let the solution see what `test_setup` has defined, where that is possible."""

    def _context(self) -> list[str]:
        """Lines that go before the explanation of a failure."""
        return []

    def _returned(self) -> list[str]:
        """Lines that say what the last call gave."""
        return []

    def _caveats(self, error: BaseException) -> list[str]:
        """Lines that go after the explanation of a failure."""
        return []

    def entry_point(self) -> Callable[..., object]:
        """The function under test. It may be a method: of a class named `Solution`, or as in `Stack().push`."""
        name, *path = self.job["entry_point"].replace("()", "").split(".")
        if name not in self._defined and not path and "Solution" in self._defined:
            name, path = "Solution", [name]
        if name not in self._defined:
            raise NameError(f"the solution does not define {name!r}")
        target = self._defined[name]
        for attribute in path:
            with suppress(TypeError):  # it is an instance already, or the method needs none
                target = cast(type, target)()
            target = getattr(target, attribute)
        return cast("Callable[..., object]", target)

    def bind_entry_point(self) -> None:
        """Give the function under test each name by which the tests call it."""
        if self.job["aliases"]:
            self.namespace.update(dict.fromkeys(self.job["aliases"], self.entry_point()))

    def note(self, label: str, value: object, first: bool = False) -> object:
        if first:
            self._noted.clear()
        self._noted[label] = value
        return value

    def begin(self, index: int, source: str | None = None) -> None:
        self._noted.clear()
        self.report("begin", case=index, source=source)

    def end(self, error: BaseException | None, source: str | None = None) -> None:
        if error is None and not self.is_over:
            self.report("passed")
        else:
            self.conclude("failed", error, source)

    def conclude(self, event: str, error: BaseException | None, source: str | None = None) -> None:
        detail, hint = self._explain(error) if error else ("", "")
        frames = traceback.walk_tb(error.__traceback__ if error else None)
        line = next((line for frame, line in frames if frame.f_code.co_filename == "tests"), 0)
        self.report(event, detail=detail, hint=hint, calls=self.calls, line=line, source=source)

    def attempt(self, action: Callable[[], object]) -> BaseException | None:
        try:
            action()
        except BaseException as error:
            return error
        return None

    def _explain(self, error: BaseException) -> tuple[str, str]:
        """What went wrong, with and without what the test expects.

        Both are empty if the solution ended, which the caller explains.
        """
        try:
            context, message = self._context(), [f"{type(error).__name__}: {error!s:.500}".removesuffix(": ")]
            if remote := self.solutions_traceback(error):
                detail = hint = [remote[-2000:]]
            elif isinstance(error, NameError | ImportError | AttributeError | TypeError):  # these name no value
                detail = hint = message
            else:
                noted = sorted(self._noted.items(), reverse=True) if isinstance(error, AssertionError) else []
                detail, hint = [f"{label}: {show(value)}" for label, value in noted] or message, self._returned()
            caveats = self._caveats(error)
            texts = "\n".join([*context, *detail, *caveats]), "\n".join([*context, *hint, *caveats])
            return ("", "") if self.is_over else texts
        except (Exception, PeerGone):
            return "", ""

    def fail_all(self, error: BaseException) -> None:
        """Report that no case can run. Only a module that the tests themselves lack makes that our fault."""
        ours = isinstance(error, ModuleNotFoundError) and self.solutions_traceback(error) is None
        self.conclude("fault" if ours else "broken", error)
