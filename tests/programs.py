"""Programs to grade. The sandbox's tests use them where the training stack is not installed."""

import textwrap

ADD = "def add(a, b):\n    return a + b\n"
TESTS = ["assert add(1, 2) == 3", "assert add(2, 2) == 4", "assert add(5, 1) == 6", "assert add(3, 4) == 7"]


def grade(reward, code, tests=TESTS, **columns):
    columns = {name: [value] for name, value in columns.items()}
    return reward(prompts=["task"], completions=[textwrap.dedent(code)], tests=[tests], **columns)[0]


def copies(code, count):
    """Programs that differ, so that each is run."""
    return [f"{code}\n# {number}" for number in range(count)]
