"""The moments route, for a basis that is all polynomials, in the cheaper of two layouts."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from fastbasis.design.matrix import Design
from fastbasis.gram.routes import dense
from fastbasis.gram.routes.batch import CALL, DOUBT, Batch, Offer
from fastbasis.gram.routes.moments.by_factors import FactorMoments, factor_moment_cycles
from fastbasis.gram.routes.moments.by_inputs import moment_cycles, moments_for
from fastbasis.kernels.runner import Blocks, total

_factor_moments_for = functools.lru_cache(maxsize=2)(FactorMoments)


def _sizes(design: Design) -> tuple[int, int, int]:
    block = design.form.blocks[0]
    return len(block.columns), block.degree, design.n_targets


def cost(design: Design, n_rows: int) -> float:
    """The cost of the rows, and of reading AᵀA off their moments. Other bases get infinity."""
    if len(design.form.blocks) > 1:
        return np.inf
    sizes = _sizes(design)
    per_row = min(moment_cycles(*sizes), factor_moment_cycles(*sizes))
    return DOUBT * (n_rows * per_row + (60 + 6 * sizes[0]) * design.size**2 + CALL)


def offer(batch: Batch, to_beat: float) -> Offer | None:
    cycles = cost(batch.design, len(batch.rows))
    gram_of = functools.partial(Design.gram, plan=_plan)
    return Offer(cycles, functools.partial(dense.add, batch, gram_of)) if cycles < np.inf else None


def _plan(design: Design) -> Callable[[Blocks], np.ndarray]:
    [block], sizes, program = design.form.blocks, _sizes(design), design.start()
    by_inputs = moment_cycles(*sizes) < factor_moment_cycles(*sizes)
    moments = moments_for(*sizes) if by_inputs else _factor_moments_for(*sizes)
    inputs = design.form.inputs_of(block)
    rule, weight = design.scaling.rule(inputs, 2 * block.degree), design.weight_slot(program)
    moments.add_steps(program, program.columns[inputs], rule, design.fill_targets, weight)
    exponents, chebyshev = block.monomials.exponents, design.scaling.chebyshev[inputs]
    return lambda blocks: moments.gram(total(program, blocks, moments.shape), exponents, chebyshev)
