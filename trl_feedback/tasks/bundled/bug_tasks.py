"""`tiny-bugs`: `tiny-python` with one generated bug in each function. The demonstration, also generated, undoes it."""

from collections.abc import Iterator

from ..files import Row
from ..format import chat
from ..function_sets import fenced
from . import python_tasks

_SLIPS = {" + ": " - ", " - ": " + ", " * ": " + ", " == ": " != ", " > ": " < ", " < ": " > ", " // ": " % "}
_SLIPS |= {"max(": "min(", "min(": "max(", "[0]": "[-1]", "[-1]": "[0]", "upper": "lower", "all(": "any("}


def generate(split: str) -> Iterator[Row]:
    for task in python_tasks.generate(split):
        head, body = task["solution"].split("\n", 1)
        candidates = (f"{head}\n{body.replace(right, wrong, 1)}" for right, wrong in _SLIPS.items() if right in body)
        if buggy := next((code for code in candidates if _fails(code, task["tests"])), None):
            prompt = chat("This version has a bug:", fenced(buggy), task["prompt"][0]["content"])
            yield task | {"prompt": prompt, "buggy": buggy, "demonstration": fenced(task["solution"])}


def _fails(code: str, tests: list[str]) -> bool:
    namespace: Row = {}
    try:
        exec(code, namespace)  # this package's own text, never a model's
        return not all(eval(test.removeprefix("assert "), namespace) for test in tests)
    except Exception:
        return True
