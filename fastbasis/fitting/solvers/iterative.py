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
from fastbasis.gram.state import State
from fastbasis.gram.triangle import Triangle
from fastbasis.linalg import column_squares
from fastbasis.solve.penalties import Penalty
from fastbasis.sources import Chunk

EXACT = 3e-9
"""The error in the fitted values, beside the spread of the targets, that counts as none."""

WITHIN_NOISE = 0.01
"""The same in standard errors. It is enough where the strengths are estimates themselves."""

_DAMPING = 1e-11  # A ridge of this share of each column keeps unpenalised steps finite.
_ADDED_NOISE = 0.05  # The most that a sketch may add to the noise that the strengths are chosen on.
_VARIANCE_BIAS = 0.02  # The most by which a wrong guess of the dof may change the variances.
_MOST_PLAIN_STEPS = 4
_MOST_PASSES = 25


class Residuals(NamedTuple):
    """What a pass found at some working coefficients, which are for the shifted targets."""

    coef: np.ndarray
    gradient: np.ndarray  # Φᵀw(y − Φ·coef)
    rss: np.ndarray


class Correction:
    """The passes for one rough state. `n_sketched` counts its rows, if it is a sketch."""

    def __init__(
        self, state: State, data: Dataset, intercept: bool, n_sketched: float = math.inf
    ) -> None:
        self._state, self._data, self._intercept = state, data, intercept
        self._n_sketched, self._shift = n_sketched, state.training.scaling.target_shift
        self._rough = rough = state.triangle
        self._norms = rough.function_norms
        self._damped = rough.with_rows(np.diag(_DAMPING * self._norms + 1e-150).T, 0 * rough.rhs)
        self._history: list[Residuals] = []

    def corrected(self, penalty: Penalty) -> Estimates | None:
        """The exact fit, or None if the passes do not converge."""
        is_chosen, dof = isinstance(penalty.strengths, str), float(len(self._norms))
        self._approach(n_steps=_MOST_PLAIN_STEPS if is_chosen else 0)
        is_settled, length = False, np.inf
        while len(self._history) < _MOST_PASSES:
            if not is_settled:
                if (sums := self._anchored(dof)) is None:
                    return None
                state = replace(self._state, sums=sums)
                solver = Solver(state, intercept=self._intercept, totals=self._totals)
                estimates, guess, length = solver.solve(penalty), dof, np.inf
                dof = float(np.mean(estimates.posterior.dof_shares.sum(axis=0)))
                move = self._rough.fitted(self._coef(estimates) - self._history[-1].coef)
                is_unbiased = abs(dof - guess) <= _VARIANCE_BIAS * self._n_sketched
                is_settled = is_unbiased and (not is_chosen or self._is_near(move))
            change, lengths = self._mixture(estimates, state.triangle)
            if is_settled and self._is_done(lengths[1], lengths[0] / length, dof, is_chosen):
                return self._moved(estimates, change, state.triangle)
            length = np.maximum(lengths[1], 1e-300)
            step = linalg.product(estimates.roots.working_root, change)
            self._pass(self._coef(estimates) + step)
        return None

    def _approach(self, n_steps: int) -> None:
        """Move towards the unpenalised fit. That puts off the M³ work until it counts."""
        last = self._pass(self._unpenalised(self._damped.rhs))
        share, points, steps = 1 - len(self._norms) / self._n_sketched, [], []
        for _ in range(n_steps):
            if self._is_near(step := self._whitened_gradient()) or self._has_lost_a_direction(step):
                return
            points.append(last.coef + share**2 * self._unpenalised(step))
            steps.append(step)
            last = self._pass(_least_step(np.array(points), np.array(steps))[0])

    def _anchored(self, dof: float) -> Triangle | None:
        """The rough sums, with targets that give them the last pass's true rss and gradient."""
        last, step = self._history[-1], self._whitened_gradient()
        if self._has_lost_a_direction(step):
            return None
        # A sketch overstates the variances by a known factor, which this scale takes out.
        scale, sums = (1 - dof / self._n_sketched) ** -0.5, self._rough
        step = self._rough.fitted(self._unpenalised(step)) / scale
        rhs, leftover = (
            scale * self._rough.fitted(last.coef) + step,
            last.rss - column_squares(step),
        )
        return Triangle(scale * sums.upper, sums.order, rhs, leftover.clip(0))

    def _whitened_gradient(self) -> np.ndarray:
        gradient = self._history[-1].gradient[self._damped.order]
        return linalg.solve_upper(self._damped.upper, gradient, transposed=True)

    def _has_lost_a_direction(self, step: np.ndarray) -> bool:
        """Rare rows may cancel in a sketch. A step then promises far more than there is to gain."""
        return not (column_squares(step) <= 100 * self._history[-1].rss).all()

    def _mixture(self, estimates: Estimates, sums: Triangle) -> tuple[np.ndarray, np.ndarray]:
        """Anderson's acceleration: a step from the mixture of all the points whose step is least.

        It converges as conjugate gradients do, but on true residuals and across changes of penalty.
        Returns where that leads, in the posterior's coordinates; and the lengths of the last
        point's own step and of the mixture's.
        """
        root, variances = estimates.roots.working_root, estimates.roots.variances
        changes, steps = [], []
        for coef, gradient, _ in self._history:
            misfit = sums.rhs - sums.fitted(coef)
            missed = gradient - linalg.product(sums.upper.T, misfit)[np.argsort(sums.order)]
            changes.append(linalg.product(root.T, missed) * (1 if variances is None else variances))
            reached = self._coef(estimates) + linalg.product(root, changes[-1])
            steps.append(self._rough.fitted(reached - coef))
        change, step = _least_step(np.array(changes), np.array(steps))
        return change, np.sqrt([column_squares(steps[-1]), column_squares(step)])

    def _is_near(self, move: np.ndarray) -> bool:
        """Whether the rough sums are a fair model of the true ones, so far from the last pass."""
        noise = self._history[-1].rss / self._state.training.n_rows
        allowed = _ADDED_NOISE * self._n_sketched * noise + self._exact**2
        return bool((column_squares(move) <= allowed).all())

    def _is_done(self, length: np.ndarray, rate: np.ndarray, dof: float, is_chosen: bool) -> bool:
        """Whether a step of this length leaves little enough. The last left the share `rate`."""
        distortion = math.sqrt(dof / self._n_sketched)
        expected = max(1.4 * distortion + distortion**2, 1e-3)  # Near the edge of the spectrum.
        tolerance, last = self._exact, self._history[-1]
        if is_chosen and self._n_sketched < math.inf:
            # At the expected rate the error is spread over all directions, so no row gets much.
            spread = np.where((rate > 0) & (rate <= 1.1 * expected), spread_over(dof), 1)
            noise = np.sqrt(last.rss / self._state.training.n_rows)
            tolerance = np.maximum(1e-4 * tolerance, WITHIN_NOISE * spread * noise)
        # No pass can do better than rounding, where large coefficients cancel.
        rounding = np.finfo(float).eps * linalg.column_norms(self._norms[:, None] * last.coef)
        left = 1.1 * np.clip(rate, expected, 1) * length
        return bool((left <= np.maximum(tolerance, rounding)).all())

    def _moved(self, estimates: Estimates, change: np.ndarray, sums: Triangle) -> Estimates:
        posterior, last = estimates.roots, self._history[-1]
        working = estimates.working + linalg.product(posterior.working_root, change)
        user = estimates.user + linalg.product(posterior.user_root, change)
        coef = self._state.training.scaling.shifted(working)
        step = coef - last.coef
        rss = last.rss + linalg.column_dots(step, sums.times(step) - 2 * last.gradient)
        # The evidence follows the least rss plus penalty, which the rough sums had a little wrong.
        variances = 1.0 if posterior.variances is None else np.maximum(posterior.variances, 1e-300)
        excess = rss - sums.residual_squares(coef) + (change**2 / variances).sum(axis=0)
        shares = np.divide(excess, rss, out=np.zeros(len(rss)), where=rss > abs(excess))
        gain = self._state.training.n_rows / 2 * np.log1p(-shares)
        return replace(
            estimates.with_posterior(posterior, estimates.log_evidence + gain),
            working=working,
            user=user,
            rss=rss.clip(0),
            total_squares=self._about_mean if estimates.spans_constant else self._about_zero,
        )

    def _coef(self, estimates: Estimates) -> np.ndarray:
        return self._state.training.scaling.shifted(estimates.working)

    def _unpenalised(self, rhs: np.ndarray) -> np.ndarray:
        return linalg.solve_upper(self._damped.upper, rhs)[np.argsort(self._damped.order)]

    def _pass(self, coef: np.ndarray) -> Residuals:
        training, (size, n_targets), is_first = self._state.training, coef.shape, not self._history
        total = self._data.total(
            training, functools.partial(residual_products, training, coef, is_first)
        )
        if is_first:
            self._totals, weight = total[:size, n_targets], total[0, n_targets]
            sums, squares = total[size:, n_targets + 1 :].T
            self._about_mean = np.maximum(squares - sums**2 / weight, 0.0)
            self._about_zero = squares + self._shift * (2 * sums + self._shift * weight)
            self._exact = EXACT * np.sqrt(self._about_mean)
        self._history.append(Residuals(coef, total[:size, :n_targets], total[size:].diagonal()))
        return self._history[-1]


def spread_over(dof: float) -> float:
    """How much an error that lies evenly in so many directions exceeds its part at any one row."""
    return min(max(dof**0.5 / 8, 1.0), 3.0)


def residual_products(
    training: Training, coef: np.ndarray, is_first: bool, chunk: Chunk, advance: Advance
) -> np.ndarray:
    """[Φ, r]ᵀ·(w·r), for the residuals r. The first pass adds columns for Φᵀw, Σw·y and Σw·y²."""
    rows = training.rows_of(chunk, advance)
    design = training.design(rows.weighted)
    products = replace(design, reference=coef).rmatvec(rows, with_constant=is_first)
    if not is_first:
        return products
    gram = design.only(np.zeros(1, np.intp)).gram(Rows(rows.blocks, rows.weighted))
    moments = np.column_stack([gram[0, 1:], gram.diagonal()[1:]])
    return np.hstack([products, np.pad(moments, ((len(coef), 0), (0, 0)))])


def _least_step(points: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each target, the mixture of the points whose step is shortest, and that step."""
    point, step = points[-1].copy(), steps[-1].copy()
    for target in range(points.shape[2]):
        moves, changes = ((own[:-1, :, target] - own[-1, :, target]).T for own in (points, steps))
        scales = np.maximum(linalg.column_norms(changes), 1e-300)
        amounts = np.linalg.lstsq(changes / scales, -step[:, target], rcond=1e-10)[0] / scales
        point[:, target] += moves @ amounts
        step[:, target] += changes @ amounts
    return point, step
