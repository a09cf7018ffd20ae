"""The directions that neither the data nor the penalty fixes, and what settles them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.sparse import csr_array

from fastbasis import linalg
from fastbasis.sparse.system import Fit

_N_PROBES = 2
_SAME = 1e-6  # Null directions are known to this share of their size, or better.


class Gauge(NamedTuple):
    """The map u → u − directions @ amounts.T @ u, which changes no fitted value."""

    directions: np.ndarray
    amounts: np.ndarray

    @classmethod
    def none(cls, size: int) -> Gauge:
        return cls(*np.empty((2, size, 0)))

    @classmethod
    def least(cls, matrix: csr_array, directions: np.ndarray) -> Gauge:
        """The move along some directions to the least ‖matrix @ u‖."""
        directions = directions[:, directions.any(axis=0)]
        if not directions.size:
            return cls.none(len(directions))
        left, values, right = scipy.linalg.svd(matrix @ directions, full_matrices=False)
        kept = values > _SAME * values[0]
        directions = linalg.product(directions, right[kept].T / values[kept])
        return cls(directions, matrix.T @ left[:, kept])

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if not self.directions.size:
            return values
        return values - linalg.product(self.directions, linalg.product(self.amounts.T, values))

    def transposed(self) -> Gauge:
        return Gauge(self.amounts, self.directions)

    def then(self, other: Gauge) -> Gauge:
        """This map, followed by another."""
        amounts = np.hstack([self.amounts, self.transposed()(other.amounts)])
        return Gauge(np.hstack([self.directions, other.directions]), amounts)


class NullSpace(NamedTuple):
    """It has a vector for each pinned variable, in which that one is 1 and the other such are 0.

    There can be very many, as with empty cells, so it is known only by its products.
    """

    pinned: np.ndarray
    springs: np.ndarray
    units: np.ndarray  # For each variable, the value at which its function is about 1.

    def times(self, fit: Fit, amounts: np.ndarray) -> np.ndarray:
        forces = np.zeros((len(self.units), amounts.shape[1]))
        forces[self.pinned] = (self.springs * self.units[self.pinned])[:, None] * amounts
        return fit.factor.solve(forces)

    def transposed_times(self, fit: Fit, vectors: np.ndarray) -> np.ndarray:
        scales = self.springs * self.units[self.pinned]
        return scales[:, None] * fit.factor.solve(vectors)[self.pinned]

    def split(
        self, fit: Fit, conditions: np.ndarray, overlaps: np.ndarray
    ) -> tuple[Gauge, np.ndarray]:
        """The move that meets as many conditions as it can, and those left to constrain the fit.

        The conditions are orthonormal columns, and so are those that are left. It moves along the
        `overlaps`, which are harmless null directions, wherever those will do.
        """
        reach = linalg.product(conditions.T, overlaps) if conditions.size else overlaps[:0]
        last, conditions = _meeting(conditions, reach, functools.partial(linalg.product, overlaps))
        reach = self.transposed_times(fit, conditions).T
        first, conditions = _meeting(conditions, reach, functools.partial(self.times, fit))
        return first.then(last), conditions

    def probes(self, fit: Fit, gauge: Gauge, n_rows: float) -> np.ndarray:
        """Random mixes of what the gauge leaves open, scaled so that rounding stays below 1.

        A row of functions is undetermined if any null direction moves it, and then these do too.
        """
        if len(self.pinned) <= gauge.directions.shape[1]:
            return np.empty((len(self.units), 0))
        rng = np.random.default_rng(0)
        shape = len(self.pinned), _N_PROBES
        mixes = gauge(self.times(fit, rng.uniform(1, 2, shape) * rng.choice([-1, 1], shape)))
        mixes[abs(mixes) < _SAME / 100 * self.units[:, None]] = 0.0
        sums = fit.system.sums
        rounding = np.sqrt(abs(sums.squares(mixes)) * n_rows / fit.system.usage.max())
        return mixes / np.clip(10 * rounding, _SAME, 1e3 * _SAME)

    def least_norm(
        self, fit: Fit, solution: np.ndarray, gauge: Gauge, to_coef: csr_array
    ) -> np.ndarray:
        """The solution with the least ‖coef‖ among those that the gauge allows."""
        from scipy.sparse.linalg import LinearOperator, lsqr

        solution = gauge(solution)
        is_used = fit.system.usage + fit.system.stiffness.sum(axis=0) > 0
        used = NullSpace(self.pinned[own := is_used[self.pinned]], self.springs[own], self.units)
        if len(used.pinned) <= gauge.directions.shape[1]:  # A function with no rows is 0 already.
            return solution

        def move(amounts: np.ndarray) -> np.ndarray:
            return gauge(used.times(fit, amounts.reshape(-1, 1)))

        def pull(coef: np.ndarray) -> np.ndarray:
            return used.transposed_times(fit, gauge.transposed()(to_coef.T @ coef.reshape(-1, 1)))

        shape = to_coef.shape[0], len(used.pinned)
        moves = LinearOperator(shape, lambda amounts: to_coef @ move(amounts), pull, dtype=float)
        for own in solution.T:
            target = to_coef @ own
            amounts, *_ = lsqr(moves, target, atol=1e-11, btol=1e-11, conlim=1e6, iter_lim=200)
            own -= move(amounts)[:, 0]
        return solution


def _meeting(
    conditions: np.ndarray, reach: np.ndarray, mix: Callable[[np.ndarray], np.ndarray]
) -> tuple[Gauge, np.ndarray]:
    """`reach` is what some directions do to the conditions, and `mix` combines those directions."""
    if not reach.size:
        return Gauge.none(len(conditions)), conditions
    left, values, right = scipy.linalg.svd(reach, full_matrices=reach.shape[0] > reach.shape[1])
    count = np.count_nonzero(values > _SAME * max(values[0], 1.0))
    if not count:
        return Gauge.none(len(conditions)), conditions
    mixed = linalg.product(conditions, left)
    return Gauge(mix(right[:count].T / values[:count]), mixed[:, :count].copy()), mixed[:, count:]


def pins_for(directions: np.ndarray, usage: np.ndarray) -> np.ndarray:
    """A variable for each independent null direction. Those that are used most serve best."""
    if not directions.size:
        return np.empty(0, np.intp)
    rows, pinned = directions * np.sqrt(usage)[:, None], []
    least = _SAME * abs(rows).max()
    for index in range(rows.shape[1]):  # Gaussian elimination.
        column, later = rows[:, index], rows[:, index + 1 :]
        if abs(column[row := abs(column).argmax()]) > least:
            later -= np.outer(column, later[row] / column[row])
            pinned.append(row)
    return np.array(pinned, np.intp)
