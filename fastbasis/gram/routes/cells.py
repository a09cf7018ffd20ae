"""The shortcut for smooth bases in one or two inputs, whose cost for a row does not depend on M.

On a small cell each function is a polynomial, to rounding. So a cell keeps only polynomial moments,
for as many rows as come. In the end the square root of its Gram matrix gives a few hundred
*stand-in rows*, which have the same AᵀA as the real ones.

A cell takes rows only while they cover it well enough for its own Gram matrix to be well
conditioned. That bounds the error in every direction, whatever the basis makes of it and whatever
rows come later. Other rows are handed back.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fastbasis import linalg
from fastbasis.bases.contract import CELL_DEGREE
from fastbasis.bases.families.recurrences import recurrence
from fastbasis.design.grids import NEGLIGIBLE, Interpolation, Neighbourhoods, cell_grid
from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows, require_finite
from fastbasis.gram.factor import Triangle, factor_of_patches
from fastbasis.gram.routes.dense import CONDITION_LIMIT, with_targets
from fastbasis.gram.routes.moments import Moments, all_exponents, moments_for
from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import Runner, aligned_zeros, reporting_to, slices
from fastbasis.kernels.scans import ranges
from fastbasis.kernels.steps.grid import Grid, locate, sort_rows
from fastbasis.kernels.threads import workers_for

_MOST_SUMS = 3 << 20  # In all the cells together.
_SLICE_ROWS = 1 << 18


def _sum_by_cell(runner: Runner, starts: np.ndarray, sums: np.ndarray) -> None:
    """Run on sorted rows. `sums` has a matrix a cell, then a spare one a worker.

    Workers get equal shares. Each adds its first cell to its spare matrix, since the worker before
    it may be adding to that cell too.
    """
    n_cells, n_workers = len(starts) - 1, runner.n_workers
    shares = np.arange(n_workers) * starts[-1] // n_workers
    cuts = np.union1d(starts, shares)
    workers = np.searchsorted(shares, cuts[:-1], "right") - 1
    cells = np.searchsorted(starts, cuts[:-1], "right") - 1
    is_first = cuts[:-1] == shares[workers]
    destinations = np.where(is_first, n_cells + workers, cells)
    runner.run(np.column_stack([workers, cuts[:-1], cuts[1:], workers, destinations]))
    np.add.at(sums, cells[is_first], sums[destinations[is_first]])
    sums[n_cells:] = 0.0


@dataclass(frozen=True)
class Cells:
    grid: Grid
    design: Design  # Its frame fixes the shift of the targets in the sums.
    sums: np.ndarray  # A matrix of moments a cell.
    allowance: np.ndarray  # The weight up to which each cell is known to stay well conditioned.
    n_rows: int = 0

    @classmethod
    def over(cls, design: Design, rows: Rows) -> Cells | None:
        """Empty cells that cover the rows, if the functions are smooth enough."""
        n_inputs = len(design.form.degrees)
        shape = moments_for(n_inputs, CELL_DEGREE, design.n_targets).shape
        with reporting_to(None):
            low, high = require_finite(np.array(ranges(rows.blocks)))[:, :n_inputs]
        grid = cell_grid(design.form, low, high, rows.sample, _MOST_SUMS / np.prod(shape))
        return grid and cls(grid, design, np.zeros((grid.size, *shape)), np.zeros(grid.size))

    @property
    def _moments(self) -> Moments:
        return moments_for(len(self.grid.axes), CELL_DEGREE, self.design.n_targets)

    @functools.cached_property
    def _exponents(self) -> np.ndarray:
        return all_exponents(len(self.grid.axes), CELL_DEGREE)

    def _gram(self, sums: np.ndarray) -> np.ndarray:
        return self._moments.gram(sums, self._exponents, np.ones(len(self.grid.axes), bool))

    def rows_to_cover(self) -> int:
        """About the fewest, evenly spread, for which the cells are well conditioned."""
        return 5 * len(self._exponents) * self.grid.size

    def suit(self, rows: Rows) -> bool:
        """Whether most of the rows lie within the grid."""
        position = (rows.sample[:, self.grid.axes] - self.grid.low) / self.grid.sides
        return bool(((position >= 0) & (position <= self.grid.counts)).all(axis=1).mean() > 0.5)

    def add(self, rows: Rows) -> tuple[Cells, Iterator[Rows]]:
        """The cells with the rows that they can take, and the other rows."""
        sums, counts = self._sum(rows)
        sums += self.sums
        weights, allowance = self._moments.weight(sums), self.allowance.copy()
        size = len(self._exponents)
        is_due = (weights > allowance) & ((counts[:-1] > 2 * size) | (allowance > 0))
        for cell in np.flatnonzero(is_due):
            upper = linalg.cholesky(self._gram(sums[cell])[:size, :size], CONDITION_LIMIT)
            if upper is not None:  # Moments err by eps·weight, and rows only raise this eigenvalue.
                allowance[cell] = CONDITION_LIMIT * linalg.extreme_singular_values(upper)[0] ** 2
        refused = np.append(~(weights <= allowance) | ~np.isfinite(sums).all(axis=(1, 2)), True)
        sums[refused[:-1]] = self.sums[refused[:-1]]
        allowance[refused[:-1]] = self.allowance[refused[:-1]]
        taken = replace(
            self, sums=sums, allowance=allowance, n_rows=self.n_rows + int(counts[~refused].sum())
        )
        return taken, self._rows_in(rows, refused) if counts[refused].any() else iter(())

    def _sum(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The moments of the rows in each cell; and the count in each, then outside."""
        program, n_inputs = Program(rows.n_columns), len(self.grid.axes)
        rule = recurrence("chebyshev", n_inputs, 2 * CELL_DEGREE)
        inputs, weight = program.columns[:n_inputs], self.design.weight_slot(program)
        self._moments.add_steps(program, inputs, rule, self.design.fill_targets, weight)
        n_workers = workers_for(min(len(rows), _SLICE_ROWS) * program.cycles)
        sums = aligned_zeros(self.grid.size + n_workers, *self._moments.shape)
        counts = np.zeros(self.grid.size + 1, np.intp)
        ordered = np.empty((min(len(rows), _SLICE_ROWS), rows.n_columns))
        runner = Runner(program, [ordered], n_workers, sums=sums)
        for start, stop in slices(len(rows), _SLICE_ROWS):
            with reporting_to(None):
                starts = sort_rows(self.grid, rows[start:stop].blocks, ordered, local=True)[1]
            counts += np.diff(starts)
            _sum_by_cell(runner, starts[:-1], sums)
        return sums[: self.grid.size], counts

    def _rows_in(self, rows: Rows, cells: np.ndarray) -> Iterator[Rows]:
        for start in range(0, len(rows), _SLICE_ROWS):
            with reporting_to(None):
                located = locate(self.grid, rows[start : start + _SLICE_ROWS].blocks)
            chosen = cells[require_finite(located[:, 0]).astype(np.intp)]
            if chosen.any():
                yield Rows([located[chosen, 1:]], rows.weighted)

    def factor(self, design: Design) -> Triangle:
        """The factor of all the rows taken, in the frame of `design`."""
        cells = np.flatnonzero(self.allowance)
        if not len(cells):
            return Triangle.zero(design.size)
        weights = self._moments.weight(self.sums)[cells]
        negligible = NEGLIGIBLE * np.sqrt(weights.min() / weights.max())
        near = Neighbourhoods(design.form, self.grid, self.grid.corners(cells), negligible)
        parts = [design.only(np.flatnonzero(mask)) for mask in near.functions(cells)]
        interpolation = Interpolation(self.grid, CELL_DEGREE + 1)
        stand_ins = map(functools.partial(self._stand_ins, interpolation), cells.tolist(), parts)
        with reporting_to(None):
            return factor_of_patches(design.size, [part.columns() for part in parts], stand_ins)

    def _stand_ins(self, interpolation: Interpolation, cell: int, design: Design) -> np.ndarray:
        size, n_targets = len(self._exponents), design.n_targets
        upper = with_targets(self._gram(self.sums[cell]), np.arange(size), size, np.inf)
        assert upper is not None
        points = interpolation.points(cell)
        values = design.matrix(Rows([points, np.zeros((len(points), n_targets))], False))
        series = interpolation.coefficients(cell, values)[tuple(self._exponents.T)]
        rows = linalg.product(upper[:, :size], series)
        moved = self.design.scaling.target_shift - design.scaling.target_shift
        rows[:, -n_targets:] = upper[:, size:] + upper[:, :1] * moved
        return rows
