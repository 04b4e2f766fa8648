"""Finds out what isolation the host allows, and puts a freshly forked process under it."""

import math
import os
import resource
import signal
from collections.abc import Callable, Iterable, Sequence

from . import kernel, landlock, seccomp
from .limits import MAX_DESCRIPTORS, MB, Limits

# Before Linux 5.9, and in conda-forge's Python, `os.closerange` makes a system call for each number in its range.
_WORKER_DESCRIPTORS = 64
_STACK = 120 * MB  # for deep recursion through C. Linux leaves at least 128 MB free below the stack


class Confinement:
    """The isolation that this host allows, prepared once per worker for each forked process to enter.

    `missing` says why files or the network cannot be isolated, if they cannot.
    """

    def __init__(self, scratch: str | None, toolchain: Sequence[str] = ()) -> None:
        self.in_force = ["limits on time, memory, output and disk"]
        self.missing: list[str] = []
        self._ruleset = self._filter = None
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # these four are inherited
        resource.setrlimit(resource.RLIMIT_NOFILE, (_WORKER_DESCRIPTORS, _WORKER_DESCRIPTORS))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
        if version := landlock.abi():
            self._ruleset = landlock.build_ruleset(scratch, toolchain)
            self.in_force.append(f"files (Landlock {version})")
        else:
            self.missing.append(
                "Landlock is not available, so a program can read, change and delete your files (it needs Linux 5.13 "
                "and a container that allows it; gVisor has none)"
            )
        try:
            self._filter = compiled = seccomp.compile_filter(self._rules())
            try_in_child(lambda: seccomp.enforce(compiled))
            self.in_force.append("network, processes and signals (seccomp)")
        except OSError as error:
            self._filter = None
            self.missing.append(
                "seccomp is not available, so a program can use the network and start processes "
                f"({error}; is libseccomp2 installed?)"
            )

    def _rules(self) -> Iterable[seccomp.Rule]:
        return seccomp.for_python()

    def _resources(self, limits: Limits) -> dict[int, int]:
        return {
            resource.RLIMIT_AS: int(limits.memory_mb * MB),
            resource.RLIMIT_NOFILE: MAX_DESCRIPTORS,
            resource.RLIMIT_STACK: _STACK,
        }

    def enter(self, limits: Limits, descriptors: Sequence[int]) -> None:
        """Confine this process for good. It keeps only `descriptors`, renumbered from 0."""
        os.setpgid(0, 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        kernel.drop_capabilities()
        kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
        if self._ruleset is not None:
            landlock.enforce(self._ruleset)
        spare = max(descriptors) + len(descriptors)
        moved = [os.dup2(descriptor, spare + index) for index, descriptor in enumerate(descriptors)]
        for number, descriptor in enumerate(moved):
            os.dup2(descriptor, number)
        os.closerange(len(descriptors), _WORKER_DESCRIPTORS)
        for limit, value in (
            (resource.RLIMIT_FSIZE, int(limits.output_mb * MB)),
            (resource.RLIMIT_CPU, math.ceil(max(limits.timeout, limits.total_timeout)) + 1),
            *self._resources(limits).items(),
        ):
            ceiling = resource.getrlimit(limit)[1]
            value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
            resource.setrlimit(limit, (value, value))
        if self._filter is not None:
            seccomp.enforce(self._filter)


def try_in_child(enforce: Callable[[], object]) -> None:
    """Raise `OSError` unless the kernel takes a filter. One cannot be taken off again, so a child tries it."""
    if (pid := os.fork()) == 0:
        try:
            enforce()
            os._exit(0)
        finally:
            os._exit(1)
    if os.waitpid(pid, 0)[1] != 0:
        raise OSError("the kernel refused the filter")
