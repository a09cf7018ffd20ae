"""A dense Gram matrix that takes chunk after chunk, with no copy and no factorisation for each.

More rows never lower an eigenvalue. So a total that was well conditioned stays so, after
equilibration, until some entry of its diagonal has grown by more than the margin that it had.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.design.blocks import has_sure_relations
from fastbasis.design.grids import local_axes, may_be_smooth
from fastbasis.design.matrix import Design, summarise_sample
from fastbasis.design.rows import NotFiniteError, Rows
from fastbasis.design.scaling import ColumnSummary
from fastbasis.design.working import WorkingForm
from fastbasis.gram.factor import Triangle
from fastbasis.gram.routes import dense, polynomials, sparse
from fastbasis.gram.routes.batch import CALL, Batch, Taken, gram_cost

MOST_ROWS = 1 << 21
"""After so many rows it goes into the factor, so that its samples and its rounding stay small."""

_SAMPLE_STEP = 509  # A prime, so as to follow no cycle in the rows.
_CALL_IN_VALUES = 8000  # So many values are copied in the time of one call of a kernel.
_MOST_WASTED_CYCLES = 30 * CALL
_SORTING_CYCLES = 50.0  # For each row, on the way to patches or cells.


class RunningGram(NamedTuple):
    """AᵀA of all the rows so far. `n_rows` came since it started; `samples` are from those."""

    design: Design
    gram: np.ndarray
    allowance: np.ndarray  # For its diagonal.
    ranges: tuple[np.ndarray, np.ndarray]
    n_rows: int = 0
    samples: tuple[np.ndarray, ...] = ()
    route: str = "dense"

    def add(self, rows: Rows) -> Taken | None:
        """With these rows, unless they go beyond the allowance or are not finite."""
        is_alike = rows.weighted == self.design.weighted and suits(rows, self.design.form)
        if not is_alike or self.n_rows >= MOST_ROWS:
            return None
        self.design.forget_ranges()  # They may include a chunk that failed.
        gram = self.design.gram(rows)
        gram += self.gram
        sample = np.concatenate([block[::-_SAMPLE_STEP] for block in rows.blocks], axis=1)
        is_weightless = rows.weighted and not sample[:, -1].any()
        if is_weightless or np.count_nonzero(gram.diagonal() <= self.allowance) < len(gram):
            return None
        low, high = self.design.ranges()
        ranges = np.minimum(self.ranges[0], low), np.maximum(self.ranges[1], high)
        n_rows, samples = self.n_rows + len(rows), (*self.samples, sample)
        return Taken(RunningGram(self.design, gram, self.allowance, ranges, n_rows, samples))

    def columns(self) -> ColumnSummary:
        form, rows = self.design.form, Rows([np.concatenate(self.samples)], self.design.weighted)
        low, high = (ends[: len(form.degrees)] for ends in self.ranges)
        return summarise_sample(form, rows, self.n_rows).widened(low, high, self.n_rows)

    def added_to(self, before: Triangle) -> Triangle:
        """The earlier rows are in its Gram matrix already."""
        factor = dense.factorize(self.gram, self.design, np.inf)
        if factor is None:
            raise NotFiniteError
        return factor


def suits(rows: Rows, form: WorkingForm) -> bool:
    """Whether a chunk costs more to copy than to add at once, yet little to do over again."""
    copying_costs_more = len(rows) * rows.n_columns >= _CALL_IN_VALUES + form.size**2
    return copying_costs_more and gram_cost(len(rows), form.size) < _MOST_WASTED_CYCLES


def stays_dense(design: Design) -> bool:
    """Whether no shortcut would pay, however many rows there were."""
    shortcut = min(sparse.cost(design, MOST_ROWS), polynomials.cost(design, MOST_ROWS))
    if may_be_smooth(design.form) or len(local_axes(design.form)):
        shortcut = min(shortcut, _SORTING_CYCLES * MOST_ROWS)
    return dense.cost(design, MOST_ROWS) < shortcut


def starting_after(last: Batch) -> RunningGram | None:
    """For more chunks like the last, which is in `before`. None if that has too little margin."""
    design, rows = last.design, last.rows
    is_suited = suits(rows, design.form) and stays_dense(design)
    if not (is_suited and has_sure_relations(design.form.blocks)):
        return None
    gram = dense.plus_earlier(np.zeros((design.size, design.size)), last.before)
    pruned = dense.factorize(gram, design, np.inf)
    if pruned is None:
        return None
    leading = pruned.leading()
    least, _ = linalg.extreme_singular_values(leading, linalg.column_norms(leading))
    # No eigenvalue is above the trace, which is the rank.
    growth = dense.limit_for(len(rows), last.n_before + MOST_ROWS) * least**2 / len(leading)
    growth = min(growth, dense.residual_margins(pruned)[1].min() / 2)
    allowance = growth * gram.diagonal()
    if growth < 2 or not allowance.max() < 1e300:
        return None
    return RunningGram(design, gram, allowance, design.ranges())
