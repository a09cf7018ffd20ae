"""Sorting rows by group, and then the sums of each group."""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.copying import gather
from fastbasis.kernels.jit import array_at, kernel
from fastbasis.kernels.program import Program, Step, in_whole_vectors, step_kernel
from fastbasis.kernels.runner import Blocks, Runner
from fastbasis.kernels.steps.arithmetic import dot
from fastbasis.kernels.target import CYCLES_PER_SLICE, LANES, WIDTH
from fastbasis.kernels.threads import in_parallel, workers_for
from fastbasis.kernels.vector import fma, load, store

_LEAST_SQUARES = 1e-290  # A column of a tile that is smaller than this counts as zero.
_CACHED_VALUES = 1 << 16


@kernel
def _deal(rows: np.ndarray, groups: np.ndarray, next_places: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(rows)):
        group = np.uintp(groups[index])
        place = np.uintp(next_places[group])
        next_places[group] += 1
        for column in range(rows.shape[1]):
            out[place, column] = rows[index, column]


def sorted_rows(blocks: Blocks, groups: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The rows as one matrix, with those of group g in their own order from `starts[g]` on."""
    out = np.empty((len(groups), sum(block.shape[1] for block in blocks)))
    scratch, next_places = np.empty_like(out[: 1 + _CACHED_VALUES // out.shape[1]]), starts.copy()
    for start in range(0, len(out), len(scratch)):
        own = slice(start, start + len(scratch))
        piece = scratch[: len(groups[own])]
        gather([block[own] for block in blocks], piece)
        _deal(piece, groups[own], next_places, out)
    return out


@step_kernel
def _reflect(step: Step) -> None:
    """Householder's QR of a group's triangle stacked on the tile, which is used up."""
    tile, n_rows, slots, size = step.tile, step.n_rows, step.outputs, len(step.outputs)
    group = int(tile[step.inputs[0], 0])
    upper = array_at(step.table[group].ctypes.data, (size, size), np.float64)
    for slot in slots:
        for row in range(n_rows, in_whole_vectors(n_rows)):
            tile[slot, row] = 0.0
    for column in range(size):
        pivot, corner = slots[column], upper[column, column]
        squares = dot(tile, n_rows, pivot, pivot)
        if squares < _LEAST_SQUARES:
            continue
        diagonal = -np.copysign(np.sqrt(corner * corner + squares), corner)
        head = corner - diagonal  # The reflector is this, and then the pivot's slot.
        scale = 1 / (diagonal * head)
        upper[column, column] = diagonal
        for later in range(column + 1, size):
            slot = slots[later]
            amount = (head * upper[column, later] + dot(tile, n_rows, pivot, slot)) * scale
            upper[column, later] += amount * head
            for row in range(0, n_rows, WIDTH):
                store(tile, slot, row, fma(load(tile, pivot, row), amount, load(tile, slot, row)))


def qr_cycles(size: int) -> float:
    """The cost of one row of so many columns in `triangles_of_groups`."""
    return size * size / LANES


def triangles_of_groups(
    program: Program, slots: np.ndarray, group_slot: int, blocks: Blocks, edges: np.ndarray
) -> np.ndarray:
    """For each group, the triangular factor of the columns that a program leaves in `slots`.

    Group g has the rows from `edges[g]` to `edges[g + 1]`, and they hold g in `group_slot`.
    """
    n_groups, size = len(edges) - 1, len(slots)
    triangles = np.zeros((n_groups, size * size))
    program.add(_reflect, [group_slot], slots, triangles, cycles=qr_cycles(size))
    cycles = program.cycles * (edges[-1] + WIDTH * n_groups)
    runner = Runner(program, blocks, workers_for(cycles))
    jobs = np.column_stack([edges[:-1], edges[1:], np.zeros(n_groups, np.intp)])
    for some in np.array_split(jobs, 1 + int(cycles / (runner.n_workers * CYCLES_PER_SLICE))):
        in_parallel(runner.work_on(some), runner.n_workers)
    return triangles.reshape(n_groups, size, size)


@kernel
def _summarise_groups(
    matrix: np.ndarray, weighted: bool, edges: np.ndarray, summary: np.ndarray
) -> None:
    for group in range(len(edges) - 1):
        rows = matrix[edges[group] : edges[group + 1]]
        for column in range(summary.shape[2]):
            first = low = high = rows[0, column]
            total = gaps = squares = 0.0
            for index in range(len(rows)):
                value, weight = rows[index, column], rows[index, -1] if weighted else 1.0
                low, high = min(low, value), max(high, value)
                total += weight
                gaps += weight * (value - first)
                squares += weight * (value - first) ** 2
            deviation = np.sqrt(abs(squares / total - (gaps / total) ** 2))
            for part, result in enumerate((total, first + gaps / total, deviation, low, high)):
                summary[part, group, column] = result


def summarise_groups(matrix: np.ndarray, weighted: bool, edges: np.ndarray) -> np.ndarray:
    """The weight, mean, deviation, low and high of each group in each column, along three axes.

    The matrix is C-ordered. Any weights are its last column, which gets no summary.
    """
    summary = np.empty((5, len(edges) - 1, matrix.shape[1] - weighted))
    _summarise_groups(matrix, weighted, edges, summary)
    return summary
