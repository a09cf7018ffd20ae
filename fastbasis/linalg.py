"""Thin wrappers on SciPy's BLAS and LAPACK, and the limit on their threads."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import blas, lapack

_SMALLEST_THREADED = 500  # Below this size, idle BLAS threads cost our kernels more than they gain.
_FEW_VALUES = 20_000  # BLAS does not thread these, and setting a limit would take longer.


@functools.cache
def _blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


class _BlasLimit:
    """The limit is process-wide, so the first thread in sets it and the last one out lifts it."""

    _lock = threading.Lock()
    _holders = 0
    _before: ClassVar[list[int]] = []

    def __init__(self, threads: int) -> None:
        self._threads = threads

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._before[:] = [library.get_num_threads() for library in _blas_libraries()]
                self._set([min(count, self._threads) for count in self._before])
            _BlasLimit._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            _BlasLimit._holders -= 1
            if not self._holders:
                self._set(self._before)

    @staticmethod
    def _set(counts: list[int]) -> None:
        for library, count in zip(_blas_libraries(), counts, strict=True):
            library.set_num_threads(count)


def blas_threads(
    size: int, most: int | None, n_values: float = math.inf
) -> contextlib.AbstractContextManager[None]:
    """Suit BLAS's threads to the user's limit, and to matrices of so many columns and values."""
    threads = 1 if size < _SMALLEST_THREADED else most
    if threads is None or (size < 32 and n_values < _FEW_VALUES):
        return contextlib.nullcontext()
    return _BlasLimit(threads)


def product(left: Any, right: Any) -> Any:
    """`left @ right`, on SciPy's BLAS: NumPy has its own copy, and their threads would fight."""
    are_dense = isinstance(left, np.ndarray) and isinstance(right, np.ndarray)
    if not are_dense or left.size * right.size < 1e5:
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
    """`matrix.T @ matrix`, in a third of the work if the matrix is upper triangular."""
    if matrix.size < 1e4:
        return matrix.T @ matrix
    if len(matrix) == matrix.shape[1] and is_upper(matrix):
        return _mirrored(upper_cross(matrix).copy("F"))
    fortran = matrix.flags.f_contiguous
    return _mirrored(blas.dsyrk(1.0, matrix if fortran else matrix.T, trans=fortran))


def upper_cross(upper: np.ndarray) -> np.ndarray:
    """At least the upper triangle of `upper.T @ upper`, where `upper` is 0 below its diagonal."""
    size = upper.shape[1]
    if len(upper) < size or size < 64:
        return cross(upper)
    # LAPACK has LᵀL for a lower triangle, at a third of the work. Reversal makes this one.
    lower = np.array(upper[size - 1 :: -1, ::-1], order="F")
    return lapack.dlauum(lower, lower=True, overwrite_c=True)[0][::-1, ::-1]


def _bands(size: int) -> list[slice]:
    """Work on a triangle goes a band at a time, to stay in cache and need no large temporary."""
    return [slice(start, start + 128) for start in range(0, size, 128)]


def is_upper(matrix: np.ndarray) -> bool:
    """Whether a matrix is zero below its diagonal."""
    return not any(
        matrix[band.stop :, band].any() or np.tril(matrix[band, band], -1).any()
        for band in _bands(len(matrix))
    )


def _mirrored(upper: np.ndarray) -> np.ndarray:
    for band in _bands(len(upper)):
        upper[band, band] += np.triu(upper[band, band], 1).T
        upper[band, : band.start] = upper[: band.start, band].T
    return upper


def _lie_between(low: float, values: np.ndarray, high: float) -> bool:
    return np.count_nonzero((low < values) & (values < high)) == len(values)


def column_norms(matrix: np.ndarray) -> np.ndarray:
    """Safe from overflow and underflow."""
    norms = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    if matrix.size and not _lie_between(1e-140, norms, 1e140):
        for column in np.flatnonzero((norms < 1e-140) | (norms > 1e140)):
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
    if not rows.size:
        return upper
    size = len(upper)
    triangle = size if size > 64 and rows.shape == upper.shape and is_upper(rows) else 0
    block = min(size, 8 if size < 64 else 16 if size < 400 else 32 if size < 1500 else 64)
    return lapack.dtpqrt(triangle, block, upper, rows)[0]


def triangular(rows: np.ndarray) -> np.ndarray:
    """The square triangular factor of some rows."""
    return add_rows(np.zeros((rows.shape[1],) * 2, order="F"), rows)


@functools.lru_cache(maxsize=8)
def _start_vector(size: int) -> np.ndarray:
    return np.sin(np.arange(1.0, size + 1) ** 2)  # In no special direction.


def extreme_singular_values(
    upper: np.ndarray, norms: np.ndarray | float = 1.0
) -> tuple[float, float]:
    """The least and the greatest of `upper / norms`, by power iteration: good to some tens of %."""
    if not upper.size:
        return 1.0, 1.0
    if len(upper) <= 24:
        values = lapack.dgesdd(upper / norms, compute_uv=0)[1]
        return float(values[-1]), float(values[0])
    upper = np.asfortranarray(upper)
    shrink = _growth(
        len(upper),
        lambda v: blas.dtrsv(upper, v * norms, trans=1),
        lambda v: blas.dtrsv(upper, v) * norms,
    )
    stretch = _growth(
        len(upper),
        lambda v: blas.dtrmv(upper, v / norms),
        lambda v: blas.dtrmv(upper, v, trans=1) / norms,
    )
    return (1 / shrink, stretch) if max(shrink, stretch) < np.inf else (0.0, 1.0)


def _growth(size: int, *turns: Callable[[np.ndarray], np.ndarray]) -> float:
    """The norm of a matrix, from functions that apply it and its transpose."""
    vector, growth = _start_vector(size), 1.0
    with np.errstate(over="ignore", invalid="ignore"):
        for apply in turns * 3:
            vector = apply(vector)
            growth = blas.dnrm2(vector)
            if not 0 < growth < np.inf:
                return np.inf
            vector /= growth
    return growth


def cholesky(gram: np.ndarray, limit: float) -> np.ndarray | None:
    """The upper factor, unless the condition number after equilibration is above `limit`."""
    diagonal = gram.diagonal()
    if not _lie_between(1e-290, diagonal, np.inf):
        return None
    upper, failed = lapack.dpotrf(gram if gram.flags.f_contiguous else gram.T)
    if failed or not np.isfinite(upper.diagonal()).all():
        return None
    if limit == np.inf:
        return upper
    least, greatest = extreme_singular_values(upper, np.sqrt(diagonal))
    return upper if greatest**2 <= limit * least**2 else None
