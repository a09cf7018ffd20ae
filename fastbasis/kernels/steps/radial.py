"""Steps for functions of the distance r from a centre. Each profile takes the square, r²."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from fastbasis.kernels.elementary import bell, exp, log
from fastbasis.kernels.jit import helper
from fastbasis.kernels.program import UNWANTED, Program, Step, step_kernel
from fastbasis.kernels.steps.arithmetic import multiply
from fastbasis.kernels.steps.matrix import allocate_zeros
from fastbasis.kernels.target import LANES, WIDTH
from fastbasis.kernels.vector import Vector, fma, load, splat, sqrt, store, where_less

_TINY = 1e-300
_FARTHEST_SCALED = 64.0  # In widths from the middle. Scaling moves a point by eps times as much.
_FARTHEST_EXPANDED = 9.0  # The same for expanding r², which errs by eps times its square.


@helper
def _squared_distances(step: Step, first: int, row: int, is_scaled: bool) -> tuple[Vector, Vector]:
    """r² from two centres, by differences: ‖x‖² − 2x·c + ‖c‖² loses far-off centres' digits."""
    centers, rates = step.table[first:], step.table[len(step.outputs)]
    to_first = to_second = splat(0.0)
    for axis in range(len(step.inputs)):
        x, rate = load(step.tile, step.inputs[axis], row), 1.0 if is_scaled else rates[axis]
        gap = (x - centers[0, axis]) * rate
        to_first = fma(gap, gap, to_first)
        gap = (x - centers[1, axis]) * rate
        to_second = fma(gap, gap, to_second)
    return to_first, to_second


@step_kernel
def _expanded_gaussian(step: Step) -> None:
    """r² as ‖x‖² + ‖c‖² − 2x·c, in half the operations. The squares come last in both."""
    tile, n_inputs = step.tile, len(step.inputs) - 1
    for first in range(0, len(step.outputs), 2):
        centers = step.table[first:]
        for row in range(0, step.n_rows, WIDTH):
            own = load(tile, step.inputs[n_inputs], row)
            to_first, to_second = own + centers[0, n_inputs], own + centers[1, n_inputs]
            for axis in range(n_inputs):
                x = load(tile, step.inputs[axis], row)
                to_first = fma(x, centers[0, axis], to_first)
                to_second = fma(x, centers[1, axis], to_second)
            store(tile, step.outputs[first], row, bell(to_first))
            store(tile, step.outputs[first + 1], row, bell(to_second))


@functools.cache
def _radial_step(profile: Callable[[Vector], Vector]) -> Callable[[], int]:
    """The step for a profile. Its table has a row for each centre, and last the inverse widths."""

    def fill(step: Step) -> None:
        is_scaled = step.params[0]
        for first in range(0, len(step.outputs), 2):
            first_out, second_out = step.outputs[first], step.outputs[first + 1]
            for row in range(0, step.n_rows, WIDTH):
                if is_scaled:  # Passing a constant removes a product for each input.
                    squares = _squared_distances(step, first, row, True)
                else:
                    squares = _squared_distances(step, first, row, False)
                store(step.tile, first_out, row, profile(squares[0]))
                store(step.tile, second_out, row, profile(squares[1]))

    fill.__qualname__ = f"fill{profile.__name__}"  # This names its machine code and its cache.
    return step_kernel(fill)


# A slope is φ′(r)/r: the gradient is that times (x − centre) / width².


@helper
def _gaussian_slope(square: Vector) -> Vector:
    return 0.0 - bell(square)


@helper
def _matern12(square: Vector) -> Vector:
    return exp(0.0 - sqrt(square))


@helper
def _matern12_slope(square: Vector) -> Vector:
    negative = 0.0 - sqrt(square)
    return where_less(square, _TINY, 0.0, exp(negative) / negative)


@helper
def _matern32(square: Vector) -> Vector:
    scaled = sqrt(square * 3.0)
    return (1.0 + scaled) * exp(0.0 - scaled)


@helper
def _matern32_slope(square: Vector) -> Vector:
    return -3.0 * exp(sqrt(square) * -math.sqrt(3.0))


@helper
def _matern52(square: Vector) -> Vector:
    scaled = sqrt(square * 5.0)
    return fma(square, 5 / 3, 1.0 + scaled) * exp(0.0 - scaled)


@helper
def _matern52_slope(square: Vector) -> Vector:
    scaled = sqrt(square * 5.0)
    return (-5 / 3) * (1.0 + scaled) * exp(0.0 - scaled)


@helper
def _thin_plate(square: Vector) -> Vector:
    return where_less(square, _TINY, 0.0, 0.5 * square * log(square))


@helper
def _thin_plate_slope(square: Vector) -> Vector:
    return where_less(square, _TINY, 0.0, log(square) + 1.0)


@helper
def _multiquadric(square: Vector) -> Vector:
    return sqrt(1.0 + square)


@helper
def _inverse_multiquadric(square: Vector) -> Vector:
    return 1.0 / sqrt(1.0 + square)


@helper
def _inverse_multiquadric_slope(square: Vector) -> Vector:
    return -1.0 / ((1.0 + square) * sqrt(1.0 + square))


_FORMULAS = {
    "gaussian": (bell, _gaussian_slope),
    "matern12": (_matern12, _matern12_slope),
    "matern32": (_matern32, _matern32_slope),
    "matern52": (_matern52, _matern52_slope),
    "thin_plate": (_thin_plate, _thin_plate_slope),
    "multiquadric": (_multiquadric, _inverse_multiquadric),
    "inverse_multiquadric": (_inverse_multiquadric, _inverse_multiquadric_slope),
}
PROFILES = {name: tuple(map(_radial_step, pair)) for name, pair in _FORMULAS.items()}
"""The steps for the value and for the slope of each profile, by its name."""


def add_profile(
    program: Program,
    profile: Callable[[], int],
    inputs: np.ndarray,
    outputs: np.ndarray,
    centers: np.ndarray,
    width: np.ndarray,
) -> None:
    """Add a step that puts the profile around `centers[j]` in the slot `outputs[j]`."""
    centers, slots, rates = centers[outputs != UNWANTED], outputs[outputs != UNWANTED], 1 / width
    if not len(slots):
        return
    middle = np.median(centers, axis=0)
    in_widths = (centers - middle) * rates
    # With several inputs, it pays to divide each by its width once, and not for every centre.
    distances = np.full(len(slots), np.inf)
    if len(inputs) > 2:
        distances = np.hypot.reduce(in_widths, axis=1)
    may_expand = len(inputs) > 3 and profile is PROFILES["gaussian"][0]
    is_expanded = may_expand & (distances <= _FARTHEST_EXPANDED)
    is_far = distances > _FARTHEST_SCALED
    if is_far.any():
        _add_in_pairs(program, profile, inputs, slots[is_far], centers[is_far], rates)
    if not is_far.all():
        scaled = program.allocate(len(inputs))
        multiply(program, scaled, inputs, shift=middle, scale=rates)
    if (is_scaled := ~is_expanded & ~is_far).any():
        _add_in_pairs(program, profile, scaled, slots[is_scaled], in_widths[is_scaled])
    if is_expanded.any():
        near = in_widths[is_expanded]
        square = allocate_zeros(program, 1).repeat(len(inputs))
        multiply(program, square, scaled, scaled, addend=square, share=1.0)
        table = np.column_stack([-2 * near, np.einsum("ij,ij->i", near, near)])
        with_square = np.append(scaled, square[0])
        _add_in_pairs(program, _expanded_gaussian, with_square, slots[is_expanded], table)


def _add_in_pairs(
    program: Program,
    step: Callable[[], int],
    inputs: np.ndarray,
    slots: np.ndarray,
    centers: np.ndarray,
    rates: np.ndarray | None = None,
) -> None:
    """Steps take two centres at a time. Without `rates`, the inputs are in widths already."""
    spare = len(slots) % 2
    table = np.vstack([centers, centers[:spare], centers[0] if rates is None else rates])
    cycles = len(slots) * (8 + 0.6 * len(inputs)) / LANES
    slots = np.append(slots, slots[:spare])
    program.add(step, inputs, slots, table, params=[rates is None], cycles=cycles)
