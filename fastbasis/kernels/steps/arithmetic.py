"""Steps that work slot by slot: products, recurrences and weights."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastbasis.kernels.jit import helper
from fastbasis.kernels.program import (
    ONE,
    UNWANTED,
    ZERO,
    Program,
    Step,
    in_whole_vectors,
    step_kernel,
)
from fastbasis.kernels.target import LANES, WIDTH
from fastbasis.kernels.vector import fma, load, splat, sqrt, store, sum_lanes


@helper
def dot(tile: np.ndarray, n_rows: int, slot: int, other: int) -> float:
    """The dot product of two slots. One of them must be 0 past `n_rows`."""
    total = splat(0.0)
    for row in range(0, n_rows, WIDTH):
        total = fma(load(tile, slot, row), load(tile, other, row), total)
    return sum_lanes(total)


@step_kernel
def _multiply(step: Step) -> None:
    tile, n_rows = step.tile, step.n_rows
    for index in range(len(step.outputs)):
        out = step.outputs[index]
        left, right = step.inputs[3 * index], step.inputs[3 * index + 1]
        addend = step.inputs[3 * index + 2]
        shift, scale, share = step.table[index, 0], step.table[index, 1], step.table[index, 2]
        if shift == 0.0 and scale == 1.0 and share == 0.0:
            for row in range(0, n_rows, WIDTH):
                store(tile, out, row, load(tile, left, row) * load(tile, right, row))
        else:
            for row in range(0, n_rows, WIDTH):
                factor = (load(tile, left, row) - shift) * scale
                rest = load(tile, addend, row) * share
                store(tile, out, row, fma(factor, load(tile, right, row), rest))


def multiply(
    program: Program,
    outputs: np.ndarray,
    left: ArrayLike,
    right: ArrayLike = ONE,
    *,
    shift: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    addend: ArrayLike = ZERO,
    share: ArrayLike = 0.0,
) -> None:
    """Add a step: `output = scale * (left - shift) * right + share * addend`, for each output.

    `left`, `right` and `addend` are slots, and may be outputs that come earlier in the list.
    """
    slots, table = np.empty((len(outputs), 3), np.intp), np.empty((len(outputs), 3))
    slots[:, 0], slots[:, 1], slots[:, 2] = left, right, addend
    table[:, 0], table[:, 1], table[:, 2] = shift, scale, share
    wanted = outputs != UNWANTED
    if not wanted.all():
        slots, outputs, table = slots[wanted], outputs[wanted], table[wanted]
    program.add(_multiply, slots, outputs, table, cycles=2 * len(outputs) / LANES)


@step_kernel
def _climb(step: Step) -> None:
    tile, table, top = step.tile, step.table, step.table.shape[1] // 2
    for index in range(len(step.inputs)):
        slots = step.outputs[index * top : (index + 1) * top]
        for row in range(0, step.n_rows, WIDTH):
            x = load(tile, step.inputs[index], row) - table[index, 0]
            previous, current = splat(0.0), splat(1.0)
            for degree in range(top):
                lead, back = table[index, 1 + 2 * degree], table[index, 2 + 2 * degree]
                previous, current = current, fma(x * lead, current, previous * back)
                store(tile, slots[degree], row, current)


class Recurrence(NamedTuple):
    """Polynomials in each of D inputs: p₀ = 1 and pₖ₊₁ = leadₖ·(x − shift)·pₖ + backₖ·pₖ₋₁."""

    shift: np.ndarray  # (D,)
    lead: np.ndarray  # (D, degree)
    back: np.ndarray  # (D, degree)

    def of(self, inputs: Any) -> Recurrence:
        return Recurrence(self.shift[inputs], self.lead[inputs], self.back[inputs])


def climb(program: Program, inputs: np.ndarray, outputs: np.ndarray, rule: Recurrence) -> None:
    """Add a step that puts pₖ₊₁ of input d in the slot `outputs[d, k]`."""
    top = outputs.shape[1]
    table = np.empty((len(inputs), 1 + 2 * top))
    table[:, 0], table[:, 1::2], table[:, 2::2] = rule.shift, rule.lead[:, :top], rule.back[:, :top]
    program.add(_climb, inputs, outputs, table, cycles=1.5 * outputs.size / LANES)


@step_kernel
def _weigh(step: Step) -> None:
    tile, n_rows = step.tile, step.n_rows
    for weight in step.inputs:
        for row in range(0, n_rows, WIDTH):
            root = sqrt(load(tile, weight, row))
            for slot in step.outputs:
                store(tile, slot, row, load(tile, slot, row) * root)
    for row in range(n_rows, in_whole_vectors(n_rows)):
        for slot in step.outputs:
            tile[slot, row] = 0.0


def weigh(program: Program, slots: ArrayLike, weight: np.ndarray) -> None:
    """Add a step that readies slots for dot products.

    It multiplies them by the root of the weight, if there is such a slot, and clears the rows
    past `n_rows`.
    """
    program.add(_weigh, weight, slots, cycles=len(weight) * (2 + np.size(slots) / LANES))


def clear_padding(program: Program, slots: ArrayLike) -> None:
    """Add a step that only clears the rows past `n_rows`."""
    weigh(program, slots, np.empty(0, np.intp))
