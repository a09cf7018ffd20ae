"""The test that a term is zero, from its posterior and its penalty.

In suitable directions, the data gives independent estimates z of the term, which are standard
normal if it is zero. Directions that go free add their z² to the statistic, as in an F test. The
penalised ones add the likelihood ratio of a variance component, at its best strength. That is 0
more than half of the time, and otherwise about χ² on one degree of freedom.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastbasis import linalg

_INDEPENDENT = 1e-9  # Weaker directions of the scaled root are constraints, or have no digits.
_FREE = 1e-12
_LEAST_DATA_SHARE = 1e-5  # It is 1 less the penalty's share, so a smaller one has too few digits.
_LEAST_CHANCE = 0.35  # That a likelihood ratio is above 0, as it is for one spline.
_CHANCE_OF_SEVERAL = 0.6  # The same in simulations where several strengths hold the same functions.


class TermPenalty(NamedTuple):
    matrix: np.ndarray  # In the term's `Directions`.
    n_strengths: int
    is_by_level: bool  # Then each strength holds functions of its own.


class Directions(NamedTuple):
    """The directions in which a term can move, each with a posterior variance of 1."""

    mixes: np.ndarray  # Of the columns of the posterior's root, a column each.
    estimates: np.ndarray


def directions_of(root: np.ndarray, coef: np.ndarray, null: np.ndarray) -> Directions:
    """The directions of a term whose covariance is root·rootᵀ. Others can do what `null` spans."""
    scales = linalg.column_norms(root.T)[:, None]
    scales[scales == 0] = scales.max() or 1.0
    scaled, null = np.column_stack([root, coef]) / scales, null / scales
    if (null := null[:, null.any(axis=0)]).size:
        span = scipy.linalg.orth(null / linalg.column_norms(null), _INDEPENDENT)
        scaled -= linalg.product(span, linalg.product(span.T, scaled))
    left, singular, right = scipy.linalg.svd(scaled[:, :-1], False)
    kept = singular > _INDEPENDENT * singular.max(initial=1.0)
    return Directions(right[kept].T, scaled[:, -1] @ left[:, kept] / singular[kept])


def p_value(
    directions: Directions,
    penalty: TermPenalty,
    spare_rows: float,
    ratios: np.ndarray,
    prior_ratio: float,
) -> float:
    """NaN if nothing can be tested. The estimates must be in units of the noise.

    Args:
        ratios: For sandwich errors, their variance along each column of the root, over the model's.
            It is empty without them.
        prior_ratio: The same for the penalty's part of that variance.
    """
    from scipy.special import bdtr, chdtrc, fdtrc

    if not len(penalty.matrix):
        return np.nan
    held, rotation = scipy.linalg.eigh(penalty.matrix, driver="evd")
    rounding = held[-1] - 1  # The penalty's share of a direction cannot be above 1.
    count = int(np.count_nonzero(1 - held > max(_LEAST_DATA_SHARE, 5 * rounding)))
    n_free = int(np.count_nonzero(held < _FREE))
    if rounding > 0.1:
        return np.nan
    n_strengths, chance = penalty.n_strengths * (n_free < len(held)), _LEAST_CHANCE
    if n_strengths > 1 and not penalty.is_by_level:
        n_strengths, chance = 1, _CHANCE_OF_SEVERAL
    if ratios.size:  # A sandwich of few clusters is sound in only a few directions.
        count = min(count, n_free + int(spare_rows / 4))
    held, rotation = held[:count], rotation[:, :count]
    z = directions.estimates @ rotation / np.sqrt(1 - held)
    if ratios.size and count:
        mixes = linalg.product(directions.mixes, rotation) * np.sqrt(ratios)[:, None]
        covariance = (linalg.cross(mixes) - np.diag(prior_ratio * held)) / np.sqrt(
            np.outer(1 - held, 1 - held)
        )
        if (upper := linalg.cholesky(covariance, 1e10)) is None:
            return np.nan
        z = linalg.solve_upper(upper, z[:, None], transposed=True)[:, 0]
        if n_strengths:  # Whitening uses up about one cluster for each direction.
            z *= np.sqrt(1 - count / (spare_rows + 1))
    signals = (1 - held[n_free:]) / held[n_free:]
    statistic = z[:n_free] @ z[:n_free] + _likelihood_ratio(z[n_free:], signals)
    if len(signals):
        n_alike = signals.sum() ** 2 / (signals @ signals)
        chance = max(chance, chdtrc(n_alike, n_alike))
    n_active = np.arange(n_strengths + 1)
    chances, dofs = np.diff(bdtr(n_active, n_strengths, chance), prepend=0), n_free + n_active
    tails = fdtrc(dofs.clip(1), spare_rows, statistic / dofs.clip(1))
    return float(min(chances @ np.where(dofs, tails, statistic == 0), 1.0))


def _likelihood_ratio(z: np.ndarray, signals: np.ndarray) -> float:
    """Twice the log, where z has the variances 1 + t·signals at the best t, against t = 0."""
    if not len(z):
        return 0.0
    multipliers = np.exp(np.arange(-6, 40, 0.2)) / signals.max()
    variances = 1 + np.outer(multipliers, signals)
    return max(((1 - 1 / variances) @ z**2 - np.log(variances).sum(axis=1)).max(), 0.0)
