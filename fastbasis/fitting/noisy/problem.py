"""What the fits under other noise share: the user's settings, and the form of a result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastbasis.bases import Basis
from fastbasis.dataset import Dataset
from fastbasis.design.rows import Rows
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates, Solver, penalty_for
from fastbasis.gram.state import State
from fastbasis.noise.record import Noise
from fastbasis.sources import Chunk


class Settings(NamedTuple):
    """`fit`'s arguments of these names."""

    alpha: Any = "auto"
    penalty: Any = None
    intercept: bool = True

    @property
    def has_matrix(self) -> bool:
        return not (self.penalty is None or isinstance(self.penalty, str))

    def solver(self, basis: Basis) -> Callable[..., Estimates]:
        asked = penalty_for(basis, self.alpha, self.penalty)

        def solve(
            state: State,
            scale: float | None = None,
            earlier: Estimates | None = None,
            is_fixed: bool = False,
        ) -> Estimates:
            """`scale` is the variance at weight 1, if known. `is_fixed` keeps earlier strengths."""
            penalty = asked
            if earlier and is_fixed and isinstance(self.alpha, str):
                kind = "smooth" if self.penalty is None else self.penalty
                penalty = penalty_for(basis, earlier.alpha, kind)
            if scale is None or not isinstance(penalty.strengths, str):
                return Solver(state, intercept=self.intercept).solve(penalty)
            n = 10_000 * state.training.form.size
            sums = state.triangle._replace(leftover=np.full(1, n * scale))
            state = replace(state, sums=sums, training=state.training._replace(n_rows=n))
            return Solver(state, intercept=self.intercept).solve(penalty)

        return solve


class Fit(NamedTuple):
    state: State  # Of the least-squares problem that the estimates solve.
    training: Training  # With the counts of the rows as they were given.
    estimates: Estimates
    noise: Noise
    rows_of: Callable[[Chunk], Rows] | None = None  # The working rows, if they differ.
    sandwich_factor: float = 1.0


Method = Callable[[Dataset, Noise, Basis, Settings, Fit | None], Fit]
"""Fits a resolved basis. It may start from an earlier fit to the same rows."""
