"""A sparse state holds normal equations. Where their rounding could matter, the rows mend it."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from fastbasis.dataset import Advance, Dataset
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates, Solver
from fastbasis.gram.sparse_sums import SparseSums
from fastbasis.gram.state import State
from fastbasis.model import Model
from fastbasis.solve.penalties import Penalty
from fastbasis.sources import Chunk
from fastbasis.sparse.solution import SparseSolution

_LEAST_PIVOT = 1e-6  # Below this share of its diagonal, the fit could err by 1e-9.
_LEAST_RESIDUAL = 1e-8  # Below this share of the sums that it is the difference of, rss is vague.
_MOST_REDONE = 5000  # Up to so many functions, a dense fit is bearable.


def refined(state: State, model: Model, data: Dataset, penalty: Penalty) -> Model:
    """The model, after a pass over the rows if it needs one and they can be read again."""
    estimates, training, sums = model._estimates, state.training, state.sums
    found, intercept = estimates.details, estimates.has_intercept
    if not (isinstance(sums, SparseSums) and data.source.rereadable):
        return model
    is_chosen = isinstance(penalty.strengths, str)
    if not isinstance(found, SparseSolution) or (
        found.least_pivot < _LEAST_PIVOT and not is_chosen and training.form.size <= _MOST_REDONE
    ):
        state = data.add_to(State.empty(training.basis, training.targets).densified())
        return Model(state.training, Solver(state, intercept=intercept).solve(penalty))
    coef = _shifted(training, estimates)
    sizes = sums.totals + 2 * sums.half.diagonal() @ coef**2
    if found.least_pivot >= _LEAST_PIVOT and (estimates.rss >= _LEAST_RESIDUAL * sizes).all():
        return model
    total = data.total(training, functools.partial(_products, training, coef))
    sums = SparseSums(sums.half, total[: len(coef)], total[len(coef) :].diagonal(), coef)
    solver = Solver(replace(state, sums=sums), intercept=intercept)
    better = solver.solve(penalty, start=estimates.alpha if is_chosen else None)
    better = replace(better, total_squares=estimates.total_squares)
    return Model(training.counting(0, 0, 0.0, "refined"), better)


def _shifted(training: Training, estimates: Estimates) -> np.ndarray:
    return estimates.working - np.eye(training.form.size, 1) * training.scaling.target_shift


def _products(training: Training, coef: np.ndarray, chunk: Chunk, advance: Advance) -> np.ndarray:
    """The products of [Φ, r] with w·r, for the residuals r."""
    rows = training.rows_of(chunk, advance)
    return replace(training.design(rows.weighted), reference=coef).rmatvec(rows)
