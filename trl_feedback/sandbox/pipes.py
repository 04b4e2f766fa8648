"""Joins a command's standard streams to the client's files by pipes.

With the files themselves, a program that opens `/dev/stdin` would rewind it, and one that opens `/dev/stdout` empty it.
"""

import os
import select
from collections.abc import Sequence
from contextlib import suppress

_CHUNK = 2**16


class Pipes:
    """The worker's ends of three pipes. `files` are the input, the output and the errors."""

    def __init__(self, files: Sequence[int], most: int) -> None:
        (stdin, feed), (out, stdout), (errors, stderr) = (os.pipe() for _ in range(3))
        self.theirs = [stdin, stdout, stderr]
        self._files, self._feed = dict(zip((feed, out, errors), files, strict=True)), feed
        self._fed, self._most = 0, most
        self.is_full = False

    def start(self, events: select.poll) -> None:
        """Call this once the command holds its ends."""
        while self.theirs:
            os.close(self.theirs.pop())
        for pipe in self._files:
            os.set_blocking(pipe, False)
            events.register(pipe, select.POLLOUT if pipe == self._feed else select.POLLIN)

    def __contains__(self, descriptor: int) -> bool:
        return descriptor in self._files

    def move(self, pipe: int, events: select.poll) -> None:
        """Move what one pipe has, or has room for, and close it at its end."""
        with suppress(BlockingIOError):
            if not (self._give() if pipe == self._feed else self._take(pipe)):
                events.unregister(pipe)
                del self._files[pipe]
                os.close(pipe)

    def _give(self) -> bool:
        try:
            written = os.write(self._feed, os.pread(self._files[self._feed], _CHUNK, self._fed))
        except BrokenPipeError:
            return False
        self._fed += written
        return written > 0

    def _take(self, pipe: int) -> bool:
        written = os.write(self._files[pipe], os.read(pipe, _CHUNK))
        self.is_full |= os.fstat(self._files[pipe]).st_size >= self._most
        return written > 0

    def close(self) -> None:
        """Take what is left, once the command has ended."""
        for pipe in self._files:
            with suppress(BlockingIOError):
                while pipe != self._feed and not self.theirs and not self.is_full and self._take(pipe):
                    pass
        for pipe in (*self._files, *self.theirs):
            os.close(pipe)
