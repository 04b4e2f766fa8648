"""Grades a few answers, and prints what happened as JSON: `probe.py [FIRST_MISSING_CALL LAST_MISSING_CALL]`.

The system calls in that range fail with ENOSYS, here and in every child, as on a kernel that is older than they are.
"""

import ctypes
import errno
import json
import logging
import os
import socket
import struct
import sys

from trl_feedback.rewards import CodeReward, MathReward
from trl_feedback.sandbox.client import IsolationError

TESTS = {
    "asserts": ["assert add(1, 2) == 3"],
    "pytest": ["def test_add():\n    assert add(1, 2) == 3"],
}
BODIES = {
    "right": "return a + b",
    "wrong": "return a - b",
    "spins": "while True: pass",
    "sleeps": "__import__('time').sleep(600)",
    "too_large": "return bytearray(2**32)",
    "forks": "__import__('os').fork(); return a + b",
    "reads": f"open({__file__!r}); return a + b",
    "connects": "__import__('socket').socket().connect(('127.0.0.1', PORT)); return a + b",
}


def remove_system_calls(first, last):
    load_number, if_at_least, if_above, give = 0x20, 0x35, 0x25, 0x06
    steps = [(load_number, 0, 0, 0), (if_at_least, 0, 2, first), (if_above, 1, 0, last)]
    steps += [(give, 0, 0, 0x00050000 | errno.ENOSYS), (give, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc, no_new_privileges, set_seccomp = ctypes.CDLL(None), 38, 22
    assert libc.prctl(no_new_privileges, 1, 0, 0, 0) == 0
    assert libc.prctl(set_seccomp, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


def maths():
    replies = [r"\boxed{0.5}", r"\boxed{2}", r"\boxed{9^{9^{9^{9}}}}", r"\boxed{\frac{2}{4}}"]
    with MathReward(timeout=3, workers=1) as reward:
        return reward(completions=replies, answer=["1/2"] * len(replies))


def refusal():
    try:
        CodeReward().close()
    except IsolationError as error:
        return str(error)


def code(port):
    def grade(program, tests):
        (verdict,) = reward(completions=[program], tests=[tests])
        return [verdict, verdict.feedback]

    with CodeReward(timeout=3, workers=1, allow_unisolated=True) as reward:
        programs = {name: f"PORT = {port}\ndef add(a, b):\n    {body}" for name, body in BODIES.items()}
        results = {name: grade(program, TESTS["asserts"]) for name, program in programs.items()}
        results["pytest"] = grade(programs["right"], TESTS["pytest"])
        results["stdio"] = grade("print(sum(map(int, input().split())))", [{"input": "1 2", "output": "3"}])
    return results


if __name__ == "__main__":
    logging.basicConfig()
    if sys.argv[1:]:
        remove_system_calls(*map(int, sys.argv[1:]))
    held = [os.open(os.devnull, os.O_RDONLY) for _ in range(200)]  # as a trainer has
    with socket.create_server(("127.0.0.1", 0)) as server:
        print(json.dumps({"maths": maths(), "refusal": refusal(), "code": code(server.getsockname()[1])}))
