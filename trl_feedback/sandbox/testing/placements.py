"""The two places where a solution can run: in another process than its tests, or in the same one."""

import builtins
import dataclasses
import re
import sys
import traceback
import types
from collections.abc import Callable
from functools import partial
from typing import cast

from ...records import Record
from ..script import FILENAME, describe, execute, new_module
from .handle import Handle, with_role
from .peer import Peer
from .session import Session, show

_CLASS_NAME = re.compile("[A-Z][a-z]*(?:[A-Z]|$)")
_BOUNDARY = "This may not be the solution's fault. The tests run in another process, "
_ABOUT_HANDLES = re.compile(r"\bHandle\b|does not share the attribute|is not plain data")


class Apart(Session):
    """A session whose solution runs in another process, where it can neither read the tests nor forge their result."""

    def __init__(self, job: Record) -> None:
        super().__init__(job)
        self._peer = Peer(wary=True, seeded=job["seeded"])
        self._peer.show = lambda text: sys.stdout.write(text)  # for tests that capture what the solution prints
        for name in ("asdict", "astuple", "fields", "is_dataclass", "replace"):
            setattr(dataclasses, name, partial(self._about_dataclass, getattr(dataclasses, name)))

    @property
    def is_over(self) -> bool:
        return self._peer.gone

    @property
    def calls(self) -> int:
        return self._peer.calls

    def begin(self, index: int, source: str | None = None) -> None:
        self._peer.last_call = self._peer.compared = None
        super().begin(index, source)

    def fail_all(self, error: BaseException) -> None:
        self._peer.last_call = None
        super().fail_all(error)

    def solutions_traceback(self, error: BaseException) -> str | None:
        return vars(error).get("remote_traceback")

    def _run_solution(self) -> dict[str, object]:
        names = [*self.job["names"], *self.job["modules"], "Solution"]
        loaded = self._peer.ask("load", self.job["code"], names, self.job["kind"] == "calls")
        module, defined = cast("tuple[Handle, dict[str, object]]", loaded)
        self._defined = dict(defined)
        for name in self.job["names"]:
            if _CLASS_NAME.match(name) and name != self.job["entry_point"]:
                with_role(self._defined.get(name), "class")
        stand_in = sys.modules["solution"] = types.ModuleType("solution")
        vars(stand_in).update(self._given(), __getattr__=partial(getattr, module), __all__=list(self._given()))
        return self._defined

    def _about_dataclass(self, function: Callable[..., object], *args: object, **kwargs: object) -> object:
        if args and type(args[0]) is Handle:
            return self._peer.ask("dataclasses", function.__name__, args, kwargs)
        return function(*args, **kwargs)

    def _context(self) -> list[str]:
        if not self._peer.last_call:
            return []
        name, args, kwargs = self._peer.last_call
        arguments = [*map(show, args), *(f"{key}={show(value)}" for key, value in kwargs.items())]
        return [f"Call: {name:.100}({', '.join(arguments):.600})"]

    def _returned(self) -> list[str]:
        return [f"Returned: {show(value)}" for value in self._peer.returned] if self._peer.last_call else []

    def _caveats(self, error: BaseException) -> list[str]:
        if not isinstance(error, AssertionError):
            is_about_handles = _ABOUT_HANDLES.search(str(error)) and "Handle" not in self.job["code"]
            return [f"{_BOUNDARY}which has only limited use of this object."] if is_about_handles else []
        if self._peer.compared is not None and self._peer.ask("defines_equality", self._peer.compared):
            return [f"{_BOUNDARY}where an object's own __eq__ is not asked about plain values."]
        if self.job["needs_sharing"]:
            return [f"{_BOUNDARY}so what they patch does not reach it."]
        return []


class Together(Session):
    """A session whose solution shares the tests' process.

    The solution can do whatever the tests can. These checks stop only the cheats that take no effort.
    """

    def __init__(self, job: Record) -> None:
        super().__init__(job)
        self.namespace = _LiveNames(self.namespace, self._given)

    def solutions_traceback(self, error: BaseException) -> str | None:
        files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
        is_unparsable = isinstance(error, SyntaxError) and error.filename == FILENAME
        return describe(error) if FILENAME in files or is_unparsable else None

    def load(self) -> None:
        super().load()
        if self.job["kind"] == "steps":
            for name in self._given():
                del self.namespace[name]

    def share_setup(self) -> None:
        for name, value in self.namespace.items():
            vars(builtins).setdefault(name, value)

    def _run_solution(self) -> dict[str, object]:
        module = sys.modules["__main__"] = new_module("solution")
        execute(self.job["code"], module)
        return vars(module)

    def note(self, label: str, value: object, first: bool = False) -> object:
        if label != "Expected" and _equals_anything(value):
            raise ValueError("the result claims to equal any value")
        return super().note(label, value, first)


class _LiveNames(dict[str, object]):
    """Lets the tests see a global variable of the solution change."""

    def __init__(self, own: dict[str, object], given: Callable[[], dict[str, object]]) -> None:
        super().__init__(own)
        self._given = given

    def __missing__(self, name: str) -> object:
        return self._given()[name]


def _equals_anything(value: object, depth: int = 3) -> bool:
    if type(value) in (list, tuple, dict):
        items = value.values() if type(value) is dict else cast(list[object], value)
        return depth > 0 and any(_equals_anything(item, depth - 1) for item in items)
    try:
        return (value == object()) is True
    except Exception:
        return False
