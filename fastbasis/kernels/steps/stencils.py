"""Steps on rows that are mostly zero, such as those of splines and indicators."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastbasis.kernels.program import UNWANTED, ZERO, Program, Step, step_kernel
from fastbasis.kernels.steps.arithmetic import multiply
from fastbasis.kernels.target import LANES, WIDTH
from fastbasis.kernels.vector import load, splat, store

NO_COLUMN = -1


class Stencil(NamedTuple):
    """The values of some functions that may be non-zero at a row.

    The slot `values[i]` holds function number `columns[start + offsets[i]]`, where `start` is the
    row's value in the slot of that name. So functions that wrap around need no special case, and
    `NO_COLUMN` discards a value. A dense stencil has `start == ZERO`.
    """

    start: int
    values: np.ndarray
    offsets: np.ndarray
    columns: np.ndarray

    @classmethod
    def dense(cls, values: np.ndarray, columns: np.ndarray) -> Stencil:
        return cls(ZERO, values, np.arange(len(values)), columns)

    def packed(self) -> np.ndarray:
        """The start, the values and the offsets, as the inputs of a step."""
        return np.concatenate([[self.start], self.values, self.offsets])

    def renumbered(self, numbers: np.ndarray) -> Stencil:
        """The same, with function j called `numbers[j]`."""
        return self._replace(columns=np.append(numbers, NO_COLUMN)[self.columns])


@step_kernel
def _flatten_starts(step: Step) -> None:
    for row in range(0, step.n_rows, WIDTH):
        slow, fast = load(step.tile, step.inputs[0], row), load(step.tile, step.inputs[1], row)
        store(step.tile, step.outputs[0], row, slow * step.table[0, 0] + fast)


def outer(program: Program, slow: Stencil, fast: Stencil, out: np.ndarray) -> Stencil:
    """Add steps for all products of two stencils. The product's column is the sum of theirs."""
    lefts, rights = np.repeat(slow.values, len(fast.values)), np.tile(fast.values, len(slow.values))
    multiply(program, out, lefts, rights)
    span, start = len(fast.columns), fast.start
    if slow.start != ZERO:
        slot = program.allocate(1)
        program.add(_flatten_starts, [slow.start, fast.start], slot, [[span]], cycles=1)
        start = int(slot[0])
    columns = np.add.outer(slow.columns, fast.columns)
    columns[np.minimum.outer(slow.columns, fast.columns) == NO_COLUMN] = NO_COLUMN
    offsets = np.add.outer(span * slow.offsets, fast.offsets)
    return Stencil(start, out, offsets.ravel(), columns.ravel())


@step_kernel
def _clear(step: Step) -> None:
    for slot in step.outputs:
        for row in range(0, step.n_rows, WIDTH):
            store(step.tile, slot, row, splat(0.0))


def clear(program: Program, slots: np.ndarray) -> None:
    """Add a step that sets slots to zero."""
    program.add(_clear, (), slots, cycles=len(slots) / LANES)


@step_kernel
def _expand(step: Step) -> None:
    tile, starts, n_values = step.tile, step.tile[step.inputs[0]], len(step.inputs) // 2
    for index in range(1, n_values + 1):
        values, slots = tile[step.inputs[index]], step.outputs[step.inputs[n_values + index] :]
        for row in range(step.n_rows):
            tile[np.uintp(slots[np.uintp(np.int32(starts[row]))]), row] += values[row]


def expand(program: Program, stencil: Stencil, outputs: np.ndarray) -> None:
    """Add steps that write function j, zeros and all, to the slot `outputs[j]`."""
    clear(program, outputs[outputs != UNWANTED])
    slots = np.append(outputs, UNWANTED)[stencil.columns]
    program.add(_expand, stencil.packed(), slots, cycles=3 * len(stencil.values))


@step_kernel
def _add_dots(step: Step) -> None:
    tile, starts, n_values = step.tile, step.tile[step.inputs[0]], len(step.inputs) // 2
    for output in range(len(step.outputs)):
        out = tile[step.outputs[output]]
        for index in range(1, n_values + 1):
            values = tile[step.inputs[index]]
            factors = step.table[output, step.inputs[n_values + index] :]
            for row in range(step.n_rows):
                out[row] += values[row] * factors[np.uintp(np.int32(starts[row]))]


def add_dots(program: Program, stencil: Stencil, matrix: np.ndarray, outputs: np.ndarray) -> None:
    """Add a step: `outputs += matrix.T @ functions`, where the matrix has a row a function."""
    table = np.where(stencil.columns == NO_COLUMN, 0.0, matrix[stencil.columns].T)
    cycles = 2 * len(stencil.values) * len(outputs)
    program.add(_add_dots, stencil.packed(), outputs, table, cycles=cycles)


@step_kernel
def _add_quadratic_form(step: Step) -> None:
    tile, entries, matrix = step.tile, step.inputs, step.table
    out, columns = tile[step.outputs[0]], step.outputs[1:]
    for first in range(0, len(entries), 3):
        starts, values = tile[entries[first]], tile[entries[first + 1]]
        own = columns[entries[first + 2] :]
        for second in range(0, first + 1, 3):
            other_starts, other_values = tile[entries[second]], tile[entries[second + 1]]
            others, times = columns[entries[second + 2] :], 1.0 if first == second else 2.0
            for row in range(step.n_rows):
                down = np.uintp(own[np.uintp(np.int32(starts[row]))])
                across = np.uintp(others[np.uintp(np.int32(other_starts[row]))])
                out[row] += times * values[row] * other_values[row] * matrix[down, across]


def add_quadratic_form(
    program: Program, stencils: list[Stencil], matrix: np.ndarray, output: int
) -> None:
    """Add a step: `output += functions @ matrix @ functions`, for a symmetric matrix."""
    places = np.cumsum([0, *(len(stencil.columns) for stencil in stencils)])
    entries = [
        (stencil.start, slot, place + offset)
        for stencil, place in zip(stencils, places, strict=False)
        for slot, offset in zip(stencil.values, stencil.offsets, strict=True)
    ]
    columns = np.concatenate([stencil.columns for stencil in stencils]) % (len(matrix) + 1)
    bordered = np.pad(matrix, (0, 1))  # `NO_COLUMN` lands on the zeros.
    program.add(
        _add_quadratic_form, entries, [output, *columns], bordered, cycles=2 * len(entries) ** 2
    )
