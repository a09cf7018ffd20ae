"""Choosing penalty strengths: restricted marginal likelihood, or generalised cross-validation.

A scan along one common multiplier finds the right valley from any scale. Newton's method on the
logarithms of the strengths then finds its floor.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastbasis import linalg
from fastbasis.solve.system import Solved, System

_SEARCH_LIMIT = 1e11  # Cholesky is good enough to steer by up to this condition number.
_FLAT = 2e-3  # A slope of the criterion, which is on the scale of a deviance, that counts as none.
_LONGEST_STEP = 5.0
_SCAN = np.arange(-25.0, 25.01, 0.05)


class _Point(NamedTuple):
    logs: np.ndarray
    value: float
    solved: Solved


class _Search:
    def __init__(self, system: System, spectrum: np.ndarray, n_rows: int, method: str) -> None:
        self.system, self.spectrum, self.n_rows, self.is_gcv = (
            system,
            spectrum,
            n_rows,
            method == "gcv",
        )
        self.n_targets = system.rhs.shape[1]
        self.n_unpenalised = system.data.shape[1] - len(spectrum)
        self.totals = system.leftover + linalg.column_norms(system.rhs) ** 2
        self.floor = 1e-30 * self.totals + 1e-300  # Exact targets leave only rounding.

    def _shares(self, point: _Point) -> list[np.ndarray]:
        """√strength · root · R⁻¹ for each penalty. Its squares sum to the freedom that it takes."""
        inverse = np.ascontiguousarray(point.solved.inverse_root())
        return [
            np.exp(log / 2) * linalg.product(root, inverse)
            for log, root in zip(point.logs, self.system.roots, strict=True)
        ]

    def _bends(self, logs: np.ndarray, solved: Solved) -> list[np.ndarray]:
        return [
            np.exp(log / 2) * (root @ solved.solution)
            for log, root in zip(logs, self.system.roots, strict=True)
        ]

    def at(self, logs: np.ndarray) -> _Point:
        solved = self.system.solve(np.exp(logs), _SEARCH_LIMIT)
        squares = self.system.residual_squares(solved.solution) + self.floor
        point = _Point(logs, 0.0, solved)
        if self.is_gcv:
            spare = self._spare_rows(self._shares(point))
            return point._replace(
                value=self.n_rows * (np.log(squares).sum() - 2 * self.n_targets * np.log(spare))
            )
        squares = squares + sum((bend**2).sum(axis=0) for bend in self._bends(logs, solved))
        volume = (
            2 * np.log(abs(solved.upper.diagonal())).sum()
            - np.log(self.spectrum @ np.exp(logs)).sum()
        )
        return point._replace(
            value=(self.n_rows - self.n_unpenalised) * np.log(squares).sum()
            + self.n_targets * volume
        )

    def _spare_rows(self, shares: list[np.ndarray]) -> float:
        """N − dof."""
        taken = sum(float((share**2).sum()) for share in shares)
        return max(self.n_rows - self.system.data.shape[1] + taken, 1e-6)

    def _derivatives(self, point: _Point) -> tuple[np.ndarray, np.ndarray]:
        """The gradient; and the Hessian, which is exact for the likelihood only."""
        shares, bends = self._shares(point), self._bends(point.logs, point.solved)
        taken = np.array([(share**2).sum() for share in shares])
        starts = np.cumsum([0, *map(len, shares[:-1])])
        overlaps = linalg.cross(np.vstack(shares).T) ** 2
        overlaps = np.add.reduceat(np.add.reduceat(overlaps, starts, axis=0), starts, axis=1)
        pulls = np.array(
            [linalg.product(share.T, bend) for share, bend in zip(shares, bends, strict=True)]
        )
        pulls = np.einsum("kat,lat->klt", pulls, pulls)
        squares = self.system.residual_squares(point.solved.solution) + self.floor
        if self.is_gcv:
            freed = (taken - overlaps.sum(axis=1)) / self._spare_rows(shares)
            return 2 * self.n_rows * (
                (pulls.sum(axis=1) / squares).sum(axis=1) - self.n_targets * freed
            ), overlaps
        sizes = np.array([(bend**2).sum(axis=0) for bend in bends])
        squares = squares + sizes.sum(axis=0)
        sizes /= squares
        parts = self.spectrum * np.exp(point.logs)
        parts /= parts.sum(axis=1, keepdims=True)
        spare = self.n_rows - self.n_unpenalised
        gradient = spare * sizes.sum(axis=1) + self.n_targets * (taken - parts.sum(axis=0))
        curvature = spare * (2 * (pulls / squares).sum(axis=2) + sizes @ sizes.T)
        return gradient, np.diag(gradient) - curvature - self.n_targets * (
            overlaps - parts.T @ parts
        )

    def descend(self, logs: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        point = self.at(logs)
        for _ in range(100):
            gradient, hessian = self._derivatives(point)
            free = np.where(gradient > 0, point.logs > low, point.logs < high) & (
                abs(gradient) > _FLAT / 10
            )
            if not (abs(gradient[free]) > _FLAT).any():
                break
            if self.is_gcv:
                nudged = [
                    self._derivatives(self.at(point.logs + 0.01 * unit))[0]
                    for unit in np.eye(len(logs))
                ]
                hessian = (nudged - gradient) / 0.01
            values, vectors = np.linalg.eigh((hessian + hessian.T)[np.ix_(free, free)] / 2)
            slopes, step = gradient[free] @ vectors, np.zeros(len(logs))
            step[free] = -vectors @ (
                slopes / np.maximum(abs(values), abs(slopes) / _LONGEST_STEP + 1e-12)
            )
            trials = (self.at(np.clip(point.logs + step / 3**cut, low, high)) for cut in range(5))
            better = next((trial for trial in trials if trial.value < point.value), None)
            if better is None:
                break
            point = better
        return point.logs

    def scan(self, logs: np.ndarray) -> float:
        """The best amount to add to all the logs. One eigendecomposition gives every value."""
        inverse = self.system.solve(np.exp(logs), _SEARCH_LIMIT).inverse_root()
        whitened = linalg.product(self.system.data, inverse)
        fitted, vectors = scipy.linalg.eigh(
            linalg.cross(whitened), driver="evd", check_finite=False
        )
        fitted = fitted.clip(0, 1)
        fitted[len(fitted) - self.n_unpenalised :] = 1.0
        energies = linalg.product(vectors.T, linalg.product(whitened.T, self.system.rhs)) ** 2
        penalised = np.outer(np.exp(_SCAN), 1 - fitted)
        kept = 1 / (fitted + penalised)
        explained = linalg.product(kept * (1 + penalised * kept) if self.is_gcv else kept, energies)
        misfit = np.log(np.maximum(self.totals - explained, 1e16 * self.floor)).mean(axis=1)
        if self.is_gcv:
            values = misfit - 2 * np.log(
                np.maximum(self.n_rows - (kept * fitted).sum(axis=1), 1e-2)
            )
        else:
            values = (
                (self.n_rows - self.n_unpenalised) * misfit
                - np.log(kept).sum(axis=1)
                - len(self.spectrum) * _SCAN
            )
        return float(_SCAN[np.argmin(values)])


def choose_strengths(system: System, spectrum: np.ndarray, n_rows: int, method: str) -> np.ndarray:
    """The strengths that minimise the criterion: "auto" is the likelihood, "gcv" the other."""
    weights = system.gram.diagonal()
    ranges = []
    for root in system.roots:  # Where each penalty balances the data: in all, and by column.
        stiffness = np.ravel((root * root).sum(axis=0))
        both = (stiffness > 0) & (weights > 0)
        ratios = np.log(weights[both]) - np.log(stiffness[both]) if both.any() else np.zeros(1)
        overall = np.log(weights[both].sum() / stiffness[both].sum()) if both.any() else 0.0
        ranges.append(
            (np.median(ratios), ratios.min(), ratios.max()) if system.graded else (overall,) * 3
        )
    balance, least, greatest = np.transpose(ranges)
    search = _Search(system, spectrum, n_rows, method)
    if n_rows <= search.n_unpenalised:  # The fit is exact at any strength.
        return np.exp(balance)
    start = balance + search.scan(balance)
    return np.exp(
        search.descend(start, np.maximum(least - 55, -690), np.minimum(greatest + 30, 690))
    )
