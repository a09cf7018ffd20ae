"""Numerical rank: what the data determines, and the directions that it leaves open."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.solve.matrices import apply_reflectors, pivoted_qr

CUTOFF = 1e-13
"""A column adds nothing if this share of it is all that the others cannot give."""


class Reduced(NamedTuple):
    """‖A·u − targets‖² as ‖data·u[order] − rhs‖² + leftover, with a row of `data` for each rank."""

    order: np.ndarray
    data: np.ndarray  # Upper trapezoidal.
    rhs: np.ndarray
    leftover: np.ndarray
    null: np.ndarray  # Directions of u, a column each, that change nothing.
    condition: float  # Over what is kept, with the columns equilibrated.

    @property
    def rank(self) -> int:
        return len(self.data)


def reduce(
    matrix: np.ndarray, targets: np.ndarray, noise: np.ndarray, order: np.ndarray | None
) -> Reduced:
    """`noise` is each column's rounding. If `order` is given, the columns are in it, and triangular."""
    norms = linalg.column_norms(matrix)
    threshold = np.maximum(CUTOFF * norms, noise)
    threshold[threshold == 0] = 1.0
    if order is not None:
        rank = np.count_nonzero(matrix.diagonal())
        if not matrix[rank:].any() and norms[:rank].all():
            least, greatest = linalg.extreme_singular_values(matrix[:rank, :rank] / norms[:rank])
            if least > 4 * (threshold[:rank] / norms[:rank]).max(initial=0):
                return _finish(order, matrix[:rank], targets, norms, threshold, greatest / least)
    scaled = matrix / threshold
    live = abs(scaled).max(axis=1) > 1e-4  # Far fewer than all, when there are few rows of data.
    live[0] = True
    packed, pivots, scales = pivoted_qr(scaled[live])
    rank = int(np.argmin(np.append(abs(packed.diagonal()) > 1, False)))
    rotated = np.vstack([apply_reflectors(packed, scales, targets[live], "T"), targets[~live]])
    data, norms = np.triu(packed[:rank]) * threshold[pivots], norms[pivots]
    least, greatest = linalg.extreme_singular_values(data[:, :rank] / norms[:rank])
    order = pivots if order is None else order[pivots]
    return _finish(order, data, rotated, norms, threshold[pivots], greatest / max(least, 1e-300))


def _finish(
    order: np.ndarray,
    data: np.ndarray,
    targets: np.ndarray,
    norms: np.ndarray,
    threshold: np.ndarray,
    condition: float,
) -> Reduced:
    rank, size = data.shape
    null = np.zeros((size, size - rank))
    if rank < size:
        # In echelon form. Rounding in it must go: in the user's units it could dwarf real entries.
        leading, dependent = np.asfortranarray(data[:, :rank]), data[:, rank:]
        shares = linalg.solve_upper(leading, dependent)
        rounding = np.maximum(threshold[rank:], min(2e-14 * condition, 1e-8) * norms[rank:])
        cleaned = np.where(abs(shares) * norms[:rank, None] > rounding, shares, 0.0)
        rebuilt = linalg.product(leading, cleaned)
        harmless = linalg.column_norms(rebuilt - dependent) <= threshold[rank:]
        data = np.hstack([leading, np.where(harmless, rebuilt, dependent)])
        null[order] = np.vstack([-np.where(harmless, cleaned, shares), np.eye(size - rank)])
    return Reduced(
        order, data, targets[:rank], linalg.column_norms(targets[rank:]) ** 2, null, condition
    )
