"""Takes a batch of tasks through their rounds. Hidden tests give the score, and never reach the model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..backends.sampling import Backend
from ..retry.events import Work
from ..retry.grading import FunctionGrader
from ..rewards.calling import to_grade, verdicts_of
from ..rollouts.tree import Attempt, Grade, Group, Row, Task, attempts_of
from ..solving.chains import grow_chains
from ..support.awaiting import concurrency_of
from ..support.records import Column, Record
from .benchmarks import Benchmark, visible_tests
from .grading import Graders
from .settings import Settings


@dataclass
class _Examiner:
    """The loop's grader. A grade is the visible tests', and its `extra` is the score, which the loop never reads."""

    kind: str
    graders: Graders
    visible: dict[Group, Task] = field(default_factory=dict)  # for each tree, its task with only its visible tests

    def grade(self, rows: Sequence[Row]) -> list[Grade]:
        scores = self.graders.score(self.kind, [(group.task, sample.transcript) for group, sample in rows])
        grades = self._visible_grades(rows)
        for grade, score in zip(grades, scores, strict=True):
            grade.extra = score
        return grades

    def stages(self) -> list[Work[Row, Grade]]:
        return [Work(self.grade, concurrency_of(self.graders.code))]

    def combine(self, results: Sequence[Grade]) -> Grade:
        return results[0]

    def _visible_grades(self, rows: Sequence[Row]) -> list[Grade]:
        """The visible tests get a run of their own, so that the feedback cannot depend on a hidden one."""
        tested = {}
        for index, (group, sample) in enumerate(rows):
            if group.root in self.visible:
                tested[index] = (self.visible[group.root], sample.transcript)
        verdicts = dict(zip(tested, verdicts_of(self.graders.code, list(tested.values())), strict=True))
        return [to_grade([verdicts.get(index)], solved_threshold=1.0) for index in range(len(rows))]


@dataclass(frozen=True)
class _OwnExaminer:
    """The user's rewards give the feedback and the score alike."""

    rewards: FunctionGrader

    def grade(self, rows: Sequence[Row]) -> list[Grade]:
        return list(map(_scored, self.rewards.grade(rows)))

    def stages(self) -> Sequence[Work[Row, Column]]:
        return self.rewards.stages()

    def combine(self, results: Sequence[Column]) -> Grade:
        return _scored(self.rewards.combine(results))


def _scored(grade: Grade) -> Grade:
    grade.extra = {"solved": None if grade.reward is None else grade.solved, "reward": grade.reward}
    return grade


def run_batch(
    benchmark: Benchmark, rows: Sequence[int], backend: Backend, graders: Graders, settings: Settings
) -> list[Record]:
    """Each sample of each task is a tree with one attempt in each turn."""
    examiner, system_prompt = _Examiner(benchmark.kind, graders), settings.habits.system_prompt
    tasks = [benchmark.tasks[row] for row in rows]
    records, trees_by_task = [], []
    for row, task in zip(rows, tasks, strict=True):
        record = describe(task, row, benchmark.digests[row], settings.group_by)
        name = f"{settings.seed} {benchmark.name} {row}"
        trees = [backend.plant(task, f"{name} {sample}", system_prompt) for sample in range(settings.num_samples)]
        if benchmark.kind == "code":
            visible = visible_tests(task, graders.code)
            record.update(feedback_from=visible.source, scored_on=visible.scored_on)
            if visible.tests:
                shown = task | {"tests": visible.tests, "hidden_tests": None}
                examiner.visible.update(dict.fromkeys(filter(None, trees), shown))
        records.append(record)
        trees_by_task.append(trees)

    grader = _OwnExaminer(settings.grader) if settings.grader else examiner
    planted = [tree for trees in trees_by_task for tree in trees if tree]
    grow_chains(planted, backend, grader, settings.habits, max(settings.rounds))

    finals = []
    for record, trees in zip(records, trees_by_task, strict=True):
        record["samples"] = list(map(_as_records, trees))
        finals.append([attempts[-1] for attempts in record["samples"] if attempts])
    for record, measures in zip(records, graders.measure(tasks, finals), strict=True):
        record["measures"] = measures
    return records


def describe(task: Task, row: int, digest: str, group_by: str | None) -> Record:
    group = task.get(group_by or "difficulty")
    return {
        "row": row,
        "task_id": None if task.get("task_id") is None else str(task["task_id"]),
        "digest": digest,
        "group": None if group in (None, "") else str(group),
        "prompt": task["prompt"],
    }


def _as_records(tree: Group | None) -> list[Record]:
    """A sample that did not fit the model's context has no attempts."""
    return [_as_record(attempt) for attempt in attempts_of([tree])] if tree else []


def _as_record(attempt: Attempt) -> Record:
    record = {"reply": attempt.sample.transcript, "truncated": attempt.sample.truncated, **attempt.grade.extra}
    if attempt.reward is not None:
        record.update(passed_visible=attempt.grade.solved, feedback=attempt.grade.feedback)
    return record
