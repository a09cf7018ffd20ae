"""`Probe`: a fit's residuals, added up in cells that are much smaller than its knot intervals."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastbasis.bases.families.knots import KnotVector
from fastbasis.bases.family import Family
from fastbasis.bases.matrix import BoundFactor, product_stencil
from fastbasis.design.blocks import Block
from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows
from fastbasis.design.training import Training
from fastbasis.kernels.program import ONE, Program
from fastbasis.kernels.steps.arithmetic import multiply
from fastbasis.kernels.steps.matrix import allocate_outputs
from fastbasis.kernels.steps.splines import add_parts
from fastbasis.kernels.steps.stencils import Stencil
from fastbasis.kernels.sums.misfit import misfit_sums


class _Cells(Family):
    """The indicators of equal parts of each interval between knots."""

    is_local = True
    line: KnotVector
    n_parts: int

    def __init__(self, line: KnotVector, n_parts: int) -> None:
        self._define(line=line, n_parts=n_parts)

    @property
    def size(self) -> int:
        return self.line.n_intervals * self.n_parts

    def stencil(self, program: Program, inputs: np.ndarray, wrt: int | None = None) -> Stencil:
        cell = add_parts(program, inputs, self.line.knots, self.line.period, self.n_parts)
        return Stencil(cell, np.array([ONE]), np.zeros(1, np.intp), np.arange(self.size))


class CellGrid(NamedTuple):
    """The cells of one block. It has an axis for each line of knots, and for each other factor."""

    block: Block
    lines: list[KnotVector | None]  # For each axis.
    sizes: list[int]  # The block's functions along each axis.
    depths: list[int]  # How many times the intervals are halved along each axis.

    @classmethod
    def of(cls, block: Block) -> CellGrid:
        """The grid with a cell for each interval."""
        axes: list[tuple[KnotVector | None, int]] = [(None, len(block.monomials))]
        for functions, _ in block.factors:
            own = [(line, line.size) for line in functions.knot_lines()]
            axes.extend(own or [(None, functions.size)])
        return cls(block, [line for line, _ in axes], [size for _, size in axes], [0] * len(axes))

    @property
    def shape(self) -> tuple[int, ...]:
        axes = zip(self.lines, self.sizes, self.depths, strict=True)
        return tuple(line.n_intervals << depth if line else size for line, size, depth in axes)

    def factors(self, design: Design) -> Iterator[BoundFactor]:
        """The block's factors, with cells in the place of splines."""
        depths = (depth for line, depth in zip(self.lines, self.depths, strict=True) if line)
        for factor in design.form.factors(self.block, design.scaling):
            if not (lines := factor.functions.knot_lines()):
                yield factor
            for line, slot in zip(lines, factor.inputs, strict=False):
                yield BoundFactor(_Cells(line, 1 << next(depths)), np.array([slot]))


class Probe(NamedTuple):
    """A fit, and the grids on which to add up its residuals."""

    training: Training
    coef: np.ndarray  # Of the working functions, for the targets as they were given.
    grids: list[CellGrid]

    def sums(self, rows: Rows) -> np.ndarray:
        """Σwφ², Σwφr and Σ(wφr)² over these rows, for each target and each cell φ of each grid."""
        design = self.training.design(rows.weighted)
        program = design.start() if rows.weighted else Program(rows.n_columns)
        residuals = allocate_outputs(program, design.n_targets)
        targets = program.columns[design.form.reader.n_columns :][: design.n_targets]
        multiply(program, residuals, targets, shift=self.coef[0])
        weight = design.weight_slot(program)[0] if rows.weighted else ONE
        others = -self.coef
        others[0] = 0.0
        design.functions.add_matvec(program, others, residuals)
        stencils = [product_stencil(program, list(grid.factors(design))) for grid in self.grids]
        sums = misfit_sums(program, rows.blocks, stencils, residuals, weight)
        # A stencil has a column for each cell, in any order, and may have more that it discards.
        places, first = [], 0
        for stencil in stencils:
            order = np.argsort(stencil.columns, kind="stable")
            places.append(first + order[np.count_nonzero(stencil.columns < 0) :])
            first += len(order)
        return sums[..., np.concatenate(places)]

    def by_grid(self, sums: np.ndarray) -> list[np.ndarray]:
        """The sums of each grid, with the shape (3, K, *grid.shape)."""
        ends = np.cumsum([math.prod(grid.shape) for grid in self.grids])
        parts = zip(np.split(sums, ends[:-1], axis=2), self.grids, strict=True)
        return [part.reshape(3, -1, *grid.shape) for part, grid in parts]
