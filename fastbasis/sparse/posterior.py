"""The uncertainty of a sparse fit's coefficients, at unit noise."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastbasis.bases.arguments import MAX_FITTED
from fastbasis.gram.sparse_sums import require_dense
from fastbasis.solve.inference.posterior import Posterior
from fastbasis.sparse.covariance import Covariance
from fastbasis.sparse.documents import checked, sparse_from_document, sparse_to_document


class SparsePosterior(NamedTuple):
    """Variables u, which give θ = `to_user @ u` and the working coefficients `to_working @ u`.

    Results have a last axis of one if the targets share their strengths, and otherwise of targets.
    """

    parts: list[Covariance]  # Along that axis.
    to_working: csr_array
    to_user: csr_array
    owners: np.ndarray  # The place in θ that each variable stands for.
    null: np.ndarray  # Undetermined directions, scaled so that rounding stays below 1 at any row.

    def to_document(self) -> dict[str, Any]:
        return {
            "shape": [self.to_working.shape[0], *self.to_user.shape],
            "parts": [part.to_document() for part in self.parts],
            "to_working": sparse_to_document(self.to_working),
            "to_user": sparse_to_document(self.to_user),
            "owners": self.owners,
            "null": self.null,
        }

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> SparsePosterior:
        n_working, n_places, size = document["shape"]
        owners = checked(document["owners"], (None,), "i")
        if len(owners) > size or owners.min() < 0 or owners.max() >= n_places:
            raise ValueError("The variables do not match the coefficients.")
        return cls(
            [Covariance.from_document(part, size) for part in document["parts"]],
            sparse_from_document(document["to_working"], (n_working, size)),
            sparse_from_document(document["to_user"], (n_places, size)),
            owners,
            checked(document["null"], (size, None)),
        )

    @property
    def dof_shares(self) -> np.ndarray:
        shares = np.zeros((self.to_user.shape[0], len(self.parts)))
        for own, part in zip(shares.T, self.parts, strict=True):
            own[self.owners] = part.selected.dof_shares[: len(self.owners)]
        return shares

    @property
    def is_undetermined(self) -> np.ndarray:
        """Which of θ neither the data nor the penalty fixes."""
        return (abs(self.to_user @ self.null) > 1e-6 * (abs(self.to_user) @ abs(self.null))).any(1)

    def densified(self) -> Posterior:
        """This posterior with dense roots, for one set of strengths."""
        [part], size = self.parts, self.to_user.shape[1]
        require_dense(size)
        root = part.root_times(np.eye(size))
        nulls = self.to_working @ self.null, self.user_null
        return Posterior(self.to_working @ root, self.to_user @ root, self.dof_shares, None, *nulls)

    @property
    def user_null(self) -> np.ndarray:
        return self.to_user @ self.null * self.is_undetermined[:, None]

    def root_of(self, places: np.ndarray, target: int) -> np.ndarray:
        """A dense root of the covariance of a few of θ. It takes a solve for each.

        Under sandwich errors it is the model's own, along the directions that those stretch. Its
        rows are NaN for the coefficients that they leave out.
        """
        rows, part = self.to_user[places], self.parts[target % len(self.parts)]
        if part.stretch:
            _, directions, ratios = part.stretch
            root, variances = rows @ directions, part.variances(rows, in_gauge=True)
            return np.where((root**2 @ ratios >= 0.999 * variances)[:, None], root, np.nan)
        pieces = np.array_split(np.arange(len(places)), 1 + len(places) * rows.shape[1] // 10**7)
        covariance = np.hstack([rows @ part.times(rows[own].T.toarray()) for own in pieces])
        scales = np.sqrt(covariance.diagonal().clip(1e-300))[:, None]
        values, vectors = np.linalg.eigh(covariance / scales / scales.T)
        kept = values > 1e-11 * values[-1]
        return scales * vectors[:, kept] * np.sqrt(values[kept])

    def draws(self, rng: np.random.Generator, count: int, target: int) -> np.ndarray:
        """Columns of working coefficients, with a mean of 0 and one target's covariance."""
        normal = rng.standard_normal((self.to_user.shape[1], count))
        return self.to_working @ self.parts[target % len(self.parts)].root_times(normal)

    def variances_of(self, rows: csr_array, *, in_gauge: bool) -> np.ndarray:
        """The variance of each of `rows @ u`."""
        return np.column_stack([part.variances(rows, in_gauge=in_gauge) for part in self.parts])

    def deviations(self) -> np.ndarray:
        """The standard deviation of each of θ. It is NaN where that is undetermined."""
        deviations = np.sqrt(self.variances_of(self.to_user, in_gauge=True))
        return np.where(self.is_undetermined[:, None], np.nan, deviations)

    def covariance(self) -> np.ndarray:
        """The covariance of `coef`, with NaN in the rows and columns of the undetermined."""
        to_coef, is_open = self.to_user[1:], self.is_undetermined[1:]
        if (size := len(is_open)) > MAX_FITTED:
            raise ValueError(
                f"The covariance of {size:,} coefficients would take {8e-9 * size**2:,.0f} GB, and "
                f"the limit is {MAX_FITTED:,} coefficients. Use stderr, interval or contrast."
            )
        covariance = np.empty((size, size, len(self.parts)))
        for start in range(0, size, 512):
            columns = to_coef[start : start + 512].T.toarray()
            for index, part in enumerate(self.parts):
                covariance[start : start + 512, :, index] = (to_coef @ part.times(columns)).T
        covariance[is_open] = covariance[:, is_open] = np.nan
        return covariance
