"""The minimum of ‖data @ coef − target‖² + alpha·‖coef‖₁, for every alpha at once.

The solution is linear in alpha between the points at which a coefficient leaves 0 or returns to
it. Following it from point to point is exact, also where the columns outnumber the rows. Each
stretch is solved afresh from a QR factor, so errors neither square nor add up.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.kernels.updating import release_column, solve_with_signs, take_column

_DEPENDENT = 1e-11  # A column adds nothing if this share of it is all that the others cannot give.
_ROUNDING = 1e-14
_MOST_STEPS = 100  # For each column. Paths seldom take more than two or three.


class Stretch(NamedTuple):
    """From alpha = `high` down to `low`, the coefficients at `places` are `fit − alpha·slope`."""

    high: float
    low: float
    places: np.ndarray
    fit: np.ndarray
    slope: np.ndarray
    least_rss: float
    rise: float  # The residual sum of squares is `least_rss + rise·alpha²`.

    def coef(self, alpha: float) -> np.ndarray:
        """At an end of the stretch, a coefficient that comes or goes there is exactly 0."""
        values = self.fit - alpha * self.slope
        return np.where(abs(values) > 1e-12 * abs(self.fit), values, 0.0)

    def rss(self, alpha: float) -> float:
        return self.least_rss + self.rise * alpha * alpha


def follow(
    data: np.ndarray, target: np.ndarray, leftover: float, noise: np.ndarray
) -> Iterator[Stretch]:
    """The stretches, from where every coefficient is 0 down to alpha = 0.

    Args:
        leftover: The sum of squares that lies outside these rows.
        noise: How much of each column is rounding.
    """
    rows, n_columns = np.ascontiguousarray(np.column_stack([data, target])), data.shape[1]
    norms = linalg.column_norms(data)
    least_norms = np.maximum(_DEPENDENT * norms, noise)
    least_pulls = np.maximum(_ROUNDING * norms, noise) * np.linalg.norm(target)
    order, signs, out = np.arange(n_columns), np.zeros(n_columns), np.empty((2, n_columns + 1))
    (fit, change), size, alpha = out[:, :-1], 0, np.inf
    for _ in range(_MOST_STEPS * (n_columns + 1)):
        rise = solve_with_signs(rows, signs[:size], out) / 4
        events = _events(signs[:size], fit, change, least_pulls[order[size:]])
        while (below := min(events.max(), alpha)) > 0:
            tied = np.flatnonzero(events >= below)
            column = int(tied[order[tied].argmin()])  # A fixed order among ties cannot cycle.
            if column < size or np.linalg.norm(rows[size:, column]) > least_norms[order[column]]:
                break
            events[column] = 0.0
        if below < alpha:
            in_use = order[:size].copy(), fit[:size].copy(), change[:size] / 2
            yield Stretch(alpha, below, *in_use, out[0, -1] + leftover, rise)
        if (alpha := below) == 0:
            return
        if column < size:
            release_column(rows, size, column)
            for kept in (order, signs):
                kept[column:size] = np.roll(kept[column:size], -1)
            size -= 1
        else:
            order[size], order[column] = order[column], order[size]
            signs[size] = np.sign(fit[column])
            take_column(rows, size, column, out[0])
            size += 1
    raise ValueError(
        "The lasso's path does not end, as the functions are all but dependent. Use fewer "
        'functions, or family="legendre" in the place of powers.'
    )


def _events(
    signs: np.ndarray, fit: np.ndarray, change: np.ndarray, least_pulls: np.ndarray
) -> np.ndarray:
    """The alpha at which each column would come or go, or 0 for never.

    One goes when its coefficient reaches 0, and comes when its product with the residual reaches
    alpha / 2.
    """
    size = len(signs)
    reach, rate = np.abs(fit), 1 - np.sign(fit) * change
    reach[:size], rate[:size] = -signs * fit[:size], -signs * change[:size]
    happens = (rate > 0) & (reach > 0)
    happens[size:] &= reach[size:] > least_pulls
    return np.divide(2 * reach, rate, out=np.zeros(len(fit)), where=happens)
