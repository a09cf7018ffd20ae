"""Φᵀv: the sum over the rows of each function times some vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from fastbasis.kernels.program import ZERO, Program, Step, step_kernel
from fastbasis.kernels.steps.arithmetic import clear_padding, dot
from fastbasis.kernels.steps.stencils import Stencil
from fastbasis.kernels.sums.dense import add_products, padded
from fastbasis.kernels.target import LANES

_FEWEST_FOR_REGISTER_TILES = 4


@step_kernel
def _add_dense(step: Step) -> None:
    tile, values, first_place = step.tile, step.inputs, step.params[0]
    for index in range(len(step.outputs)):
        vector, sums = step.outputs[index], step.sums[index, first_place:]
        for function in range(len(values)):
            sums[function] += dot(tile, step.n_rows, values[function], vector)


@step_kernel
def _add_sparse(step: Step) -> None:
    tile, starts, n_values = step.tile, step.tile[step.inputs[0]], len(step.inputs) // 2
    slots, offsets = step.inputs[1 : n_values + 1], step.inputs[n_values + 1 :]
    for index in range(len(step.outputs)):
        vector, sums = tile[step.outputs[index]], step.sums[index, step.params[0] :]
        for first in range(0, n_values - 3, 4):  # Tuples stay in registers.
            values = (
                tile[slots[first]],
                tile[slots[first + 1]],
                tile[slots[first + 2]],
                tile[slots[first + 3]],
            )
            places = offsets[first], offsets[first + 1], offsets[first + 2], offsets[first + 3]
            for row in range(step.n_rows):
                start, factor = np.intp(np.int32(starts[row])), vector[row]
                sums[np.uintp(start + places[0])] += values[0][row] * factor
                sums[np.uintp(start + places[1])] += values[1][row] * factor
                sums[np.uintp(start + places[2])] += values[2][row] * factor
                sums[np.uintp(start + places[3])] += values[3][row] * factor
        for value in range(n_values // 4 * 4, n_values):
            own, offset = tile[slots[value]], offsets[value]
            for row in range(step.n_rows):
                sums[np.uintp(np.int32(starts[row]) + offset)] += own[row] * vector[row]


def add_transposed_product(
    program: Program, stencils: Sequence[Stencil], vectors: np.ndarray
) -> tuple[tuple[int, int], Callable[[np.ndarray, int], np.ndarray]]:
    """Add steps for `Φ.T @ vectors`, where stencils give Φ and the vectors are consecutive slots.

    Returns the shape of the sums, and a function from them and M to the (M, len(vectors)) result.
    """
    clear_padding(program, vectors)
    columns: list[np.ndarray] = []
    for stencil in sorted(stencils, key=lambda stencil: -len(stencil.values)):
        place, n_values = sum(map(len, columns)), len(stencil.values)
        columns.append(stencil.columns)
        if stencil.start != ZERO:
            cycles = 3.0 * n_values * len(vectors)
            program.add(_add_sparse, stencil.packed(), vectors, params=[place], cycles=cycles)
        elif place == 0 and len(vectors) >= _FEWEST_FOR_REGISTER_TILES:
            add_products(program, vectors[0], stencil.values[0], np.full(len(vectors), n_values))
            columns.append(np.full(padded(n_values) - n_values, -1))  # Register tiles spoil these.
        else:
            cycles = n_values * len(vectors) / LANES
            program.add(_add_dense, stencil.values, vectors, params=[place], cycles=cycles)
    owners = np.concatenate(columns)

    def gathered(sums: np.ndarray, size: int) -> np.ndarray:
        bins = owners % (size + 1)  # `NO_COLUMN` goes to a last bin, which is dropped.
        totals = [np.bincount(bins, own, size + 1)[:size] for own in sums[: len(vectors)]]
        return np.transpose(totals)

    is_tiled = len(vectors) >= _FEWEST_FOR_REGISTER_TILES
    return (padded(len(vectors)) if is_tiled else len(vectors), len(owners)), gathered
