"""The working form: well-conditioned functions that span a basis and the constant.

With the conversion T, `[1, basis(X)] == working(X) @ T`. Statistics and predictions use only the
working form; coefficients and penalties stay in the user's units.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fastbasis.bases.basis import Basis
from fastbasis.bases.blocks import Block, blocks_of
from fastbasis.bases.categorical import Categorical
from fastbasis.bases.contract import Functions
from fastbasis.bases.frame import Frame, Spread
from fastbasis.bases.reader import Reader
from fastbasis.bases.recurrences import conversion, convert
from fastbasis.bases.terms import Factor, Wired, fill_product, is_sparse, product_stencil
from fastbasis.kernels.arithmetic import Recurrence
from fastbasis.kernels.linear import combine
from fastbasis.kernels.monomials import Monomials, as_monomials
from fastbasis.kernels.program import FIRST_COLUMN, UNWANTED, Program
from fastbasis.kernels.sparse import add_dots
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

    def _rule(self, block: Block, frame: Frame) -> Recurrence:
        return frame.rule(self.inputs_of(block), block.monomials.exponents.max(initial=0))

    def factors(self, block: Block, frame: Frame) -> list[Wired]:
        """The block as a product."""
        carriers = [self.reader.wire(carrier) for carrier in block.carriers]
        if carriers and len(block.monomials) == 1:
            return carriers
        polynomials = _WorkingPolynomials(block.monomials, self._rule(block, frame))
        return [Wired(polynomials, FIRST_COLUMN + self.inputs_of(block)), *carriers]

    def fill(self, program: Program, frame: Frame, outputs: np.ndarray) -> None:
        """Add steps that put working function j in the slot `outputs[j]`."""
        for block in self.blocks:
            slots = outputs[block.offset : block.offset + block.size]
            if (slots != UNWANTED).any():
                fill_product(program, self.factors(block, frame), slots)

    def add_values(
        self, program: Program, frame: Frame, coef: np.ndarray, outputs: np.ndarray
    ) -> None:
        """Add steps for `outputs += working(x) @ coef`, with no work on zeros."""
        for block in self.blocks:
            part = coef[block.offset : block.offset + block.size]
            if len(used := np.flatnonzero(part.any(axis=0))):
                span = slice(used[0], used[-1] + 1)
                _add_product(program, self.factors(block, frame), part[:, span], outputs[span])

    def add_gradients(
        self, program: Program, frame: Frame, coef: np.ndarray, outputs: np.ndarray
    ) -> None:
        """The same for the derivatives by each numeric input, which `outputs` has a row for."""
        for block in self.blocks:
            factors, part = self.factors(block, frame), coef[block.indices().ravel()]
            for index, factor in enumerate(factors):
                for wrt, slot in enumerate(
                    factor.inputs if factor.functions.reads == "numbers" else ()
                ):
                    derived = [*factors[:index], factor._replace(wrt=wrt), *factors[index + 1 :]]
                    _add_product(program, derived, part, outputs[slot - FIRST_COLUMN])

    def conversions(self, frame: Frame) -> Iterator[Conversion]:
        """T, a block at a time."""
        for block, leads in zip(self.blocks, self._leads, strict=True):
            rule, working = self._rule(block, frame), block.monomials.exponents
            parts = [
                _converted(member.rule, member.exponents, rule, working) for member in block.members
            ]
            places = np.vstack([member.places for member in block.members])
            yield Conversion(
                np.hstack(parts), leads, block.indices().reshape(len(working), -1), places + 1
            )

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

    def changes(self, old: Frame, new: Frame) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each block of polynomials: its columns, a row for each, and B with new = old @ B."""
        for block in self.blocks:
            if len(exponents := block.monomials.exponents) > 1:
                change = _converted(
                    self._rule(block, new), exponents, self._rule(block, old), exponents
                )
                yield block.indices().reshape(len(exponents), -1), change

    @functools.cached_property
    def redundancy(self) -> np.ndarray:
        """Combinations of the working functions that should be zero at any row, a column each.

        Splines and indicators sum to one, so summing over them can give what another block holds.
        """
        if not any(
            carrier.functions.sums_to_one for block in self.blocks for carrier in block.carriers
        ):
            return np.empty((self.size, 0))
        first: dict[object, np.ndarray] = {}
        parts = [np.empty((self.size, 0))]
        for block in self.blocks:
            for rest, sums in _margins(block):
                for monomial, number in block.numbers.items():
                    own = sums[number]
                    if (other := first.setdefault((rest, monomial), own)) is not own:
                        part, each = np.zeros((self.size, len(own))), np.arange(len(own))[:, None]
                        part[own, each] += 1
                        part[other, each] -= 1
                        parts.append(part)
        return np.hstack(parts)

    @functools.cached_property
    def partitions(self) -> list[np.ndarray]:
        """The places in `coef` of each term whose functions sum to one on any row at all."""
        return [
            member.places.ravel()
            for block in self.blocks[1:]
            if all(_always_sums_to_one(carrier.functions) for carrier in block.carriers)
            for member in block.members
            if member.exponents.shape[0] == 1 and not member.exponents.any()
        ]

    def check_powers(self, spread: Spread) -> None:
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

    def noise(self, spread: Spread, norms: np.ndarray) -> np.ndarray:
        """How much of each working column is rounding, given the norms of those columns."""
        inputs, magnitudes = slice(len(self.degrees)), spread.magnitudes
        varies = spread.deviation[inputs] > 0
        blur = _EPS * magnitudes[inputs] / np.where(varies, spread.deviation[inputs], np.inf)
        if np.count_nonzero(self.degrees) == 1:  # A lone input has no other to be confused with.
            blur[blur < 0.1] = 0.0
        noise = np.zeros(self.size)
        for block in self.blocks:
            columns = block.indices()
            if block.columns:
                # Re-centring errs on the scale of the constant, also in a column that cancels to 0.
                own, exponents = self.inputs_of(block), block.monomials.exponents
                floor = _RECENTRING.take(exponents.sum(axis=1), mode="clip")
                floor[exponents @ ~varies[own] > 0] = 0.0  # These have no known scale.
                sizes = norms[columns.T]
                noise[columns.T] = sizes * (exponents @ blur[own]) + sizes[..., :1] * floor
            for axis, carrier in enumerate(block.carriers, 1):
                if carrier.functions.reads == "numbers":
                    amount = carrier.functions.noise(magnitudes[self.reader.columns_of(carrier)])
                    noise[columns.swapaxes(axis, -1)] += amount * norms[0]
        return noise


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


def _always_sums_to_one(functions: Functions) -> bool:
    ignores = isinstance(functions, Categorical) and functions.unseen == "ignore"
    return functions.sums_to_one and not ignores


def _margins(block: Block) -> Iterator[tuple[tuple[Factor, ...], np.ndarray]]:
    """For each set of carriers that sum to one: the others, and the columns to add up."""
    axes = range(len(block.carriers))
    summable = [axis for axis in axes if block.carriers[axis].functions.sums_to_one]
    for count in range(len(summable) + 1):
        for summed in itertools.combinations(summable, count):
            rest = [axis for axis in axes if axis not in summed]
            indices = block.indices().transpose([0, *(axis + 1 for axis in (*rest, *summed))])
            n_rest = int(np.prod(indices.shape[1 : 1 + len(rest)]))
            yield (
                tuple(block.carriers[axis] for axis in rest),
                indices.reshape(len(indices), n_rest, -1),
            )


def _add_product(
    program: Program, factors: list[Wired], coef: np.ndarray, outputs: np.ndarray
) -> None:
    if is_sparse(factors):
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
