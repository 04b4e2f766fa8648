"""Users' own tasks: a `prompt` with `tests`, an `answer`, a demonstration or none of them, and pairs of buggy and
fixed programs. Other columns are kept as they are.
"""

import json
import re
import unicodedata
from collections.abc import Sequence
from typing import TypeGuard

from ..records import Json, Record
from ..rewards.code import read_suites
from ..rollouts.tree import Text, content_text
from .cells import as_written, is_list_of, structured
from .format import REPLY_IN_A_BLOCK, Format, chat, fenced, text

_STARTS_LIKE_A_CHAT = re.compile(r"""\s*\[\s*\{\s*["'](role|content)["']\s*:""")
_NEGATIVE_IN_ACCOUNTS = re.compile(r"\(\d+(\.\d+)?\)|\d[\d,]*(\.\d+)?-")
_NO_FIGURE = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)|n/a|nan", re.IGNORECASE)


def text_or_chat(row: Record, column: str) -> Text:
    """A cell that holds text or messages, which a table has saved as text."""
    given = row[column]
    value = structured(given)
    if value and _are_messages(value):
        return value
    if isinstance(given, str) and _STARTS_LIKE_A_CHAT.match(given):
        raise ValueError(
            f"{column!r} starts like a list of chat messages, but is not one. Each needs a role and content"
        )
    return given if isinstance(given, str) and given.strip() else text(row, column)


def _are_messages(value: object) -> TypeGuard[list[Record]]:
    return is_list_of(value, dict) and all("role" in item and item.keys() & {"content", "tool_calls"} for item in value)


def without_parts(prompt: Text) -> Text:
    """The prompt with each list of text parts as plain text, which is all that most chat templates can show."""
    if isinstance(prompt, str):
        return prompt
    return [
        message | {"content": content_text(message["content"])} if _is_text_parts(message.get("content")) else message
        for message in prompt
    ]


def _is_text_parts(content: Json) -> bool:
    return is_list_of(content, dict) and all(part.get("type") == "text" for part in content)


def _prompt_of(row: Record) -> Text:
    """A row's prompt as this package's graders take it: with plain line ends, and no lists of text parts."""
    prompt = text_or_chat(row, "prompt")
    return prompt.replace("\r\n", "\n") if isinstance(prompt, str) else without_parts(prompt)


def check_figure(answer: str | None) -> None:
    """Refuse a table's answer where a spreadsheet may have written something that maths reads otherwise."""
    figure = (answer or "").strip()
    if _NEGATIVE_IN_ACCOUNTS.fullmatch(figure):
        raise ValueError(f"the answer {figure!r} may be a negative number. Write it with a minus in front, or bare")
    if _NO_FIGURE.fullmatch(figure):
        raise ValueError(f"the answer {figure!r} stands for a missing value. Fill it in, or delete the row")


def from_cells(name: str, cells: list[str | None], is_graded_here: bool) -> Sequence[object]:
    """The values of a table's column."""
    if name in ("tests", "hidden_tests"):
        return list(map(structured, cells))
    if name in _TOLERANCES and is_graded_here:
        return [None if cell is None else _tolerance(name, cell) for cell in cells]
    if name == "answer" and not is_graded_here:
        return as_written(cells, may_be_numbers=False)
    return list(cells) if name in ("prompt", "answer", *_CODE_COLUMNS) else as_written(cells)


def _tolerance(name: str, cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        raise ValueError(f"the column {name!r} must hold numbers, but has {cell!r}") from None


def _tests(row: Record, column: str) -> object:
    """A cell of tests as it is stored. One of an unknown shape is left for `read_suites` to refuse."""
    tests = structured(row.get(column))
    if isinstance(tests, str):
        return [tests] if tests.strip() else []
    if is_list_of(tests, dict):
        return [_case(case, bool(row.get("entry_point"))) for case in tests]
    return [] if tests is None else tests


def _case(case: Record, is_call: bool) -> Record:
    """A case with its arguments and result as text, since Arrow needs one type in a column."""

    def as_text(value: Json) -> str | None:
        if is_call and not (isinstance(value, str) and isinstance(case.get("input"), str)):
            return json.dumps(value)
        if isinstance(value, list):
            return "\n".join(map(str, value))
        return None if value is None else str(value)

    return {key: as_text(value) for key, value in case.items()}


def _code(row: Record) -> Record:
    task = row | {"prompt": _prompt_of(row)} | {c: _tests(row, c) for c in ("tests", "hidden_tests") if c in row}
    read_suites(task)
    return task


def _maths(row: Record) -> Record:
    answer = text(row, "answer").strip()
    if re.fullmatch(r"[-\u2212]?(\d{1,3}(\s\d{3})+|\d+)(\.\d+)?", answer):  # a figure, however it was typeset
        answer = "".join(unicodedata.normalize("NFKC", answer).split()).replace("\u2212", "-")
    return row | {"prompt": _prompt_of(row), "answer": answer}


def _with_prompt(row: Record) -> Record:
    return row | {"prompt": text_or_chat(row, "prompt")}


def _bug_fix(row: Record) -> Record:
    buggy, fixed = text(row, "buggy"), text(row, "fixed")
    prompt = row.get("prompt") or chat("Fix the bug in this program.", fenced(buggy), REPLY_IN_A_BLOCK)
    return _code(row | {"prompt": prompt, "buggy": buggy, "solution": fixed, "demonstration": fenced(fixed)})


def _story(row: Record) -> Record:
    return {"prompt": chat("Write a story for this prompt.", text(row, "prompt")), "demonstration": text(row, "story")}


_TOLERANCES = ("answer_rtol", "answer_atol")
_LABELS = ("task_id", "difficulty")  # which evaluation reads
_ANY_COLUMNS = ("solution", "demonstration", "split")
_CODE_COLUMNS = ("hidden_tests", "test_setup", "entry_point", "starter_code", *_ANY_COLUMNS)
CODE = Format(("prompt", "tests"), _code, (*_CODE_COLUMNS, *_LABELS))
MATHS = Format(("prompt", "answer"), _maths, (*_TOLERANCES, *_ANY_COLUMNS, *_LABELS))
PROMPTS = Format(("prompt",), _with_prompt, ("answer", *_ANY_COLUMNS))
BUG_FIXES = Format(("buggy", "fixed", "tests"), _bug_fix, ("prompt", *CODE.optional))
STORIES = Format(("prompt", "story"), _story)
DEMONSTRATED = Format(("prompt", "demonstration"), _with_prompt, ("split",))
