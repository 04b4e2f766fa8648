"""Runs this package's commands as fresh processes, so that none inherits another's memory, engines or failure."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Self, TypeVar

from torch import distributed

from ..rollouts.ranks import Ranks

T = TypeVar("T")

_OF_THE_LAUNCHER = ("RANK", "LOCAL_", "WORLD_SIZE", "GROUP_", "ROLE_", "MASTER_", "TORCHELASTIC_", "ACCELERATE_")
_SET_PARENT_DEATH_SIGNAL = 1  # of `prctl`


@dataclass(frozen=True)
class Launcher(Ranks):
    """The processes that `accelerate launch` has started, or this one alone. Each starts its own rank of a run."""

    @classmethod
    def joined(cls) -> Self:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls()
        distributed.init_process_group("gloo", timeout=timedelta(days=1))  # on the CPU, which leaves the GPUs free
        return cls(distributed.get_rank(), distributed.get_world_size())

    def gather(self, work: Callable[[], T]) -> list[T]:
        """If `work` raises, its process ends, and the launcher ends the others."""
        results = [work()] * self.count
        if self.count > 1:
            distributed.all_gather_object(results, results[0])
        return results

    def on_all_ranks(self, arguments: Sequence[str]) -> bool:
        """Run a command on every rank, and say whether it succeeded on all."""
        environment = dict(os.environ)
        if self.count > 1:  # each run meets at a port of its own, since the launcher's store keeps old addresses
            environment |= {"MASTER_PORT": str(self.from_first(_free_port)), "TORCHELASTIC_USE_AGENT_STORE": "False"}
        return self._wait(_start(arguments, environment))

    def on_first_rank(self, arguments: Sequence[str]) -> bool:
        """Run a command as one ordinary process, and say whether it succeeded."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_OF_THE_LAUNCHER)}
        return self._wait(_start(arguments, environment) if self.index == 0 else None)

    def _wait(self, process: subprocess.Popen[bytes] | None) -> bool:
        """A failure on one rank ends the command on all, since the others would wait for it."""

        def status() -> int | None:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(1) if process else 0
            return None

        try:
            while True:
                statuses = self.gather(status)
                if any(statuses) or None not in statuses:
                    return not any(statuses)
        finally:
            if process:
                process.kill()
                process.wait()


def _start(arguments: Sequence[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    prctl = ctypes.CDLL(None).prctl
    sys.stdout.flush()
    return subprocess.Popen(
        [sys.executable, "-m", "trl_feedback", *arguments],
        env=environment,
        preexec_fn=lambda: prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL),  # or a killed comparison would train on
    )


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])
