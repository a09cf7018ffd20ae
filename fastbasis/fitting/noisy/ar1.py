"""Least squares for errors that follow an AR(1) process in the order of the usable rows."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastbasis import linalg
from fastbasis.bases import Basis
from fastbasis.bases.arguments import MAX_FITTED, check_size
from fastbasis.dataset import Dataset, Partition
from fastbasis.design.rows import Rows
from fastbasis.design.training import Training
from fastbasis.estimation import no_rows
from fastbasis.fitting.noisy.method import Fit
from fastbasis.fitting.settings import Settings
from fastbasis.gram.lagged import LaggedSums
from fastbasis.gram.state import State
from fastbasis.gram.triangle import Triangle
from fastbasis.kernels.threads import thread_limit
from fastbasis.noise.record import Noise
from fastbasis.sources import Chunk

_PROBES = (0.999999, 0.99, 0.9, 0.6, 0.0, -0.9, -0.999999)


def fit_serial(
    data: Dataset, noise: Noise, basis: Basis, settings: Settings, earlier: Fit | None
) -> Fit:
    check_size("A basis under ar1=", basis.n_functions, MAX_FITTED, "Use fewer, or clusters=.")
    plain = data.add_to(State.empty(basis, data.source.targets).densified())
    if not plain.training.n_rows:
        raise no_rows(plain.training.n_dropped)
    triangle = plain.triangle
    totals = triangle.times(np.eye(len(triangle.order), 1))[:, 0]
    lagged = functools.cache(functools.partial(_lagged, plain.training, data))

    @functools.lru_cache(maxsize=2)
    def fit_at(ar1: float) -> Fit:
        state = replace(plain, sums=lagged(math.copysign(1, ar1)).whitening(triangle, abs(ar1)))
        return Fit(
            state, state.training, settings.solve(state, totals), noise._replace(ar1=float(ar1))
        )

    @functools.cache
    def slope_at(ar1: float) -> float:
        return _slope(fit_at(ar1), triangle, lagged(math.copysign(1, ar1)))

    fit = fit_at(_highest_valley(slope_at) if math.isnan(noise.ar1) else noise.ar1)
    known = fit.training, fit.estimates.working, fit.noise.ar1
    return fit._replace(rows_of=functools.partial(_with_independent_errors, *known))


def _with_independent_errors(
    training: Training, coef: np.ndarray, ar1: float, chunk: Chunk
) -> Rows:
    """Rows whose residuals keep any slow misfit, so that correlation does not pass for one."""

    def whitened(
        fitted: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        used, changed = weights > 0, fitted.copy()
        roots = np.sqrt(weights[used])[:, None]
        errors = roots * (targets[used] - fitted[used])
        errors[1:] -= ar1 * errors[:-1]
        errors[:1] *= math.sqrt(1 - ar1**2)
        changed[used] += errors / (roots * (1 - ar1))
        return changed, weights

    shifted = coef - np.eye(len(coef), 1) * training.scaling.target_shift
    return training.design().transformed(training.rows_of(chunk), shifted, whitened)


def _slope(fit: Fit, plain: Triangle, lagged: LaggedSums) -> float:
    """A positive multiple of the slope of the restricted deviance by the correlation."""
    estimates, size = fit.estimates, abs(fit.noise.ar1)
    spare = fit.training.n_rows - estimates.posterior.dof_shares.sum()
    if not (spare > 1 and estimates.rss[0] > 1e-24 * estimates.total_squares[0]):
        return fit.noise.ar1  # An exact fit shows no correlation.
    variance, root = estimates.rss[0] / spare, estimates.roots.working_root
    coef = estimates.working - np.eye(len(root), 1) * fit.training.scaling.target_shift

    def expected(functions: np.ndarray, targets: np.ndarray, leftover: Any) -> float:
        """The mean of a residual sum of squares over the posterior, in units of the variance."""
        squares = np.square(linalg.product(functions, coef) - targets).sum() + np.sum(leftover)
        return squares / variance + np.square(linalg.product(functions, root)).sum()

    whole, differences = (
        expected(sums.root(), sums.rhs, sums.leftover) for sums in (plain, lagged.differences)
    )
    ends = expected(lagged.ends[:, :-1], lagged.ends[:, -1:], 0.0)
    slope = differences - 2 * (1 - size) * whole + (1 - 2 * size) * ends + 2 * size
    return lagged.sign * slope / whole


def _highest_valley(slope_at: Callable[[float], float]) -> float:
    """Too low a correlation can have a valley of its own, in which the curve follows the noise."""
    from scipy.optimize import brentq

    if slope_at(_PROBES[1]) < 0 and slope_at(_PROBES[0]) <= 0:
        return _PROBES[0]
    for above, below in itertools.pairwise(_PROBES):
        if slope_at(below) <= 0:
            tolerance = 1e-4 * (1 - max(abs(below), abs(above))) ** 0.5
            return brentq(slope_at, below, above, xtol=tolerance)
    return _PROBES[-1]


def _lagged(training: Training, data: Dataset, sign: float) -> LaggedSums:
    read = functools.partial(_read, training, sign)
    sums = data.reduce(data.request_of(training), read, _joined)
    assert sums is not None
    return sums


def _read(training: Training, sign: float, partition: Partition) -> LaggedSums | None:
    sums, design = None, training.design(weighted=True)
    with linalg.blas_threads(design.size, thread_limit()):
        for chunk, _ in partition.usable(training):
            if chunk.n_rows:
                rows = training.rows_of(chunk).with_weights()
                sums = _joined(sums, LaggedSums.of(design, rows, sign))
    return sums


def _joined(first: LaggedSums | None, later: LaggedSums | None) -> LaggedSums | None:
    return first.followed_by(later) if first and later else first or later
