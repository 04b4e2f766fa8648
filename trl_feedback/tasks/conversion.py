"""Converts rows into a dataset of tasks, from which each value is read back as it was given."""

import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa
from datasets import Dataset, DatasetInfo, Features, Json

from ..records import Record
from ..rewards.programs.extraction import long_integers
from . import own
from .cells import SplitFilter, is_blank, split_cell
from .files import Located, canonical
from .format import Format, NotGradable
from .layouts import FORMATS, OWN, first_with, format_of, is_published


@dataclass
class Conversion:
    """The conversion of one source's rows."""

    name: str
    split: str | None
    limit: int | None
    own_reward: bool
    is_text: bool = False  # whether every cell is text, as in CSV
    is_known: bool = False  # whether the source is a published set, by its name
    must_split: bool = False
    _tasks: list[Record] = field(default_factory=list)
    _left_out: list[str] = field(default_factory=list)
    _formats: dict[Format, str] = field(default_factory=dict)  # with where each was first met

    @long_integers()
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

    def _add(self, where: str, row: Record, splits: SplitFilter) -> None:
        try:
            form = self._format_for(row)
            task = self._convert(row, form)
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

    def _convert(self, row: Record, form: Format) -> Record:
        named = _named_as_known(row, form, self.own_reward)
        if self.is_text and form is own.MATHS:
            own.check_figure(named["answer"])
        task = form.convert(named)
        if form in OWN or self.is_known or is_published(row, form):
            return task
        others = {name: value for name, value in named.items() if name not in form.columns}
        return task | {name: value for name, value in others.items() if is_blank(task.get(name))}

    def _format_for(self, row: Record) -> Format:
        """Choose a row's format.

        A published set has one format. In a user's own file, the cells that a row fills decide its kind.
        """
        first = next(iter(self._formats), None)
        if first is None:
            first = first_with(row, FORMATS) if self.is_known else format_of(row, self.own_reward)
        if first is None:
            raise ValueError(f"the columns {list(row)} match no known format. Tasks need a column named 'prompt'")
        if first not in OWN:
            return first
        if self.own_reward:
            return own.PROMPTS
        filled = {canonical(column): value for column, value in row.items() if not is_blank(value)}
        if "hidden_tests" in filled and "tests" in map(canonical, row):
            return own.CODE
        if isinstance(filled.get("answer"), list | dict) and "tests" not in filled:
            return own.PROMPTS
        kind = first_with(filled, OWN)
        return first if kind in (None, own.PROMPTS) else kind

    def _check_like_the_others(self, where: str, task: Record) -> None:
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
        try:
            return _dataset_of({name: self._column(name) for name in names}, self.is_known)
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}.") from error

    def _column(self, name: str) -> Sequence[object]:
        values = [task.get(name) for task in self._tasks]
        is_graded_here = own.PROMPTS not in self._formats
        if name in ("tests", "hidden_tests") and is_graded_here:
            return _of_one_type([[] if is_blank(task.get(name)) else task[name] for task in self._tasks])
        is_published_id = name == "task_id" and self._formats.keys().isdisjoint(OWN)  # which its format has typed
        if self.is_text and not is_published_id and all(isinstance(value, str | None) for value in values):
            return own.from_cells(name, values, is_graded_here)
        return values


def _of_one_type(suites: Sequence[Sequence[object]]) -> Sequence[object]:
    """The suites as Arrow can store them: as JSON text if one task has asserts and another has cases."""
    is_mixed = len({type(case) for suite in suites for case in suite}) > 1
    return list(map(json.dumps, suites)) if is_mixed else suites


def _named_as_known(row: Record, form: Format, own_reward: bool) -> Record:
    """Spell the format's own columns its way. The user's other columns keep their names."""
    known = {column for one in (OWN if form in OWN else [form]) for column in one.columns + one.optional}
    if form is own.PROMPTS:
        # A file that spells `prompt` exactly means its other names exactly too.
        known = {"prompt"} if own_reward and "prompt" in row else {*form.columns, *form.optional}
    renamed: Record = {}
    for column, value in row.items():
        name = canonical(column) if canonical(column) in known else column
        if name in renamed:
            raise ValueError(f"the column {name!r} appears twice")
        renamed[name] = value
    if missing := [column for column in form.columns if column not in renamed]:
        raise ValueError(f"the column {missing[0]!r} is missing")
    return renamed


@dataclass
class _ExactJson(Json):
    """A JSON column that Python's own parser reads.

    That of `datasets` reads 0.3 as 0.30000000000000004, and no long integer.
    """

    def decode_example(self, example_data: str | None, token_per_repo_id: object = None) -> object:
        return None if example_data is None else json.loads(example_data)


def _dataset_of(columns: Mapping[str, Sequence[object]], is_uniform: bool) -> Dataset:
    """Store columns in a dataset.

    With `is_uniform`, the values of a column are known to have one shape, and are not checked.
    """
    table = pa.table({name: _array(name, values, is_uniform) for name, values in columns.items()})
    features = Features.from_arrow_schema(table.schema)
    features.update({name: _ExactJson() for name, feature in features.items() if isinstance(feature, Json)})
    return Dataset(table, DatasetInfo(features=features))


def _array(name: str, values: Sequence[object], is_uniform: bool) -> pa.Array:
    """Store a column in Arrow's own types if they keep its values, or else as JSON.

    Arrow gives every dict the keys of all, and makes 1 into 1.0 beside 2.5.
    """
    array = None
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        array = pa.array(values)
        if is_uniform or all(repr(kept.as_py()) == repr(given) for kept, given in zip(array, values, strict=True)):
            return array
    try:
        return pa.array([None if v is None else json.dumps(v, ensure_ascii=False) for v in values], pa.json_())
    except (TypeError, UnicodeError) as error:
        if array is None:
            raise ValueError(f"the column {name!r} cannot be stored: {error}") from error
        return array  # of dates or bytes, which came from Arrow
