"""The penalised least-squares problem, once it has a unique solution."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.solve.matrices import (
    GradedQR,
    Matrix,
    dense,
    plus_gram,
    scale_rows,
)

_CHOLESKY_LIMIT = 1e9  # With refinement the solution is as good as QR's, and the inverse to 1e-7.


@dataclass(frozen=True)
class Equations:
    """‖data·u[order] − rhs‖² + leftover, for each column of `rhs`."""

    order: np.ndarray
    data: np.ndarray
    rhs: np.ndarray
    leftover: np.ndarray
    is_triangular: bool  # Whether `data` is zero below its diagonal.

    def only(self, kept: np.ndarray) -> Equations:
        """With the variables of the other columns fixed at 0."""
        if kept.all():
            return self
        is_triangular = self.is_triangular and bool(kept[: np.count_nonzero(kept)].all())
        return replace(
            self, order=self.order[kept], data=self.data[:, kept], is_triangular=is_triangular
        )

    @functools.cached_property
    def gram(self) -> np.ndarray:
        """At least the upper triangle of dataᵀ·data."""
        return linalg.upper_cross(self.data) if self.is_triangular else linalg.cross(self.data)

    @functools.cached_property
    def triangle(self) -> np.ndarray:
        """The square triangular factor of [data, rhs]."""
        both = np.hstack([self.data, self.rhs])
        n_missing = both.shape[1] - len(both)
        if n_missing < 0 or not linalg.is_upper(both):
            return linalg.triangular(both)
        return np.asfortranarray(np.pad(both, ((0, n_missing), (0, 0))))

    def with_rows(self, rows: np.ndarray) -> Equations:
        """With more equations, whose right side is 0, as a triangle."""
        upper = linalg.add_rows(self.triangle, np.pad(rows, ((0, 0), (0, self.rhs.shape[1]))))
        data, rhs = np.hsplit(upper, [rows.shape[1]])
        return Equations(self.order, data, rhs, self.leftover, is_triangular=True)

    def residuals(self, solution: np.ndarray) -> np.ndarray:
        return self.rhs - linalg.product(self.data, solution)

    def residual_squares(self, solution: np.ndarray) -> np.ndarray:
        return self.leftover + np.square(self.residuals(solution)).sum(axis=0)


class Solved(NamedTuple):
    """A solution, and the factor R of the penalised Gram matrix."""

    solution: np.ndarray
    upper: np.ndarray
    graded: GradedQR | None = None  # If it made R, the columns of R are in its order.

    def inverse_root(self) -> np.ndarray:
        """R⁻¹. Its product with its own transpose is the inverse penalised Gram matrix."""
        inverse = linalg.invert_upper(self.upper)
        return inverse if self.graded is None else inverse[np.argsort(self.graded.pivots)]

    def divide(self, matrix: Matrix) -> np.ndarray:
        """matrix·R⁻¹."""
        if self.graded is None and isinstance(matrix, np.ndarray):
            return linalg.solve_upper(self.upper, matrix.T, transposed=True).T
        return linalg.product(matrix, self.inverse_root())

    def whiten(self, data: np.ndarray) -> np.ndarray:
        """The same for the data of the system. A graded QR holds that in Q, with all its digits."""
        if self.graded is None:
            return self.divide(data)
        return self.graded.expand(np.eye(len(self.upper)))[: len(data)]


class System(NamedTuple):
    """Minimise the equations plus, for each row of `root`, its strength times (row·a)²."""

    equations: Equations
    root: Matrix
    owners: np.ndarray  # Which strength each row has, in rising order.
    converted: np.ndarray  # Which variables are not the user's own coefficients.

    @property
    def is_graded(self) -> bool:
        """Whether the rows may be of wildly different sizes, as for ridge on powers."""
        return bool((abs(self.root) @ self.converted[self.equations.order]).any())

    def penalty_rows(self, strengths: np.ndarray) -> Matrix:
        return scale_rows(self.root, np.sqrt(strengths)[self.owners])

    def solve(self, strengths: np.ndarray, limit: float = _CHOLESKY_LIMIT) -> Solved:
        """By Cholesky if the condition number is within `limit`, and otherwise by QR."""
        data, rhs = self.equations.data, self.equations.rhs
        if not len(self.owners):
            return Solved(linalg.solve_upper(data, rhs), data)
        return self.by_cholesky(strengths, limit) or self._by_qr(strengths)

    def by_cholesky(
        self, strengths: np.ndarray, limit: float = _CHOLESKY_LIMIT, floor: np.ndarray | None = None
    ) -> Solved | None:
        """None if the limit is passed, or the norm of a penalised column is below its `floor`."""
        equations = self.equations
        with np.errstate(over="ignore", invalid="ignore"):
            rows = self.penalty_rows(strengths)
            gram = plus_gram(equations.gram, rows)
            if floor is not None and (np.sqrt(gram.diagonal()) < floor).any():
                return None
            upper = linalg.cholesky(gram, limit)
        if upper is None:
            return None

        def divided(right: np.ndarray) -> np.ndarray:
            return linalg.solve_upper(upper, linalg.solve_upper(upper, right, transposed=True))

        solution = divided(linalg.product(equations.data.T, equations.rhs))
        # Refined by the residuals of the roots, which were never squared.
        slope = linalg.product(equations.data.T, equations.residuals(solution))
        solution += divided(slope - linalg.product(rows.T, linalg.product(rows, solution)))
        return Solved(solution, upper)

    def _by_qr(self, strengths: np.ndarray) -> Solved:
        equations, rows = self.equations, dense(self.penalty_rows(strengths))
        if self.is_graded:
            factors = GradedQR(np.vstack([equations.data, rows]))
            solution, _ = factors.solve(np.pad(equations.rhs, ((0, len(rows)), (0, 0))))
            return Solved(solution, factors.upper, factors)
        stacked, size = equations.with_rows(rows), rows.shape[1]
        upper = np.asfortranarray(stacked.data[:size])
        return Solved(linalg.solve_upper(upper, stacked.rhs[:size]), upper)
