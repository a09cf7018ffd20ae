"""Regular grids: sort rows into boxes, and evaluate a polynomial for each box."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastbasis.kernels.jit import helper, kernel
from fastbasis.kernels.program import ONE, ZERO, Program, Step, step_kernel
from fastbasis.kernels.runner import Blocks, Output, evaluate
from fastbasis.kernels.steps.arithmetic import Recurrence, climb, multiply
from fastbasis.kernels.target import WIDTH
from fastbasis.kernels.threads import run_workers, share_of, workers_for
from fastbasis.kernels.vector import (
    floor,
    fma,
    load,
    load_quad,
    splat,
    store,
    transpose,
    where_less,
)

MARGIN = 1e-3
"""A row this far outside the grid, in box sides, still belongs to the nearest box."""


class Grid(NamedTuple):
    """`counts[d]` boxes of side `sides[d]` from `low[d]` on, along each of the columns `axes`.

    Boxes are numbered with the last axis fastest. Number `size` stands for everywhere else.
    """

    axes: np.ndarray
    low: np.ndarray
    sides: np.ndarray
    counts: np.ndarray

    @property
    def size(self) -> int:
        return int(self.counts.prod())

    def corners(self, boxes: np.ndarray) -> np.ndarray:
        """The low corner of each of these boxes."""
        return self.low + self.sides * np.transpose(np.unravel_index(boxes, tuple(self.counts)))


@step_kernel
def _locate(step: Step) -> None:
    tile, elsewhere = step.tile, step.table[0, 3]
    for row in range(0, step.n_rows, WIDTH):
        box = splat(0.0)
        for axis in range(len(step.inputs)):
            low, side, count = step.table[axis, 0], step.table[axis, 1], step.table[axis, 2]
            position = (load(tile, step.inputs[axis], row) - low) * (1 / side)
            index = floor(position)
            index = where_less(index, 0.0, 0.0, where_less(index, count, index, count - 1))
            within = fma(position - index, 2.0, -1.0)
            store(tile, step.outputs[1 + axis], row, within)
            box = where_less(within * within, 1 + 4 * MARGIN, fma(box, count, index), elsewhere)
        store(tile, step.outputs[0], row, where_less(box, elsewhere, box, elsewhere))


def add_locate(program: Program, grid: Grid, box: int, positions: np.ndarray) -> None:
    """Add a step for each row's box, and its position there along each axis, from -1 to 1."""
    table = np.column_stack([grid.low, grid.sides, grid.counts, np.full(len(grid.axes), grid.size)])
    program.add(_locate, program.columns[grid.axes], [box, *positions], table, cycles=8)


def locate(grid: Grid, blocks: Blocks) -> np.ndarray:
    """The rows as one matrix, after a first column of box numbers (NaN if a row is not finite)."""
    program = Program(sum(block.shape[1] for block in blocks))
    out = program.allocate(1 + len(program.columns))
    multiply(program, out[1:], program.columns)
    add_locate(program, grid, out[0], program.allocate(len(grid.axes)))
    return evaluate(program, blocks, Output(out[0], np.empty((len(blocks[0]), len(out)))))


@helper
def _box_of(located: np.ndarray, row: int, n_boxes: int) -> np.uintp:
    return np.uintp(located[row, 0] if located[row, 0] < n_boxes else n_boxes)


@kernel
def _count(worker: int, n_workers: int, located: np.ndarray, counts: np.ndarray) -> None:
    for row in share_of(worker, n_workers, len(located)):
        counts[worker, _box_of(located, row, counts.shape[1] - 1)] += 1


@kernel
def _deal(
    worker: int, n_workers: int, located: np.ndarray, places: np.ndarray, out: np.ndarray
) -> None:
    for row in share_of(worker, n_workers, len(located)):
        box = _box_of(located, row, places.shape[1] - 1)
        place = np.uintp(places[worker, box])
        places[worker, box] += 1
        for column in range(out.shape[1]):
            out[place, column] = located[row, column + 1]


def sort_rows(
    grid: Grid, blocks: Blocks, out: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows in the order of their boxes, and the `size + 2` places where the boxes start."""
    located = locate(grid, blocks)
    n_workers = workers_for(20 * len(located))
    counts = np.zeros((n_workers, grid.size + 1), np.intp)
    run_workers(_count, n_workers, located, counts)
    # Where each worker starts to write in each box, so that the rows keep their order there.
    places = (counts.T.cumsum().reshape(-1, n_workers).T - counts).copy()
    starts = np.append(places[0], len(located))
    out = np.empty((len(located), located.shape[1] - 1)) if out is None else out
    run_workers(_deal, n_workers, located, places, out)
    return out, starts


N_TERMS = 24
"""The Chebyshev polynomials along each input, in a cell's series."""


@step_kernel
def _sum_series(step: Step) -> None:
    tile, table = step.tile, step.table
    cells = tile[step.inputs[0]]
    down, across, heights = step.inputs[1], step.inputs[2], step.params
    for row in range(0, step.n_rows, 4):
        cell0, cell1 = np.intp(cells[row]), np.intp(cells[row + 1])
        cell2, cell3 = np.intp(cells[row + 2]), np.intp(cells[row + 3])
        at = 0
        for out in step.outputs:
            total = load_quad(tile, ZERO, row)
            for band in range(len(heights)):
                # Each of four rows sums down four neighbouring columns of its own cell's terms.
                sum0 = sum1 = sum2 = sum3 = load_quad(tile, ZERO, row)
                for degree in range(heights[band]):
                    values = tile[np.uintp(down + degree), row:]
                    sum0 = fma(load_quad(table, cell0, at), values[0], sum0)
                    sum1 = fma(load_quad(table, cell1, at), values[1], sum1)
                    sum2 = fma(load_quad(table, cell2, at), values[2], sum2)
                    sum3 = fma(load_quad(table, cell3, at), values[3], sum3)
                    at += 4
                columns = transpose((sum0, sum1, sum2, sum3))
                for offset in range(4):
                    factor = load_quad(tile, across + 4 * band + offset, row)
                    total = fma(columns[offset], factor, total)
            store(tile, out, row, total)


def add_cell_values(
    program: Program,
    grid: Grid,
    chebyshev: Recurrence,
    coefficients: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Add steps for Σ coefficients[cell, i, j, output]·Tᵢ(u)·Tⱼ(v). Outside the grid it is NaN.

    Terms with i + j ≥ `N_TERMS` may be left out. With one input there is only i = 0.
    """
    [cell] = program.allocate(1)
    positions = program.allocate(len(grid.axes))
    add_locate(program, grid, cell, positions)
    ladders = program.allocate(len(positions) * N_TERMS).reshape(-1, N_TERMS)
    multiply(program, ladders[:, 0], ONE)
    climb(program, positions, ladders[:, 1:], chebyshev)
    starts = np.arange(0, N_TERMS, 4)
    heights = np.minimum(N_TERMS - starts, coefficients.shape[1])
    bands = [
        coefficients[:, :height, start : start + 4]
        for start, height in zip(starts, heights, strict=True)
    ]
    table = np.moveaxis(np.concatenate(bands, axis=1), 3, 1).reshape(grid.size, -1)
    table = np.vstack([table, np.full(table.shape[1], np.nan)])
    inputs = [cell, ladders[0, 0], ladders[-1, 0]]
    program.add(_sum_series, inputs, outputs, table, params=heights, cycles=0.4 * table.shape[1])
