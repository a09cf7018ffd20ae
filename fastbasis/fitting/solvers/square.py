"""A radial function at each row: one square solve, (K + α/w)·coef + trend = y.

This costs N³/3 and squares nothing. What it does not give, such as the error bars, comes from the
ordinary solver if it is ever asked for.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np
import scipy.linalg

from fastbasis import linalg
from fastbasis.bases import Basis
from fastbasis.bases.families.centers import distinct_rows
from fastbasis.bases.families.kernel_matrix import SIDE_DEGREES, Process, sign_of
from fastbasis.bases.families.radial import RadialFamily
from fastbasis.checks import flag
from fastbasis.dataset import Dataset, Partition
from fastbasis.design.matrix import summarise_sample
from fastbasis.design.rows import Rows
from fastbasis.design.scaling import Scaling
from fastbasis.design.training import Training
from fastbasis.estimation import Deferred, Estimates
from fastbasis.fitting.settings import Settings
from fastbasis.gram.state import State
from fastbasis.kernels.threads import thread_limit
from fastbasis.model import Model

_JITTER = 1e-13  # It stands in for α = 0 where rounding has left K indefinite.
_WORST_RESIDUAL = 1e-7  # Of the targets' spread. Beyond it, the ordinary solver does better.

Solve = Callable[[np.ndarray], np.ndarray]


def square_fit(asked: Basis, basis: Basis, data: Dataset, settings: Settings) -> Model | None:
    """The fit, if it is of one radial term with a centre at each row, and at most a linear trend.

    `asked` is the basis as the user gave it, and `basis` as it was resolved.
    """
    alpha, penalty, intercept, _ = settings
    is_kernel = isinstance(penalty, str) and penalty in ("kernel", "smooth")
    if not (isinstance(alpha, Real) and (is_kernel or (alpha == 0 and penalty is None))):
        return None
    radial = [own for own in basis.families() if isinstance(own, RadialFamily)]
    if len(radial) != 1 or not data.source.rereadable:
        return None
    family = radial[0]
    is_at_rows = any(isinstance(getattr(own, "centers", 0), str) for own in asked.families())
    if not (is_at_rows or data.source.n_rows == family.size):
        return None
    training = Training.empty(basis, data.source.targets)
    if not _suits(training, family, is_kernel, flag("intercept", intercept)):
        return None
    read = functools.partial(_read, training)
    parts = data.reduce(data.request_of(training), read, list.__add__)
    table = np.vstack([own for own, _ in parts])
    factor = training.form.blocks[1].factors[0]
    centers = table[:, training.form.reader.columns_of(factor)]
    if not np.array_equal(centers, family.centers) or len(distinct_rows(centers)) < len(centers):
        return None
    is_weighted = table.shape[1] > training.form.reader.n_columns + training.targets.n_columns
    rows = Rows([table], is_weighted)
    square = _Square(training, family, rows, settings._replace(alpha=float(alpha)))
    with linalg.blas_threads(family.size, thread_limit()):
        return square.model(is_kernel, sum(n_dropped for _, n_dropped in parts))


def _suits(training: Training, family: RadialFamily, is_kernel: bool, intercept: bool) -> bool:
    """Whether the rest of the basis is a trend that the square system can carry."""
    trend, *others = training.form.blocks
    if len(others) != 1 or others[0].size != family.size or others[0].degree:
        return False
    [factor, *more] = others[0].factors
    is_whole = trend.size == 1 + training.basis.n_functions - family.size
    is_simple = trend.degree <= int(intercept and is_kernel) and trend.size <= family.size
    if more or not (is_whole and is_simple):
        return False
    needed = SIDE_DEGREES.get(family.kernel, -1) if is_kernel else -1
    return needed < 0 or (intercept and (needed == 0 or set(factor.columns) <= set(trend.columns)))


def _read(training: Training, partition: Partition) -> list[tuple[np.ndarray, int]]:
    return [
        (np.hstack(training.rows_of(chunk).blocks, dtype=np.float64), n_dropped)
        for chunk, n_dropped in partition.usable(training)
    ]


@dataclass
class _Square:
    """The square system. It also serves as the details of its own estimates."""

    training: Training
    family: RadialFamily
    rows: Rows
    settings: Settings

    def model(self, is_kernel: bool, n_dropped: int) -> Model | None:
        form, [table], size = self.training.form, self.rows.blocks, self.family.size
        alpha, _, intercept, _ = self.settings
        weights = table[:, -1:] if self.rows.weighted else np.ones((size, 1))
        targets = table[:, form.reader.n_columns :][:, : self.training.targets.n_columns]
        mean = (weights * targets).sum(axis=0) / weights.sum() * intercept
        targets, inputs = targets - mean, table[:, : len(form.degrees)]
        columns = summarise_sample(form, self.rows, size)
        columns = columns.widened(inputs.min(axis=0), inputs.max(axis=0), size)
        training = self.training._replace(
            scaling=Scaling.fitting(columns, form.degrees), columns=columns
        ).counting(size, n_dropped, float(np.log(weights).sum()), "square")
        trend = self._trend(training, inputs)
        process = Process.of(self.family.kernel, *self.family.geometry())
        solved = _solve(process, trend, targets, alpha / weights, is_kernel)
        if solved is None:
            return None
        coef, slopes, residuals = solved
        working = np.vstack([slopes if intercept else np.zeros((1, len(mean))), coef])
        working[0] += mean
        user = np.empty_like(working)
        for matrix, _, rows, places in form.conversions(training.scaling):
            own = np.linalg.solve(matrix, working[rows].reshape(len(matrix), -1))
            user[places.ravel()] = own.reshape(places.size, -1)
        rss, total = ((weights * values**2).sum(axis=0) for values in (residuals, targets))
        shares = weights / weights.sum()
        radial_means = sign_of(process.kernel) * process.times(shares)
        means = np.concatenate([[1.0], trend[:, 1:].T @ shares[:, 0], radial_means[:, 0]])
        estimates = Estimates(
            working=working,
            user=user,
            rss=rss,
            total_squares=total,
            alpha=alpha,
            has_intercept=intercept,
            spans_constant=intercept,
            function_means=means,
            open_labels=[],
            is_smooth=is_kernel,
            details=Deferred(self._ordinary),
        )
        return Model(training, estimates)

    def _trend(self, training: Training, inputs: np.ndarray) -> np.ndarray:
        """The working functions that go unpenalised: the constant, and each linear one."""
        if not self.settings.intercept:
            return np.empty((len(inputs), 0))
        used = training.form.inputs_of(training.form.blocks[0])
        scaled = (inputs - training.scaling.shift) / training.scaling.scale
        return np.hstack([np.ones((len(inputs), 1)), scaled[:, used]])

    def _ordinary(self) -> Estimates:
        state = State.without_rows(self.training).with_rows(self.rows, is_last=True).flushed()
        return self.settings.solve(state)


def _solve(
    process: Process, trend: np.ndarray, targets: np.ndarray, noise: np.ndarray, is_kernel: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The radial coefficients, the trend's and the residuals; or None if rounding spoils them.

    Of all the interpolants this is the one of least coefᵀK·coef, or else of least ‖coef‖.
    """
    divided = _inverse(process, noise, is_kernel)
    if divided is None:
        return None
    spread = divided(trend)
    tests = trend if is_kernel else spread
    square = tests.T @ spread
    if square.size and not np.linalg.cond(square) < 1e13:
        return None
    coef, slopes = np.zeros_like(targets), np.zeros((trend.shape[1], targets.shape[1]))
    residuals, to_slopes = targets, np.linalg.pinv(trend)
    limit = linalg.column_norms(targets)
    for _ in range(3):  # The later rounds correct the first by its residuals.
        step = divided(residuals - noise * coef)
        coef = coef + step - spread @ np.linalg.solve(square, tests.T @ step)
        rest = targets - process.times(coef)
        slopes = to_slopes @ (rest - noise * coef)
        residuals = rest - trend @ slopes
        errors = linalg.column_norms(residuals - noise * coef)
        if (errors <= 1e-11 * limit).all():
            break
    is_accurate = (errors <= _WORST_RESIDUAL * limit).all()
    return (sign_of(process.kernel) * coef, slopes, residuals) if is_accurate else None


def _inverse(process: Process, noise: np.ndarray, is_kernel: bool) -> Solve | None:
    """Division by K + noise. Under side conditions, by a definite matrix that agrees with it."""
    centers = process.centers
    if len(process.anchors) and not is_kernel:
        matrix = process.values(centers, centers).T
        factors, order, failed = scipy.linalg.lapack.dgetrf(matrix, overwrite_a=True)
        return None if failed else functools.partial(scipy.linalg.lu_solve, (factors, order))
    for jitter in (0.0, _JITTER):
        matrix = process.covariance(centers, centers).T
        scale = matrix.diagonal().mean() or 1.0
        linalg.add_cross(matrix, process.polynomials(centers).T, scale)
        matrix[np.diag_indices(len(matrix))] += noise[:, 0] + jitter * scale
        if (upper := linalg.cholesky(matrix, overwrite=True)) is not None:
            return lambda right: linalg.solve_upper(
                upper, linalg.solve_upper(upper, right, transposed=True)
            )
    return None
