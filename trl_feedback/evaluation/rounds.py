"""Takes a batch of tasks through their rounds. Hidden tests give the score, and never reach the model."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..retry.contexts import Turn
from ..rewards.calling import apply
from ..rollouts.tree import Task
from ..scores.summary import Record
from ..text.reasoning import as_earlier_turn
from .benchmarks import Benchmark, visible_tests
from .generators import Generator, Request
from .grading import Graders
from .settings import Settings


@dataclass
class _Chain:
    """One sample of one task: an attempt, and its retries."""

    name: str
    task: Task
    visible: Task | None  # the task with only its visible tests, if it has any
    attempts: list[Record] = field(default_factory=list)

    def request(self) -> Request:
        history = [Turn(self._shown(attempt), attempt["feedback"]) for attempt in self.attempts]
        return Request(self.task["prompt"], history, zlib.crc32(f"{self.name} {len(history)}".encode()) >> 1)

    def _shown(self, attempt: Record) -> str:
        is_plain = isinstance(self.task["prompt"], str)
        return attempt["reply"] if is_plain else as_earlier_turn(attempt["reply"], attempt["truncated"])


def run_batch(
    benchmark: Benchmark, rows: Sequence[int], generate: Generator, graders: Graders, settings: Settings
) -> list[Record]:
    tasks, records, samples = [benchmark.tasks[row] for row in rows], [], []
    for row, task in zip(rows, tasks, strict=True):
        records.append(describe(task, row, benchmark.digests[row], settings.group_by))
        shown = None
        if benchmark.kind == "code":
            visible = visible_tests(task, graders.code)
            records[-1].update(feedback_from=visible.source, scored_on=visible.scored_on)
            shown = task | {"tests": visible.tests, "hidden_tests": None} if visible.tests else None
        name = f"{settings.seed} {benchmark.name} {row}"
        samples.append([_Chain(f"{name} {sample}", task, shown) for sample in range(settings.num_samples)])
    chains = [chain for of_task in samples for chain in of_task]
    for _ in range(max(settings.rounds)):
        chains = _advance(chains, benchmark.kind, generate, graders) if chains else []
    measures = graders.measure(tasks, [[c.attempts[-1] for c in of_task if c.attempts] for of_task in samples])
    return [
        record | {"samples": [chain.attempts for chain in of_task], "measures": measured}
        for record, of_task, measured in zip(records, samples, measures, strict=True)
    ]


def describe(task: Task, row: int, digest: str, group_by: str | None) -> Record:
    group = task.get(group_by or "difficulty")
    return {
        "row": row,
        "task_id": None if task.get("task_id") is None else str(task["task_id"]),
        "digest": digest,
        "group": None if group in (None, "") else str(group),
        "prompt": task["prompt"],
    }


def _advance(chains: list[_Chain], kind: str, generate: Generator, graders: Graders) -> list[_Chain]:
    """Add an attempt to each chain that fits the model's context, and return those that failed a visible test."""
    replies = generate([chain.request() for chain in chains])
    answered = [(chain, reply) for chain, reply in zip(chains, replies, strict=True) if reply]
    scores = graders.score(kind, [(chain.task, reply.text) for chain, reply in answered])
    for (chain, reply), score in zip(answered, scores, strict=True):
        chain.attempts.append({"reply": reply.text, "truncated": reply.truncated, **score})
    # The visible tests get a run of their own, so that the feedback cannot depend on a hidden one.
    tested = [(chain, (chain.visible, reply.text)) for chain, reply in answered if chain.visible]
    verdicts = apply(graders.code, [row for _, row in tested])
    for (chain, _), verdict in zip(tested, verdicts, strict=True):
        if verdict is not None:
            feedback = verdict.feedback.encode(errors="replace").decode()
            chain.attempts[-1].update(passed_visible=verdict.solved, feedback=feedback)
    return [chain for chain, _ in tested if chain.attempts[-1].get("passed_visible") is False]
