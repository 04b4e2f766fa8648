"""In the worker: runs a command that may start processes, and holds all of them together to the limits.

None can leave the command's process group. Each new process or thread waits for the worker's consent, since
`RLIMIT_NPROC` does not bind root, and a program can fork faster than it could be watched.
"""

import fcntl
import json
import os
import resource
import select
import signal
import socket
import struct
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from ..records import Record
from . import kernel, landlock, seccomp
from .cleaning import end
from .confine import Confinement, try_in_child
from .limits import MAX_TASKS, MB, Limits
from .pipes import Pipes
from .watch import POLL_SECONDS, TICKS_PER_SECOND, over_disk_limit, stat_of

_RECEIVE, _SEND, _GO_ON = 0xC0502100, 0xC0182101, 1  # of seccomp's notifications
_PIDFD_OPEN = 434
_SOURCE, _REPORT = 3, 4
_STACK = 64 * MB  # which each thread also gets
_UNTOUCHED = 4096 * MB  # what a runtime may map beyond the memory that it uses
_WALL_TIMES = 20  # a process that nobody waits for takes its CPU time with it, so wall time has a bound too


class Confined(Confinement):
    """The confinement of commands, which may read and execute the paths in `toolchain`."""

    def __init__(self, scratch: str, toolchain: Sequence[str]) -> None:
        self.questions: bytes | None = None
        super().__init__(scratch, toolchain)
        if self._filter and not self.questions:
            self.missing.append("seccomp has no notifications, so a program can start processes faster than the limit")

    def _rules(self) -> Iterable[seccomp.Rule]:
        self.starts, self._call = set(map(seccomp.number_of, seccomp.STARTS)), seccomp.number_of("seccomp")
        compiled = seccomp.compile_filter(seccomp.questions(), refuses_others=False)
        with suppress(OSError):
            try_in_child(lambda: seccomp.listen(compiled, self._call))
            self.questions = compiled
        return seccomp.for_commands(landlock.abi() >= landlock.SCOPES_SIGNALS, is_asked=bool(self.questions))

    def _resources(self, limits: Limits) -> dict[int, int]:
        return {resource.RLIMIT_DATA: int(limits.memory_mb * MB) + _UNTOUCHED, resource.RLIMIT_STACK: _STACK}

    def hand_over_questions(self, worker: socket.socket) -> None:
        if self.questions:
            socket.send_fds(worker, [b"."], [seccomp.listen(self.questions, self._call)])


def run(limits: Limits, files: list[int], confinement: Confined, client: int) -> Record:
    """Run one command in the scratch folder, which the client fills beforehand and empties afterwards."""
    with ExitStack() as stack:
        for descriptor in files:
            stack.callback(os.close, descriptor)
        ours, theirs = map(stack.enter_context, socket.socketpair())
        pipes = stack.enter_context(closing(Pipes(files[:3], int(limits.output_mb * MB))))
        if (pid := kernel.fork()) == 0:
            try:
                confinement.hand_over_questions(theirs)
                confinement.enter(limits, [*pipes.theirs, *files[3:]])
                _become_command()
            finally:
                os._exit(127)
        try:
            with suppress(OSError):  # it does so too, and whichever is first makes the group that is counted
                os.setpgid(pid, pid)
            theirs.close()
            listeners = socket.recv_fds(ours, 1, 1)[1]
            for listener in listeners:
                stack.callback(os.close, listener)
            watch = _Watch(pid, limits, pipes, confinement)
            exceeded = watch.until_it_ends(listeners, client)
        finally:
            status = end(pid)
    if status == -signal.SIGXFSZ or pipes.is_full:
        exceeded = "output"
    exceeded = exceeded or ("disk" if over_disk_limit(limits) else None)
    return {"exceeded": exceeded, "status": status, "seconds": watch.seconds}


def _become_command() -> None:
    with open(_SOURCE, "rb") as file:
        job = json.load(file)
    with open(_REPORT, "w") as report:
        report.write(job["mark"] + '{"event": "ready"}\n')
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    program, scratch = job["arguments"][0], os.getcwd()
    try:
        os.execvpe(program, job["arguments"], job["environment"] | {"HOME": scratch, "TMPDIR": scratch})
    except OSError as error:
        os.write(2, f"{program}: {error.strerror}\n".encode(errors="replace"))


class _Usage(NamedTuple):
    """What a group of processes uses."""

    cpu_seconds: float = 0.0
    memory: int = 0
    tasks: int = 0
    is_runnable: bool = False
    unlinked: int = 0  # the bytes of files that are open, and no longer in any folder


class _Watch:
    """Answers a command's questions, and notices when it passes a limit."""

    def __init__(self, leader: int, limits: Limits, pipes: Pipes, confinement: Confined) -> None:
        self._leader, self._limits, self._pipes, self._confinement = leader, limits, pipes, confinement
        self.seconds = self._cpu = 0.0
        self._began = self._measured = time.monotonic()
        self._most_tasks = 1  # that it can have by now

    def until_it_ends(self, listeners: Sequence[int], client: int) -> str | None:
        """Wait for the first process to end. Return the limit that was exceeded, if any."""
        events = select.poll()
        events.register(client, select.POLLHUP)
        self._pipes.start(events)
        with ExitStack() as stack:
            with suppress(OSError):  # without it, the end is noticed at the next look
                events.register(ended := kernel.syscall(_PIDFD_OPEN, self._leader, 0), select.POLLIN)
                stack.callback(os.close, ended)
            for listener in listeners:
                events.register(listener, select.POLLIN)
            while not os.waitid(os.P_PID, self._leader, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                for descriptor, event in events.poll(1000 * POLL_SECONDS):
                    if descriptor == client:
                        raise ConnectionError("the client has gone")
                    if descriptor in listeners and event & select.POLLIN and not self._answer(descriptor):
                        return "process"
                    if descriptor in self._pipes:
                        self._pipes.move(descriptor, events)
                if self._pipes.is_full:
                    return "output"
                if time.monotonic() - self._measured >= POLL_SECONDS and (exceeded := self._measure()):
                    return exceeded
        return None

    def _answer(self, listener: int) -> bool:
        """Answer one question. Returns false if it asks for a process or thread too many."""
        question = bytearray(80)
        with suppress(FileNotFoundError):  # the process that asked has gone
            fcntl.ioctl(listener, _RECEIVE, question)
            name, _, _, call = struct.unpack_from("QIIi", question)
            is_start = call in self._confinement.starts
            if is_start and self._most_tasks >= MAX_TASKS:
                self._most_tasks = _usage(self._leader).tasks
                if self._most_tasks >= MAX_TASKS:
                    return False
            if is_start:
                self._most_tasks += 1
            else:  # a change of mode is never made as asked, since it could name a file of the user's
                _make_executable()
            fcntl.ioctl(listener, _SEND, struct.pack("QqiI", name, 0, 0, _GO_ON * is_start))
        return True

    def _measure(self) -> str | None:
        """Time is charged as for Python: CPU time while any process could run, and wall time while all sleep."""
        limits, now, usage = self._limits, time.monotonic(), _usage(self._leader)
        slept = 0.0 if usage.is_runnable else min(now - self._measured, 5 * POLL_SECONDS)
        self.seconds += max(usage.cpu_seconds - self._cpu, slept)
        self._cpu, self._measured = usage.cpu_seconds, now
        if self.seconds > limits.timeout or now - self._began > _WALL_TIMES * limits.timeout:
            return "time"
        if usage.memory > limits.memory_mb * MB:
            return "memory"
        if usage.tasks > MAX_TASKS:
            return "process"
        return "disk" if over_disk_limit(limits, usage.unlinked) else None


def _usage(group: int) -> _Usage:
    ticks = pages = tasks = 0
    is_runnable, unlinked, device = False, dict[int, int](), os.stat(".").st_dev
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):  # it has gone
            if os.getpgid(int(pid)) != group:
                continue
            fields = stat_of(f"/proc/{pid}/stat")
            ticks += sum(map(int, fields[11:15]))  # its own, and those of the children that it has waited for
            pages, tasks = pages + int(fields[21]), tasks + int(fields[17])
            is_runnable |= any(stat_of(f"{task.path}/stat")[0] == b"R" for task in os.scandir(f"/proc/{pid}/task"))
            files = [entry.stat() for entry in os.scandir(f"/proc/{pid}/fd")]
            unlinked |= {file.st_ino: file.st_size for file in files if file.st_dev == device and not file.st_nlink}
    return _Usage(ticks / TICKS_PER_SECOND, pages * resource.getpagesize(), tasks, is_runnable, sum(unlinked.values()))


def _make_executable() -> None:
    """Do what a linker or `chmod +x` wants, for every file in the scratch folder. It can hold no links."""
    for folder, _, names in os.walk("."):
        for name in names:
            with suppress(OSError):
                os.chmod(os.path.join(folder, name), 0o700)
