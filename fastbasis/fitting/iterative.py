"""Correct the solution of rough sums by passes over the rows, at N·M operations each.

The rough factor R is nearly the true one, so its posterior is a good preconditioner, and gives the
error bars too. Each pass gives the exact gradient Φᵀw(y − Φc), and so the fit is the exact one.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.dataset import Advance, Dataset
from fastbasis.design.rows import Rows
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates, Solver
from fastbasis.gram.factor import Triangle
from fastbasis.gram.state import State
from fastbasis.solve.penalties import Penalty
from fastbasis.sources import Chunk

EXACT = 3e-9
"""The error in the fitted values, beside the spread of the targets, that counts as none."""

WITHIN_NOISE = 0.01
"""The same in standard errors. It is enough where the strengths are estimates themselves."""

_FLOOR = 1e-14  # The least diagonal of R, as a share of its column. The rank's cutoff is above it.
_MOST_CHOICES = 6
_SETTLED = 0.05  # The strengths stand once the sketch adds less than this share to the noise.


class Residuals(NamedTuple):
    """What a pass found at some working coefficients, which are for the shifted targets."""

    coef: np.ndarray
    gradient: np.ndarray  # Φᵀw(y − Φ·coef)
    rss: np.ndarray

    def anchored(self, sums: Triangle) -> Triangle | None:
        """Sums with the same R whose rss has the true value and gradient here.

        None if R has lost a direction that the true rows have.
        """
        upper, floor = sums.upper.copy("F"), _FLOOR * linalg.column_norms(sums.upper) + 1e-280
        np.fill_diagonal(upper, np.where(abs(upper.diagonal()) < floor, floor, upper.diagonal()))
        step = linalg.solve_upper(upper, self.gradient[sums.order], transposed=True)
        gain = linalg.column_norms(step) ** 2
        if not (gain <= 100 * self.rss).all():
            return None
        rhs = linalg.product(sums.upper, self.coef[sums.order]) + step
        return sums._replace(rhs=rhs, leftover=np.maximum(self.rss - gain, 0.0))


class Correction:
    """The passes for one rough state. `n_sketched` counts its rows, if it is a sketch."""

    def __init__(
        self, state: State, data: Dataset, intercept: bool, n_sketched: float = math.inf
    ) -> None:
        self._state, self._data, self._intercept = state, data, intercept
        self._n_sketched, self._shift = n_sketched, state.training.scaling.target_shift
        self._moments = np.zeros((3, len(self._shift)))  # Each pass gives Σw, Σw·y and Σw·y².

    def corrected(self, estimates: Estimates, penalty: Penalty, rate: float) -> Estimates | None:
        """The exact fit, from that of the rough sums. None if the passes do not converge.

        `rate` is about the share of the error that each pass should leave.
        """
        is_chosen = isinstance(penalty.strengths, str)
        for _ in range(_MOST_CHOICES):
            residuals = self._pass(self._coef(estimates))
            # A sketch overstates the variances by a known factor, which this takes out.
            dof = np.mean(estimates.posterior.dof_shares.sum(axis=0))
            sums = residuals.anchored(
                self._state.triangle.weighted(1 / (1 - dof / self._n_sketched))
            )
            if sums is None:
                return None
            solver = Solver(replace(self._state, sums=sums), intercept=self._intercept)
            estimates = solver.solve(penalty)
            move = linalg.product(sums.upper, (self._coef(estimates) - residuals.coef)[sums.order])
            noise = estimates.rss / self._state.training.n_rows
            is_settled = linalg.column_norms(move) ** 2 * rate**2 <= _SETTLED * len(move) * noise
            if not is_chosen or (is_settled | self._is_negligible(move)).all():
                within = WITHIN_NOISE * np.sqrt(noise) * (is_chosen and self._n_sketched < math.inf)
                return self._iterated(estimates, sums, rate, within)
        return None

    def _iterated(
        self, estimates: Estimates, sums: Triangle, rate: float, within: np.ndarray
    ) -> Estimates | None:
        """Anderson's acceleration, in the coordinates that the posterior makes white.

        It converges as conjugate gradients do, and every residual is a true one.
        """
        posterior, start = estimates.posterior, self._coef(estimates)
        variances = getattr(posterior, "variances", None)
        root, deviations = posterior.working_root, 1.0 if variances is None else np.sqrt(variances)
        tolerance = np.maximum(within, EXACT * np.sqrt(self._total_squares))
        point = np.zeros((root.shape[1], start.shape[1]))
        points, steps, length = [], [], np.inf
        for _ in range(3 + math.ceil(math.log(EXACT) / math.log(min(0.7, 1.5 * rate)))):
            residuals = self._pass(start + linalg.product(root, deviations * point))
            misfit = sums.rhs - linalg.product(sums.upper, residuals.coef[sums.order])
            rough = linalg.product(sums.upper.T, misfit)[np.argsort(sums.order)]
            points.append(point)
            steps.append(deviations * linalg.product(root.T, residuals.gradient - rough) - point)
            observed = np.maximum(rate, linalg.column_norms(steps[-1]) / length).clip(max=1)
            point, step = _least_step(np.array(points), np.array(steps))
            point, length = point + step, np.maximum(linalg.column_norms(step), 1e-300)
            if (1.3 * observed * length <= np.maximum(tolerance, self._rounding(residuals))).all():
                return self._moved(estimates, deviations * point, residuals, sums)
        return None

    def _moved(
        self, estimates: Estimates, change: np.ndarray, last: Residuals, sums: Triangle
    ) -> Estimates:
        working = estimates.working + linalg.product(estimates.posterior.working_root, change)
        user = estimates.user + linalg.product(estimates.posterior.user_root, change)
        step = working - last.coef
        step[0] -= self._shift
        rss = last.rss + np.einsum("ij,ij->j", step, sums.times(step) - 2 * last.gradient)
        total = self._total_squares
        return replace(estimates, working=working, user=user, rss=rss.clip(0), total_squares=total)

    def _coef(self, estimates: Estimates) -> np.ndarray:
        return estimates.working - np.eye(len(estimates.working), 1) * self._shift

    def _is_negligible(self, move: np.ndarray) -> np.ndarray:
        return linalg.column_norms(move) <= EXACT * np.sqrt(self._total_squares)

    def _rounding(self, residuals: Residuals) -> np.ndarray:
        """What evaluating the fit loses, where large coefficients cancel. No pass can do better."""
        sums = self._state.triangle
        terms = linalg.column_norms(sums.upper)[:, None] * residuals.coef[sums.order]
        return np.finfo(float).eps * linalg.column_norms(terms)

    def _pass(self, coef: np.ndarray) -> Residuals:
        training = self._state.training
        total = self._data.total(training, functools.partial(_products, training, coef))
        self._moments = total[-3:]
        return Residuals(coef, total[: len(coef)], total[len(coef) : -3].diagonal())

    @property
    def _total_squares(self) -> np.ndarray:
        weight, total, squares = self._moments
        if self._intercept:
            return np.maximum(squares - total**2 / weight, 0.0)
        return squares + self._shift * (2 * total + self._shift * weight)


def _products(training: Training, coef: np.ndarray, chunk: Chunk, advance: Advance) -> np.ndarray:
    """The products of [Φ, r] with w·r, for the residuals r. Then come Σw, Σw·y and Σw·y²."""
    rows = training.rows_of(chunk, advance)
    design = training.design(rows.weighted)
    moments = design.only(np.zeros(1, np.intp)).gram(Rows(rows.blocks, rows.weighted))
    weight = np.full(design.n_targets, moments[0, 0])
    products = replace(design, reference=coef).rmatvec(rows)
    return np.vstack([products, weight, moments[0, 1:], moments.diagonal()[1:]])


def _least_step(points: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each target, the mixture of the points so far whose step is shortest, and that step."""
    point, step = points[-1].copy(), steps[-1].copy()
    for target in range(points.shape[2]):
        moves, changes = ((own[:-1, :, target] - own[-1, :, target]).T for own in (points, steps))
        scales = np.maximum(linalg.column_norms(changes), 1e-300)
        amounts = np.linalg.lstsq(changes / scales, -step[:, target], rcond=1e-10)[0] / scales
        point[:, target] += moves @ amounts
        step[:, target] += changes @ amounts
    return point, step
