"""What the strengths minimise, on the scale of a deviance, as a function of their logarithms.

Each target has its own noise level, which is profiled out, and the targets' criteria are added.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod

import numpy as np
import scipy.linalg

from fastbasis import linalg
from fastbasis.solve.system import System

_SEARCH_LIMIT = 1e11  # Cholesky is good enough to steer by up to this condition number.
_NUDGE = 0.01  # Of a log strength, for a Hessian by differences.


class Criterion(ABC):
    """`spectrum @ strengths` are the non-zero eigenvalues of the penalty."""

    def __init__(self, system: System, spectrum: np.ndarray, n_rows: float) -> None:
        equations = system.equations
        self.system = system
        self.spectrum = spectrum
        self.n_rows = n_rows
        self.n_variables, self.n_targets = equations.data.shape[1], equations.rhs.shape[1]
        self.n_unpenalised = self.n_variables - len(spectrum)
        self.totals = equations.leftover + linalg.column_norms(equations.rhs) ** 2
        self.floor = 1e-30 * self.totals + 1e-300  # Exact targets leave only rounding.
        self.starts = np.searchsorted(system.owners, np.arange(spectrum.shape[1]))

    @abstractmethod
    def along(self, ray: Ray, shifts: np.ndarray) -> np.ndarray:
        """Numbers in the order of the values at these amounts added to all the logs."""

    @abstractmethod
    def value(self, point: Point) -> float: ...

    @abstractmethod
    def gradient(self, point: Point) -> np.ndarray: ...

    def hessian(self, point: Point) -> np.ndarray:
        nearby = [Point(self, point.logs + _NUDGE * unit) for unit in np.eye(len(point.logs))]
        gradients = np.array([self.gradient(other) for other in nearby])
        return (gradients - self.gradient(point)) / _NUDGE


class Ray:
    """All the fits with strengths in proportion to some given ones, from one eigendecomposition."""

    def __init__(self, criterion: Criterion, logs: np.ndarray) -> None:
        system = criterion.system
        self._totals = criterion.totals
        whitened = system.solve(np.exp(logs), _SEARCH_LIMIT).whiten(system.equations.data)
        shares, vectors = scipy.linalg.eigh(
            linalg.cross(whitened), driver="evd", overwrite_a=True, check_finite=False
        )
        self.data_shares = shares.clip(0, 1)  # Of the precision in each direction.
        self.data_shares[len(shares) - criterion.n_unpenalised :] = 1.0
        pulls = linalg.product(whitened.T, system.equations.rhs)
        self._energies = linalg.product(vectors.T, pulls) ** 2

    def variances(self, shifts: np.ndarray) -> np.ndarray:
        """In each direction, with a row for each shift."""
        return 1 / (self.data_shares + np.outer(np.exp(shifts), 1 - self.data_shares))

    def unexplained(self, gains: np.ndarray) -> np.ndarray:
        """The targets' sums of squares, less each direction's part times its gain."""
        explained = linalg.product(gains, self._energies)
        return np.maximum(self._totals - explained, 1e-14 * self._totals + 1e-300)

    def is_exact_at(self, shift: float) -> bool:
        """Whether enough digits are left there, after the squaring and the subtraction."""
        misfit = self.unexplained(self.variances(np.array([shift])))
        return abs(shift) < 18 and bool((misfit > 1e-7 * self._totals).all())


class Point:
    """The fit at some log strengths. E is the penalty's rows, and R the penalised factor."""

    def __init__(self, criterion: Criterion, logs: np.ndarray) -> None:
        system, strengths = criterion.system, np.exp(logs)
        self.logs = logs
        self._starts = criterion.starts
        self.solved = system.solve(strengths, _SEARCH_LIMIT)
        self.rss = system.equations.residual_squares(self.solved.solution) + criterion.floor
        self._rows = system.penalty_rows(strengths)
        self._bends = linalg.product(self._rows, self.solved.solution)
        self.penalties = self._by_strength(self._bends**2)  # For each target.
        self.objective = self.rss + self.penalties.sum(axis=0)

    def _by_strength(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self._starts)

    @functools.cached_property
    def _whitened(self) -> np.ndarray:
        """E·R⁻¹."""
        return self.solved.divide(self._rows)

    @functools.cached_property
    def taken(self) -> np.ndarray:
        """The degrees of freedom that each penalty takes."""
        return self._by_strength(np.einsum("ij,ij->i", self._whitened, self._whitened))

    @functools.cached_property
    def overlaps(self) -> np.ndarray:
        """tr(H⁻¹·Sₖ·H⁻¹·Sₗ), for the penalised Gram matrix H and each pair of penalties."""
        return self._by_strength(self._by_strength(linalg.cross(self._whitened.T) ** 2).T)

    @functools.cached_property
    def pulls(self) -> np.ndarray:
        """aᵀ·Sₖ·H⁻¹·Sₗ·a, for each pair of penalties and each target's solution a."""
        cuts = self._starts[1:]
        parts = zip(np.split(self._whitened, cuts), np.split(self._bends, cuts), strict=True)
        pulls = np.array([linalg.product(rows.T, bends) for rows, bends in parts])
        return np.einsum("kat,lat->klt", pulls, pulls)


class RestrictedLikelihood(Criterion):
    """(N − unpenalised)·log(rss + penalty) + log det H − log det S."""

    @property
    def _n_contrasts(self) -> float:
        return self.n_rows - self.n_unpenalised

    def along(self, ray: Ray, shifts: np.ndarray) -> np.ndarray:
        variances = ray.variances(shifts)
        misfit = np.log(ray.unexplained(variances)).mean(axis=1)
        volume = -np.log(variances).sum(axis=1) - len(self.spectrum) * shifts
        return self._n_contrasts * misfit + volume

    def value(self, point: Point) -> float:
        misfit = np.log(point.objective).sum()
        volume = 2 * np.log(abs(point.solved.upper.diagonal())).sum()
        volume -= np.log(self.spectrum @ np.exp(point.logs)).sum()
        return self._n_contrasts * misfit + self.n_targets * volume

    def _prior_shares(self, point: Point) -> np.ndarray:
        parts = self.spectrum * np.exp(point.logs)
        return parts / parts.sum(axis=1, keepdims=True)

    def gradient(self, point: Point) -> np.ndarray:
        misfit = (point.penalties / point.objective).sum(axis=1)
        volume = point.taken - self._prior_shares(point).sum(axis=0)
        return self._n_contrasts * misfit + self.n_targets * volume

    def hessian(self, point: Point) -> np.ndarray:
        prior = self._prior_shares(point)
        shares = point.penalties / point.objective
        misfit = 2 * (point.pulls / point.objective).sum(axis=2) + shares @ shares.T
        volume = point.overlaps - prior.T @ prior
        return np.diag(self.gradient(point)) - self._n_contrasts * misfit - self.n_targets * volume


class GeneralisedCrossValidation(Criterion):
    """N·log(rss / (N − dof)²)."""

    def along(self, ray: Ray, shifts: np.ndarray) -> np.ndarray:
        variances = ray.variances(shifts)
        dof = variances * ray.data_shares
        misfit = np.log(ray.unexplained(variances * (2 - dof))).mean(axis=1)
        return misfit - 2 * np.log(np.maximum(self.n_rows - dof.sum(axis=1), 1e-2))

    def _spare_rows(self, point: Point) -> float:
        return max(self.n_rows - self.n_variables + point.taken.sum(), 1e-6)

    def value(self, point: Point) -> float:
        return self.n_rows * np.log(point.rss / self._spare_rows(point) ** 2).sum()

    def gradient(self, point: Point) -> np.ndarray:
        misfit = (point.pulls.sum(axis=1) / point.rss).sum(axis=1)
        freed = (point.taken - point.overlaps.sum(axis=1)) / self._spare_rows(point)
        return 2 * self.n_rows * (misfit - self.n_targets * freed)


CRITERIA: dict[str, type[Criterion]] = {
    "auto": RestrictedLikelihood,
    "gcv": GeneralisedCrossValidation,
}
