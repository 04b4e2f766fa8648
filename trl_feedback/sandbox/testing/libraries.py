"""Takes the values of libraries apart into plain data, and puts them together again from untrusted parts."""

import datetime
import re
import sys
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # a library is loaded only for a program that uses it
    import numpy as np
    import pandas as pd

_MISSING = {"<NA>": "NA", "NaT": "NaT"}
_RAW_KINDS = "biufcUSMm"  # NumPy's kinds whose bytes hold no pointers


class Carrier(NamedTuple):
    """The functions that take one type of value to the other process."""

    split: Callable[..., list[object]]
    build: Callable[..., object]
    overwrite: Callable[..., object] | None = None  # for a value that can change in place


def carrier_name(value: object) -> str | None:
    """The key of the value's carrier in `CARRIERS`, if it has one.

    Only a library's own classes are carried. A subclass may behave differently, and stays where it is.
    """
    kind = type(value)
    library = str(kind.__module__).partition(".")[0]
    if library not in ("array", "numpy", "pandas", "re", "uuid", "zoneinfo") or library not in sys.modules:
        return None
    module = sys.modules[library]
    if library == "pandas" and (value is module.NA or value is module.NaT):
        return "pandas.missing"
    if getattr(module, kind.__name__, None) is not kind:
        return None
    if library == "numpy":
        is_plain = isinstance(value, module.ndarray | module.generic) and value.dtype.kind in f"{_RAW_KINDS}O"
        name = "numpy.scalar" if isinstance(value, module.generic) else f"numpy.{kind.__name__}"
        return name if is_plain and name in CARRIERS else None
    name = "pandas.Index" if library == "pandas" and isinstance(value, module.Index) else f"{library}.{kind.__name__}"
    return name if name in CARRIERS else None


def split_moment(moment: datetime.datetime | datetime.time) -> list[object]:
    """Take a time apart. A zone of an unknown class becomes its offset and its name at that moment."""
    zone, offset = moment.tzinfo, moment.utcoffset()
    if zone is not None and type(zone) is not datetime.timezone and not carrier_name(zone):
        zone = None if offset is None else datetime.timezone(offset, moment.tzname() or "")
    return [moment.replace(tzinfo=None).isoformat(), zone, moment.fold]


def _split_array(array: "np.ndarray") -> list[object]:
    content = array.ravel().tolist() if array.dtype.kind == "O" else array.tobytes()
    return [array.dtype.str, list(array.shape), content]


def _build_array(dtype: str, shape: list[int], content: bytes | list[object]) -> "np.ndarray":
    numpy = import_module("numpy")
    if numpy.dtype(dtype).kind == "O":
        return numpy.fromiter(content, object).reshape(shape)
    if numpy.dtype(dtype).kind not in _RAW_KINDS:
        raise ValueError(f"arrays of {dtype} are not plain data")
    return numpy.frombuffer(content, dtype).reshape(shape).copy()


def _overwrite_array(array: "np.ndarray", new: "np.ndarray") -> None:
    array[...] = new.reshape(array.shape)


def _split_column(column: "pd.Series | pd.Index") -> list[object]:
    """The values of a series or an index, with their type."""
    if column.dtype == "category":
        return ["category", column.array.codes, column.array.categories, column.array.ordered]
    if isinstance(column.dtype, import_module("numpy").dtype):
        return ["numpy", column.to_numpy()]
    return [str(column.dtype), list(column)]


def _build_column(
    dtype: str, values: "np.ndarray", *categories: object
) -> "np.ndarray | pd.api.extensions.ExtensionArray":
    pandas = import_module("pandas")
    if dtype == "category":
        return pandas.Categorical.from_codes(values, *categories)
    return values if dtype == "numpy" else pandas.array(values, dtype)


def _split_index(index: "pd.Index") -> list[object]:
    if type(index).__name__ == "RangeIndex":
        return [range(index.start, index.stop, index.step), index.name, None]
    if type(index).__name__ == "MultiIndex":
        return [tuple(map(index.get_level_values, range(index.nlevels))), list(index.names), None]
    return [_split_column(index), index.name, getattr(index, "freqstr", None)]


def _build_index(values: range | tuple | list, name: object, frequency: str | None) -> "pd.Index":
    pandas = import_module("pandas")
    if isinstance(values, range):
        return pandas.RangeIndex.from_range(values, name)
    if isinstance(values, tuple):
        return pandas.MultiIndex.from_arrays(values, names=name)
    column = _build_column(*values)
    index = pandas.Index(column, dtype=column.dtype, name=name, tupleize_cols=False)
    return type(index)(index, freq=frequency) if frequency else index


def _build_series(values: list, index: "pd.Index | None", name: object) -> "pd.Series":
    column = _build_column(*values)
    return import_module("pandas").Series(column, index, column.dtype, name)


def _split_frame(frame: "pd.DataFrame") -> list[object]:
    return [[_split_column(column) for _, column in frame.items()], frame.index, frame.columns]


def _build_frame(columns: list[list], index: "pd.Index", labels: "pd.Index") -> "pd.DataFrame":
    series = {number: _build_series(column, None, None) for number, column in enumerate(columns)}
    frame = import_module("pandas").DataFrame(series, index=range(len(index)))
    return frame.set_axis(index, axis=0).set_axis(labels, axis=1)


def _split_timestamp(moment: "pd.Timestamp") -> list[object]:
    return [moment.asm8, split_moment(moment.to_pydatetime(warn=False))[1]]


def _build_timestamp(universal: "np.datetime64", zone: datetime.tzinfo | None) -> "pd.Timestamp":
    moment = import_module("pandas").Timestamp(universal)
    return moment if zone is None else moment.tz_localize("UTC").tz_convert(zone)


def _reinitialise(target: "pd.Series | pd.DataFrame", new: object) -> None:
    type(target).__init__(target, new)


CARRIERS = {
    "array.array": Carrier(
        lambda items: [items.typecode, items.tolist()],
        lambda *parts: import_module("array").array(*parts),
        lambda items, new: items.__setitem__(slice(None), new),
    ),
    "re.Pattern": Carrier(lambda pattern: [pattern.pattern, pattern.flags], re.compile),
    "uuid.UUID": Carrier(lambda uuid: [uuid.hex], lambda digits: import_module("uuid").UUID(digits)),
    "zoneinfo.ZoneInfo": Carrier(lambda zone: [zone.key], lambda key: import_module("zoneinfo").ZoneInfo(key)),
    "numpy.ndarray": Carrier(_split_array, _build_array, _overwrite_array),
    "numpy.scalar": Carrier(lambda scalar: _split_array(scalar.__array__()), lambda *parts: _build_array(*parts)[()]),
    "pandas.missing": Carrier(
        lambda value: [str(value)], lambda name: getattr(import_module("pandas"), _MISSING[name])
    ),
    "pandas.Timestamp": Carrier(_split_timestamp, _build_timestamp),
    "pandas.Timedelta": Carrier(lambda span: [span.asm8], lambda span: import_module("pandas").Timedelta(span)),
    "pandas.Period": Carrier(
        lambda span: [str(span), span.freqstr], lambda *parts: import_module("pandas").Period(*parts)
    ),
    "pandas.Interval": Carrier(
        lambda span: [span.left, span.right, span.closed], lambda *parts: import_module("pandas").Interval(*parts)
    ),
    "pandas.Index": Carrier(_split_index, _build_index),
    "pandas.Series": Carrier(lambda one: [_split_column(one), one.index, one.name], _build_series, _reinitialise),
    "pandas.DataFrame": Carrier(_split_frame, _build_frame, _reinitialise),
}
