"""`Triangle`: the dense sums of the rows, as a triangular factor that keeps the accuracy of QR."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastbasis import linalg
from fastbasis.design.rows import BATCH_BYTES, require_finite
from fastbasis.design.scaling import Scaling
from fastbasis.design.working import WorkingForm


class Triangle(NamedTuple):
    """For any coefficients c, ‖√w·(Φc − y)‖² = ‖upper @ c[order] − rhs‖² + leftover.

    `upper` is (M, M) and upper triangular. `rhs` is (M, K) and `leftover` (K,), for K targets.
    """

    upper: np.ndarray
    order: np.ndarray
    rhs: np.ndarray
    leftover: np.ndarray

    @classmethod
    def zero(cls, size: int, n_targets: int) -> Triangle:
        upper, rhs = np.zeros((size, size), order="F"), np.zeros((size, n_targets), order="F")
        return cls(upper, np.arange(size), rhs, np.zeros(n_targets))

    @classmethod
    def of_augmented(cls, factor: np.ndarray, order: np.ndarray) -> Triangle:
        """The sums that the triangular factor of [Φ[:, order], y] holds."""
        size = len(order)
        upper, rhs = (factor[:size, part].copy("F") for part in np.s_[:size, size:])
        return cls(upper, order, rhs, linalg.column_squares(factor[size:, size:]))

    def augmented(self) -> np.ndarray:
        """The triangular factor of [Φ[:, order], y], as if the residuals were orthogonal."""
        size = len(self.order)
        factor = np.zeros((size + len(self.leftover),) * 2, order="F")
        factor[:size, :size], factor[:size, size:] = self.upper, self.rhs
        np.fill_diagonal(factor[size:, size:], np.sqrt(self.leftover))
        return factor

    @property
    def nbytes(self) -> int:
        return self.upper.nbytes + self.rhs.nbytes

    @property
    def _constant(self) -> np.ndarray:
        """The column of `upper` that belongs to the constant."""
        return self.upper[:, np.argmin(self.order)]

    @property
    def weight(self) -> float:
        """Σw."""
        return float(np.square(self._constant).sum())

    @property
    def target_means(self) -> np.ndarray:
        return self._constant @ self.rhs / self.weight

    @property
    def target_squares(self) -> np.ndarray:
        """Σwy², for each target."""
        return linalg.column_norms(self.rhs) ** 2 + self.leftover

    @property
    def function_norms(self) -> np.ndarray:
        """The norm of each column of √w·Φ."""
        return linalg.column_norms(self.upper)[np.argsort(self.order)]

    def is_zero(self) -> bool:
        return not self._constant.any()

    def is_in_order(self) -> bool:
        return bool((self.order[1:] > self.order[:-1]).all())

    def root(self) -> np.ndarray:
        """`upper` with its columns back in their own order, so that rootᵀ·root = ΦᵀWΦ."""
        return self.upper if self.is_in_order() else self.upper.T[self.order.argsort()].T

    def leading(self) -> np.ndarray:
        """`upper` without the columns that Cholesky set aside at its end."""
        rank = np.count_nonzero(self.upper.diagonal())
        return self.upper[:rank, :rank]

    def require_finite(self) -> Triangle:
        for part in (self.upper, self.rhs, self.leftover):
            require_finite(part)
        return self

    def with_rows(self, functions: np.ndarray, targets: np.ndarray) -> Triangle:
        """With more rows of √w·Φ and √w·y, by Householder's QR."""
        size = len(self.order)
        ordered = functions if self.is_in_order() else functions[:, self.order]
        is_triangle = size > 64 and len(ordered) == size and linalg.is_upper(ordered)
        n_triangular, block = size * is_triangle, min(size, max(8, min(int(size**0.5), 64)))
        upper, reflectors, scales, _ = lapack.dtpqrt(n_triangular, block, self.upper, ordered)
        rhs, rest, _ = lapack.dtpmqrt(
            n_triangular, reflectors, scales, self.rhs, targets, trans="T"
        )
        return Triangle(upper, self.order, rhs, self.leftover + linalg.column_squares(rest))

    def merged(self, other: Triangle) -> Triangle:
        """The sums of the rows of both, which are in the same scaling."""
        if self.is_zero() or other.is_zero():
            return other if self.is_zero() else self
        return self.stacked_on(other)

    def stacked_on(self, other: Triangle) -> Triangle:
        """As `merged`, also for rows in which the constant is 0."""
        stacked = self.with_rows(other.root(), other.rhs)
        return stacked._replace(leftover=stacked.leftover + other.leftover)

    def weighted(self, factor: float) -> Triangle:
        """The sums with every weight times a factor."""
        root = factor**0.5
        return Triangle(root * self.upper, self.order, root * self.rhs, factor * self.leftover)

    def fitted(self, coef: np.ndarray) -> np.ndarray:
        """`√w·Φ @ coef`, compressed to M rows as `rhs` is."""
        return linalg.product(self.upper, coef[self.order])

    def times(self, coef: np.ndarray) -> np.ndarray:
        """`ΦᵀWΦ @ coef`."""
        return linalg.product(self.upper.T, self.fitted(coef))[np.argsort(self.order)]

    def residual_squares(self, coef: np.ndarray) -> np.ndarray:
        """‖√w·(Φ·coef − y)‖², for each target."""
        return linalg.column_squares(self.fitted(coef) - self.rhs) + self.leftover

    def with_targets_plus(self, coef: np.ndarray) -> Triangle:
        """As if `Φ @ coef` had been added to the targets."""
        return self._replace(rhs=self.rhs + self.fitted(coef))

    def rescaled(self, form: WorkingForm, old: Scaling, new: Scaling) -> Triangle:
        """The same rows in another scaling. Changing the factor, and not ΦᵀΦ, keeps all digits."""
        gap = old.target_shift - new.target_shift
        moved = self._replace(rhs=self.rhs + np.outer(self._constant, gap))
        if new.has_inputs_of(old):
            return moved.require_finite()
        root = self.root().copy(order="F")
        for columns, change in form.changes(old, new):
            for own in columns.T:
                root[:, own] = linalg.product(root[:, own], change)
        return moved._with_root(require_finite(root), self.order).require_finite()

    def reordered(self, functions: np.ndarray, targets: Sequence[int]) -> Triangle:
        """The sums for Φ[:, functions] and y[:, targets]."""
        picked = self._replace(rhs=self.rhs[:, targets], leftover=self.leftover[targets])
        return picked._with_root(self.root()[:, functions], np.arange(len(functions)))

    def _with_root(self, root: np.ndarray, order: np.ndarray) -> Triangle:
        """The same targets beside another `root()`, which is made triangular in this order."""
        if linalg.is_upper(upper := root.T[order].T):
            return self._replace(upper=upper, order=order)
        blank = Triangle.zero(*self.rhs.shape)._replace(order=order, leftover=self.leftover)
        return blank.with_rows(root, self.rhs)


def factor_of_patches(
    size: int, n_targets: int, columns: Sequence[np.ndarray], patches: Iterable[np.ndarray]
) -> Triangle:
    """The factor of blocks of rows that are each zero outside their own columns: frontal QR.

    The targets are the last of `size` columns, and are in every block. Columns are ordered by the
    last patch that uses them, so each QR touches only a front.
    """
    last_use = np.full(size, len(columns) - 1)
    for index, own in enumerate(columns):
        last_use[own] = index
    order = np.argsort(last_use, kind="stable")
    position = np.argsort(order)
    upper, touched = np.zeros((size, size), order="F"), np.zeros(size, bool)
    group: list[tuple[np.ndarray, np.ndarray]] = []
    for index, patch in enumerate(patches):
        group.append((position[columns[index]], patch))
        touched[group[-1][0]] = True
        touched[: np.searchsorted(last_use[order], index + 1 - len(group))] = False
        n_rows, front = sum(len(rows) for _, rows in group), np.flatnonzero(touched)
        enough = min(4 * len(front), BATCH_BYTES // (8 * len(front)))
        if index + 1 < len(columns) and n_rows < enough:
            continue
        stacked, row = np.zeros((n_rows, len(front)), order="F"), 0
        for places, rows in group:
            stacked[row : row + len(rows), np.searchsorted(front, places)] = rows
            row += len(rows)
        square = np.ix_(front, front)
        upper.T[square] = linalg.add_rows(upper.T[square].T, stacked).T
        group = []
    return Triangle.of_augmented(require_finite(upper), order[:-n_targets])
