"""What `solver=` means, and the choice that "auto" makes by cost."""

from __future__ import annotations

import math
import time
from dataclasses import replace

import numpy as np

from fastbasis import linalg
from fastbasis.bases.arguments import MAX_FITTED
from fastbasis.dataset import Dataset
from fastbasis.design.matrix import Design, summarise_sample
from fastbasis.design.rows import Rows
from fastbasis.design.scaling import Scaling
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates, Solver, no_rows
from fastbasis.fitting.iterative import EXACT, WITHIN_NOISE, Correction
from fastbasis.fitting.refining import refined
from fastbasis.gram import routes
from fastbasis.gram.routes import dense, sketched, sparse, whitened
from fastbasis.gram.routes.batch import DOUBT, Batch, Leeway, gram_cost
from fastbasis.gram.state import State
from fastbasis.kernels.target import CYCLES_PER_SECOND
from fastbasis.kernels.threads import thread_limit, workers_for
from fastbasis.model import Model
from fastbasis.solve.penalties import Penalty
from fastbasis.sources import screen
from fastbasis.sparse.solution import can_solve

SOLVERS = ("auto", "direct", "iterative")

_LEAST_CYCLES = 0.5 * 2 * CYCLES_PER_SECOND  # A shorter fit than half a second stays direct.
_ROWS_PER_FUNCTION = 8  # At least, in a sketch. With fewer, its error bars would be too rough.
_COARSE_CYCLES = 200
_MOST_TARGETS = 16  # Each adds to the cost of every pass.


def solved(empty: State, data: Dataset, penalty: Penalty, intercept: bool, solver: str) -> Model:
    """The model of some data. Where a quicker way fails, the direct one takes over."""
    model = None
    if solver == "iterative":
        _check_iterative(empty, data, penalty)
        group_size: int | None
        group_size, _ = _best_sketch(empty.training.design(), data.count(), penalty, 0.0)
        model = _iterated(empty, data, penalty, intercept, group_size)
    elif (
        solver == "auto"
        and data.source.rereadable
        and _is_penalised(penalty)
        and penalty.is_quadratic
        and _may_be_rough(empty)
    ):
        leeway = Leeway(ridge=_known_ridge(penalty))
        if group_size := _sketch_that_pays(empty, data, penalty, leeway):
            model = _iterated(empty, data, penalty, intercept, group_size)
        else:
            model = _refined(replace(empty, leeway=leeway), data, penalty, intercept)
    if model:
        return model
    if solver == "auto" and empty.is_sparse and not can_solve(penalty):
        empty = empty.densified()
    state = data.add_to(empty)
    model = direct(state, penalty, intercept)
    return model if solver == "direct" else refined(state, model, data, penalty)


def direct(state: State, penalty: Penalty, intercept: bool) -> Model:
    return Model(state.training, Solver(state, intercept=intercept).solve(penalty))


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


def _may_be_rough(empty: State) -> bool:
    return not empty.is_sparse and empty.training.targets.n_columns <= _MOST_TARGETS


def _is_penalised(penalty: Penalty) -> bool:
    return isinstance(penalty.strengths, str) or bool(penalty.strengths.any())


def _known_ridge(penalty: Penalty) -> float:
    is_known = penalty.is_ridge and not isinstance(penalty.strengths, str)
    return float(np.min(penalty.strengths)) if is_known else 0.0


def _refined(empty: State, data: Dataset, penalty: Penalty, intercept: bool) -> Model | None:
    """From plain sums beyond their usual limit, with passes only if their rounding could matter."""
    state = data.add_to(empty)
    estimates = Solver(state, intercept=intercept).solve(penalty)
    if routes.PLAIN.keys().isdisjoint(state.training.routes) or not _feels_rounding(
        state, estimates
    ):
        return Model(state.training, estimates)
    corrected = Correction(state, data, intercept).corrected(penalty)
    return Model(state.training.counting(0, 0, 0.0, "refined"), corrected) if corrected else None


def _feels_rounding(state: State, estimates: Estimates) -> bool:
    """Whether errors as large as those in the Gram matrix could move the fit or its rss."""
    sums, training = state.triangle, state.training
    if 2 * gram_cost(training.n_rows, training.form.size) < dense.WORTH_LEEWAY:
        return False
    norms = linalg.column_norms(sums.upper)[np.argsort(sums.order), None]
    coef = estimates.working - np.eye(len(norms), 1) * training.scaling.target_shift
    sizes, share = linalg.column_norms(norms * coef), dense.rounding_share(len(norms))
    if (share * sizes**2 > 1e-4 * estimates.rss).any():
        return True
    if estimates.condition**2 <= dense.CONDITION_LIMIT:
        return False
    sensitivity = np.linalg.norm(norms * estimates.roots.working_root) / math.sqrt(len(norms))
    return bool((share * sizes * sensitivity > EXACT * np.sqrt(estimates.total_squares)).any())


def _iterated(
    empty: State, data: Dataset, penalty: Penalty, intercept: bool, group_size: int
) -> Model | None:
    state = data.add_to(State.without_rows(empty.training, Leeway(group_size=group_size)))
    if not state.training.n_rows:
        raise no_rows(state.training.n_dropped)
    is_sketch, size = sketched.ROUTE in state.training.routes, state.training.form.size
    n_sketched = state.training.n_rows / (group_size - 1) if is_sketch else math.inf
    if n_sketched < 0.75 * _ROWS_PER_FUNCTION * size:  # Most rows were dropped, or weigh nothing.
        return None
    corrected = Correction(state, data, intercept, n_sketched).corrected(penalty)
    return Model(state.training.counting(0, 0, 0.0, "iterative"), corrected) if corrected else None


def _best_sketch(
    design: Design, n_rows: int, penalty: Penalty, reading: float
) -> tuple[int, float]:
    """The best size of group, and the cycles that the whole fit would then take for each row."""
    n_rows, size = max(n_rows, 1), design.size
    sizes = np.unique(
        np.geomspace(1, max(1, n_rows // (_ROWS_PER_FUNCTION * size)), 30).astype(int)
    )
    rates = np.sqrt(size * sizes / n_rows).clip(max=0.5)
    is_chosen = isinstance(penalty.strengths, str)
    gains = 2 * WITHIN_NOISE / np.sqrt(size * sizes) if is_chosen else EXACT / rates
    n_passes = 1 + np.maximum(2, np.ceil(np.log(gains) / np.log(rates)))
    factorising = np.array([whitened.cost(n_rows / own, size) for own in sizes]) / n_rows
    cycles = n_passes * (sketched.pass_cycles(design) + reading) + factorising
    return int(sizes[cycles.argmin()]), cycles.min() + _solving_cycles(size) / n_rows


def _solving_cycles(size: int) -> float:
    """What the iterative solver spends on solving, beyond what the direct one does."""
    return 0.5 * size**3


def _sketch_that_pays(empty: State, data: Dataset, penalty: Penalty, leeway: Leeway) -> int | None:
    """The size of group with which iterating is clearly quicker, if there is one."""
    training, design = empty.training, empty.training.design()
    direct = 2 * gram_cost(1, design.size)
    if (data.source.n_rows or math.inf) * direct < _LEAST_CYCLES:
        return None
    if sparse.cost(design, 1) < math.inf or direct < 3 * DOUBT * sketched.pass_cycles(design):
        return None
    rows, reading = _first_rows(training, data)
    if rows is None or direct < 5 * DOUBT * reading:
        return None
    n_rows = data.count()
    group_size, cycles = _best_sketch(design, n_rows, penalty, reading)
    if group_size < 2 or n_rows * direct < _LEAST_CYCLES or DOUBT * cycles > direct:
        return None
    scaling = Scaling.fitting(summarise_sample(design.form, rows, len(rows)), design.form.degrees)
    own_share = leeway._replace(ridge=leeway.ridge * len(rows) / n_rows)
    batch = Batch(empty.triangle, Design(design.form, scaling, rows.weighted), rows, 0, own_share)
    with linalg.blas_threads(design.size, thread_limit()), np.errstate(all="ignore"):
        return None if routes.costs_less(batch, DOUBT * cycles * len(rows)) else group_size


def _first_rows(training: Training, data: Dataset) -> tuple[Rows | None, float]:
    """The usable rows of the first chunk, and the cycles that reading took for each row."""
    started = time.perf_counter()
    chunk = next(training.chunks_of(data.source), None)
    if chunk is None:
        return None, 0.0
    training.rows_of(chunk)
    n_cores = 1 if data.is_lazy else workers_for(1e12)  # Dask reads on every core at once.
    cycles = (time.perf_counter() - started) * n_cores * CYCLES_PER_SECOND / chunk.n_rows
    usable = next((piece for piece, _ in screen(chunk, data.missing) if piece.n_rows), None)
    # Rounding makes the choice for rows in memory independent of the clock.
    return usable and training.rows_of(usable), cycles // _COARSE_CYCLES * _COARSE_CYCLES
