"""What `solver=` means: how rough the sums may be, and what then corrects their solution."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from fastbasis.bases import Basis
from fastbasis.bases.arguments import MAX_FITTED
from fastbasis.dataset import Dataset
from fastbasis.estimation import no_rows, require_memory
from fastbasis.fitting.settings import Settings
from fastbasis.fitting.solvers.direct import refined, solved_directly
from fastbasis.fitting.solvers.iterative import Correction
from fastbasis.fitting.solvers.planning import ROWS_PER_FUNCTION, best_sketch, sketch_that_pays
from fastbasis.gram.routes import sketched
from fastbasis.gram.routes.batch import Leeway
from fastbasis.gram.state import State
from fastbasis.model import Model
from fastbasis.solve.penalties import Penalty
from fastbasis.sparse.solution import can_solve

SOLVERS = ("auto", "direct", "iterative")

_MOST_TARGETS = 16  # Each adds to the cost of every pass.


def solved(basis: Basis, data: Dataset, settings: Settings, solver: str) -> Model:
    """The model of some data. Where a quicker way fails, the direct one takes over."""
    empty = State.empty(basis, data.source.targets)
    if not empty.is_sparse:
        require_memory(empty.training.form.size)
    penalty, intercept = settings.penalty_on(basis), settings.intercept
    empty = _planned(empty, data, penalty, solver)
    state = data.add_to(empty)
    model: Model | None
    if empty.leeway and (solver == "iterative" or empty.leeway.group_size > 1):
        model = _iterated(state, data, penalty, intercept, empty.leeway.group_size)
    else:
        model = solved_directly(state, penalty, intercept)
        if empty.leeway or (state.is_sparse and solver == "auto"):
            model = refined(state, model, data, penalty)
    return model or solved_directly(data.state_of(basis), penalty, intercept)


def _planned(empty: State, data: Dataset, penalty: Penalty, solver: str) -> State:
    """The empty state with the kind of sums, and the leeway, that the solver calls for."""
    if solver == "iterative":
        _check_iterative(empty, data, penalty)
        group_size, _ = best_sketch(empty.training.design(), data.count(), penalty, 0.0)
        return State.without_rows(empty.training, Leeway(group_size=group_size))
    if solver == "direct":
        return empty
    if empty.is_sparse:
        return empty if can_solve(penalty) else empty.densified()
    is_chosen = isinstance(penalty.strengths, str)
    is_penalised = penalty.is_quadratic and (is_chosen or np.any(penalty.strengths))
    has_few_targets = data.source.targets.n_columns <= _MOST_TARGETS
    if not (is_penalised and has_few_targets and data.source.rereadable):
        return empty
    leeway = Leeway(float(np.min(penalty.strengths)) if penalty.is_ridge and not is_chosen else 0.0)
    paying = sketch_that_pays(empty, data, penalty, leeway)
    return replace(empty, leeway=Leeway(group_size=paying) if paying else leeway)


def _check_iterative(empty: State, data: Dataset, penalty: Penalty) -> None:
    if not penalty.is_quadratic:
        raise ValueError('solver="iterative" takes no lasso and no shape. Leave out solver=.')
    if not data.source.rereadable:
        raise TypeError(
            'solver="iterative" reads the rows several times, and this stream can be read only '
            "once. Pass arrays, tables or files, or leave out solver=."
        )
    if empty.training.basis.n_functions > MAX_FITTED:
        raise ValueError(
            f'solver="iterative" holds a dense factor, so it takes at most {MAX_FITTED:,} '
            f"functions. Leave out solver=, for the sparse one."
        )


def _iterated(
    state: State, data: Dataset, penalty: Penalty, intercept: bool, group_size: int
) -> Model | None:
    if not state.training.n_rows:
        raise no_rows(state.training.n_dropped)
    is_sketch, size = sketched.ROUTE in state.training.routes, state.training.form.size
    n_sketched = state.training.n_rows / (group_size - 1) if is_sketch else math.inf
    if n_sketched < 0.75 * ROWS_PER_FUNCTION * size:  # Most rows were dropped, or weigh nothing.
        return None
    corrected = Correction(state, data, intercept, n_sketched).corrected(penalty)
    return Model(state.training.with_routes("iterative"), corrected) if corrected else None
