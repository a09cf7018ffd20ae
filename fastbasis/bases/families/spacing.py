"""Where to put knots among the distinct values of an input."""

from __future__ import annotations

import numpy as np

NEARLY_EVEN = 1e-3
"""Rounding may move even knots by this share of a gap, on dates that span a short time."""

# Values are crowded if this share of them lie in the fullest few of so many even intervals.
_CROWDED_SHARE, _FEW_INTERVALS, _INTERVALS = 0.9, 4, 19


def is_crowded(values: np.ndarray, low: float, high: float) -> bool:
    """Whether even knots would leave most of these sorted, distinct values in a few intervals."""
    edges = np.searchsorted(values, np.linspace(low, high, _INTERVALS + 1)[1:-1])
    counts = np.diff(np.concatenate([[0], edges, [len(values)]]))
    in_fullest = np.sort(counts)[-_FEW_INTERVALS:].sum()
    return bool(in_fullest >= max(_CROWDED_SHARE * len(values), 2 * _FEW_INTERVALS))


def at_quantiles(
    values: np.ndarray, count: int, low: float, high: float, period: float | None = None
) -> np.ndarray:
    """Knots at the bounds and at quantiles of the sorted, distinct values between them.

    There are fewer than `count` if the values are fewer.
    """
    magnitude = 0.0
    if period is not None:
        magnitude, values = abs(values).max(), np.sort(low + (values - low) % period)
    inside = values[(low <= values) & (values <= high)]
    if len(inside) < 3:
        return np.linspace(low, high, count)
    inside = without_ties(inside, magnitude)
    inner = with_count(inside, min(count, len(inside)))[1:-1]
    return np.concatenate([[low], inner, [high]])


def without_ties(values: np.ndarray, magnitude: float = 0.0) -> np.ndarray:
    """Both ends, and the values between that differ from their neighbours by more than rounding.

    Values that were computed from larger ones have the rounding of that `magnitude`.
    """
    inner = values[1:-1]
    room = np.minimum(inner - values[:-2], values[-1] - inner)
    is_apart = room > 1e-15 * np.maximum(abs(inner), magnitude)
    return np.concatenate([values[:1], inner[is_apart], values[-1:]])


def with_count(knots: np.ndarray, count: int) -> np.ndarray:
    """So many knots, which are dense where these are."""
    return np.interp(np.linspace(0, len(knots) - 1, count), np.arange(len(knots)), knots)


def with_gaps_split(knots: np.ndarray, widest: float) -> np.ndarray:
    """The knots, and more in each gap that is too wide. A thin tail then has its share."""
    numbers = np.append(0, np.cumsum(np.ceil(np.diff(knots) / widest)))
    return np.interp(np.arange(numbers[-1] + 1), numbers, knots)
