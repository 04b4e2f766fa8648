"""Runs one batch's coroutines, and lets them call ordinary functions.

The event loop has a thread of its own, because the caller's may run another loop, as in a notebook, and because a
reward function may start one. The two threads take turns: the loop stands still while the caller's thread runs a
collective or a reward function for it. So trees and tokenizers need no lock.
"""

import asyncio
import concurrent.futures
import contextvars
import queue
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from . import awaiting

T = TypeVar("T")


@dataclass(eq=False)
class Run:
    """What the coroutines and threads of one call of `run` share."""

    loop: asyncio.AbstractEventLoop
    lockstep: bool
    calls: queue.SimpleQueue[Callable[[], None]] = field(default_factory=queue.SimpleQueue)  # for the caller's thread
    ended: Future[None] = field(default_factory=Future)


current_run: contextvars.ContextVar[Run] = contextvars.ContextVar("current_run")


def run(main: Coroutine[None, None, T], lockstep: bool = False, watch: Callable[[], None] = lambda: None) -> T:
    """Run a coroutine to its end. If anything raises, Ctrl-C included, all that is in flight is cancelled.

    Args:
        lockstep: Whether every rank runs the same coroutines, so that they may call collectives. See `in_lockstep`.
        watch: Is called several times a second, and may raise to end the run.
    """
    state, context = Run(asyncio.new_event_loop(), lockstep), contextvars.copy_context()
    context.run(current_run.set, state)
    task = state.loop.create_task(main, context=context)

    def drive() -> T:
        with asyncio.Runner(loop_factory=lambda: state.loop):  # on leaving, it cancels the remaining tasks
            return state.loop.run_until_complete(task)

    outcome = start_thread(drive)
    try:
        outcome.add_done_callback(lambda _: state.calls.put(lambda: None))  # wakes this thread
        while not outcome.done():
            watch()
            try:
                call = state.calls.get(timeout=awaiting.POLL_SECONDS)
            except queue.Empty:
                continue
            call()
        return outcome.result()
    finally:
        _call_soon(state.loop, task.cancel)
        state.ended.set_result(None)
        concurrent.futures.wait([outcome])


def in_lockstep() -> bool:
    """Whether each turn is sampled, graded and expanded as one batch, which all ranks hold."""
    return current_run.get().lockstep


def on_caller(function: Callable[[], T]) -> T:
    """Call a function on the thread that called `run`, where signals and collectives work, and wait for it.

    Its exceptions are raised there, and end the run.
    """
    answer: Future[T] = Future()
    current_run.get().calls.put(lambda: answer.set_result(function()))
    return _wait(answer)


def on_loop(coroutine: Coroutine[None, None, T]) -> T:
    """From a thread of `start_thread`, run a coroutine among the others, and wait for it."""
    return _wait(asyncio.run_coroutine_threadsafe(coroutine, current_run.get().loop))


def start_thread(function: Callable[[], T]) -> Future[T]:
    """Call a function on a daemon thread, so that one that never returns cannot keep the process from ending."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    adopt_device = awaiting.current_device()

    def call() -> None:
        try:
            adopt_device()
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(call,), daemon=True).start()
    return future


async def result_of(future: Future[T]) -> T:
    """Await another thread's future. Cancelling the wait cancels the future.

    `asyncio.wrap_future` would wait for ever on a `StopIteration`, and let a `SystemExit` stop the loop halfway.
    """
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    future.add_done_callback(lambda _: _call_soon(loop, done.set))
    try:
        await done.wait()
    finally:
        future.cancel()
    if isinstance(future.exception(), SystemExit | KeyboardInterrupt):
        return on_caller(future.result)
    return future.result()


async def gather(awaitables: Iterable[Awaitable[T]]) -> list[T]:
    """The results in the order given, whichever ends first. If one raises, the others are cancelled."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _wait(future: Future[T]) -> T:
    """Wait for a future, and give up if the run ends first, since nobody would then complete it."""
    either: list[Future[T] | Future[None]] = [future, current_run.get().ended]
    concurrent.futures.wait(either, return_when=concurrent.futures.FIRST_COMPLETED)  # type: ignore[misc]
    if not future.done():
        raise asyncio.CancelledError
    return future.result()


def _call_soon(loop: asyncio.AbstractEventLoop, function: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # the loop has closed, and nothing waits any more
        loop.call_soon_threadsafe(function)
