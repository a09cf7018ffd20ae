"""The shortcut for a basis that is all polynomials: moments, in the cheaper of two layouts."""

from __future__ import annotations

import functools

import numpy as np

from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows
from fastbasis.gram.routes.factor_moments import FactorMoments, factor_moment_cycles
from fastbasis.gram.routes.moments import Moments, moment_cycles, moments_for
from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import total

_factor_moments_for = functools.lru_cache(maxsize=2)(FactorMoments)


def _sizes(design: Design) -> tuple[int, int, int]:
    block = design.form.blocks[0]
    return len(block.columns), block.degree, design.n_targets


def polynomial_cycles(design: Design, n_rows: int) -> float:
    """The cost of the rows, and of reading the Gram matrix off their moments."""
    if len(design.form.blocks) > 1:
        return np.inf
    sizes = _sizes(design)
    per_row = min(moment_cycles(*sizes), factor_moment_cycles(*sizes))
    return n_rows * per_row + (60 + 6 * sizes[0]) * design.size**2


def polynomial_gram(design: Design, rows: Rows) -> np.ndarray:
    program, moments = _prepared(design, rows.n_columns)
    [block], sums = design.form.blocks, total(program, rows.blocks, moments.shape)
    chebyshev = design.scaling.chebyshev[design.form.inputs_of(block)]
    return moments.gram(sums, block.monomials.exponents, chebyshev)


@functools.lru_cache(maxsize=2)
def _prepared(design: Design, n_columns: int) -> tuple[Program, Moments | FactorMoments]:
    [block], sizes, program = design.form.blocks, _sizes(design), Program(n_columns)
    by_inputs = moment_cycles(*sizes) < factor_moment_cycles(*sizes)
    moments = moments_for(*sizes) if by_inputs else _factor_moments_for(*sizes)
    inputs = design.form.inputs_of(block)
    rule, weight = design.scaling.rule(inputs, 2 * block.degree), design.weight_slot(program)
    moments.add_steps(program, program.columns[inputs], rule, design.fill_targets, weight)
    return program, moments
