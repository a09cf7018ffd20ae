"""`Probe`: a fit's residuals, added up in cells that are much smaller than its knot intervals."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastbasis.bases.families.knots import KnotVector
from fastbasis.bases.family import Family
from fastbasis.bases.matrix import BoundFactor, product_stencil
from fastbasis.design.blocks import Block
from fastbasis.design.rows import Rows
from fastbasis.design.training import Training
from fastbasis.kernels.program import ONE, Program
from fastbasis.kernels.runner import total
from fastbasis.kernels.steps.arithmetic import multiply
from fastbasis.kernels.steps.matrix import allocate_outputs
from fastbasis.kernels.steps.splines import add_parts
from fastbasis.kernels.steps.stencils import Stencil
from fastbasis.kernels.sums.misfit import N_SUMS, add_misfit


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


class Grid(NamedTuple):
    """The cells of one block. It has an axis for each line of knots, and for each other factor."""

    block: Block
    lines: list[KnotVector | None]  # For each axis.
    sizes: list[int]  # The block's functions along each axis.
    depths: list[int]  # How many times the intervals are halved along each axis.

    @classmethod
    def of(cls, block: Block) -> Grid:
        """With a cell for each interval."""
        axes: list[tuple[KnotVector | None, int]] = [(None, len(block.monomials))]
        for functions, _ in block.carriers:
            own = [(line, line.size) for line in functions.knot_lines()]
            axes.extend(own or [(None, functions.size)])
        return cls(block, [line for line, _ in axes], [size for _, size in axes], [0] * len(axes))

    @property
    def shape(self) -> tuple[int, ...]:
        axes = zip(self.lines, self.sizes, self.depths, strict=True)
        return tuple(line.n_intervals << depth if line else size for line, size, depth in axes)

    def factors(self, own: Sequence[BoundFactor]) -> Iterator[BoundFactor]:
        """The block's factors, with cells in the place of splines."""
        depths = (depth for line, depth in zip(self.lines, self.depths, strict=True) if line)
        for factor in own:
            if not (lines := factor.functions.knot_lines()):
                yield factor
            for line, slot in zip(lines, factor.inputs, strict=False):
                yield BoundFactor(_Cells(line, 1 << next(depths)), np.array([slot]))


class Probe(NamedTuple):
    """A fit, and the grids on which to add up its residuals."""

    training: Training
    coef: np.ndarray  # Of the working functions, for the targets as they were given.
    grids: list[Grid]

    def sums(self, rows: Rows) -> np.ndarray:
        """For each target and each cell of each grid, the `N_SUMS` sums over these rows."""
        design = self.training.design(rows.weighted)
        program = design.start() if rows.weighted else Program(rows.n_columns)
        residuals = allocate_outputs(program, design.n_targets)
        targets = program.columns[design.form.reader.n_columns :][: design.n_targets]
        multiply(program, residuals, targets, shift=self.coef[0])
        weight = design.weight_slot(program)[0] if rows.weighted else ONE
        others = -self.coef
        others[0] = 0.0
        design.functions.add_matvec(program, others, residuals)
        columns: list[np.ndarray] = []
        first_cell, n_cells = 0, sum(math.prod(grid.shape) for grid in self.grids)
        for grid in self.grids:
            factors = list(grid.factors(design.form.factors(grid.block, design.scaling)))
            stencil = product_stencil(program, factors)
            add_misfit(program, stencil, residuals, weight, sum(map(len, columns)))
            columns.append(np.where(stencil.columns < 0, n_cells, first_cell + stencil.columns))
            first_cell += math.prod(grid.shape)
        cells = np.concatenate(columns)
        found = total(program, rows.blocks, (len(residuals), N_SUMS * len(cells)))
        found = found.reshape(len(residuals), -1, N_SUMS).transpose(2, 0, 1)
        # A stencil has a column for each cell, in any order, and some more that it discards.
        return found.take(np.argsort(cells, kind="stable")[:n_cells], axis=2)

    def by_grid(self, sums: np.ndarray) -> list[np.ndarray]:
        """The sums of each grid, with the shape (`N_SUMS`, K, *grid.shape)."""
        ends = np.cumsum([math.prod(grid.shape) for grid in self.grids])
        parts = zip(np.split(sums, ends[:-1], axis=2), self.grids, strict=True)
        return [part.reshape(N_SUMS, -1, *grid.shape) for part, grid in parts]
