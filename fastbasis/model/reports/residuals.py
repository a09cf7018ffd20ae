"""Tests of residuals for a pattern, for correlation, for uneven spread and for heavy tails.

Each gives a result only if it is both too strong for chance and large enough to matter.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri, ndtri

_LEAST_SHARE = 0.003  # Of the residuals' variance, for a pattern.
_LEAST_CORRELATION = 0.1
_LEAST_SPREAD_RATIO = 1.5
_LEAST_TAIL_RATIO = 1.07  # Student's t on five degrees of freedom has 1.085.
_LEAST_DISPERSION = 1.2
_ROWS_PER_CELL = 3
_MOST_PAIRS = 200


def rank_shares(values: np.ndarray) -> np.ndarray:
    """The share of the values that lie below each one."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts)[inverse] / len(values)


def cells_of(shares: Sequence[np.ndarray], side: int) -> np.ndarray:
    """Each row's cell, in a grid that cuts each input into `side` parts with equally many rows."""
    parts = [(side * own).astype(np.intp) for own in shares]
    return np.ravel_multi_index(parts, [side] * len(parts))


def cell_means(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the mean over its cell."""
    return np.bincount(cells, values)[cells] / np.bincount(cells)[cells]


class Pattern(NamedTuple):
    inputs: tuple[int, ...]
    share: float  # Of the residuals' variance that it explains.
    side: int  # Of the grid that shows it best.


class Chance(NamedTuple):
    """What a sound model may leave in the means of cells."""

    level: float  # The most often that a test may be wrong.
    inflation: float = 1.0  # Of their variance, by correlated errors.
    dof: float = 0.0  # On new rows, the fit's own error adds a χ² on this many degrees of freedom,
    fit_share: float = 0.0  # times this.


def patterns(shares: list[np.ndarray], residuals: np.ndarray, chance: Chance) -> list[Pattern]:
    """Along single inputs, or else over pairs of them, from the strongest down."""
    singles = [(place,) for place in range(len(shares))]
    pairs = itertools.islice(itertools.combinations(range(len(shares)), 2), _MOST_PAIRS)
    found: list[Pattern] = []
    for candidates in (singles, list(pairs)):
        own = chance._replace(level=chance.level / (2 * len(candidates) or 1))
        alone = {pattern.inputs[0] for pattern in found}
        for inputs in candidates:
            if alone.isdisjoint(inputs) and (best := _pattern(inputs, shares, residuals, own)):
                found.append(best)
    return sorted(found, key=lambda pattern: -pattern.share)


def _pattern(
    inputs: tuple[int, ...], shares: list[np.ndarray], residuals: np.ndarray, chance: Chance
) -> Pattern | None:
    """A χ² test that the mean of each cell is 0, on grids from fine to coarse."""
    grids = list(_cell_sums([shares[place] for place in inputs], residuals))
    variance, level, found = np.mean(residuals**2), chance.level / max(len(grids), 1), []
    for side, (counts, sums, squares) in grids:
        # A cell is judged by its own spread where that is larger, so that outliers show no pattern.
        statistic, n_cells = (sums**2 / np.maximum(squares, counts * variance)).sum(), len(counts)
        excused = chance.fit_share * chdtri(np.clip(chance.dof, 1, n_cells), level)
        share = ((sums**2 / counts).sum() / variance - n_cells) / len(residuals)
        if statistic / chance.inflation > excused + chdtri(n_cells, level) and share > _LEAST_SHARE:
            found.append(Pattern(inputs, share, side))
    return max(found, key=lambda pattern: pattern.share, default=None)


def _cell_sums(shares: list[np.ndarray], residuals: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The side of each grid, with the count, the sum and the sum of squares of used cells."""
    n_axes = len(shares)
    side = 2 ** int(np.log2(max(len(residuals) / _ROWS_PER_CELL, 1)) / n_axes)
    cells = cells_of(shares, side)
    sums = np.array([np.bincount(cells, residuals**power, side**n_axes) for power in range(3)])
    while side > 1:
        yield side, sums[:, sums[0] > 0]
        side //= 2
        sums = sums.reshape(3, *[side, 2] * n_axes).sum(axis=tuple(range(2, 2 * n_axes + 1, 2)))


def is_correlated(first: float, n_rows: int, dof: float, level: float) -> bool:
    """Whether the residuals of neighbours have too much correlation."""
    bound = -ndtri(level / 2) / np.sqrt(n_rows) + (first < 0) * dof / n_rows  # A fit lowers it.
    return bool(abs(first) > max(bound, _LEAST_CORRELATION))


def noise_correlation(correlations: np.ndarray, n_rows: int) -> float:
    """The most of the correlation of neighbours that AR(1) errors could explain.

    On sorted rows a smooth misfit makes neighbours alike too. But then the correlation falls ever
    faster with the lag, and that of such errors ever more slowly: by a share 1 − ρ at each.
    """
    _, first, second = correlations[:3]
    half = (np.cumprod(correlations[1:] > first / 2).sum() - 1) // 2
    near, middle, far = correlations[[1, 1 + half, 1 + 2 * half]]
    if half > 0 and middle - far > 1.6 * (near - middle):
        return 0.0
    estimate, doubt = (first - second) / max(1 - first, 1e-300), 2 / np.sqrt(n_rows)
    if not 2 * doubt < estimate < 1 + 4 * doubt:
        return 0.0
    return float(np.clip(min(first, estimate) + doubt, 0, 0.999))


class Spread(NamedTuple):
    place: int  # Of the input along which it changes.
    ratio: float  # Of the greatest to the least.
    is_rising: bool
    sizes: np.ndarray  # Of the residuals around each row.


def uneven_spread(shares: list[np.ndarray], residuals: np.ndarray, chance: Chance) -> Spread | None:
    """The strongest change along any input, by Kruskal and Wallis's test of the absolute values."""
    sizes, side = abs(residuals), int(np.clip(len(residuals) // 40, 2, 8))
    ranks = rank_shares(sizes)
    ranks, found = (ranks - ranks.mean()) / (ranks.std() or 1.0), []
    capped = np.minimum(sizes, np.quantile(sizes, 0.98))
    for place, own in enumerate(shares):
        cells = cells_of([own], side)
        statistic = (cell_means(cells, ranks) ** 2).sum() / chance.inflation
        if chdtrc(len(np.unique(cells)) - 1, statistic) < chance.level / len(shares):
            local = np.maximum(cell_means(cells, capped), 1e-9 * capped.mean())
            is_rising = bool(local[own.argmax()] > local[own.argmin()])
            found.append(Spread(place, local.max() / local.min(), is_rising, local))
    strong = (spread for spread in found if spread.ratio > _LEAST_SPREAD_RATIO)
    return max(strong, key=lambda spread: spread.ratio, default=None)


def is_overdispersed(residuals: np.ndarray, level: float) -> bool:
    """Whether Pearson's residuals have a variance above 1."""
    squares = residuals**2
    doubt = -ndtri(level) * squares.std() / np.sqrt(len(squares))
    return bool(squares.mean() > max(1 + doubt, _LEAST_DISPERSION))


def has_heavy_tails(residuals: np.ndarray, level: float) -> bool:
    """Geary's test: the standard deviation over the mean deviation is √(π/2) for normal errors."""
    deviations = abs(residuals - residuals.mean())
    excess = np.log(np.mean(deviations**2) / deviations.mean() ** 2 * 2 / np.pi) / 2
    standard_error = np.sqrt((np.pi - 3) / 2 / len(residuals))
    # The statistic is skewed in small samples, for which 1.4 allows.
    return bool(excess > max(np.log(_LEAST_TAIL_RATIO), -1.4 * ndtri(level) * standard_error))
