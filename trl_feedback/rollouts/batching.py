"""Lets coroutines, each with an attempt of its own, share the calls of a function that takes a list.

This is also how lockstep fits the same contracts as streaming. All attempts of a turn ask in one iteration of the
event loop, in the order of their trees, and the batch runs in the next. No timer decides, so all ranks make the same
batches.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from . import awaiting
from .scheduling import Run, current_run, in_lockstep, on_caller, result_of, start_thread
from .tree import Group, Row

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Batch(NamedTuple, Generic[Item, Result]):
    """The items that wait for one call, and that call's results."""

    items: list[Item]
    results: asyncio.Future[Sequence[Result]]


@dataclass
class _Waiting(Generic[Item, Result]):
    """A batcher's requests in one run."""

    slots: asyncio.Semaphore
    by_key: dict[int, _Batch[Item, Result]] = field(default_factory=dict)
    by_group: dict[Group, _Batch[Item, Result]] = field(default_factory=dict)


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
        (result,) = await self.several([item], key)
        return result

    async def several(self, items: Sequence[Item], key: int = 0) -> Sequence[Result]:
        """The results of items that stay together in one call. Only items with the same `key` share a call."""
        if (self._concurrency or self._is_async) and not in_lockstep():
            return await self._call(lambda: items)
        batches = self._waiting.by_key
        if key not in batches:  # its task starts in the loop's next iteration, when all that are ready have joined
            batches[key] = _Batch([], asyncio.create_task(self._call(lambda: batches.pop(key).items)))
        batch = batches[key]
        start = len(batch.items)
        batch.items.extend(items)
        results = await asyncio.shield(batch.results)  # one request's timeout must not cancel the call for the others
        return results[start : start + len(items)]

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
        rows, results = groups.setdefault(group, _Batch([], asyncio.get_running_loop().create_future()))
        rows.append(row)
        if len(rows) == group.size:  # the last to arrive asks for all
            del groups[group]
            results.set_result(await self.several(sorted(rows, key=lambda row: row.sample.index), group.turn))
        return (await results)[index]
