"""Which null directions leave a result open, and which are only the overlap of a constant.

An intercept beside a full set of indicators has a null direction, but it changes no prediction at
any input, and a convention settles it. Any other null direction is something that the data cannot
determine.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.linalg

from fastbasis import linalg
from fastbasis.solve.problem import Problem
from fastbasis.solve.rank import CUTOFF

_SAME = 1e-7  # Null directions are known to this share of their size, or better.
_MARGIN = 100.0  # A new row must move by this many times the rounding of all the training rows.


def open_directions(
    problem: Problem,
    null: np.ndarray,
    overlaps: np.ndarray,
    centred: Callable[[np.ndarray], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """The undetermined directions, in working coefficients and in θ.

    Args:
        overlaps: Combinations of the working functions that are zero at any input, a column each.
        centred: The map that moves constants between terms.
    """
    coordinates, norms = problem.coordinates, problem.norms[:, None]
    to_user, sizes = coordinates.to_user, abs(null * norms).max(axis=0, initial=0)
    settled, is_empty = null.copy(), sizes == 0
    if overlaps.size and not is_empty.all():
        # A function with no rows is open by itself, and does not make its neighbours so.
        is_unused = abs(coordinates.working(null[:, is_empty])).sum(axis=1) > 0
        working = coordinates.working(null[:, ~is_empty])
        mixes = _shared(working, overlaps * ~is_unused[:, None])
        harmless = linalg.product(null[:, ~is_empty], mixes)
        of_harmless = linalg.product(to_user, harmless)[1:]
        amounts = _least_squares(of_harmless, linalg.product(to_user, null[:, ~is_empty])[1:])
        settled[:, ~is_empty] -= linalg.product(harmless, amounts)
    largest = abs(null).max(axis=0)
    settled[abs(settled) * np.where(norms, norms, 1) < _SAME * np.where(norms, sizes, largest)] = 0
    is_open = np.flatnonzero(settled.any(axis=0))
    null, settled = null[:, is_open], settled[:, is_open]
    user = linalg.product(to_user, settled)
    user[abs(user) < _SAME * linalg.product(abs(to_user), abs(settled))] = 0.0
    moved = centred(user)
    moved[(moved != user) & (abs(moved) < _SAME * (abs(user) * (moved != user)).max(axis=0))] = 0.0
    working = coordinates.working(null)
    rounding = np.maximum(problem.thresholds @ abs(null), linalg.column_norms(problem.fitted(null)))
    total_weight = problem.total_weight
    rounding = np.where(rounding > 0, rounding, CUTOFF * np.sqrt(total_weight) * largest[is_open])
    rounding *= _MARGIN * np.sqrt(problem.n_rows / total_weight)
    return working / rounding, moved / rounding


def _shared(columns: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The mixes of some independent columns that also lie in the span of the others."""
    lengths = linalg.column_norms(columns)
    lengths[lengths == 0] = 1.0
    span = scipy.linalg.orth(others, 1e-10)
    mixes = _least_squares(columns / lengths, span)
    _, gaps, vectors = scipy.linalg.svd(span - linalg.product(columns / lengths, mixes), False)
    return mixes @ vectors[gaps < 10 * _SAME].T / lengths[:, None]


def _least_squares(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    if not (matrix.size and right.size):
        return np.zeros((matrix.shape[1], right.shape[1]))
    return scipy.linalg.lstsq(matrix, right, 1e-15, lapack_driver="gelsy")[0]
