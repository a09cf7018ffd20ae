"""Whether iterating is quicker than the direct routes, and from how small a sketch."""

from __future__ import annotations

import math
import time

import numpy as np

from fastbasis import linalg
from fastbasis.dataset import Dataset
from fastbasis.design.matrix import Design, summarise_sample
from fastbasis.design.rows import Rows
from fastbasis.design.scaling import Scaling
from fastbasis.design.training import Training
from fastbasis.fitting.solvers.iterative import EXACT, WITHIN_NOISE, spread_over
from fastbasis.gram import routes
from fastbasis.gram.routes import sketched, sparse, whitened
from fastbasis.gram.routes.batch import Batch, Leeway, gram_cost
from fastbasis.gram.state import State
from fastbasis.kernels.target import CYCLES_PER_SECOND
from fastbasis.kernels.threads import thread_limit, workers_for
from fastbasis.solve.penalties import Penalty
from fastbasis.sources import screen

ROWS_PER_FUNCTION = 8
"""A sketch has at least so many. With fewer, its error bars would be too rough."""

_LEAST_CYCLES = 0.5 * 2 * CYCLES_PER_SECOND  # On two cores, a fit of half a second.
_MARGIN = 2.2  # The last step is not accelerated, and it should pass its test at the first try.
_CLEAR_GAIN = 1.15
_COARSE_CYCLES = 200


def best_sketch(design: Design, n_rows: int, penalty: Penalty, reading: float) -> tuple[int, float]:
    """The best size of group, and the cycles that the whole fit would then take for each row."""
    n_rows, size = max(n_rows, 1), design.size
    sizes = np.unique(np.geomspace(1, max(1, n_rows // (ROWS_PER_FUNCTION * size)), 60).astype(int))
    rates = np.sqrt(size * sizes / n_rows).clip(max=0.5)
    is_chosen = isinstance(penalty.strengths, str)
    # The sketch's own solution errs by √(M·group size) standard errors, or `rate` times the noise.
    within = WITHIN_NOISE * spread_over(size) / np.sqrt(size * sizes)
    gains = (within if is_chosen else EXACT / rates) / _MARGIN
    n_passes = 1 + np.maximum(2, np.ceil(np.log(gains) / np.log(rates)))
    factorising = np.array([whitened.cost(n_rows / own, size) for own in sizes]) / n_rows
    cycles = n_passes * (sketched.pass_cycles(design) + reading) + factorising
    return int(sizes[cycles.argmin()]), cycles.min() + _solving_cycles(size) / n_rows


def _solving_cycles(size: int) -> float:
    """What the iterative solver spends on solving, beyond what the direct one does."""
    return 0.5 * size**3


def sketch_that_pays(empty: State, data: Dataset, penalty: Penalty, leeway: Leeway) -> int | None:
    """The size of group with which iterating is clearly quicker, if there is one."""
    training, design = empty.training, empty.training.design()
    direct = 2 * gram_cost(1, design.size)
    if (data.source.n_rows or math.inf) * direct < _LEAST_CYCLES:
        return None
    if sparse.cost(design, 1) < math.inf or direct < 3 * _CLEAR_GAIN * sketched.pass_cycles(design):
        return None
    rows, reading = _first_rows(training, data)
    if rows is None or direct < 5 * _CLEAR_GAIN * reading:
        return None
    n_rows = data.count()
    group_size, cycles = best_sketch(design, n_rows, penalty, reading)
    if group_size < 2 or n_rows * direct < _LEAST_CYCLES or _CLEAR_GAIN * cycles > direct:
        return None
    scaling = Scaling.fitting(summarise_sample(design.form, rows, len(rows)), design.form.degrees)
    own_share = leeway._replace(ridge=leeway.ridge * len(rows) / n_rows)
    batch = Batch(empty.triangle, Design(design.form, scaling, rows.weighted), rows, 0, own_share)
    with linalg.blas_threads(design.size, thread_limit()), np.errstate(all="ignore"):
        return None if routes.costs_less(batch, _CLEAR_GAIN * cycles * len(rows)) else group_size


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
