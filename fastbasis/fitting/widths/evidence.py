"""The marginal likelihood of a small radial fit, and its gradient by the log widths.

The model is y = Φ·coef + (free terms) + noise, with the prior coef ~ N(0, σ²/α · K⁻¹). Each
target's σ and α are set to their best values, so only the widths are left.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import blas

from fastbasis import linalg
from fastbasis.bases.families.kernel_matrix import radial_values, side_polynomials, sign_of
from fastbasis.kernels.threads import in_parallel, limited_to, workers_for

_JITTER = 1e-10  # On the diagonal of K. Unlike pivoting, it keeps the likelihood smooth.
_LEAST_STRENGTH = 1e-13  # Of the largest eigenvalue of the Gram matrix, whose rounding is below.
_BLOCK = 800  # Rows.
_SCANS = (np.linspace(0, 36, 37), np.linspace(-1, 1, 21), np.linspace(-0.1, 0.1, 21))


class Observations(NamedTuple):
    """Rows to learn from, in standard units. All but `points` are times the root of the weight."""

    points: np.ndarray
    targets: np.ndarray
    free: np.ndarray  # The intercept and the model's other terms, which go unpenalised here.
    gains: np.ndarray  # What the functions are multiplied by: a column for each copy of them.
    roots: np.ndarray  # Of the weights, as a column.

    def take(self, index: slice | np.ndarray) -> Observations:
        return Observations(*(array[index] for array in self))


class _Spectrum(NamedTuple):
    """A fit at some widths, in the eigenvectors of its whitened Gram matrix."""

    root: np.ndarray  # root·rootᵀ = K⁻¹
    vectors: np.ndarray
    values: np.ndarray
    pulls: np.ndarray  # Each eigenvector's product with each target.


class SmallFit:
    """Some rows and some centres. It keeps the matrices of the latest widths, for the gradient."""

    def __init__(self, kernel: str, rows: Observations, centers: np.ndarray) -> None:
        n_copies = rows.gains.shape[1]
        self.kernel, self.centers, self.n_copies = kernel, centers, n_copies
        self.points = np.ascontiguousarray(rows.points)
        self.gains = None if n_copies == 1 and (rows.gains == 1).all() else rows.gains
        polynomials = side_polynomials(kernel, rows.points)
        sides = (rows.gains[:, :, None] * polynomials[:, None]).reshape(len(polynomials), -1)
        self.free = _orthonormal(np.hstack([rows.free, sides]))
        self.targets = rows.targets - self.free @ (self.free.T @ rows.targets)
        self.totals = np.square(self.targets).sum(axis=0)
        self.n_contrasts = len(self.points) - self.free.shape[1]
        conditions = side_polynomials(kernel, centers)
        self.allowed = scipy.linalg.null_space(conditions.T, 1e-9) if conditions.size else None
        self.size = len(centers) if self.allowed is None else self.allowed.shape[1]
        self._functions = np.empty((len(self.points), len(centers)))
        self._whitened = np.empty((len(self.points), n_copies * self.size))
        self._by_functions = np.empty((len(self.points), n_copies * len(centers)))

    def _by_blocks(self, task: Callable[[slice], Any]) -> list[Any]:
        """The blocks are the same for any number of threads, and so is the rounding."""
        starts = range(0, len(self.points), _BLOCK)
        return _side_by_side(lambda n: task(slice(starts[n], starts[n] + _BLOCK)), len(starts))

    def spectrum(self, width: np.ndarray) -> _Spectrum:
        values_at = functools.partial(radial_values, self.kernel, centers=self.centers, width=width)
        matrix = sign_of(self.kernel) * values_at(self.centers)
        jitter = _JITTER * abs(matrix).max()
        functions = values_at(self.points, out=self._functions)
        if self.allowed is not None:
            matrix = self.allowed.T @ matrix @ self.allowed
        root = linalg.invert_upper(scipy.linalg.cholesky(matrix + jitter * np.eye(self.size)))
        root, whitened = root if self.allowed is None else self.allowed @ root, self._whitened
        if self.gains is None:
            self._by_blocks(lambda rows: np.matmul(functions[rows], root, out=whitened[rows]))
        else:
            by_copy = whitened.reshape(len(whitened), self.n_copies, -1)
            np.multiply(self.gains[:, :, None], (functions @ root)[:, None], out=by_copy)
        overlaps = whitened.T @ self.free
        blas.dgemm(-1.0, overlaps, self.free.T, 1.0, whitened.T, overwrite_c=True)
        gram = sum(self._by_blocks(lambda rows: whitened[rows].T @ whitened[rows]))
        values, vectors = np.linalg.eigh(gram)
        return _Spectrum(root, vectors, values.clip(0), vectors.T @ (whitened.T @ self.targets))

    def misfit(self, spectrum: _Spectrum, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals; and for each target, their squares plus the penalty."""
        solution = spectrum.pulls / (spectrum.values[:, None] + strengths)
        residuals = self.targets - self._whitened @ (spectrum.vectors @ solution)
        return residuals, (residuals**2).sum(axis=0) + strengths * (solution**2).sum(axis=0)

    def gradient(
        self, width: np.ndarray, spectrum: _Spectrum, strengths: np.ndarray, precisions: np.ndarray
    ) -> np.ndarray:
        """The derivatives of Σ (precision·misfit + log det) over the targets, by the log widths."""
        root, vectors, values, pulls = spectrum
        variances = 1 / (values[:, None] + strengths)
        solution = pulls * variances
        to_coef = (root @ vectors.reshape(self.n_copies, self.size, -1)).reshape(-1, len(values))
        coef = to_coef @ solution
        # These are the derivatives by each value of Φ, halved, and by each value of K.
        mixing, by_functions = (vectors * variances.sum(axis=1)) @ to_coef.T, self._by_functions
        self._by_blocks(lambda r: np.matmul(self._whitened[r], mixing, out=by_functions[r]))
        residuals = self.misfit(spectrum, strengths)[0] * precisions
        blas.dgemm(-1.0, coef, residuals.T, 1.0, by_functions.T, overwrite_c=True)
        by_matrix = (coef * strengths * precisions) @ coef.T
        by_matrix -= (to_coef * (values[:, None] * variances).sum(axis=1)) @ to_coef.T
        if self.gains is not None:
            shape = self.n_copies, len(self.centers)
            by_functions = np.einsum("ncm,nc->nm", by_functions.reshape(-1, *shape), self.gains)
            by_matrix = np.einsum("cmck->mk", by_matrix.reshape(*shape, *shape))
        through_matrix = sign_of(self.kernel) * self._by_widths(by_matrix, self.centers, width)
        return 2 * self._by_widths(by_functions, self.points, width) + through_matrix

    def _by_widths(self, by_values: np.ndarray, rows: np.ndarray, width: np.ndarray) -> np.ndarray:
        """The chain rule: ∂φ/∂log width = −φ′(r)/r · (gap / width)², along each input."""
        out = self._functions if rows is self.points else None
        by_values *= radial_values(self.kernel, rows, self.centers, width, slope=True, out=out)
        centers, n_inputs = self.centers, len(width)
        sums = by_values @ np.hstack([centers, centers**2, np.ones((len(centers), 1))])
        firsts, seconds, totals = np.hsplit(sums, [n_inputs, 2 * n_inputs])
        return -(totals * rows**2 - 2 * firsts * rows + seconds).sum(axis=0) / width**2


def deviance(
    fits: Sequence[SmallFit], width: np.ndarray, *, with_gradient: bool = False
) -> tuple[float, np.ndarray]:
    """−2 log likelihood of independent fits that share σ and α, up to a constant; and its slope."""
    spectra = _side_by_side(lambda index: fits[index].spectrum(width), len(fits))
    n_contrasts = sum(fit.n_contrasts for fit in fits)
    values, strengths = np.concatenate([own.values for own in spectra]), _strengths(fits, spectra)
    pairs = list(zip(fits, spectra, strict=True))
    misfits = np.sum([fit.misfit(own, strengths)[1] for fit, own in pairs], axis=0) + 1e-300
    value = n_contrasts * np.log(misfits).sum() + np.log1p(values[:, None] / strengths).sum()
    if not with_gradient:
        return float(value), np.zeros(len(width))

    def gradient(index: int) -> np.ndarray:
        return fits[index].gradient(width, spectra[index], strengths, n_contrasts / misfits)

    return float(value), np.sum(_side_by_side(gradient, len(fits)), axis=0)


def residuals_of(fit: SmallFit, width: np.ndarray) -> np.ndarray:
    spectrum = fit.spectrum(width)
    return fit.misfit(spectrum, _strengths([fit], [spectrum]))[0]


def _strengths(fits: Sequence[SmallFit], spectra: Sequence[_Spectrum]) -> np.ndarray:
    """Each target's best α."""
    n_contrasts = sum(fit.n_contrasts for fit in fits)
    values = np.concatenate([spectrum.values for spectrum in spectra])
    energies = np.concatenate([spectrum.pulls for spectrum in spectra]) ** 2
    targets = zip(energies.T, np.sum([fit.totals for fit in fits], axis=0), strict=True)
    return np.array([_best_strength(values, own, total, n_contrasts) for own, total in targets])


def _side_by_side(task: Callable[[int], Any], count: int) -> list[Any]:
    """`task(0)` to `task(count - 1)`. NumPy's products release the GIL, where SciPy's do not."""
    n_workers, results = min(count, workers_for(1e7 * count)), [None] * count

    def work(worker: int) -> None:
        with limited_to(1) if n_workers > 1 else contextlib.nullcontext():
            for index in range(worker, count, n_workers):
                results[index] = task(index)

    in_parallel(work, n_workers)
    return results


def _best_strength(values: np.ndarray, energies: np.ndarray, total: float, n_rows: int) -> float:
    """α, by finer and finer scans of its logarithm."""
    least = np.log(_LEAST_STRENGTH * max(values.max(initial=0), 1e-3 * n_rows, 1e-3))
    best = least
    for steps in _SCANS:
        strengths = np.exp(np.maximum(best + steps, least))[:, None]
        misfits = np.maximum(total - (1 / (values + strengths)) @ energies, 1e-15 * total + 1e-300)
        scores = n_rows * np.log(misfits) + np.log1p(values / strengths).sum(axis=1)
        best = np.log(strengths[np.argmin(scores), 0])
    return float(np.exp(best))


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    norms = linalg.column_norms(columns)
    return scipy.linalg.orth(columns[:, norms > 0] / norms[norms > 0], 1e-9)
