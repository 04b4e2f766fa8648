"""The reward for code."""

import hashlib
import logging
import re
import textwrap
from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

from ..rollouts.tree import Task, Text, question_of
from ..rollouts.verdict import Verdict
from ..sandbox.client import Sandbox, SandboxError
from ..sandbox.limits import Limits
from ..support.records import Column
from ..text.reasoning import finished
from .faults import Fault, FaultCounter
from .pooled import PooledReward
from .programs import languages
from .programs.execution import Result, run_suite
from .programs.extraction import extract_code, other_language, parse
from .programs.suites import Suite, Tests, read_suite

logger = logging.getLogger(__name__)

_FAILURES_SHOWN = 3
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
BOUNDARY = (
    "These tests need to share a process with the solution, and they ran in another. The task's reference solution "
    "fails them too, so this may not be the solution's fault."
)


class _Task(NamedTuple):
    digest: bytes
    visible: Suite | None
    hidden: Suite | None
    starter: str
    reference: str


class _Job(NamedTuple):
    code: str
    task: _Task
    same_process: bool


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
        """A whole evaluation set is graded at one step."""
        return len(self._by_identity) > 1024

    def read(self, row: Task) -> _Task:
        """Rows of one task usually hold the very same tests, which may be too large to compare each time."""
        identity = tuple(map(id, row.values()))
        if identity not in self._by_identity:
            digest = hashlib.sha256(ascii(row).encode()).digest()
            if digest not in self._by_content:
                reference = row["solution"] if isinstance(row.get("solution"), str) else ""
                self._by_content[digest] = _Task(digest, *read_suites(row), row.get("starter_code") or "", reference)
            self._by_identity[identity] = row, self._by_content[digest]  # holding the row keeps its ids unique
        return self._by_identity[identity][1]


class CodeReward(PooledReward):
    """Runs the Python in each completion against its task's tests, in a sandbox, and returns a [`Verdict`].

    It reads the column `tests`, and `hidden_tests`, `test_setup`, `entry_point` and `starter_code` if they exist.
    Hidden tests are scored and never quoted. A fault of the grader gives `None`.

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
    ) -> None:
        if not isinstance(same_process, bool) and same_process != "if_needed":
            raise ValueError(f'same_process must be False, "if_needed" or True, but got {same_process!r}.')
        self._same_process, self._has_warned = same_process, False
        self._needs_one_process: dict[bytes, bool] = {}
        self.__name__ = type(self).__name__
        self._all_or_nothing = all_or_nothing
        self._faults = FaultCounter(self.__name__, max_consecutive_faults)
        limits = Limits(timeout, total_timeout, memory_mb, output_mb, disk_mb)
        self._sandbox = Sandbox(limits, workers, allow_unisolated)
        self._pool, self._memory = self._sandbox.pool, _Memory()

    def __setstate__(self, state: dict[str, object]) -> None:
        """A pickle may be from before `same_process`."""
        vars(self).update({"_same_process": False, "_has_warned": False, "_needs_one_process": {}} | state)

    def __call__(
        self,
        prompts: Sequence[Text] | None = None,
        completions: Sequence[Text] = (),
        *,
        tests: Sequence[Tests],
        log_metric: Callable[[str, float], None] | None = None,
        **columns: Column,
    ) -> list[Verdict | None]:
        completions, step = (
            finished(prompts, completions, columns),
            getattr(columns.get("trainer_state"), "global_step", None),
        )
        columns = {key: columns[key] for key in _OPTIONAL if columns.get(key) is not None} | {"tests": tests}
        for key, values in columns.items():
            if isinstance(values, str) or len(values) != len(completions):
                raise ValueError(f"{key} must have one entry for each of the {len(completions)} completions.")
        memory = self._memory
        if step is None or step != memory.step or memory.is_full:
            memory = _Memory(step)
            self._memory = memory if step is not None else self._memory
        rows = [{key: values[row] for key, values in columns.items()} for row in range(len(completions))]
        tasks = list(map(memory.read, rows))
        results = self._results(list(map(_program, completions, tasks)), tasks, memory)
        for row, completion in enumerate(completions):
            if results[row] == 0 and (language := other_language(completion)):
                results[row] = _not_python(language, question_of(prompts[row]) if prompts else "")
        return self._faults.settle(results, log_metric)

    def _run(self, programs: Sequence[tuple[str, Task]]) -> list[Verdict | None]:
        """Grade each (program, task) as it is, with no code extracted from it or put before it."""
        memory = _Memory()
        tasks = [memory.read({key: task.get(key) for key in ("tests", *_OPTIONAL)}) for _, task in programs]
        return self._faults.settle(self._results([code for code, _ in programs], tasks, memory), None)

    def _results(self, programs: list[str], tasks: list[_Task], memory: _Memory) -> list[Verdict | Fault]:
        shared = self._in_need(tasks) if self._same_process == "if_needed" else set()
        jobs = [
            _Job(code, task, self._same_process is True or task in shared)
            for code, task in zip(programs, tasks, strict=True)
        ]
        results = self._pool.map_distinct(self._grade, [job for job in jobs if job not in memory.verdicts])
        if self._same_process is False:
            self._excuse(results)
        memory.verdicts |= {job: result for job, result in results.items() if isinstance(result, Verdict)}
        known = ChainMap(results, memory.verdicts)
        return [known[job] for job in jobs]

    def _excuse(self, results: dict[_Job, Verdict | Fault]) -> None:
        """Where the reference solution fails only because of the boundary, the feedback says so."""
        failed = {job: result for job, result in results.items() if isinstance(result, Verdict) and not result.solved}
        blocked = self._in_need([job.task for job in failed])
        if blocked and not self._has_warned:
            self._has_warned = True
            logger.warning('Some tasks need CodeReward(same_process="if_needed"). `trl-feedback check` lists them.')
        for job, verdict in failed.items():
            if job.task in blocked:
                results[job] = Verdict(float(verdict), f"{BOUNDARY}\n\n{verdict.feedback}", solved=False)

    def _in_need(self, tasks: list[_Task]) -> set[_Task]:
        """Those whose reference solution passes only in one process. Each is tried once."""
        known = self._needs_one_process
        tried = self._pool.map_distinct(self._try_reference, [task for task in tasks if task.digest not in known])
        known |= {task.digest: needs for task, needs in tried.items()}
        return {task for task in tasks if known[task.digest]}

    def _try_reference(self, task: _Task) -> bool:
        if not task.reference.strip() or not any(suite and suite.is_code for suite in (task.visible, task.hidden)):
            return False
        code = _program(task.reference, task)

        def passes(same_process: bool) -> bool:
            result = self._grade(_Job(code, task, same_process))
            return isinstance(result, Verdict) and bool(result.solved)

        return not passes(same_process=False) and passes(same_process=True)

    def check_task(self, task: Task) -> None:
        """Raise `ValueError` if a dataset row cannot be graded. The trainers call this before they sample."""
        read_suites(task)

    def _grade(self, job: _Job) -> Verdict | Fault:
        if not job.code.strip():
            return Verdict(0.0, "No code was found. Put the solution in a ```python code block.", solved=False)
        run, task = partial(run_suite, self._sandbox, job.code, same_process=job.same_process), job.task
        try:
            visible = run(task.visible) if task.visible else Result(0)
            hidden = Result(len(task.hidden.sources) if task.hidden else 0)
            if task.hidden and not visible.stopped:
                hidden = run(task.hidden)
        except SandboxError as error:
            return Fault(str(error))
        passed, total = visible.passed + hidden.passed, visible.total + hidden.total
        reward = float(passed == total) if self._all_or_nothing else passed / total
        return Verdict(reward, _feedback(visible, hidden), solved=passed == total)


_OPTIONAL = ("hidden_tests", "test_setup", "entry_point", "starter_code", "solution", *languages.COLUMNS)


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
    """If it is not Python. Starter code often lacks a body, so it need not parse."""
    named = (languages.LANGUAGES.get(str(task.get(column)).strip().lower()) for column in languages.COLUMNS)
    starter = task.get("starter_code")
    is_foreign = isinstance(starter, str) and not re.search(r"^[ \t]*(?:async )?def ", starter, re.MULTILINE)
    guess = languages.language_of(starter) if isinstance(starter, str) and is_foreign and not parse(starter) else None
    return next(filter(None, named), guess)


def _not_python(language: str, question: str) -> Verdict | Fault:
    if languages.asks_for(question, language):
        return Fault(languages.only_python(language))
    return Verdict(0.0, f"The code is in {language}. Write the solution in a ```python code block.", solved=False)


def _program(completion: Text, task: _Task) -> str:
    suite = task.visible or task.hidden
    assert suite is not None
    return _with_starter(extract_code(completion, suite.names, reads_input=suite.kind == "stdio"), task.starter)


def _with_starter(code: str, starter: str) -> str:
    """An indented reply continues the starter code. A whole one follows it, and so gets its imports and helpers."""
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


def _feedback(visible: Result, hidden: Result) -> str:
    if visible.passed == visible.total and hidden.passed == hidden.total:
        return "All tests passed."
    if visible.passed < visible.total:
        failures = list(dict.fromkeys(visible.failures))[:_FAILURES_SHOWN]
        return _ADDRESS.sub("", "\n\n".join([f"{visible.passed} of {visible.total} tests passed.", *failures]))
    shown = "The visible tests passed, but " if visible.total else ""
    return f"{shown}{hidden.total - hidden.passed} of {hidden.total} hidden tests failed."
