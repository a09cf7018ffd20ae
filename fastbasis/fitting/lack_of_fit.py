"""Whether a spline has knots enough, judged from its coefficients and its residuals in cells.

Two signs show that it has not. Its coefficients tell how far the curve that they follow must lie
from any spline on these knots. And residuals in one cell agree with each other, which reveals
detail that is too fine for the fit to have followed at all.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastbasis.bases.families.spacing import NEARLY_EVEN
from fastbasis.design.misfit import Grid
from fastbasis.kernels.steps.splines import is_even

_TOLERATED_BIAS = 0.2  # Squared, over the variance of the fit. A 95% band then covers 93%.
_LEAST_AGREEMENT = 4.0  # In standard deviations, for one target.
_LEAST_PEAK = 40.0  # A cell's squared mean residual over its variance, beyond what chance gives.
_EXACT = 1e-7  # A fit to targets that have no noise is close enough at this share of their spread.


class Verdict(NamedTuple):
    """How many times to halve the intervals along each axis of a grid."""

    doublings: np.ndarray
    is_sure: bool  # Otherwise only a fit on the finer knots can tell if they help.


def judge(grid: Grid, sums: np.ndarray, coef: np.ndarray, spread: np.ndarray) -> Verdict:
    """From a grid's sums, the block's coefficients (K, *grid.sizes) and each target's spread."""
    axes = [axis for axis, depth in enumerate(grid.depths) if depth]
    masses, scores, squares = sums
    cells = tuple(range(1, scores.ndim))
    weight = masses[0].sum()
    noise = np.maximum(squares.sum(axis=cells) / weight, 1e-300)  # The variance at weight 1.
    levels = list(_levels(grid, axes, masses[:1], scores, squares, noise))
    found = max(levels, key=lambda level: level.strength)
    occupied = levels[-1].masses[0]
    along = tuple(axis for axis, line in enumerate(grid.lines) if line)
    # Each level of a label is held to its own variance, which has a share for each function.
    variances = np.outer(noise, np.maximum(np.count_nonzero(occupied, axis=along), 1))
    doublings, explained = np.zeros(len(grid.depths), np.intp), 0.0
    for axis in axes:
        biases = _bias(grid, axis, coef, occupied).sum(axis=tuple(own + 1 for own in along))
        biases = biases.reshape(variances.shape)
        mean_bias = biases.sum(axis=1) / weight
        is_exact = (mean_bias > 0.1 * noise) & (mean_bias < (_EXACT * spread) ** 2)
        ratio = (biases / variances)[~is_exact].max(initial=0) / _TOLERATED_BIAS
        if ratio > 1 and (line := grid.lines[axis]):
            doublings[axis] = math.ceil(math.log2(ratio) / (2 * line.degree + 2))
        explained += biases[found.target].sum()
    # That bias repeats in each interval, so it shows in the quarters of the intervals.
    is_explained = found.excess < 10 * explained or (doublings.any() and max(found.depths) <= 2)
    if found.strength > 1 and not is_explained:
        doublings[axes] = found.depths if any(found.depths) else 1
        return Verdict(doublings, is_sure=False)
    return Verdict(doublings, is_sure=True)


def _bias(grid: Grid, axis: int, coef: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """For each target, Σw·(curve − spline)² around each inner knot along one axis.

    On even knots, the spline of degree p that is nearest to a smooth curve misses it by about
    √2 / (2π)ᵖ⁺¹ times the (p + 1)th difference of its coefficients.
    """
    own = grid.lines[axis]
    if own is None or not is_even(own.knots, NEARLY_EVEN) or own.n_intervals < 2:
        return np.zeros((len(coef), *masses.shape))
    for index, line in enumerate(grid.lines):
        if line:  # Along the other lines, take the function that peaks in each interval.
            middle = slice(line.degree // 2, line.degree // 2 + line.n_intervals)
            coef = coef.take(line.columns if index == axis else line.columns[middle], index + 1)
    order = own.degree + 1
    before = (slice(None),) * axis
    around = np.minimum(masses[*before, :-1], masses[*before, 1:])
    return 2 * around * (np.diff(coef, order, axis + 1) / (2 * np.pi) ** order) ** 2


class _Level(NamedTuple):
    """The evidence of misfit in cells of one size, for the target that has the most."""

    depths: tuple[int, ...]
    strength: float  # Over 1 is more than chance.
    target: int
    excess: float  # The sum of squares that a mean for each cell would remove, beyond chance.
    masses: np.ndarray


def _levels(
    grid: Grid,
    axes: Sequence[int],
    masses: np.ndarray,
    scores: np.ndarray,
    squares: np.ndarray,
    noise: np.ndarray,
) -> Iterator[_Level]:
    """From the smallest cells to whole intervals.

    Agreement is the sum of the products of the smallest cells' residuals within each larger cell.
    Its variance comes from the residuals too, so uneven noise, outliers and repeated rows do not
    pass for misfit. A peak in one cell is tested apart, as it may have no neighbour to agree with.
    """
    n_targets = len(scores)
    units = np.sqrt(noise * masses.max()).reshape(-1, *[1] * (scores.ndim - 1))
    scores = scores / units  # So that fourth powers cannot overflow.
    own = scores**2
    finest = np.stack([np.broadcast_to(masses, own.shape), scores, squares / units**2, own, own**2])
    least_agreement = math.sqrt(_LEAST_AGREEMENT**2 + 4 * math.log(n_targets))
    least_peak, largest = _LEAST_PEAK + 2 * math.log(own.size), masses.max()
    tables = {tuple(grid.depths[axis] for axis in axes): finest}
    for depths in itertools.product(*(range(grid.depths[axis], -1, -1) for axis in axes)):
        table = tables[depths]
        for index, axis in enumerate(axes):
            coarser = (*depths[:index], depths[index] - 1, *depths[index + 1 :])
            if depths[index] and coarser not in tables:
                before = (slice(None),) * (axis + 2)
                tables[coarser] = table[*before, ::2] + table[*before, 1::2]
        mass, score, square, second, fourth = table.reshape(5, n_targets, -1)
        mass = np.maximum(mass / largest, 1e-100)
        score = score**2
        excess = ((score - second) / mass).sum(axis=1)
        variance = 2 * ((second**2 - fourth) / mass**2).sum(axis=1)
        peak = (score / np.maximum(square, mass)).max(axis=1) / least_peak
        agreement = excess / np.sqrt(np.maximum(variance, 1e-100)) / least_agreement
        # Agreement tells the scale of the detail better, so it goes first.
        strength = np.where(agreement > 1, 1 + agreement, 2 * peak / (1 + peak))
        target = int(strength.argmax())
        removed = ((score[target] - square[target]) / mass[target]).sum() * noise[target]
        yield _Level(depths, strength[target], target, removed, table[0])
