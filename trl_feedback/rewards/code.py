"""The reward for Python."""

import re
import textwrap
from collections.abc import Callable
from functools import partial
from typing import Literal

from ..rollouts.tree import Task, Text, question_of
from ..rollouts.verdict import Verdict
from ..sandbox.client import Sandbox
from ..sandbox.limits import Limits
from .base import Fault
from .program_reward import Job, Memory, ParsedTask, ProgramReward, Suites, parse_suites
from .programs import languages
from .programs.execution import Result, run_suite
from .programs.extraction import extract_code, other_language, parse
from .programs.suites import Suite

UNPASSABLE = "the task's reference solution fails its tests"
BOUNDARY = 'the task\'s reference solution passes only in the process of its tests. Set same_process="if_needed"'


class CodeReward(ProgramReward):
    """Runs the Python in each completion against its task's tests, in a sandbox, and returns a [`Verdict`].

    It reads the column `tests`, and `hidden_tests`, `test_setup`, `entry_point` and `starter_code` if they exist.
    Hidden tests are scored and never quoted. A fault of the grader gives `None`, and so does a task whose reference,
    the column `solution`, fails its tests.

    The program is the last code block, after any thinking, that defines what the tests call. A later block that only
    quotes old code does not replace it, and a reply with no fence is taken as code. Feedback quotes up to three cases.

    Without `hidden_tests`, it keeps back the last half of the cases, or of one test function's assertions. A case does
    not count towards that half if it repeats an input, if the prompt shows it, or if returning `None` or raising would
    pass it. Of one loop over many inputs, only a failure on the first call is explained. Kept-back cases run last, so a
    program cannot carry them into its output.

    With `input` and `output` cases, a program gets what LiveCodeBench's judge gives it: the common standard modules'
    names, `np`, and a recursion limit of 600,000. Output is compared word by word. A decimal may be off by 1e-6, or be
    rounded to five places or more. A problem with several right outputs is graded against the one that is given.

    Faults are logged as `rewards/CodeReward/fault_rate`. One task counts for at most 16 of `max_consecutive_faults`, so
    a single bad task stops no run. A task in another language is refused: use [`CommandReward`].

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
        if not isinstance(same_process, bool) and same_process != "if_needed":
            raise ValueError(f'same_process must be False, "if_needed" or True, but got {same_process!r}.')
        self._same_process = same_process
        sandbox = Sandbox(Limits(timeout, total_timeout, memory_mb, output_mb, disk_mb), workers, allow_unisolated)
        super().__init__(sandbox, all_or_nothing, max_consecutive_faults, quote_tests)

    def suites(self, task: Task) -> Suites:
        return read_suites(task)

    def _program(self, completion: Text, task: ParsedTask) -> str:
        return _program(completion, task)

    def _runner(self, job: Job) -> Callable[[Suite], Result] | str:
        if not job.code.strip():
            return "No code was found. Put the solution in a ```python code block."
        return partial(run_suite, self._sandbox, job.code, same_process=job.same_process)

    def _explained(self, result: Verdict | Fault, completion: Text, prompt: Text) -> Verdict | Fault:
        language = other_language(completion) if result == 0 else None
        return _not_python(language, question_of(prompt)) if language else result

    def _place(self, task: ParsedTask, memory: Memory) -> bool | Fault:
        """The task's reference solution decides, and is run once."""
        code, shared = _reference_program(task), self._same_process is True
        if code is None:
            return shared
        job = Job(code, task, shared)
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


def read_suites(task: Task) -> Suites:
    """A task's visible and hidden suites."""
    if language := _language(task):
        raise ValueError(f"This cannot be graded: {languages.only_python(language)}.")
    return parse_suites(task)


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


def _program(completion: Text, task: ParsedTask) -> str:
    suite = task.visible or task.hidden
    assert suite is not None
    return _with_starter(extract_code(completion, suite.names, reads_input=suite.kind == "stdio"), task.starter)


def _reference_program(task: ParsedTask) -> str | None:
    """The program in the column `solution`. `None` if that is prose, a function's body or another language."""
    code = _program(task.reference, task)
    return code if parse(code) and re.search(r"\b(?:def|class|lambda|print|stdout)\b", code) else None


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
