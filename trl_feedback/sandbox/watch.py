"""Enforces the limits that the kernel cannot: time that excludes waiting for a core, threads, and total disk use."""

import os
import select
import time
from collections.abc import Sequence
from contextlib import suppress

from .limits import MAX_FILES, MAX_THREADS, MB, Limits

_POLL_MS = 20
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def watch(pids: Sequence[int], limits: Limits, progress: int, client: int) -> tuple[str | None, float]:
    """Wait for the first of `pids` to end. Return the limit that was exceeded, if any, and the seconds charged.

    The clock for one case restarts whenever the file `progress` grows.
    """
    ended = os.pidfd_open(pids[0])
    poller = select.poll()
    poller.register(ended, select.POLLIN)
    poller.register(client, select.POLLHUP)
    charged = case_began = cpu = 0.0
    size, then = 0, time.monotonic()
    try:
        while not (events := poller.poll(_POLL_MS)):
            now, (new_cpu, threads, runnable) = time.monotonic(), _usage(pids)
            # A process that could run is charged its CPU time, so load does not count against it. One that sleeps or
            # blocks is charged the wall time, less any delay of this worker.
            charged += max(new_cpu - cpu, 0.0 if runnable else min(now - then, 5 * _POLL_MS / 1000))
            cpu, then = new_cpu, now
            if (new_size := os.fstat(progress).st_size) != size:
                size, case_began = new_size, charged
            if charged - case_began > limits.timeout or charged > max(limits.timeout, limits.total_timeout):
                return "time", charged
            if threads > MAX_THREADS:
                return "thread", charged
            if _over_disk_limit(limits):
                return "disk", charged
    finally:
        os.close(ended)
    if any(descriptor == client for descriptor, _ in events):
        raise ConnectionError("the client has gone")
    return "disk" if _over_disk_limit(limits) else None, charged


def _usage(pids: Sequence[int]) -> tuple[float, int, bool]:
    """CPU seconds, the most threads in one process, and whether any thread is running or waiting for a core."""
    stats = {pid: _stat(f"/proc/{pid}/stat") for pid in pids}
    cpu = sum(int(fields[11]) + int(fields[12]) for fields in stats.values()) / _TICKS_PER_SECOND
    threads = max(int(fields[17]) for fields in stats.values())
    states = [fields[0] for fields in stats.values()]
    for pid in pids if 1 < threads <= MAX_THREADS else ():
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError, IndexError):
                states.append(_stat(f"/proc/{pid}/task/{thread}/stat")[0])
    return cpu, threads, b"R" in states


def _stat(path: str) -> list[bytes]:
    with open(path, "rb", buffering=0) as file:
        return file.read().rpartition(b")")[2].split()


def _over_disk_limit(limits: Limits) -> bool:
    size = files = 0
    folders = ["."]
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    size, files = size + entry.stat(follow_symlinks=False).st_size, files + 1
                    if size > limits.disk_mb * MB or files > MAX_FILES:
                        return True
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:  # a folder that is too deep or unreadable could hide anything
            return True
    return False
