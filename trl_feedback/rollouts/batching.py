"""Lets coroutines, each with an attempt of its own, share the calls of a function that takes a list.

This is also how lockstep fits the same contracts as streaming. All attempts of a turn ask in one iteration of the
event loop, in the order of their trees, and the batch runs in the next. No timer decides, so all ranks make the same
batches.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from . import awaiting
from .scheduling import Run, current_run, gather, in_lockstep, on_caller, result_of, start_thread
from .tree import Group, Row

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class _Waiting(Generic[Item, Result]):
    """A batcher's requests in one run."""

    slots: asyncio.Semaphore
    calls: set[asyncio.Task[None]] = field(default_factory=set)  # the loop itself holds tasks only weakly
    by_key: dict[int, dict[asyncio.Future[Result], Item]] = field(default_factory=dict)
    by_group: dict[Group, tuple[list[Item], asyncio.Future[Sequence[Result]]]] = field(default_factory=dict)


class Batcher(Generic[Item, Result]):
    """Calls a function from items to one result each. By default, and in lockstep, one call takes all that wait.

    Args:
        function: It runs on the caller's thread, where signals and collectives work, and may return an awaitable.
        concurrency: If above 0, each request gets a call and a thread to itself, up to so many at once.
        is_async: Whether each request gets a call to itself at once, since the function only starts a coroutine.
        in_background: Whether the one call at a time is made on another thread, while the loop goes on.
    """

    def __init__(
        self,
        function: Callable[[Sequence[Item]], Sequence[Result] | Awaitable[Sequence[Result]]],
        concurrency: int = 0,
        is_async: bool = False,
        in_background: bool = False,
    ) -> None:
        self._function, self._concurrency = function, concurrency
        self._is_async, self._in_background = is_async, in_background
        self._runs: WeakKeyDictionary[Run, _Waiting[Item, Result]] = WeakKeyDictionary()

    async def one(self, item: Item, key: int = 0) -> Result:
        """An item's result. Only items with the same `key` share a call."""
        return await self._join(item, key) if self._shares_calls else (await self.several([item]))[0]

    async def several(self, items: Sequence[Item], key: int = 0) -> Sequence[Result]:
        """The results of items that stay together in one call."""
        if self._shares_calls:
            return await gather(self._join(item, key) for item in items)
        return await self._call(lambda: items)

    @property
    def _shares_calls(self) -> bool:
        return in_lockstep() or not (self._concurrency or self._is_async)

    def _join(self, item: Item, key: int) -> asyncio.Future[Result]:
        """A future for the request alone, so that its timeout does not cancel the call for the others."""
        waiting, result = self._waiting, asyncio.get_running_loop().create_future()
        if key not in waiting.by_key:
            waiting.by_key[key] = {}
            # It starts in the loop's next iteration, when all that are ready have joined.
            call = asyncio.create_task(self._answer(waiting.by_key[key], key))
            waiting.calls.add(call)
            call.add_done_callback(waiting.calls.discard)
        waiting.by_key[key][result] = item
        return result

    async def _answer(self, requests: Collection[asyncio.Future[Result]], key: int) -> None:
        try:
            results = await self._call(lambda: list(self._waiting.by_key.pop(key).values()))
            for request, result in zip(requests, results, strict=True):
                if not request.done():
                    request.set_result(result)
        except (Exception, asyncio.CancelledError) as error:
            for request in requests:
                if not request.done():
                    request.set_exception(error)

    async def _call(self, take: Callable[[], Sequence[Item]]) -> Sequence[Result]:
        async with self._waiting.slots:
            call = partial(self._function, take())
            if (self._concurrency or self._in_background) and not in_lockstep():
                return await result_of(start_thread(lambda: awaiting.resolve(call())))
            results = on_caller(call)
        return await result_of(awaiting.start(results)) if isinstance(results, Awaitable) else results

    @property
    def _waiting(self) -> _Waiting[Item, Result]:
        run = current_run.get()
        if run not in self._runs:
            self._runs[run] = _Waiting(asyncio.Semaphore(self._concurrency or 1))
        return self._runs[run]


class BatchGrader(Batcher[Row, Result]):
    """A `Grader` made of a function of many rows. Unless it has a `concurrency`, that gets whole groups, in order."""

    async def grade(self, row: Row) -> Result:
        group, index = row.group, row.sample.index
        if self._concurrency or in_lockstep():
            return await self.one(row)
        groups = self._waiting.by_group
        rows, results = groups.setdefault(group, ([], asyncio.get_running_loop().create_future()))
        rows.append(row)
        if len(rows) == group.size:  # the last to arrive asks for all
            del groups[group]
            results.set_result(await self.several(sorted(rows, key=lambda row: row.sample.index), group.turn))
        return (await results)[index]
