"""Least squares on a factor, and which of its variables the data and a penalty determine."""

from __future__ import annotations

import functools

import numpy as np
import scipy.linalg

from fastbasis import linalg
from fastbasis.solve.coordinates import Coordinates
from fastbasis.solve.matrices import GradedQR, Matrix, pivoted_qr
from fastbasis.solve.rank import Reduced, reduce
from fastbasis.solve.system import Equations


class Problem:
    """‖A·c − targets‖² over the working coefficients c that the user's functions can reach.

    Args:
        upper: The factor of [A, targets], with the columns in `order`.
        noise: How much of each column of A is rounding.
    """

    def __init__(
        self,
        upper: np.ndarray,
        order: np.ndarray,
        noise: np.ndarray,
        coordinates: Coordinates,
        n_rows: int,
    ) -> None:
        size, to_working = len(noise), coordinates.to_working
        data, targets, order = upper[:, :size], upper[:, size:], order[:size]
        noise = noise[order]
        if to_working is not None:
            mapping = to_working[order]
            noise = abs(mapping).T @ np.maximum(noise, 1e-15 * linalg.column_norms(data))
            data, order = linalg.product(data, mapping), np.arange(mapping.shape[1])
        self.coordinates, self.n_rows, self.noise = coordinates, n_rows, noise
        self.whole = Equations(order, data, targets, np.zeros(targets.shape[1]), to_working is None)

    @functools.cached_property
    def reduced(self) -> Reduced:
        return reduce(self.whole, self.noise)

    def determined(self, root: Matrix) -> tuple[Equations, np.ndarray]:
        """Equations that have one solution under a penalty, and the directions left out of them."""
        equations, null, _ = self.reduced
        if not null.size:
            return equations, null
        if not root.shape[0]:
            return equations.only(np.arange(len(null)) < self.reduced.rank), null
        free, kept = _unseen_by(root, null), np.ones(len(null), bool)
        if free.size:
            # Fix the variables that weigh most in them, which leaves the rest best posed.
            norms = linalg.column_norms(equations.data)
            weights = np.where(norms > 0, norms.clip(1e-4 * norms.max()), norms.max() or 1.0)
            _, pivots, _ = pivoted_qr(free[equations.order].T * weights)
            kept[pivots[: free.shape[1]]] = False
        return equations.only(kept), free

    def is_harmless(self, variables: np.ndarray, change: np.ndarray) -> bool:
        """Whether a change moves the fitted values little, and by no more than the data's rounding."""
        order, data = self.whole.order, self.whole.data
        noise = np.maximum(self.noise, 1e-15 * linalg.column_norms(data))
        size = linalg.column_norms(self.whole.rhs)
        allowed = np.clip(10 * noise @ abs(variables[order]), 1e-9 * size, 1e-6 * size)
        return bool((linalg.column_norms(linalg.product(data, change[order])) <= allowed).all())


def _unseen_by(root: Matrix, directions: np.ndarray) -> np.ndarray:
    """An orthonormal basis for those combinations of the directions that have no penalty."""
    basis = GradedQR(directions).expand(np.eye(directions.shape[1]))
    seen = linalg.product(root, basis) / np.ravel(abs(root).sum(axis=1))[:, None]
    _, values, vectors = scipy.linalg.svd(linalg.triangular(seen), lapack_driver="gesvd")
    free = linalg.product(basis, vectors[values < 1e-9].T)
    free[abs(free) < 1e-13] = 0.0
    return free
