"""The shortcut for smooth bases in one or two inputs, whose cost for a row does not depend on M.

On a small cell each function is a polynomial, to rounding. So a cell keeps only polynomial moments,
for as many rows as come. In the end the square root of its Gram matrix gives a few hundred
*compressed rows*, which have the same AᵀA as the real ones.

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
from fastbasis.bases.families.recurrences import recurrence
from fastbasis.bases.family import CELL_DEGREE
from fastbasis.design.grids import NEGLIGIBLE, Interpolation, Patches, cell_grid, may_be_smooth
from fastbasis.design.matrix import Design, summarise_sample
from fastbasis.design.rows import NotFiniteError, Rows, require_finite
from fastbasis.design.scaling import ColumnSummary
from fastbasis.gram.routes.batch import CALL, Batch, Offer, Taken, gram_cost, merging_cost
from fastbasis.gram.routes.dense import CONDITION_LIMIT, cholesky, residual_margins
from fastbasis.gram.routes.moments.by_inputs import (
    Moments,
    all_exponents,
    moment_cycles,
    moments_for,
    n_polynomials,
)
from fastbasis.gram.triangle import Triangle, factor_of_patches
from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import Runner, aligned_zeros
from fastbasis.kernels.steps.arithmetic import multiply
from fastbasis.kernels.steps.grid import (
    N_TERMS,
    Grid,
    add_cell_values,
    add_locate,
    locate,
    sort_rows,
)
from fastbasis.kernels.threads import in_parallel, workers_for

_WORTH_PLANNING = 20 * CALL
_SORTING_CYCLES = 50.0  # For each row.
_CELLS_ACROSS = 11  # A Gaussian reaches so many along each input.
_MOST_SUMS = 3 << 20  # In all the cells together.
_SLICE_ROWS = 1 << 18


def sum_by_cell(
    program: Program, grid: Grid, rows: Rows, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The sums that a program makes of each cell's rows; and the count in each, then outside."""
    n_workers = workers_for(min(len(rows), _SLICE_ROWS) * program.cycles)
    sums, counts = aligned_zeros(grid.size + n_workers, *shape), np.zeros(grid.size + 1, np.intp)
    ordered = np.empty((min(len(rows), _SLICE_ROWS), rows.n_columns))
    runner = Runner(program, [ordered], n_workers, sums=sums)
    for part in rows.pieces(_SLICE_ROWS):
        starts = sort_rows(grid, part.blocks, ordered)[1]
        counts += np.diff(starts)
        _run_on_sorted(runner, starts[:-1], sums)
        if rows.advance:
            rows.advance(len(part))
    return sums[: grid.size], counts


def _run_on_sorted(runner: Runner, starts: np.ndarray, sums: np.ndarray) -> None:
    """A crowded cell is cut into several jobs. All but its first add to spare matrices."""
    n_cells, n_workers = len(starts) - 1, runner.n_workers
    cuts = np.union1d(starts, np.arange(n_workers) * starts[-1] // n_workers)
    cells = np.searchsorted(starts, cuts[:-1], "right") - 1
    is_spare = cuts[:-1] != starts[cells]
    destinations = np.where(is_spare, n_cells + is_spare.cumsum() - 1, cells)
    in_parallel(runner.work_on(np.column_stack([cuts[:-1], cuts[1:], destinations])), n_workers)
    np.add.at(sums, cells[is_spare], sums[destinations[is_spare]])
    sums[n_cells:] = 0.0


def offer(batch: Batch, *, at_any_cost: bool) -> Offer | None:
    """Cells over a batch, if they would pay for themselves on as many rows as have come."""
    design, rows, n_rows = batch.design, batch.rows, len(batch.rows) + batch.n_before
    if not may_be_smooth(design.form):
        return None
    n_inputs, size = len(design.form.degrees), design.size
    summing = n_rows * (_SORTING_CYCLES + moment_cycles(n_inputs, CELL_DEGREE, design.n_targets))
    if not at_any_cost and gram_cost(n_rows, size) - summing < _WORTH_PLANNING:
        return None
    shape = moments_for(n_inputs, CELL_DEGREE, design.n_targets).shape
    low, high = require_finite(np.array(design.ranges(rows)))[:, :n_inputs]
    grid = cell_grid(design.form, low, high, rows.sample, _MOST_SUMS / np.prod(shape))
    if grid is None:
        return None
    n_compressed = n_polynomials(n_inputs, CELL_DEGREE)
    reach = size * np.minimum(1, _CELLS_ACROSS / grid.counts).prod()
    each = 3 * CALL + 400 * n_compressed**2 + merging_cost(n_compressed, reach, size)
    cycles = summing + each * grid.size
    pays = cycles < gram_cost(n_rows, min(size, 1.5 * reach))
    is_covered = len(rows) >= 5 * n_compressed * grid.size
    if not (at_any_cost or (pays and is_covered)):
        return None
    summary = ColumnSummary.empty(n_inputs + design.n_targets)
    empty = Cells(grid, design, np.zeros((grid.size, *shape)), np.zeros(grid.size), summary)
    return Offer(cycles * len(rows) / n_rows, functools.partial(empty.add, rows))


@dataclass(frozen=True)
class Cells:
    """The moments of the rows in each cell of a grid. They are `Pending` sums."""

    grid: Grid
    design: Design
    sums: np.ndarray  # A matrix of moments for each cell.
    allowance: np.ndarray  # The weight up to which each cell is known to stay well conditioned.
    summary: ColumnSummary
    n_rows: int = 0
    reference: np.ndarray | None = None  # A polynomial for each cell, to subtract from targets.
    route = "cells"

    @property
    def _moments(self) -> Moments:
        return moments_for(len(self.grid.axes), CELL_DEGREE, self.design.n_targets)

    @functools.cached_property
    def _exponents(self) -> np.ndarray:
        return all_exponents(len(self.grid.axes), CELL_DEGREE)

    def _gram(self, sums: np.ndarray) -> np.ndarray:
        return self._moments.gram(sums, self._exponents, np.ones(len(self.grid.axes), bool))

    def columns(self) -> ColumnSummary:
        return self.summary

    def add(self, rows: Rows) -> Taken | None:
        """The cells with the rows that they can take, and the other rows."""
        position = (rows.sample[:, self.grid.axes] - self.grid.low) / self.grid.sides
        if ((position >= 0) & (position <= self.grid.counts)).all(axis=1).mean() <= 0.5:
            return None  # The stream has moved on.
        design = replace(self.design, weighted=rows.weighted)
        design.ranges(rows)
        summary = design.with_ranges(summarise_sample(design.form, rows, len(rows)), len(rows))
        with linalg.blas_threads(design.size, 1), np.errstate(over="ignore", invalid="ignore"):
            cells, refused = self._with_rows(rows)
            if cells.n_rows and not self.n_rows and (fits := cells._fits_if_exact()) is not None:
                cells, refused = replace(self, reference=fits)._with_rows(rows)
        cells = replace(cells, summary=self.summary.pooled(summary))
        return Taken(cells, refused) if cells.n_rows else None

    def _with_rows(self, rows: Rows) -> tuple[Cells, Iterator[Rows]]:
        sums, counts = self._sum(rows)
        sums += self.sums
        weights, allowance = self._moments.weight(sums), self.allowance.copy()
        size = len(self._exponents)
        may_join = self.reference is None or not self.n_rows  # A late cell would have no reference.
        is_due = (weights > allowance) & ((counts[:-1] > 2 * size) & may_join | (allowance > 0))
        for cell in np.flatnonzero(is_due):
            upper = linalg.cholesky(self._gram(sums[cell])[:size, :size], CONDITION_LIMIT)
            if upper is not None:  # Moments err by eps·weight, and rows only raise this eigenvalue.
                allowance[cell] = CONDITION_LIMIT * linalg.extreme_singular_values(upper)[0] ** 2
        refused = np.append(~(weights <= allowance) | ~np.isfinite(sums).all(axis=(1, 2)), True)
        sums[refused[:-1]] = self.sums[refused[:-1]]
        allowance[refused[:-1]] = self.allowance[refused[:-1]]
        n_rows = self.n_rows + int(counts[~refused].sum())
        taken = replace(self, sums=sums, allowance=allowance, n_rows=n_rows)
        return taken, self._rows_in(rows, refused) if counts[refused].any() else iter(())

    def _sum(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The moments of the rows in each cell; and the count in each, then outside."""
        program, n_inputs = Program(rows.n_columns), len(self.grid.axes)
        [cell], positions = program.allocate(1), program.allocate(n_inputs)
        add_locate(program, self.grid, cell, positions)
        rule = recurrence("chebyshev", n_inputs, 2 * CELL_DEGREE)
        weight = self.design.weight_slot(program)
        self._moments.add_steps(program, positions, rule, self._fill_targets, weight)
        return sum_by_cell(program, self.grid, rows, self._moments.shape)

    def _fill_targets(self, program: Program, outputs: np.ndarray) -> None:
        self.design.fill_targets(program, outputs)
        if self.reference is not None:
            n_inputs, fitted = len(self.grid.axes), program.allocate(len(outputs))
            table = np.zeros((self.grid.size, *[N_TERMS] * n_inputs, len(outputs)))
            table[:, *self._exponents.T] = self.reference
            table = table.reshape(self.grid.size, -1, N_TERMS, len(outputs))
            rule = recurrence("chebyshev", n_inputs, N_TERMS)
            add_cell_values(program, self.grid, rule, table, fitted)
            multiply(program, outputs, outputs, addend=fitted, share=-1.0)

    def _factor(self, cell: int) -> Triangle:
        factor = cholesky(self._gram(self.sums[cell]), len(self._exponents), np.inf)
        if factor is None:
            raise NotFiniteError
        return factor

    def _fits_if_exact(self) -> np.ndarray | None:
        """Each cell's own polynomial fit, if that leaves too little for moments to measure."""
        cells = np.flatnonzero(self.allowance)
        squares = self._moments.target_squares(self.sums[cells])
        telling = np.unique(cells[squares.argmax(axis=0)])
        if min(residual_margins(self._factor(cell))[1].min() for cell in telling) >= 0.01:
            return None
        fits = np.zeros((self.grid.size, len(self._exponents), self.design.n_targets))
        fits[cells] = [residual_margins(self._factor(cell))[0] for cell in cells.tolist()]
        return fits

    def _rows_in(self, rows: Rows, cells: np.ndarray) -> Iterator[Rows]:
        for part in rows.pieces(_SLICE_ROWS):
            located = locate(self.grid, part.blocks)
            chosen = cells[require_finite(located[:, 0]).astype(np.intp)]
            if chosen.any():
                yield Rows([located[chosen, 1:]], rows.weighted)

    def added_to(self, before: Triangle) -> Triangle:
        design, cells = replace(self.design, weighted=False), np.flatnonzero(self.allowance)
        weights = self._moments.weight(self.sums)[cells]
        negligible = NEGLIGIBLE * np.sqrt(weights.min() / weights.max())
        near = Patches(design.form, self.grid, self.grid.corners(cells), negligible)
        wanted = [np.flatnonzero(mask) for mask in near.functions(cells)]
        interpolation = Interpolation(self.grid, CELL_DEGREE + 1)
        compressed = (
            self._compressed(interpolation, cell, design.only(own))
            for cell, own in zip(cells.tolist(), wanted, strict=True)
        )
        columns = [design.only(own).columns() for own in wanted]
        return before.merged(factor_of_patches(design.size, design.n_targets, columns, compressed))

    def _compressed(self, interpolation: Interpolation, cell: int, design: Design) -> np.ndarray:
        size, n_targets = len(self._exponents), design.n_targets
        factor = self._factor(cell)
        if self.reference is not None:
            factor = factor.with_targets_plus(self.reference[cell])
        points = interpolation.points(cell)
        values = design.matrix(Rows([points, np.zeros((len(points), n_targets))], False))
        series = interpolation.coefficients(cell, values)[tuple(self._exponents.T)]
        upper = factor.augmented()
        rows = linalg.product(upper[:, :size], series)
        rows[:, -n_targets:] = upper[:, size:]
        return rows
