"""Converts NumPy arrays of any type to floats. Dates are seconds since 1970 UTC; missing is NaN."""

from __future__ import annotations

import datetime as dt
import numbers
from decimal import Decimal
from typing import Any

import numpy as np

from fastbasis.sources.chunk import Kind

FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
CONTENTS: dict[Kind, str] = {
    "number": "plain numbers",
    "time": "dates",
    "duration": "durations",
    "label": "text",
    "other": "values of an unsupported type",
}

_KINDS: dict[str, Kind] = {
    **dict.fromkeys("biuf", "number"),
    **dict.fromkeys("UST", "label"),
    "M": "time",
    "m": "duration",
}
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9, "ps": 10**12, "fs": 10**15}
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_CACHED_ROWS = 1 << 15


class BadValueError(ValueError):
    """An element cannot be converted. The caller adds its row and column to the message."""

    def __init__(self, offset: int, value: object, expected: str) -> None:
        super().__init__(f"{value!r} stands where {expected} were expected")
        self.offset = offset


def as_dates(seconds: np.ndarray) -> np.ndarray:
    return np.round(seconds * 1e6).astype("datetime64[us]")


def kind_of_dtype(dtype: np.dtype) -> Kind:
    return _KINDS.get(dtype.kind, "other")


def kind_of_array(column: np.ndarray) -> Kind:
    """The kind of a 1-D array. Among objects, the first that is not missing decides."""
    if column.dtype != object:
        return kind_of_dtype(column.dtype)
    return next((kind_of_type(type(v)) for v in column if not is_missing(v)), "number")


def zone_of(column: Any) -> str:
    """The name of the time zone of the first object that is not missing, or "" if it has none."""
    objects = column if column.dtype == object else ()
    first = next((value for value in objects if not is_missing(value)), None)
    return str(first.tzinfo or "") if isinstance(first, dt.datetime) else ""


def kind_of_type(cls: type) -> Kind:
    if issubclass(cls, dt.timedelta | np.timedelta64 | dt.time):
        return "duration"
    if issubclass(cls, dt.date | np.datetime64):
        return "time"
    if issubclass(cls, numbers.Real | Decimal | np.bool_):
        return "number"
    return "label" if issubclass(cls, str | bytes) else "other"


def is_missing(value: Any) -> bool:
    if value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return True
    scalar = isinstance(value, float | np.generic | Decimal)
    return scalar and bool(value != value)


def is_masked(array: np.ndarray) -> bool:
    return type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray)


def is_plain(array: np.ndarray) -> bool:
    """True if the kernels can read the array without a copy."""
    return array.dtype in FLOATS and array.flags.aligned and not is_masked(array)


def as_floats(array: np.ndarray) -> np.ndarray:
    """The array itself if it is plain, or else a float64 copy. Objects must be in one column."""
    if is_plain(array):
        return array
    if is_masked(array):
        mask, data = np.ma.getmaskarray(array), np.asarray(array)
        if data.dtype == object:
            return as_floats(np.where(mask, np.array(None), data))
        return np.where(mask, np.nan, as_floats(data))
    if array.dtype.kind in "Mm":
        return _seconds(array)
    if array.dtype == object:
        return _objects_as_floats(array.ravel()).reshape(array.shape)
    with np.errstate(over="ignore"):  # a long double too large is infinite, and reported as such
        return array.astype(np.float64)


def to_seconds(value: object) -> tuple[np.ndarray, Kind]:
    """Converts numbers, dates or durations, alone or nested, to float64, and gives their kind."""
    if isinstance(value, list | tuple) and any(map(np.iterable, value)):
        return _stacked([to_seconds(item) for item in value])
    # As objects, so that NumPy does not take a number beside a duration for a duration.
    array = np.asarray(value, dtype=None if hasattr(value, "dtype") else object)
    kind = kind_of_array(array.ravel())
    if kind in ("label", "other"):
        raise TypeError(
            f"Expected real numbers, dates or durations, but got {value!r}. "
            f"Write a date as numpy.datetime64('2024-01-31') or as a datetime."
        )
    return np.array(as_floats(array), dtype=np.float64), kind


def _stacked(parts: list[tuple[np.ndarray, Kind]]) -> tuple[np.ndarray, Kind]:
    if len({(array.shape, kind) for array, kind in parts}) > 1:
        raise ValueError("The rows differ in length or mix numbers, dates and durations.")
    return np.stack([array for array, _ in parts]), parts[0][1]


def _seconds(array: np.ndarray) -> np.ndarray:
    unit, _ = np.datetime_data(array.dtype)
    if array.dtype.kind == "m" and unit in ("Y", "M"):
        raise ValueError("Months and years have no fixed length. Give the duration in days.")
    per_second = _TICKS_PER_SECOND.get(unit, 1)
    array = array.astype(f"{array.dtype.kind}8[{unit if per_second > 1 else 's'}]", copy=False)
    ticks = np.atleast_1d(array).view(np.int64)
    seconds = np.empty(ticks.shape)
    # Databases write an infinite date as the largest 32-bit count of days, or 64-bit of ticks.
    infinity = min((2**31 - 1) * 86400 * per_second, 2**63 - 1)
    for start in range(0, len(ticks), _CACHED_ROWS):
        some, out = ticks[start : start + _CACHED_ROWS], seconds[start : start + _CACHED_ROWS]
        # Whole seconds and the fraction are each the same in every unit, so their sum is too.
        size = np.abs(some)
        whole = size // per_second
        np.copysign(whole + (size - whole * per_second) / per_second, some, out=out)
        out[size.view(np.uint64) >= infinity] = np.nan  # Viewed so, NaT is the largest of all.
    return seconds.reshape(array.shape)


def _objects_as_floats(column: np.ndarray) -> np.ndarray:
    types = set(map(type, column)) - {type(None)}
    if all(kind_of_type(cls) == "number" for cls in types):
        try:
            return column.astype(np.float64)
        except OverflowError:
            raise ValueError("An integer is too large for a float. Rescale it.") from None
    kind, is_zoned = kind_of_array(column), bool(zone_of(column))
    floats = np.full(len(column), np.nan)
    for offset, value in enumerate(column):
        if is_missing(value):
            continue
        if kind_of_type(type(value)) != kind or kind in ("label", "other"):
            raise BadValueError(offset, value, CONTENTS[kind if offset else "number"])
        if kind == "time" and bool(getattr(value, "tzinfo", None)) != is_zoned:
            raise BadValueError(offset, value, f"times {'with' if is_zoned else 'without'} a zone")
        floats[offset] = float(value) if kind == "number" else scalar_seconds(value)
    return floats


def scalar_seconds(value: Any) -> float:
    """Converts one date or duration, to the very float that it would give in a column."""
    if hasattr(value, "to_numpy"):  # pandas keeps nanoseconds that datetime does not
        value = value.to_numpy()
    if isinstance(value, np.generic):
        return float(_seconds(np.asarray(value)))
    if isinstance(value, dt.time):
        value = dt.datetime.combine(_EPOCH, value)
    if isinstance(value, dt.datetime):
        value = (value if value.tzinfo else value.replace(tzinfo=dt.UTC)) - _EPOCH
    elif isinstance(value, dt.date):
        value = value - _EPOCH.date()
    size = abs(value)
    seconds = (size.days * 86400 + size.seconds) + size.microseconds / 10**6
    return -seconds if value.days < 0 else seconds
