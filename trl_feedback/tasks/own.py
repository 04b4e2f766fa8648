"""Users' own tasks: a `prompt`, with `tests`, an `answer` or neither. Other columns are kept as they are."""

import json
import re
import unicodedata

from ..rewards.code import read_suites
from ..rewards.programs.suites import Tests
from ..rollouts.tree import Text
from ..support.records import Json
from .cells import structured
from .files import Row
from .format import Format, text

_STARTS_LIKE_A_CHAT = re.compile(r"""\s*\[\s*\{\s*["'](role|content)["']\s*:""")


def prompt_of(row: Row) -> Text:
    prompt = structured(row["prompt"])
    if isinstance(prompt, list) and prompt and all(map(_is_message, prompt)):
        return prompt
    if isinstance(row["prompt"], str) and _STARTS_LIKE_A_CHAT.match(row["prompt"]):
        raise ValueError("'prompt' starts like a list of chat messages, but is not one. Each needs a role and content")
    return text(row, "prompt")


def _is_message(item: Json) -> bool:
    return isinstance(item, dict) and {"role", "content"} <= set(item)


def _tests(row: Row, column: str) -> Tests:
    tests = structured(row.get(column))
    if isinstance(tests, str):
        return [tests] if tests.strip() else []
    if isinstance(tests, list) and all(isinstance(case, dict) for case in tests):
        return [_case(case, bool(row.get("entry_point"))) for case in tests]
    return [] if tests is None else tests


def _case(case: Row, is_call: bool) -> Row:
    """Arrow needs one type in a column, so arguments and results are stored as JSON text."""

    def as_text(value: Json) -> str | None:
        if is_call and not (isinstance(value, str) and isinstance(case.get("input"), str)):
            return json.dumps(value)
        return "\n".join(map(str, value)) if isinstance(value, list) else None if value is None else str(value)

    return {key: as_text(value) for key, value in case.items()}


def _code(row: Row) -> Row:
    task = row | {"prompt": prompt_of(row)} | {c: _tests(row, c) for c in ("tests", "hidden_tests") if c in row}
    read_suites(task)
    return task


def _maths(row: Row) -> Row:
    answer = text(row, "answer").strip()
    if re.fullmatch(r"-?(\d{1,3}(\s\d{3})+|\d+)(\.\d+)?", answer):  # spaces between thousands, or full-width digits
        answer = "".join(unicodedata.normalize("NFKC", answer).split())
    return row | {"prompt": prompt_of(row), "answer": answer}


def with_prompt(row: Row) -> Row:
    return row | {"prompt": prompt_of(row)}


_ANY_COLUMNS = ("solution", "demonstration", "split")
_CODE_COLUMNS = ("hidden_tests", "test_setup", "entry_point", "starter_code", *_ANY_COLUMNS)
CODE = Format("code tasks", ("prompt", "tests"), _code, _CODE_COLUMNS)
MATHS = Format("maths tasks", ("prompt", "answer"), _maths, ("answer_rtol", "answer_atol", *_ANY_COLUMNS))
PROMPTS = Format("prompts", ("prompt",), with_prompt, ("answer", *_ANY_COLUMNS))
