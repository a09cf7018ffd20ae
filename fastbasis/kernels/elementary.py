"""exp, log, cos and sin on vectors. Numba's own are one library call for each element."""

from __future__ import annotations

import math

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly

from fastbasis.kernels.jit import helper
from fastbasis.kernels.vector import (
    Vector,
    exponent_to_low_bits,
    floor,
    fma,
    low_bits_to_exponent,
    splat,
    where_less,
)

SMALLEST_EXPONENT = -345.0
"""Below this, `exp` is 0 and not 1e-150: the product of two results is then never subnormal."""

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # The first ends in zero bits.
_ROUNDER = 1.5 * 2.0**52  # Adding it rounds to an integer, held in the low bits.
_BIAS = 1023.0


def _exp_coefficients() -> tuple[float, ...]:
    """Degree 11 on |x| ≤ ln(2)/2: the Taylor series less its highest Chebyshev terms."""
    reach = math.log(2) / 2
    # As a polynomial in x / reach.
    series = np.array([reach**power / math.factorial(power) for power in range(16)])
    for degree in range(15, 11, -1):
        ripple = cheb2poly([0] * degree + [1])
        series = (series - ripple * series[degree] / ripple[degree])[:degree]
    return tuple((series / reach ** np.arange(12))[::-1].tolist())


_EXP = _exp_coefficients()
_ATANH = tuple(2 / power for power in range(21, 0, -2))
_SIN = tuple((-1) ** term / math.factorial(2 * term + 1) for term in range(10, -1, -1))
_COS = tuple((-1) ** term / math.factorial(2 * term) for term in range(10, -1, -1))


@helper
def _horner(coefficients: tuple[float, ...], x: Vector) -> Vector:
    value = splat(coefficients[0])
    for index in range(1, len(coefficients)):
        value = fma(value, x, coefficients[index])
    return value


@helper
def exp(x: Vector) -> Vector:
    """eˣ for x ≤ 709, to a relative error of 4e-16; 0 below `SMALLEST_EXPONENT`."""
    biased = fma(x, 1 / math.log(2.0), _ROUNDER + _BIAS)
    doublings = biased - (_ROUNDER + _BIAS)
    rest = fma(doublings, -_LN2_LOW, fma(doublings, -_LN2_HIGH, x))
    return where_less(x, SMALLEST_EXPONENT, 0.0, _horner(_EXP, rest) * low_bits_to_exponent(biased))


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
