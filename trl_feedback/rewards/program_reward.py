"""What the rewards that run a program on its task's tests share: which tests may be quoted, and running each once."""

import hashlib
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from ..rollouts.tree import Task, Text, as_text
from ..rollouts.verdict import Verdict
from ..sandbox.client import Sandbox, SandboxError
from ..text.reasoning import finished
from .base import Fault, LogMetric, PooledReward
from .programs import languages
from .programs.cases import are_all_shown
from .programs.execution import Result, feedback
from .programs.extraction import long_integers
from .programs.suites import Suite, Tests, read_suite

Suites: TypeAlias = tuple[Suite | None, Suite | None]  # the visible one and the hidden one
_OPTIONAL = ("hidden_tests", "test_setup", "entry_point", "starter_code", "solution", *languages.COLUMNS)


class ParsedTask(NamedTuple):
    """A task's parsed tests and code, with a digest of its columns."""

    digest: bytes
    visible: Suite | None
    hidden: Suite | None
    starter: str
    reference: str


class Job(NamedTuple):
    """One program to grade on one task. Equal jobs get the same verdict, and are run once."""

    code: str
    task: ParsedTask
    same_process: bool
    prompt: str | None = None  # with `None`, feedback may quote every case of `tests`


class Memory:
    """The tasks and verdicts of one training step, since a retry often repeats an earlier program."""

    def __init__(self, step: int | None = None) -> None:
        self.step = step
        self.verdicts: dict[Job, Verdict | Fault] = {}
        self._by_identity: dict[tuple[int, ...], tuple[Task, ParsedTask]] = {}
        self._by_content: dict[bytes, ParsedTask] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    @property
    def is_full(self) -> bool:
        """Whether to start afresh within a step, which is needed because a whole evaluation set is graded at one."""
        return len(self._by_identity) > 1024

    def recall(self, job: Job) -> bool:
        """Whether the job's verdict is known. A pass of the reference solution holds under any prompt."""
        reference = self.verdicts.get(job._replace(prompt=None))
        if isinstance(reference, Verdict) and reference.solved:
            self.verdicts[job] = reference
        return job in self.verdicts

    def read(self, row: Task, suites: Callable[[Task], Suites]) -> ParsedTask:
        """Parse a row's task, once.

        Rows of one task usually hold the very same tests, which may be too large to compare each time.
        """
        identity = tuple(map(id, row.values()))
        if identity not in self._by_identity:
            with long_integers():
                digest = hashlib.sha256(ascii(row).encode()).digest()
            if digest not in self._by_content:
                reference = row["solution"] if isinstance(row.get("solution"), str) else ""
                self._by_content[digest] = ParsedTask(digest, *suites(row), row.get("starter_code") or "", reference)
            self._by_identity[identity] = row, self._by_content[digest]  # holding the row keeps its ids unique
        return self._by_identity[identity][1]


class ProgramReward(PooledReward):
    """The base of `CodeReward` and `CommandReward`. A subclass finds a reply's program, and runs it on a suite."""

    def __init__(
        self, sandbox: Sandbox, all_or_nothing: bool, max_consecutive_faults: int, quote_tests: Literal["some", "all"]
    ) -> None:
        if quote_tests not in ("some", "all"):
            raise ValueError(f'quote_tests must be "some" or "all", but got {quote_tests!r}.')
        super().__init__(max_consecutive_faults)
        self._all_or_nothing, self._quote_tests = all_or_nothing, quote_tests
        self._sandbox, self._pool, self._memory = sandbox, sandbox.pool, Memory()
        self._placements: dict[bytes, bool | Fault] = {}

    def suites(self, task: Task) -> Suites:
        """A task's tests. Raises `ValueError` if this reward cannot run them."""
        raise NotImplementedError

    def _program(self, completion: Text, task: ParsedTask) -> str:
        raise NotImplementedError

    def _runner(self, job: Job) -> Callable[[Suite], Result] | str:
        """What runs a job's program on a suite, or else why it cannot be run, as feedback."""
        raise NotImplementedError

    def _place(self, task: ParsedTask, memory: Memory) -> bool | Fault:
        """Whether a task's tests share the program's process, or why no program can be scored on it."""
        return False

    def _explained(self, result: Verdict | Fault, completion: Text, prompt: Text) -> Verdict | Fault:
        """A result, or what the whole reply shows to be the better account of it."""
        return result

    def __call__(
        self,
        prompts: Sequence[Text] | None = None,
        completions: Sequence[Text] = (),
        *,
        tests: Sequence[Tests],
        log_metric: LogMetric | None = None,
        **columns: object,
    ) -> list[Verdict | None]:
        completions = finished(prompts, completions, columns)
        rows = _rows(columns | {"tests": tests}, len(completions))
        memory = self._memory_for(getattr(columns.get("trainer_state"), "global_step", None))
        tasks = [memory.read(row, self.suites) for row in rows]
        shown = [_all_text(prompt) if self._quote_tests == "some" else None for prompt in prompts or [""] * len(rows)]
        results = self._results(list(map(self._program, completions, tasks)), tasks, shown, memory)
        results = list(map(self._explained, results, completions, prompts or [""] * len(rows)))
        return self._faults.settle(results, rows, log_metric)

    def _memory_for(self, step: int | None) -> Memory:
        if step is None:  # outside training, nothing is remembered between calls
            return Memory()
        memory = self._memory
        if step != memory.step or memory.is_full:
            memory = self._memory = Memory(step)
        return memory

    def _run(self, programs: Sequence[tuple[str, Task]]) -> list[Verdict | None]:
        """Grade each (program, task) as it is, with no code extracted from it or put before it.

        The feedback is for people, and quotes any of `tests`.
        """
        memory = Memory()
        tasks = [
            memory.read({key: task.get(key) for key in ("tests", *_OPTIONAL)}, self.suites) for _, task in programs
        ]
        results = self._results([code for code, _ in programs], tasks, [None] * len(tasks), memory)
        return self._faults.settle(results, [task for _, task in programs], None)

    def _results(
        self, programs: list[str], tasks: list[ParsedTask], prompts: list[str | None], memory: Memory
    ) -> list[Verdict | Fault]:
        untried = [task for task in tasks if task.digest not in self._placements]
        placements = self._pool.map_distinct(partial(self._place, memory=memory), untried)
        jobs: list[Job | Fault] = []
        for code, task, prompt in zip(programs, tasks, prompts, strict=True):
            placement = placements[task] if task in placements else self._placements[task.digest]
            jobs.append(placement if isinstance(placement, Fault) else Job(code, task, placement, prompt))
        new = [job for job in jobs if isinstance(job, Job) and not memory.recall(job)]
        results = self._pool.map_distinct(self._grade, new)
        memory.verdicts |= {job: result for job, result in results.items() if isinstance(result, Verdict)}
        known = ChainMap(results, memory.verdicts)
        return [job if isinstance(job, Fault) else known[job] for job in jobs]

    def check_task(self, task: Task) -> None:
        """Raise `ValueError` if a dataset row cannot be graded. The trainers call this before they sample."""
        cases = [case for suite in self.suites(task) if suite for case in suite.cases]
        if self._quote_tests == "some" and are_all_shown(cases, _all_text(task.get("prompt") or "")):
            raise ValueError(
                f"The prompt shows all of its tests, such as {cases[0].source!r:.100}, so a table of them would pass. "
                'Add a test that it does not show or, to accept that, set quote_tests="all".'
            )

    def _grade(self, job: Job) -> Verdict | Fault:
        task = job.task
        try:
            if isinstance(run := self._runner(job), str):
                return Verdict(0.0, run, solved=False)
            visible = run(task.visible) if task.visible else Result([])
            hidden = Result(task.hidden.cases if task.hidden else [])
            if task.hidden and not visible.stopped:
                hidden = run(task.hidden)
        except SandboxError as error:
            return Fault(str(error))
        passed, total = len(visible.passes) + len(hidden.passes), visible.total + hidden.total
        if passed == total:
            return Verdict(1.0, "All tests passed.", solved=True)
        text = feedback(visible, task.hidden.cases if task.hidden else [], job.prompt)
        return Verdict(0.0 if self._all_or_nothing else passed / total, text, solved=False)


def _rows(columns: Mapping[str, object], count: int) -> list[Task]:
    """Each completion's cells of the columns that the reward reads."""
    rows: list[Task] = [{} for _ in range(count)]
    for name in (*_OPTIONAL, "tests"):
        cells = columns.get(name)
        if cells is None and name != "tests":
            continue
        if isinstance(cells, str) or not isinstance(cells, Collection) or len(cells) != count:
            raise ValueError(f"{name} must have one entry for each of the {count} completions.")
        for row, cell in zip(rows, cells, strict=True):
            row[name] = cell
    return rows


def parse_suites(task: Task) -> Suites:
    suites = []
    for column in ("tests", "hidden_tests"):
        try:
            suites.append(read_suite(task.get(column), task.get("test_setup"), task.get("entry_point")))
        except ValueError as error:
            raise ValueError(f"In the column {column!r}: {error}.") from error
    if not any(suites):
        raise ValueError("The task has no tests: both 'tests' and 'hidden_tests' are empty.")
    return suites[0], suites[1]


def _all_text(prompt: Text) -> str:
    if isinstance(prompt, str):
        return prompt
    return "\n".join(as_text([{"content": message.get("content")}]) for message in prompt)
