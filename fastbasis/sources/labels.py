"""Encodes a column of any type as labels: codes into a short array of values."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from fastbasis.sources.chunk import Labels, OrderedLabels
from fastbasis.sources.values import as_floats, is_masked, is_missing, kind_of_type, scalar_seconds

_SMALL_RANGE = 1 << 12


def as_labels(column: np.ndarray) -> Labels:
    """A 1-D array as labels."""
    if is_masked(column):
        return _of_some(np.asarray(column), ~np.ma.getmaskarray(column))
    if column.dtype.kind in "OUST":
        return _of_objects(column.tolist())
    if column.dtype.kind == "b":
        return Labels(column.astype(np.int64), np.array([False, True]))
    if column.dtype.kind not in "iu":
        column = as_floats(column)
    return _of_numbers(column)


def from_dictionary(codes: np.ndarray, values: np.ndarray, is_ordered: bool = False) -> Labels:
    """Labels from a library's own encoding, whose values may be of any type, or missing."""
    codes = codes.astype(np.int64, copy=False)
    encoding = OrderedLabels if is_ordered else Labels
    are_text = values.dtype == object and set(map(type, values)) == {str}
    if are_text or (values.dtype.kind in "iub" and not is_masked(values)):
        return encoding(codes, values)
    inner = as_labels(values)
    present = inner.codes >= 0
    renumbered = np.append(np.where(present, np.cumsum(present) - 1, -1), -1)
    return encoding(renumbered[codes], inner.values[inner.codes[present]])


def label_array(labels: Sequence[Any]) -> np.ndarray:
    """An array of text, or of numbers, in a type that keeps different labels apart."""
    if len(labels) and isinstance(labels[0], str):
        return np.array(labels, object)
    values = np.array(labels)
    if values.dtype.kind in "iub" or _fit_floats(floats := as_floats(values)):
        return values if values.dtype != object else floats
    return np.array([int(label) if _is_whole(label) else float(label) for label in labels], object)


def _fit_floats(numbers: np.ndarray) -> bool:
    """True if the numbers are small enough for float64 to tell any two integers apart."""
    return not (np.abs(numbers[np.isfinite(numbers)]) >= 2**53).any()


def _is_whole(number: Any) -> bool:
    return not isinstance(number, float) and number == int(number)


def decoded(labels: Labels) -> np.ndarray:
    """The value of each row, for labels that are numbers."""
    return np.append(labels.values.astype(np.float64), np.nan)[labels.codes]


def natural_labels(values: np.ndarray) -> np.ndarray:
    """Turns text into numbers if each is the plain spelling of one, so that 2 sorts before 10.

    A CSV file's labels are all read as text, since 007 is not 7. Once every label of a column
    has been seen, this gives the values that a table of the same data would have had.
    """
    if values.dtype == object and len(values):
        for parse in (int, float):
            with suppress(ValueError, OverflowError):
                numbers = label_array([parse(text) for text in values])
                if list(map(str, numbers.tolist())) == list(values):
                    return numbers
    return values


def in_level_order(labels: list[Any], orders: Collection[Sequence[Any]], title: str) -> list[Any]:
    """Sorts labels. If their column is an ordered categorical, `orders` has each chunk's order."""
    if not orders:  # A mix of text and numbers is refused later, with its own message.
        is_mixed = len({cls is str for cls in set(map(type, labels))}) > 1
        return labels if is_mixed else sorted(labels)
    sorter: TopologicalSorter[Any] = TopologicalSorter()
    for order in sorted(orders, key=repr):
        for place, label in enumerate(order):
            sorter.add(label, *order[max(place - 1, 0) : place])
    try:
        ranks = {label: rank for rank, label in enumerate(sorter.static_order())}
    except CycleError:
        raise ValueError(
            f"The parts of the data order the categories of {title} differently. Give them one "
            f"order, or list it in Categorical(levels)."
        ) from None
    return sorted(labels, key=lambda label: (ranks.get(label, len(ranks)), str(label)))


def find_labels(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The position of each value among `levels`, or -1. Text matches the value that it spells."""
    if (
        len(levels)
        and all(a.dtype.kind in "biuf" for a in (levels, values))
        and (levels.dtype == values.dtype or _fit_floats(levels))
    ):
        order = levels.argsort()
        nearest = order.take(levels.searchsorted(values, sorter=order), mode="clip")
        return np.where(levels[nearest] == values, nearest, -1)
    position = {level: n for n, level in enumerate(levels.tolist())}
    are_text = isinstance(next(iter(position), None), str)
    keys = map(_spelling if are_text else _spelled_number, values.tolist())
    return np.fromiter((position.get(key, -1) for key in keys), np.int64, len(values))


def spelled_value(text: Any) -> Any:
    """The number, truth value or ISO date that some text spells, or else the text itself."""
    if not isinstance(text, str) or "_" in text:  # Python would read 2024_01 as a number.
        return text
    for parse in (int, float, dt.datetime.fromisoformat):
        with suppress(ValueError):
            return parse(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _spelled_number(text: object) -> object:
    value = spelled_value(text)
    return scalar_seconds(value) if isinstance(value, dt.datetime) else value


def _spelling(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _of_some(column: np.ndarray, present: np.ndarray) -> Labels:
    some = as_labels(column[present])
    codes = np.full(len(column), -1, dtype=np.int64)
    codes[present] = some.codes
    return Labels(codes, some.values)


def _of_numbers(column: np.ndarray) -> Labels:
    wide = {"f": np.float64, "i": np.int64, "u": np.uint64}[column.dtype.kind]
    if not len(column):
        return Labels(np.empty(0, np.int64), np.empty(0, wide))
    column = np.ascontiguousarray(column)
    low, high = column.min().item(), column.max().item()
    if not np.isfinite(float(low)) or not np.isfinite(float(high)):
        return _of_some(column, np.isfinite(column))
    if high - low < 256 + 4 * len(column) and max(-low, high) < 2**53:
        codes = column.astype(np.int64)
        if column.dtype.kind != "f" or (codes == column).all():
            codes -= int(low)
            codes, offsets = _without_gaps(codes, int(high - low) + 1)
            return Labels(codes, (offsets + int(low)).astype(wide))
    values = np.unique(column)
    return Labels(np.searchsorted(values, column).astype(np.int64, copy=False), values.astype(wide))


def _without_gaps(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns codes and the offsets that they stand for. A large range loses its unused codes."""
    if count <= _SMALL_RANGE:
        return codes, np.arange(count)
    seen = np.zeros(count, bool)
    seen[codes] = True
    offsets = np.flatnonzero(seen)
    renumbered = np.empty(count, np.int64)
    renumbered[offsets] = np.arange(len(offsets))
    return renumbered[codes], offsets


def _of_objects(items: list[Any]) -> Labels:
    try:
        distinct = [value for value in dict.fromkeys(items) if not is_missing(value)]
    except TypeError as error:
        raise ValueError(f"Labels must be single values ({error}).") from None
    kinds = {kind_of_type(cls) for cls in set(map(type, distinct))}
    if kinds <= {"number"}:
        distinct = [value for value in distinct if abs(value) != math.inf]
        values = label_array(distinct)
    elif kinds in ({"time"}, {"duration"}):
        values = as_floats(np.array(distinct, dtype=object))
    else:
        texts = [value.decode() if isinstance(value, bytes) else str(value) for value in distinct]
        values = np.array(texts, object)
    code_of = _Codes(zip(distinct, range(len(distinct)), strict=True))
    return Labels(np.fromiter(map(code_of.__getitem__, items), np.int64, len(items)), values)


class _Codes(dict[object, int]):
    def __missing__(self, value: object) -> int:
        return -1
