"""Tasks that ask for a one-line Python function: `tiny-python`, `tiny-bugs` and `tiny-repairs`."""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.resources import files
from itertools import chain, zip_longest
from types import ModuleType

from ...records import Record
from ..format import chat, fenced

VISIBLE, HIDDEN = 3, 4
_WORDS = "apple level banana sky noon cat tree river stone a echo moon book idea orange mississippi fly queue".split()
_MIXED = "Hello WORLD abc123 Python x9 42 2024 MixEd lower A a1B2 ZOO Sun7 007 room101 NoOn".split()

_SLIPS = {" + ": " - ", " - ": " + ", " * ": " + ", " == ": " != ", " > ": " < ", " < ": " > ", " // ": " % "}
_SLIPS |= {"max(": "min(", "min(": "max(", "[0]": "[-1]", "[-1]": "[0]", "upper": "lower", "all(": "any("}

_PICK = "def pick(nums):\n    return random.choice(nums)"
_EXAMPLES = [
    ("system", "Reply with code only."),
    ("user", "Write a Python function `pick(nums)` that returns one of nums: `random.choice(nums)`."),
    ("assistant", _PICK),
    ("user", "NameError: name 'random' is not defined\n\nFix the code."),
    ("assistant", f"import random\n{_PICK}"),
    ("user", "Write a Python function `size(s)` that returns the length of s: `len(s)`."),
    ("assistant", "def size(s):\n    return len(s)"),
    ("user", "Write a Python function `shout(s)` that returns s in capitals: `str.upper(s)`."),
    ("assistant", "def shout(s):\n    return str.upper(s)"),
]


def _numbers(rng: random.Random) -> list[int]:
    numbers = [rng.randint(rng.choice([-6, 0, 1]), 9) for _ in range(rng.randint(2, 5))]
    return rng.choice([numbers, numbers, numbers, sorted(numbers), [numbers[0]] * 3, numbers + numbers[::-1]])


# An argument's name decides what is drawn for it.
_ARGUMENTS: dict[str, Callable[[random.Random], object]] = {
    "x": lambda rng: rng.choice([rng.randint(-20, 20), rng.randint(-3, 3)]),
    "n": lambda rng: rng.randint(1, 12),
    "number": lambda rng: rng.choice([rng.randint(1, 130), rng.randint(100, 2500), 100 * rng.randint(1, 24)]),
    "k": lambda rng: rng.randint(1, 3),
    "s": lambda rng: rng.choice(_WORDS),
    "label": lambda rng: rng.choice(_MIXED),
    "ch": lambda rng: rng.choice("aeonst"),
    "text": lambda rng: " ".join(rng.choices(_WORDS[:9], k=rng.randint(2, 4))),
    "words": lambda rng: rng.choices(_WORDS, k=rng.randint(2, 4)),
    "nums": _numbers,
    "d": lambda rng: {key: rng.randint(0, 9) for key in rng.sample("aeonst", rng.randint(1, 3))},
    "rows": lambda rng: [[rng.randint(0, 9) for _ in range(2)] for _ in range(rng.randint(2, 3))],
    "pair": lambda rng: (rng.randint(-3, 5), rng.randint(-3, 5)),
}
_ARGUMENTS |= {new: _ARGUMENTS[old] for new, old in {"y": "x", "z": "x", "m": "n", "t": "s", "others": "nums"}.items()}


def generate(split: str) -> Iterator[Record]:
    """`tiny-python`: the functions of `python_tasks.txt`, with tests drawn from a fixed seed."""
    return (_task(*entry) for entry in _entries("python_tasks.txt", split))


def _entries(file: str, split: str) -> Iterator[tuple[str, str, str, str]]:
    """Each task's kind, signature, description and reference expression."""
    kind = kind_split = ""
    for line in files(__package__).joinpath(file).read_text().splitlines():
        if heading := re.fullmatch(r"\[(.+): (train|test)\]", line):
            kind, kind_split = heading.groups()
        elif line and not line.startswith("#") and kind_split == split:
            signature, description, expression = line.split(" | ", 2)
            yield kind, signature, description, expression


def _task(kind: str, signature: str, description: str, expression: str, **modules: ModuleType) -> Record:
    name, _, parameters = signature.removesuffix(")").partition("(")
    reference = eval(f"lambda {parameters}: {expression}", modules)  # this package's own text, never a model's
    rng = random.Random(name)
    by_result: dict[str, dict[str, None]] = defaultdict(dict)
    for _ in range(150):
        arguments = [_ARGUMENTS[parameter](rng) for parameter in parameters.split(", ")]
        result = repr(reference(*arguments))
        by_result[result][f"assert {name}({', '.join(map(repr, arguments))}) == {result}"] = None
    # Take each result in turn, so that no constant passes.
    tests = [test for test in chain.from_iterable(zip_longest(*by_result.values())) if test][: VISIBLE + HIDDEN]
    return {
        "task_id": name,
        "kind": kind,
        "prompt": chat(f"Write a Python function `{signature}` that returns {description}. Reply with code only."),
        "tests": tests[:VISIBLE],
        "hidden_tests": tests[VISIBLE:],
        "solution": f"def {signature}:\n    return {expression}\n",
    }


def with_bugs(split: str) -> Iterator[Record]:
    """`tiny-bugs`: `tiny-python` with one generated bug in each function, which the demonstration undoes."""
    for task in generate(split):
        head, body = task["solution"].split("\n", 1)
        candidates = (f"{head}\n{body.replace(right, wrong, 1)}" for right, wrong in _SLIPS.items() if right in body)
        if buggy := next((code for code in candidates if _fails(code, task["tests"])), None):
            prompt = chat("This version has a bug:", fenced(buggy), task["prompt"][0]["content"])
            yield task | {"prompt": prompt, "buggy": buggy, "demonstration": fenced(task["solution"])}


def _fails(code: str, tests: list[str]) -> bool:
    namespace: Record = {}
    try:
        exec(code, namespace)  # this package's own text, never a model's
        return not all(eval(test.removeprefix("assert "), namespace) for test in tests)
    except Exception:
        return True


def with_repairs(split: str) -> Iterator[Record]:
    """`tiny-repairs`: calls of the standard library, whose import a very small model often forgets.

    The traceback then names the module. Each prompt starts with generated examples, of which one is such a repair.
    """
    examples = [{"role": role, "content": content} for role, content in _EXAMPLES]
    for module, signature, description, expression in _entries("library_tasks.txt", split):
        task = _task(module, signature, description, expression, **{module: import_module(module)})
        request = f"Write a Python function `{signature}` that returns {description}: `{expression}`."
        yield task | {"prompt": [*examples, *chat(request)], "solution": f"import {module}\n{task['solution']}"}
