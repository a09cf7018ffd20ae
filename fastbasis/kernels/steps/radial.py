"""Steps for functions of the distance r from a centre. Each profile takes the square, r²."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastbasis.kernels.elementary import exp, log
from fastbasis.kernels.jit import helper
from fastbasis.kernels.program import UNWANTED, Program, Step, in_whole_vectors, step_kernel
from fastbasis.kernels.target import LANES, WIDTH
from fastbasis.kernels.vector import (
    Vector,
    fma,
    load,
    load_pair,
    splat_pair,
    sqrt,
    store,
    where_less,
)

_TINY = 1e-300


@helper
def _distances_to_four(step: Step, first: int, same_width: bool) -> None:
    """r² for four centres, by differences: ‖x‖² − 2x·c + ‖c‖² would lose far-off points' digits."""
    tile, inputs = step.tile, step.inputs
    centers, inverse = step.table[first:], step.table[len(step.outputs)]
    scale = inverse[0] * inverse[0] if same_width else 1.0
    for row in range(0, in_whole_vectors(step.n_rows), 2 * LANES):
        sum0 = sum1 = sum2 = sum3 = splat_pair(0.0)
        for axis in range(len(inputs)):
            x = load_pair(tile, inputs[axis], row)
            rate = 1.0 if same_width else inverse[axis]
            sum0 = _add_square(sum0, (x - centers[0, axis]) * rate)
            sum1 = _add_square(sum1, (x - centers[1, axis]) * rate)
            sum2 = _add_square(sum2, (x - centers[2, axis]) * rate)
            sum3 = _add_square(sum3, (x - centers[3, axis]) * rate)
        sums = (sum0, sum1, sum2, sum3)
        for offset in range(4):
            store(tile, step.outputs[first + offset], row, sums[offset] * scale)


@helper
def _add_square(total: Vector, value: Vector) -> Vector:
    return fma(value, value, total)


def _radial_step(profile: Callable[[Vector], Vector]) -> Callable[[], int]:
    """The step for a profile. Its table has a row a centre, and last the inverse widths."""
    helper(profile)

    def fill(step: Step) -> None:
        inverse = step.table[len(step.outputs)]
        same_width = True
        for axis in range(len(inverse)):
            same_width &= inverse[axis] == inverse[0]
        for first in range(0, len(step.outputs), 4):
            if same_width:  # A constant saves a product for each input.
                _distances_to_four(step, first, True)
            else:
                _distances_to_four(step, first, False)
            for out in step.outputs[first : first + 4]:
                if out == UNWANTED:
                    continue
                for row in range(0, step.n_rows, WIDTH):
                    store(step.tile, out, row, profile(load(step.tile, out, row)))

    fill.__qualname__ = f"fill{profile.__name__}"  # The name of its machine code and its cache.
    return step_kernel(fill)


# A slope is φ′(r)/r: the gradient is that times (x − centre) / width².


@_radial_step
def _gaussian(square: Vector) -> Vector:
    return exp(square * -0.5)


@_radial_step
def _gaussian_slope(square: Vector) -> Vector:
    return 0.0 - exp(square * -0.5)


@_radial_step
def _matern12(square: Vector) -> Vector:
    return exp(0.0 - sqrt(square))


@_radial_step
def _matern12_slope(square: Vector) -> Vector:
    negative = 0.0 - sqrt(square)
    return where_less(square, _TINY, 0.0, exp(negative) / negative)


@_radial_step
def _matern32(square: Vector) -> Vector:
    scaled = sqrt(square * 3.0)
    return (1.0 + scaled) * exp(0.0 - scaled)


@_radial_step
def _matern32_slope(square: Vector) -> Vector:
    return -3.0 * exp(sqrt(square) * -math.sqrt(3.0))


@_radial_step
def _matern52(square: Vector) -> Vector:
    scaled = sqrt(square * 5.0)
    return fma(square, 5 / 3, 1.0 + scaled) * exp(0.0 - scaled)


@_radial_step
def _matern52_slope(square: Vector) -> Vector:
    scaled = sqrt(square * 5.0)
    return (-5 / 3) * (1.0 + scaled) * exp(0.0 - scaled)


@_radial_step
def _thin_plate(square: Vector) -> Vector:
    return where_less(square, _TINY, 0.0, 0.5 * square * log(square))


@_radial_step
def _thin_plate_slope(square: Vector) -> Vector:
    return where_less(square, _TINY, 0.0, log(square) + 1.0)


@_radial_step
def _multiquadric(square: Vector) -> Vector:
    return sqrt(1.0 + square)


@_radial_step
def _inverse_multiquadric(square: Vector) -> Vector:
    return 1.0 / sqrt(1.0 + square)


@_radial_step
def _inverse_multiquadric_slope(square: Vector) -> Vector:
    return -1.0 / ((1.0 + square) * sqrt(1.0 + square))


PROFILES = {
    "gaussian": (_gaussian, _gaussian_slope),
    "matern12": (_matern12, _matern12_slope),
    "matern32": (_matern32, _matern32_slope),
    "matern52": (_matern52, _matern52_slope),
    "thin_plate": (_thin_plate, _thin_plate_slope),
    "multiquadric": (_multiquadric, _inverse_multiquadric),
    "inverse_multiquadric": (_inverse_multiquadric, _inverse_multiquadric_slope),
}
"""By name: the steps for the value and for the slope."""


def add_profile(
    program: Program,
    profile: Callable[[], int],
    inputs: np.ndarray,
    outputs: np.ndarray,
    centers: np.ndarray,
    width: np.ndarray,
) -> None:
    """Add a step that puts the profile around `centers[j]` in the slot `outputs[j]`."""
    wanted = outputs != UNWANTED
    spare = -np.count_nonzero(wanted) % 4
    table = np.vstack([centers[wanted], np.zeros((spare, len(inputs))), 1 / width])
    slots = np.append(outputs[wanted], np.full(spare, UNWANTED))
    program.add(profile, inputs, slots, table, cycles=len(slots) * (14 + 0.6 * len(inputs)) / LANES)
