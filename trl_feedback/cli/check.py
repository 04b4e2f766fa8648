"""Find the tasks that cannot be passed, or that an empty reply passes, with our graders or your own reward."""

import argparse
import logging
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from ..records import Options
from ..rollouts.tree import Task
from . import options

if TYPE_CHECKING:
    from datasets import Dataset

    from ..rewards import CodeReward, MathReward

_BATCH = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="a short name, a Hub id or a local file")
    options.add(parser, "reward_funcs", "your own, as for eval (default: the grader that the tasks suit)", nargs="+")
    options.add(parser, "verifier", "which of several decides what is solved")
    options.add(parser, "solved_threshold", "its reward for a solution (default: 1)", type=float)
    options.add(parser, "reference_column", "the replies that should pass (default: solution, demonstration or answer)")
    options.add_task_options(parser)
    options.add_sandbox_options(parser)
    parser.epilog = "The exit status is 0 if every task is sound, 1 if some are not, and 2 on an error."


def run(args: argparse.Namespace) -> int:
    graders = logging.getLogger("trl_feedback.rewards")
    level = graders.level
    graders.setLevel(logging.ERROR)  # the report lists their faults
    try:
        if args.reward_funcs:
            from .check_reward import check_reward

            return check_reward(args)
        options.refuse(args, ("verifier", "solved_threshold", "reference_column"), "without --reward_funcs")
        return _check(args)
    finally:
        graders.setLevel(level)


def _check(args: argparse.Namespace) -> int:
    from ..rewards import CodeReward, MathReward
    from ..rewards.code import BOUNDARY, UNPASSABLE
    from ..rewards.kinds import explain, kind_of
    from ..tasks.load import load_split

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tasks = load_split(args.dataset, args.split, args.config, args.limit, own_reward=False, must_split=True)
    left_out = [str(warning.message) for warning in caught if "left out" in str(warning.message)]
    settings: Options = options.given(args, ("timeout", "workers")) | {"max_consecutive_faults": sys.maxsize}
    print(f"Tasks: {len(tasks)}")
    kinds = list(map(kind_of, tasks))
    if not {"code", "maths"}.intersection(kinds):
        raise ValueError(f"{args.dataset} has neither tests nor answers, so there is nothing to check.")
    code_rows, maths_rows = ([row for row, own in enumerate(kinds) if own == kind] for kind in ("code", "maths"))
    print(f"{args.dataset}: {explain(kind for kind in kinds if kind in ('code', 'maths'))}", file=sys.stderr)
    references = _grade(MathReward(**settings), tasks, maths_rows, _worked_answer, "Reference answers")
    empty = {}
    if code_rows:
        reward = CodeReward(**settings, allow_unisolated=args.allow_unisolated, quote_tests="all")
        in_force, missing = reward._sandbox.isolation()
        print(f"Isolation: {'; '.join(in_force)}", *(f"NOT isolated: {line}" for line in missing), sep="\n")
        references |= _grade(reward, tasks, code_rows, lambda task: task.get("solution"), "Reference solutions")
        empty = _grade(reward, tasks, code_rows, _empty_program, "Empty programs")

    failing = {row: cause.removeprefix(f"{UNPASSABLE}: ") for row, (solved, cause) in references.items() if not solved}
    shared = {row: "" for row, cause in failing.items() if cause.startswith(BOUNDARY)}
    trivial = {row: "" for row, (solved, _) in empty.items() if solved}
    unreadable = {row: cause for row, (solved, cause) in empty.items() if solved is None}
    print(f"Reference solutions that pass: {len(references) - len(failing)} of {len(references)}")
    if len(references) < len(tasks):
        print(f"Tasks with no reference solution: {len(tasks) - len(references)}")
    list_tasks(
        "Tasks that cannot be passed",
        tasks,
        {row: cause for row, cause in (unreadable | failing).items() if row not in shared},
    )
    if shared:
        list_tasks('Tasks that pass only in one process, and so need same_process="if_needed"', tasks, shared)
    if empty:
        list_tasks("Tasks that an empty program passes", tasks, trivial)
    for line in left_out:
        print(options.printable(line))
    return int(bool(failing or trivial or unreadable or left_out))


def _grade(
    reward: "CodeReward | MathReward",
    tasks: "Dataset",
    rows: list[int],
    write: Callable[[Task], str | None],
    label: str,
) -> dict[int, tuple[bool | None, str]]:
    """Grade the program that `write` gives for each row, if any: whether it is solved (`None` for a fault), and why."""
    from tqdm import tqdm

    from ..rewards.calling import verdicts_of

    results: dict[int, tuple[bool | None, str]] = {}
    for start in tqdm(range(0, len(rows), _BATCH), label, unit="batch", leave=False, disable=None):
        batch = {row: tasks[row] for row in rows[start : start + _BATCH]}
        programs = {row: program for row, task in batch.items() if (program := write(task))}
        verdicts = verdicts_of(reward, [(batch[row], program) for row, program in programs.items()])
        causes = iter(reward._faults.latest)
        for row, verdict in zip(programs, verdicts, strict=True):
            results[row] = (None, next(causes)) if verdict is None else (verdict.solved, verdict.feedback)
    return results


def _empty_program(task: Task) -> str:
    """A program that only defines the names that the tests use, as functions that do nothing."""
    from ..rewards.code import read_suites

    names = sorted({name for suite in read_suites(task) if suite for name in suite.names})
    return "".join(f"def {name}(*args, **kwargs):\n    pass\n" for name in names) or "pass"


def _worked_answer(task: Task) -> str:
    """A reply that should be graded as correct: the task's solution, or else its answer in a box."""
    solution = task.get("solution") or ""
    return solution if "\\boxed" in solution else f"$\\boxed{{{task['answer'].strip('$')}}}$"


def list_tasks(title: str, tasks: "Dataset", causes: Mapping[int, str]) -> None:
    """Print a count of tasks, and then each with its cause."""
    print(f"{title}: {len(causes)}")
    for row, cause in sorted(causes.items()):
        name = tasks[row].get("task_id")
        label = f"task {row + 1}" + (f" ({name})" if name else "")
        print(f"  {options.printable(f'{label}: {cause}' if cause else label):.300}")
