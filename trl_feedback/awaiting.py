"""Lets synchronous code call users' functions whether or not they are asynchronous."""

import asyncio
import inspect
import threading
from functools import cache
from typing import Any


def resolve(result: Any) -> Any:
    """The result itself, or a coroutine's once it has finished."""
    return asyncio.run_coroutine_threadsafe(result, _loop()).result() if inspect.iscoroutine(result) else result


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One loop for the whole process, since asynchronous clients are bound to the loop that first used them."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="trl_feedback", daemon=True).start()
    return loop
