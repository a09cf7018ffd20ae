"""A second chance for the sparse route, on skewed data.

Out in a tail, a few rows must tell several splines apart, and they alone make the whole matrix
ill-conditioned. Those rows can go by QR, and all the others plainly.
"""

from __future__ import annotations

import numpy as np

from fastbasis.bases.terms import is_sparse
from fastbasis.design.matrix import Design
from fastbasis.design.rows import BATCH_BYTES, Rows
from fastbasis.gram.factor import Triangle
from fastbasis.gram.routes.dense import CONDITION_LIMIT, add_plainly
from fastbasis.gram.routes.sparse import sparse_gram
from fastbasis.gram.routes.whitened import add_whitened
from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import Output, evaluate, reporting_to
from fastbasis.kernels.steps.matrix import allocate_zeros

_FEW_ROWS = 10  # A function is light if its values add up to less than this.
_MOST_RARE = 0.2  # Of the rows.


def add_rare_rows_apart(
    before: Triangle, design: Design, rows: Rows, gram: np.ndarray
) -> Triangle | None:
    """The factor with these rows in it, or None if the rest are ill-conditioned too.

    `gram` is that of all these rows.
    """
    n_parts = -(-8 * len(rows) // BATCH_BYTES)  # Each part needs a column of weights.
    light, step = _light_functions(design, gram, len(rows) / n_parts), -(-len(rows) // n_parts)
    if not light.any() and before.is_zero():
        return None
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        is_rare = _sum_of(light, design, part) != 0
        if np.count_nonzero(is_rare) > _MOST_RARE * len(part):
            return None
        common = part.weighted_by(~is_rare)
        nothing, own = Triangle.zero(design.size), sparse_gram(design, common)
        factor = add_plainly(nothing, design, common, own, sparse_gram, CONDITION_LIMIT)
        if factor is None:
            return None
        with reporting_to(None):
            before = add_whitened(before.merged(factor), design, part[np.flatnonzero(is_rare)])
    return before


def _light_functions(design: Design, gram: np.ndarray, n_rows: float) -> np.ndarray:
    """1 for each sparse function that only a few rows reach, and 0 for the others."""
    light, totals = np.zeros(design.form.size), abs(gram[0]) * (n_rows / gram[0, 0])
    for block in design.form.blocks:
        if is_sparse(block.carriers):
            own = block.indices()[0].ravel()  # The rest are these times polynomials.
            light[own] = (totals[own] > 0) & (totals[own] < _FEW_ROWS)
    return light


def _sum_of(functions: np.ndarray, design: Design, rows: Rows) -> np.ndarray:
    program = Program(rows.n_columns)
    output = allocate_zeros(program, 1)
    design.form.add_values(program, design.scaling, functions[:, None], output)
    with reporting_to(None):
        return evaluate(program, rows.blocks, Output(output[0], np.empty((len(rows), 1))))[:, 0]
