"""A problem solved under a penalty, and the way back to working and user coefficients."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.solve.criteria import CRITERIA
from fastbasis.solve.matrices import GradedQR, dense
from fastbasis.solve.penalties import Penalty
from fastbasis.solve.problem import Problem
from fastbasis.solve.strengths import choose_strengths
from fastbasis.solve.system import Equations, Solved, System

_NEGLIGIBLE = 1e-10  # Rounding that is this share of a penalised column cannot sway the fit.


class Posterior(NamedTuple):
    """Square roots of the covariance, for unit noise; and each coefficient's share of the dof."""

    working_root: np.ndarray
    user_root: np.ndarray
    dof_shares: np.ndarray


def solve(problem: Problem, penalty: Penalty) -> Solution:
    root, owners = penalty.root(problem.coordinates.to_user)
    strengths, free = penalty.strengths, np.empty((root.shape[1], 0))

    def system_of(equations: Equations) -> System:
        return System(equations, root[:, equations.order], owners, problem.coordinates.converted)

    if penalty.is_definite and not isinstance(strengths, str):
        # Ridge seldom needs the rank, which can cost several times as much as the solution.
        system = system_of(problem.whole)
        if solved := system.by_cholesky(strengths, floor=problem.noise / _NEGLIGIBLE):
            return Solution(problem, penalty, strengths, system, solved, free)
    if penalty.is_definite:
        system = system_of(problem.reduced.equations)
    else:
        equations, free = problem.determined(root, owners)
        system = system_of(equations)
    if isinstance(strengths, str):
        criterion = CRITERIA[strengths](system, penalty.spectrum(), problem.n_rows)
        strengths = choose_strengths(criterion, system_of(problem.whole))
    return Solution(problem, penalty, strengths, system, system.solve(strengths), free)


@dataclass
class Solution:
    problem: Problem
    penalty: Penalty
    strengths: np.ndarray
    system: System
    solved: Solved
    free: np.ndarray  # Directions that neither the data nor the penalty fixes.

    @property
    def rank(self) -> int:
        return self.problem.reduced.rank

    @property
    def condition(self) -> float:
        return self.problem.reduced.condition

    def residual_squares(self) -> np.ndarray:
        equations = self.system.equations
        if not len(self.system.owners):
            return equations.leftover
        return equations.residual_squares(self.solved.solution)

    def coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """The working coefficients, and θ: the intercept, then `coef`."""
        if self._penalty_factors and (narrower := self._without_null()):
            return narrower.coefficients()
        variables, user = self._lift(self.solved.solution)
        if factors := self._penalty_factors:
            rhs = self.system.equations.rhs
            rotated = factors.project(np.pad(rhs, ((0, self.penalty.size), (0, 0))))
            # On the penalty's rows the fit is minus the residual. The smaller has less rounding.
            fit, misfit = rotated.copy(), -rotated
            fit[len(factors.upper) :] = misfit[: len(factors.upper)] = 0.0
            is_close = linalg.column_norms(misfit) < linalg.column_norms(fit)
            user[1:] = self._from_penalty_rows(factors, np.where(is_close, misfit, fit))
        return self._working(variables), user

    @functools.cached_property
    def posterior(self) -> Posterior:
        root = self.solved.inverse_root()
        variables, user = self._lift(root)
        if factors := self._penalty_factors:
            user[1:] = self._from_penalty_rows(factors, np.eye(len(root)))
        return Posterior(self._working(variables), user, self._dof_shares(variables))

    def _dof_shares(self, root: np.ndarray) -> np.ndarray:
        """The diagonal of (penalised Gram)⁻¹·Gram, from the root of that inverse."""
        equations, coordinates = self.system.equations, self.problem.coordinates
        is_penalised = len(self.system.owners)
        whitened = self.solved.whiten(equations.data) if is_penalised else np.eye(root.shape[1])
        if self.free.size:  # The root involves the variables that were left out, too.
            equations = self.problem.reduced.equations
        pulled = linalg.product(equations.data.T, whitened)
        shares = np.zeros(self.penalty.size + 1)
        places = coordinates.owners[equations.order]
        shares[places] = np.einsum("ij,ij->i", root[equations.order], pulled)
        shares[0] += np.einsum("ij,ij", whitened, whitened) - shares.sum()
        return shares

    def _working(self, variables: np.ndarray) -> np.ndarray:
        to_working = self.problem.coordinates.to_working
        return variables if to_working is None else linalg.product(to_working, variables)

    def _spread_out(self, values: np.ndarray) -> np.ndarray:
        variables = np.zeros((len(self.free), values.shape[1]))
        variables[self.system.equations.order] = values
        return variables

    def _lift(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All the variables and θ, with the least ‖coef‖, from the system's own variables."""
        _, to_user, owners, converted = self.problem.coordinates
        variables = self._spread_out(values)
        user = linalg.product(to_user, variables)
        if self.free.size and self._norm_minimiser:
            amounts, user[1:] = self._norm_minimiser.solve(user[1:])
            variables -= linalg.product(self.free, amounts)
            same = ~converted & (owners > 0)  # That residual has digits which the difference lacks.
            variables[same] = user[owners[same]]
            user[0] = dense(to_user[[0]])[0] @ variables
        return variables, user

    @functools.cached_property
    def _norm_minimiser(self) -> GradedQR | None:
        """Projects the free directions out of `coef`, unless they are too inexact to follow far."""
        to_user, start = self.problem.coordinates.to_user, self._spread_out(self.solved.solution)
        factors = GradedQR(linalg.product(to_user, self.free)[1:])
        amounts, _ = factors.solve(linalg.product(to_user, start)[1:])
        change = linalg.product(self.free, amounts)
        return factors if self.problem.is_harmless(start, change) else None

    @property
    def _penalty_factors(self) -> GradedQR | None:
        """The QR of the stacked system, where `coef` is best read from its penalty rows."""
        return self.solved.graded if self.penalty.is_definite else None

    def _without_null(self) -> Solution | None:
        """The same ridge fit, with what the data leaves open projected out of the penalty first.

        Otherwise rounding in those directions, which only the penalty holds, would swamp `coef`.
        """
        problem, root = self.problem, self.problem.coordinates.to_user[1:]
        if self.free.size or not self.penalty.is_ridge or not problem.reduced.null.size:
            return None
        equations, null = problem.determined(root[:0], self.system.owners[:0])
        _, projected = GradedQR(linalg.product(root, null)).solve(dense(root[:, equations.order]))
        system = self.system._replace(equations=equations, root=projected)
        narrower = replace(self, system=system, solved=system.solve(self.strengths), free=null)
        return narrower if narrower._norm_minimiser else None

    def _from_penalty_rows(self, factors: GradedQR, rotated: np.ndarray) -> np.ndarray:
        """`coef` from R times the variables. For ridge on powers, S times them cancels away."""
        rows = factors.expand(rotated)[-self.penalty.size :]
        return self.penalty.coef_behind(rows / np.sqrt(self.strengths[0]))
