"""Steps that multiply the slots of a tile by a matrix, or solve with a triangular one."""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.jit import helper
from fastbasis.kernels.program import Program, Step, step_kernel
from fastbasis.kernels.steps.stencils import clear
from fastbasis.kernels.target import LANES, WIDTH
from fastbasis.kernels.vector import (
    fma,
    load,
    load_pair,
    prefetch,
    splat,
    splat_pair,
    store,
)

GROUP = 6
"""Outputs that are computed together."""

_DEPTH = 96  # Input slots for each sweep over the rows: few enough pages and lines to prefetch.


def allocate_outputs(program: Program, count: int) -> np.ndarray:
    """Slots for steps that work on several at once. Their last group runs on into spare ones."""
    return program.allocate(count + max(GROUP, LANES))[:count]


def allocate_zeros(program: Program, count: int) -> np.ndarray:
    """Such slots, with a step that clears them: for steps that add to their outputs."""
    outputs = allocate_outputs(program, count)
    clear(program, outputs)
    return outputs


@helper
def _add_to_group(tile: np.ndarray, n_rows: int, first: int, out: int, factors: np.ndarray) -> None:
    """The register tile: `tile[out : out+6] += factors.reshape(-1, 6).T @ tile[first:]`."""
    depth = len(factors) // GROUP
    for start in range(0, depth, _DEPTH):
        count = np.uintp(min(_DEPTH, depth - start))
        part = factors[GROUP * start :]
        for row in range(0, n_rows, 2 * LANES):
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = splat_pair(0.0)
            for index in range(count):
                slot, at = first + start + np.intp(index), np.uintp(GROUP) * index
                values = load_pair(tile, slot, row)
                prefetch(tile, slot, row + 2 * LANES)
                sum0 = fma(values, part[at], sum0)
                sum1 = fma(values, part[at + np.uintp(1)], sum1)
                sum2 = fma(values, part[at + np.uintp(2)], sum2)
                sum3 = fma(values, part[at + np.uintp(3)], sum3)
                sum4 = fma(values, part[at + np.uintp(4)], sum4)
                sum5 = fma(values, part[at + np.uintp(5)], sum5)
            sums = (sum0, sum1, sum2, sum3, sum4, sum5)
            for offset in range(GROUP):
                store(tile, out + offset, row, load_pair(tile, out + offset, row) + sums[offset])


def _in_groups(matrix: np.ndarray) -> np.ndarray:
    """One row for each `GROUP` columns of a matrix, holding them in row-major order."""
    depth, n_outputs = matrix.shape
    groups = np.zeros((-(-n_outputs // GROUP), depth, GROUP))
    for offset in range(min(GROUP, n_outputs)):
        columns = matrix[:, offset::GROUP].T
        groups[: len(columns), :, offset] = columns
    return groups.reshape(len(groups), -1)


@step_kernel
def _combine_in_groups(step: Step) -> None:
    for group in range(len(step.table)):
        factors = step.table[group, : GROUP * step.inputs[1 + group]]
        out = step.outputs[0] + GROUP * group
        _add_to_group(step.tile, step.n_rows, step.inputs[0], out, factors)


@step_kernel
def _combine_singly(step: Step) -> None:
    tile = step.tile
    for index in range(len(step.outputs)):
        factors = step.table[index]
        for row in range(0, step.n_rows, WIDTH):
            result = load(tile, step.outputs[index], row)
            for position in range(len(factors)):
                result = fma(load(tile, step.inputs[0] + position, row), factors[position], result)
            store(tile, step.outputs[index], row, result)


def combine(
    program: Program,
    inputs: np.ndarray,
    matrix: np.ndarray,
    outputs: np.ndarray,
    *,
    upper: bool = False,
) -> None:
    """Add a step: `outputs += matrix.T @ inputs`, for consecutive slots.

    `upper` says that the matrix is upper triangular, which halves the work.
    """
    cycles = matrix.size / (2 * LANES)
    if len(outputs) < 4:
        program.add(_combine_singly, inputs[:1], outputs, matrix.T, cycles=1.5 * cycles)
        return
    table = _in_groups(matrix)
    ends = GROUP * np.arange(1, len(table) + 1) if upper else np.full(len(table), len(inputs))
    depths = np.minimum(ends, len(inputs))
    program.add(
        _combine_in_groups, [inputs[0], *depths], outputs, table, cycles=cycles / (1 + upper)
    )


@step_kernel
def _substitute(step: Step) -> None:
    tile, first, size = step.tile, step.outputs[0], len(step.outputs)
    for start in range(0, size, GROUP):
        factors = step.table[start // GROUP]
        _add_to_group(tile, step.n_rows, first, first + start, factors[: GROUP * start])
        for offset in range(min(GROUP, size - start)):
            slot = first + start + offset
            for row in range(0, step.n_rows, WIDTH):
                rest = load(tile, slot, row)
                for earlier in range(start, start + offset):
                    solved = load(tile, first + earlier, row)
                    rest = fma(solved, factors[GROUP * earlier + offset], rest)
                store(tile, slot, row, rest * factors[GROUP * (start + offset) + offset])


def substitute(program: Program, slots: np.ndarray, upper: np.ndarray) -> None:
    """Add a step that turns each row a of consecutive slots into a·upper⁻¹.

    It substitutes, since multiplying by the inverse of even a small block is not backward stable.
    """
    factors = -upper
    np.fill_diagonal(factors, 1 / upper.diagonal())
    program.add(_substitute, (), slots, _in_groups(factors), cycles=upper.size / (3.5 * LANES))


@step_kernel
def _sum_squares(step: Step) -> None:
    tile, slots, out, limit = step.tile, step.inputs, step.outputs[0], step.table[0, 0]
    for start in range(0, len(slots), GROUP):  # A few slots at a time stream in from L2.
        for row in range(0, step.n_rows, WIDTH):
            squares = load(tile, out, row) if start else splat(0.0)
            for index in range(start, min(start + GROUP, len(slots))):
                value = load(tile, slots[index], row)
                squares = fma(value, value, squares)
            store(tile, out, row, squares)
    for row in range(step.n_rows):
        if not tile[out, row] < limit:
            tile[out, row] = limit
            for slot in slots:
                tile[slot, row] = 0.0


def sum_squares(program: Program, slots: np.ndarray, output: int, limit: float = np.inf) -> None:
    """Add a step that puts the sum of the squares of each row in a slot.

    A row that reaches `limit`, or is not finite, is cleared, and its sum is `limit`.
    """
    program.add(_sum_squares, slots, [output], [[limit]], cycles=len(slots) / LANES)
