"""How the time to read a reply or a suite grows, from a usual size to ten times that."""

import timeit
from itertools import count

from trl_feedback.rewards.answers.finding import final_answer
from trl_feedback.rewards.code import read_suites
from trl_feedback.rewards.programs.extraction import extract_code

fresh = count()  # suites are cached by their text


def chained_blocks(size):
    return "".join(f"```python\nv{n + 1} = v{n}\n```\n" for n in range(size))


def suite(line, size):
    return {"tests": "".join(line.format(n=n) for n in range(size)) + f"# {next(fresh)}"}


CASES = {
    "extract_code, blocks that need each other": lambda size: extract_code(chained_blocks(size)),
    "extract_code, blank lines": lambda size: extract_code("So:\n```python\n" + "\n" * 50 * size + "x\n```"),
    "extract_code, tildes": lambda size: extract_code("So " + "~" * 50 * size + " a b"),
    "read_suites, one text": lambda size: read_suites(suite("assert f({n}) == {n}\n", size)),
    "read_suites, a list": lambda size: read_suites({"tests": suite("assert f({n})\n", size)["tests"].split("\n")}),
    "read_suites, pytest": lambda size: read_suites(suite("x{n} = 1\ndef test_{n}(): assert f{n}()\n", size)),
    "final_answer, exponents": lambda size: final_answer("1" * 10 * size + " and \\boxed{2e5}"),
}

for name, case in CASES.items():
    usual, large = (min(timeit.repeat(lambda: case(size), number=1, repeat=3)) for size in (200, 2000))  # noqa: B023
    print(f"{name}: ten times the size takes {large / usual:.1f} times as long")
