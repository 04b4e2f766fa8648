"""The reward for programs in any language, and the call beneath it, which runs one command in the sandbox."""

import os
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Literal, NamedTuple

from ..rollouts.tree import Task, Text
from ..sandbox.client import Outcome, Sandbox, check_filename
from ..sandbox.limits import Limits
from ..sandbox.toolchain import Command, Toolchain, arguments_of, programs_of
from .program_reward import Job, ParsedTask, ProgramReward, Suites, parse_suites
from .programs.execution import Result, run_stdio, why_it_failed
from .programs.extraction import extract_source
from .programs.suites import Suite

_MOST_OF_A_COMPILER = 2000  # characters


class CommandReward(ProgramReward):
    """Runs the program in each completion on its task's cases, in a sandbox, and returns a [`Verdict`].

    It reads the columns `tests` and `hidden_tests`, which list cases of an `input` and an `output`. Each case runs in
    a fresh folder, and what it prints is compared outside the sandbox.

    Args:
        run (`str` or `list[str]`):
            The command that runs the program, such as `"node main.js"` or `"./main"`.
        filename (`str`):
            The file to which the program is written. Its extension chooses among a reply's blocks of code.
        build (`str` or `list[str]`, *optional*):
            A command that is run once before the cases, such as `"cc -O2 main.c -o main"`. Its errors are feedback.
        build_timeout (`float`, *optional*, defaults to `60.0`):
            Seconds for that.
        memory_mb (`int`, *optional*, defaults to `1024`):
            Memory in use by all of a command's processes together.
        readable (`list[str]`, *optional*):
            Files and folders that the commands may read, beside the system's programs and the installations of those
            that they name.

    The other arguments are as for [`CodeReward`].
    """

    def __init__(
        self,
        run: Command,
        filename: str,
        build: Command | None = None,
        timeout: float = 6.0,
        *,
        build_timeout: float = 60.0,
        total_timeout: float = 120.0,
        memory_mb: int = 1024,
        output_mb: int = 16,
        disk_mb: int = 64,
        readable: Sequence[str | os.PathLike[str]] = (),
        all_or_nothing: bool = False,
        workers: int | None = None,
        max_consecutive_faults: int = 64,
        allow_unisolated: bool = False,
        quote_tests: Literal["some", "all"] = "some",
    ) -> None:
        check_filename(filename)
        commands = [run] if build is None else [build, run]
        for command in commands:
            arguments_of(command)
        programs = [program for command in commands for program in programs_of(command)]
        if missing := [program for program in programs if not shutil.which(program)]:
            raise FileNotFoundError(
                f"CommandReward needs {missing[0]}, which is not on the PATH. Install it or, if it is what the build "
                f"makes, write ./{missing[0]}."
            )
        if build is None and (first := arguments_of(run)[0]).startswith("./") and first[2:] != filename:
            raise ValueError(f"run starts {first}, but nothing makes that of {filename}. Give the command as build.")
        limits = Limits(timeout, total_timeout, memory_mb, output_mb, disk_mb)
        self._options = repr((run, filename, build, limits, all_or_nothing))  # which an evaluation's file records
        self._run_command, self._filename, self._build = run, filename, build
        self._build_limits = replace(limits, timeout=build_timeout)
        sandbox = Sandbox(limits, workers, allow_unisolated, Toolchain.of(programs, readable))
        super().__init__(sandbox, all_or_nothing, max_consecutive_faults, quote_tests)
        self._check_starts(programs)

    def _check_starts(self, programs: Sequence[str]) -> None:
        """A program that cannot start in the sandbox, such as a version manager's shim, would fail every reply."""
        for program in programs:
            outcome = self._sandbox.run_command([program, "--version"], {}, limits=self._build_limits)
            if outcome.status in (126, 127) or (outcome.status and _tells_its_version(program)):
                self.close()
                raise ValueError(
                    f"{program} cannot start in the sandbox: {outcome.stderr.strip()[:300]}. Name the program's own "
                    "path, or give the folders that it needs as readable."
                )

    def suites(self, task: Task) -> Suites:
        for column in ("tests", "hidden_tests"):
            cases = task.get(column)
            if isinstance(cases, list | tuple) and any(isinstance(case, str) for case in cases):
                raise ValueError(f"CommandReward needs {column!r} as cases of an 'input' and an 'output', not as code.")
        suites = parse_suites({column: task.get(column) for column in ("tests", "hidden_tests")})
        if any(suite and suite.is_code for suite in suites):
            raise ValueError("CommandReward needs 'tests' as cases of an 'input' and an 'output', not as code.")
        return suites

    def _program(self, completion: Text, task: ParsedTask) -> str:
        return extract_source(completion, self._filename)

    def _runner(self, job: Job) -> Callable[[Suite], Result] | str:
        if not job.code.strip():
            return "No code was found. Put the program in a code block."
        files: Mapping[str, str | bytes] = {self._filename: job.code}
        if self._build is not None:
            built = self._sandbox.run_command(self._build, files, limits=self._build_limits)
            if built.exceeded or built.status != 0:
                return f"The build failed.\n\n{self._complaint(built)}"
            files = built.files
        run = partial(self._sandbox.run_command, self._run_command, files)
        return partial(run_stdio, run, limits=self._sandbox.limits)

    def _complaint(self, built: Outcome) -> str:
        said = "\n".join(filter(None, [built.stdout.strip(), built.stderr.strip()]))[:_MOST_OF_A_COMPILER]
        return why_it_failed(built, said, self._build_limits)


def _tells_its_version(program: str) -> bool:
    """Whether that succeeds outside the sandbox. Not every program has the flag."""
    return subprocess.run([program, "--version"], input=b"", capture_output=True, timeout=60).returncode == 0


class CommandResult(NamedTuple):
    """What a command did."""

    status: int  # its exit status, or minus the signal that ended it
    stdout: str
    stderr: str
    exceeded: str | None  # the limit that ended it: "time", "memory", "process", "output" or "disk"
    files: dict[str, bytes]  # its folder afterwards, unless it exceeded a limit


def run_command(
    command: Command,
    files: Mapping[str, str | bytes] | None = None,
    input: str = "",
    *,
    timeout: float = 6.0,
    memory_mb: int = 1024,
    output_mb: int = 16,
    disk_mb: int = 64,
    readable: Sequence[str | os.PathLike[str]] = (),
    allow_unisolated: bool = False,
) -> CommandResult:
    """Run a command in the sandbox, in a fresh folder that holds `files`, for a reward or a tool of your own.

    A model may write the command and the files. Only programs that are on your `PATH` bring their installations with
    them, so a path in the command opens nothing. The options are those of [`CommandReward`].
    """
    limits = Limits(timeout, timeout, memory_mb, output_mb, disk_mb)
    arguments_of(command)
    on_path = [word for word in programs_of(command) if word in (name := os.path.basename(word), shutil.which(name))]
    sandbox = _sandbox_for(Toolchain.of(on_path, readable), allow_unisolated)
    outcome = sandbox.run_command(command, files or {}, input, limits)
    return CommandResult(outcome.status, outcome.stdout, outcome.stderr, outcome.exceeded, outcome.files)


@lru_cache(maxsize=4)
def _sandbox_for(toolchain: Toolchain, allow_unisolated: bool) -> Sandbox:
    return Sandbox(Limits(), None, allow_unisolated, toolchain)
