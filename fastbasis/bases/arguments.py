"""Checks on the arguments of bases, so that a bad one fails where it is written."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from fastbasis.bases.columns import Names, column_names, in_order
from fastbasis.checks import count, is_count
from fastbasis.sources import Schema, to_seconds

MAX_FUNCTIONS = 100_000
"""The most functions in a basis that has no local ones."""
MAX_FITTED = 20_000
"""The most in a fit, which holds several M×M matrices: 3.2 GB each at this size."""
MAX_LOCAL = 2_000_000
"""The most in a basis or a fit of local functions, which holds only sparse matrices."""
MAX_SUPPORT = 2_000
"""The most that may be non-zero at one row, in a fit of more than `MAX_FITTED`."""

Scale = float | np.ndarray
"""A number, or one for each input."""
Knots = np.ndarray | tuple[np.ndarray, ...]


class Duration(float):
    """Seconds that were given as a timedelta."""

    def __repr__(self) -> str:
        days = self / 86400
        return f"timedelta(days={days:.12g})" if days >= 1 else f"timedelta(seconds={self:.12g})"


def numbers(name: str, value: Any, dimensions: Collection[int]) -> np.ndarray:
    """A read-only copy, as finite floats. Dates and durations become seconds."""
    try:
        array = np.asarray(to_seconds(value)[0], order="C")
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name.rstrip(',')}: {error}") from None
    if array.ndim not in dimensions or array.size == 0:
        shapes = " or ".join(f"a {ndim}-D array" if ndim else "a number" for ndim in dimensions)
        shapes += " that is not empty" if any(dimensions) else ""
        found = f"an array of shape {array.shape}" if array.ndim else repr(value)
        raise ValueError(f"{name} must be {shapes}, not {found}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity.")
    array.setflags(write=False)
    return array


def per_input(name: str, value: Any) -> Scale:
    array = numbers(name, value, (0, 1))
    return array.item() if array.size == 1 else array


def positive(name: str, value: Any) -> Scale:
    scale = per_input(name, value)
    if np.min(scale) < 1e-150:
        raise ValueError(f"{name} must be positive (1e-150 at least), not {value!r}.")
    return scale


def count_or_centers(value: Any) -> int | np.ndarray:
    if is_count(value):
        return count("centers", value)
    return numbers("centers, if it is not a count,", value, (1, 2))


def knots(value: Any) -> Knots | int:
    """A count, a 1-D array, a column for each input, or (if they differ in length) a tuple."""
    if is_count(value):
        return count("knots", value, least=2)
    if isinstance(value, tuple) and value and all(isinstance(item, np.ndarray) for item in value):
        lists = [numbers("knots", item, (1,)) for item in value]
    else:
        array = numbers("knots, if it is not a count,", value, (1, 2))
        lists = list(array.reshape(len(array), -1).T)
    if any(len(column) < 2 or (column[1:] <= column[:-1]).any() for column in lists):
        raise ValueError(
            "knots must hold at least two values for each input, in strictly rising order."
        )
    if len(lists) == 1:
        return lists[0]
    same_length = len(set(map(len, lists))) == 1
    return numbers("knots", np.column_stack(lists), (2,)) if same_length else tuple(lists)


def bounds(value: Any, inputs: Names = None) -> tuple[Scale, Scale]:
    """(low, high), or a table with those two rows. Where they have names, in the inputs' order."""
    if isinstance(value, str) or not hasattr(value, "__len__") or len(value) != 2:
        raise ValueError(
            f"bounds must be (low, high), each a number or one per input, not {value!r}."
        )
    ends = numbers("bounds", in_order(value, inputs), (2,)) if column_names(value) else value
    low, high = (per_input("bounds", in_order(end, inputs)) for end in ends)
    differ_in_size = np.ndim(low) and np.ndim(high) and np.size(low) != np.size(high)
    if differ_in_size or np.any(low >= high):
        raise ValueError(f"bounds must have low < high for each input, not {value!r}.")
    return low, high


def period(value: Any) -> float:
    if isinstance(value, Duration):
        return value
    seconds = float(positive("period", numbers("period", value, (0,))))
    kind = to_seconds(value)[1]
    if kind == "time":
        raise TypeError(f"period must be a number or a timedelta, not the date {value!r}.")
    return Duration(seconds) if kind == "duration" else seconds


def check_period(value: float | None, schema: Schema) -> None:
    if value is None or isinstance(value, Duration):
        return
    for position, kind in enumerate(schema.kinds):
        if kind in ("time", "duration"):
            raise ValueError(
                f"The period {value:g} has no unit, but {schema.describe(position)} holds dates or "
                f"durations. Give a timedelta, such as timedelta(days={value:g})."
            )


def inputs_implied_by(**scales: Any) -> int | None:
    """The number of inputs that arguments with one entry an input agree on, if there are any."""
    sizes = {name: scale.shape[-1] for name, scale in scales.items() if getattr(scale, "ndim", 0)}
    if len(set(sizes.values())) > 1:
        listed = " and ".join(f"{size} for {name}" for name, size in sizes.items())
        raise ValueError(f"The arguments disagree on the number of inputs: {listed}.")
    return next(iter(sizes.values()), None)


def check_size(
    what: object, size: int | None, limit: int = MAX_FUNCTIONS, remedy: str | None = None
) -> None:
    """Refuse more functions than the limit. A size of None is not known yet."""
    if size is not None and size > limit:
        spelled = f"{size:,}" if size < 10**60 else f"over 1e{int(math.log10(size))}"
        raise too_large(what, spelled, limit, remedy)


def fitting_limit(support: int) -> int:
    """The most functions in a fit, where so many of them can be non-zero at one row."""
    return MAX_LOCAL if support <= MAX_SUPPORT else MAX_FITTED


def too_large(what: object, size: str, limit: int, remedy: str | None = None) -> ValueError:
    usual = (
        "Use a lower degree, max_interaction, fewer knots or levels, a count of centres, or fewer "
        "inputs with .on(...)."
    )
    remedy = remedy or getattr(what, "size_remedy", usual)
    return ValueError(f"{what} has {size} functions, and the limit is {limit:,}. {remedy}")


def refuse_column_name(family: object, meaning: str, value: Any) -> None:
    """Refuse text as a family's first argument, where formulas elsewhere name the column."""
    if isinstance(value, str):
        name = type(family).__name__
        raise TypeError(
            f"The first argument of {name} is {meaning}, not {value!r}. To choose a column, write "
            f"{name}().on({value!r})."
        )
