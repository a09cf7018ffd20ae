"""Numerical rank: what the data determines, and the directions that it leaves open."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.solve.matrices import apply_reflectors, pivoted_qr
from fastbasis.solve.system import Equations

CUTOFF = 1e-13
"""A column adds nothing if this share of it is all that the others cannot give."""


class Reduced(NamedTuple):
    equations: Equations  # Upper trapezoidal, with a row for each rank.
    null: np.ndarray  # Directions of the variables, a column each, that change nothing.
    condition: float  # Over what is kept, with the columns equilibrated.

    @property
    def rank(self) -> int:
        return len(self.equations.data)


def reduce(whole: Equations, noise: np.ndarray) -> Reduced:
    """The same equations without what is only rounding. `noise` is that of each column."""
    norms = linalg.column_norms(whole.data)
    threshold = np.maximum(CUTOFF * norms, noise)
    threshold[threshold == 0] = 1.0
    as_it_stands = _as_it_stands(whole, norms, threshold) if whole.is_triangular else None
    return as_it_stands or _by_pivoting(whole, norms, threshold)


def _as_it_stands(whole: Equations, norms: np.ndarray, threshold: np.ndarray) -> Reduced | None:
    """Reduce a triangle whose columns are clearly independent, but for some at the end."""
    data = whole.data
    rank = _leading_count(abs(data.diagonal()) > threshold[: len(data)])
    if rank < len(norms) and (linalg.column_norms(data[rank:, rank:]) > threshold[rank:]).any():
        return None
    least, greatest = linalg.extreme_singular_values(data[:rank, :rank], norms[:rank])
    if least <= 4 * (threshold[:rank] / norms[:rank]).max(initial=0):
        return None
    return _truncated(whole, rank, norms, threshold, greatest / least)


def _by_pivoting(whole: Equations, norms: np.ndarray, threshold: np.ndarray) -> Reduced:
    scaled, rhs = whole.data / threshold, whole.rhs
    live = abs(scaled).max(axis=1) > 1e-4  # Far fewer than all, when there are few rows of data.
    live[0] = True
    packed, pivots, scales = pivoted_qr(scaled[live])
    rank = _leading_count(abs(packed.diagonal()) > 1)
    rhs = np.vstack([apply_reflectors(packed, scales, rhs[live], "T"), rhs[~live]])
    norms, threshold = norms[pivots], threshold[pivots]
    data = np.triu(packed[:rank]) * threshold
    least, greatest = linalg.extreme_singular_values(data[:, :rank] / norms[:rank])
    condition = greatest / max(least, 1e-300)
    pivoted = Equations(whole.order[pivots], data, rhs, whole.leftover, is_triangular=True)
    return _truncated(pivoted, rank, norms, threshold, condition)


def _leading_count(flags: np.ndarray) -> int:
    return len(flags) if flags.all() else int(flags.argmin())


def _truncated(
    triangular: Equations, rank: int, norms: np.ndarray, threshold: np.ndarray, condition: float
) -> Reduced:
    """The first `rank` rows of some triangular equations."""
    order, data, rhs, leftover, _ = triangular
    size = len(order)
    data = np.asfortranarray(data[:rank]) if rank == size else np.array(data[:rank], order="F")
    null = np.zeros((size, size - rank))
    if rank < size:
        # In echelon form. Rounding in it must go: in the user's units it could dwarf real entries.
        leading, dependent = data[:, :rank], data[:, rank:]
        shares = linalg.solve_upper(leading, dependent)
        rounding = np.maximum(threshold[rank:], min(2e-14 * condition, 1e-8) * norms[rank:])
        cleaned = np.where(abs(shares) * norms[:rank, None] > rounding, shares, 0.0)
        rebuilt = linalg.product(leading, cleaned)
        harmless = linalg.column_norms(rebuilt - dependent) <= threshold[rank:]
        data[:, rank:] = np.where(harmless, rebuilt, dependent)
        null[order] = np.vstack([-np.where(harmless, cleaned, shares), np.eye(size - rank)])
    leftover = leftover + linalg.column_norms(rhs[rank:]) ** 2
    return Reduced(Equations(order, data, rhs[:rank], leftover, True), null, condition)
