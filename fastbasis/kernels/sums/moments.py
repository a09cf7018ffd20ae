"""Polynomial moments: summing them for one input, and reading a Gram matrix off them."""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.jit import array_at, helper, kernel
from fastbasis.kernels.program import Program, Span, Step, step_kernel
from fastbasis.kernels.steps.arithmetic import Recurrence
from fastbasis.kernels.target import LANES, WIDTH
from fastbasis.kernels.vector import Vector, fma, fold, load, load_quad, prefetch, splat, store


@helper
def _add_lanes(sums: np.ndarray, index: int, degree: int, values: Vector) -> None:
    store(sums, index, 4 * degree, load_quad(sums, index, 4 * degree) + fold(values))


@helper
def _next(doubled: Vector, current: Vector, previous: Vector, chebyshev: bool) -> Vector:
    return fma(doubled, current, splat(-0.0) - previous) if chebyshev else doubled * current


@helper
def _prefetch_share(span: Span, row: int) -> None:
    """So little is done for a row that waiting for the next ones would be a third of the time."""
    for line in range(0, WIDTH, 8):
        prefetch(array_at(span[0], (1, 1), np.float64), 0, row + line)


@helper
def _sum_ladder(step: Step, n_targets: int, chebyshev: bool) -> None:
    tile, sums, degree = step.tile, step.sums, step.params[0]
    source, weight, targets = step.inputs[0], step.inputs[1], step.inputs[2]
    shift, rate = step.table[0, 0], step.table[0, 1]
    for row in range(0, step.n_rows, WIDTH):
        _prefetch_share(step.next_inputs, row)
        _prefetch_share(step.next_targets, row)
        z = (load(tile, source, row) - shift) * rate
        # The recurrence is linear, so starting from the weight weighs all that follows.
        current = load(tile, weight, row)
        factor, previous = z + z if chebyshev else z, z * current
        for power in range(degree + 1):
            _add_lanes(sums, 0, power, current)
            for target in range(n_targets):
                _add_lanes(sums, 1 + target, power, current * load(tile, targets + target, row))
            previous, current = current, _next(factor, current, previous, chebyshev)
        for power in range(degree + 1, 2 * degree + 1):
            _add_lanes(sums, 0, power, current)
            previous, current = current, _next(factor, current, previous, chebyshev)
        for target in range(n_targets):
            weighted = load(tile, weight, row) * load(tile, targets + target, row)
            for other in range(n_targets):
                product = weighted * load(tile, targets + other, row)
                _add_lanes(sums, 1 + target, degree + 1 + other, product)


@step_kernel
def _add_ladder_sums(step: Step) -> None:
    n_targets, chebyshev = step.params[1], step.params[2] != 0
    if n_targets == 1 and chebyshev:  # Constants unroll the loops.
        _sum_ladder(step, 1, True)
    else:
        _sum_ladder(step, n_targets, chebyshev)


def add_ladder_sums(
    program: Program, source: int, weight: int, targets: np.ndarray, rule: Recurrence, degree: int
) -> None:
    """Add a step for the moments of one input, in Chebyshev polynomials or powers, from registers.

    Each sum is a quad. Row 0 gets Σ w·pₖ up to twice the degree; a target's row gets Σ w·y·pₖ up to
    the degree, then its products with each target. The weight must be 0 past `n_rows`.
    """
    table, is_chebyshev = [[rule.shift[0], rule.lead[0, 0]]], rule.back[0, 1] != 0
    cycles = (2 + len(targets)) * degree * 1.2 / LANES
    inputs, params = (source, weight, targets[0]), (degree, len(targets), is_chebyshev)
    program.add(_add_ladder_sums, inputs, (), table, params=params, cycles=cycles)


@kernel
def assemble(
    sums: np.ndarray,
    exponents: np.ndarray,
    steps: np.ndarray,
    n_left: int,
    lookup: np.ndarray,
    shared: np.ndarray,
    gram: np.ndarray,
) -> None:
    """Tᵢ·Tⱼ = (Tᵢ₊ⱼ + T|ᵢ₋ⱼ|) / 2 in each Chebyshev input, and zⁱ·zʲ = zⁱ⁺ʲ in the others.

    A half of a multi-index has the code Σ exponent·step, by which `lookup` gives its row or its
    column in `sums`. The second row of `steps` is zero for the inputs in powers.
    """
    for first in range(len(exponents)):
        for second in range(first + 1):
            left = right = n_shared = 0
            for axis in range(exponents.shape[1]):
                code = (exponents[first, axis] + exponents[second, axis]) * steps[0, axis]
                drop = 2 * min(exponents[first, axis], exponents[second, axis]) * steps[1, axis]
                on_left = axis < n_left
                left, right = left + code * on_left, right + code * (not on_left)
                shared[n_shared, 0], shared[n_shared, 1] = drop * on_left, drop * (not on_left)
                n_shared += drop > 0
            value = 0.0
            for choice in range(1 << n_shared):
                row, column = left, right
                for bit in range(n_shared):
                    row -= (choice >> bit & 1) * shared[bit, 0]
                    column -= (choice >> bit & 1) * shared[bit, 1]
                value += sums[lookup[0, row], lookup[1, column]]
            gram[first, second] = gram[second, first] = value / (1 << n_shared)


@helper
def _moment_by_factors(
    sums: np.ndarray,
    first_column: int,
    powers: np.ndarray,
    chebyshev: np.ndarray,
    terms: np.ndarray,
) -> float:
    """The moment with these exponents, which it uses up. See `FactorMoments` for the layout."""
    degree, moment, sign = terms.shape[1], 0.0, 1.0
    while True:
        row, column, position, cut, n_right = 0, first_column, 2 * degree, -1, 0
        for axis in range(len(powers) - 1, -2, -1):  # From the last factor back to the constant.
            count = powers[axis] if axis >= 0 else position
            if axis >= 0 and chebyshev[axis] and position - count < degree < position:
                cut, n_right = axis, position - degree
            for _ in range(count):
                position -= 1
                if position < degree:
                    row += terms[axis + 1, position]
                else:
                    column += terms[len(powers) - axis - 1, 2 * degree - 1 - position]
        if cut < 0:
            return moment + sign * sums[row, column]
        # One input is on both sides, so the sum is of Tᵢ·Tⱼ. Then Tᵢ₊ⱼ = 2·Tᵢ·Tⱼ − T|ᵢ₋ⱼ|.
        moment, sign = moment + 2 * sign * sums[row, column], -sign
        powers[cut] = abs(powers[cut] - 2 * n_right)


@kernel
def assemble_by_factors(
    sums: np.ndarray,
    first_column: int,
    exponents: np.ndarray,
    chebyshev: np.ndarray,
    terms: np.ndarray,
    powers: np.ndarray,
    gram: np.ndarray,
) -> None:
    """As `assemble`, for the other layout of the sums. `powers` is scratch."""
    for first in range(len(exponents)):
        for second in range(first + 1):
            value, choice, n_shared = 0.0, 0, 0
            while choice < 1 << n_shared:
                n_shared = 0
                for axis in range(len(powers)):
                    own, other = exponents[first, axis], exponents[second, axis]
                    powers[axis] = own + other
                    if own * other > 0 and chebyshev[axis]:
                        powers[axis] -= (choice >> n_shared & 1) * 2 * min(own, other)
                        n_shared += 1
                value += _moment_by_factors(sums, first_column, powers, chebyshev, terms)
                choice += 1
            gram[first, second] = gram[second, first] = value / choice
