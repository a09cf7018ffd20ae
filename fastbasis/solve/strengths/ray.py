"""All the fits whose strengths are a common multiple of given ones, from one eigendecomposition."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastbasis import linalg
from fastbasis.solve.strengths.score import Score
from fastbasis.solve.system import Solved, System

REACH = 25.0
"""The eigenvalues keep some digits for multipliers up to e to this power, either way."""

_GRID_STEP = 0.5
_NEARBY = np.array([-0.03, 0.0, 0.03])  # A parabola through these shifts refines the grid's best.
_TIE = 1e-7  # Scores that are this close are equal but for rounding.
_TARGETS_AT_ONCE = 1024  # Their arrays then stay in cache.


class Ray(NamedTuple):
    """A fit in directions that the data and the penalty both hold one by one.

    At a multiplier t, direction i has the precision `data_shares[i] + t * penalty_shares[i]`.
    """

    data_shares: np.ndarray
    penalty_shares: np.ndarray
    penalties: np.ndarray  # What each direction adds to each target's penalty, at t = 1.
    objective: np.ndarray  # Each target's rss + penalty, at t = 1.
    others: np.ndarray | None = None  # The share of each one's prior precision that stays put.

    def variances(self, shifts: np.ndarray) -> np.ndarray:
        """The variance in each direction, with a row for each of these logs of t."""
        return 1 / (self.data_shares + np.exp(shifts)[:, None] * self.penalty_shares)

    def values(self, score: Score, shifts: np.ndarray, *, paired: bool = False) -> np.ndarray:
        """The score, but for a constant: of each shift and each target, or of each pair in turn."""
        variances, multipliers = self.variances(shifts), np.exp(shifts)[:, None]
        gains = (multipliers - 1) * variances
        if score.is_likelihood:
            prior = multipliers
            if self.others is not None:
                prior = self.others + multipliers * (1 - self.others)
            cost = -np.log(variances * prior).sum(axis=1)
        else:
            gains -= multipliers * variances**2
            cost = score.charge((variances * self.data_shares).sum(axis=1))[0]
        if paired:
            change = np.einsum("ki,ik->k", gains, self.penalties)
        else:
            change, cost = linalg.product(gains, self.penalties), cost[:, None]
        squares = np.maximum(self.objective + change, 1e-12 * self.objective)
        return score.misfit(squares) + cost

    def best_shifts(self, score: Score, least: float, most: float) -> np.ndarray:
        """The best log of t for each target, between two bounds."""
        grid = self._grid(least, most)
        shifts = np.empty(len(self.objective))
        for start in range(0, len(shifts), _TARGETS_AT_ONCE):
            own = slice(start, start + _TARGETS_AT_ONCE)
            ray = self._replace(penalties=self.penalties[:, own], objective=self.objective[own])
            best = _vertices(grid, ray.values(score, grid))
            around = [ray.values(score, best + step, paired=True) for step in _NEARBY]
            shifts[own] = best + _vertices(_NEARBY, np.array(around))
        return shifts.clip(grid[0], grid[-1])

    def best_shifts_apart(self, score: Score, most: float) -> np.ndarray:
        """The best log of t from 0 up, for targets that each have their own row of shares."""
        grid, best = np.linspace(0, most, int(most / _GRID_STEP) + 1), np.zeros(len(self.objective))
        for steps in (grid, _NEARBY):
            values = [self.values(score, best + step, paired=True) for step in steps]
            best += _vertices(steps, np.array(values))
        return best.clip(0, most)

    def best_shift(self, score: Score, least: float, most: float) -> tuple[float, float]:
        """The best log of t for all the targets together, and its gain."""
        grid = self._grid(least, most)
        values = self.values(score, np.append(grid, 0.0)).sum(axis=1, keepdims=True)
        grid = (_vertices(grid, values[:-1]) + _NEARBY).clip(grid[0], grid[-1])
        nearby = self.values(score, grid).sum(axis=1, keepdims=True)
        shift = _vertices(grid, nearby) if grid[0] < grid[1] < grid[2] else grid[nearby.argmin(0)]
        return shift.item(), (values[-1] - nearby.min()).item()

    def _grid(self, least: float, most: float) -> np.ndarray:
        """It runs down from the upper bound, so that it is the same from any point on the ray."""
        least = max(least, np.log(max(self.data_shares.max(), 1e-300)) - REACH)
        most -= _GRID_STEP * np.ceil(max(most - REACH, 0) / _GRID_STEP)
        most = max(most, least + 2 * _GRID_STEP)
        return most - _GRID_STEP * np.arange(int((most - least) / _GRID_STEP + 1e-9), -1, -1)


def _vertices(grid: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where each column of values on an even grid is least, by a parabola through three."""
    # In a tie, the stiffest wins.
    is_least = values <= values.min(axis=0) + _TIE
    best = len(grid) - 1 - is_least[::-1].argmax(axis=0)
    middle, columns = best.clip(1, len(grid) - 2), np.arange(values.shape[1])
    before, at, after = (values[middle + step, columns] for step in (-1, 0, 1))
    curvature = before - 2 * at + after
    offset = np.divide(
        before - after, 2 * curvature, out=best - middle + 0.0, where=curvature > _TIE
    )
    return grid[middle] + offset.clip(-1, 1) * (grid[1] - grid[0])


def eigenvectors(symmetric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors. The matrix is overwritten."""
    values, vectors, failed = scipy.linalg.lapack.dsyevd(symmetric, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The eigenvalues of the penalised fit did not converge.")
    return values, vectors


def ray_through(
    system: System, strengths: np.ndarray, solved: Solved, floor: np.ndarray
) -> tuple[Ray, np.ndarray]:
    """The ray through a fit, and its directions as columns. `floor` is added to each rss."""
    whitened = solved.whiten(system.equations.data)
    gram, pulls = linalg.cross(whitened), linalg.product(whitened.T, system.equations.rhs)
    del whitened
    shares, vectors = eigenvectors(gram)
    amounts = linalg.product(vectors.T, pulls)
    directions = solved.colour(vectors)
    # Each share is taken from its own side, since 1 less the other would lose a small one.
    penalty_shares = strengths @ system.stiffness.energies(directions)
    penalties = penalty_shares[:, None] * amounts**2
    objective = system.equations.residual_squares(solved.solution) + penalties.sum(axis=0) + floor
    return Ray(shares.clip(1e-15 * shares[-1], 1), penalty_shares, penalties, objective), directions
