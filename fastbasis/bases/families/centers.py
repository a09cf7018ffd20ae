"""Where radial functions stand, and how wide they are if only the inputs are known."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastbasis.bases.facts import Facts, evenly
from fastbasis.kernels.kmeans import kmeans, nearest

WIDTH_IN_SPACINGS = 1.5
SAMPLE_PER_CENTER = 32
LEAST_SAMPLE = 8192
_FENCE = 4.0  # A value is wild if it lies so many 10–90% ranges outside that range.
_FARTHEST = 1e12  # In standard units. Squares of this are still far from overflow.
_PROBES = 128  # So many points between centres measure the holes there.
_LEAST_OCCUPIED = 0.6  # Data is crowded if it reaches under this share of what even data would.


class Standard(NamedTuple):
    """Standard units: each input less its median, over its spread without wild values."""

    origin: np.ndarray
    unit: np.ndarray
    varies: np.ndarray
    fences: np.ndarray  # The least and the greatest value of each input that is not wild.

    @classmethod
    def of(cls, facts: Facts, *, is_shared: bool = False) -> Standard:
        """The units of some data. With `is_shared`, all inputs get that of the widest."""
        low, high = facts.bounds()
        origin, unit, fences = low.copy(), high - low, np.array([low, high])
        for axis in np.flatnonzero(facts.varies()):
            values = np.unique(facts.sample[:, axis])
            tenth = len(values) // 10 or int(len(values) > 4)
            first, origin[axis], last = values[[tenth, len(values) // 2, -1 - tenth]]
            if last - first > 1e-15 * abs(origin[axis]):
                fences[:, axis] = first - _FENCE * (last - first), last + _FENCE * (last - first)
                tame = values[(values >= fences[0, axis]) & (values <= fences[1, axis])]
                unit[axis] = (last - first) * ((tame - first) / (last - first)).std()
        if is_shared:
            unit[:] = unit[facts.varies()].max() if facts.varies().any() else unit.max()
        return cls(origin, unit, facts.varies(), fences)

    def points(self, rows: np.ndarray) -> np.ndarray:
        """Rows in these units. They are rounded, so that a change of unit breaks ties alike."""
        standard = np.clip((rows - self.origin) / self.unit, -_FARTHEST, _FARTHEST)
        return np.round(standard * 2.0**24) / 2.0**24

    def is_wild(self, rows: np.ndarray) -> np.ndarray:
        return ((rows < self.fences[0]) | (rows > self.fences[1])).any(axis=1)


def distinct_rows(rows: np.ndarray) -> np.ndarray:
    """Where each distinct row first stands, in sorted order. It is quicker than `np.unique`."""
    order = np.argsort(rows[:, 0], kind="stable")
    if np.diff(rows[order, 0]).all():
        return order
    order = np.lexsort(rows.T[::-1])
    return order[np.append(True, np.diff(rows[order], axis=0).any(axis=1))]


def spread_over(points: np.ndarray, count: int, width: np.ndarray) -> np.ndarray:
    """At most `count` centres for some points, by k-means on distances in these widths."""
    points = points[distinct_rows(points)]
    if len(points) <= count:
        return points
    if points.shape[1] == 1 and not _is_crowded(points, points[0], points[-1], count):
        return evenly(points[0], points[-1], count)
    step = -(-len(points) // max(LEAST_SAMPLE, SAMPLE_PER_CENTER * count))
    centers = kmeans(points[::step] / width, count) * width
    return np.sort(centers, axis=0) if points.shape[1] == 1 else centers


def choose_centers(
    count: int, facts: Facts, standard: Standard, width: np.ndarray, *, always_even: bool = False
) -> np.ndarray:
    """At most `count` centres in the inputs' own units. `width` is in standard units."""
    points = standard.points(facts.sample) * standard.varies
    distinct = distinct_rows(points)
    if standard.varies.sum() == 1:
        misses_an_end = np.any(np.ptp(facts.sample, axis=0) < facts.high - facts.low)
        values, low, high = (
            rows[..., standard.varies] for rows in (facts.sample[distinct], facts.low, facts.high)
        )
        is_even = always_even or not _is_crowded(values, low, high, count)
        if is_even and (len(distinct) >= count or misses_an_end):
            return evenly(facts.low, facts.high, count)
    if len(distinct) <= count:
        return facts.sample[distinct]
    return standard.origin + standard.unit * spread_over(points[distinct], count, width)


def _is_crowded(values: np.ndarray, low: np.ndarray, high: np.ndarray, count: int) -> bool:
    """Whether the distinct values of one input would leave many even centres without rows."""
    cells = np.minimum((values - low) / (high - low) * count, count - 1).astype(np.intp)
    expected = count * -np.expm1(-len(values) / count)
    return len(np.unique(cells)) < _LEAST_OCCUPIED * expected


def nearest_gap(centers: np.ndarray) -> float:
    """The median distance from a centre to the nearest other one, or 1 if there is no other."""
    gaps = nearest(centers[:: -(-len(centers) // 2048)], centers, apart=True)[1]
    return float(np.median(gaps)) if np.isfinite(gaps).all() else 1.0


def spacing(centers: np.ndarray) -> float:
    """How far apart the centres typically are, for a function that must span the gaps.

    The nearest neighbour says too little where centres come in clumps or along lines. So this also
    probes the space between centres that are a sixteenth of all of them apart.
    """
    centers = centers[distinct_rows(centers)]
    if len(centers) < 4:
        return nearest_gap(centers)
    starts = centers[np.arange(_PROBES) * len(centers) // _PROBES]
    rank = min(max(len(centers) // 16, 8), len(centers) // 2)
    squares = sum((starts[:, [axis]] - values) ** 2 for axis, values in enumerate(centers.T))
    ends = centers[np.argpartition(squares, rank, axis=1)[:, rank]]
    shares = (np.arange(_PROBES)[:, None] * (5**0.5 - 1) / 2 % 1 + 0.5) / 2
    holes = nearest(starts + shares * (ends - starts), centers)[1]
    gap = nearest_gap(centers)
    return max(gap, 2 * float(np.median(holes)) - gap / 2)  # For even centres, that is the gap.
