"""The Gram matrix of polynomials holds few distinct sums.

A product of two polynomials of degree P is a short sum of polynomials of degree 2P, so the
*moments* of degree 2P give the whole matrix. With the inputs split in two halves, each moment is
the dot product of one polynomial from each half, and they make a staircase of register tiles.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from fastbasis.kernels.program import ONE, Program
from fastbasis.kernels.steps.arithmetic import Recurrence, clear_padding, multiply
from fastbasis.kernels.steps.polynomials import Monomials, list_indices
from fastbasis.kernels.sums.dense import PRODUCTS_PER_CYCLE, add_products, padded
from fastbasis.kernels.sums.moments import add_ladder_sums, assemble
from fastbasis.kernels.target import LANES, LEFT

_LARGEST_LOOKUP = 1 << 23
_THIN_TILE_ROWS = 512  # With so few slots, a longer tile still fits in L1 and spreads the calls.

FillTargets = Callable[[Program, np.ndarray], None]


def all_exponents(n_inputs: int, degree: int) -> np.ndarray:
    """Every multi-index up to a total degree, from the constant on."""
    return np.vstack([np.zeros((1, n_inputs), np.intp), list_indices(n_inputs, degree)])


def n_polynomials(n_inputs: int, degree: int) -> int:
    """The length of `all_exponents`."""
    return math.comb(n_inputs + degree, degree)


def moment_cycles(n_inputs: int, degree: int, n_targets: int) -> float:
    """The cost of a row, or infinity if there is nothing to gain."""
    if degree < 2 or n_inputs > 24 or (2 * degree + 1) ** -(-n_inputs // 2) > _LARGEST_LOOKUP:
        return np.inf
    if n_inputs == 1:
        return 4 + ((2 + n_targets) * degree + n_targets**2) * 1.2 / LANES
    n_left, n_right = n_inputs // 2, -(-n_inputs // 2)
    left = n_polynomials(n_left, 2 * degree) + n_targets * n_polynomials(n_left, degree)
    right = n_polynomials(n_right, 2 * degree)
    products = n_polynomials(n_inputs, 2 * degree) + n_targets * n_polynomials(n_inputs, degree)
    products += left * (n_targets + 2) + LEFT * right // 2  # The ragged edge of the staircase.
    return 1.25 * products / PRODUCTS_PER_CYCLE + 3 * (left + right) / LANES + 2 * n_inputs


class Moments:
    """The layout of the sums for polynomials up to `degree`, and for their products with targets.

    Rows are the left half's polynomials, alone or times a target, with the longest rows first.
    Columns are the targets, then the right half's polynomials.
    """

    def __init__(self, n_inputs: int, degree: int, n_targets: int) -> None:
        self.n_left, self.n_targets = n_inputs // 2, n_targets
        counts = self.n_left, n_inputs - self.n_left
        halves = [all_exponents(count, 2 * degree) for count in counts]
        self._left, self._right = map(Monomials, halves)
        left_degrees, right_degrees = (half.sum(axis=1) for half in halves)
        n_low = np.count_nonzero(left_degrees <= degree)
        beside_targets = np.tile(degree - left_degrees[:n_low], n_targets)
        room = np.concatenate([2 * degree - left_degrees, beside_targets])
        widths = n_targets + np.searchsorted(right_degrees, room, side="right")
        order = np.argsort(-widths, kind="stable")
        self._widths = widths[order]
        self._own_rows, target_rows = np.split(np.argsort(order), [len(left_degrees)])
        self._target_rows = target_rows.reshape(n_targets, n_low)
        self.shape = (-(-len(widths) // LEFT) * LEFT, padded(self._widths[0]))

        left_steps, right_steps = ((2 * degree + 1) ** np.arange(count) for count in counts)
        self._steps = np.concatenate([left_steps, right_steps])
        self._lookup = np.zeros((2, (2 * degree + 1) ** counts[1]), np.int32)
        self._lookup[0, halves[0] @ left_steps] = self._own_rows
        self._lookup[1, halves[1] @ right_steps] = n_targets + np.arange(len(halves[1]))

    def add_steps(
        self,
        program: Program,
        inputs: np.ndarray,
        rule: Recurrence,
        fill_targets: FillTargets,
        weight: np.ndarray,
    ) -> None:
        """Add steps that add to a matrix of sums of `shape`. `rule` goes up to twice the degree."""
        left, right = program.allocate(len(self._widths)), program.allocate(self._widths[0])
        targets, own = right[: self.n_targets], left[self._own_rows]
        halves = slice(self.n_left), slice(self.n_left, None)
        fill_targets(program, targets)
        self._left.fill(program, inputs[halves[0]], own, rule.of(halves[0]))
        self._right.fill(program, inputs[halves[1]], right[self.n_targets :], rule.of(halves[1]))
        if len(weight):
            multiply(program, own, own, weight)
        n_low = self._target_rows.shape[1]
        low, times = np.tile(own[:n_low], self.n_targets), targets.repeat(n_low)
        multiply(program, left[self._target_rows.ravel()], low, times)
        clear_padding(program, left)
        add_products(program, left[0], right[0], self._widths)

    def _staircase(self, sums: np.ndarray) -> np.ndarray:
        return sums

    def weight(self, sums: np.ndarray) -> np.ndarray:
        """Σw, for each matrix in a stack of sums."""
        return self._staircase(sums)[:, 0, self.n_targets]

    def target_squares(self, sums: np.ndarray) -> np.ndarray:
        """Σw·y² of each target, for each matrix in a stack of sums."""
        return self._staircase(sums)[:, self._target_rows[:, 0], np.arange(self.n_targets)]

    def gram(self, sums: np.ndarray, exponents: np.ndarray, chebyshev: np.ndarray) -> np.ndarray:
        """The Gram matrix of the polynomials with these exponents, and the targets."""
        sums, size, exponents = self._staircase(sums), len(exponents), np.array(exponents, np.intp)
        gram = np.empty((size + self.n_targets,) * 2)
        steps = np.array([self._steps, self._steps * chebyshev])
        scratch = np.empty((len(chebyshev) + 1, 2), np.intp)
        assemble(sums, exponents, steps, self.n_left, self._lookup, scratch, gram)
        left_codes, right_codes = np.hsplit(exponents * self._steps, [self.n_left])
        rows = self._lookup[0, left_codes.sum(axis=1)]
        columns = self._lookup[1, right_codes.sum(axis=1)]
        # The left polynomials keep their order among the rows, so this finds each one's number.
        numbers = np.searchsorted(self._own_rows, rows)
        gram[size:, :size] = sums[self._target_rows[:, numbers], columns]
        gram[:size, size:] = gram[size:, :size].T
        gram[size:, size:] = sums[self._target_rows[:, 0], : self.n_targets]
        return gram


class SingleInputMoments(Moments):
    """The same for one input, whose staircase is too thin for register tiles."""

    def __init__(self, degree: int, n_targets: int) -> None:
        super().__init__(1, degree, n_targets)
        self._degree, self.shape = degree, (1 + n_targets, 4 * (2 * degree + 1 + n_targets))

    def add_steps(
        self,
        program: Program,
        inputs: np.ndarray,
        rule: Recurrence,
        fill_targets: FillTargets,
        weight: np.ndarray,
    ) -> None:
        targets, weights = program.allocate(self.n_targets), program.allocate(1)
        fill_targets(program, targets)
        multiply(program, weights, weight if len(weight) else ONE)
        clear_padding(program, weights)
        add_ladder_sums(program, inputs[0], weights[0], targets, rule, self._degree)
        program.tile_rows = _THIN_TILE_ROWS

    def _staircase(self, sums: np.ndarray) -> np.ndarray:
        sums = sums.reshape(*sums.shape[:-1], -1, 4).sum(axis=-1)
        squares = sums[..., self._degree + 1 :][..., : self.n_targets]
        return np.concatenate([squares, sums], axis=-1)


@functools.lru_cache(maxsize=4)
def moments_for(n_inputs: int, degree: int, n_targets: int) -> Moments:
    if n_inputs == 1:
        return SingleInputMoments(degree, n_targets)
    return Moments(n_inputs, degree, n_targets)
