"""The penalised least-squares problem, once its penalty holds every variable."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from fastbasis import linalg
from fastbasis.solve.matrices import GradedQR, Matrix, bands, dense

CHOLESKY_LIMIT = 1e9
"""Up to this condition number the refined solution is as good as QR's, and the inverse to 1e-7."""


class Equations(NamedTuple):
    """‖data·u[order] − rhs‖² + leftover, for each column of `rhs`."""

    order: np.ndarray
    data: np.ndarray
    rhs: np.ndarray
    leftover: np.ndarray
    is_triangular: bool  # Whether `data` is zero below its diagonal.

    def for_targets(self, targets: np.ndarray | slice) -> Equations:
        return self._replace(rhs=self.rhs[:, targets], leftover=self.leftover[targets])

    def leading(self, count: int) -> Equations:
        """The first rows of triangular equations, in as many of the first variables."""
        order, data = self.order[:count], self.data[:count, :count]
        return self._replace(order=order, data=data, rhs=self.rhs[:count])

    def residuals(self, solution: np.ndarray) -> np.ndarray:
        return self.rhs - linalg.product(self.data, solution)

    def residual_squares(self, solution: np.ndarray) -> np.ndarray:
        residuals = self.residuals(solution)
        return self.leftover + np.einsum("ij,ij->j", residuals, residuals)


@dataclass(frozen=True)
class Stiffness:
    """The penalty matrix S = Σₖ strengthₖ·Sₖ.

    Sₖ is the diagonal matrix `diagonals[:, k]`, plus EᵀE if `roots` has an E for k.
    """

    diagonals: np.ndarray
    roots: dict[int, Matrix]
    is_graded: bool  # Whether the roots' entries may differ wildly in size, as for ridge on powers.

    @functools.cached_property
    def entries(self) -> dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The rows, columns and values of the upper triangle of each EᵀE."""
        entries = {}
        for index, root in self.roots.items():
            with np.errstate(over="ignore", invalid="ignore"):
                square = linalg.cross(root) if isinstance(root, np.ndarray) else root.T @ root
            if isinstance(square, np.ndarray):
                rows, columns = np.nonzero(square)
                values = square[rows, columns]
            else:
                (rows, columns), values = (square := square.tocoo()).coords, square.data
            is_upper = rows <= columns
            entries[index] = rows[is_upper], columns[is_upper], values[is_upper]
        return entries

    @functools.cached_property
    def full_diagonals(self) -> np.ndarray:
        """The diagonal of each Sₖ."""
        diagonals = self.diagonals.copy()
        for index, (rows, columns, values) in self.entries.items():
            diagonals[rows[rows == columns], index] += values[rows == columns]
        return diagonals

    def times(self, strengths: np.ndarray, values: np.ndarray) -> np.ndarray:
        """S @ values. `strengths` has one column, or one for each column of `values`."""
        total = (self.diagonals @ strengths) * values
        for index, root in self.roots.items():
            total += linalg.product(root.T, strengths[index] * linalg.product(root, values))
        return total

    def energies(self, values: np.ndarray) -> np.ndarray:
        """vᵀSₖv, with a row for each k and a column for each column v of `values`."""
        energies = self.diagonals.T @ values**2
        for index, root in self.roots.items():
            energies[index] += linalg.column_norms(linalg.product(root, values)) ** 2
        return energies

    def rows(self, strengths: np.ndarray) -> Iterator[tuple[int, Matrix]]:
        """Roots that add up to S, each with the position of its strength."""
        for index, diagonal in enumerate(self.diagonals.T * strengths[:, None]):
            if len(held := np.flatnonzero(diagonal)):
                root = np.zeros((len(held), len(diagonal)))
                root[np.arange(len(held)), held] = np.sqrt(diagonal[held])
                yield index, root
        for index, root in self.roots.items():
            yield index, np.sqrt(strengths[index]) * root

    def root(self, strengths: np.ndarray) -> np.ndarray:
        return np.vstack([dense(rows) for _, rows in self.rows(strengths)])


class Solved(NamedTuple):
    """A solution, and the factor R of the penalised Gram matrix H = RᵀR."""

    solution: np.ndarray
    upper: np.ndarray
    by_qr: bool = False  # Then H is ill-conditioned.
    graded: GradedQR | None = None  # If it made R, the columns of R are in its order.

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(abs(self.upper.diagonal())).sum())

    def inverse_root(self) -> np.ndarray:
        """R⁻¹. Its product with its own transpose is H⁻¹."""
        inverse = linalg.invert_upper(self.upper)
        return inverse if self.graded is None else inverse[np.argsort(self.graded.pivots)]

    def colour(self, white: np.ndarray) -> np.ndarray:
        """R⁻¹ @ white."""
        values = linalg.solve_upper(self.upper, white)
        return values if self.graded is None else values[np.argsort(self.graded.pivots)]

    def whiten(self, data: np.ndarray) -> np.ndarray:
        """data·R⁻¹ for the system's own data. A graded QR holds that in Q, with all its digits."""
        if self.graded is None:
            return blas.dtrsm(1.0, self.upper, data, side=1) if data.size else data
        return self.graded.expand(np.eye(len(self.upper)))[: len(data)]


class System:
    """Minimise the equations plus vᵀSv."""

    def __init__(self, equations: Equations, stiffness: Stiffness) -> None:
        self.equations, self.stiffness = equations, stiffness
        self.size = equations.data.shape[1]

    @functools.cached_property
    def _packed_gram(self) -> np.ndarray:
        """The upper triangle of dataᵀ·data, in half the memory."""
        gram = linalg.add_cross(np.zeros((self.size, self.size), order="F"), self.equations.data)
        return lapack.dtrttp(gram)[0]

    def upper_gram(self) -> np.ndarray:
        """A new array with that triangle."""
        return lapack.dtpttr(self.size, self._packed_gram)[0]

    @functools.cached_property
    def _pulls(self) -> np.ndarray:
        return linalg.product(self.equations.data.T, self.equations.rhs)

    def for_targets(self, targets: np.ndarray | slice) -> System:
        system = System(self.equations.for_targets(targets), self.stiffness)
        system._packed_gram = self._packed_gram
        return system

    def solve(
        self, strengths: np.ndarray, limit: float = CHOLESKY_LIMIT, *, refine: bool = True
    ) -> Solved:
        """Solve by Cholesky if the condition number is within `limit`, and otherwise by QR."""
        return self.by_cholesky(strengths, limit, refine=refine) or self._by_qr(strengths)

    def by_cholesky(
        self,
        strengths: np.ndarray,
        limit: float = CHOLESKY_LIMIT,
        floor: np.ndarray | None = None,
        *,
        refine: bool = True,
    ) -> Solved | None:
        """It gives None past the limit, or if a penalised column's norm is below its `floor`."""
        stiffness = self.stiffness
        if not self.size:
            return Solved(self.equations.rhs[:0], np.empty((0, 0)))
        gram = self.upper_gram()
        with np.errstate(all="ignore"):
            bound = (gram.diagonal() / (stiffness.full_diagonals @ strengths)).sum()
            if bound < limit and not stiffness.is_graded:  # The condition number is below that.
                limit = np.inf
            np.einsum("ii->i", gram)[:] += stiffness.diagonals @ strengths
            for index, (rows, columns, values) in stiffness.entries.items():
                gram[rows, columns] += strengths[index] * values
            if floor is not None and (np.sqrt(gram.diagonal()) < floor).any():
                return None
            upper = linalg.cholesky(gram, limit, overwrite=True)
        if upper is None:
            return None

        def divided(right: np.ndarray) -> np.ndarray:
            return linalg.solve_upper(upper, linalg.solve_upper(upper, right, transposed=True))

        solution = divided(self._pulls)
        if refine:
            solution += divided(self.slope(strengths[:, None], solution))
        return Solved(solution, upper)

    def slope(self, strengths: np.ndarray, solution: np.ndarray) -> np.ndarray:
        """What the normal equations leave over. Nothing is squared, so it refines a solution."""
        pull = linalg.product(self.equations.data.T, self.equations.residuals(solution))
        return pull - self.stiffness.times(strengths, solution)

    def _by_qr(self, strengths: np.ndarray) -> Solved:
        data, rhs, stiffness = self.equations.data, self.equations.rhs, self.stiffness
        if stiffness.is_graded:
            root = stiffness.root(strengths)
            factors = GradedQR(np.vstack([data, root]))
            solution, _ = factors.solve(np.pad(rhs, ((0, len(root)), (0, 0))))
            return Solved(solution, factors.upper, by_qr=True, graded=factors)
        upper = np.diag(np.sqrt(stiffness.diagonals @ strengths)).T
        projected = np.zeros((self.size, rhs.shape[1]), order="F")
        for index, root in stiffness.roots.items():
            for band in bands(*root.shape):
                upper = linalg.add_rows(upper, np.sqrt(strengths[index]) * dense(root[band]))
        for band in bands(*data.shape):
            block = min(self.size, 32)
            upper, *reflectors, _ = lapack.dtpqrt(0, block, upper, data[band], overwrite_a=True)
            projected = lapack.dtpmqrt(0, *reflectors, projected, rhs[band], trans="T")[0]
        return Solved(linalg.solve_upper(upper, projected), upper, by_qr=True)
