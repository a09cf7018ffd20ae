"""`Settings`: what a fit is asked to minimise, whatever its basis and its rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastbasis.bases import Basis
from fastbasis.estimation import Estimates, Solver, penalty_for
from fastbasis.gram.state import State
from fastbasis.solve.penalties import Penalty


class Settings(NamedTuple):
    """`fit`'s arguments of these names, and the scale to choose strengths for, if one is given."""

    alpha: Any = "auto"
    penalty: Any = None
    intercept: bool = True
    scale: float | None = None

    @property
    def is_default(self) -> bool:
        is_auto = isinstance(self.alpha, str) and self.alpha == "auto"
        return is_auto and self.penalty is None and self.intercept is True

    @property
    def is_unpenalised(self) -> bool:
        return np.isscalar(self.alpha) and self.alpha == 0

    @property
    def has_matrix(self) -> bool:
        return not (self.penalty is None or isinstance(self.penalty, str))

    def penalty_on(self, basis: Basis) -> Penalty:
        return penalty_for(basis, self.alpha, self.penalty)

    def solve(self, state: State, totals: np.ndarray | None = None) -> Estimates:
        """`totals` is Φᵀw, if the state has other weights."""
        solver = Solver(state, intercept=self.intercept, totals=totals)
        return solver.solve(self.penalty_on(state.training.basis), scale=self.scale)
