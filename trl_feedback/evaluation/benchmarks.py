"""A set of tasks as it is evaluated: its kind, and for code, which tests may be seen."""

import hashlib
import json
import logging
import os
import warnings
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from datasets import Dataset

from ..generation.episodes import NO_PROMPT
from ..generation.seen import key
from ..rewards.kinds import OWN_REWARD, explain, kind_of
from ..rewards.program_reward import ProgramReward
from ..rewards.programs.suites import Tests
from ..rollouts.tree import Task
from ..tasks.cells import SplitFilter, structured
from ..tasks.files import canonical
from ..tasks.load import load_split
from .examples import docstring_examples

logger = logging.getLogger(__name__)

Source: TypeAlias = str | os.PathLike[str] | Dataset
Sources: TypeAlias = Source | Iterable[Source] | Mapping[str, Source]

_LOADS = "only that the program loads"


@dataclass(frozen=True)
class Benchmark:
    """Tasks of one kind that are scored together."""

    name: str
    kind: str
    tasks: Dataset
    digests: list[str]  # of each task's content, by which two evaluations are paired
    notes: list[str]


@dataclass(frozen=True)
class Choice:
    """Which of a source's rows are scored, and as what."""

    split: str
    config: str | None = None
    limit: int | None = None
    kind: str | None = None  # of all rows, if the user's rewards score them
    seen: Set[str] = frozenset()  # the digests of the prompts that the model was trained on
    include_trained: bool = False
    by_row: bool = False  # whether an environment makes the task from a whole row


def benchmarks_of(name: str, source: Source, choice: Choice) -> list[Benchmark]:
    """Load a source as one benchmark for each kind of task in it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tasks = _tasks(name, source, choice)
    notes = [str(warning.message) for warning in caught if "left out" in str(warning.message)]
    if "prompt" not in tasks.column_names and choice.by_row:
        tasks = tasks.add_column("prompt", [NO_PROMPT] * len(tasks))
    if "prompt" not in tasks.column_names or not len(tasks):
        raise ValueError(f"{name} needs rows with 'prompt', but has {len(tasks)} rows of {tasks.column_names}.")
    tasks, note = _unseen(name, tasks, choice)
    notes += [note] if note else []
    kinds = [choice.kind] * len(tasks) if choice.kind else _kinds(name, tasks)
    if not choice.kind and (isinstance(source, Dataset) or os.path.exists(source)):  # a named set's grader is known
        logger.warning(f"{name}: {explain(kinds)} {OWN_REWARD}")
    benchmarks: list[Benchmark] = []
    for kind in dict.fromkeys(kinds):
        part = tasks.select([row for row, own in enumerate(kinds) if own == kind])
        texts = (json.dumps(task, sort_keys=True, default=str) for task in part)
        digests = [hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts]
        label = name if len(part) == len(tasks) else f"{name}, {kind}"
        benchmarks.append(Benchmark(label, kind, part, digests, [] if benchmarks else notes))
    return benchmarks


def _tasks(name: str, source: Source, choice: Choice) -> Dataset:
    must_split = choice.split != "test"  # tasks that have no splits are all test tasks
    if not isinstance(source, Dataset):
        return load_split(source, choice.split, choice.config, choice.limit, choice.kind == "own", must_split)
    if choice.config is not None:
        raise ValueError(f"config={choice.config!r} selects part of a Hub dataset, but {name} is loaded already.")
    splits = SplitFilter(name, choice.split)
    column = next((column for column in source.column_names if canonical(column) == "split"), None)
    cells = source[column] if column else [None] * len(source)
    rows = [row for row, cell in enumerate(cells) if splits.keeps(f"row {row + 1}", cell)]
    if must_split and str(source.split) != choice.split:
        splits.require_some()
    if len(source) and not rows:
        raise ValueError(f"{name} has no tasks{splits.others}.")
    return source.select(rows[: choice.limit])


def _unseen(name: str, tasks: Dataset, choice: Choice) -> tuple[Dataset, str]:
    """The rows that the model was not trained on, and a note about the others."""
    if not choice.seen:
        return tasks, ""
    told = tasks if choice.by_row else tasks.select_columns("prompt")
    rows = [row for row, task in enumerate(told) if not task["prompt"] or key(task, choice.by_row) not in choice.seen]
    count = len(tasks) - len(rows)
    if not count:
        return tasks, ""
    if choice.include_trained:
        return tasks, f"{name}: this is no test score, since the model was trained on {count} of these tasks."
    if not rows:
        raise ValueError(
            f"{name}: the model was trained on all {count} of these tasks, so they give no test score. Evaluate on "
            "others or, to score these anyway, set include_trained=True, or --include_trained."
        )
    return tasks.select(rows), f"{name}: {count} tasks that the model was trained on are left out."


def _kinds(name: str, tasks: Dataset) -> list[str]:
    """Each task's kind. One that fills no grader's columns has the dataset's kind, and fails its check."""
    by_columns = kind_of(dict.fromkeys(tasks.column_names, True))
    if by_columns is None:
        raise ValueError(
            f"{name} needs rows with 'prompt' and one of 'tests', 'answer' and 'demonstration', but has "
            f"{len(tasks)} rows of {tasks.column_names}. {OWN_REWARD}"
        )
    return [kind_of(task) or by_columns for task in tasks]


def by_name(tasks: Sources) -> dict[str, Source]:
    """One source, a list of them or a mapping from names, as a mapping. A file is named without its folder."""
    if isinstance(tasks, Mapping):
        return dict(tasks)
    sources = [tasks] if isinstance(tasks, str | os.PathLike | Dataset) else list(tasks)
    paths = ["tasks" if isinstance(source, Dataset) else os.fspath(source) for source in sources]
    if not paths or len(set(paths)) < len(paths):
        raise ValueError(f"tasks must name each set once, but got {paths}. Name several datasets in a dict.")
    short = [os.path.basename(os.path.abspath(path)) if os.path.exists(path) else path for path in paths]
    return dict(zip(short if len(set(short)) == len(short) else paths, sources, strict=True))


class Visible(NamedTuple):
    """The tests that give feedback and decide when to stop, and where they and the scoring tests come from."""

    tests: Tests
    source: str
    scored_on: str


def visible_tests(task: Task, reward: ProgramReward) -> Visible:
    """The tests that may give feedback. Without `hidden_tests`, most are held back, or the exam would be shown."""
    visible, hidden = reward.suites(task)
    suite = visible or hidden
    assert suite is not None
    names = [suite.details.get("entry_point"), *suite.names] if suite.kind in ("steps", "pytest") else []
    loads = [f"assert {name} is not None" for name in names if name][:1]
    nothing = _LOADS if loads else "nothing"
    if hidden:
        if not visible:
            return Visible(loads, nothing, "the hidden tests")
        return Visible(task["tests"], "the public tests", "the hidden tests, with the public ones")
    if suite.kind != "stdio" and (examples := _sound_examples(task, reward)):
        return Visible(examples, "the docstring's examples", "the hidden test suite")
    tests = stored if isinstance(stored := structured(task["tests"]), list) else []
    for count in range(1, len(tests)):  # earlier items may only set things up
        try:
            first, _ = reward.suites(task | {"tests": tests[:count]})
        except ValueError:
            continue
        if first and len(first.cases) < len(suite.cases):
            return Visible(tests[:count], "the first test", "the other tests, hidden, with the first")
        break
    return Visible(loads, nothing, "the hidden test suite")


def _sound_examples(task: Task, reward: ProgramReward) -> list[str]:
    """The docstring's examples that the reference solution passes, since a few published ones are wrong."""
    if not (task.get("starter_code") and task.get("entry_point")):
        return []
    examples = docstring_examples(task["starter_code"], task["entry_point"])
    if not task.get("solution"):
        return examples
    verdicts = reward._run([(task["solution"], task | {"tests": [test], "solution": None}) for test in examples])
    return [example for example, verdict in zip(examples, verdicts, strict=True) if verdict and verdict.solved]
