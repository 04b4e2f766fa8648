"""The caller's side of the sandbox."""

import json
import logging
import os
import re
import secrets
import shutil
import site
import socket
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath

from ..records import Record
from .cleaning import empty
from .kernel import memory_file
from .limits import Limits
from .pool import ROOT, Helper, Pool
from .toolchain import Command, Toolchain, arguments_of

logger = logging.getLogger(__name__)

_EXPLANATION = {"detail": str, "hint": str, "calls": int, "line": int}


class SandboxError(RuntimeError):
    """The sandbox itself failed. This says nothing about the program."""


class IsolationError(RuntimeError):
    """The host cannot isolate programs."""


@dataclass(frozen=True)
class Outcome:
    """The result of one run in the sandbox."""

    exceeded: str | None  # the limit that ended the run: "time", "memory", "output", "disk", "thread" or "process"
    status: int  # the program's exit status, or minus the signal that ended it
    seconds: float
    stdout: str
    stderr: str
    events: list[Record]  # what the test process reported
    files: dict[str, bytes] = field(default_factory=dict)  # what a command left in its folder


class Sandbox:
    """Runs programs under `limits`, in a pool of worker processes.

    Raises `IsolationError` at once on a host that cannot isolate programs, unless the caller accepts that.
    With a `toolchain` it runs commands, and without one Python.
    """

    def __init__(
        self,
        limits: Limits,
        workers: int | None = None,
        allow_unisolated: bool = False,
        toolchain: Toolchain | None = None,
    ) -> None:
        self.limits, self._toolchain = limits, toolchain
        self.pool = Pool(partial(_Worker, toolchain), workers)
        self._allow_unisolated = allow_unisolated
        in_force, missing = self.isolation()
        if missing:
            logger.warning(f"Model-written code runs without full isolation. {_describe(in_force, missing)}")

    def isolation(self) -> tuple[list[str], list[str]]:
        """The isolation that is in force, and that which the host could not provide."""
        with self.pool.borrow() as worker:
            self._require_isolation(worker)
            return worker.in_force, worker.missing

    def run_script(
        self, code: str, stdin: str = "", files: Mapping[str, str] | None = None, is_contest: bool = False
    ) -> Outcome:
        """Run `code` as a program, with `files` (names and texts) beside it."""
        return self._run({"kind": "script", "code": code, "files": dict(files or {}), "is_contest": is_contest}, stdin)

    def run_tests(self, code: str, suite: Record, same_process: bool = False) -> Outcome:
        """Run `suite` in one process against `code` in another, or in the same."""
        return self._run({**suite, "code": code, "same_process": same_process}, "")

    def run_command(
        self, command: Command, files: Mapping[str, str | bytes], stdin: str = "", limits: Limits | None = None
    ) -> Outcome:
        """Run a command in a fresh folder that holds `files`."""
        assert self._toolchain
        for name in files:
            check_filename(name)
        job = {"kind": "command", "arguments": arguments_of(command), "environment": self._toolchain.environment}
        return self._attempt(lambda worker: worker.run_among(files, limits or self.limits, job, stdin))

    def _run(self, job: Record, stdin: str) -> Outcome:
        return self._attempt(lambda worker: worker.run(self.limits, job, stdin))

    def _attempt(self, run: "Callable[[_Worker], Outcome]", retry: bool = True) -> Outcome:
        try:
            with self.pool.borrow() as worker:
                self._require_isolation(worker)
                return run(worker)
        except (SandboxError, OSError) as error:
            if retry:  # a worker that was killed from outside has been replaced
                return self._attempt(run, retry=False)
            raise SandboxError(f"the sandbox failed: {error}") from error

    def _require_isolation(self, worker: "_Worker") -> None:
        if worker.missing and not self._allow_unisolated:
            raise IsolationError(
                f"This host cannot isolate model-written code. {_describe(worker.in_force, worker.missing)} To run it "
                "with only what is in force, pass allow_unisolated=True (--allow_unisolated on a command line)."
            )


def check_filename(name: str) -> None:
    path = PurePosixPath(name)
    if path.is_absolute() or not path.parts or ".." in path.parts or "\0" in name:
        raise ValueError(f"A file's name must be a path inside the sandbox's folder, but got {name!r}.")


def _describe(in_force: list[str], missing: list[str]) -> str:
    return f"Missing: {'; '.join(missing)}. In force: {'; '.join(in_force)}."


class _Worker(Helper):
    """The connection to one worker process, which has a scratch folder of its own."""

    def __init__(self, toolchain: Toolchain | None) -> None:
        self._scratch = scratch = os.path.realpath(tempfile.mkdtemp(prefix="trl_feedback-"))
        weakref.finalize(self, _remove, scratch, os.getpid())  # in case the worker is killed before it can tidy up
        own = {"TOOLCHAIN": json.dumps(toolchain.readable)} if toolchain else {}
        super().__init__(f"{__package__}.worker", socket.SOCK_SEQPACKET, HOME=scratch, TMPDIR=scratch, **own)
        folders = {scratch, ROOT, sys.prefix, sys.base_prefix, site.getuserbase(), *site.getsitepackages()} - {"/"}
        self._host_paths = re.compile(f"(?:{'|'.join(map(re.escape, sorted(folders, key=len, reverse=True)))})/?")
        hello = self._receive()
        self.in_force: list[str] = hello["in_force"]
        self.missing: list[str] = hello["missing"]

    def run_among(self, files: Mapping[str, str | bytes], limits: Limits, job: Record, stdin: str) -> Outcome:
        """Run a job with these files in the scratch folder, and keep those that are there afterwards."""
        scratch = Path(self._scratch)
        try:
            for name, content in files.items():
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                with open(scratch / name, "wb", opener=partial(os.open, mode=0o700)) as file:
                    file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            outcome, left = self.run(limits, job, stdin), {}
            for path in () if outcome.exceeded else scratch.rglob("*"):
                with suppress(IsADirectoryError, PermissionError):
                    left[path.relative_to(scratch).as_posix()] = path.read_bytes()
            return replace(outcome, files=left)
        finally:
            with suppress(FileNotFoundError):
                empty(self._scratch)

    def run(self, limits: Limits, job: Record, stdin: str) -> Outcome:
        # It starts each line of the report, to which a program in the tests' process can write.
        mark = secrets.token_hex(8)
        with ExitStack() as stack:
            files = [stack.enter_context(memory_file()) for _ in range(5)]
            for file, content in ((files[0], stdin), (files[3], json.dumps(job | {"mark": mark}))):
                file.write(content.encode(errors="replace"))
                file.seek(0)
            request = json.dumps(
                {"kind": job["kind"], "same_process": job.get("same_process"), "limits": vars(limits)}
            ).encode()
            socket.send_fds(self.socket, [request], [file.fileno() for file in files])
            reply = self._receive()
            stdout, stderr, report = (_read(files[index].fileno()) for index in (1, 2, 4))
        events = [_event(line.removeprefix(mark)) for line in report.split("\n")[:-1] if line.startswith(mark)]
        if not events and not reply["exceeded"]:
            raise SandboxError(f"a process ended before it started (status {reply['status']})")
        for event in events:
            event |= {key: self._host_paths.sub("", event[key]) for key in ("detail", "hint") if key in event}
        stderr = stderr if job["kind"] == "command" else stderr[-4000:]  # a compiler says the most at first
        return Outcome(**reply, stdout=stdout, stderr=self._host_paths.sub("", stderr), events=events)

    def _receive(self) -> Record:
        message = self.socket.recv(65536)
        if not message:
            raise SandboxError(f"a worker ended with status {self.process.wait()}")
        return dict(json.loads(message))


def _event(line: str) -> Record:
    """Parse a line of the report. One that the test process cannot have written fails the program."""
    with suppress(ValueError, RecursionError):
        match event := json.loads(line):
            case {"event": "ready" | "loaded" | "passed" | "skipped"} if len(event) == 1:
                return dict(event)
            case {"event": "collected", "items": [*items]} if len(event) == 2 and all(map(_is_item, items)):
                return dict(event)
            case {"event": "begin", "case": int(), "source": str() | None} if len(event) == 3:
                return dict(event)
            case {"event": "failed" | "broken" | "fault", "source": str() | None, **explanation}:
                if {key: type(value) for key, value in explanation.items()} == _EXPLANATION:
                    return dict(event)
    return {"event": "broken", "detail": "The program wrote to the tests' report."}


def _is_item(item: object) -> bool:
    """Whether `item` describes a collected test: the name of its function, and then its parameters."""
    return isinstance(item, list) and bool(item) and all(isinstance(part, str) for part in item)


def _read(descriptor: int) -> str:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")


def _remove(scratch: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(scratch, ignore_errors=True)
