"""Long-lived helper processes, started apart from the trainer, that any thread may borrow."""

import os
import queue
import site
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

from ..options import require_count

ROOT = str(Path(__file__).resolve().parents[2])
_LAUNCH = (  # the socket gets the lowest free descriptor, whatever its number in the trainer
    "import importlib, os, sys; channel = os.dup(int(sys.argv[3])); os.close(int(sys.argv[3])); "
    "sys.path.insert(0, sys.argv[1]); module = importlib.import_module(sys.argv[2]); "
    "del sys.path[0]; module.main(channel)"
)
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "PYTHONINTMAXSTRDIGITS": "0",
    "LD_BIND_NOW": "1",  # or each forked process would look the same symbols up again
    "MALLOC_ARENA_MAX": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class Helper:
    """A process that runs `module.main(descriptor)` in a fresh interpreter, with none of this process's secrets."""

    def __init__(self, module: str, kind: socket.SocketKind, **environment: str) -> None:
        self.socket, theirs = socket.socketpair(socket.AF_UNIX, kind)
        libraries = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-B", "-c", _LAUNCH, ROOT, module, str(theirs.fileno())],
                env=_ENVIRONMENT | libraries | {"PYTHONUSERBASE": site.getuserbase()} | environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.close = weakref.finalize(self, _stop, self.process, self.socket, os.getpid())


def _stop(process: "subprocess.Popen[bytes]", channel: socket.socket, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            channel.shutdown(socket.SHUT_RDWR)  # a plain close would not reach the helper while a fork holds a copy
        with suppress(subprocess.TimeoutExpired):
            process.wait(timeout=5)
        process.kill()
        process.wait()
    channel.close()


def available_cores() -> int:
    """This process's share of the cores that it may use, when several ranks run on one machine."""
    return max(len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE") or 1), 1)


H = TypeVar("H", bound=Helper, covariant=True)
T = TypeVar("T")
R = TypeVar("R")


class Pool(Generic[H]):
    """A fixed number of helpers. They start on first use, and end with `close`, this object or the process."""

    def __init__(self, start: Callable[[], H], workers: int | None) -> None:
        if sys.platform != "linux":
            raise RuntimeError(f"The graders need Linux, but this is {sys.platform}.")
        if workers is not None:
            require_count("workers", workers)
        self._start = start
        self.size = workers or available_cores()
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._idle: queue.LifoQueue[H | None] = queue.LifoQueue()
        for _ in range(self.size):
            self._idle.put(None)

    def __reduce__(self) -> tuple[type, tuple[Callable[[], H], int]]:
        return type(self), (self._start, self.size)

    @contextmanager
    def borrow(self) -> Iterator[H]:
        """Lend a helper, waiting for one if need be. An exception ends it, since its state is then unknown."""
        if self._pid != os.getpid():
            self._reset()  # the helpers belong to the process that this one was forked from
        helper = self._idle.get()
        try:
            if not helper or helper.process.poll() is not None:
                helper = self._start()
            yield helper
        except BaseException:
            if helper:
                helper.close()
            helper = None
            raise
        finally:
            self._idle.put(helper)

    def map_distinct(self, function: Callable[[T], R], items: Iterable[T]) -> dict[T, R]:
        """Apply a function that borrows helpers once to each distinct item, keeping them all busy."""
        distinct = list(dict.fromkeys(items))
        if len(distinct) <= 1:
            return {item: function(item) for item in distinct}
        executor = ThreadPoolExecutor(self.size)
        try:
            return dict(zip(distinct, executor.map(function, distinct), strict=True))
        finally:
            executor.shutdown(cancel_futures=True)

    def close(self) -> None:
        for helper in [self._idle.get() for _ in range(self.size)]:
            if helper:
                helper.close()
            self._idle.put(None)
