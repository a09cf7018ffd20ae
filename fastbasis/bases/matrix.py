"""A matrix of functions that is never built: the steps that fill it, or multiply by it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastbasis.bases.terms import Factor
from fastbasis.kernels.program import UNWANTED, Program
from fastbasis.kernels.runner import Blocks, total
from fastbasis.kernels.steps.arithmetic import multiply
from fastbasis.kernels.steps.matrix import combine
from fastbasis.kernels.steps.stencils import Stencil, add_dots, clear, expand, outer
from fastbasis.kernels.sums.transposed import add_transposed_product

if TYPE_CHECKING:
    from fastbasis.bases.family import Family


class BoundFactor(NamedTuple):
    """Functions, the slots that they read, and the input to differentiate by, if any."""

    functions: Family
    inputs: np.ndarray
    wrt: int | None = None

    def stencil(self, program: Program) -> Stencil:
        key = (self.functions, self.inputs.tobytes(), self.wrt)
        return program.once(key, lambda: self.functions.stencil(program, self.inputs, self.wrt))


def is_sparse(factors: Sequence[Factor | BoundFactor]) -> bool:
    return any(factor.functions.is_local for factor in factors)


def product_stencil(
    program: Program, factors: Sequence[BoundFactor], out: np.ndarray | None = None
) -> Stencil:
    """Add steps for the non-zeros of a product. The last factor's index runs fastest."""
    sizes = [factor.functions.size for factor in factors]
    stencils = [
        factor.stencil(program).renumbered(np.arange(sizes[index]) * math.prod(sizes[index + 1 :]))
        for index, factor in enumerate(factors)
    ]
    if is_sparse(factors):  # The widest goes fastest, for long runs of neighbouring values.
        stencils.sort(key=lambda stencil: len(stencil.values))
    product = stencils[0]
    for stencil in stencils[1:]:
        given = out is not None and stencil is stencils[-1]
        slots = out if given else program.allocate(len(product.values) * len(stencil.values))
        product = outer(program, product, stencil, np.asarray(slots))
    return product


def fill_product(program: Program, factors: Sequence[BoundFactor], outputs: np.ndarray) -> None:
    """Add steps that put each function of a product in its output slot."""
    if len(factors) == 1:
        factors[0].functions.fill(program, factors[0].inputs, outputs, factors[0].wrt)
    elif is_sparse(factors):
        expand(program, product_stencil(program, factors), outputs)
    else:
        product_stencil(program, factors, outputs)


class FunctionMatrix(NamedTuple):
    """Φ, with a row for each row of data and `size` columns.

    Each of `products` is a list of factors, and the columns to which their product adds.
    """

    products: list[tuple[list[BoundFactor], np.ndarray]]
    size: int

    def derivative(self, slot: int) -> FunctionMatrix:
        """∂Φ/∂x by the product rule, for the input x in this slot."""
        return self._replace(products=[
            ([*factors[:index], factor._replace(wrt=int(wrt)), *factors[index + 1 :]], columns)
            for factors, columns in self.products
            for index, factor in enumerate(factors)
            for wrt in np.flatnonzero(factor.inputs == slot)
        ])  # fmt: skip

    def fill(self, program: Program, outputs: np.ndarray) -> None:
        """Add steps that put column j in the slot `outputs[j]`, unless that is `UNWANTED`."""
        is_filled = outputs == UNWANTED
        for factors, columns in self.products:
            slots = outputs[columns]
            if not is_filled[columns].all():
                fill_product(program, factors, slots)
            elif (slots != UNWANTED).any():  # The product rule gives several parts to add up.
                part = program.allocate(len(columns))
                fill_product(program, factors, part)
                multiply(program, slots, part, addend=slots, share=1.0)
            is_filled[columns] = True
        if not is_filled.all():
            clear(program, outputs[~is_filled])

    def stencils(self, program: Program) -> Iterator[Stencil]:
        """Add steps for the values that may be non-zero at each row, a product at a time."""
        for factors, columns in self.products:
            yield product_stencil(program, factors).renumbered(columns)

    def add_matvec(self, program: Program, coef: np.ndarray, outputs: np.ndarray) -> None:
        """Add steps for `outputs += Φ @ coef`, with no work on zeros."""
        for factors, columns in self.products:
            if len(used := np.flatnonzero(coef[columns].any(axis=0))):
                span = slice(used[0], used[-1] + 1)
                _add_product(program, factors, coef[columns, span], outputs[span])

    def rmatvec(self, program: Program, vectors: np.ndarray, blocks: Blocks) -> np.ndarray:
        """`Φ.T @ vectors` over some rows, where the program leaves the vectors in these slots."""
        shape, gathered = add_transposed_product(program, list(self.stencils(program)), vectors)
        return gathered(total(program, blocks, shape), self.size)


def _add_product(
    program: Program, factors: list[BoundFactor], coef: np.ndarray, outputs: np.ndarray
) -> None:
    (functions, inputs, wrt), is_alone = factors[0], len(factors) == 1 and len(outputs) < 4
    if is_alone and wrt is None and functions.add_curves(program, inputs, coef, outputs):
        return
    # A non-zero costs about as much as 16 dense values, once there are outputs enough for a tile.
    support = math.prod(factor.functions.support for factor in factors)
    if is_sparse(factors) and (len(outputs) < 4 or 16 * support < len(coef)):
        add_dots(program, product_stencil(program, factors), coef, outputs)
    elif len(factors) == 1 and not is_sparse(factors):  # The values may serve `rmatvec` too.
        combine(program, factors[0].stencil(program).values, coef, outputs)
    else:
        slots = program.scratch(len(coef))
        fill_product(program, factors, slots)
        combine(program, slots, coef, outputs)
