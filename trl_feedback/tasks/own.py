"""Users' own tasks: a `prompt`, with `tests`, an `answer` or neither. Other columns are kept as they are."""

import json
import re
import unicodedata
from collections.abc import Sequence

from ..records import Json
from ..rewards.code import read_suites
from ..rewards.programs.suites import Tests
from ..rollouts.tree import Text, content_text
from .cells import as_written, structured
from .files import Row
from .format import Format, text

_STARTS_LIKE_A_CHAT = re.compile(r"""\s*\[\s*\{\s*["'](role|content)["']\s*:""")
_NEGATIVE_IN_ACCOUNTS = re.compile(r"\(\d+(\.\d+)?\)|\d[\d,]*(\.\d+)?-")
_NO_FIGURE = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)|n/a|nan", re.IGNORECASE)


def text_or_chat(row: Row, column: str) -> Text:
    """A cell that holds text or messages, which a table has saved as text."""
    given = row[column]
    value = structured(given)
    if isinstance(value, list) and value and all(map(_is_message, value)):
        return value
    if isinstance(given, str) and _STARTS_LIKE_A_CHAT.match(given):
        raise ValueError(
            f"{column!r} starts like a list of chat messages, but is not one. Each needs a role and content"
        )
    return given if isinstance(given, str) and given.strip() else text(row, column)


def _is_message(item: Json) -> bool:
    return isinstance(item, dict) and "role" in item and ("content" in item or "tool_calls" in item)


def without_parts(prompt: Text) -> Text:
    """With each content that is a list of text parts as plain text, which is all that most chat templates can show."""
    if isinstance(prompt, str):
        return prompt
    return [
        message | {"content": content_text(message["content"])} if _is_text_parts(message.get("content")) else message
        for message in prompt
    ]


def _is_text_parts(content: Json) -> bool:
    return isinstance(content, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in content)


def prompt_of(row: Row) -> Text:
    """For this package's graders."""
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
    if re.fullmatch(r"[-\u2212]?(\d{1,3}(\s\d{3})+|\d+)(\.\d+)?", answer):  # a figure, however it was typeset
        answer = "".join(unicodedata.normalize("NFKC", answer).split()).replace("\u2212", "-")
    return row | {"prompt": prompt_of(row), "answer": answer}


def with_prompt(row: Row) -> Row:
    return row | {"prompt": text_or_chat(row, "prompt")}


_TOLERANCES = ("answer_rtol", "answer_atol")
_LABELS = ("task_id", "difficulty")  # which evaluation reads
_ANY_COLUMNS = ("solution", "demonstration", "split")
_CODE_COLUMNS = ("hidden_tests", "test_setup", "entry_point", "starter_code", *_ANY_COLUMNS)
CODE = Format("code tasks", ("prompt", "tests"), _code, (*_CODE_COLUMNS, *_LABELS))
MATHS = Format("maths tasks", ("prompt", "answer"), _maths, (*_TOLERANCES, *_ANY_COLUMNS, *_LABELS))
PROMPTS = Format("prompts", ("prompt",), with_prompt, ("answer", *_ANY_COLUMNS))
