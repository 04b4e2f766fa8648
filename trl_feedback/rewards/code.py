"""The reward for code."""

import hashlib
import re
import textwrap
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..rollouts.tree import Task, Text
from ..rollouts.verdict import Verdict
from ..sandbox.client import Sandbox, SandboxError
from ..sandbox.limits import Limits
from ..support.records import Column
from ..text.reasoning import finished
from .faults import Fault, FaultCounter
from .pooled import PooledReward
from .programs.execution import Result, run_suite
from .programs.extraction import extract_code, parse
from .programs.suites import Suite, Tests, read_suite

_FAILURES_SHOWN = 3
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")

_Suites = tuple[Suite | None, Suite | None]  # visible and hidden


class _Job(NamedTuple):
    code: str
    visible: Suite | None
    hidden: Suite | None


class _Memory:
    """The suites and verdicts of one training step, since a retry often repeats an earlier program."""

    def __init__(self, step: int | None = None) -> None:
        self.step = step
        self.verdicts: dict[_Job, Verdict | Fault] = {}
        self._by_identity: dict[tuple[int, ...], tuple[Task, _Suites]] = {}
        self._by_content: dict[bytes, _Suites] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    @property
    def is_full(self) -> bool:
        """A whole evaluation set is graded at one step."""
        return len(self._by_identity) > 1024

    def suites(self, task: Task) -> _Suites:
        """Rows of one task usually hold the very same tests, which may be too large to compare each time."""
        identity = tuple(map(id, task.values()))
        if identity not in self._by_identity:
            content = hashlib.sha256(ascii(task).encode()).digest()
            self._by_content[content] = self._by_content.get(content) or read_suites(task)
            self._by_identity[identity] = task, self._by_content[content]  # holding the task keeps its ids unique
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
    ) -> None:
        self.__name__ = type(self).__name__
        self._all_or_nothing = all_or_nothing
        self._faults = FaultCounter(self.__name__, max_consecutive_faults)
        limits = Limits(timeout, total_timeout, memory_mb, output_mb, disk_mb)
        self._sandbox = Sandbox(limits, workers, allow_unisolated)
        self._pool, self._memory = self._sandbox.pool, _Memory()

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
        jobs = []
        for row, completion in enumerate(completions):
            task = {key: values[row] for key, values in columns.items()}
            jobs.append(_job(completion, task.get("starter_code") or "", *memory.suites(task)))
        new = [job for job in jobs if job not in memory.verdicts]
        results = self._pool.map_distinct(self._grade, new)
        memory.verdicts |= {job: result for job, result in results.items() if isinstance(result, Verdict)}
        known = ChainMap(results, memory.verdicts)
        return self._faults.settle([known[job] for job in jobs], log_metric)

    def _run(self, programs: Sequence[tuple[str, Task]]) -> list[Verdict | None]:
        """Grade each (program, task) as it is, with no code extracted from it or put before it."""
        memory = _Memory()
        tasks = [{key: task.get(key) for key in ("tests", *_OPTIONAL)} for _, task in programs]
        jobs = [_Job(code, *memory.suites(task)) for (code, _), task in zip(programs, tasks, strict=True)]
        results = self._pool.map_distinct(self._grade, jobs)
        return self._faults.settle([results[job] for job in jobs], None)

    def check_task(self, task: Task) -> None:
        """Raise `ValueError` if a dataset row cannot be graded. The trainers call this before they sample."""
        read_suites(task)

    def _grade(self, job: _Job) -> Verdict | Fault:
        if not job.code.strip():
            return Verdict(0.0, "No code was found. Put the solution in a ```python code block.", solved=False)
        try:
            visible = run_suite(self._sandbox, job.code, job.visible) if job.visible else Result(0)
            hidden = Result(len(job.hidden.sources) if job.hidden else 0)
            if job.hidden and not visible.stopped:
                hidden = run_suite(self._sandbox, job.code, job.hidden)
        except SandboxError as error:
            return Fault(str(error))
        passed, total = visible.passed + hidden.passed, visible.total + hidden.total
        reward = float(passed == total) if self._all_or_nothing else passed / total
        return Verdict(reward, _feedback(visible, hidden), solved=passed == total)


_OPTIONAL = ("hidden_tests", "test_setup", "entry_point", "starter_code")


def read_suites(task: Task) -> _Suites:
    """A task's visible and hidden suites."""
    suites = []
    for column in ("tests", "hidden_tests"):
        try:
            suites.append(read_suite(task.get(column), task.get("test_setup"), task.get("entry_point")))
        except ValueError as error:
            raise ValueError(f"In the column {column!r}: {error}.") from error
    if not any(suites):
        raise ValueError("The task has no tests: both 'tests' and 'hidden_tests' are empty.")
    return suites[0], suites[1]


def _job(completion: Text, starter: str, visible: Suite | None, hidden: Suite | None) -> _Job:
    suite = visible or hidden
    assert suite is not None
    code = extract_code(completion, suite.names, reads_input=suite.kind == "stdio")
    return _Job(_with_starter(code, starter), visible, hidden)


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
