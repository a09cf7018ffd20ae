"""What the fits under other noise share: the user's settings, and the form of a result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastbasis.bases import Basis
from fastbasis.design.rows import Rows
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates, Solver, penalty_for
from fastbasis.gram.state import State
from fastbasis.noise.record import Noise
from fastbasis.sources import Chunk


class Settings(NamedTuple):
    """`fit`'s arguments of these names, and the scale to choose strengths for, if one is given."""

    alpha: Any = "auto"
    penalty: Any = None
    intercept: bool = True
    scale: float | None = None

    @property
    def has_matrix(self) -> bool:
        return not (self.penalty is None or isinstance(self.penalty, str))

    def solve(self, state: State, totals: np.ndarray | None = None) -> Estimates:
        """`totals` is Φᵀw, if the state has other weights."""
        penalty = penalty_for(state.training.basis, self.alpha, self.penalty)
        return Solver(state, intercept=self.intercept, totals=totals).solve(
            penalty, scale=self.scale
        )


class Fit(NamedTuple):
    state: State  # Of the least-squares problem that the estimates solve.
    training: Training  # With the counts of the rows as they were given.
    estimates: Estimates
    noise: Noise
    rows_of: Callable[[Chunk], Rows] | None = None  # The working rows, if they differ.
    sandwich_factor: float = 1.0


Method = Callable[[Basis, Settings, Fit | None], Fit]
"""Fits a resolved basis. It may start from an earlier fit to the same rows."""
