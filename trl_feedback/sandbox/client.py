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
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from ..records import Record
from .kernel import memory_file
from .limits import Limits
from .pool import ROOT, Helper, Pool

logger = logging.getLogger(__name__)

_EXPLANATION = {"detail": str, "hint": str, "calls": int, "line": int}


class SandboxError(RuntimeError):
    """The sandbox itself failed. This says nothing about the program."""


class IsolationError(RuntimeError):
    """The host cannot isolate programs."""


@dataclass(frozen=True)
class Outcome:
    """The result of one run in the sandbox."""

    exceeded: str | None  # the limit that ended the run: "time", "output", "disk" or "thread"
    status: int  # the program's exit status, or minus the signal that ended it
    seconds: float
    stdout: str
    stderr: str
    events: list[Record]  # what the test process reported


class Sandbox:
    """Runs programs under `limits`, in a pool of worker processes.

    Raises `IsolationError` at once on a host that cannot isolate programs, unless the caller accepts that.
    """

    def __init__(self, limits: Limits, workers: int | None = None, allow_unisolated: bool = False) -> None:
        self.limits = limits
        self.pool = Pool(_Worker, workers)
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

    def _run(self, job: Record, stdin: str, retry: bool = True) -> Outcome:
        try:
            with self.pool.borrow() as worker:
                self._require_isolation(worker)
                return worker.run(self.limits, job, stdin.encode(errors="replace"))
        except (SandboxError, OSError) as error:
            if retry:  # a worker that was killed from outside has been replaced
                return self._run(job, stdin, retry=False)
            raise SandboxError(f"the sandbox failed: {error}") from error

    def _require_isolation(self, worker: "_Worker") -> None:
        if worker.missing and not self._allow_unisolated:
            raise IsolationError(
                f"This host cannot isolate model-written code. {_describe(worker.in_force, worker.missing)} To run it "
                "with only what is in force, pass allow_unisolated=True (--allow_unisolated on a command line)."
            )


def _describe(in_force: list[str], missing: list[str]) -> str:
    return f"Missing: {'; '.join(missing)}. In force: {'; '.join(in_force)}."


class _Worker(Helper):
    """The connection to one worker process, which has a scratch folder of its own."""

    def __init__(self) -> None:
        scratch = os.path.realpath(tempfile.mkdtemp(prefix="trl_feedback-"))
        weakref.finalize(self, _remove, scratch, os.getpid())  # in case the worker is killed before it can tidy up
        super().__init__(f"{__package__}.worker", socket.SOCK_SEQPACKET, HOME=scratch, TMPDIR=scratch)
        folders = {scratch, ROOT, sys.prefix, sys.base_prefix, site.getuserbase(), *site.getsitepackages()} - {"/"}
        self._host_paths = re.compile(f"(?:{'|'.join(map(re.escape, sorted(folders, key=len, reverse=True)))})/?")
        hello = self._receive()
        self.in_force: list[str] = hello["in_force"]
        self.missing: list[str] = hello["missing"]

    def run(self, limits: Limits, job: Record, stdin: bytes) -> Outcome:
        # It starts each line of the report, to which a program in the tests' process can write.
        mark = secrets.token_hex(8)
        with ExitStack() as stack:
            files = [stack.enter_context(memory_file()) for _ in range(5)]
            for file, content in ((files[0], stdin), (files[3], json.dumps(job | {"mark": mark}).encode())):
                file.write(content)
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
        return Outcome(**reply, stdout=stdout, stderr=self._host_paths.sub("", stderr[-4000:]), events=events)

    def _receive(self) -> Record:
        message = self.socket.recv(65536)
        if not message:
            raise SandboxError(f"a worker ended with status {self.process.wait()}")
        return dict(json.loads(message))


def _event(line: str) -> Record:
    """Parse a line of the report. One that the test process cannot have written fails the program."""
    with suppress(ValueError, RecursionError):
        match event := json.loads(line):
            case {"event": "ready" | "loaded" | "skipped"} if len(event) == 1:
                return dict(event)
            case {"event": "collected", "items": [*items]} if len(event) == 2 and all(map(_is_item, items)):
                return dict(event)
            case {"event": "begin", "case": int(), "source": str() | None} if len(event) == 3:
                return dict(event)
            case {"event": "end" | "broken" | "fault", "passed": bool(), "source": str() | None, **explanation}:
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
