"""The direct solution of a state's sums.

Sums that come from normal equations lose digits. Where that could matter, the rows mend it.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from fastbasis import linalg
from fastbasis.dataset import Dataset
from fastbasis.estimation import Estimates, Solver
from fastbasis.fitting.solvers.iterative import EXACT, Correction, residual_products
from fastbasis.gram import routes
from fastbasis.gram.routes import dense
from fastbasis.gram.routes.batch import gram_cost
from fastbasis.gram.sparse_sums import SparseSums
from fastbasis.gram.state import State
from fastbasis.model import Model
from fastbasis.solve.penalties import Penalty
from fastbasis.sparse.solution import SparseSolution

_LEAST_PIVOT = 1e-6  # Below this share of its diagonal, the fit could err by 1e-9.
_MOST_REDONE = 5000  # Up to so many functions, a dense fit is bearable.


def solved_directly(state: State, penalty: Penalty, intercept: bool) -> Model:
    return Model(state.training, Solver(state, intercept=intercept).solve(penalty))


def refined(state: State, model: Model, data: Dataset, penalty: Penalty) -> Model | None:
    """The model, after passes over the rows if it needs them. None if they do not converge."""
    if isinstance(state.sums, SparseSums):
        return refined_if_sparse(state, model, data, penalty)
    if not _feels_rounding(state, model._estimates):
        return model
    corrected = Correction(state, data, model.has_intercept).corrected(penalty)
    return Model(state.training.with_routes("refined"), corrected) if corrected else None


def _feels_rounding(state: State, estimates: Estimates) -> bool:
    """Whether errors as large as those in the Gram matrix could move the fit or its rss."""
    sums, training = state.triangle, state.training
    is_plain = not routes.PLAIN.keys().isdisjoint(training.routes)
    if not is_plain or 2 * gram_cost(training.n_rows, training.form.size) < dense.WORTH_LEEWAY:
        return False
    norms = sums.function_norms[:, None]
    coef = training.scaling.shifted(estimates.working)
    sizes, share = linalg.column_norms(norms * coef), dense.rounding_share(len(norms))
    if (share * sizes**2 > 1e-4 * estimates.rss).any():
        return True
    sensitivity = math.sqrt(np.mean((norms * estimates.draws(8)) ** 2))
    is_felt = (share * sizes * sensitivity > EXACT * np.sqrt(estimates.total_squares)).any()
    return bool(is_felt) and estimates.condition**2 > dense.CONDITION_LIMIT


def refined_if_sparse(state: State, model: Model, data: Dataset, penalty: Penalty) -> Model:
    """The model, after one more pass if its sparse sums have lost too many digits."""
    estimates, training, sums = model._estimates, state.training, state.sums
    found, intercept = estimates.details, estimates.has_intercept
    if not (isinstance(sums, SparseSums) and data.source.rereadable):
        return model
    is_chosen = isinstance(penalty.strengths, str)
    if not isinstance(found, SparseSolution) or (
        found.least_pivot < _LEAST_PIVOT and not is_chosen and training.form.size <= _MOST_REDONE
    ):
        state = data.add_to(State.empty(training.basis, training.targets).densified())
        return solved_directly(state, penalty, intercept)
    coef = training.scaling.shifted(estimates.working)
    sizes = sums.totals + 2 * sums.half.diagonal() @ coef**2
    if found.least_pivot >= _LEAST_PIVOT and (estimates.rss >= dense.LEAST_RESIDUAL * sizes).all():
        return model
    total = data.total(training, functools.partial(residual_products, training, coef, False))
    sums = SparseSums(sums.half, total[: len(coef)], total[len(coef) :].diagonal(), coef)
    solver = Solver(replace(state, sums=sums), intercept=intercept)
    better = solver.solve(penalty, start=estimates.alpha if is_chosen else None)
    better = replace(better, total_squares=estimates.total_squares)
    return Model(training.with_routes("refined"), better)
