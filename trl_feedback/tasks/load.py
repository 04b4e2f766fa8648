"""`load_tasks`: find the rows, recognise their format, and convert them."""

import json
import os
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import pyarrow as pa
from datasets import Dataset

from ..support.records import Column
from . import bundled, contest_sets, demonstration_sets, exam_sets, function_sets, maths_sets, own
from .files import SUFFIXES, Located, Row, canonical, read_rows, suffix_of
from .format import Format, NotGradable
from .hub import SOURCES, find_source, hub_rows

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
)
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?")


def load_tasks(
    name_or_path: str | os.PathLike[str],
    split: str | None = None,
    *,
    config: str | None = None,
    limit: int | None = None,
) -> Dataset:
    """Load tasks, in file order, with `prompt` and the columns that the matching reward reads.

    Args:
        name_or_path (`str` or `os.PathLike`):
            A short name such as `"mbpp"`, a Hub id, or a local JSONL, JSON, CSV or Parquet file or a folder of them.
            The format is recognised by its columns.
        split (`str`, *optional*):
            The split. If `None`, it is the whole of a local file, and a named set's `"train"` split if it has one.
            A local file is split only if it is MBPP or has a `split` column.
        config (`str`, *optional*):
            The Hub dataset's configuration, such as `"v6"` for LiveCodeBench.
        limit (`int`, *optional*):
            Stop after this many tasks.

    Returns:
        [`~datasets.Dataset`]
    """
    if limit is not None and limit < 1:
        raise ValueError(f"limit must be at least 1, but got {limit}.")
    name, path = os.fspath(name_or_path), Path(name_or_path).expanduser()
    if name in bundled.SETS and not path.is_file():
        return Dataset.from_list(bundled.load(name, split or "train")[:limit])
    looks_like_file = suffix_of(path) in SUFFIXES or name.startswith((".", "/", "~"))
    source = None if looks_like_file or path.is_file() else find_source(name)
    if source and not (path.is_dir() and _data_files(path)):
        return _convert(name, hub_rows(source, split, config), None, limit)
    if not path.exists():
        known = ", ".join([*bundled.SETS, *SOURCES])
        raise FileNotFoundError(f"{name} is not a file, a folder, a Hub id or a known name ({known}).")
    if config is not None:
        raise ValueError(f"config={config!r} selects part of a Hub dataset, but {name} is local. Leave it unset.")
    rows = _folder_rows(path, split) if path.is_dir() else read_rows(path, _recognise)
    return _convert(name, rows, split, limit, is_csv=suffix_of(path) in (".csv", ".tsv"))


def _data_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file() and suffix_of(path) in SUFFIXES)


def _folder_rows(folder: Path, split: str | None) -> Iterator[Located]:
    files = _data_files(folder)
    is_named_for_split = len(files) > 1 or any(re.match("train|test|valid", path.name) for path in files)
    chosen = [path for path in files if path.name.startswith(split)] if split and is_named_for_split else files
    if not chosen or (split is None and len(chosen) > 1):
        names = ", ".join(path.name for path in files) or "no data files"
        raise ValueError(f"{folder} has {names}. Name one file, or a split that the files' names start with.")
    for path in chosen:
        yield from ((f"{path.name}, {where}", row) for where, row in read_rows(path, _recognise))


def _format_of(columns: Collection[str]) -> Format | None:
    names = set(map(canonical, columns))
    return next((form for form in FORMATS if names.issuperset(form.columns)), None)


def _recognise(columns: Collection[str]) -> bool:
    return _format_of(columns) is not None


def _convert(name: str, rows: Iterable[Located], split: str | None, limit: int | None, is_csv: bool = False) -> Dataset:
    tasks: list[Row] = []
    form, left_out, splits = None, [], set()
    for where, row in rows:
        form = form or _format_of(row)
        try:
            if form is None:
                raise ValueError(
                    f"the columns {list(row)} match no known format. Code tasks need 'prompt' and 'tests', and maths "
                    "tasks need 'prompt' and 'answer'"
                )
            task = form.convert(_named_as_known(row, form))
        except NotGradable as error:
            left_out.append(f"{where} ({str(error).rstrip('.')})")
            continue
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = error if isinstance(error, ValueError) else f"it does not fit its format ({error!r})"
            raise ValueError(f"{name}, {where}: {str(cause).rstrip('.')}.") from error
        if tasks and isinstance(task["prompt"], str) != isinstance(tasks[0]["prompt"], str):
            raise ValueError(f"{name}, {where}: some prompts are plain text and others chat messages. Use one kind.")
        own_split = form.split_of(task) if form.split_of else task.get("split", split)
        splits.add(own_split)
        if split in (None, "all", own_split):
            tasks.append(task)
        if len(tasks) == limit:
            break
    if left_out:
        shown = "; ".join(left_out[:10]) + ("; ..." if len(left_out) > 10 else "")
        warnings.warn(f"{name}: left out {len(left_out)} rows that cannot be graded: {shown}", stacklevel=3)
    if not tasks:
        others = f" in the split {split!r}. Its splits are {sorted(map(str, splits))}" if splits else ""
        raise ValueError(f"{name} has no tasks{others}{f': {left_out[0]}' if left_out and not splits else ''}.")
    assert form is not None
    return _dataset(name, tasks, numeric=is_csv and form in (own.CODE, own.MATHS), known=form.columns + form.optional)


def _named_as_known(row: Row, form: Format) -> Row:
    """Spell the format's own columns its way. The user's other columns keep their names."""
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


def _dataset(name: str, tasks: list[Row], numeric: bool, known: Collection[str]) -> Dataset:
    columns = {}
    for column in dict.fromkeys(column for task in tasks for column in task):
        values: Column = [task.get(column) for task in tasks]
        if column in ("tests", "hidden_tests"):
            values = [value or [] for value in values]
            if len({type(case) for value in values for case in value}) > 1:  # asserts in one task, cases in another
                values = [json.dumps(value) for value in values]
        elif numeric and column not in known and all(v is None or _NUMBER.fullmatch(v.strip()) for v in values):
            values = [value and json.loads(value) for value in values]
        try:
            columns[column] = pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise ValueError(f"{name}: the column {column!r} cannot be stored as one type: {error}") from error
    return Dataset(pa.table(columns))
