"""Reads the rows of a local JSONL, JSON, CSV or Parquet file, as people and spreadsheets save them."""

import codecs
import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..support.records import Column, Json

Row = dict[str, Column]
Located = tuple[str, Row]  # where a row is, in words, and the row

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
MAX_FILE_BYTES = 2 * 2**30
MAX_LINE_CHARACTERS = 512 * 2**20
_HEADER_SEARCH_ROWS = 20
_DECIMAL_COMMA = re.compile(r"-?\d[\d.\s]*,\d+")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@lru_cache(4096)
def canonical(column: str) -> str:
    return re.sub(r"[\s_-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column.strip("\ufeff \t\xa0"))).lower()


def read_rows(path: Path, is_header: Callable[[Collection[str]], bool]) -> Iterator[Located]:
    """`is_header` tells a CSV file's header from the title rows above it."""
    suffix = suffix_of(path)
    if suffix not in SUFFIXES:
        raise ValueError(f"{path}: cannot read {suffix or 'such'} files. Use one of {', '.join(SUFFIXES)}.")
    _check_size(path, path.stat().st_size)
    try:
        if suffix == ".parquet":
            yield from _parquet(path)
        elif suffix in (".csv", ".tsv"):
            yield from _csv(path, is_header)
        else:
            yield from _json(path)
    except (OSError, EOFError, zlib.error, pa.ArrowException, RecursionError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from error


def _check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{path} holds more than the limit of {MAX_FILE_BYTES / 2**30:g} GiB. Split it.")


def _lines(path: Path) -> Iterator[str]:
    raw: Any = gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # noqa: SIM115
    encoding = "utf-16" if raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    file: IO[str]
    size = 0
    with io.TextIOWrapper(raw, encoding, errors="surrogateescape" if encoding != "utf-16" else "replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
            _check_size(path, size := size + len(line))
            if len(line) == MAX_LINE_CHARACTERS:
                raise ValueError(f"{path}, line {number} is over the limit of {MAX_LINE_CHARACTERS:,} characters.")
            if "\0" in line or (not line.isascii() and re.search("[\udc80-\udcff]", line)):
                raise ValueError(f"{path}, line {number} is not UTF-8 text. Save the file as UTF-8.")
            yield line


def _json(path: Path) -> Iterator[Located]:
    """One object per line, or one document, whichever the suffix."""
    lines = ((number, line) for number, line in enumerate(_lines(path), 1) if line.strip())
    first = next(lines, None)
    if first is None:
        return
    try:
        is_one_per_line = _wrapped_rows(json.loads(first[1])) is None
    except ValueError:
        is_one_per_line = first[1].strip()[0] not in "[{" or first[1].rstrip().endswith("}")
    if is_one_per_line:
        for number, line in itertools.chain([first], lines):
            yield f"line {number}", _object(_loads(line.lstrip("\ufeff"), path, number), path, f"line {number}")
        return
    document = _loads("".join(_lines(path)), path, None)
    rows = _wrapped_rows(document)
    for number, row in enumerate([document] if rows is None else rows, 1):
        yield f"row {number}", _object(row, path, f"row {number}")


def _wrapped_rows(document: Json) -> list[Json] | None:
    """The rows of `[...]` or of `{"tasks": [...]}`."""
    if isinstance(document, dict) and len(document) == 1:
        (document,) = document.values()
    return document if isinstance(document, list) else None


def _loads(text: str, path: Path, line: int | None) -> Json:
    def unique(pairs: list[tuple[str, Json]]) -> Row:
        if len(row := dict(pairs)) < len(pairs):
            raise ValueError("an object has the same key twice")
        return row

    try:
        return json.loads(text, object_pairs_hook=unique)
    except ValueError as error:
        where = line or getattr(error, "lineno", 1)
        raise ValueError(f"{path}, line {where} is not valid JSON: {getattr(error, 'msg', error)}.") from error


def _object(value: Json, path: Path, where: str) -> Row:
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
    reader = csv.reader(itertools.islice(_lines(path), skipped, None), delimiter=delimiter, strict=True)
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
                    f"{path}, line {line}: {number!r} may have a decimal comma. Write a decimal with a point, a large "
                    "number with no separator, and a list with a space after each comma."
                )
            if any(cell.strip() for cell in cells) and [cell.strip() for cell in cells] != header:
                pairs = itertools.zip_longest(header, cells[: len(header)])
                yield f"line {line}", {name: cell or None for name, cell in pairs if name}
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line} is not valid CSV: {error}. Check its quotes.") from error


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
