"""Stores columns in a dataset so that each value is read back as it was given."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
from datasets import Dataset, DatasetInfo, Features, Json


@dataclass
class _ExactJson(Json):
    """JSON through Python's own parser. That of `datasets` reads 0.3 as 0.30000000000000004, and no long integer."""

    def decode_example(self, example_data: str | None, token_per_repo_id: object = None) -> object:
        return None if example_data is None else json.loads(example_data)


def dataset_of(columns: Mapping[str, Sequence[object]], is_uniform: bool) -> Dataset:
    """With `is_uniform`, the values of a column are known to have one shape, and are not checked."""
    table = pa.table({name: _array(name, values, is_uniform) for name, values in columns.items()})
    features = Features.from_arrow_schema(table.schema)
    features.update({name: _ExactJson() for name, feature in features.items() if isinstance(feature, Json)})
    return Dataset(table, DatasetInfo(features=features))


def _array(name: str, values: Sequence[object], is_uniform: bool) -> pa.Array:
    """Arrow gives every dict the keys of all, and makes 1 into 1.0 beside 2.5. Such a column is stored as JSON."""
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
