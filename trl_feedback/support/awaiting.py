"""Lets synchronous code call users' functions whether or not they are asynchronous."""

import asyncio
import os
import threading
from collections.abc import Awaitable
from functools import cache
from typing import TypeVar

T = TypeVar("T")


def resolve(result: T | Awaitable[T]) -> T:
    """The result itself, or a coroutine's once it has finished."""
    if not isinstance(result, Awaitable):
        return result
    future = asyncio.run_coroutine_threadsafe(_awaited(result), loop())
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C it would run on


async def _awaited(result: Awaitable[T]) -> T:
    return await result


@cache
def loop() -> asyncio.AbstractEventLoop:
    """One loop for the whole process, since asynchronous clients are bound to the loop that first used them."""
    new = asyncio.new_event_loop()
    threading.Thread(target=new.run_forever, name="trl_feedback", daemon=True).start()
    return new


os.register_at_fork(after_in_child=loop.cache_clear)  # a child has no thread to run it
