"""exp, log, cos and sin on vectors. Numba's own are one library call for each element."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.polynomial.chebyshev import cheb2poly

from fastbasis.kernels.jit import helper, intrinsic
from fastbasis.kernels.target import LANES
from fastbasis.kernels.vector import (
    Vector,
    doubles,
    exponent_to_low_bits,
    floor,
    fma,
    low_bits_to_exponent,
    shuffle,
    where_less,
)

SMALLEST_EXPONENT = -345.0
"""Below this, `exp` is 0 and not 1e-150. The product of two results is then never subnormal."""

_LN2 = math.log(2.0)
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # The first ends in zero bits.
_BIAS = 1023.0

# eˣ is a power of two times a polynomial in what is left. AVX-512 can look up one of 16 values in
# a single instruction, so there the powers go in sixteenths, and the degree is much lower.
_TABLE_BITS, _EXP_DEGREE = (4, 6) if LANES == 8 else (0, 11)
_ROUNDER = 1.5 * 2.0 ** (52 - _TABLE_BITS)  # Adding it rounds to a whole number of those steps.


def _exp_coefficients(unit: float) -> tuple[float, ...]:
    """For exp(unit·x) within half a step: the Taylor series less its highest Chebyshev terms."""
    reach = _LN2 / 2 ** (1 + _TABLE_BITS)
    series = np.array([reach**power / math.factorial(power) for power in range(16)])
    for degree in range(15, _EXP_DEGREE, -1):
        ripple = cheb2poly([0] * degree + [1])
        series = (series - ripple * series[degree] / ripple[degree])[:degree]
    return tuple((series * (unit / reach) ** np.arange(len(series)))[::-1].tolist())


_EXP, _EXP2 = _exp_coefficients(1.0), _exp_coefficients(_LN2)
_ATANH = tuple(2 / power for power in range(21, 0, -2))
_SIN = tuple((-1) ** term / math.factorial(2 * term + 1) for term in range(10, -1, -1))
_COS = tuple((-1) ** term / math.factorial(2 * term) for term in range(10, -1, -1))


def _look_up(builder: Any, table: list[int], indices: Any) -> Any:
    """The entries of a table of 16 that the low four bits of each index select, on AVX-512."""
    if indices.type.count > LANES:
        lanes = list(range(indices.type.count))
        halves = lanes[: len(lanes) // 2], lanes[len(lanes) // 2 :]
        found = [
            _look_up(builder, table, shuffle(builder, indices, indices, own)) for own in halves
        ]
        return shuffle(builder, found[0], found[1], lanes)
    kind, name = indices.type, "llvm.x86.avx512.vpermi2var.q.512"
    permute = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(kind, [kind] * 3), name
    )
    return builder.call(permute, [kind(table[:LANES]), indices, kind(table[LANES:])])


@intrinsic
def _power_of_two(_: Any, rounded: Any) -> Any:
    """2ˣ, given x + `_ROUNDER`, whose low bits count the steps in x."""
    steps, shift = np.arange(1 << _TABLE_BITS), 52 - _TABLE_BITS
    # Shifting the count adds its whole part to the exponent. The table undoes what the rest adds.
    table = ((2.0 ** (steps / len(steps))).view(np.int64) - (steps << shift)).tolist()

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.VectorType(ir.IntType(64), rounded.width))
        entries = _look_up(builder, table, bits) if _TABLE_BITS else bits.type(table[0])
        powers = builder.add(entries, builder.shl(bits, bits.type(shift)))
        return builder.bitcast(powers, doubles(rounded.width))

    return rounded(rounded), emit


@helper
def _horner(coefficients: tuple[float, ...], x: Vector) -> Vector:
    value = fma(x, coefficients[0], coefficients[1])
    for index in range(2, len(coefficients)):
        value = fma(value, x, coefficients[index])
    return value


@helper
def exp(x: Vector) -> Vector:
    """eˣ for x ≤ 709, to a relative error of 4e-16. It is 0 below `SMALLEST_EXPONENT`."""
    rounded = fma(x, 1 / _LN2, _ROUNDER)
    doublings = rounded - _ROUNDER
    rest = fma(doublings, -_LN2_LOW, fma(doublings, -_LN2_HIGH, x))
    return where_less(x, SMALLEST_EXPONENT, 0.0, _horner(_EXP, rest) * _power_of_two(rounded))


@helper
def bell(square: Vector) -> Vector:
    """`exp(-square / 2)` in two operations fewer, as if `square` were rounded once more."""
    rounded = fma(square, -0.5 / _LN2, _ROUNDER)
    rest = fma(square, -0.5 / _LN2, _ROUNDER - rounded)
    value = _horner(_EXP2, rest) * _power_of_two(rounded)
    return where_less(-2 * SMALLEST_EXPONENT, square, 0.0, value)


@helper
def log(x: Vector) -> Vector:
    """ln x for 1e-300 ≤ x ≤ 1e300, to a relative error of 6e-16."""
    biased = exponent_to_low_bits(x * math.sqrt(2.0))
    power_of_two = low_bits_to_exponent(biased)
    doublings = biased - (2.0**52 + _BIAS)
    ratio = (x - power_of_two) / (x + power_of_two)
    rest = ratio * _horner(_ATANH, ratio * ratio)
    return fma(doublings, _LN2_HIGH, fma(doublings, _LN2_LOW, rest))


@helper
def cos_sin(turns: Vector) -> tuple[Vector, Vector]:
    """The cosine and sine of 2π·turns for |turns| ≤ 1, to an absolute error of 6e-16."""
    half_turns = floor(fma(turns, 2.0, 0.5))
    angle = fma(half_turns, -0.5, turns) * (2 * math.pi)
    sign = fma(floor(half_turns * 0.5), 4.0, fma(half_turns, -2.0, 1.0))
    square = angle * angle
    return sign * _horner(_COS, square), sign * angle * _horner(_SIN, square)
