"""A helper process that compares answers. A forked child does the work, and is replaced if it dies."""

import json
import logging
import os
import signal
import socket

from ...sandbox.confine import Confinement
from ...sandbox.limits import Limits
from .comparing import Reference
from .equality import Tolerance
from .expressions import Unreadable

_CHANNEL = 3
_FOREVER = 10**8


def main(descriptor: int) -> None:
    logging.disable()
    Reference("\\sum_{k=1}^{2} k x").equals("3x + \\sin(0.5)")  # load what loads lazily
    limits = Limits(_FOREVER, _FOREVER, memory_mb=int(os.environ["MEMORY_MB"]))
    confinement = Confinement(scratch=None)  # answers are only parsed, so this is a precaution where the host allows it
    null = os.open(os.devnull, os.O_RDWR)
    while True:
        if (pid := os.fork()) == 0:
            try:
                confinement.enter(limits, [null, null, null, descriptor])
                _serve()
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(pid, 0)[1] == 0:
            return
        try:
            os.write(descriptor, b'{"died": true}\n')
        except OSError:
            return


def _serve() -> None:
    """Answer comparison requests until the channel closes.

    Each request gets two replies: whether its gold answer can be read, and then, if so, the verdict.
    """
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, _CHANNEL).makefile("rw") as channel:
        for line in channel:
            request = json.loads(line)
            # The timer counts CPU time, and its signal kills even in the middle of one long multiplication.
            signal.setitimer(signal.ITIMER_PROF, request["timeout"])
            reference = _reference(request["gold"])
            print(json.dumps({"readable": reference is not None}), file=channel, flush=True)
            correct = reference and _is_correct(reference, request["answer"], request["boxes"], request["tolerance"])
            signal.setitimer(signal.ITIMER_PROF, 0)
            if reference:
                print(json.dumps({"correct": correct}), file=channel, flush=True)


def _reference(gold: str) -> Reference | None:
    try:
        return Reference(gold)
    except Unreadable:
        return None


def _is_correct(reference: Reference, answer: str, boxes: list[str], tolerance: list[float]) -> bool:
    """Whether the answer equals the reference. A question in several parts may get a box for each."""
    candidates = [answer, ", ".join(boxes)] if len(boxes) == reference.parts > 1 else [answer]
    return any(reference.equals(candidate, Tolerance(*tolerance)) for candidate in candidates)
