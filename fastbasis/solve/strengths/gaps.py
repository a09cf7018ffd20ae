"""The least strength of a surface's slope penalty, where its data has gaps.

Detail that is too fine for the knots looks like noise, yet wild coefficients at the edge of a gap
can fit some of it, and the likelihood would choose them. So the prior may expect no wider a step
between neighbouring coefficients than a few standard deviations of the target.
"""

from __future__ import annotations

import numpy as np

from fastbasis.solve.penalties import Penalty

WEAK = 10.0
"""The noise is judged by a fit whose log strengths are this far below those that match the data."""

_WIDEST_STEP = 3.0  # In standard deviations of the target.
_MANY_GAPS = 0.1  # With this share of the functions in gaps, the limit holds in full.
_WEAK_BIAS = 1e-4  # The share of a target that the weak fit may miss though there is no noise.


def gap_factors(penalty: Penalty, squares: np.ndarray) -> np.ndarray:
    """For each strength: 0 if it needs no floor, and up to 1 if its term's data has many gaps.

    Args:
        squares: Σw·φ² for each of `coef`. Only its ratios within a term matter.
    """
    factors = dict.fromkeys(penalty.labels, 0.0)
    for term in penalty.terms:
        for label in {margin.label for margin in term.margins if margin.guards_gaps}:
            factors[label] = min(1.0, _share_in_gaps(squares[term.places]) / _MANY_GAPS)
    return np.array(list(factors.values()))


def least_logs(factors: np.ndarray, unexplained: float, mean_weight: float) -> np.ndarray:
    """The floors of the log strengths, from the share of the variance that the weak fit leaves."""
    noise = max(unexplained - _WEAK_BIAS, 0.0) * mean_weight
    return np.log(factors * noise / _WIDEST_STEP**2 + 1e-305)


def _share_in_gaps(squares: np.ndarray) -> float:
    """The share of a product's functions with far less data than the others in their lines."""
    shares, expected = squares / squares.sum(), np.ones(squares.shape)
    for axis in range(shares.ndim):
        expected *= shares.sum(axis=tuple(np.delete(range(shares.ndim), axis)), keepdims=True)
    return float(np.mean(shares <= 1e-4 * expected))
