"""Thin wrappers on SciPy's BLAS and LAPACK, which are safe at any size."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from fastbasis.kernels.threads import blas_limited_to

# BLAS's threads spin while they wait, which slows our kernels and other programs. With fewer
# columns than this, they do not gain enough to make up for it.
_SMALLEST_THREADED = 1500
_FEW_VALUES = 20_000  # BLAS does not thread so few, and setting a limit would take longer.

# From this order on, LAPACK's recursive QR of a whole stack beats the one that skips its zeros.
_SMALLEST_RECURSIVE = 500

# OpenBLAS's threaded `syrk` overruns its buffer above an order of about 15,000, and with it
# `potrf`, `lauum`, `potri` and NumPy's `A.T @ A`. Larger matrices are worked on in blocks.
_LARGEST_SYMMETRIC = 8192


def blas_threads(
    size: int, most: int | None, n_values: float = math.inf
) -> contextlib.AbstractContextManager[None]:
    """Suit BLAS's threads to matrices of `size` columns and `n_values`, and to the limit `most`."""
    threads = 1 if size < _SMALLEST_THREADED else most
    if threads is None or (size < 32 and n_values < _FEW_VALUES):
        return contextlib.nullcontext()
    return blas_limited_to(threads)


def threads_for_symmetric(size: int) -> contextlib.AbstractContextManager[None]:
    """Keep BLAS to one thread where a symmetric matrix is too large for its threaded code."""
    return blas_limited_to(1) if size > _LARGEST_SYMMETRIC else contextlib.nullcontext()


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
    size = matrix.shape[1]
    if matrix.size < 1e4 and size <= _LARGEST_SYMMETRIC:
        return matrix.T @ matrix
    if len(matrix) == size and is_upper(matrix):
        return _mirrored(np.asfortranarray(upper_cross(matrix)))
    return _mirrored(add_cross(np.zeros((size, size), order="F"), matrix))


def add_cross(total: np.ndarray, rows: np.ndarray, factor: float = 1.0) -> np.ndarray:
    """Add `factor * rows.T @ rows` to the upper triangle of `total`, in place, and return it."""
    for band in _blocks(len(total)) if rows.size else ():
        columns, square = rows[:, band], total[band, band]
        is_fortran = columns.flags.f_contiguous
        operand = columns if is_fortran else columns.T
        square[:] = blas.dsyrk(factor, operand, 1.0, square, trans=is_fortran, overwrite_c=True)
        if band.start:
            total[: band.start, band] += product(rows[:, : band.start].T, factor * columns)
    return total


def upper_cross(upper: np.ndarray) -> np.ndarray:
    """At least the upper triangle of `upper.T @ upper`, where `upper` is 0 below its diagonal."""
    size = upper.shape[1]
    if len(upper) < size or size < 64:
        return cross(upper)
    if size > _LARGEST_SYMMETRIC:
        total = np.zeros((size, size), order="F")
        for band in _blocks(size):
            add_cross(total[band.start :, band.start :], upper[band, band.start :])
        return total
    # LAPACK has LᵀL for a lower triangle, at a third of the work. Reversing both axes gives one.
    lower = np.array(upper[size - 1 :: -1, ::-1], order="F")
    return lapack.dlauum(lower, lower=True, overwrite_c=True)[0][::-1, ::-1]


def inverse_of_cross(upper: np.ndarray) -> np.ndarray:
    """The inverse of `upper.T @ upper`, in the memory of that triangle where BLAS allows."""
    inverse = lapack.dtrtri(upper, overwrite_c=True)[0]
    with threads_for_symmetric(len(upper)):
        return _mirrored(lapack.dlauum(inverse, overwrite_c=True)[0])


def _bands(size: int, width: int = 128) -> list[slice]:
    """Work on a triangle goes a band at a time, to stay in cache and need no large temporary."""
    return [slice(start, min(start + width, size)) for start in range(0, size, width)]


def _blocks(size: int) -> list[slice]:
    """One band if BLAS can take the whole symmetric matrix, and otherwise several."""
    return _bands(size, _LARGEST_SYMMETRIC // (1 if size <= _LARGEST_SYMMETRIC else 4))


def is_upper(matrix: np.ndarray) -> bool:
    """Whether a matrix is zero below its diagonal."""
    return not any(
        matrix[band.stop :, band].any() or np.tril(matrix[band, band], -1).any()
        for band in _bands(len(matrix))
    )


def _mirrored(upper: np.ndarray) -> np.ndarray:
    for band in _bands(len(upper)):
        upper[band, band] = np.triu(upper[band, band]) + np.triu(upper[band, band], 1).T
        upper[band, : band.start] = upper[: band.start, band].T
    return upper


def _lie_between(low: float, values: np.ndarray, high: float) -> bool:
    return np.count_nonzero((low < values) & (values < high)) == len(values)


def column_dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`(left * right).sum(axis=0)`, without the temporary."""
    return np.einsum("ij,ij->j", left, right)


def column_squares(matrix: np.ndarray) -> np.ndarray:
    return column_dots(matrix, matrix)


def column_norms(matrix: np.ndarray) -> np.ndarray:
    """The norm of each column, safe from overflow and underflow."""
    norms = np.sqrt(column_squares(matrix))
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
    if size >= _SMALLEST_RECURSIVE and len(rows) > size:
        stacked = np.empty((size * upper.any() + len(rows), size), order="F")
        stacked[: -len(rows)], stacked[-len(rows) :] = upper[: len(stacked) - len(rows)], rows
        return np.tril(lapack.dgeqrt(96, stacked, overwrite_a=True)[0][:size].T).T
    triangle = size if size > 64 and rows.shape == upper.shape and is_upper(rows) else 0
    block = min(size, 8 if size < 64 else 16 if size < 400 else 32 if size < 1500 else 64)
    return lapack.dtpqrt(triangle, block, upper, rows)[0]


def triangular(rows: np.ndarray) -> np.ndarray:
    """The square triangular factor of some rows."""
    return add_rows(np.zeros((rows.shape[1],) * 2, order="F"), rows)


@functools.lru_cache(maxsize=8)
def _start_vector(size: int) -> np.ndarray:
    return np.sin(np.arange(1.0, size + 1) ** 2)  # It points in no special direction.


def extreme_singular_values(
    upper: np.ndarray, norms: np.ndarray | float = 1.0
) -> tuple[float, float]:
    """The least and greatest singular values of `upper / norms`, to some tens of percent."""
    if not upper.size:
        return 1.0, 1.0
    if len(upper) <= 24:
        values = lapack.dgesdd(upper / norms, compute_uv=0)[1]
        return float(values[-1]), float(values[0])
    upper = np.asfortranarray(upper)
    shrink = _growth(
        len(upper),
        lambda vector: blas.dtrsv(upper, vector * norms, trans=1),
        lambda vector: blas.dtrsv(upper, vector) * norms,
    )
    stretch = _growth(
        len(upper),
        lambda vector: blas.dtrmv(upper, vector / norms),
        lambda vector: blas.dtrmv(upper, vector, trans=1) / norms,
    )
    return (1 / shrink, stretch) if max(shrink, stretch) < np.inf else (0.0, 1.0)


def _growth(size: int, *turns: Callable[[np.ndarray], np.ndarray]) -> float:
    """A matrix's norm by power iteration, from functions that apply it and its transpose."""
    vector, growth = _start_vector(size), 1.0
    with np.errstate(over="ignore", invalid="ignore"):
        for apply in turns * 3:
            vector = apply(vector)
            growth = blas.dnrm2(vector)
            if not 0 < growth < np.inf:
                return np.inf
            vector /= growth
    return growth


def cholesky(
    gram: np.ndarray, limit: float = np.inf, *, overwrite: bool = False
) -> np.ndarray | None:
    """The upper Cholesky factor, or None if `gram` is not positive definite.

    It is also None if `gram`, scaled to a unit diagonal, has a condition number above `limit`.
    """
    diagonal = gram.diagonal().copy()
    if not _lie_between(1e-290, diagonal, np.inf):
        return None
    upper = gram if gram.flags.f_contiguous else gram.T
    upper = np.array(upper, np.float64, order="F", copy=None if overwrite else True)
    for band in _blocks(len(upper)):
        rest = slice(band.stop, None)
        square, failed = lapack.dpotrf(upper[band, band], overwrite_a=True)
        if failed or not np.isfinite(square.diagonal()).all():
            return None
        upper[band, band], upper[rest, band] = square, 0.0
        upper[band, rest] = solve_upper(square, upper[band, rest], transposed=True)
        add_cross(upper[rest, rest], upper[band, rest], -1.0)
    if limit == np.inf:
        return upper
    least, greatest = extreme_singular_values(upper, np.sqrt(diagonal))
    return upper if greatest**2 <= limit * least**2 else None


def pivoted_cholesky(matrix: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose pivots exceed `least`, and their upper factor. It overwrites `matrix`."""
    if not matrix.size or matrix.diagonal().max() <= least:
        return np.empty(0, np.intp), np.empty((0, 0))
    matrix = matrix if matrix.flags.f_contiguous else matrix.T
    with threads_for_symmetric(len(matrix)):
        lower, order, rank, _ = lapack.dpstrf(matrix, tol=least, lower=True, overwrite_a=True)
    upper = np.zeros((rank, rank), order="F")
    for band in _bands(rank):
        upper[: band.start, band] = lower[band, : band.start].T
        upper[band, band] = np.triu(lower[band, band].T)
    return order[:rank].astype(np.intp) - 1, upper
