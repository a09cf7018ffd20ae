"""Least squares on a factor, in the user's units, whatever the rank."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastbasis import linalg
from fastbasis.solve.coordinates import Coordinates
from fastbasis.solve.matrices import GradedQR, Matrix, dense, pivoted_qr
from fastbasis.solve.penalties import Penalty
from fastbasis.solve.rank import reduce
from fastbasis.solve.strengths import choose_strengths
from fastbasis.solve.system import Solved, System


class Posterior(NamedTuple):
    """Square roots of the covariance, for unit noise; and each coefficient's share of the dof."""

    working_root: np.ndarray
    user_root: np.ndarray
    dof_shares: np.ndarray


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
        self.coordinates, self.n_rows = coordinates, n_rows
        self._matrix, self._columns, self._targets = upper[:, :size], order[:size], upper[:, size:]
        self._noise = noise[self._columns]
        if to_working is not None:
            mapping = to_working[self._columns]
            self._noise = abs(mapping).T @ np.maximum(
                self._noise, 1e-15 * linalg.column_norms(self._matrix)
            )
            self._matrix, self._columns = (
                linalg.product(self._matrix, mapping),
                np.arange(mapping.shape[1]),
            )
        self.reduced = reduce(
            self._matrix, self._targets, self._noise, self._columns if to_working is None else None
        )

    def solve(self, penalty: Penalty) -> Solution:
        strengths = penalty.strengths
        if isinstance(strengths, str) and not penalty.terms:
            strengths = np.empty(0)
        active = (
            np.ones(len(penalty.labels()), bool) if isinstance(strengths, str) else strengths > 0
        )
        user_roots = (
            [root for root, on in zip(penalty.roots(), active, strict=True) if on]
            if active.any()
            else []
        )
        roots = [root @ self.coordinates.to_user for root in user_roots]
        is_ridge = (
            len(roots) == 1
            and penalty.terms[0].margins[0].root is None
            and roots[0].shape[0] == penalty.size
        )
        free, kept = self._undetermined(roots, is_ridge)
        order, data = self.reduced.order[kept], self.reduced.data
        converted = self.coordinates.converted.astype(float)
        system = System(
            data if kept.all() else data[:, kept],
            self.reduced.rhs,
            self.reduced.leftover,
            [root[:, order] for root in roots],
            graded=any((abs(root) @ converted).any() for root in roots),
        )
        if isinstance(strengths, str):
            strengths = choose_strengths(system, penalty.spectrum(), self.n_rows, strengths)
        solved = system.solve(strengths[active])
        ridge_rows = (user_roots[0], strengths[active][0]) if is_ridge and solved.graded else None
        return Solution(self, system, solved, order, free, strengths, ridge_rows)

    def _undetermined(self, roots: list[Matrix], is_ridge: bool) -> tuple[np.ndarray, np.ndarray]:
        """The directions that neither data nor penalty fixes, and the variables to keep without them."""
        null, order = self.reduced.null, self.reduced.order
        if is_ridge or not null.size:
            return null[:, :0], np.ones(len(order), bool)
        if not roots:
            return null, np.arange(len(order)) < self.reduced.rank
        basis = GradedQR(null).expand(np.eye(null.shape[1]))
        seen = np.vstack(
            [(root @ basis) / np.ravel(abs(root).sum(axis=1))[:, None] for root in roots]
        )
        _, values, vectors = scipy.linalg.svd(linalg.triangular(seen), lapack_driver="gesvd")
        free = linalg.product(basis, vectors[values < 1e-9].T)
        free[abs(free) < 1e-13] = 0.0
        kept = np.ones(len(order), bool)
        if (
            free.size
        ):  # Fix the variables that weigh most in them, which leaves the rest best posed.
            norms = linalg.column_norms(self.reduced.data)
            weights = np.where(norms > 0, norms.clip(1e-4 * norms.max()), norms.max() or 1.0)
            kept[pivoted_qr(free[order].T * weights)[1][: free.shape[1]]] = False
        return free, kept

    def is_harmless(self, variables: np.ndarray, change: np.ndarray) -> bool:
        """Whether a change moves the fitted values no more than rounding in the data does."""
        noise = np.maximum(self._noise, 1e-15 * linalg.column_norms(self._matrix))
        allowed = 1e-9 * linalg.column_norms(self._targets) + 10 * noise @ abs(
            variables[self._columns]
        )
        return bool(
            (
                linalg.column_norms(linalg.product(self._matrix, change[self._columns])) <= allowed
            ).all()
        )


@dataclass
class Solution:
    """A solved system, and the way back from its variables to working and user coefficients."""

    problem: Problem
    system: System
    solved: Solved
    variables: np.ndarray  # Those in the system. The others are 0, until the norm is minimised.
    free: np.ndarray
    strengths: np.ndarray
    ridge_rows: tuple[Matrix, float] | None  # Set if `coef` is best read from the penalty's rows.

    def _spread_out(self, values: np.ndarray) -> np.ndarray:
        full = np.zeros((len(self.free), values.shape[1]))
        full[self.variables] = values
        return full

    @functools.cached_property
    def _norm_minimiser(self) -> GradedQR | None:
        """Projects the free directions out of `coef`, unless they are too inexact to follow far."""
        if not self.free.size:
            return None
        to_user, start = self.problem.coordinates.to_user, self._spread_out(self.solved.solution)
        factors = GradedQR(linalg.product(to_user, self.free)[1:])
        change = linalg.product(self.free, factors.solve(linalg.product(to_user, start)[1:])[0])
        return factors if self.problem.is_harmless(start, change) else None

    def _lift(
        self, values: np.ndarray, rotated: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All the variables, the working coefficients and θ, from values of the system's variables.

        `rotated` is R·values, which ridge on powers needs: S·values would cancel away.
        """
        to_working, to_user, owners, converted = self.problem.coordinates
        variables = self._spread_out(values)
        user = linalg.product(to_user, variables)
        if self._norm_minimiser is not None:
            amounts, user[1:] = self._norm_minimiser.solve(user[1:])
            variables -= linalg.product(self.free, amounts)
            variables[~converted & (owners > 0)] = user[owners[~converted & (owners > 0)]]
            user[0] = dense(to_user[[0]])[0] @ variables
        if self.ridge_rows is not None and self.solved.graded is not None and rotated is not None:
            selection, strength = self.ridge_rows
            rows = self.solved.graded.expand(rotated)[len(self.system.data) :]
            user[1:] = (selection.T @ rows)[1:] / np.sqrt(strength)
        return (
            variables,
            variables if to_working is None else linalg.product(to_working, variables),
            user,
        )

    def coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """The working coefficients, and θ: the intercept, then `coef`."""
        rotated, graded, rhs = None, self.solved.graded, self.system.rhs
        if self.ridge_rows is not None and graded is not None:
            zeros = np.zeros((self.ridge_rows[0].shape[0], rhs.shape[1]))
            rotated = graded.project(np.vstack([rhs, zeros]))[: len(self.variables)]
        return self._lift(self.solved.solution, rotated)[1:]

    def residual_squares(self) -> np.ndarray:
        return self.system.residual_squares(self.solved.solution)

    def posterior(self) -> Posterior:
        root, reduced = self.solved.inverse_root(), self.problem.reduced
        variables, working, user = self._lift(root, np.eye(len(root)) if self.ridge_rows else None)
        if self.system.roots:
            whitened = linalg.product(self.system.data, root)
        else:
            whitened = np.eye(len(root))
        shares = np.einsum(
            "ij,ij->i", variables[reduced.order], linalg.product(reduced.data.T, whitened)
        )
        dof_shares = np.zeros(len(user))
        dof_shares[self.problem.coordinates.owners[reduced.order]] = shares
        dof_shares[0] += np.einsum("ij,ij", whitened, whitened) - dof_shares.sum()
        return Posterior(working, user, dof_shares)
