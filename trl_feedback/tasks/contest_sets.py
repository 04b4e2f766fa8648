"""Published sets of contest problems, with input and output cases: APPS and LiveCodeBench."""

import base64
import io
import json
import pickle
import zlib
from typing import NoReturn, TypeVar

from ..records import Json, Record
from ..rewards.programs.extraction import long_integers
from .format import REPLY_IN_A_BLOCK, Format, NotGradable, chat, fenced, text
from .function_sets import gradable

Decoded = TypeVar("Decoded")
MAX_INFLATED_BYTES = 512 * 2**20
_USE_STDIO = "Read from standard input, and write to standard output."
# The judges that these problems come from import the standard library for you.
_JUDGE_IMPORTS = (
    "import bisect, collections, functools, heapq, itertools, math, operator, random, re, string, sys; "
    "from typing import *; from bisect import *; from collections import *; from functools import *; "
    "from heapq import *; from itertools import *; "
    "from math import ceil, comb, factorial, floor, gcd, inf, isqrt, lcm, log, log2, sqrt\n"
)


def _task(row: Record, question: str, entry_point: str | None) -> Record:
    starter = text(row, "starter_code", required=False)
    if starter.strip():
        instructions = ["Start from this code:", fenced(starter)]
    else:
        instructions = [f"Name the function `{entry_point}`." if entry_point else _USE_STDIO]
    return {
        "prompt": chat(question, *instructions, REPLY_IN_A_BLOCK),
        "entry_point": entry_point,
        "starter_code": _JUDGE_IMPORTS if entry_point else "",
        "difficulty": text(row, "difficulty", required=False),
    }


def _decoded(row: Record, column: str, empty: Decoded) -> Decoded:
    """A cell that holds JSON, as text or as a value. A blank one gives `empty`."""
    value = row.get(column)
    if isinstance(value, str):
        try:
            value = json.loads(value) if value.strip() else None
        except ValueError as error:
            raise ValueError(f"{column!r} is not valid JSON ({error})") from error
    return value or empty


@long_integers()
def _apps(row: Record) -> Record:
    spec: Record = _decoded(row, "input_output", {})
    inputs, outputs, entry_point = spec.get("inputs") or [], spec.get("outputs") or [], spec.get("fn_name")
    if len(inputs) != len(outputs):
        raise NotGradable(f"it has {len(inputs)} inputs and {len(outputs)} outputs")
    # Problems that are not in the `class Solution` style wrap each expected value in a list.
    is_class = "class Solution" in text(row, "starter_code", required=False)
    if entry_point and not is_class and all(isinstance(output, list) and len(output) == 1 for output in outputs):
        outputs = [output for (output,) in outputs]

    def as_text(value: Json) -> str:
        if entry_point:
            return json.dumps(value)
        return "\n".join(map(str, value)) + "\n" if isinstance(value, list) else str(value)

    task = _task(row, text(row, "question"), entry_point) | {
        "task_id": text(row, "problem_id" if "problem_id" in row else "id", required=False),
        "tests": [{"input": as_text(i), "output": as_text(o)} for i, o in zip(inputs, outputs, strict=True)],
        "solution": next(iter(_decoded(row, "solutions", [""]))),
    }
    return gradable(task)


def _livecodebench(row: Record) -> Record:
    entry_point = _decoded(row, "metadata", Record()).get("func_name")

    def cases(tests: list[Record] | None) -> list[Record]:
        # A call's input has one JSON argument on each line.
        return [
            {
                "input": f"[{', '.join(test['input'].strip().splitlines())}]" if entry_point else test["input"],
                "output": test["output"],
            }
            for test in tests or []
        ]

    question = text(row, "question_content", required=False) or text(row, "question_title")
    task = _task(row, question, entry_point) | {
        "task_id": text(row, "question_id", required=False),
        "tests": cases(_decoded(row, "public_test_cases", [])),
        "hidden_tests": cases(_private_tests(row)),
    }
    return gradable(task)


class _DataOnlyUnpickler(pickle.Unpickler):
    """An unpickler that loads no class or function, so that a downloaded file cannot run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"they ask to load {module}.{name}, and only plain text is allowed")


def _private_tests(row: Record) -> list[Record] | None:
    """Decode LiveCodeBench's private tests, which are JSON, or base64 of zlib of a pickled JSON string."""
    packed = row["private_test_cases"]
    if not isinstance(packed, str) or packed.lstrip()[:1] in ("", "["):
        return _decoded(row, "private_test_cases", [])
    try:
        inflater = zlib.decompressobj()
        pickled = inflater.decompress(base64.b64decode(packed), MAX_INFLATED_BYTES)
        if inflater.unconsumed_tail:
            raise ValueError(f"they inflate beyond the limit of {MAX_INFLATED_BYTES // 2**20} MiB")
        return json.loads(_DataOnlyUnpickler(io.BytesIO(pickled)).load())
    except (ValueError, TypeError, EOFError, MemoryError, zlib.error, pickle.UnpicklingError) as error:
        raise ValueError(f"'private_test_cases' cannot be read: {error}") from error


APPS = Format(("question", "input_output"), _apps, ("id", "problem_id", "solutions", "starter_code", "difficulty"))
LIVECODEBENCH = Format(
    ("question_content", "public_test_cases", "private_test_cases"),
    _livecodebench,
    ("question_id", "question_title", "metadata", "starter_code", "difficulty"),
)
