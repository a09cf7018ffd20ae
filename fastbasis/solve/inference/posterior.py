"""The uncertainty of the coefficients, at unit noise."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastbasis import linalg


class Posterior(NamedTuple):
    """Square roots of the covariance, in working coefficients and in θ: the intercept, then `coef`.

    Results have a last axis of one if the targets share their strengths, and otherwise of targets.
    """

    working_root: np.ndarray
    user_root: np.ndarray
    dof_shares: np.ndarray  # For each of θ.
    variances: np.ndarray | None  # Target k has the covariance root·diag(variances[:, k])·rootᵀ.
    working_null: np.ndarray
    """The directions that are undetermined, scaled so that rounding stays below 1 at any row."""
    user_null: np.ndarray

    def to_document(self) -> dict[str, Any]:
        return self._asdict()

    def squares(self, rotated: np.ndarray) -> np.ndarray:
        """The variance of each row of a matrix, given that matrix times a root."""
        if self.variances is None:
            return np.einsum("ij,ij->i", rotated, rotated)[:, None]
        return linalg.product(rotated**2, self.variances)

    def draws(self, rng: np.random.Generator, count: int, target: int) -> np.ndarray:
        """Columns of working coefficients, with a mean of 0 and one target's covariance."""
        normal = rng.standard_normal((self.working_root.shape[1], count))
        if self.variances is not None:
            normal *= np.sqrt(self.variances[:, target, None])
        return linalg.product(self.working_root, normal)

    @property
    def is_undetermined(self) -> np.ndarray:
        """Which of θ neither the data nor the penalty fixes."""
        return np.count_nonzero(self.user_null, axis=1) > 0

    def deviations(self) -> np.ndarray:
        """The standard deviation of each of θ. It is NaN where that is undetermined."""
        norms = linalg.column_norms(self.user_root.T)[:, None]
        if self.variances is not None:
            norms = norms * np.sqrt(self.squares(self.user_root / np.where(norms > 0, norms, 1.0)))
        return np.where(self.is_undetermined[:, None], np.nan, norms)

    def covariance(self) -> np.ndarray:
        """The covariance of `coef`, with NaN in the rows and columns of the undetermined."""
        root, is_open = self.user_root[1:], self.is_undetermined[1:]
        if self.variances is None:
            covariance = linalg.cross(root.T)[..., None]
        else:
            roots = (root[:, own > 0] * np.sqrt(own[own > 0]) for own in self.variances.T)
            covariance = np.stack([linalg.cross(own.T) for own in roots], axis=-1)
        covariance[is_open] = covariance[:, is_open] = np.nan
        return covariance
