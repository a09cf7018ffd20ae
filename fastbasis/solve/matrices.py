"""Matrices that are sparse when they are large, and QR for rows of very different sizes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastbasis import linalg

Matrix = Any
"""A NumPy array or a SciPy sparse array: both take `@`, `.T` and column indexing."""

_LARGEST_DENSE = 200 * 200  # Up to here, sparse arrays cost more in overhead than they save.
_MOST_FILLED = 0.05


def assemble(
    shape: tuple[int, int], parts: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray | None]]
) -> Matrix:
    """A matrix from (rows, columns, block): block[i, j] goes to each (rows[i, k], columns[j, k]).

    A block may also be the vector of a diagonal, or None for the identity.
    """
    entries = []
    for rows, columns, block in parts:
        block = np.ones(len(rows)) if block is None else block
        places = np.nonzero(block)
        down, across, values = places[0], places[-1], block[places]
        entries.append((rows[down].ravel(), columns[across].ravel(), values.repeat(rows.shape[1])))
    rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
    if shape[0] * shape[1] <= max(_LARGEST_DENSE, len(values) / _MOST_FILLED):
        matrix = np.zeros(shape)
        matrix[rows, columns] = values
        return matrix
    from scipy.sparse import csr_array

    return csr_array((values, (rows, columns)), shape)


def dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def bands(n_rows: int, n_columns: int) -> list[slice]:
    """Slices of the rows of a matrix, so that copies of one take little of its memory."""
    step = max(n_rows // 16, 2**17 // max(n_columns, 1), 1)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


class GradedQR:
    """`matrix[:, pivots] = Q @ upper`, accurate in every row however small it is beside the others.

    That takes the rows sorted by size, and column pivoting.
    """

    def __init__(self, matrix: np.ndarray) -> None:
        self._rows = np.argsort(-abs(matrix).max(axis=1), kind="stable")
        self._reflectors, pivots, self._scales = pivoted_qr(matrix[self._rows])
        self.pivots, self.upper = pivots, np.triu(self._reflectors[: matrix.shape[1]])

    def project(self, right: np.ndarray) -> np.ndarray:
        """`Q.T @ right`, with all the rows of the square Q."""
        return apply_reflectors(self._reflectors, self._scales, right[self._rows], "T")

    def expand(self, leading: np.ndarray) -> np.ndarray:
        """`Q @ leading`, where missing rows are zero."""
        padded = np.zeros((len(self._rows), leading.shape[1]), order="F")
        padded[: len(leading)] = leading
        return apply_reflectors(self._reflectors, self._scales, padded, "N")[np.argsort(self._rows)]

    def solve(self, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least-squares solution, and its residual without any cancellation."""
        projected, size = self.project(right), len(self.upper)
        solution = linalg.solve_upper(self.upper, projected[:size])[np.argsort(self.pivots)]
        projected[:size] = 0.0
        return solution, self.expand(projected)


def pivoted_qr(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """R above the reflectors, as LAPACK packs them; the column order; the reflectors' scales."""
    packed, pivots, scales, _, _ = lapack.dgeqp3(matrix, lwork=66 * (matrix.shape[1] + 1))
    return packed, pivots - 1, scales


def apply_reflectors(
    packed: np.ndarray, scales: np.ndarray, right: np.ndarray, how: str, *, overwrite: bool = False
) -> np.ndarray:
    """`Q @ right` if `how` is "N", or `Q.T @ right` if it is "T"."""
    if not (right.size and scales.size):
        return right
    reflectors, work = packed[:, : len(scales)], 64 * right.shape[1] + 4160
    return lapack.dormqr("L", how, reflectors, scales, right, work, overwrite_c=overwrite)[0]


def complement(columns: np.ndarray) -> np.ndarray:
    """An orthonormal basis of what is orthogonal to some independent columns."""
    packed, scales, _, _ = lapack.dgeqrf(columns)
    size, count = columns.shape
    rest = np.eye(size, size - count, -count, order="F")
    return apply_reflectors(packed, scales, rest, "N", overwrite=True)
