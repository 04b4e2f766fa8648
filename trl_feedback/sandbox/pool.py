"""The caller's side of the sandbox: a pool of workers that any thread may use."""

import dataclasses
import json
import os
import queue
import re
import shutil
import site
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from .limits import Limits

T = TypeVar("T")
R = TypeVar("R")

_ROOT = str(Path(__file__).resolve().parents[2])
_LAUNCH = (
    "import sys; sys.path.insert(0, sys.argv[1]); from trl_feedback.sandbox.worker import main; del sys.path[0]; "
    "main(int(sys.argv[2]), sys.argv[3])"
)
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "PYTHONINTMAXSTRDIGITS": "0",
    "MALLOC_ARENA_MAX": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class SandboxError(RuntimeError):
    """The sandbox itself failed. This says nothing about the program."""


class IsolationError(RuntimeError):
    """The host cannot isolate programs."""


@dataclass(frozen=True)
class Outcome:
    exceeded: str | None  # the limit that ended the run: "time", "output", "disk" or "thread"
    status: int  # the program's exit status, or minus the signal that ended it
    seconds: float
    stdout: str
    stderr: str
    events: list[dict[str, Any]]  # what the test process reported


def available_cores() -> int:
    """This process's share of the cores that it may use, when several ranks run on one machine."""
    return max(len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE") or 1), 1)


class Sandbox:
    """Workers start on first use, and end with `close`, with this object, or with the process."""

    def __init__(self, limits: Limits, workers: int | None = None, allow_unisolated: bool = False) -> None:
        if sys.platform != "linux":
            raise IsolationError(f"Running model-written code needs Linux, but this is {sys.platform}.")
        if workers is not None and (type(workers) is not int or workers < 1):
            raise ValueError(f"workers must be a whole number of at least 1, but got {workers!r}.")
        self.limits = limits
        self.workers = workers or available_cores()
        self._allow_unisolated = allow_unisolated
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._idle: queue.LifoQueue[_Worker | None] = queue.LifoQueue()
        for _ in range(self.workers):
            self._idle.put(None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.limits, self.workers, self._allow_unisolated)

    def isolation(self) -> tuple[list[str], list[str]]:
        """What is in force, and what the host could not provide."""
        return self._with_worker(lambda worker: (worker.in_force, worker.missing))

    def run_script(self, code: str, stdin: str = "", files: Mapping[str, str] | None = None) -> Outcome:
        """Run `code` as a program, with `files` (names and texts) beside it."""
        return self._run("script", {"code": code, "files": dict(files or {})}, stdin)

    def run_tests(self, code: str, suite: Mapping[str, Any]) -> Outcome:
        """Run `suite` in one process against `code` in another."""
        return self._run(suite["kind"], {**suite, "code": code}, "")

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Apply a function that uses this sandbox to each item, keeping all workers busy."""
        executor = ThreadPoolExecutor(self.workers)
        try:
            return list(executor.map(function, items))
        finally:
            executor.shutdown(cancel_futures=True)

    def close(self) -> None:
        for worker in [self._idle.get() for _ in range(self.workers)]:
            if worker:
                worker.close()
            self._idle.put(None)

    def _run(self, kind: str, job: dict[str, Any], stdin: str) -> Outcome:
        def run(worker: _Worker) -> Outcome:
            return worker.run(kind, self.limits, json.dumps(job).encode(), stdin.encode(errors="replace"))

        try:
            return self._with_worker(run)
        except SandboxError:
            return self._with_worker(run)  # a worker that was killed from outside has been replaced

    def _with_worker(self, use: Callable[["_Worker"], R]) -> R:
        if self._pid != os.getpid():
            self._reset()  # the workers belong to the process that this one was forked from
        worker = self._idle.get()
        try:
            worker = worker if worker and worker.is_alive() else _Worker()
            if worker.missing and not self._allow_unisolated:
                raise IsolationError(
                    f"This host cannot isolate model-written code. Missing: {'; '.join(worker.missing)}. To run it "
                    "anyway, with access to your files and network, pass allow_unisolated=True "
                    "(--allow_unisolated on a command line)."
                )
            return use(worker)
        except BaseException as error:
            if worker:
                worker.close()
            worker = None
            if isinstance(error, OSError):
                raise SandboxError(f"the sandbox failed: {error}") from error
            raise
        finally:
            self._idle.put(worker)


class _Worker:
    def __init__(self) -> None:
        scratch = os.path.realpath(tempfile.mkdtemp(prefix="trl_feedback-"))
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        libraries = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-s", "-P", "-B", "-c", _LAUNCH, _ROOT, str(theirs.fileno()), scratch],
                env={**_ENVIRONMENT, **libraries, "HOME": scratch, "TMPDIR": scratch},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.close = weakref.finalize(self, _stop, self._process, self._socket, scratch, os.getpid())
        folders = {scratch, _ROOT, sys.prefix, sys.base_prefix, *site.getsitepackages()} - {"/"}
        self._host_paths = re.compile(f"(?:{'|'.join(map(re.escape, sorted(folders, key=len, reverse=True)))})/?")
        hello = self._receive()
        self.in_force: list[str] = hello["in_force"]
        self.missing: list[str] = hello["missing"]

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run(self, kind: str, limits: Limits, job: bytes, stdin: bytes) -> Outcome:
        with ExitStack() as stack:
            files = [stack.enter_context(open(os.memfd_create("sandbox"), "r+b")) for _ in range(5)]
            for file, content in ((files[0], stdin), (files[3], job)):
                file.write(content)
                file.seek(0)
            request = json.dumps({"kind": kind, "limits": dataclasses.asdict(limits)}).encode()
            socket.send_fds(self._socket, [request], [file.fileno() for file in files])
            reply = self._receive()
            stdout, stderr, report = (_read(files[index].fileno()) for index in (1, 2, 4))
        events = [json.loads(line) for line in report.split("\n")[:-1]]
        if not events and not reply["exceeded"]:
            raise SandboxError(f"a sandboxed process ended before it started (status {reply['status']})")
        for event in events:
            event["detail"] = self._host_paths.sub("", event.get("detail", ""))
        return Outcome(**reply, stdout=stdout, stderr=self._host_paths.sub("", stderr[-4000:]), events=events)

    def _receive(self) -> dict[str, Any]:
        message = self._socket.recv(65536)
        if not message:
            raise SandboxError(f"a sandbox worker ended with status {self._process.wait()}")
        return dict(json.loads(message))


def _read(descriptor: int) -> str:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")


def _stop(process: "subprocess.Popen[bytes]", channel: socket.socket, scratch: str, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            channel.shutdown(socket.SHUT_RDWR)  # a plain close would not reach the worker while a fork holds a copy
        with suppress(subprocess.TimeoutExpired):
            process.wait(timeout=5)
        process.kill()
        process.wait()
        shutil.rmtree(scratch, ignore_errors=True)
    channel.close()
