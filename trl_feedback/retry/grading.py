"""The grader that calls reward functions as TRL does, and keeps their verdicts."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from ..rewards.calling import RewardFunction, Timer, arguments_for, call_all, to_grade
from ..rollouts.tree import Grade, Row
from ..support.records import Column


@dataclass(frozen=True)
class FunctionGrader:
    functions: Sequence[RewardFunction]
    names: Sequence[str]
    verifier: int = 0
    solved_threshold: float = 1.0
    arguments: Mapping[str, Column] = field(default_factory=dict)  # such as `trainer_state` and `log_metric`
    timer: Timer = nullcontext

    def grade(self, rows: Sequence[Row]) -> list[Grade]:
        logged: dict[str, list[Column]] = defaultdict(list)

        def log_extra(column: str, values: Sequence[Column]) -> None:
            logged[column].extend(values)

        arguments = arguments_for([(row.columns, row.sample.completion) for row in rows])
        arguments["prompts"] = [copy.deepcopy(prompt) for prompt in arguments["prompts"]]
        arguments["completions"] = copy.deepcopy(arguments["completions"])
        arguments["completion_ids"] = [row.sample.ids.tolist() for row in rows]
        outputs = call_all(
            self.functions, self.names, {**arguments, **self.arguments, "log_extra": log_extra}, self.timer
        )
        grades = [to_grade(values, self.solved_threshold, self.verifier) for values in zip(*outputs, strict=True)]
        for column, values in logged.items():
            for grade, value in zip(grades, values, strict=False):
                grade.extra[column] = value
        return grades
