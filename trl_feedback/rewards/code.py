"""The reward for code."""

import hashlib
import logging
import re
import textwrap
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

from ..rollouts.tree import Task, Text, as_text, question_of
from ..rollouts.verdict import Verdict
from ..sandbox.client import Sandbox, SandboxError
from ..sandbox.limits import Limits
from ..text.reasoning import finished
from .base import Fault, LogMetric, PooledReward
from .programs import languages
from .programs.cases import are_all_shown
from .programs.execution import Result, feedback, run_suite
from .programs.extraction import extract_code, long_integers, other_language, parse
from .programs.suites import Suite, Tests, read_suite

logger = logging.getLogger(__name__)

UNPASSABLE = "the task's reference solution fails its tests"
BOUNDARY = 'the task\'s reference solution passes only in the process of its tests. Set same_process="if_needed"'


class _Task(NamedTuple):
    """A task's parsed tests and code, with a digest of its columns."""

    digest: bytes
    visible: Suite | None
    hidden: Suite | None
    starter: str
    reference: str


class _Job(NamedTuple):
    """One program to grade on one task. Equal jobs get the same verdict, and are run once."""

    code: str
    task: _Task
    same_process: bool
    prompt: str | None = None  # with `None`, feedback may quote every case of `tests`


class _Memory:
    """The tasks and verdicts of one training step, since a retry often repeats an earlier program."""

    def __init__(self, step: int | None = None) -> None:
        self.step = step
        self.verdicts: dict[_Job, Verdict | Fault] = {}
        self._by_identity: dict[tuple[int, ...], tuple[Task, _Task]] = {}
        self._by_content: dict[bytes, _Task] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    @property
    def is_full(self) -> bool:
        """Whether to start afresh within a step, which is needed because a whole evaluation set is graded at one."""
        return len(self._by_identity) > 1024

    def recall(self, job: _Job) -> bool:
        """Whether the job's verdict is known. A pass of the reference solution holds under any prompt."""
        reference = self.verdicts.get(job._replace(prompt=None))
        if isinstance(reference, Verdict) and reference.solved:
            self.verdicts[job] = reference
        return job in self.verdicts

    def read(self, row: Task) -> _Task:
        """Parse a row's task, once.

        Rows of one task usually hold the very same tests, which may be too large to compare each time.
        """
        identity = tuple(map(id, row.values()))
        if identity not in self._by_identity:
            with long_integers():
                digest = hashlib.sha256(ascii(row).encode()).digest()
            if digest not in self._by_content:
                reference = row["solution"] if isinstance(row.get("solution"), str) else ""
                self._by_content[digest] = _Task(digest, *read_suites(row), row.get("starter_code") or "", reference)
            self._by_identity[identity] = row, self._by_content[digest]  # holding the row keeps its ids unique
        return self._by_identity[identity][1]


class CodeReward(PooledReward):
    """Runs the Python in each completion against its task's tests, in a sandbox, and returns a [`Verdict`].

    It reads the column `tests`, and `hidden_tests`, `test_setup`, `entry_point` and `starter_code` if they exist.
    Hidden tests are scored and never quoted. A fault of the grader gives `None`, and so does a task whose reference,
    the column `solution`, fails its tests.

    Args:
        timeout (`float`, *optional*, defaults to `6.0`):
            Seconds for one test case, not counting time spent waiting for a core. A case that exceeds it ends the
            attempt, and the cases after it fail.
        total_timeout (`float`, *optional*, defaults to `120.0`):
            The same, for all the visible cases together, and again for the hidden ones.
        memory_mb (`int`, *optional*, defaults to `1024`):
            Address space of a program.
        output_mb (`int`, *optional*, defaults to `16`):
            Size of a program's output, and of any one file that it writes.
        disk_mb (`int`, *optional*, defaults to `64`):
            Size of its scratch folder.
        all_or_nothing (`bool`, *optional*, defaults to `False`):
            Whether the reward is 1 or 0, instead of the share of cases passed.
        workers (`int`, *optional*):
            Programs run at once. If `None`, it is this rank's share of the available cores.
        max_consecutive_faults (`int`, *optional*, defaults to `64`):
            Faults in a row after which the reward raises an error.
        allow_unisolated (`bool`, *optional*, defaults to `False`):
            Whether to run programs on a host that cannot keep them from your files and network.
        same_process (`bool` or `"if_needed"`, *optional*, defaults to `False`):
            Whether the tests share the program's process, where it can read them and forge their result. With
            `"if_needed"`, only those of a task whose column `solution` fails apart from them and passes with them.
        quote_tests (`str`, *optional*, defaults to `"some"`):
            With `"some"`, a task without hidden tests has about half of its `tests` treated as hidden, so that a table
            of what feedback quotes cannot pass. Of a single test, the expected value is hidden. With `"all"`, feedback
            may quote any of `tests`.
    """

    def __init__(
        self,
        *,
        timeout: float = 6.0,
        total_timeout: float = 120.0,
        memory_mb: int = 1024,
        output_mb: int = 16,
        disk_mb: int = 64,
        all_or_nothing: bool = False,
        workers: int | None = None,
        max_consecutive_faults: int = 64,
        allow_unisolated: bool = False,
        same_process: bool | Literal["if_needed"] = False,
        quote_tests: Literal["some", "all"] = "some",
    ) -> None:
        if quote_tests not in ("some", "all"):
            raise ValueError(f'quote_tests must be "some" or "all", but got {quote_tests!r}.')
        if not isinstance(same_process, bool) and same_process != "if_needed":
            raise ValueError(f'same_process must be False, "if_needed" or True, but got {same_process!r}.')
        self._same_process, self._quote_tests = same_process, quote_tests
        self._has_warned = False
        self._placements: dict[bytes, bool | Fault] = {}
        super().__init__(max_consecutive_faults)
        self._all_or_nothing = all_or_nothing
        limits = Limits(timeout, total_timeout, memory_mb, output_mb, disk_mb)
        self._sandbox = Sandbox(limits, workers, allow_unisolated)
        self._pool, self._memory = self._sandbox.pool, _Memory()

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
        tasks = list(map(memory.read, rows))
        shown = [_all_text(prompt) if self._quote_tests == "some" else None for prompt in prompts or [""] * len(rows)]
        results = self._results(list(map(_program, completions, tasks)), tasks, shown, memory)
        for row, completion in enumerate(completions):
            if results[row] == 0 and (language := other_language(completion)):
                results[row] = _not_python(language, question_of(prompts[row]) if prompts else "")
        return self._faults.settle(results, rows, log_metric)

    def _memory_for(self, step: int | None) -> _Memory:
        if step is None:  # outside training, nothing is remembered between calls
            return _Memory()
        memory = self._memory
        if step != memory.step or memory.is_full:
            memory = self._memory = _Memory(step)
        return memory

    def _run(self, programs: Sequence[tuple[str, Task]]) -> list[Verdict | None]:
        """Grade each (program, task) as it is, with no code extracted from it or put before it.

        The feedback is for people, and quotes any of `tests`.
        """
        memory = _Memory()
        tasks = [memory.read({key: task.get(key) for key in ("tests", *_OPTIONAL)}) for _, task in programs]
        results = self._results([code for code, _ in programs], tasks, [None] * len(tasks), memory)
        return self._faults.settle(results, [task for _, task in programs], None)

    def _results(
        self, programs: list[str], tasks: list[_Task], prompts: list[str | None], memory: _Memory
    ) -> list[Verdict | Fault]:
        untried = [task for task in tasks if task.digest not in self._placements]
        placements = self._pool.map_distinct(partial(self._place, memory=memory), untried)
        jobs: list[_Job | Fault] = []
        for code, task, prompt in zip(programs, tasks, prompts, strict=True):
            placement = placements[task] if task in placements else self._placements[task.digest]
            jobs.append(placement if isinstance(placement, Fault) else _Job(code, task, placement, prompt))
        new = [job for job in jobs if isinstance(job, _Job) and not memory.recall(job)]
        results = self._pool.map_distinct(self._grade, new)
        memory.verdicts |= {job: result for job, result in results.items() if isinstance(result, Verdict)}
        known = ChainMap(results, memory.verdicts)
        return [job if isinstance(job, Fault) else known[job] for job in jobs]

    def _place(self, task: _Task, memory: _Memory) -> bool | Fault:
        """Whether a task's tests share the program's process, or why no program can be scored on it.

        Its reference solution decides, and is run once.
        """
        code, shared = _reference_program(task), self._same_process is True
        if code is None:
            return shared
        job = _Job(code, task, shared)
        verdict = self._grade(job)
        if isinstance(verdict, Fault):  # it may pass, so it is not remembered
            return verdict
        memory.verdicts[job] = verdict
        placement: bool | Fault = shared if verdict.solved else Fault(f"{UNPASSABLE}: {verdict.feedback}")
        if not verdict.solved and not shared and any(suite and suite.is_code for suite in (task.visible, task.hidden)):
            together = self._grade(job._replace(same_process=True))
            if isinstance(together, Verdict) and together.solved:
                placement = True if self._same_process == "if_needed" else Fault(BOUNDARY)
        self._placements[task.digest] = placement
        return placement

    def check_task(self, task: Task) -> None:
        """Raise `ValueError` if a dataset row cannot be graded. The trainers call this before they sample."""
        cases = [case for suite in read_suites(task) if suite for case in suite.cases]
        is_watching = self._quote_tests == "some" and not self._has_warned
        if is_watching and are_all_shown(cases, _all_text(task.get("prompt") or "")):
            self._has_warned = True
            logger.warning(
                f"A task's prompt shows all of its tests, such as {cases[0].source!r:.100}, so a table of them passes. "
                "Add a test that the prompt does not show."
            )

    def _grade(self, job: _Job) -> Verdict | Fault:
        if not job.code.strip():
            return Verdict(0.0, "No code was found. Put the solution in a ```python code block.", solved=False)
        run, task = partial(run_suite, self._sandbox, job.code, same_process=job.same_process), job.task
        try:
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


_OPTIONAL = ("hidden_tests", "test_setup", "entry_point", "starter_code", "solution", *languages.COLUMNS)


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


def read_suites(task: Task) -> tuple[Suite | None, Suite | None]:
    """A task's visible and hidden suites."""
    if language := _language(task):
        raise ValueError(f"This cannot be graded: {languages.only_python(language)}.")
    suites = []
    for column in ("tests", "hidden_tests"):
        try:
            suites.append(read_suite(task.get(column), task.get("test_setup"), task.get("entry_point")))
        except ValueError as error:
            raise ValueError(f"In the column {column!r}: {error}.") from error
    if not any(suites):
        raise ValueError("The task has no tests: both 'tests' and 'hidden_tests' are empty.")
    return suites[0], suites[1]


def _language(task: Task) -> str | None:
    """The language of a task that is not in Python, from its columns or its starter code."""
    named = (languages.LANGUAGES.get(str(task.get(column)).strip().lower()) for column in languages.COLUMNS)
    if language := next(filter(None, named), None):
        return language
    starter = task.get("starter_code")
    if not isinstance(starter, str):
        return None
    # Starter code often lacks a body, so Python's need not parse.
    is_python = re.search(r"^[ \t]*(?:async )?def ", starter, re.MULTILINE) or parse(starter)
    return None if is_python else languages.language_of(starter)


def _not_python(language: str, question: str) -> Verdict | Fault:
    if languages.asks_for(question, language):
        return Fault(languages.only_python(language))
    return Verdict(0.0, f"The code is in {language}. Write the solution in a ```python code block.", solved=False)


def _program(completion: Text, task: _Task) -> str:
    suite = task.visible or task.hidden
    assert suite is not None
    return _with_starter(extract_code(completion, suite.names, reads_input=suite.kind == "stdio"), task.starter)


def _reference_program(task: _Task) -> str | None:
    """The program in the column `solution`. `None` if that is prose, a function's body or another language."""
    code = _program(task.reference, task)
    return code if parse(code) and re.search(r"\b(?:def|class|lambda|print|stdout)\b", code) else None


def _all_text(prompt: Text) -> str:
    if isinstance(prompt, str):
        return prompt
    return "\n".join(as_text([{"content": message.get("content")}]) for message in prompt)


def _with_starter(code: str, starter: str) -> str:
    """Join a reply's code to the task's starter code.

    An indented reply continues the starter code. A whole one follows it, and so gets its imports and helpers.
    """
    if not code.strip():
        return code
    body = next((line for line in code.split("\n") if line.strip() and not line.startswith("#")), "")
    if starter and body[:1].isspace():
        return f"{starter.rstrip()}\n{code}"
    code = textwrap.dedent(code) if body[:1].isspace() else code
    if not starter or not parse(starter):
        return code
    future = "".join(re.findall(r"^from __future__ import .*\n", code, re.MULTILINE))
    return f"{future}{starter.rstrip()}\n\n{code.replace(future, '', 1)}"
