"""`tiny-repairs`: the shortest tasks of `tiny-python`, of which every other one leaves out the function's name.

The tests' error then gives the name, which is feedback that even a very small model can act on. Each prompt starts with
one generated example of such a repair.
"""

from collections.abc import Iterator

from ..files import Row
from . import python_tasks

_LONGEST = 24  # characters of the returned expression
_EXAMPLE = [
    {"role": "system", "content": "Reply with code only."},
    {"role": "user", "content": "Write a Python function of x that returns x plus ten."},
    {"role": "assistant", "content": "def plus_ten(x):\n    return x + 10"},
    {
        "role": "user",
        "content": "0 of 3 tests passed.\n\nNameError: the solution does not define 'ten_more'\n\nFix the code.",
    },
    {"role": "assistant", "content": "def ten_more(x):\n    return x + 10"},
]


def generate(split: str) -> Iterator[Row]:
    short = [task for task in python_tasks.generate(split) if len(task["solution"].partition("return ")[2]) <= _LONGEST]
    for index, task in enumerate(short):
        name, request = task["task_id"], task["prompt"][0]["content"].removesuffix(" Reply with code only.")
        if index % 2:
            request = request.replace(f"`{name}(", "of ", 1).replace(")`", "", 1)
        yield task | {"prompt": [*_EXAMPLE, {"role": "user", "content": request}], "entry_point": name}
