"""The score that the strengths minimise, and the evidence, for the dense and sparse solvers."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

_FEWEST_SPARE = 0.02  # Rows beyond the dof. With fewer, "gcv" is a ratio of two roundings.


class Score(NamedTuple):
    """What the strengths minimise, on the scale of a deviance.

    "auto" is (N − unpenalised)·log(rss + penalty) + log det H − log det S, where H is the penalised
    Gram matrix, and "gcv" is N·log(rss / (N − dof)²). If the noise's variance is a known `scale`,
    the first becomes (rss + penalty) / scale + ..., and the second rss / scale + 2·dof.
    """

    method: str
    n_rows: Any  # A number, or one for each problem.
    n_unpenalised: int
    scale: float | None = None

    @property
    def is_likelihood(self) -> bool:
        return self.method == "auto"

    @property
    def n_residuals(self) -> float:
        """The number of residuals in the misfit."""
        return self.n_rows - self.n_unpenalised * self.is_likelihood

    def misfit(self, squares: np.ndarray) -> np.ndarray:
        return self.n_residuals * np.log(squares) if self.scale is None else squares / self.scale

    def precision(self, squares: np.ndarray) -> np.ndarray:
        """The derivative of `misfit`."""
        if self.scale is None:
            return self.n_residuals / squares
        return np.full_like(squares, 1 / self.scale)

    def misfit_curvature(self, penalties: np.ndarray, squares: np.ndarray) -> np.ndarray | float:
        """The Hessian's part from estimating the noise, for penalties with a column a target."""
        shares = penalties / squares
        return -self.n_residuals * shares @ shares.T if self.scale is None else 0.0

    def charge(self, dof: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What "gcv" adds for the degrees of freedom of the held variables, and its derivative."""
        if self.scale is not None:
            return 2 * dof, np.full_like(dof, 2.0)
        spare = self.n_rows - self.n_unpenalised - dof
        # A wall keeps the search away from interpolation.
        slope = np.where(spare < _FEWEST_SPARE, 2.0, 1.0)
        spare = np.maximum(np.minimum(spare, 2 * spare - _FEWEST_SPARE), 1e-100)
        return -2 * self.n_rows * np.log(spare), 2 * self.n_rows * slope / np.maximum(spare, 1e-9)


def log_evidence(
    squares: np.ndarray, volume: Any, n_contrasts: float, log_weight: float, scale: float | None
) -> np.ndarray:
    """The log density of each target's contrasts: of what the unpenalised variables cannot fit.

    `squares` is rss + penalty, `volume` is log det H − log det S, and `log_weight` is a mean.
    """
    if n_contrasts <= 0:
        return np.full(len(squares), np.nan)
    variance = squares / n_contrasts if scale is None else scale
    misfit = n_contrasts * (np.log(2 * np.pi * variance) - log_weight) + squares / variance
    return -(misfit + volume) / 2
