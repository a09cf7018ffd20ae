"""The sparse route, for splines and indicators: only a row's non-zeros are multiplied.

On skewed data a few rows in a tail must tell several splines apart, and they alone make the whole
matrix ill-conditioned. Those tail rows then go by a careful route, and all the others plainly.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastbasis.design.matrix import Design
from fastbasis.design.rows import BATCH_BYTES, Rows
from fastbasis.gram.routes import dense, spline_moments, whitened
from fastbasis.gram.routes.batch import CALL, DOUBT, Batch, Offer
from fastbasis.gram.triangle import Triangle
from fastbasis.kernels.runner import Blocks
from fastbasis.kernels.steps.arithmetic import weigh
from fastbasis.kernels.sums.dense import gram_cycles
from fastbasis.kernels.sums.sparse import CYCLES_PER_UPDATE, scatter_gram

_FEW_ROWS = 10  # A function is rarely used if its values add up to less than this.
_MOST_IN_TAILS = 0.2  # As a share of the rows.


def cost(design: Design, n_rows: int) -> float:
    """The cost of so many rows, which is infinite if no block is local."""
    n_values, n_runs, n_dense = 0, 0, design.n_targets
    for block in design.form.blocks:
        if block.is_local:
            supports = [len(block.monomials), *(own.functions.support for own in block.factors)]
            n_values += block.support
            n_runs += block.support // max(supports) * -(-max(supports) // 4)
        else:
            n_dense += block.size
    if not n_runs:
        return np.inf
    updates = n_runs * (n_values / 2 + 2 + n_dense)
    per_row = CYCLES_PER_UPDATE * updates + 4 * (n_values + n_dense)
    per_row += gram_cycles(n_dense, design.n_targets)
    planning = CALL * (0.5 + len(design.form.blocks) ** 2 / 12)
    return DOUBT * (n_rows * per_row + 10 * design.size**2 + planning)


def offer(batch: Batch, to_beat: float) -> Offer | None:
    cycles = cost(batch.design, len(batch.rows))
    return Offer(cycles, functools.partial(_add, batch), is_local=True) if cycles < np.inf else None


def _add(batch: Batch) -> Triangle | None:
    gram = _gram(batch.design, batch.rows)
    after = dense.add(batch, _gram, gram)
    return _add_tails_apart(batch, gram) if after is None and np.isfinite(gram).all() else after


def _gram(design: Design, rows: Rows) -> np.ndarray:
    by_moments = spline_moments.splines_of(design, len(rows))
    return design.gram(rows, spline_moments.plan if by_moments else _plan)


def _plan(design: Design) -> Callable[[Blocks], np.ndarray]:
    program = design.start()
    full, local = design.stencils(program)
    values = np.concatenate([stencil.values for stencil in (full, *local)])
    weigh(program, values, design.weight_slot(program))
    return scatter_gram(program, full, local, design.size, design.n_targets)


def _add_tails_apart(batch: Batch, gram: np.ndarray) -> Triangle | None:
    """The sums with the batch in them, or None if the other rows are ill-conditioned too."""
    sums, design, rows = batch.before, batch.design, batch.rows
    n_parts = -(-8 * len(rows) // BATCH_BYTES)  # Each part needs a column of weights.
    is_rare, step = _rarely_used(design, gram, len(rows) / n_parts), -(-len(rows) // n_parts)
    if not is_rare.any() and sums.is_zero():
        return None
    is_rough = dense.may_be_rough_outside(is_rare, batch, gram)
    blank, weighted = Triangle.zero(*sums.rhs.shape), replace(design, weighted=True)
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        is_in_tail = design.matvec(part, is_rare[:, None].astype(float))[:, 0] != 0
        if np.count_nonzero(is_in_tail) > _MOST_IN_TAILS * len(part):
            return None
        rest = Batch(blank, weighted, part.weighted_by(~is_in_tail), 0)
        if is_rough:  # Alone, these rows may not tell the splines at the tails' edges apart.
            common = dense.within_rounding(_gram(weighted, rest.rows), design)
        else:
            common = dense.add(rest, _gram)
        if common is None:
            return None
        sums = whitened.add(sums.merged(common), design, part[np.flatnonzero(is_in_tail)])
    return sums


def _rarely_used(design: Design, gram: np.ndarray, n_rows: float) -> np.ndarray:
    """A mask of the sparse functions that only a few of so many rows reach."""
    is_rare, totals = np.zeros(design.form.size, bool), abs(gram[0]) * (n_rows / gram[0, 0])
    for block in design.form.blocks:
        if block.is_local:
            own = block.indices()[0].ravel()  # The rest are these times polynomials.
            is_rare[own] = (totals[own] > 0) & (totals[own] < _FEW_ROWS)
    return is_rare
