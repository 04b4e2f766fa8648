"""Reads the rows of a local JSONL, JSON, CSV or Parquet file, as people and spreadsheets save them."""

import csv
import gzip
import io
import itertools
import json
import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..records import Json, Record

Located = tuple[str, Record]  # where a row is, in words, and the row

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
TABLES = (".csv", ".tsv")  # in which every cell is text
MAX_FILE_BYTES = 2 * 2**30
MAX_LINE_CHARACTERS = 512 * 2**20
_HEADER_SEARCH_ROWS = 20
_DECIMAL_COMMA = re.compile(r"-?\d[\d.\s]*,\d+|-?[1-9]\d{0,2}(\.000|(\.\d{3}){2,})")
_TOTAL = re.compile(r"((grand|sub)[ -]?)?totals?:?|sum:?|average:?", re.IGNORECASE)
_FIGURE = re.compile(r"[-+(\u2212]?[\d.,\s]+([eE][-+]\d+)?[-%)]?")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@lru_cache(4096)
def canonical(column: str) -> str:
    """A column's name in snake case, so that `Hidden Tests` and `hiddenTests` are both `hidden_tests`."""
    return re.sub(r"[\s_-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column.strip("\ufeff \t\xa0"))).lower()


def read_rows(path: Path, is_header: Callable[[Collection[str]], bool]) -> Iterator[Located]:
    """Read a file's rows, each with its place. `is_header` tells a CSV file's header from the title rows above it."""
    suffix = suffix_of(path)
    if suffix not in SUFFIXES:
        raise ValueError(f"{path}: cannot read {suffix or 'such'} files. Use one of {', '.join(SUFFIXES)}.")
    _check_size(path, path.stat().st_size)
    try:
        if suffix == ".parquet":
            yield from _parquet(path)
        elif suffix in TABLES:
            yield from _without_totals(_csv(path, is_header), path)
        else:
            yield from _json(path)
    except (OSError, EOFError, zlib.error, pa.ArrowException, RecursionError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from error


def _check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{path} holds more than the limit of {MAX_FILE_BYTES / 2**30:g} GiB. Split it.")


def _decoded(path: Path) -> Iterator[str]:
    size = number = 0
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as raw:
        file = io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)))
        try:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
                _check_size(path, size := size + len(line))
                if len(line) == MAX_LINE_CHARACTERS:
                    raise ValueError(f"{path}, line {number} is over the limit of {MAX_LINE_CHARACTERS:,} characters.")
                if "\0" in line:
                    raise ValueError(
                        f"{path}, line {number} has a NUL character. Delete it, or save the file as UTF-8."
                    )
                yield line
        except UnicodeDecodeError as error:
            number += 1 + error.object[: error.start].count(b"\n")
            raise ValueError(f"{path}, line {number} is not UTF-8 text. Save the file as UTF-8.") from error


def _lines(path: Path) -> Iterator[str]:
    """The file's lines, without a Markdown fence around the whole text. They keep their numbers."""
    lines = _decoded(path)
    first = next(lines, "")
    if not re.fullmatch(r"```\w*\s*", first):
        yield from itertools.chain([first], lines)
        return
    yield "\n"
    held: list[str] = []  # a fence closes the text only if nothing follows it
    for line in lines:
        if line.strip():
            yield from held
            held.clear()
        if held or line.strip() == "```":
            held.append(line)
        else:
            yield line


def _json(path: Path) -> Iterator[Located]:
    """Read JSON that has one object per line, or is one document, whichever the suffix."""
    lines = ((number, line.strip("\ufeff \t\n")) for number, line in enumerate(_without_comments(path), 1))
    lines = ((number, line) for number, line in lines if line.strip())
    head = list(itertools.islice(lines, 2))
    if not head:
        return
    first = head[0][1]
    if first[0] not in "[{" or (len(head) > 1 and first[0] == "{" and first.endswith(("}", "},"))):
        for number, line in itertools.chain(head, lines):
            yield f"line {number}", _object(_loads(line.removesuffix(","), path, number), path, f"line {number}")
        return
    document = _loads("".join(_without_comments(path)), path, None)
    rows = _wrapped_rows(document)
    if rows is None:
        yield f"line {head[0][0]}", _object(document, path, f"line {head[0][0]}")
    for number, row in enumerate(rows or (), 1):
        yield f"row {number}", _object(row, path, f"row {number}")


def _without_comments(path: Path) -> Iterator[str]:
    return ("\n" if line.lstrip().startswith(("//", "#")) else line for line in _lines(path))


def _wrapped_rows(document: Json) -> list[Json] | None:
    """The rows of `[...]` or of `{"tasks": [...]}`. A list of messages is one row's prompt."""
    if isinstance(document, dict) and len(document) == 1:
        ((name, document),) = document.items()
        if canonical(name) in ("prompt", "messages"):
            return None
    return document if isinstance(document, list) else None


def _loads(text: str, path: Path, line: int | None) -> Json:
    def unique(pairs: list[tuple[str, Json]]) -> Record:
        if len(row := dict(pairs)) < len(pairs):
            raise ValueError("an object has the same key twice")
        return row

    try:
        return json.loads(text, object_pairs_hook=unique)
    except ValueError as error:
        where = line or getattr(error, "lineno", 1)
        cause, place = getattr(error, "msg", error), getattr(error, "pos", 0)
        if text[:place].rstrip().endswith(",") and text[place : place + 1] in ("}", "]"):
            cause = "it has a comma after its last item"
        raise ValueError(f"{path}, line {where} is not valid JSON: {cause}.") from error


def _object(value: Json, path: Path, where: str) -> Record:
    if not isinstance(value, dict):
        raise ValueError(f"{path}, {where}: expected a JSON object, but got {value!r:.100}.")
    return value


def _parquet(path: Path) -> Iterator[Located]:
    with pq.ParquetFile(path) as file:
        groups = range(file.num_row_groups)
        _check_size(path, sum(file.metadata.row_group(group).total_byte_size for group in groups))
        rows = (row for batch in file.iter_batches(256) for row in batch.to_pylist())
        yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))


def _csv(path: Path, is_header: Callable[[Collection[str]], bool]) -> Iterator[Located]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    delimiter, skipped = _find_header(path, is_header)
    lines = itertools.islice(_lines(path), skipped, None)
    names = next(lines, "")
    is_spaced = 0 < names.count(f"{delimiter} ") == names.count(delimiter)
    reader = csv.reader(itertools.chain([names], lines), delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    line = skipped + 1
    try:
        header = [name.strip() for name in next(reader, [])]
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise ValueError(f"{path}, line {line}: the column {repeated[0]!r} appears twice.")
        line = skipped + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise ValueError(
                    f"{path}, line {line} has {len(cells)} cells, but the header has {len(header)}. Put quotes around "
                    f"text that contains {delimiter!r}."
                )
            if delimiter == ";" and (number := next(filter(_DECIMAL_COMMA.fullmatch, cells), None)):
                raise ValueError(
                    f"{path}, line {line}: {number!r} may have a decimal comma, or points between thousands. Write a "
                    "decimal with a point, a large number with no separator, and a list with a space after each comma."
                )
            if any(cell.strip() for cell in cells) and [cell.strip() for cell in cells] != header:
                pairs = itertools.zip_longest(header, cells[: len(header)])
                yield f"line {line}", {name: cell or None for name, cell in pairs if name}
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line} is not valid CSV: {error}. Check its quotes.") from error


def _without_totals(rows: Iterable[Located], path: Path) -> Iterator[Located]:
    """Drop a spreadsheet's rows of totals. Each has a label, and figures that add up the rows above it."""
    sums: dict[str, float] = {}
    counts: Counter[str] = Counter()
    for where, row in rows:
        cells = {name: cell.strip() for name, cell in row.items() if cell and cell.strip()}
        words = [cell for cell in cells.values() if not _FIGURE.fullmatch(cell)]
        figures = {name: _figure(cell) for name, cell in cells.items() if _FIGURE.fullmatch(cell)}
        if len(words) == 1 and _TOTAL.fullmatch(words[0]) and counts and figures:
            totals = {name: (sums[name], sums[name] / counts[name]) for name in figures if counts[name]}
            if any(math.isclose(figures[name], value, abs_tol=0.005) for name in totals for value in totals[name]):
                continue
            if "total" in words[0].lower() and words[0] == next(iter(cells.values())):
                raise ValueError(
                    f"{path}, {where} looks like a row of totals, but is not the sum of the rows above it. Delete it "
                    "or, if it is a task, word it otherwise."
                )
        sums |= {name: sums.get(name, 0) + figure for name, figure in figures.items()}
        counts.update(figures.keys())
        yield where, row


def _figure(cell: str) -> float:
    try:
        return float(cell.replace(",", ""))
    except ValueError:
        return math.nan


def _find_header(path: Path, is_header: Callable[[Collection[str]], bool]) -> tuple[str, int]:
    """The separator, and the lines above the header. If there is no known header, the first line is taken for it."""
    lines = list(itertools.islice(_lines(path), _HEADER_SEARCH_ROWS))
    for number, line in enumerate(lines):
        readings = {mark: next(csv.reader([line], delimiter=mark), []) for mark in ",;\t|"}
        fitting = [mark for mark, names in readings.items() if is_header([name.strip(' "') for name in names])]
        if fitting:
            delimiter = max(fitting, key=lambda mark: len(readings[mark]))
            return delimiter, number
    return max(",;\t|", key="".join(lines[:1]).count), 0
