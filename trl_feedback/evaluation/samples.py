"""Grades programs that were sampled elsewhere, as they are: a human-eval samples file, or `code_eval`'s input."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..records import Record
from ..results.estimators import pass_at_k
from ..results.evaluation import Evaluation
from ..rewards import CodeReward
from ..tasks.files import read_rows
from .benchmarks import Choice, Sources, benchmarks_of, by_name
from .rounds import describe
from .run import checked_ks

CodeEval = tuple[dict[str, float], dict[int, list[tuple[int, Record]]]]


def evaluate_samples(
    samples: str | os.PathLike[str],
    tasks: Sources = "humaneval",
    *,
    k: Sequence[int] | None = None,
    split: str = "test",
    timeout: float = 6.0,
    workers: int | None = None,
    allow_unisolated: bool = False,
) -> Evaluation:
    """Grade a file in human-eval's form: rows of `task_id` and a `completion` that continues the task's starter code.

    Args:
        samples (`str` or `os.PathLike`):
            The file. Tasks that it has no row for are left out, and counted in the result's notes.
        tasks (`str` or [`~datasets.Dataset`], *optional*, defaults to `"humaneval"`):
            Code tasks with a `task_id`.

    Returns:
        [`Evaluation`]
    """
    (name, source), *others = by_name(tasks).items()
    benchmark = min(benchmarks_of(name, source, Choice(split)), key=lambda part: part.kind != "code")
    if others or benchmark.kind != "code" or "task_id" not in benchmark.tasks.column_names:
        raise ValueError("A samples file is graded against one set of code tasks that have a task_id.")
    rows = {str(task_id): row for row, task_id in enumerate(benchmark.tasks["task_id"])}
    completions: dict[int, list[str]] = defaultdict(list)
    for where, sample in read_rows(Path(samples), bool):
        if not isinstance(sample.get("completion"), str) or str(sample.get("task_id")) not in rows:
            raise ValueError(
                f"{samples}, {where}: expected a 'completion' and a 'task_id' of {name}, but got {sample!r:.100}."
            )
        completions[rows[str(sample["task_id"])]].append(sample["completion"])
    if not completions:
        raise ValueError(f"{samples} has no samples.")
    ks = checked_ks(k, min(map(len, completions.values())))
    chosen = {row: benchmark.tasks[row] for row in sorted(completions)}
    programs = [
        ((task.get("starter_code") or "") + text, task) for row, task in chosen.items() for text in completions[row]
    ]
    with CodeReward(timeout=timeout, workers=workers, allow_unisolated=allow_unisolated, quote_tests="all") as reward:
        outcomes = iter([None if verdict is None else verdict.solved for verdict in reward._run(programs)])
    records = [
        describe(task, row, benchmark.digests[row], None)
        | {"samples": [[{"reply": text, "truncated": False, "solved": next(outcomes)}] for text in completions[row]]}
        | {"scored_on": "all of each task's tests", "measures": {}}
        for row, task in chosen.items()
    ]
    unsampled = len(rows) - len(chosen)
    missing = [f"{name}: {unsampled} tasks have no sample, and are left out."] if unsampled else []
    part = {"name": name, "kind": "code", "notes": benchmark.notes + missing, "tasks": records}
    return Evaluation(
        {"settings": {"model": str(samples), "rounds": [1], "timeout": timeout}, "k": ks, "benchmarks": [part]}
    )


def code_eval(
    predictions: Sequence[Sequence[str]],
    references: Sequence[str],
    k: Sequence[int],
    workers: int | None,
    timeout: float,
    allow_unisolated: bool,
) -> CodeEval:
    """Grade programs as `evaluate`'s module does, and return pass@k with each task's (completion id, result)."""
    programs = [
        (code, {"tests": [tests]}) for codes, tests in zip(predictions, references, strict=True) for code in codes
    ]
    with CodeReward(
        workers=workers, timeout=timeout, allow_unisolated=allow_unisolated, max_consecutive_faults=1, quote_tests="all"
    ) as reward:
        verdicts = iter(reward._run(programs))
    results: dict[int, list[tuple[int, Record]]] = {}
    for task, codes in enumerate(predictions):
        results[task] = []
        for index in range(len(codes)):
            if (verdict := next(verdicts)) is None:
                raise RuntimeError(f"The tests of task {task} could not be run: {reward._faults.latest[0]}")
            outcome = "passed" if verdict.solved else "timed out" if "the time limit" in verdict.feedback else None
            entry = {"passed": verdict.solved, "result": outcome or f"failed: {verdict.feedback}"}
            results[task].append((index, {"task_id": task, "completion_id": index, **entry}))
    counts = [(len(entries), sum(entry["passed"] for _, entry in entries)) for entries in results.values()]
    possible = [value for value in k if counts and all(value <= total for total, _ in counts)]
    return {f"pass@{v}": sum(pass_at_k(*count, v) for count in counts) / len(counts) for v in possible}, results
