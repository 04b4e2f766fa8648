"""Recognises each row's format, and converts the rows into a dataset of tasks."""

import json
import re
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import pyarrow as pa
from datasets import Dataset

from ..support.records import Column
from . import contest_sets, demonstration_sets, exam_sets, function_sets, maths_sets, own
from .cells import SplitFilter, is_blank, is_total, split_cell, structured
from .files import Located, Row, canonical
from .format import Format, NotGradable

# The first format whose columns are all present wins.
FORMATS = (
    demonstration_sets.BUG_FIXES,
    own.CODE,
    function_sets.HUMANEVALFIX,
    function_sets.HUMANEVAL,
    function_sets.MBPP,
    function_sets.KODCODE,
    contest_sets.APPS,
    contest_sets.LIVECODEBENCH,
    own.MATHS,
    maths_sets.MATH,
    exam_sets.MMLU_PRO,
    exam_sets.GPQA,
    exam_sets.OLYMPIADBENCH,
    exam_sets.THEOREMQA,
    maths_sets.GSM8K,
    demonstration_sets.STORIES,
    demonstration_sets.DEMONSTRATED,
    own.PROMPTS,
)
_OWN = (own.CODE, own.MATHS, demonstration_sets.DEMONSTRATED, own.PROMPTS)  # which one file may mix
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?")
_TEXT_COLUMNS = {column for form in _OWN for column in form.columns + form.optional} - {"answer_rtol", "answer_atol"}


def is_header(columns: Collection[str]) -> bool:
    return _format_of(columns) is not None


def _format_of(columns: Collection[str], formats: Iterable[Format] = FORMATS) -> Format | None:
    names = set(map(canonical, columns))
    return next((form for form in formats if names.issuperset(form.columns)), None)


@dataclass
class Conversion:
    name: str
    split: str | None
    limit: int | None
    own_reward: bool
    is_text: bool = False  # whether every cell is text, as in CSV
    must_split: bool = False
    _tasks: list[Row] = field(default_factory=list)
    _left_out: list[str] = field(default_factory=list)
    _formats: dict[Format, str] = field(default_factory=dict)  # with where each was first met

    def of(self, rows: Iterable[Located]) -> Dataset:
        splits = SplitFilter(self.name, self.split)
        try:
            for where, row in rows:
                self._add(where, row, splits)
                if len(self._tasks) == self.limit:
                    break
            return self._finish(splits)
        except MemoryError:
            self._tasks.clear()
            raise ValueError(f"{self.name} does not fit in memory. Split it, or load fewer tasks with limit.") from None

    def _add(self, where: str, row: Row, splits: SplitFilter) -> None:
        try:
            if is_total(row):
                raise NotGradable("it is a row of totals")
            form = self._format_for(row)
            task = form.convert(_named_as_known(row, form))
        except NotGradable as error:
            self._left_out.append(f"{where} ({str(error).rstrip('.')})")
            return
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = error if isinstance(error, ValueError) else f"it does not fit its format ({error!r})"
            raise ValueError(f"{self.name}, {where}: {str(cause).rstrip('.')}.") from error
        self._formats.setdefault(form, where)
        self._check_like_the_others(where, task)
        if splits.keeps(where, form.split_of(task) if form.split_of else split_cell(row)):
            self._tasks.append(task)

    def _format_for(self, row: Row) -> Format:
        """A published set has one format. In a user's own file, the cells that a row fills decide its kind."""
        first = next(iter(self._formats), None) or _format_of(row)
        if first is None:
            raise ValueError(f"the columns {list(row)} match no known format. Tasks need a column named 'prompt'")
        if first not in _OWN:
            return first
        if self.own_reward:
            return own.PROMPTS
        filled = {canonical(column): value for column, value in row.items() if not is_blank(value)}
        if "hidden_tests" in filled and "tests" in map(canonical, row):
            return own.CODE
        if isinstance(filled.get("answer"), list | dict) and "tests" not in filled:
            return own.PROMPTS
        kind = _format_of(filled, _OWN)
        return first if kind in (None, own.PROMPTS) else kind

    def _check_like_the_others(self, where: str, task: Row) -> None:
        if self._tasks and isinstance(task["prompt"], str) != isinstance(self._tasks[0]["prompt"], str):
            raise ValueError(
                f"{self.name}, {where}: some prompts are plain text and others chat messages. Use one kind."
            )
        if own.PROMPTS in self._formats and {own.CODE, own.MATHS}.intersection(self._formats):
            raise ValueError(
                f"{self.name}, {self._formats[own.PROMPTS]} has no 'tests' and no 'answer' that is text, but other "
                "rows have. Fill it in or, if your own reward grades these tasks, load them with own_reward=True."
            )

    def _finish(self, splits: SplitFilter) -> Dataset:
        if self.must_split:
            splits.require_some()
        left_out = self._left_out
        if left_out:
            shown = "; ".join(left_out[:10]) + ("; ..." if len(left_out) > 10 else "")
            warnings.warn(f"{self.name}: left out {len(left_out)} rows that cannot be graded: {shown}", stacklevel=4)
        if not self._tasks:
            cause = splits.others or (f": {left_out[0]}" if left_out else "")
            raise ValueError(f"{self.name} has no tasks{cause}.")
        names = dict.fromkeys(column for task in self._tasks for column in task)
        return Dataset(pa.table({name: self._column(name) for name in names}))

    def _column(self, name: str) -> pa.Array:
        values: Column = [task.get(name) for task in self._tasks]
        is_graded_here = own.PROMPTS not in self._formats
        if name in ("tests", "hidden_tests") and is_graded_here:
            values = _of_one_type([[] if is_blank(value) else value for value in values])
        elif self.is_text and name not in _TEXT_COLUMNS and set(self._formats) <= set(_OWN):
            values = _as_numbers(values)
        elif self.is_text and name in ("tests", "hidden_tests"):
            values = list(map(structured, values))
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            if name == "answer" and not any(isinstance(value, list | dict) for value in values):
                return pa.array([None if value is None else str(value) for value in values])
            raise ValueError(
                f"{self.name}: the column {name!r} cannot be stored as one type: {error}. Save its values as JSON text."
            ) from error


def _of_one_type(suites: list[Column]) -> list[Column]:
    """One task may have asserts, and another cases."""
    is_mixed = len({type(case) for suite in suites for case in suite}) > 1
    return list(map(json.dumps, suites)) if is_mixed else suites


def _as_numbers(cells: list[str | None]) -> list[Column]:
    if all(cell is None or _NUMBER.fullmatch(cell.strip()) for cell in cells):
        return [cell and json.loads(cell) for cell in cells]
    return list(cells)


def _named_as_known(row: Row, form: Format) -> Row:
    """Spell the format's own columns its way. The user's other columns keep their names."""
    known = {column for one in (_OWN if form in _OWN else [form]) for column in one.columns + one.optional}
    if form is own.PROMPTS:
        known = {*form.columns, *form.optional}
    renamed: Row = {}
    for column, value in row.items():
        name = canonical(column) if canonical(column) in known else column
        if name in renamed:
            raise ValueError(f"the column {name!r} appears twice")
        renamed[name] = value
    if missing := [column for column in form.columns if column not in renamed]:
        raise ValueError(f"the column {missing[0]!r} is missing")
    return renamed
