"""Removes what a program leaves behind: its processes and its files."""

import os
import signal
from contextlib import suppress


def end(pid: int) -> int:
    """Kill and reap a process, with all that it has started."""
    for kill in (os.killpg, os.kill):
        with suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-pid, 0)
    return status


def empty(folder: str) -> None:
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
