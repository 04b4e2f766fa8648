"""The grader that calls reward functions as TRL does, and keeps their verdicts."""

import copy
from collections import defaultdict
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

from ..rollouts.awaiting import concurrency_of, is_async
from ..rollouts.batching import BatchGrader
from ..rollouts.scheduling import gather
from ..rollouts.tree import Grade, Row
from .calling import (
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

_Logged: TypeAlias = dict[str, list[object]]  # what was given to `log_extra`, by column


class _Result(NamedTuple):
    """One function's reward for one attempt, and the extra columns that it logged."""

    reward: float | None
    extra: dict[str, object]


@dataclass(frozen=True)
class FunctionGrader:
    """Grades with a user's reward functions, of which the one at `verifier` decides what is solved."""

    functions: Sequence[RewardFunction]
    names: Sequence[str]
    verifier: int = 0
    solved_threshold: float = 1.0
    arguments: Mapping[str, object] = field(default_factory=dict)  # such as `trainer_state` and `log_metric`
    by_score: bool = False  # whether `solved_threshold` overrules what a `Verdict` says

    async def grade(self, row: Row) -> Grade:
        results = await gather(grader.grade(row) for grader in self._by_function)
        extra = {column: value for result in results for column, value in result.extra.items()}
        return self._to_grade([result.reward for result in results], extra)

    def grade_batch(self, rows: Sequence[Row], timer: Timer = nullcontext) -> list[Grade]:
        """Grade any rows on this thread, with one call of each function, as a rank does with its share of a turn."""
        logged: _Logged = defaultdict(list)
        outputs = call_all(self.functions, self.names, self._arguments_for(rows, logged), timer)
        return list(map(self._to_grade, zip(*outputs, strict=True), _by_row(logged, len(rows))))

    @cached_property
    def _by_function(self) -> list[BatchGrader[_Result]]:
        return [
            BatchGrader(partial(self._call, function, name), concurrency_of(function), is_async(function))
            for function, name in zip(self.functions, self.names, strict=True)
        ]

    def _to_grade(self, rewards: Sequence[float | None], extra: dict[str, object]) -> Grade:
        grade = to_grade(rewards, self.solved_threshold, self.verifier, self.by_score)
        grade.extra = extra
        return grade

    def _call(
        self, function: RewardFunction, name: str, rows: Sequence[Row]
    ) -> list[_Result] | Awaitable[list[_Result]]:
        logged: _Logged = defaultdict(list)

        def results(output: Output) -> list[_Result]:
            return list(map(_Result, checked(name, output, len(rows)), _by_row(logged, len(rows))))

        async def later(output: Awaitable[Output]) -> list[_Result]:
            with watching_reward(name):
                return results(await output)

        with watching_reward(name):
            output = function(**self._arguments_for(rows, logged))
        return later(output) if isinstance(output, Awaitable) else results(output)

    def _arguments_for(self, rows: Sequence[Row], logged: _Logged) -> dict[str, object]:
        """The keyword arguments for `rows`. Prompts and completions are copies, since a function may change them."""

        def log_extra(column: str, values: Sequence[object]) -> None:
            logged[column].extend(values)

        completions = Completions(copy.deepcopy(row.completion) for row in rows)
        completions.places = [row.group.place(row.sample.index) for row in rows]
        return {
            **arguments_for([(row.columns, row.completion) for row in rows]),
            "prompts": [copy.deepcopy(row.columns["prompt"]) for row in rows],
            "completions": completions,
            "completion_ids": [row.sample.ids.tolist() for row in rows],
            **self.arguments,
            "log_extra": log_extra,
        }


def _by_row(logged: _Logged, count: int) -> list[dict[str, object]]:
    return [{column: values[row] for column, values in logged.items() if row < len(values)} for row in range(count)]
