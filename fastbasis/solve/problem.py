"""Least squares on a factor, and which of its variables the data and a penalty determine."""

from __future__ import annotations

import functools

import numpy as np

from fastbasis import linalg
from fastbasis.solve.coordinates import Coordinates
from fastbasis.solve.matrices import Matrix, dense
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
        n_rows: float,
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

    def determined(self, root: Matrix, owners: np.ndarray) -> tuple[Equations, np.ndarray]:
        """Equations that have one solution under a penalty, and the directions left out of them."""
        joint = self.reduced
        if joint.null.size and len(owners):
            # Not from the data's own null directions, which are no more exact than its condition.
            rows = _on_the_scale_of(self.whole.data, dense(root[:, self.whole.order]), owners)
            joint = reduce(self.whole.with_rows(rows), self.noise)
        equations, kept = self.reduced.equations, np.zeros(len(self.noise), bool)
        kept[joint.equations.order[: joint.rank]] = True
        return equations.only(kept[equations.order]), joint.null

    def is_harmless(self, variables: np.ndarray, change: np.ndarray) -> bool:
        """Whether a change moves the fitted values little, and no more than rounding does."""
        order, data = self.whole.order, self.whole.data
        norms, size = linalg.column_norms(data), linalg.column_norms(self.whole.rhs)
        before, change = abs(variables[order]), change[order]
        rounding = 10 * np.maximum(self.noise, 1e-15 * norms) @ before
        moved = linalg.column_norms(linalg.product(data, change))
        is_slight = moved <= np.clip(rounding, 1e-9 * size, 1e-6 * size)
        # Huge terms that cancel would cost `predict` its digits, even along an exact relation.
        is_modest = norms @ abs(change) <= np.maximum(1e7 * size, 10 * norms @ before)
        return bool((is_slight & is_modest).all())


def _on_the_scale_of(data: np.ndarray, rows: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Each penalty's rows, scaled to the largest column of the data that it touches."""
    norms = linalg.column_norms(data)
    sizes = np.zeros(owners[-1] + 1)
    np.maximum.at(sizes, owners, ((rows != 0) * norms).max(axis=1))
    return rows / abs(rows).max(axis=1, keepdims=True) * np.where(sizes, sizes, 1.0)[owners, None]
