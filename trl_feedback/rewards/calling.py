"""The one place that calls reward functions. It passes what TRL passes, and checks what they return."""

import asyncio
import inspect
import math
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import SupportsFloat, TypeAlias

from ..rollouts.awaiting import resolve
from ..rollouts.tree import Grade, Task, Text
from ..rollouts.verdict import Verdict
from ..rollouts.watchdog import watching

Rewards: TypeAlias = list[float | None]
Output: TypeAlias = Iterable[SupportsFloat | None]
RewardFunction: TypeAlias = Callable[..., Output | Awaitable[Output]]
Timer: TypeAlias = Callable[[str], AbstractContextManager[object]]

_SUPPLIED = {"prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric"}
_SHAPING = re.compile(r"trl\.rewards\.(format|other)_rewards\.|trl_feedback\..*\.(format_reward|edit_distance)$")
_GRADERS = re.compile(r"trl\.rewards\..*accuracy_reward$|trl_feedback\..*\.(Code|Command|Math|Countdown|Mixed)Reward$")


class Completions(list[Text]):
    """The list that reward functions get. `places` tells equal completions apart, however a batch is split."""

    places: Sequence[str] = ()


def check_arguments(function: RewardFunction, name: str, columns: Collection[str]) -> None:
    """Check that tasks have every column that a reward function takes as a required argument."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    required = [p.name for p in parameters if p.kind in named and p.default is inspect.Parameter.empty]
    if missing := [key for key in required if key not in {*columns, *_SUPPLIED}]:
        raise ValueError(
            f"The reward function {name!r} needs the column {missing[0]!r}. The dataset's columns are "
            f"{sorted(columns)}. Add or rename the column, or give the argument a default."
        )
    takes_any = hasattr(function, "__wrapped__") or any(p.kind is p.VAR_KEYWORD for p in parameters)
    if not takes_any and not _SUPPLIED.issubset(parameter.name for parameter in parameters):
        raise ValueError(f"The reward function {name!r} is given every column, and more. Add **kwargs to it.")


def columns_of(tasks: Sequence[Task]) -> dict[str, list[object]]:
    """The tasks as one list for each column, with `prompt` as `prompts`."""
    every = dict.fromkeys(name for task in tasks for name in task)
    names = [name for name in every if name not in ("completion", "completion_ids")]
    columns = {name: [task.get(name) for task in tasks] for name in names}
    columns["prompts"] = columns.pop("prompt")
    return columns


def arguments_for(rows: Sequence[tuple[Task, Text]]) -> dict[str, object]:
    """The keyword arguments of a reward function for rows of (task, completion), outside a trainer."""
    tasks, completions = zip(*rows, strict=True)
    outside = {"trainer_state": None, "log_metric": _ignore, "log_extra": _ignore}
    return {**columns_of(tasks), "completions": list(completions), **outside}


def _ignore(name: str, value: object) -> None:
    pass


def apply(reward: RewardFunction, rows: Sequence[tuple[Task, Text]], **arguments: object) -> Rewards:
    """One function's reward for each (task, completion)."""
    if not rows:
        return []
    return call_all([reward], [name_of(reward)], arguments_for(rows) | arguments)[0]


def verdicts_of(reward: RewardFunction, rows: Sequence[tuple[Task, Text]]) -> list[Verdict | None]:
    """Apply one of this package's own rewards, which give only a `Verdict` or `None`."""
    return [value if isinstance(value, Verdict) else None for value in apply(reward, rows)]


def call_all(
    functions: Sequence[RewardFunction],
    names: Sequence[str],
    arguments: Mapping[str, object],
    timer: Timer = nullcontext,
) -> list[Rewards]:
    """Each function's rewards. The synchronous ones run in turn, and then the asynchronous ones together."""
    outputs = []
    for function, name in zip(functions, names, strict=True):
        with timer(name), watching_reward(name):
            outputs.append(function(**arguments))

    async def finish(name: str, output: Output | Awaitable[Output]) -> Output:
        if not isinstance(output, Awaitable):
            return output
        with timer(name), watching_reward(name):
            return await output

    async def finish_all() -> list[Output]:
        return await asyncio.gather(*map(finish, names, outputs))

    ready = [output for output in outputs if not isinstance(output, Awaitable)]
    if len(ready) < len(outputs):
        ready = resolve(finish_all())
    completions = arguments["completions"]
    assert isinstance(completions, Sequence)
    return [checked(name, output, len(completions)) for name, output in zip(names, ready, strict=True)]


def watching_reward(name: str) -> AbstractContextManager[None]:
    return watching(f"The reward function {name!r}")


def name_of(reward: object) -> str:
    function = _without_partials(reward)
    return str(getattr(function, "__name__", type(function).__name__))


def _without_partials(function: object) -> object:
    return _without_partials(function.func) if isinstance(function, partial) else function


def distinct_names(names: Sequence[str]) -> list[str]:
    """The names made distinct: those that repeat, as for two partials of one function, get their place added."""
    return [f"{name}_{place}" if names.count(name) > 1 else name for place, name in enumerate(names)]


def checked(name: str, output: Output, expected: int) -> Rewards:
    """Check that a function gave one finite number, `Verdict` or `None` for each completion. NaN becomes `None`."""
    try:
        if isinstance(output, Mapping | Set | bytes):
            raise TypeError("its keys would be taken for the rewards")
        values = [value if value is None or isinstance(value, Verdict) else _number(value) for value in output]
    except TypeError as error:
        raise TypeError(
            f"The reward function {name!r} must return a list of numbers, Verdicts or None, one for each completion, "
            f"but gave the {type(output).__name__} {output!r:.200}."
        ) from error
    if len(values) != expected:
        raise ValueError(f"The reward function {name!r} returned {len(values)} rewards for {expected} completions.")
    if any(value is not None and math.isinf(value) for value in values):
        raise ValueError(f"The reward function {name!r} returned an infinite reward. Return a finite one, or None.")
    return [None if value is None or math.isnan(value) else value for value in values]


def _number(value: SupportsFloat) -> float:
    if isinstance(value, str | bytes):
        raise TypeError("text is not a reward")
    return float(value)


def to_grade(
    values: Sequence[float | None], solved_threshold: float, verifier: int = 0, by_score: bool = False
) -> Grade:
    """Combine one attempt's rewards. The verifier decides on success. Its feedback comes first, then the others'.

    With `by_score`, only the threshold decides, and not what a `Verdict` says.
    """
    rewards = tuple(None if value is None else float(value) for value in values)
    verdict = values[verifier]
    if verdict is None:
        return Grade(rewards, verifier=verifier)
    stated = verdict.solved if isinstance(verdict, Verdict) and not by_score else None
    solved = verdict >= solved_threshold if stated is None else stated
    remarks = [value.feedback for value in (verdict, *values) if isinstance(value, Verdict) and value.feedback]
    # Lone surrogates, which programs can print, cannot be tokenised or stored.
    feedback = "\n\n".join(dict.fromkeys(remarks)).encode(errors="replace").decode()
    return Grade(rewards, solved, feedback, verifier=verifier)


def evident_verifier(functions: Sequence[object], weights: Sequence[float]) -> int | None:
    """The place of the one reward function that can be meant to tell right from wrong. `None` if that is unclear."""
    names = [_qualified_name(function) for function in functions]
    places = [place for place, name in enumerate(names) if not _SHAPING.match(name)]
    if len(places) > 1:
        places = [place for place in places if weights[place]]
    if len(places) == 1:
        return places[0]
    graders = [place for place in places if _GRADERS.match(names[place])]
    return 0 if len(functions) == 1 or graders == [0] else None


def knows_score(function: object, verifier: object) -> bool:
    """Whether a function is a grader of gold answers, or does just what the verifier does."""

    def essence(one: object) -> object:
        if isinstance(one, partial):
            return (one.func, one.args, one.keywords) if one.args or one.keywords else essence(one.func)
        return one if inspect.isroutine(one) or not hasattr(one, "__dict__") else (type(one), repr(vars(one)))

    return bool(_GRADERS.match(_qualified_name(function))) or essence(function) == essence(verifier)


def _qualified_name(function: object) -> str:
    function = _without_partials(function)
    named = function if inspect.isroutine(function) else type(function)
    return f"{named.__module__}.{named.__qualname__}"


def verifier_index(choice: str | int | None, names: Sequence[str]) -> int:
    """The place of the reward function that `choice` names or numbers. By default it is the first."""
    if isinstance(choice, str) and names.count(choice) == 1:
        return names.index(choice)
    if choice is None or str(choice) in map(str, range(len(names))):
        return int(choice or 0)
    raise ValueError(
        f"verifier={choice!r} must name exactly one of the reward functions, {list(names)}, or give its place from 0."
    )
