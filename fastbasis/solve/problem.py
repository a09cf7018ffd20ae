"""Least squares on a triangular factor, in the variables that are solved for."""

from __future__ import annotations

import functools
from typing import Protocol

import numpy as np

from fastbasis import linalg
from fastbasis.solve.coordinates import Coordinates
from fastbasis.solve.matrices import bands
from fastbasis.solve.rank import CUTOFF, Reduced, reduce
from fastbasis.solve.system import Equations


class Factor(Protocol):
    """‖upper @ c[order] − rhs‖² + leftover, for working coefficients c, as `Triangle` has it."""

    @property
    def upper(self) -> np.ndarray: ...
    @property
    def order(self) -> np.ndarray: ...
    @property
    def rhs(self) -> np.ndarray: ...
    @property
    def leftover(self) -> np.ndarray: ...


class Problem:
    """A sum of squares, over the working coefficients that the user's functions can reach.

    Args:
        noise: How much of each working column is rounding.
    """

    def __init__(
        self, factor: Factor, noise: np.ndarray, coordinates: Coordinates, n_rows: float
    ) -> None:
        self.factor, self.coordinates, self.n_rows = factor, coordinates, n_rows
        self.order, self.noise, self._mapping = factor.order, noise, None
        if coordinates.to_working is not None:
            self._mapping = coordinates.to_working[factor.order]
            least = 1e-15 * linalg.column_norms(factor.upper)
            self.noise = abs(self._mapping).T @ np.maximum(noise[factor.order], least)
            self.order = np.arange(len(self.noise))

    def rows(self, band: slice) -> np.ndarray:
        """Some rows of the data, with the variables in `order`."""
        rows = self.factor.upper[band]
        return rows if self._mapping is None else linalg.product(rows, self._mapping)

    def fitted(self, variables: np.ndarray) -> np.ndarray:
        """The data times some values of the variables."""
        working = self.coordinates.working(variables)
        return linalg.product(self.factor.upper, working[self.factor.order])

    def pull(self, residuals: np.ndarray) -> np.ndarray:
        """The transpose of `fitted`."""
        pulls = linalg.product(self.factor.upper.T, residuals)
        if self._mapping is None:
            return pulls[np.argsort(self.order)]
        return linalg.product(self._mapping.T, pulls)

    @functools.cached_property
    def norms(self) -> np.ndarray:
        """The norm of each variable's column."""
        size = len(self.order)
        parts = [
            linalg.column_norms(self.rows(band)) for band in bands(len(self.factor.upper), size)
        ]
        return np.hypot.reduce(parts)[np.argsort(self.order)]

    @property
    def total_weight(self) -> float:
        """Σw over the rows: the squared norm of the constant's column."""
        return float(np.square(self.factor.upper[:, self.factor.order.argmin()]).sum())

    @property
    def about_mean(self) -> np.ndarray:
        """Each target's sum of squares about its mean."""
        constant, rhs = self.factor.upper[:, self.factor.order.argmin()], self.factor.rhs
        centred = rhs - np.outer(constant, constant @ rhs / self.total_weight)
        return self.factor.leftover + linalg.column_norms(centred) ** 2

    @property
    def thresholds(self) -> np.ndarray:
        """The part of each variable's column that is too small to count."""
        return np.maximum(self.noise, CUTOFF * self.norms)

    @functools.cached_property
    def reduced(self) -> Reduced:
        data, factor = self.rows(slice(None)), self.factor
        whole = Equations(self.order, data, factor.rhs, factor.leftover, self._mapping is None)
        return reduce(whole, self.noise[self.order])

    def is_harmless(self, variables: np.ndarray, change: np.ndarray) -> bool:
        """Whether a change moves the fitted values little, and no more than rounding does."""
        size = np.hypot(linalg.column_norms(self.factor.rhs), np.sqrt(self.factor.leftover))
        norms, before = self.norms, abs(variables)
        rounding = 10 * np.maximum(self.noise, 1e-15 * norms) @ before
        moved = linalg.column_norms(self.fitted(change))
        is_slight = moved <= np.clip(rounding, 1e-9 * size, 1e-6 * size)
        # Huge terms that cancel would cost `predict` its digits, even along an exact relation.
        is_modest = norms @ abs(change) <= np.maximum(1e6 * size, 10 * norms @ before)
        return bool((is_slight & is_modest).all())
