"""Enforces the limits that the kernel cannot: time that excludes waiting for a core, threads, and total disk use."""

import os
import select
import signal
import time
from collections.abc import Sequence
from contextlib import suppress

from .limits import MAX_FILES, MAX_THREADS, MB, Limits

POLL_SECONDS = 0.02
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def watch(pids: Sequence[int], limits: Limits, progress: int, client: int) -> tuple[str | None, float]:
    """Wait for the first of `pids` to end. Return the limit that was exceeded, if any, and the seconds charged.

    The clock for one case restarts whenever the file `progress` grows. The caller must have blocked `SIGCHLD`.
    """
    hang_up = select.poll()
    hang_up.register(client, select.POLLHUP)
    charged = case_began = cpu = 0.0
    size, then = 0, time.monotonic()
    while not _ends_within(pids[0], POLL_SECONDS):
        if hang_up.poll(0):
            raise ConnectionError("the client has gone")
        now, (new_cpu, threads, runnable) = time.monotonic(), _usage(pids)
        # A process that could run is charged its CPU time, so load does not count against it. One that sleeps or
        # blocks is charged the wall time, less any delay of this worker.
        charged += max(new_cpu - cpu, 0.0 if runnable else min(now - then, 5 * POLL_SECONDS))
        cpu, then = new_cpu, now
        if (new_size := os.fstat(progress).st_size) != size:
            size, case_began = new_size, charged
        if charged - case_began > limits.timeout or charged > max(limits.timeout, limits.total_timeout):
            return "time", charged
        if threads > MAX_THREADS:
            return "thread", charged
        if over_disk_limit(limits):
            return "disk", charged
    return "disk" if over_disk_limit(limits) else None, charged


def _ends_within(pid: int, seconds: float) -> bool:
    """Whether a process ends within `seconds`. It is not reaped.

    A pidfd would need Linux 5.3, and a Python that was built with it.
    """
    deadline = time.monotonic() + seconds
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        left = deadline - time.monotonic()
        if left <= 0:
            return False
        signal.sigtimedwait([signal.SIGCHLD], left)
    return True


def _usage(pids: Sequence[int]) -> tuple[float, int, bool]:
    """CPU seconds, the most threads in one process, and whether any thread is running or waiting for a core."""
    stats = {pid: stat_of(f"/proc/{pid}/stat") for pid in pids}
    cpu = sum(int(fields[11]) + int(fields[12]) for fields in stats.values()) / TICKS_PER_SECOND
    threads = max(int(fields[17]) for fields in stats.values())
    states = [fields[0] for fields in stats.values()]
    for pid in pids if 1 < threads <= MAX_THREADS else ():
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError, IndexError):
                states.append(stat_of(f"/proc/{pid}/task/{thread}/stat")[0])
    return cpu, threads, b"R" in states


def stat_of(path: str) -> list[bytes]:
    with open(path, "rb", buffering=0) as file:
        return file.read().rpartition(b")")[2].split()


def over_disk_limit(limits: Limits, size: int = 0) -> bool:
    """Whether the scratch folder, with `size` more bytes, holds too much."""
    files = 0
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
    return size > limits.disk_mb * MB
