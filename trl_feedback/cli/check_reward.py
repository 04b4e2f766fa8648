"""`trl-feedback check --reward_funcs`: tries a user's own reward on replies that should pass, and that should fail."""

import argparse
import time
from collections.abc import Mapping, Sequence

from ..evaluation.reward_funcs import check_tasks, functions_of, grader_for
from ..generation.inference_config import InferenceConfig
from ..rewards import CodeReward
from ..rewards.grader import FunctionGrader
from ..rewards.leaks import DEFAULT_COLUMN, withhold_gold
from ..rollouts.tree import NO_IDS, Attempt, Group, Row, Sample, Task, Text, as_text
from ..tasks.load import load_split
from . import options
from .check import list_tasks

_REFERENCES = ("solution", "demonstration", "reference", "answer")
_BATCH, _SHOWN = 64, 3


def check_reward(args: argparse.Namespace) -> int:
    names = args.reward_funcs
    if "code" not in names:
        options.refuse(args, options.SANDBOX, "on your own reward")
    dataset = load_split(args.dataset, args.split, args.config, args.limit, options.has_own_reward(names), True)
    rewards = [CodeReward(**options.given(args, options.SANDBOX)) if name == "code" else name for name in names]
    functions, tasks = functions_of(rewards, "--reward_funcs", {}), list(dataset)
    check_tasks(tasks, functions, "Task", None)
    grader = grader_for(functions, InferenceConfig(), args.verifier, args.solved_threshold)
    column = _reference_column(args.reference_column, dataset.column_names)
    references = {row: _as_reply(task[column]) for row, task in enumerate(tasks) if column and task[column] is not None}

    if "math" in names:  # which looks for a final answer
        references = {
            row: text if "boxed" in text else f"$\\boxed{{{tasks[row]['answer']}}}$" for row, text in references.items()
        }

    started = time.perf_counter()
    own = _grade(grader, tasks, references)
    empty = _grade(grader, tasks, dict.fromkeys(range(len(tasks)), ""))
    others = _grade(grader, tasks, _of_other_tasks(references, tasks))
    seconds, count = time.perf_counter() - started, len(own) + len(empty) + len(others)

    failing = {row: _why(attempt) for row, attempt in own.items() if not attempt.grade.solved}
    trivial, lax = ({row: "" for row, attempt in wrong.items() if attempt.grade.solved} for wrong in (empty, others))
    print(f"Tasks: {len(tasks)}")
    if column:
        print(f"References that pass, from the column {column!r}: {len(own) - len(failing)} of {len(own)}")
        list_tasks("Tasks whose reference fails", dataset, failing)
    if others:
        list_tasks("Tasks that another task's reference passes", dataset, lax)
    elif column:
        print("No other task's reference was tried, since none differs.")
    else:
        print("No column holds a reference, so nothing shows that a task can be passed. See --reference_column.")
    list_tasks("Tasks that an empty reply passes", dataset, trivial)
    unscored = {row: "" for wrong in (empty, others) for row, attempt in wrong.items() if attempt.reward is None}
    if unscored:
        list_tasks("Tasks on which a wrong reply gets None, and so is never corrected", dataset, unscored)
    _print_feedback({**empty, **others})
    print(f"Grading took {seconds:.2f} seconds for {count} replies: {1000 * seconds / count:.1f} ms each.")
    return int(bool(failing or trivial or lax or unscored))


def _reference_column(given: str | None, columns: Sequence[str]) -> str | None:
    if given and given not in columns:
        raise ValueError(f"--reference_column {given!r} is not among the columns, {list(columns)}.")
    return given or next((name for name in _REFERENCES if name in columns), None)


def _as_reply(cell: object) -> str:
    return as_text(cell) if isinstance(cell, list) and cell and isinstance(cell[0], dict) else str(cell)


def _of_other_tasks(references: Mapping[int, str], tasks: Sequence[Task]) -> dict[int, str]:
    """For each task, the reference of the next that has another answer or, with none, another reference."""
    kinds = {row: str(tasks[row].get("answer") or reference) for row, reference in references.items()}
    by_kind = {kinds[row]: reference for row, reference in references.items()}
    following = dict(zip(by_kind, [*by_kind.values()][1:] + [*by_kind.values()][:1], strict=True))
    return {row: following[kind] for row, kind in kinds.items()} if len(by_kind) > 1 else {}


def _grade(grader: FunctionGrader, tasks: Sequence[Task], replies: Mapping[int, str]) -> dict[int, Attempt]:
    rows = []
    for number, reply in replies.items():
        prompt = tasks[number]["prompt"]
        completion: Text = reply if isinstance(prompt, str) else [{"role": "assistant", "content": reply}]
        rows.append(Row(Group(tasks[number], prompt, NO_IDS), Sample(NO_IDS, completion)))
    grades = [
        grade for start in range(0, len(rows), _BATCH) for grade in grader.grade_batch(rows[start : start + _BATCH])
    ]
    return {number: Attempt(*row, grade) for number, row, grade in zip(replies, rows, grades, strict=True)}


def _why(attempt: Attempt) -> str:
    if attempt.reward is None:
        return "it could not be scored"
    return f"its reward is {attempt.reward:g}. {attempt.feedback}"


def _print_feedback(wrong: Mapping[int, Attempt]) -> None:
    failures = dict([(row, attempt) for row, attempt in wrong.items() if attempt.failed][:_SHOWN])
    withhold_gold(list(failures.values()), DEFAULT_COLUMN)
    print("Feedback on a wrong reply, as a model would see it:")
    for row, attempt in failures.items():
        print(f"  task {row + 1}: {options.printable(attempt.feedback) or '(none; a Verdict would give some)':.600}")
