"""Widths for a fit that must pass through every row, however noisy."""

from __future__ import annotations

import numpy as np

from fastbasis import linalg
from fastbasis.bases.families.centers import distinct_rows, nearest_gap
from fastbasis.bases.families.kernel_matrix import KernelFactor, Process
from fastbasis.fitting.widths.evidence import Observations

_MOST_ROWS = 1200
_LEAST_PIVOT = 1e-9  # As a share of the largest. K's condition number is then about 1e12 at most.
_STEP = 2**-0.5


def narrowed_to_interpolate(kernel: str, rows: Observations, width: np.ndarray) -> np.ndarray:
    """These widths, narrowed until K can be inverted and the noise-free likelihood stops rising."""
    rows = rows.take(distinct_rows(rows.points))
    from_middle = np.square(rows.points / width).sum(axis=1)
    rows = rows.take(np.argsort(from_middle, kind="stable")[:_MOST_ROWS])
    # Weights mean nothing to an interpolant.
    targets = rows.targets / np.maximum(rows.roots, 1e-300)
    targets = targets - targets.mean(axis=0)
    gap = nearest_gap(rows.points / width)
    best, least, times = width, np.inf, min(1.0, 4096 * gap)
    while times > gap / 64 and (least == np.inf or times > gap):
        score = _deviance(Process.of(kernel, rows.points, width * times).factored(), targets)
        if score >= least and least < np.inf:
            break
        best, least, times = (width * times if score < np.inf else best), score, times * _STEP
    return best if least < np.inf else width * min(1.0, gap)


def _deviance(factor: KernelFactor, targets: np.ndarray) -> float:
    """−2 log likelihood without noise, up to a constant; infinite if K is all but singular."""
    pivots = factor.upper.diagonal() ** 2
    if len(factor.kept) < len(targets) or not len(pivots) or pivots[-1] < _LEAST_PIVOT * pivots[0]:
        return np.inf
    process = factor.process
    trend = process.polynomials(process.centers[factor.pivots]) @ targets[process.anchors]
    whitened = linalg.solve_upper(factor.upper, targets[factor.pivots] - trend, transposed=True)
    squares = np.square(whitened).sum(axis=0) + 1e-300
    return float(len(pivots) * np.log(squares).mean() + np.log(pivots).sum())
