"""The working form: well-conditioned functions that span a basis and the constant.

With the conversion T, `[1, basis(X)] == working(X) @ T`. Statistics and predictions use only the
working form; coefficients and penalties stay in the user's units.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fastbasis.bases.basis import Basis
from fastbasis.bases.contract import Functions
from fastbasis.bases.evaluation import Reader
from fastbasis.bases.families.recurrences import conversion, convert
from fastbasis.bases.terms import BoundFactor, fill_product, is_sparse, product_stencil
from fastbasis.design.blocks import Block, blocks_of, relations
from fastbasis.design.scaling import ColumnSummary, Scaling
from fastbasis.kernels.program import FIRST_COLUMN, UNWANTED, Program
from fastbasis.kernels.steps.arithmetic import Recurrence
from fastbasis.kernels.steps.matrix import combine
from fastbasis.kernels.steps.polynomials import Monomials, as_monomials
from fastbasis.kernels.steps.stencils import add_dots
from fastbasis.solve.coordinates import Conversion

_EPS = float(np.finfo(float).eps)
_RECENTRING = np.minimum(2e-14 * 2.0 ** np.arange(9), 5e-12)  # Its rounding, by degree.


@dataclass(frozen=True, eq=False)
class _WorkingPolynomials(Functions):
    monomials: Monomials
    rule: Recurrence

    @property
    def size(self) -> int:
        return len(self.monomials)

    def fill(
        self, program: Program, inputs: np.ndarray, outputs: np.ndarray, wrt: int | None = None
    ) -> None:
        self.monomials.fill(program, inputs, outputs, self.rule, wrt)


class WorkingForm:
    """The blocks of a resolved basis, side by side. Column 0 is the constant."""

    def __init__(self, basis: Basis) -> None:
        assert basis.schema is not None
        self.reader = Reader(basis.terms, basis.schema)
        self.blocks = blocks_of(basis.terms)
        self.size = self.blocks[-1].offset + self.blocks[-1].size
        numbers = self.reader.request.numbers
        self._inputs = {b.offset: np.searchsorted(numbers, b.columns) for b in self.blocks}
        self.degrees = np.zeros(len(numbers), np.intp)
        """The highest degree of a working polynomial in each numeric input."""
        for block in self.blocks:
            highest = block.monomials.exponents.max(axis=0)
            np.maximum.at(self.degrees, self.inputs_of(block), highest)

    def inputs_of(self, block: Block) -> np.ndarray:
        """Which of the numeric inputs a block's polynomials read."""
        return self._inputs[block.offset]

    def _rule(self, block: Block, scaling: Scaling) -> Recurrence:
        return scaling.rule(self.inputs_of(block), block.monomials.exponents.max(initial=0))

    def factors(self, block: Block, scaling: Scaling) -> list[BoundFactor]:
        """The block as a product."""
        carriers = [self.reader.bind(carrier) for carrier in block.carriers]
        if carriers and len(block.monomials) == 1:
            return carriers
        polynomials = _WorkingPolynomials(block.monomials, self._rule(block, scaling))
        return [BoundFactor(polynomials, FIRST_COLUMN + self.inputs_of(block)), *carriers]

    def fill(self, program: Program, scaling: Scaling, outputs: np.ndarray) -> None:
        """Add steps that put working function j in the slot `outputs[j]`."""
        for block in self.blocks:
            slots = outputs[block.offset : block.offset + block.size]
            if (slots != UNWANTED).any():
                fill_product(program, self.factors(block, scaling), slots)

    def add_values(
        self, program: Program, scaling: Scaling, coef: np.ndarray, outputs: np.ndarray
    ) -> None:
        """Add steps for `outputs += working(x) @ coef`, with no work on zeros."""
        for block in self.blocks:
            part = coef[block.offset : block.offset + block.size]
            if len(used := np.flatnonzero(part.any(axis=0))):
                span = slice(used[0], used[-1] + 1)
                _add_product(program, self.factors(block, scaling), part[:, span], outputs[span])

    def add_gradients(
        self, program: Program, scaling: Scaling, coef: np.ndarray, outputs: np.ndarray
    ) -> None:
        """The same for the derivatives by each numeric input, which `outputs` has a row for."""
        for block in self.blocks:
            factors, part = self.factors(block, scaling), coef[block.indices().ravel()]
            for index, factor in enumerate(factors):
                slots = factor.inputs if factor.functions.reads == "numbers" else ()
                for wrt, slot in enumerate(slots):
                    derived = [*factors[:index], factor._replace(wrt=wrt), *factors[index + 1 :]]
                    _add_product(program, derived, part, outputs[slot - FIRST_COLUMN])

    def conversions(self, scaling: Scaling) -> Iterator[Conversion]:
        """T, a block at a time."""
        for block, leads in zip(self.blocks, self._leads, strict=True):
            rule, working = self._rule(block, scaling), block.monomials.exponents
            parts = [
                _converted(member.rule, member.exponents, rule, working) for member in block.members
            ]
            places = np.vstack([member.places for member in block.members])
            rows = block.indices().reshape(len(working), -1)
            yield Conversion(np.hstack(parts), leads, rows, places + 1)

    @functools.cached_property
    def _leads(self) -> list[np.ndarray]:
        return [
            np.array([
                block.numbers[monomial]
                for member in block.members
                for monomial in as_monomials(member.exponents, block.columns)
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
    def redundancy(self) -> np.ndarray:
        """Combinations of the working functions that should be zero at any row, a column each."""
        return relations(self.blocks)

    def check_powers(self, spread: ColumnSummary) -> None:
        """Refuse inputs whose polynomials, in the user's units, are beyond float64."""
        magnitudes = spread.magnitudes[: len(self.degrees)]
        most = max((abs(math.log10(size)) for size in magnitudes.tolist() if size), default=0.0)
        for block in self.blocks:
            if most * block.degree <= 300:
                continue
            sizes = magnitudes[self.inputs_of(block)]
            for member in block.members:
                unscaled = (member.rule.lead == 1).all(axis=1) & (sizes > 0)
                digits = member.exponents @ np.log10(np.where(unscaled, sizes, 1.0))
                if abs(digits).max() > 300:
                    worst = digits[abs(digits).argmax()]
                    raise ValueError(
                        f"Powers of the inputs reach 1e{worst:.0f}, and would "
                        f"{'overflow' if worst > 0 else 'underflow'} float64. Rescale the inputs, "
                        f'lower the degree, or use family="chebyshev".'
                    )

    def noise(self, spread: ColumnSummary, norms: np.ndarray) -> np.ndarray:
        """How much of each working column is rounding, given the norms of those columns."""
        n_inputs, magnitudes = len(self.degrees), spread.magnitudes
        sizes, deviations = magnitudes.tolist(), spread.deviation[:n_inputs].tolist()
        blur = np.array(
            [_EPS * s / d if d else 0.0 for s, d in zip(sizes, deviations, strict=False)]
        )
        if np.count_nonzero(self.degrees) == 1:  # A lone input has no other to be confused with.
            blur[blur < 0.1] = 0.0
        noise = np.zeros(self.size)
        for block, (columns, floor) in zip(self.blocks, self._floors, strict=True):
            if block.columns:
                own, exponents = self.inputs_of(block), block.monomials.exponents
                if not all(deviations):  # An input that seems constant has no known scale.
                    floor = floor * (exponents @ (spread.deviation[own] == 0) == 0)
                lengths = norms[columns]
                noise[columns] = lengths * (exponents @ blur[own]) + lengths[..., :1] * floor
            for axis, carrier in enumerate(block.carriers, 1):
                if carrier.functions.reads == "numbers":
                    along = columns.swapaxes(-1 - axis, -1)
                    reach = magnitudes[self.reader.columns_of(carrier)]
                    noise[along] += carrier.functions.noise(reach, norms[along], norms[0])
        return noise

    @functools.cached_property
    def _floors(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each block's columns with the polynomials last, and what re-centring may leave in those.

        It errs on the scale of the block's constant, also in a column that cancels to 0.
        """
        return [
            (
                block.indices().T,
                _RECENTRING.take(block.monomials.exponents.sum(axis=1), mode="clip"),
            )
            for block in self.blocks
        ]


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


def _add_product(
    program: Program, factors: list[BoundFactor], coef: np.ndarray, outputs: np.ndarray
) -> None:
    # A non-zero costs about as much as 16 dense values, once there are outputs enough for a tile.
    support = math.prod(factor.functions.support for factor in factors)
    if is_sparse(factors) and (len(outputs) < 4 or 16 * support < len(coef)):
        add_dots(program, product_stencil(program, factors), coef, outputs)
    else:
        slots = program.scratch(len(coef))
        fill_product(program, factors, slots)
        combine(program, slots, coef, outputs)


def working_form(basis: Basis) -> WorkingForm:
    """The form of a resolved basis. Recent ones are kept, since small fits are mostly this work."""
    return _cached_form(basis, basis.schema, tuple(term.factors for term in basis.terms))


@functools.lru_cache(maxsize=8)
def _cached_form(basis: Basis, *columns: object) -> WorkingForm:
    return WorkingForm(basis)
