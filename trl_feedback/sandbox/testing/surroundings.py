"""Passes on what two processes would share if they were one: folder, environment, limits, seeds and warnings."""

import importlib
import os
import sys
import warnings
from collections.abc import Callable, Sequence

Settings = tuple[str, dict[str, str], int | None]

_DEEPEST_VALUE = 10_000  # frames, for encoding and decoding
_MOST_WARNINGS = 20
_STATE_ACCESSORS = {"random": ("getstate", "setstate"), "numpy.random": ("get_state", "set_state")}


class SettingsWatcher:
    """In the test process: notices when the tests change a setting."""

    def __init__(self) -> None:
        self._own_limit = sys.getrecursionlimit()
        self._last = self._now()

    def changed(self) -> Settings | None:
        before, self._last = self._last, self._now()
        return self._last if self._last != before else None

    def _now(self) -> Settings:
        # pytest's own variable names the case, with its parameters, which may be the expected values.
        environment = {name: os.environ[name] for name in os.environ if not name.startswith("PYTEST_")}
        limit = sys.getrecursionlimit()
        return os.getcwd(), environment, None if limit == self._own_limit else limit


def adopt(folder: str, environment: dict[str, str], recursion_limit: int | None) -> None:
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.setrecursionlimit(recursion_limit or sys.getrecursionlimit())


class SeedWatcher:
    """In the test process: notices when the tests seed the random numbers of one of `modules`.

    Nothing flows back, or a solution could choose the inputs that the tests draw.
    """

    def __init__(self, modules: Sequence[str]) -> None:
        self._seeded: set[str] = set()
        for name in modules:
            members = vars(importlib.import_module(name))
            for setter in ("seed", _STATE_ACCESSORS[name][1]):
                members[setter] = self._watched(name, members[setter])

    def take(self) -> list[tuple[str, object]]:
        """Each module that was seeded since the last time, with its present state."""
        seeded, self._seeded = self._seeded, set()
        return [(name, getattr(sys.modules[name], _STATE_ACCESSORS[name][0])()) for name in sorted(seeded)]

    def _watched(self, name: str, setter: Callable[..., None]) -> Callable[..., None]:
        def watched(*args: object, **kwargs: object) -> None:
            self._seeded.add(name)
            setter(*args, **kwargs)

        return watched


def adopt_seed(module: str, state: object) -> None:
    getattr(importlib.import_module(module), _STATE_ACCESSORS[module][1])(state)


class Warnings:
    """In the solution's process: keeps its warnings for the tests."""

    def __init__(self) -> None:
        self._kept: list[tuple[str, type]] = []
        warnings.simplefilter("always")
        warnings.showwarning = self._keep

    def take(self) -> list[tuple[str, type]]:
        taken, self._kept = self._kept, []
        return taken

    def _keep(self, message: Warning | str, category: type[Warning], *place: object, **named: object) -> None:
        if len(self._kept) < _MOST_WARNINGS:
            self._kept.append((str(message), category))


class RoomForDeepValues:
    """The block in which a message is encoded or decoded. Each enters several, and `contextmanager` is slow."""

    def __enter__(self) -> None:
        self._limit = sys.getrecursionlimit()
        sys.setrecursionlimit(self._limit + _DEEPEST_VALUE)

    def __exit__(self, *exception: object) -> None:
        sys.setrecursionlimit(self._limit)
