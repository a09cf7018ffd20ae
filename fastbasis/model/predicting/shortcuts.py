"""The mean at many rows, with the shortcuts that make it as quick as the fit.

A smooth model of one or two inputs is tabulated on cells, once. Otherwise narrow functions are
evaluated only near the rows that they reach.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from fastbasis import linalg
from fastbasis.bases.families.recurrences import recurrence
from fastbasis.design.grids import (
    NEGLIGIBLE,
    Interpolation,
    Patches,
    cell_grid,
    local_axes,
    may_be_smooth,
)
from fastbasis.design.rows import SAMPLE_ROWS, Rows
from fastbasis.design.training import Training
from fastbasis.gram.routes.batch import CALL
from fastbasis.kernels.program import UNWANTED, Program
from fastbasis.kernels.runner import Blocks, Output, evaluate
from fastbasis.kernels.steps.grid import N_TERMS, Grid, add_cell_values
from fastbasis.kernels.steps.matrix import allocate_zeros, combine

_WORTH_PLANNING = 2e8  # Cycles: a few tens of milliseconds.
_PER_PATCH = CALL  # Cycles, for a cell too.
_PER_SORTED_ROW = 150
_FEWEST_ROWS, _LEAST_CYCLES = 1000, 250  # No shortcut pays on fewer rows, or cycles for a value.
_LEAST_SPEEDUP = 1.5  # Patches must promise this.
_MARGIN = 0.01  # Of the training range. New rows often lie a little beyond it.
_TOLERANCE = 1e-11  # On the last terms of a cell's series, beside the spread of the targets.
_MOST_COEFFICIENTS = 2 << 20

Table = tuple[Program, int]  # And its first output slot.


class Means:
    """It is called as `evaluate` is, with the direct program. `scale` is each target's spread."""

    def __init__(self, training: Training, coef: np.ndarray, scale: np.ndarray) -> None:
        self._form, self._scaling, columns = training.form, training.scaling, training.columns
        self._functions, self._coef, self._scale = training.design().functions, coef, scale
        self._range = [end[: len(self._form.degrees)] for end in (columns.low, columns.high)]
        self._table: Table | None = None
        self._spent = 0.0  # On rows that a table would have made cheap.

    def __call__(self, direct: Program, blocks: Blocks, output: Output) -> None:
        n_rows = len(output.array)
        is_costly = n_rows > _FEWEST_ROWS and direct.cycles > _LEAST_CYCLES * len(self._scale)
        if is_costly and (table := self._table_if_it_pays(direct, output.first_slot, n_rows)):
            self._by_table(table, direct, Rows(blocks, False), output)
        elif is_costly and (patches := self._patches(direct, rows := Rows(blocks, False))):
            self._by_patches(patches, rows, output.array)
        else:
            evaluate(direct, blocks, output)

    def _table_if_it_pays(self, direct: Program, first_slot: int, n_rows: int) -> Table | None:
        self._spent += n_rows * direct.cycles
        if self._table is None and self._spent > _WORTH_PLANNING and (grid := self._grid):
            cycles = grid.size * (_PER_PATCH + N_TERMS ** len(grid.axes) * direct.cycles)
            if 2 * cycles < self._spent:
                self._table = self._tabulate(grid, direct, first_slot)
        return self._table

    @functools.cached_property
    def _grid(self) -> Grid | None:
        """Cells over the training range."""
        if not may_be_smooth(self._form):
            return None
        low, high = self._range
        pad = _MARGIN * (high - low)
        everywhere = low + (high - low) * np.random.default_rng(0).random((4096, len(low)))
        most = _MOST_COEFFICIENTS / (N_TERMS ** len(low) * len(self._scale))
        return cell_grid(self._form, low - pad, high + pad, everywhere, most)

    def _tabulate(self, grid: Grid, direct: Program, first_slot: int) -> Table:
        interpolation, n_targets = Interpolation(grid, N_TERMS), len(self._scale)
        points = np.vstack([interpolation.points(cell) for cell in range(grid.size)])
        values = evaluate(direct, [points], Output(first_slot, np.empty((len(points), n_targets))))
        by_cell = np.split(values - self._scaling.target_shift, grid.size)
        with linalg.blas_threads(0, None):
            series = [interpolation.coefficients(*cell) for cell in enumerate(by_cell)]
        table = np.reshape(series, (grid.size, -1, N_TERMS, n_targets))
        table[:, 0, 0] += self._scaling.target_shift
        degrees = np.add.outer(np.arange(table.shape[1]), np.arange(N_TERMS))
        tails = abs(table[:, degrees >= N_TERMS - 1]).sum(axis=1)
        table[~(tails <= _TOLERANCE * self._scale).all(axis=1)] = np.nan
        program = Program(len(grid.axes))
        outputs = program.allocate(n_targets)
        chebyshev = recurrence("chebyshev", len(grid.axes), N_TERMS)
        add_cell_values(program, grid, chebyshev, table, outputs)
        return program, outputs[0]

    def _by_table(self, table: Table, direct: Program, rows: Rows, output: Output) -> None:
        """The table gives NaN outside its grid and where it is inexact. Those rows are redone."""
        for start in range(0, len(rows), rows.capacity):
            span = slice(start, start + rows.capacity)
            part, out = rows[span], output.array[span]
            evaluate(table[0], part.blocks, Output(table[1], out))
            if len(left := np.flatnonzero(np.isnan(out[:, 0]))):
                redone = output._replace(array=out[left])
                out[left] = evaluate(direct, part[left].blocks, redone)

    def _patches(self, direct: Program, rows: Rows) -> Patches | None:
        """The best patches, if any save enough of the work."""
        if len(rows) * direct.cycles < _WORTH_PLANNING or not len(local_axes(self._form)):
            return None
        [sample] = rows[rows.spaced(SAMPLE_ROWS)].blocks
        sample = sample[np.isfinite(sample).all(axis=1)]
        if not len(sample):
            return None
        with np.errstate(all="ignore"):  # What is dropped must be small beside the targets.
            headroom = np.nan_to_num((self._scale / abs(self._coef[1:]).max(axis=0)).min())
        low, high = sample.min(axis=0), sample.max(axis=0)
        negligible = NEGLIGIBLE * headroom.clip(1e-280, 1)
        best, least = None, len(rows) * direct.cycles / _LEAST_SPEEDUP
        for patches in Patches.ever_finer(self._form, low, high, sample, negligible):
            count, sizes = patches.survey()
            cycles = len(rows) * (_PER_SORTED_ROW + direct.cycles * sizes.mean() / self._form.size)
            cycles += count * _PER_PATCH * math.ceil(2 * len(rows) / rows.capacity)
            if cycles < least:
                best, least = patches, cycles
        return best

    def _by_patches(self, patches: Patches, rows: Rows, out: np.ndarray) -> None:
        step = rows.capacity // 2
        out[:] = np.nan  # A row with a missing input loses its number, and is not written.
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            numbers = np.arange(start, start + len(part), dtype=float)[:, None]
            for wanted, matrix in patches.split([*part.blocks, numbers]):
                usable = matrix[~np.isnan(matrix[:, -1])]
                out[usable[:, -1].astype(np.intp)] = self._from_some(wanted, usable[:, :-1])

    def _from_some(self, wanted: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The part of the means that some of the working functions give."""
        program, n_targets = Program(inputs.shape[1]), len(self._scale)
        slots = np.full(self._form.size, UNWANTED)
        slots[wanted] = program.allocate(len(wanted))
        means = allocate_zeros(program, n_targets)
        self._functions.fill(program, slots)
        combine(program, slots[wanted], self._coef[wanted], means)
        return evaluate(program, [inputs], Output(means[0], np.empty((len(inputs), n_targets))))
