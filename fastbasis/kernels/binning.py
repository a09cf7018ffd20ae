"""Sort rows into the boxes of a regular grid."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastbasis.kernels.arithmetic import multiply
from fastbasis.kernels.jit import helper, kernel
from fastbasis.kernels.program import Program, Step, step_kernel
from fastbasis.kernels.runner import Blocks, Output, evaluate
from fastbasis.kernels.target import WIDTH
from fastbasis.kernels.threads import run_workers, share_of, workers_for
from fastbasis.kernels.vector import floor, fma, load, splat, store, where_less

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


def locate(grid: Grid, blocks: Blocks, *, local: bool = False) -> np.ndarray:
    """The rows as one matrix, after a first column of box numbers (NaN if a row is not finite).

    With `local`, the grid's axes are given as positions within the box.
    """
    program = Program(sum(block.shape[1] for block in blocks))
    out = program.allocate(1 + len(program.columns))
    multiply(program, out[1:], program.columns)
    positions = out[1 + grid.axes] if local else program.allocate(len(grid.axes))
    add_locate(program, grid, out[0], positions)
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
    grid: Grid, blocks: Blocks, out: np.ndarray | None = None, *, local: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The rows in the order of their boxes, and the `size + 2` places where the boxes start."""
    located = locate(grid, blocks, local=local)
    n_workers = workers_for(20 * len(located))
    counts = np.zeros((n_workers, grid.size + 1), np.intp)
    run_workers(_count, n_workers, located, counts)
    # Where each worker starts to write in each box, so that the rows keep their order there.
    places = (counts.T.cumsum().reshape(-1, n_workers).T - counts).copy()
    starts = np.append(places[0], len(located))
    out = np.empty((len(located), located.shape[1] - 1)) if out is None else out
    run_workers(_deal, n_workers, located, places, out)
    return out, starts
