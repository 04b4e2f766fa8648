"""A long-lived process that forks one confined process per program.

A forked process inherits the worker's memory, so the worker never reads a program, a test or an output. It is handed
open files and passes them on.
"""

import gc
import importlib
import json
import os
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..records import Record
from . import kernel, script
from .confine import Confinement
from .limits import Limits
from .testing import runner
from .watch import watch

_COMMON_IMPORTS = "bisect cmath copy dataclasses functools heapq itertools math operator re string typing"


def main(descriptor: int) -> None:
    client, scratch = socket.socket(fileno=descriptor), os.environ["TMPDIR"]
    del os.environ["PYTHONUSERBASE"]
    try:
        os.chdir(scratch)
        with suppress(OSError):  # gVisor may lack it. Orphans are then killed all the same, and init reaps them
            kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
        kernel.prctl(kernel.PR_SET_DUMPABLE, 0)  # inherited: no process may look into another through /proc
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # `watch` waits for it
        confinement = Confinement(scratch)
        for name in _COMMON_IMPORTS.split():
            importlib.import_module(name)
        client.send(json.dumps({"in_force": confinement.in_force, "missing": confinement.missing}).encode())
        script.prepare_interpreter()
        gc.freeze()
        while True:
            message, files, _, _ = socket.recv_fds(client, 4096, 8)
            if not message:
                return
            client.send(json.dumps(_run(json.loads(message), files, confinement, descriptor)).encode())
    except ConnectionError:
        return
    finally:
        _empty(scratch)
        with suppress(OSError):
            os.rmdir(scratch)


def _run(job: Record, files: list[int], confinement: Confinement, client: int) -> Record:
    limits = Limits(**job["limits"])
    stdin, stdout, stderr, source, report = files
    pids: list[int] = []

    def start(role: Callable[[], int], descriptors: Sequence[int]) -> None:
        if (pid := kernel.fork()) == 0:
            status = 1
            try:
                confinement.enter(limits, descriptors)
                status = role()
            finally:
                os._exit(status)
        pids.append(pid)

    try:
        if job["kind"] == "pytest":
            importlib.import_module(".testing.pytest_cases", __package__)
        if job["kind"] == "script":
            start(script.main, [stdin, stdout, stderr, source, report])
        elif job["same_process"]:
            start(runner.run_tests, [stdin, stdout, stderr, stdin, stdin, source, report])
        else:
            to_solution, to_tests = os.pipe(), os.pipe()
            null = os.open(os.devnull, os.O_RDWR)
            start(runner.run_tests, [null, null, null, to_tests[0], to_solution[1], source, report])
            start(runner.serve_solution, [stdin, stdout, stderr, to_solution[0], to_tests[1]])
            for descriptor in (*to_solution, *to_tests, null):
                os.close(descriptor)
        exceeded, seconds = watch(pids, limits, report, client)
    finally:
        statuses = [_end(pid) for pid in pids]
        for descriptor in files:
            os.close(descriptor)
        _empty(os.getcwd())
    if -signal.SIGXFSZ in statuses:
        exceeded = "output"
    return {"exceeded": exceeded, "status": statuses[-1], "seconds": seconds}


def _end(pid: int) -> int:
    """Kill and reap a process, with any children that it had on a host without seccomp."""
    for kill in (os.killpg, os.kill):
        with suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-pid, 0)
    return status


def _empty(folder: str) -> None:
    """Remove all that is in `folder`, however deep and whatever its permissions. Each level is moved up in turn."""
    while entries := list(os.scandir(folder)):
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry.path)
                continue
            os.chmod(entry.path, 0o700)
            for child in list(os.scandir(entry.path)):
                if child.is_dir(follow_symlinks=False):
                    os.chmod(child.path, 0o700)
                os.rename(child.path, os.path.join(folder, os.urandom(16).hex()))
            os.rmdir(entry.path)
