"""Takes a batch of tasks through their rounds, and makes the records that an evaluation stores."""

from collections.abc import Sequence
from dataclasses import replace

from ..records import Record
from ..results.summary import SCORER
from ..retry.failures import NO_ROOM
from ..rollouts.scheduling import gather, run
from ..rollouts.tree import NO_IDS, Attempt, Group, Row, Sample, Task, attempts_of, steps_of
from .benchmarks import Benchmark, visible_tests
from .chains import Chains
from .grading import Examiner, Graders, measures_of
from .settings import Settings

VARIED_TEMPERATURE = 0.8


def run_batch(
    benchmark: Benchmark, rows: Sequence[int], chains: Chains, graders: Graders, settings: Settings
) -> list[Record]:
    """Evaluate some rows, and return a record of each. A sample is a tree with one attempt in each turn."""
    examiner, guidance = Examiner(benchmark.kind, graders, settings), settings.guidance(benchmark.kind)
    tasks = [benchmark.tasks[row] for row in rows]
    records, trees_by_task = [], []
    for row, task in zip(rows, tasks, strict=True):
        record = describe(task, row, benchmark.digests[row], settings.group_by)
        name = f"{settings.seed} {benchmark.name} {row}"
        trees = [chains.build_group(task, f"{name} {sample}") for sample in range(settings.num_samples)]
        if examiner.code:
            visible = visible_tests(task, examiner.code)
            shown = {"tests": visible.tests, "hidden_tests": None}
            examiner.visible |= {tree: tree.task | shown for tree in trees if tree}
            record |= {"feedback_from": visible.source} if examiner.runs_visible_tests else {}
            record |= {"scored_on": visible.scored_on} if benchmark.kind == "code" else {}
        records.append(record)
        trees_by_task.append(trees)

    roots = [tree for trees in trees_by_task for tree in trees if tree]
    chains.grow(roots, examiner, max(settings.rounds) if guidance else 1)
    is_controlled = (guidance == SCORER or settings.resample) and guidance and max(settings.rounds) > 1
    resamples = _resample(roots, examiner, chains, settings) if is_controlled else {}

    for record, trees in zip(records, trees_by_task, strict=True):
        # A sample that did not fit the model's context has no attempts.
        record["samples"] = [list(map(_as_record, attempts_of([tree]))) if tree else [] for tree in trees]
        if is_controlled:
            record["resamples"] = [resamples[tree] if tree else [] for tree in trees]
        if refused := sorted(chains.sampler.left_out - {"max_tokens"}):
            record["refused"] = refused
    graders.ask_judge(tasks, list(map(_finals, records)))
    for task, record in zip(tasks, records, strict=True):
        record["measures"] = measures_of(task, _finals(record))
    return records


def _resample(
    trees: Sequence[Group], examiner: Examiner, chains: Chains, settings: Settings
) -> dict[Group, list[Record]]:
    """For each tree, the attempts that follow a failed first one if each starts afresh. They stop as retries would."""
    varied = replace(settings.sampling, temperature=settings.sampling.temperature or VARIED_TEMPERATURE)
    chains = replace(chains, sampler=replace(chains.sampler, sampling=varied))
    resamples: dict[Group, list[Record]] = {tree: [] for tree in trees}
    latest = {tree: tree for tree in trees}
    for number in range(2, max(settings.rounds) + 1):
        failed = [tree for tree, group in latest.items() if any(attempt.failed for attempt in group.attempts)]
        latest = {tree: replace(tree, attempts=[], name=f"{tree.name} again {number}") for tree in failed}
        examiner.visible |= {latest[tree]: examiner.visible[tree] for tree in failed if tree in examiner.visible}
        chains.grow(list(latest.values()), examiner, 1)
        for tree, group in latest.items():
            resamples[tree] += map(_score_of, group.attempts)
    return resamples


def rescore(benchmark: Benchmark, records: Sequence[Record], graders: Graders, settings: Settings) -> None:
    """Grade stored replies again, since the release that stored them may have graded otherwise."""
    tasks, rows, attempts = [benchmark.tasks[record["row"]] for record in records], [], []
    for task, record in zip(tasks, records, strict=True):
        for chain in (*record["samples"], *record.get("resamples", ())):
            group = Group(task, task["prompt"], NO_IDS)
            rows += [Row(group, Sample(NO_IDS, attempt["reply"], attempt["truncated"])) for attempt in chain]
            attempts += chain
    examiner = Examiner(benchmark.kind, graders, settings, is_guided=False)
    grades = run(gather(map(examiner.grade, rows)), lockstep=True)
    for attempt, grade in zip(attempts, grades, strict=True):
        attempt.update(grade.extra)
    for task, record in zip(tasks, records, strict=True):
        record["measures"] = measures_of(task, _finals(record))


def describe(task: Task, row: int, digest: str, group_by: str | None) -> Record:
    """The part of a task's record that does not depend on the model."""
    group = task.get(group_by or "difficulty")
    return {
        "row": row,
        "task_id": None if task.get("task_id") is None else str(task["task_id"]),
        "digest": digest,
        "group": None if group in (None, "") else str(group),
        "prompt": task["prompt"],
    }


def _finals(record: Record) -> list[Record]:
    return [attempts[-1] for attempts in record["samples"] if attempts]


def _score_of(attempt: Attempt) -> Record:
    record = {"reply": attempt.sample.transcript, "truncated": attempt.sample.truncated, **attempt.grade.extra}
    return record | ({"steps": steps} if (steps := steps_of(attempt.sample.completion)) else {})


def _as_record(attempt: Attempt) -> Record:
    record = _score_of(attempt)
    if attempt.reward is not None:
        record.update(passed_visible=attempt.grade.solved, feedback=attempt.grade.feedback)
    if attempt.not_retried == NO_ROOM:
        record["no_room"] = True
    return record
