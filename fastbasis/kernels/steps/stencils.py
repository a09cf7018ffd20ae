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

    def slots(self) -> np.ndarray:
        """The slot of the start and then those of the values, as the inputs of a step."""
        return np.append(self.start, self.values)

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
    tile, starts, offsets = step.tile, step.tile[step.inputs[0]], step.params
    for index in range(len(offsets)):
        values, slots = tile[step.inputs[1 + index]], step.outputs[offsets[index] :]
        for row in range(step.n_rows):
            tile[np.uintp(slots[np.uintp(np.int32(starts[row]))]), row] += values[row]


def expand(program: Program, stencil: Stencil, outputs: np.ndarray) -> None:
    """Add steps that write function j, zeros and all, to the slot `outputs[j]`."""
    clear(program, outputs[outputs != UNWANTED])
    slots = np.append(outputs, UNWANTED)[stencil.columns]
    program.add(
        _expand, stencil.slots(), slots, params=stencil.offsets, cycles=3 * len(stencil.values)
    )


@step_kernel
def _add_dots(step: Step) -> None:
    tile, starts, offsets = step.tile, step.tile[step.inputs[0]], step.params
    for output in range(len(step.outputs)):
        out = tile[step.outputs[output]]
        for index in range(len(offsets)):
            values = tile[step.inputs[1 + index]]
            factors = step.table[output, offsets[index] :]
            for row in range(step.n_rows):
                out[row] += values[row] * factors[np.uintp(np.int32(starts[row]))]


def add_dots(program: Program, stencil: Stencil, matrix: np.ndarray, outputs: np.ndarray) -> None:
    """Add a step: `outputs += matrix.T @ functions`, where the matrix has a row a function."""
    table = np.where(stencil.columns == NO_COLUMN, 0.0, matrix[stencil.columns].T)
    cycles = 2 * len(stencil.values) * len(outputs)
    program.add(_add_dots, stencil.slots(), outputs, table, params=stencil.offsets, cycles=cycles)


@step_kernel
def _add_quadratic_form(step: Step) -> None:
    """Each entry has two inputs, a start and a value, and an offset into `columns`."""
    tile, out, matrix = step.tile, step.tile[step.outputs[0]], step.table
    n_entries = len(step.inputs) // 2
    offsets, columns = step.params[:n_entries], step.params[n_entries:]
    for first in range(n_entries):
        starts, values = tile[step.inputs[2 * first]], tile[step.inputs[2 * first + 1]]
        own = columns[offsets[first] :]
        for second in range(first + 1):
            other_starts = tile[step.inputs[2 * second]]
            other_values = tile[step.inputs[2 * second + 1]]
            others, times = columns[offsets[second] :], 1.0 if first == second else 2.0
            for row in range(step.n_rows):
                down = np.uintp(own[np.uintp(np.int32(starts[row]))])
                across = np.uintp(others[np.uintp(np.int32(other_starts[row]))])
                out[row] += times * values[row] * other_values[row] * matrix[down, across]


def add_quadratic_form(
    program: Program, stencils: list[Stencil], matrix: np.ndarray, output: int
) -> None:
    """Add a step: `output += functions @ matrix @ functions`, for a symmetric matrix."""
    places = np.cumsum([0, *(len(stencil.columns) for stencil in stencils)])
    entries = [(stencil.start, slot) for stencil in stencils for slot in stencil.values]
    offsets = [place + stencil.offsets for stencil, place in zip(stencils, places, strict=False)]
    columns = [stencil.columns % (len(matrix) + 1) for stencil in stencils]
    bordered = np.pad(matrix, (0, 1))  # `NO_COLUMN` lands on the zeros.
    params, cycles = np.concatenate(offsets + columns), 2 * len(entries) ** 2
    program.add(_add_quadratic_form, entries, [output], bordered, params=params, cycles=cycles)
