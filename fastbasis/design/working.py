"""The working form: well-conditioned functions that span a basis and the constant.

With the conversion T, `[1, basis(X)] == working(X) @ T`. Statistics and predictions use only the
working form; coefficients and penalties stay in the user's units.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastbasis.bases.basis import Basis
from fastbasis.bases.evaluation import Reader
from fastbasis.bases.families.recurrences import conversion, convert
from fastbasis.bases.family import Family
from fastbasis.bases.matrix import BoundFactor, FunctionMatrix
from fastbasis.bases.terms import Factor
from fastbasis.design.blocks import Block, blocks_of, relations
from fastbasis.design.scaling import Scaling
from fastbasis.kernels.program import FIRST_COLUMN, Program
from fastbasis.kernels.steps.arithmetic import Recurrence
from fastbasis.kernels.steps.polynomials import Monomials, as_monomials
from fastbasis.solve.coordinates import Conversion


class _WorkingPolynomials(Family):
    """The shifted and scaled polynomials of a block."""

    monomials: Monomials
    rule: Recurrence

    def __init__(self, monomials: Monomials, rule: Recurrence) -> None:
        self._define(monomials=monomials, rule=rule)

    def count(self, n_inputs: int) -> int:
        return len(self.monomials)

    def fill(
        self, program: Program, inputs: np.ndarray, outputs: np.ndarray, wrt: int | None = None
    ) -> None:
        self.monomials.fill(program, inputs, outputs, self.rule, wrt)


class WorkingForm:
    """The blocks of a resolved basis, side by side. Column 0 is the constant."""

    def __init__(self, basis: Basis) -> None:
        self._basis, self.reader = basis, Reader(basis.terms, basis.resolved_schema)
        self.blocks = blocks_of(basis.terms)
        self.size = self.blocks[-1].offset + self.blocks[-1].size
        numbers = self.reader.request.numbers
        self._inputs = {b.offset: np.searchsorted(numbers, b.columns) for b in self.blocks}
        self.degrees = np.zeros(len(numbers), np.intp)
        """The highest degree of a working polynomial in each numeric input."""
        for block in self.blocks:
            highest = block.monomials.exponents.max(axis=0)
            np.maximum.at(self.degrees, self.inputs_of(block), highest)

    def __reduce__(self) -> tuple[Any, ...]:
        return working_form, (self._basis,)

    def inputs_of(self, block: Block) -> np.ndarray:
        """Which of the numeric inputs a block's polynomials read."""
        return self._inputs[block.offset]

    @property
    def lone_factors(self) -> tuple[Factor, ...]:
        """The factors of the only term beside the constant, if there are no polynomials."""
        is_alone = len(self.blocks) == 2 and not any(block.degree for block in self.blocks)
        return self.blocks[1].factors if is_alone else ()

    def _rule(self, block: Block, scaling: Scaling) -> Recurrence:
        return scaling.rule(self.inputs_of(block), block.monomials.exponents.max(initial=0))

    def factors(self, block: Block, scaling: Scaling) -> list[BoundFactor]:
        """The block as a product."""
        others = [self.reader.bind(factor) for factor in block.factors]
        if others and len(block.monomials) == 1:
            return others
        polynomials = _WorkingPolynomials(block.monomials, self._rule(block, scaling))
        return [BoundFactor(polynomials, FIRST_COLUMN + self.inputs_of(block)), *others]

    def matrix(self, scaling: Scaling) -> FunctionMatrix:
        """The working functions in a scaling."""
        products = [
            (self.factors(block, scaling), block.indices().ravel()) for block in self.blocks
        ]
        return FunctionMatrix(products, self.size)

    def conversions(self, scaling: Scaling) -> Iterator[Conversion]:
        """T, a block at a time."""
        for block, leads in zip(self.blocks, self._leads, strict=True):
            rule, working = self._rule(block, scaling), block.monomials.exponents
            parts = [_converted(term.rule, term.exponents, rule, working) for term in block.terms]
            places = np.vstack([term.places for term in block.terms])
            rows = block.indices().reshape(len(working), -1)
            yield Conversion(np.hstack(parts), leads, rows, places + 1)

    @functools.cached_property
    def _leads(self) -> list[np.ndarray]:
        return [
            np.array([
                block.numbers[monomial]
                for term in block.terms
                for monomial in as_monomials(term.exponents, block.columns)
            ])
            for block in self.blocks
        ]  # fmt: skip

    def changes(self, old: Scaling, new: Scaling) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each block of polynomials: its columns, a row for each, and B with new = old @ B."""
        for block in self.blocks:
            if len(exponents := block.monomials.exponents) > 1:
                source, target = self._rule(block, new), self._rule(block, old)
                change = _converted(source, exponents, target, exponents)
                yield block.indices().reshape(len(exponents), -1), change

    @functools.cached_property
    def safe_magnitude(self) -> float:
        """No product of values up to this size can overflow."""
        degree = max(block.degree + 2 * len(block.factors) for block in self.blocks)
        return 10 ** (100 / max(degree, 1))

    @functools.cached_property
    def redundancy(self) -> np.ndarray:
        """Combinations of the working functions that should be zero at any row, a column each."""
        return relations(self.blocks)


def _converted(
    source: Recurrence, exponents: np.ndarray, target: Recurrence, working: np.ndarray
) -> np.ndarray:
    if not exponents.any():
        return np.eye(len(working), 1).repeat(len(exponents), axis=1)
    with np.errstate(over="ignore", invalid="ignore"):  # The callers check.
        own = conversion(source, target)
        table = np.zeros((len(own), target.lead.shape[1] + 1, own.shape[2]))
        table[:, : own.shape[1]] = own
        return convert(table, exponents, working)


def working_form(basis: Basis) -> WorkingForm:
    """The form of a resolved basis. Recent ones are kept, since small fits are mostly this work."""
    return _cached_form(basis, basis.schema, tuple(term.factors for term in basis.terms))


@functools.lru_cache(maxsize=8)
def _cached_form(basis: Basis, *columns: object) -> WorkingForm:
    return WorkingForm(basis)
