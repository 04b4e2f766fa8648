"""Runs a user's tools and environments for one episode at a time, each episode on a thread of its own."""

import asyncio
import inspect
import logging
import queue
import re
import threading
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

from ..options import refuse, require_seconds
from ..records import Record
from ..rewards.calling import name_of
from ..rewards.naming import find_named
from ..rollouts import awaiting
from ..rollouts.scheduling import on_caller, result_of
from ..rollouts.tree import Task, content_text
from ..text.replies import Tool

logger = logging.getLogger(__name__)

T = TypeVar("T")
Factory: TypeAlias = Callable[[], object]
Factories: TypeAlias = Factory | Mapping[str, Factory]
TOOL_TIMEOUT = 60.0
_SET_UP_TIMES = 10  # the time limits that an environment may take to be built, reset, scored or closed
_GRACE_SECONDS = 5.0  # for a call that was running when its episode was cancelled
# Tools often catch these two and return them, so the model would be told of them and nobody else.
_WRONG_THREAD = re.compile(r"SQLite objects created in a thread can only be used|signal only works in main thread")


class Result(NamedTuple):
    """What the model is told of one call."""

    text: str
    failed: bool = False


def named_tools(tools: Sequence[Tool | str] | Tool | str | None) -> list[Tool]:
    """Tools, each of which may be given as FILE.py:NAME or MODULE:NAME. A name may stand for a list of them."""
    found: list[Tool] = []
    for tool in [tools] if isinstance(tools, str) or callable(tools) else tools or ():
        named = find_named(tool, "tools") if isinstance(tool, str) else tool
        found += named if isinstance(named, list | tuple) else [named]  # type: ignore[list-item]
    if odd := [tool for tool in found if not inspect.isroutine(tool)]:
        raise ValueError(f"tools must be functions, but one is {odd[0]!r:.100}. A class is an environment_factory.")
    return found


def named_factory(factory: Factories | str | None) -> Factories | None:
    """An `environment_factory`, which may be given by name likewise."""
    found = find_named(factory, "environment_factory") if isinstance(factory, str) else factory
    if not (found is None or callable(found) or isinstance(found, Mapping)):
        raise ValueError(f"environment_factory must be a class, a function or a dict of them, but is {found!r:.100}.")
    return found


def owns_reward(factory: Factories | str) -> bool:
    """Whether environments score their own episodes. Those of a factory that is no class are taken to."""
    found = named_factory(factory)
    builders = found.values() if isinstance(found, Mapping) else [found]
    return any(not inspect.isclass(build) or hasattr(build, "get_reward") for build in builders)


class Toolbox:
    """The tools and the kinds of environment that episodes may use, as TRL takes them.

    Args:
        timeout: Seconds for one call. With 0, calls run one at a time on the caller's thread.
        probes: An instance of each kind of environment, if there is one already. They only show their methods.
    """

    def __init__(
        self,
        tools: Sequence[Tool] | None,
        factory: Factories | None,
        timeout: float | None,
        probes: Mapping[str | None, object] | None = None,
    ) -> None:
        require_seconds("tool_timeout", timeout)
        self.tools, self.timeout, self._is_routed = list(tools or ()), timeout, isinstance(factory, Mapping)
        self.factories: dict[str | None, Factory] = {}
        if factory is not None:
            self.factories = dict(factory.items()) if isinstance(factory, Mapping) else {None: factory}
        probes = probes or {name: build() for name, build in self.factories.items()}
        self.classes = list(dict.fromkeys(map(type, probes.values())))
        self.offered = {name: [*self.tools, *_tools_of(probe)] for name, probe in probes.items()} or {None: self.tools}
        for probe in probes.values():
            if not callable(getattr(probe, "reset", None)):
                raise ValueError(f"environment_factory gave a {type(probe).__name__}, which has no reset method.")
            if close := _closer_of(probe):
                with suppress(Exception):  # it was never reset, which `close` may take for granted
                    awaiting.resolve(close())
        self._idle: dict[str | None, list[Session]] = {name: [] for name in self.offered}
        self._reported: set[tuple[str, type]] = set()
        self.working: set[str] = set()  # the tools that have given a result

    @property
    def names(self) -> list[str]:
        return sorted({name_of(tool) for tools in self.offered.values() for tool in tools})

    def kind_of(self, task: Task) -> str | None:
        """The name of the environment in which a task is played."""
        name = task.get("environment") if self._is_routed else None
        if name not in self.offered:
            raise ValueError(f"A task has environment={name!r}, but environment_factory has {list(self.offered)}.")
        return name

    def lend(self, task: Task) -> "Session":
        kind = self.kind_of(task)
        return self._idle[kind].pop() if self._idle[kind] else Session(self, kind)

    def take_back(self, session: "Session") -> None:
        self._idle[session.kind].append(session)

    def report(self, name: str, error: Exception) -> None:
        """Log each kind of a tool's errors once, since they may be the tool's fault and not the model's."""
        if (name, type(error)) not in self._reported:
            self._reported.add((name, type(error)))
            logger.warning(f"The tool {name} failed, and the model is told so: {error!r:.300}")


class Session:
    """One environment, or none, with the thread on which it and the tools run. It serves one episode at a time."""

    def __init__(self, toolbox: Toolbox, kind: str | None) -> None:
        self._toolbox, self.kind = toolbox, kind
        self.environment: object = None
        self._thread, self._is_sound = _Thread(), True

    async def reset(self, task: Task) -> str:
        """Start an episode, and return what the environment adds to the prompt."""
        if self.kind not in self._toolbox.factories:
            return ""
        row = {name: value for name, value in task.items() if self.kind is None or name != "environment"}

        def start() -> object:
            if self.environment is None:
                self.environment = self._toolbox.factories[self.kind]()
            return self.environment.reset(**row)  # type: ignore[attr-defined]

        return _as_text(await self._run(start, "The environment's reset()", _SET_UP_TIMES))

    async def answer(self, calls: Sequence[Record]) -> list[Result]:
        """Make a reply's calls in their order, or together if all are asynchronous."""
        own = _tools_of(self.environment) if self.environment is not None else []
        tools = {name_of(tool): tool for tool in [*self._toolbox.tools, *own]}
        functions = [call.get("function") or {} for call in calls]
        if all(awaiting.is_async(tools.get(function.get("name", ""))) for function in functions):
            return await asyncio.gather(*(self._call(tools, function) for function in functions))
        return [await self._call(tools, function) for function in functions]

    async def _call(self, tools: Mapping[str, Tool], function: Record) -> Result:
        name = str(function.get("name"))
        if name not in tools:
            return Result(str({"error": f"Tool {name} not found."}), failed=True)
        try:
            value = await self._run(lambda: tools[name](**function["arguments"]), f"The tool {name}")
        except Exception as error:
            self._toolbox.report(name, error)
            result = Result(_as_text({"error": str(error)}), failed=True)
        else:
            result = Result("None" if value is None else _as_text(value))
        found = _WRONG_THREAD.search(result.text[:500]) if self._toolbox.timeout else None
        if not (found or result.failed):
            self._toolbox.working.add(name)
        if found and (result.failed or name not in self._toolbox.working):  # a result may also just quote those words
            raise ValueError(
                f"The tool {name} cannot run on its episode's thread ({found[0]}). Set tool_timeout=0, and tools run "
                "one at a time on the main thread."
            )
        return result

    async def reward(self) -> object:
        """What the environment's `get_reward` gives, if it has one."""
        score = getattr(self.environment, "get_reward", None)
        return score and await self._run(score, "The environment's get_reward()", _SET_UP_TIMES)

    async def close(self) -> None:
        """End the episode. An environment that has no `close` is kept for the next one, as in TRL."""
        close = _closer_of(self.environment)
        if self._is_sound and not close:
            self._toolbox.take_back(self)
        if not close:
            return
        try:
            await _within(self._thread.start(lambda: None), _GRACE_SECONDS, "A call")
        except TimeoutError:
            self._thread = _Thread()
        try:
            await self._run(close, "The environment's close()", _SET_UP_TIMES)
        except Exception as error:
            logger.warning(f"An environment could not be closed: {error!r:.300}")

    async def _run(self, function: Callable[[], object], name: str, times: int = 1) -> object:
        timeout, future = self._toolbox.timeout, Future[object]()
        seconds = timeout * times if timeout else None
        if timeout:
            future = self._thread.start(function)
        else:
            on_caller(partial(_settle, future, function))
        try:
            value = await _within(future, seconds, name)
            return await _within(awaiting.start(value), seconds, name) if isinstance(value, Awaitable) else value
        except (TimeoutError, asyncio.CancelledError) as error:
            self._is_sound = False  # the call may yet change its environment
            if isinstance(error, TimeoutError) and not future.done():
                self._thread = _Thread()
            raise


class _Thread:
    """Runs functions in turn. It is a daemon, so that one that never returns cannot keep the process from ending."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(self._calls, awaiting.current_device()), daemon=True).start()
        weakref.finalize(self, self._calls.put, None)

    def start(self, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._calls.put(partial(_settle, future, function))
        return future


def _serve(calls: "queue.SimpleQueue[Callable[[], None] | None]", adopt_device: Callable[[], None]) -> None:
    adopt_device()
    while call := calls.get():
        call()
        del call  # it holds the session, whose end is what ends this thread


def _settle(future: Future[T], function: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except SystemExit as stop:  # of a model's code, or of argparse
            future.set_exception(RuntimeError(f"It exited with the status {stop.code}."))
        except BaseException as error:
            future.set_exception(error)


async def _within(future: Future[T], seconds: float | None, name: str) -> T:
    try:
        async with asyncio.timeout(seconds):
            return await result_of(future)
    except TimeoutError:
        if future.done() and not future.cancelled():  # in time, while the loop stood still for a reward function
            return future.result()
        raise TimeoutError(f"{name} did not finish in {seconds:g} seconds.") from None


def _tools_of(environment: object) -> list[Tool]:
    """An environment's public methods, as in TRL, but for the one that closes it."""
    names = [name for name, _ in inspect.getmembers(type(environment), inspect.isfunction) if name[0] != "_"]
    own = {"reset", "get_reward", "close" if _closer_of(environment) else ""}
    return [getattr(environment, name) for name in names if name not in own]


def _closer_of(environment: object) -> Callable[[], object] | None:
    """A `close` that needs no argument. One that does, as of a door, is a tool."""
    close = getattr(environment, "close", None)
    try:
        inspect.signature(close).bind()  # type: ignore[arg-type]
    except TypeError:
        return None
    return close


def _as_text(content: object) -> str:
    if isinstance(content, list) and any(isinstance(part, dict) and "image" in part for part in content):
        raise refuse("images from tools or environments", "attempts are trained as text only", "Return text")
    return content_text(content).encode(errors="replace").decode()
