"""The grader that calls reward functions as TRL does, and keeps their verdicts."""

import copy
from collections import defaultdict
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

from ..rewards.calling import (
    Completions,
    Output,
    RewardFunction,
    Timer,
    arguments_for,
    call_all,
    checked,
    to_grade,
    watching_reward,
)
from ..rollouts.tree import Grade, Row
from ..support.awaiting import concurrency_of, is_async
from ..support.records import Column, Record
from .events import Work

_Logged = dict[str, list[Column]]  # what was given to `log_extra`
_Result = tuple[float | None, Record]  # one function's reward for one attempt, and its extra columns


@dataclass(frozen=True)
class FunctionGrader:
    functions: Sequence[RewardFunction]
    names: Sequence[str]
    verifier: int = 0
    solved_threshold: float = 1.0
    arguments: Mapping[str, Column] = field(default_factory=dict)  # such as `trainer_state` and `log_metric`
    timer: Timer = nullcontext
    by_score: bool = False  # whether `solved_threshold` overrules what a `Verdict` says

    def grade(self, rows: Sequence[Row]) -> list[Grade]:
        logged: _Logged = defaultdict(list)
        outputs = call_all(self.functions, self.names, self._arguments_for(rows, logged), self.timer)
        grades = list(map(self._to_grade, zip(*outputs, strict=True)))
        for grade, extra in zip(grades, _by_row(logged, len(rows)), strict=True):
            grade.extra = extra
        return grades

    def stages(self) -> list[Work[Row, _Result]]:
        return [
            Work(partial(self._call, function, name), concurrency_of(function), is_async(function))
            for function, name in zip(self.functions, self.names, strict=True)
        ]

    def combine(self, results: Sequence[_Result]) -> Grade:
        grade = self._to_grade([value for value, _ in results])
        grade.extra = {column: value for _, extra in results for column, value in extra.items()}
        return grade

    def _to_grade(self, values: Sequence[float | None]) -> Grade:
        return to_grade(values, self.solved_threshold, self.verifier, self.by_score)

    def _call(
        self, function: RewardFunction, name: str, rows: Sequence[Row]
    ) -> list[_Result] | Awaitable[list[_Result]]:
        logged: _Logged = defaultdict(list)

        def results(output: Output) -> list[_Result]:
            return list(zip(checked(name, output, len(rows)), _by_row(logged, len(rows)), strict=True))

        async def later(output: Awaitable[Output]) -> list[_Result]:
            with watching_reward(name):
                return results(await output)

        with watching_reward(name):
            output = function(**self._arguments_for(rows, logged))
        return later(output) if isinstance(output, Awaitable) else results(output)

    def _arguments_for(self, rows: Sequence[Row], logged: _Logged) -> dict[str, Column]:
        def log_extra(column: str, values: Sequence[Column]) -> None:
            logged[column].extend(values)

        arguments = arguments_for([(row.columns, row.completion) for row in rows])
        arguments["prompts"] = [copy.deepcopy(prompt) for prompt in arguments["prompts"]]
        arguments["completions"] = Completions(copy.deepcopy(arguments["completions"]))
        arguments["completions"].places = [row.group.place(row.sample.index) for row in rows]
        arguments["completion_ids"] = [row.sample.ids.tolist() for row in rows]
        return {**arguments, **self.arguments, "log_extra": log_extra}


def _by_row(logged: _Logged, count: int) -> list[Record]:
    return [{column: values[row] for column, values in logged.items() if row < len(values)} for row in range(count)]
