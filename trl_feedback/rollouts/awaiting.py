"""Lets synchronous code call users' functions, asynchronous or not, on the rank's own device."""

import asyncio
import inspect
import os
import queue
import sys
import threading
from collections.abc import Awaitable, Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")
POLL_SECONDS = 0.1
_THREAD = "trl_feedback"
_LOOPS: dict[str, asyncio.AbstractEventLoop] = {}
_LOCK = threading.Lock()


def resolve(result: T | Awaitable[T]) -> T:
    """Return a result as it is, or wait for it if it is awaitable."""
    if not isinstance(result, Awaitable):
        return result
    name = threading.current_thread().name
    is_nested = name.startswith(_THREAD)  # a coroutine that waited here for its own loop would wait for ever
    return wait(start(result, f"{name}+" if is_nested else _THREAD))


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def concurrency_of(function: object) -> int:
    """How many threads may call one of this package's graders or critics, each with one item. 0 for all else.

    A user's subclass may compare its items, or keep state, so it gets 0 too.
    """
    is_ours = type(function).__module__.startswith("trl_feedback.")
    return getattr(function, "_concurrency", 0) if is_ours else 0


def start(work: Awaitable[T], thread: str = _THREAD) -> Future[T]:
    """Start an awaitable on the event loop of the named thread."""
    return asyncio.run_coroutine_threadsafe(_awaited(work, current_device()), loop(thread))


def wait(future: Future[T]) -> T:
    try:
        return next(as_completed([future])).result()
    finally:
        future.cancel()  # after Ctrl-C it would run on


def as_completed(futures: Collection[Future[T]]) -> Iterator[Future[T]]:
    """The futures as they end. It polls, since an untimed wait misses a Ctrl-C that is delivered to another thread."""
    ended: queue.SimpleQueue[Future[T]] = queue.SimpleQueue()
    for future in futures:
        future.add_done_callback(ended.put)
    left = len(futures)
    while left:
        try:
            future = ended.get(timeout=POLL_SECONDS)
        except queue.Empty:
            continue
        left -= 1
        yield future


async def _awaited(result: Awaitable[T], adopt_device: Callable[[], None]) -> T:
    adopt_device()
    return await result


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    """Run a loop for ever.

    asyncio stops its loop when a task calls `sys.exit`. Started again, it hands the exit to whoever waits for that
    task.
    """
    while True:
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def loop(thread: str = _THREAD) -> asyncio.AbstractEventLoop:
    """The event loop of the named thread.

    Each lasts as long as the process, since asynchronous clients are bound to the loop that first used them.
    """
    with _LOCK:
        if thread not in _LOOPS:
            _LOOPS[thread] = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=(_LOOPS[thread],), name=thread, daemon=True).start()
        return _LOOPS[thread]


os.register_at_fork(after_in_child=_LOOPS.clear)  # a child has no threads to run them


def current_device() -> Callable[[], None]:
    """This thread's CUDA device and stream, as a function that gives them to a new one, which has device 0."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():  # asking would start CUDA in a process that has no use for it
        return lambda: None
    device, stream = torch.cuda.current_device(), torch.cuda.current_stream()

    def adopt() -> None:
        torch.cuda.set_device(device)
        torch.cuda.set_stream(stream)

    return adopt
