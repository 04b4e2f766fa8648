"""Chooses which of this package's graders suits a task, and has the reward that asks the right one for each."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self, cast

import yaml

from ..records import Options
from ..rollouts.awaiting import concurrency_of
from ..rollouts.tree import Task, Text
from ..rollouts.verdict import Verdict
from .calling import RewardFunction
from .code import CodeReward
from .command import CommandReward
from .countdown import CountdownReward
from .maths import MathReward
from .naming import find_named, load_named


class Kind(NamedTuple):
    """A kind of task: the columns that mark it, and the name of its grader."""

    columns: tuple[str, ...]
    grader: str


KINDS = {  # the first whose columns a task fills
    "code": Kind(("tests",), "CodeReward"),
    "countdown": Kind(("numbers", "target"), "CountdownReward"),
    "maths": Kind(("answer",), "MathReward"),
    "writing": Kind(("demonstration",), "a judge"),
}
COLUMNS = ("hidden_tests", *(column for kind in KINDS.values() for column in kind.columns))
_CLASSES = {"code": CodeReward, "command": CommandReward, "math": MathReward}
_EXAMPLE = "{command: {run: node main.js, filename: main.js}}"
OWN_REWARD = "To grade with a function of your own, set reward_funcs, such as --reward_funcs mine.py:reward."


def kind_of(task: Task) -> str | None:
    filled = {column for column in COLUMNS if task.get(column) not in (None, "", "[]", [])}
    if "hidden_tests" in filled and "tests" in task:
        return "code"
    return next((name for name, kind in KINDS.items() if filled.issuperset(kind.columns)), None)


def explain(kinds: Iterable[str]) -> str:
    """Say which grader was chosen for the tasks, and why."""
    parts = []
    for name, count in Counter(kinds).items():
        kind = KINDS[name]
        columns = " and ".join(map(repr, kind.columns))
        parts.append(f"{count} tasks as {name}, with {kind.grader}, because they have {columns}")
    return f"grading {'; '.join(parts)}."


class MixedReward:
    """Grades each task by its kind: code if it has `tests`, Countdown if `numbers` and `target`, maths if an `answer`.

    Args:
        code, maths, countdown (*optional*):
            The graders, where their defaults do not suit.
    """

    def __init__(
        self,
        code: CodeReward | None = None,
        maths: MathReward | None = None,
        countdown: CountdownReward | None = None,
    ) -> None:
        self.__name__ = type(self).__name__
        self._graders: dict[str | None, CodeReward | MathReward | CountdownReward] = {
            "code": code or CodeReward(),
            "maths": maths or MathReward(),
            "countdown": countdown or CountdownReward(),
        }

    def __call__(
        self, prompts: Sequence[Text] | None = None, completions: Sequence[Text] = (), **columns: object
    ) -> list[Verdict | None]:
        columns |= {"prompts": prompts, "completions": list(completions)}
        cells = {name: list(column) for name in COLUMNS if isinstance(column := columns.get(name), Iterable)}
        kinds = [self._kind({name: cells[name][row] for name in cells}) for row in range(len(completions))]
        verdicts: dict[int, Verdict | None] = {}
        for kind in dict.fromkeys(kinds):
            rows = [row for row, own in enumerate(kinds) if own == kind]
            grader: Callable[..., list[Verdict | None]] = self._graders[kind]
            verdicts.update(zip(rows, grader(**_select(columns, rows)), strict=True))
        return [verdicts[row] for row in range(len(kinds))]

    @property
    def _concurrency(self) -> int:
        return min(map(concurrency_of, self._graders.values()))

    def _kind(self, task: Task) -> str | None:
        if (kind := kind_of(task)) not in self._graders:
            raise ValueError(f"The task has neither 'tests' nor an 'answer'. {OWN_REWARD}")
        return kind

    def check_task(self, task: Task) -> None:
        """Raise `ValueError` if a dataset row cannot be graded. The trainers call this before they sample."""
        grader = self._graders[self._kind(task)]
        if not isinstance(grader, CountdownReward):
            grader.check_task(task)

    def close(self) -> None:
        for grader in self._graders.values():
            grader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _select(columns: Mapping[str, object], rows: Sequence[int]) -> dict[str, object]:
    """The arguments of a reward function, with each column cut down to `rows`."""
    selected = dict(columns)
    for name, values in columns.items():
        if isinstance(values, list | tuple):
            selected[name] = [values[row] for row in rows]
    return selected


def named_reward(reference: str | Options | RewardFunction, option: str) -> RewardFunction:
    """The reward function that `reference` names: `"code"`, `"math"`, `file.py:name`, `module:name`, or itself.

    A class with options is a mapping from its name to them, or that as YAML: `{command: {run: ..., filename: ...}}`.
    """
    if callable(reference):
        return reference
    if isinstance(reference, str) and reference.lstrip().startswith("{"):
        try:
            reference = yaml.safe_load(reference)
        except yaml.YAMLError as error:
            raise ValueError(f"{option}: {reference!r:.200} is not valid YAML. {error}") from error
    if isinstance(reference, str):
        return _built(reference, {}, option) if reference in _CLASSES else load_named(reference, option)
    if not isinstance(reference, Mapping):
        raise TypeError(f"{option} must be reward functions or their names, but got {reference!r:.100}.")
    name, options = next(iter(reference.items()), ("", None))
    if len(reference) != 1 or not isinstance(options, Mapping):
        raise ValueError(f"{option}: a reward with options is written as {_EXAMPLE}, but got {reference!r:.200}.")
    return _built(name, dict(options), option)


def _built(name: str, options: Options, option: str) -> RewardFunction:
    build = _CLASSES.get(name) or find_named(name, option)
    if not inspect.isclass(build):
        raise ValueError(f"{option}: {name} is given options, so it must be a class.")
    try:
        inspect.signature(build).bind(**options)
    except TypeError as error:
        raise ValueError(f"{option}: {name} cannot be built, {error}. Give its options as in {_EXAMPLE}.") from None
    return cast(RewardFunction, build(**options))
