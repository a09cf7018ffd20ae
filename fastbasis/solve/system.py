"""The penalised least-squares problem, once it has a unique solution."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.solve.matrices import GradedQR, Matrix, dense

_CHOLESKY_LIMIT = 1e9  # With refinement the solution is as good as QR's, and the inverse to 1e-7.


class Solved(NamedTuple):
    """`solution`, and the factor of the penalised Gram matrix, with its columns in `pivots` order."""

    solution: np.ndarray
    upper: np.ndarray
    graded: GradedQR | None = None

    def inverse_root(self) -> np.ndarray:
        """A matrix whose product with its own transpose is the inverse penalised Gram matrix."""
        inverse = linalg.invert_upper(self.upper)
        return inverse if self.graded is None else inverse[np.argsort(self.graded.pivots)]


@dataclass
class System:
    """Minimise ‖data·a − rhs‖² + leftover + Σ strength·‖root·a‖², for each column of `rhs`."""

    data: np.ndarray
    rhs: np.ndarray
    leftover: np.ndarray
    roots: list[Matrix]
    graded: bool  # Whether the roots have rows of wildly different sizes, as ridge on powers has.

    @functools.cached_property
    def gram(self) -> np.ndarray:
        return linalg.cross(self.data)

    @functools.cached_property
    def _squares(self) -> list[tuple[tuple[np.ndarray, ...], np.ndarray]]:
        """Where each rootᵀ·root is not zero, and its values there."""
        squares = [root.T @ root for root in self.roots]
        return [(where := square.nonzero(), np.ravel(square[where])) for square in squares]

    @functools.cached_property
    def _triangle(self) -> np.ndarray:
        return linalg.triangular(np.hstack([self.data, self.rhs]))

    def residual_squares(self, solution: np.ndarray) -> np.ndarray:
        if not self.roots:
            return self.leftover
        return (
            self.leftover + linalg.column_norms(linalg.product(self.data, solution) - self.rhs) ** 2
        )

    def solve(self, strengths: np.ndarray, limit: float = _CHOLESKY_LIMIT) -> Solved:
        """By Cholesky if the condition number is within `limit`, and otherwise by QR."""
        size = self.data.shape[1]
        if not self.roots:
            return Solved(linalg.solve_upper(self.data, self.rhs), self.data)
        with np.errstate(over="ignore", invalid="ignore"):
            gram = self.gram.copy(order="K")
            for strength, (where, values) in zip(strengths, self._squares, strict=True):
                gram[where] += strength * values
            upper = linalg.cholesky(gram, limit)
        if upper is not None:
            solution = np.zeros((size, self.rhs.shape[1]))
            for _ in range(3):  # Refined by residuals of the roots, which were never squared.
                slope = linalg.product(self.data.T, self.rhs - linalg.product(self.data, solution))
                for strength, root in zip(strengths, self.roots, strict=True):
                    slope -= strength * (root.T @ (root @ solution))
                solution += linalg.solve_upper(
                    upper, linalg.solve_upper(upper, slope, transposed=True)
                )
            return Solved(solution, upper)
        rows = np.vstack(
            [
                np.sqrt(strength) * dense(root)
                for strength, root in zip(strengths, self.roots, strict=True)
            ]
        )
        zeros = np.zeros((len(rows), self.rhs.shape[1]))
        if self.graded:
            factors = GradedQR(np.vstack([self.data, rows]))
            return Solved(factors.solve(np.vstack([self.rhs, zeros]))[0], factors.upper, factors)
        upper = linalg.add_rows(self._triangle, np.hstack([rows, zeros]))
        leading = np.asfortranarray(upper[:size, :size])
        return Solved(linalg.solve_upper(leading, upper[:size, size:]), leading)
