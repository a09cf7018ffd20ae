"""The step for a function that is stored as a Chebyshev series on each cell of a grid."""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.arithmetic import Recurrence, climb, multiply
from fastbasis.kernels.binning import Grid, add_locate
from fastbasis.kernels.program import ONE, ZERO, Program, Step, step_kernel
from fastbasis.kernels.vector import fma, load_quad, store, transpose

N_TERMS = 24
"""Along each input."""


@step_kernel
def _sum_series(step: Step) -> None:
    tile, table = step.tile, step.table
    cells = tile[step.inputs[0]]
    down, across, heights = step.inputs[1], step.inputs[2], step.inputs[3:]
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
    inputs = [cell, ladders[0, 0], ladders[-1, 0], *heights]
    program.add(_sum_series, inputs, outputs, table, cycles=0.4 * table.shape[1])
