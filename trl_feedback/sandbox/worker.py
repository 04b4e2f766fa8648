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
from . import commands, kernel, script
from .cleaning import empty, end
from .confine import Confinement
from .limits import Limits
from .testing import peer, runner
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
        toolchain = os.environ.pop("TOOLCHAIN", None)  # with one, this worker runs commands and not Python
        confinement = commands.Confined(scratch, json.loads(toolchain)) if toolchain else Confinement(scratch)
        for name in _COMMON_IMPORTS.split():
            importlib.import_module(name)
        client.send(json.dumps({"in_force": confinement.in_force, "missing": confinement.missing}).encode())
        script.prepare_interpreter()
        peer.warm_up()
        gc.freeze()
        while True:
            message, files, _, _ = socket.recv_fds(client, 4096, 8)
            if not message:
                return
            client.send(json.dumps(_run(json.loads(message), files, confinement, descriptor)).encode())
    except ConnectionError:
        return
    finally:
        empty(scratch)
        with suppress(OSError):
            os.rmdir(scratch)


def _run(job: Record, files: list[int], confinement: Confinement, client: int) -> Record:
    limits = Limits(**job["limits"])
    if isinstance(confinement, commands.Confined):
        return commands.run(limits, files, confinement, client)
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
        statuses = [end(pid) for pid in pids]
        for descriptor in files:
            os.close(descriptor)
        empty(os.getcwd())
    if -signal.SIGXFSZ in statuses:
        exceeded = "output"
    return {"exceeded": exceeded, "status": statuses[-1], "seconds": seconds}
