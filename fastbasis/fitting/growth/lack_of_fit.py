"""Whether a spline has knots enough, judged from its coefficients and its residuals in cells.

Two signs show that it has not. Its coefficients tell how far the curve that they follow must lie
from any spline on these knots. And residuals in one cell agree with each other, which reveals
detail that is too fine for the fit to have followed at all.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbasis.bases.families.knots import KnotVector
from fastbasis.design.misfit import CellGrid

_TOLERATED_BIAS = 0.2  # Squared, over the variance of the fit. A 95% band then covers 93%.
_LEAST_AGREEMENT = 4.0  # In standard deviations, for one target.
_LEAST_PEAK = 40.0  # A cell's squared mean residual over its variance, beyond what chance gives.
_ENOUGH_GAIN = 0.7  # Coarser knots will do if they gain this share of what finer ones could.
_STRONG = 3.0  # The excess for each cell, in variances of the noise.
_ABRUPT = 0.15  # A wave keeps less of its excess in pairs of cells if it is under 2.7 cells long.
_EXACT = 1e-7  # A fit to targets that have no noise is close enough at this share of their spread.


class Evidence(enum.IntEnum):
    """How well founded a call for finer knots is."""

    WEAK = 0  # Only a fit on them can tell if they help.
    STRONG = 1  # The same, but the misfit is large beside the noise.
    SURE = 2  # The coefficients call for them.


class Verdict(NamedTuple):
    """How many times to halve the intervals along each axis of a grid."""

    doublings: np.ndarray
    evidence: Evidence


def judge(grid: CellGrid, sums: np.ndarray, coef: np.ndarray, spread: np.ndarray) -> Verdict:
    """Judge by a grid's sums, its coefficients (K, *grid.sizes) and the targets' spread."""
    axes = [axis for axis, depth in enumerate(grid.depths) if depth]
    weight = sums[0, 0].sum()
    noise = sums[2].reshape(len(coef), -1).sum(axis=1) / weight + 1e-300  # Variances at weight 1.
    found = _misfit(grid, axes, sums, noise)
    parts = [
        size
        for cells, depth in zip(grid.shape, grid.depths, strict=True)
        for size in (cells >> depth, 1 << depth)
    ]
    occupied = sums[0, 0].reshape(parts).sum(axis=tuple(range(1, len(parts), 2)))
    along = tuple(axis for axis, line in enumerate(grid.lines) if line)
    # Each level of a label is held to its own variance, which has a share for each function.
    variances = np.outer(noise, np.maximum(np.count_nonzero(occupied, axis=along), 1))
    doublings, explained = np.zeros(len(grid.depths), np.intp), 0.0
    for axis, line in enumerate(grid.lines):
        if not (line and axis in axes):
            continue
        biases = _bias(grid, axis, line, coef, occupied)
        biases = biases.sum(axis=tuple(own + 1 for own in along)).reshape(variances.shape)
        mean_bias = biases.sum(axis=1) / weight
        is_exact = (mean_bias > 0.1 * noise) & (mean_bias < (_EXACT * spread) ** 2)
        ratio = (biases / variances)[~is_exact].max(initial=0) / _TOLERATED_BIAS
        if ratio > 1:
            doublings[axis] = math.ceil(math.log2(ratio) / (2 * line.degree + 2))
        explained += biases[found.target].sum() if found else 0.0
    # That bias repeats in each interval, so it shows in the quarters of the intervals.
    if not found or found.excess < 10 * explained or (doublings.any() and max(found.depths) <= 2):
        return Verdict(doublings, Evidence.SURE)
    doublings[axes] = found.depths if any(found.depths) else 1
    return Verdict(doublings, Evidence.STRONG if found.is_strong else Evidence.WEAK)


def _bias(
    grid: CellGrid, axis: int, own: KnotVector, coef: np.ndarray, masses: np.ndarray
) -> np.ndarray:
    """For each target, Σw·(curve − spline)² around each inner knot along one axis."""
    for index, line in enumerate(grid.lines):
        if line and index != axis:  # Take the function that peaks in each interval.
            coef = coef.take(line.columns[line.degree // 2 :][: line.n_intervals], index + 1)
    masses = masses.swapaxes(axis, -1)
    errors = own.squared_errors(coef.swapaxes(axis + 1, -1))
    return (np.minimum(masses[..., :-1], masses[..., 1:]) * errors).swapaxes(axis + 1, -1)


class _Misfit(NamedTuple):
    """Misfit that is more than chance, in the target that has the clearest."""

    depths: tuple[int, ...]  # Those of the largest cells that show most of it.
    target: int
    excess: float  # The sum of squares that a mean for each cell would remove, beyond chance.
    is_strong: bool


def _levels(grid: CellGrid, axes: Sequence[int], finest: np.ndarray) -> dict[tuple[int, ...], Any]:
    """Sums in cells of each size, by the depth along each axis. The last are whole intervals."""
    tables = {tuple(grid.depths[axis] for axis in axes): finest}
    for depths in itertools.product(*(range(grid.depths[axis], -1, -1) for axis in axes)):
        for index, axis in enumerate(axes):
            coarser = (*depths[:index], depths[index] - 1, *depths[index + 1 :])
            if depths[index] and coarser not in tables:
                before = (slice(None),) * (axis + 2)
                tables[coarser] = tables[depths][*before, ::2] + tables[depths][*before, 1::2]
    return tables


def _misfit(
    grid: CellGrid, axes: Sequence[int], sums: np.ndarray, noise: np.ndarray
) -> _Misfit | None:
    """Test the residuals in cells of each size.

    Agreement is the sum of the products of the smallest cells' residuals within each larger cell.
    Its variance comes from the residuals too, so uneven noise, outliers and repeated rows do not
    pass for misfit. A peak in one cell is tested apart, as it may have no neighbour to agree with.
    """
    n_targets, largest = len(noise), sums[0].max()
    units = np.sqrt(noise * largest).reshape(-1, *[1] * len(grid.depths))
    scores = sums[1] / units  # In these units, fourth powers cannot overflow.
    own = scores * scores
    finest = np.stack([sums[0] / largest + 1e-100, scores, sums[2] / units**2, own, own * own])
    levels = _levels(grid, axes, finest)
    tables = [table.reshape(5, n_targets, -1) for table in levels.values()]
    starts = np.cumsum([0, *(table.shape[2] for table in tables[:-1])])
    mass, score, square, second, fourth = np.concatenate(tables, axis=2)
    score *= score

    def by_level(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, starts, axis=1)

    variance = 2 * by_level((second * second - fourth) / (mass * mass))
    agreement = by_level((score - second) / mass) / np.sqrt(np.maximum(variance, 1e-100))
    peaks = np.maximum.reduceat(score / np.maximum(square, mass), starts, axis=1)
    agrees = agreement.max() > math.sqrt(_LEAST_AGREEMENT**2 + 4 * math.log(n_targets))
    if not (agrees or peaks.max() > _LEAST_PEAK + 2 * math.log(own.size)):
        return None
    evidence = agreement if agrees else peaks
    target = int(evidence.max(axis=1).argmax())
    clearest, depths = int(evidence[target].argmax()), list(levels)
    excess = np.maximum(by_level((score - square) / mass)[target], 1e-9)
    # A smoother that has a function for each cell would remove about this much of the excess.
    n_cells = by_level(mass > 1e-50)[target]
    gains = excess**2 / (excess + n_cells)
    is_enough = (gains >= _ENOUGH_GAIN * gains.max()) & np.less_equal(depths, depths[clearest]).all(
        1
    )
    chosen = min(itertools.compress(depths, is_enough), key=sum, default=depths[clearest])
    place, table = depths.index(chosen), levels[chosen][:3, target]
    # A wave of two cells shows in them, but a spline needs more knots than that to follow it.
    is_abrupt = (_excess_in_pairs(table, axis + 1) < _ABRUPT * excess[place] for axis in axes)
    chosen = tuple(depth + int(more) for depth, more in zip(chosen, is_abrupt, strict=True))
    is_strong = excess[place] > _STRONG * n_cells[place]
    return _Misfit(chosen, target, excess[clearest] * noise[target], is_strong)


def _excess_in_pairs(table: np.ndarray, axis: int) -> float:
    """The excess in cells that are twice as long along one axis."""
    mass, score, square = np.add.reduceat(table, np.arange(0, table.shape[axis], 2), axis)
    return float(((score * score - square) / mass).sum())
