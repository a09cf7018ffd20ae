"""Moments for many inputs, where half of the inputs would have too many polynomials.

Write a moment of degree 2P as the sorted list of its factors, with 0 for the constant: x₁·x₃² is
(0, 1, 3, 3) at P = 2. It is the dot product of the first P factors and the last P. So of the Gram
matrix only the pairs are needed in which no factor on the left is later than any on the right.
"""

from __future__ import annotations

import math

import numpy as np

from fastbasis.gram.routes.moments.by_inputs import FillTargets, all_exponents, n_polynomials
from fastbasis.kernels.program import ONE, Program
from fastbasis.kernels.steps.arithmetic import Recurrence, clear_padding, multiply
from fastbasis.kernels.steps.polynomials import Monomials
from fastbasis.kernels.sums.dense import PRODUCTS_PER_CYCLE, add_products, padded
from fastbasis.kernels.sums.moments import assemble_by_factors
from fastbasis.kernels.target import LANES


def factor_moment_cycles(n_inputs: int, degree: int, n_targets: int) -> float:
    """The cost of a row."""
    size = n_polynomials(n_inputs, degree) + n_targets
    if degree < 2 or size > 25_000:
        return np.inf
    products = n_polynomials(n_inputs, 2 * degree) + size * (n_targets + 5)
    return 1.2 * products / PRODUCTS_PER_CYCLE + 5 * size / LANES + 2 * n_inputs


class FactorMoments:
    """Rows of the sums are the polynomials by rising last factor, then the targets.

    Columns are the targets, then the polynomials by falling first factor.
    """

    def __init__(self, n_inputs: int, degree: int, n_targets: int) -> None:
        self._n_targets, exponents = n_targets, all_exponents(n_inputs, degree)
        self._monomials = Monomials(exponents)
        # Summed over a sorted list, terms[factor, position] gives its number among all such lists.
        terms = [[math.comb(n + at, at + 1) for at in range(degree)] for n in range(n_inputs + 1)]
        self._terms = np.array(terms)
        factors = self._factors(exponents)
        self._rows = self._numbers(factors)
        self._columns = n_targets + self._numbers(n_inputs - factors[:, ::-1])
        self._widths = np.full(len(exponents) + n_targets, n_targets)
        firsts, lasts = factors[:, 0], factors[:, -1]
        self._widths[self._rows] += np.searchsorted(np.sort(-firsts), -lasts, "right")
        self.shape = (padded(len(self._widths)),) * 2

    def _factors(self, exponents: np.ndarray) -> np.ndarray:
        n_factors, degree = self._terms.shape
        counts = np.column_stack([degree - exponents.sum(axis=1), exponents])
        return np.tile(np.arange(n_factors), len(counts)).repeat(counts.ravel()).reshape(-1, degree)

    def _numbers(self, factors: np.ndarray) -> np.ndarray:
        return self._terms[factors, np.arange(factors.shape[1])].sum(axis=1)

    def add_steps(
        self,
        program: Program,
        inputs: np.ndarray,
        rule: Recurrence,
        fill_targets: FillTargets,
        weight: np.ndarray,
    ) -> None:
        """Add steps that add to a matrix of sums of `shape`."""
        left, right = (program.allocate(len(self._widths)) for _ in range(2))
        targets, polynomials = right[: self._n_targets], right[self._columns]
        fill_targets(program, targets)
        self._monomials.fill(program, inputs, polynomials, rule)
        sources = np.append(polynomials[np.argsort(self._rows)], targets)
        multiply(program, left, sources, weight if len(weight) else ONE)
        clear_padding(program, left)
        add_products(program, left[0], right[0], self._widths)

    def gram(self, sums: np.ndarray, exponents: np.ndarray, chebyshev: np.ndarray) -> np.ndarray:
        """The Gram matrix of the polynomials with these exponents, and the targets."""
        size, n_targets, exponents = len(exponents), self._n_targets, np.array(exponents, np.intp)
        gram, scratch = np.empty((size + n_targets,) * 2), np.empty(len(chebyshev), np.intp)
        assemble_by_factors(
            sums, n_targets, exponents, np.array(chebyshev), self._terms, scratch, gram
        )
        target_rows = len(self._rows) + np.arange(n_targets)
        rows = np.append(self._numbers(self._factors(exponents)), target_rows)
        gram[:, size:] = sums[rows, :n_targets]
        gram[size:] = gram[:, size:].T
        return gram
