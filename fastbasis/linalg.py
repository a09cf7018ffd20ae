"""Thin wrappers on SciPy's BLAS and LAPACK, and the limit on their threads."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

_SMALLEST_THREADED = 500  # Below this size, idle BLAS threads cost our kernels more than they gain.
_NEVER_THREADED = 24


class _BlasLimit:
    """The limit is process-wide, so the first thread in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._limiter: Any = None

    @functools.cached_property
    def _controller(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas")

    @contextlib.contextmanager
    def of(self, threads: int) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                allowed = (library.num_threads for library in self._controller.lib_controllers)
                self._limiter = self._controller.limit(limits=min([threads, *allowed]))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limiter.restore_original_limits()


_limit = _BlasLimit()


def blas_threads(size: int, most: int | None) -> contextlib.AbstractContextManager[None]:
    """Suit BLAS's threads to matrices of this size, and to the user's limit."""
    threads = 1 if size < _SMALLEST_THREADED else most
    return (
        contextlib.nullcontext()
        if size < _NEVER_THREADED or threads is None
        else _limit.of(threads)
    )


def product(left: Any, right: Any) -> Any:
    """`left @ right`, on SciPy's BLAS: NumPy has its own copy, and their threads would fight."""
    if (
        not (isinstance(left, np.ndarray) and isinstance(right, np.ndarray))
        or left.size * right.size < 1e5
    ):
        return left @ right
    flip_left, flip_right = not left.flags.f_contiguous, not right.flags.f_contiguous
    return blas.dgemm(
        1.0,
        left.T if flip_left else left,
        right.T if flip_right else right,
        trans_a=flip_left,
        trans_b=flip_right,
    )


def cross(matrix: np.ndarray) -> np.ndarray:
    """`matrix.T @ matrix`."""
    if matrix.size < 1e4:
        return matrix.T @ matrix
    fortran = matrix.flags.f_contiguous
    upper = blas.dsyrk(1.0, matrix if fortran else matrix.T, trans=fortran)
    upper += np.triu(upper, 1).T
    return upper


def column_norms(matrix: np.ndarray) -> np.ndarray:
    """Safe from overflow and underflow."""
    with np.errstate(over="ignore"):
        norms = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    for column in np.flatnonzero((norms < 1e-140) | (norms > 1e140)) if len(matrix) else ():
        norms[column] = blas.dnrm2(matrix[:, column])
    return norms


def solve_upper(upper: np.ndarray, right: np.ndarray, *, transposed: bool = False) -> np.ndarray:
    """`upper⁻¹ @ right` or `upper⁻ᵀ @ right`, for a 2-D `right`."""
    if not right.size:
        return right.copy()
    fortran = upper.flags.f_contiguous
    return blas.dtrsm(
        1.0, upper if fortran else upper.T, right, lower=not fortran, trans_a=transposed == fortran
    )


def invert_upper(upper: np.ndarray) -> np.ndarray:
    return lapack.dtrtri(upper)[0] if upper.size else upper.copy()


def add_rows(upper: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The triangular factor of `upper` stacked on `rows`, by Householder's QR."""
    return lapack.dtpqrt(0, min(len(upper), 32), upper, rows)[0] if rows.size else upper


def triangular(rows: np.ndarray) -> np.ndarray:
    """The square triangular factor of some rows."""
    return add_rows(np.zeros((rows.shape[1],) * 2, order="F"), rows)


@functools.lru_cache(maxsize=8)
def _start_vector(size: int) -> np.ndarray:
    return np.sin(np.arange(1.0, size + 1) ** 2)  # In no special direction.


def extreme_singular_values(upper: np.ndarray) -> tuple[float, float]:
    """The least and the greatest, by power iteration: good to a few tens of percent."""
    if not upper.size:
        return 1.0, 1.0
    if len(upper) <= 24:
        values = lapack.dgesdd(upper, compute_uv=0)[1]
        return float(values[-1]), float(values[0])
    upper, growths = np.asfortranarray(upper), []
    for apply in (blas.dtrsv, blas.dtrmv):
        vector, growth = _start_vector(len(upper)), 1.0
        for transposed in (1, 0, 1, 0, 1, 0):
            vector = apply(upper, vector, trans=transposed)
            growth = blas.dnrm2(vector)
            if not 0 < growth < np.inf:
                return 0.0, 1.0
            vector /= growth
        growths.append(growth)
    return 1 / growths[0], growths[1]


def cholesky(gram: np.ndarray, limit: float) -> np.ndarray | None:
    """The upper factor, unless the condition number after equilibration is above `limit`."""
    norms = np.sqrt(gram.diagonal())
    if not (np.isfinite(norms).all() and norms.all()):
        return None
    scaled = (gram if gram.flags.f_contiguous else gram.T) / norms
    scaled /= norms[:, None]
    upper, failed = lapack.dpotrf(scaled, overwrite_a=True)
    if failed:
        return None
    least, greatest = extreme_singular_values(upper)
    if not greatest**2 <= limit * least**2:
        return None
    upper *= norms
    return upper
