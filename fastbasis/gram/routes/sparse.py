"""The shortcut for splines and indicators: only a row's non-zeros are multiplied."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from fastbasis.bases.terms import fill_product, is_sparse, product_stencil
from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows
from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import Blocks
from fastbasis.kernels.steps.arithmetic import weigh
from fastbasis.kernels.steps.stencils import Stencil
from fastbasis.kernels.sums.dense import gram_cycles
from fastbasis.kernels.sums.sparse import CYCLES_PER_UPDATE, scatter_gram


def sparse_cycles(design: Design) -> float:
    """The cost of a row, or infinity if no block is sparse."""
    n_values, n_runs, n_dense = 0, 0, design.n_targets
    for block in design.form.blocks:
        if is_sparse(block.carriers):
            supports = [len(block.monomials), *(c.functions.support for c in block.carriers)]
            n_values += block.support
            n_runs += block.support // max(supports) * -(-max(supports) // 4)
        else:
            n_dense += block.size
    if not n_runs:
        return np.inf
    updates = n_runs * (n_values / 2 + 2 + n_dense)
    dense = gram_cycles(n_dense, design.n_targets)
    return CYCLES_PER_UPDATE * updates + 4 * (n_values + n_dense) + dense


def sparse_gram(design: Design, rows: Rows) -> np.ndarray:
    return _prepared(design, rows.n_columns)(rows.blocks)


@functools.lru_cache(maxsize=2)
def _prepared(design: Design, n_columns: int) -> Callable[[Blocks], np.ndarray]:
    form, program = design.form, Program(n_columns)
    dense_blocks = [block for block in form.blocks if not is_sparse(block.carriers)]
    columns = [block.indices().ravel() for block in dense_blocks]
    columns.append(np.arange(form.size, design.size))
    dense = Stencil.dense(program.allocate(sum(map(len, columns))), np.concatenate(columns))
    *parts, targets = np.split(dense.values, np.cumsum([len(part) for part in columns[:-1]]))
    for block, slots in zip(dense_blocks, parts, strict=True):
        fill_product(program, form.factors(block, design.scaling), slots)
    design.fill_targets(program, targets)
    sparse = [
        product_stencil(program, form.factors(block, design.scaling)).renumbered(
            block.indices().ravel()
        )
        for block in form.blocks
        if is_sparse(block.carriers)
    ]
    values = np.concatenate([stencil.values for stencil in (dense, *sparse)])
    weigh(program, values, design.weight_slot(program))
    return scatter_gram(program, dense, sparse, design.size, design.n_targets)
