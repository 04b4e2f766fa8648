"""A helper process that compares answers with math-verify. A forked child does the work, and is replaced if it dies."""

import json
import logging
import os
import signal
import socket

from math_verify import verify
from sympy import Basic, Eq, FiniteSet, Float, Interval, Tuple

from ...sandbox.confine import Confinement
from ...sandbox.limits import Limits
from .reading import Forms, is_parsed, read_gold, read_reply, text_of, with_real_symbols

_CHANNEL = 3
_FOREVER = 10**8


def main(descriptor: int) -> None:
    logging.disable()
    gold = read_gold("$\\boxed{\\frac{1}{2} + x}$")  # load what loads lazily
    verify(gold, read_reply("It is 0.5", gold[0]), timeout_seconds=None)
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
    """Each request gets two replies: whether its gold answer can be read, and then, if so, the verdict."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, _CHANNEL).makefile("rw") as channel:
        for line in channel:
            request = json.loads(line)
            # The timer counts CPU time, and its signal kills even in the middle of one long multiplication.
            signal.setitimer(signal.ITIMER_PROF, request["timeout"])
            gold = read_gold(request["gold"])
            readable = is_parsed(gold)
            print(json.dumps({"readable": readable}), file=channel, flush=True)
            if readable:
                answer = read_reply(request["reply"], gold[0])
                correct = _are_equal(gold, answer) and not _differ_in_scale(gold[0], answer[0])
                correct |= bool(answer) and _is_close(gold[0], answer[0], *request["tolerance"])
                correct |= bool(answer) and _differ_by_rounding(gold[0], answer[0])
                found = text_of(answer)[:200] or None
                signal.setitimer(signal.ITIMER_PROF, 0)
                print(json.dumps({"correct": correct, "found": found}), file=channel, flush=True)
            signal.setitimer(signal.ITIMER_PROF, 0)


def _are_equal(gold: Forms, answer: Forms) -> bool:
    if verify(gold, answer, timeout_seconds=None):
        return True
    real_gold, real_answer = with_real_symbols(gold), with_real_symbols(answer)
    return (real_gold, real_answer) != (gold, answer) and bool(verify(real_gold, real_answer, timeout_seconds=None))


def _differ_in_scale(gold: Basic, answer: Basic) -> bool:
    """math-verify rounds to six decimals, which makes all tiny numbers equal."""
    return _are_real(gold, answer) and bool(0 < abs(gold) < 1e-4 and abs(answer - gold) > 0.01 * abs(gold))


def _differ_by_rounding(gold: Basic, answer: Basic) -> bool:
    """In floating point, 9.3 times 10^8 is not quite 930000000."""
    is_inexact = _are_real(gold, answer) and (gold.has(Float) or answer.has(Float))
    return is_inexact and bool(abs(answer.evalf() - gold.evalf()) <= 1e-15 * abs(gold.evalf()))


def _are_real(*values: Basic) -> bool:
    return all(getattr(value, "is_number", False) and value.is_real for value in values)


def _is_close(gold: Basic, answer: Basic, rtol: float, atol: float) -> bool:
    """Numbers, or lists of them. Order counts unless one side is a set."""
    if not (rtol or atol):
        return False
    try:
        wanted, given = _numbers(gold), _numbers(answer)
    except (TypeError, ValueError, OverflowError):
        return False
    if isinstance(gold, FiniteSet) or isinstance(answer, FiniteSet):
        wanted, given = sorted(wanted), sorted(given)
    pairs = zip(wanted, given, strict=False)
    return len(wanted) == len(given) and all(abs(a - b) <= atol + rtol * abs(a) for a, b in pairs)


def _numbers(value: Basic) -> list[float]:
    if isinstance(value, Interval):  # how a list of two is read
        return [float(value.start), float(value.end)]
    if isinstance(value, Tuple | FiniteSet):
        return [float(item) for item in value.args]
    return [float(value.rhs if isinstance(value, Eq) else value)]
