"""Runs slow work side by side, and hands each result back to one thread, so that the trees need no lock."""

import queue
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from ..support import awaiting, devices
from ..support.records import Column

I = TypeVar("I")  # noqa: E741
T = TypeVar("T")

_POLL_SECONDS = 0.1


@dataclass(frozen=True, eq=False)
class Work(Generic[I, T]):
    """A function from items to one result for each, and how it may be called.

    By default it is called on the thread that runs the loop, where signals work, with all the items that are ready.

    Attributes:
        concurrency: If above 0, each request gets a call and a thread to itself, up to so many at once.
        is_async: Whether each request gets a call to itself at once, since the function only starts a coroutine.
        in_background: Whether the one call at a time is made on another thread.
    """

    run: Callable[[Sequence[I]], Sequence[T] | Awaitable[Sequence[T]]]
    concurrency: int = 0
    is_async: bool = False
    in_background: bool = False


class _Request(NamedTuple):
    items: Sequence[Column]
    kind: int  # only requests of one kind share a call
    then: Callable[[Sequence[Column]], None]


class Events:
    """`watch` is called often, and may raise to end the run."""

    def __init__(self, watch: Callable[[], None] = lambda: None) -> None:
        self._watch = watch
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._awaited: set[Future[Column]] = set()
        self._waiting: dict[Work[Column, Column], list[_Request]] = defaultdict(list)
        self._running: Counter[Work[Column, Column]] = Counter()
        self._is_closed = False

    def now(self) -> float:
        return time.perf_counter()

    def after(self, future: Future[T], then: Callable[[Future[T]], None]) -> None:
        def handle() -> None:
            self._awaited.remove(future)
            then(future)

        self._awaited.add(future)
        future.add_done_callback(lambda _: self._inbox.put(handle))

    def request(self, work: Work[I, T], items: Sequence[I], then: Callable[[Sequence[T]], None], kind: int = 0) -> None:
        self._waiting[work].append(_Request(items, kind, then))

    def ask_from_another_thread(self, begin: Callable[[Future[T]], None]) -> T:
        """Have the loop's thread call `begin`, and wait until something gives the future a result."""
        answer: Future[T] = Future()
        self._inbox.put(partial(begin, answer))
        while not self._is_closed:
            with suppress(TimeoutError):
                return answer.result(_POLL_SECONDS)
        raise InterruptedError("Sampling has stopped.")

    def run(self) -> None:
        """Until nothing is left. If anything raises, the rest is cancelled."""
        try:
            while self._awaited or any(self._waiting.values()):
                self._watch()
                while not self._inbox.empty():
                    self._inbox.get()()
                self._start_threads()
                if not self._call_here() and self._awaited:
                    self._wait()
        finally:
            self._is_closed = True
            for future in self._awaited:
                future.cancel()

    def _wait(self) -> None:
        try:
            handle = self._inbox.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return
        handle()

    def _start_threads(self) -> None:
        for work, waiting in self._waiting.items():
            while waiting and self._running[work] < (work.concurrency or work.in_background):
                requests = self._take(work)
                self._running[work] += 1
                call = self._in_thread(partial(_finish, work, _items_of(requests)))
                self.after(call, partial(self._end_thread, work, requests))

    def _call_here(self) -> bool:
        """One call, since more may have become ready by its end."""
        due = (work for work, waiting in self._waiting.items() if waiting)
        work = next((work for work in due if not work.concurrency and not work.in_background), None)
        if work is None:
            return False
        requests = self._take(work)
        results = work.run(_items_of(requests))
        if isinstance(results, Awaitable):
            self.after(awaiting.start(results), lambda call: _hand_out(requests, call.result()))
        else:
            _hand_out(requests, results)
        return True

    def _take(self, work: Work[I, T]) -> list[_Request]:
        waiting = self._waiting[work]
        if work.concurrency or work.is_async:
            return [waiting.pop(0)]
        kind = waiting[0].kind
        taken = [request for request in waiting if request.kind == kind]
        waiting[:] = [request for request in waiting if request.kind != kind]
        return taken

    def _end_thread(self, work: Work[I, T], requests: list[_Request], call: Future[Sequence[T]]) -> None:
        self._running[work] -= 1
        _hand_out(requests, call.result())

    def _in_thread(self, function: Callable[[], T]) -> Future[T]:
        """A daemon, so that a call that never returns cannot keep the process from ending."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        adopt_device = devices.of_this_thread()

        def run() -> None:
            try:
                adopt_device()
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future


def _finish(work: Work[I, T], items: Sequence[I]) -> Sequence[T]:
    return awaiting.resolve(work.run(items))


def _items_of(requests: list[_Request]) -> list[Column]:
    return [item for request in requests for item in request.items]


def _hand_out(requests: list[_Request], results: Sequence[Column]) -> None:
    start = 0
    for request in requests:
        request.then(results[start : start + len(request.items)])
        start += len(request.items)
