"""The sums of rows whose errors follow an AR(1) process, for any correlation of one sign.

With aₙ a row of A = √w·[Φ, y], a correlation ρ ≥ 0 turns AᵀA into

    (ρ·D + (1 − ρ)²·AᵀA + ρ·(1 − ρ)·(a₁ᵀa₁ + a_Nᵀa_N)) / (1 − ρ²),

where D sums the squares of the differences aₙ − aₙ₋₁. For ρ < 0 the same holds of |ρ| and of the
sums aₙ + aₙ₋₁. No term is subtracted, so no digits are lost.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastbasis.bases.matrix import FunctionMatrix
from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows
from fastbasis.gram.routes import whitened
from fastbasis.gram.triangle import Triangle
from fastbasis.kernels.program import Program
from fastbasis.kernels.steps.arithmetic import multiply, weigh
from fastbasis.kernels.steps.matrix import allocate_outputs


@dataclass(frozen=True, eq=False)
class Differences(Design):
    """aₙ − sign·aₙ₋₁. It reads a weighted row and the one before it, side by side."""

    sign: float = 1.0

    def program(self) -> tuple[Program, np.ndarray]:
        width = self.form.reader.n_columns + self.n_targets + 1
        program = Program(2 * width)
        current, earlier = (self._add_row(program, first, width) for first in (0, width))
        multiply(program, current, current, addend=earlier, share=-self.sign)
        return program, current

    def _add_row(self, program: Program, first: int, width: int) -> np.ndarray:
        slots, columns = allocate_outputs(program, self.size), program.columns[first:][:width]
        products = [
            ([factor._replace(inputs=factor.inputs + first) for factor in factors], places)
            for factors, places in self.functions.products
        ]
        FunctionMatrix(products, self.form.size).fill(program, slots[: self.form.size])
        targets = columns[self.form.reader.n_columns : -1]
        multiply(program, slots[self.form.size :], targets, shift=self.scaling.target_shift)
        weigh(program, slots, columns[-1:])
        return slots


class LaggedSums(NamedTuple):
    """D for consecutive rows of positive weight, and the first and the last row of A."""

    sign: float
    differences: Triangle
    ends: np.ndarray

    @classmethod
    def of(cls, design: Design, rows: Rows, sign: float) -> LaggedSums:
        """The design and the rows must be weighted."""
        pairs = Rows([*rows[1:].blocks, *rows[:-1].blocks], False)
        zero = Triangle.zero(design.form.size, design.n_targets)
        sums = whitened.add(zero, Differences(design.form, design.scaling, sign=sign), pairs)
        return cls(sign, sums, design.matrix(rows[np.array([0, len(rows) - 1])]))

    def followed_by(self, later: LaggedSums) -> LaggedSums:
        bridge = later.ends[:1] - self.sign * self.ends[1:]
        sums = _with_rows(self.differences.stacked_on(later.differences), bridge)
        return LaggedSums(self.sign, sums, np.array([self.ends[0], later.ends[1]]))

    def whitening(self, plain: Triangle, strength: float) -> Triangle:
        """The sums for the correlation sign × strength, given those for none."""
        rest = 1 - strength
        sums = plain.weighted(rest**2).stacked_on(self.differences.weighted(strength))
        sums = _with_rows(sums, (strength * rest) ** 0.5 * self.ends)
        return sums.weighted(1 / (1 - strength**2))


def _with_rows(sums: Triangle, rows: np.ndarray) -> Triangle:
    return sums.with_rows(*np.hsplit(rows, [len(sums.order)]))
