"""Steps that go first in a pass over training rows: for weight 0, and for the exact ranges."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from fastbasis.kernels.jit import helper, intrinsic
from fastbasis.kernels.program import ONE, Program, Step, step_kernel
from fastbasis.kernels.target import LANES, WIDTH
from fastbasis.kernels.vector import Vector, load, splat, store, sum_lanes, where_less


@step_kernel
def _blank_weightless(step: Step) -> None:
    tile, weight = step.tile, step.inputs[0]
    for index in range(len(step.outputs)):
        slot, harmless = step.outputs[index], step.table[0, index]
        for row in range(0, step.n_rows, WIDTH):
            value = load(tile, slot, row)
            store(tile, slot, row, where_less(0.0, load(tile, weight, row), value, harmless))


def blank_weightless(program: Program, harmless: np.ndarray) -> None:
    """Add a step that gives rows of weight 0 harmless values, since they may hold anything.

    The weight is the program's last column, and `harmless` has a value for each of the others.
    """
    slots, table = [ONE, *program.columns[:-1]], [[1.0, *harmless]]
    program.add(_blank_weightless, program.columns[-1:], slots, table, cycles=len(slots) / LANES)


@intrinsic
def _lower_atomically(_: Any, array: Any, value: Any) -> Any:
    """`array[0] = min(array[0], value)`, safely beside other threads."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        first = context.make_array(array)(context, builder, values[0]).data
        builder.atomic_rmw("fmin", first, values[1], "monotonic")

    return numba.types.void(array, value), emit


@helper
def _lower(least: np.ndarray, lanes: Vector, tile: np.ndarray, scratch: int) -> None:
    """Workers share `least[0]`. Few tiles hold a new extreme, so they seldom write to it."""
    if sum_lanes(where_less(lanes, least[0], 1.0, 0.0)):
        store(tile, scratch, 0, lanes)
        smallest = np.inf
        for lane in range(WIDTH):
            smallest = min(smallest, tile[scratch, lane])
        _lower_atomically(least, smallest)


@step_kernel
def _track_extremes(step: Step) -> None:
    tile, weight, scratch = step.tile, step.inputs[0], step.outputs[0]
    for index in range(1, len(step.inputs)):
        low, high = splat(np.inf), splat(-np.inf)
        for row in range(0, step.n_rows, WIDTH):
            value = load(tile, step.inputs[index], row)
            if weight != ONE:
                value = where_less(0.0, load(tile, weight, row), value, np.nan)
            low, high = where_less(value, low, value, low), where_less(high, value, value, high)
        _lower(step.table[index - 1, :1], low, tile, scratch)
        _lower(step.table[index - 1, 1:], 0.0 - high, tile, scratch)


def track_extremes(program: Program, slots: np.ndarray, weight: int, extremes: np.ndarray) -> None:
    """Add a step that keeps `extremes[i]` at the least value of slot i, and of its negative.

    It passes over NaN and rows of weight 0. `weight` is a slot, which may be `ONE`.
    """
    inputs = [weight, *slots]
    program.add(_track_extremes, inputs, program.allocate(1), extremes, cycles=len(slots) / LANES)
