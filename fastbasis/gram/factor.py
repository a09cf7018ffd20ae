"""The stored form: a triangular factor of everything that has been seen."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.design.rows import BATCH_BYTES, require_finite


class Triangle(NamedTuple):
    """R, with RᵀR = AᵀA for the columns of A taken in `order`. The targets come last.

    Nothing needs the products between two different targets, so those need not be right.
    """

    upper: np.ndarray
    order: np.ndarray

    @classmethod
    def zero(cls, size: int) -> Triangle:
        return cls(np.zeros((size, size), order="F"), np.arange(size))

    def is_zero(self) -> bool:
        return not self.upper[:, np.argmin(self.order)].any()  # The constant's column.

    def is_in_order(self) -> bool:
        return self.order.tolist() == list(range(len(self.order)))

    def root(self) -> np.ndarray:
        """R with its columns back in their own order."""
        return self.upper if self.is_in_order() else self.upper.T[np.argsort(self.order)].T

    def leading(self, n_functions: int) -> np.ndarray:
        """The functions' square, without the columns that Cholesky set aside at its end."""
        rank = np.count_nonzero(self.upper.diagonal()[:n_functions])
        return self.upper[:rank, :rank]

    def with_root(self, root: np.ndarray) -> Triangle:
        """The factor of a changed `root()`."""
        upper = root.T[self.order].T
        return Triangle(upper if linalg.is_upper(upper) else linalg.triangular(upper), self.order)

    def with_rows(self, rows: np.ndarray) -> Triangle:
        ordered = rows if self.is_in_order() else rows[:, self.order]
        return Triangle(linalg.add_rows(self.upper, ordered), self.order)

    def merged(self, other: Triangle) -> Triangle:
        if self.is_zero():
            return other
        return self if other.is_zero() else self.with_rows(other.root())

    def with_targets_plus(self, coef: np.ndarray) -> Triangle:
        """As if `functions @ coef` had been added to the targets."""
        upper, size = self.upper.copy(order="F"), len(coef)
        upper[:, size:] += linalg.product(upper[:, :size], coef[self.order[:size]])
        return Triangle(upper, self.order)


def factor_of_patches(
    size: int, columns: Sequence[np.ndarray], patches: Iterable[np.ndarray]
) -> Triangle:
    """The factor of blocks of rows that are each zero outside their own columns: frontal QR.

    Columns are ordered by the last patch that uses them, so each QR touches only a front.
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
    return Triangle(require_finite(upper), order)
