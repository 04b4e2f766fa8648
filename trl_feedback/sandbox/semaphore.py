"""Inside the sandbox: lets `multiprocessing`'s thread pool and locks work without the host's shared memory."""

import _multiprocessing
import threading

_RECURSIVE = 0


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


def keep_semaphores_in_process() -> None:
    vars(_multiprocessing)["SemLock"] = _ThreadSemaphore
