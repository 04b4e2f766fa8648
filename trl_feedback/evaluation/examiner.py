"""The grader of an evaluation's attempts, which keeps what gives the score apart from what gives feedback."""

import copy
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from ..retry.events import Work
from ..retry.grading import FunctionGrader
from ..retry.loop import Grader
from ..retry.streaming import StagedGrader
from ..rewards import CodeReward
from ..rewards.calling import RewardFunction, name_of, to_grade, verdicts_of
from ..rollouts.tree import Grade, Group, Row, Task
from ..support.awaiting import concurrency_of
from .grading import Graders
from .settings import Settings


class _Marker(Grader, StagedGrader, Protocol):
    """A grader that serves both a batch and a stream."""


@dataclass(frozen=True)
class _OneStage:
    """One of this package's graders, which may be called from several threads."""

    run: Callable[[Sequence[Row]], list[Grade]]
    concurrency: int

    def grade(self, rows: Sequence[Row]) -> list[Grade]:
        return self.run(rows)

    def stages(self) -> list[Work[Row, Grade]]:
        return [Work(self.run, self.concurrency)]

    def combine(self, results: Sequence[Grade]) -> Grade:
        return results[0]


class Examiner:
    """The loop's grader. A grade is that of the feedback, and its `extra` is the score, which the loop never reads.

    Attributes:
        code: The grader of code, if the tasks' tests are to be divided into visible and hidden ones.
        visible: For each tree of a code task, that task with only its visible tests.
    """

    def __init__(self, kind: str, graders: Graders, settings: Settings, is_guided: bool = True) -> None:
        own = settings.grader
        self._scorer: _Marker = own or _OneStage(partial(_built_in, graders, kind), concurrency_of(graders.code))
        self._is_own = own is not None
        verifier = own.functions[own.verifier] if own else graders.code
        functions = (settings.feedback_funcs or [verifier] * (kind == "code")) if is_guided else []
        self._guides = list(map(_guide, functions))
        self.runs_visible_tests = any(isinstance(function, CodeReward) for function in functions)
        candidates = [*functions, verifier] if kind == "code" else functions
        self.code = next((function for function in candidates if isinstance(function, CodeReward)), None)
        self.visible: dict[Group, Task] = {}

    def grade(self, rows: Sequence[Row]) -> list[Grade]:
        guided = [guide.grade(self._shown(rows)) for guide in self._guides]
        return [self._joined(score, guides) for score, *guides in zip(self._scorer.grade(rows), *guided, strict=True)]

    def stages(self) -> list[Work[Row, object]]:
        guiding = [stage for guide in self._guides for stage in guide.stages()]
        return [*self._scorer.stages(), *(replace(stage, run=partial(self._run_shown, stage)) for stage in guiding)]

    def combine(self, results: Sequence[object]) -> Grade:
        count = len(results) - len(self._guides)  # each guide has one stage
        guides = [guide.combine([result]) for guide, result in zip(self._guides, results[count:], strict=True)]
        return self._joined(self._scorer.combine(results[:count]), guides)

    def _run_shown(
        self, stage: Work[Row, object], rows: Sequence[Row]
    ) -> Sequence[object] | Awaitable[Sequence[object]]:
        return stage.run(self._shown(rows))

    def _shown(self, rows: Sequence[Row]) -> list[Row]:
        """The rows without their hidden tests, so that no feedback can depend on one."""
        return [Row(replace(group, task=self.visible.get(group.root, group.task)), sample) for group, sample in rows]

    def _joined(self, score: Grade, guides: Sequence[Grade]) -> Grade:
        """An attempt is retried if any guide fails it. With no guide, the scorer decides."""
        if self._is_own:
            score.extra = {"solved": None if score.reward is None else score.solved, "reward": score.reward}
        if not guides:
            return score
        rewards = [guide.reward for guide in guides if guide.reward is not None]
        failed = [guide for guide in guides if guide.reward is not None and not guide.solved]
        feedback = "\n\n".join(filter(None, dict.fromkeys(guide.feedback for guide in failed or guides)))
        return Grade((min(rewards, default=None),), bool(rewards) and not failed, feedback, score.extra)


def _built_in(graders: Graders, kind: str, rows: Sequence[Row]) -> list[Grade]:
    scores = graders.score(kind, [(group.task, sample.transcript) for group, sample in rows])
    return [Grade((None,), extra=score) for score in scores]


def _guide(function: RewardFunction) -> _Marker:
    if not isinstance(function, CodeReward):
        return FunctionGrader([function], [name_of(function)])
    quoting = copy.copy(function)  # it shares the sandbox
    quoting._quote_tests = "all"  # the tests that it is given are the visible ones
    return _OneStage(partial(_on_visible_tests, quoting), concurrency_of(function))


def _on_visible_tests(reward: CodeReward, rows: Sequence[Row]) -> list[Grade]:
    tested = {
        index: (row.group.task, row.sample.transcript) for index, row in enumerate(rows) if row.group.task["tests"]
    }
    verdicts = dict(zip(tested, verdicts_of(reward, list(tested.values())), strict=True))
    return [to_grade([verdicts.get(index)], solved_threshold=1.0) for index in range(len(rows))]
