"""Tells which format a row has. A published set's is taken only where the row can be nothing else."""

from collections.abc import Callable, Collection, Iterable

from ..records import Record
from . import contest_sets, exam_sets, function_sets, own
from .files import canonical
from .format import Format

# The first format whose columns are all present wins.
FORMATS = (
    own.BUG_FIXES,
    own.CODE,
    function_sets.HUMANEVALFIX,
    function_sets.HUMANEVAL,
    function_sets.MBPP,
    function_sets.KODCODE,
    contest_sets.APPS,
    contest_sets.LIVECODEBENCH,
    own.MATHS,
    exam_sets.MATH,
    exam_sets.MMLU_PRO,
    exam_sets.GPQA,
    exam_sets.OLYMPIADBENCH,
    exam_sets.THEOREMQA,
    exam_sets.GSM8K,
    own.STORIES,
    own.DEMONSTRATED,
    own.PROMPTS,
)
OWN = (own.CODE, own.MATHS, own.DEMONSTRATED, own.PROMPTS)  # which one file may mix


def _has(*columns: str) -> Callable[[Record], bool]:
    return lambda row: set(columns) <= row.keys()


# These formats' columns are everyday words, so it takes more to show that a row is from the published set.
_PROOFS: dict[Format, Callable[[Record], bool]] = {
    function_sets.HUMANEVALFIX: _has("task_id", "canonical_solution"),
    function_sets.HUMANEVAL: _has("task_id", "canonical_solution"),
    function_sets.KODCODE: _has("question_id", "test_info"),
    exam_sets.MATH: lambda row: _has("solution", "subject", "level")(row) or _has("problem_type", "uuid")(row),
    contest_sets.APPS: _has("solutions", "difficulty"),
    exam_sets.MMLU_PRO: _has("question_id", "cot_content"),
    exam_sets.THEOREMQA: _has("picture"),
    exam_sets.GSM8K: lambda row: "####" in str(row["answer"]),
    own.STORIES: lambda _: False,
}


def is_header(columns: Collection[str]) -> bool:
    return first_with(columns, FORMATS) is not None


def first_with(columns: Collection[str], formats: Iterable[Format]) -> Format | None:
    names = set(map(canonical, columns))
    return next((form for form in formats if names.issuperset(form.columns)), None)


def is_published(row: Record, form: Format) -> bool:
    return form not in _PROOFS or _PROOFS[form]({canonical(column): value for column, value in row.items()})


def format_of(row: Record, own_reward: bool) -> Format | None:
    """The format of a row from a source that is not known by its name."""
    fitting = [form for form in FORMATS if first_with(row, [form])]
    if own.PROMPTS not in fitting:
        return next((form for form in fitting if not own_reward or is_published(row, form)), None)
    if own_reward:
        return own.PROMPTS
    return next(form for form in fitting if form is own.STORIES or _reads_prompt(row, form))


def _reads_prompt(row: Record, form: Format) -> bool:
    return "prompt" in form.columns + form.optional and is_published(row, form)
