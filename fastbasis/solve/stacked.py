"""Many small problems on the same functions, solved at once by stacked linear algebra.

One of them is solved as usual. That settles all that depends on the basis alone: the variables,
which of them are free, and the way back to coefficients. The others then need a QR and an SVD each.
Any that is not plainly regular is left to the usual solver.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastbasis.solve.penalties import Penalty
from fastbasis.solve.solution import Solution
from fastbasis.solve.strengths.choice import STIFFEST
from fastbasis.solve.strengths.ray import Ray
from fastbasis.solve.strengths.score import Score

_CLEAR = 1e-6  # A direction is plainly determined if the data holds this share of its columns.
_NULL = 1e-12
_SOFTEST = 30.0  # The scan starts this far below the log strength that matches the largest column.
_FEWEST_RESIDUALS = 3


class Stacked(NamedTuple):
    """Each has a first axis of problems, and means nothing where `is_solved` is false."""

    is_solved: np.ndarray
    working: np.ndarray
    user: np.ndarray
    rss: np.ndarray
    strengths: np.ndarray  # The one that was chosen, if any was.


class StackedSolver:
    """Solves problems that have one target, in the variables of a solution to one like them."""

    def __init__(self, like: Solution, penalty: Penalty) -> None:
        mixed, coordinates = like.mixed, like.problem.coordinates
        order = np.append(mixed.fixed.order, mixed.system.equations.order)
        variables = mixed.variables.expand(np.eye(len(mixed.null))[:, order])
        variables, self._to_user = like.least_norm(variables)
        self._to_working = coordinates.working(variables)
        self._null, self._n_free = coordinates.working(mixed.null), len(mixed.fixed.order)
        self._method = penalty.strengths if isinstance(penalty.strengths, str) else None
        strengths = np.ones(1) if self._method else like.strengths[:, 0]
        self._roots = np.sqrt(mixed.system.stiffness.diagonals @ strengths)

    @staticmethod
    def suits(like: Solution, penalty: Penalty) -> bool:
        """Whether the penalty is diagonal in the variables, with at most one strength to choose."""
        is_chosen, system = isinstance(penalty.strengths, str), like.mixed.system
        has_one_ray = not is_chosen or (len(like.strengths) == 1 and system.size > 0)
        return has_one_ray and not system.stiffness.roots and len(system.equations.leftover) == 1

    def solve(self, factors: np.ndarray, n_rows: np.ndarray) -> Stacked:
        """Solve from the triangular factors of [Φ, y], for the working functions."""
        functions, targets, n_free = factors[..., :-1], factors[..., -1:], self._n_free
        norms = np.linalg.norm(functions, axis=1)
        sizes = norms @ abs(self._to_working)  # Of each variable's column, before any cancellation.
        moved = np.linalg.norm(functions @ self._null, axis=1)
        is_solved = (moved <= _NULL * norms @ abs(self._null)).all(axis=1)
        upper = np.asarray(np.linalg.qr(np.dstack([functions @ self._to_working, targets]), "r"))
        inverse, is_determined = _inverted(upper[:, :n_free, :n_free], sizes[:, :n_free])
        data, rhs = upper[:, n_free:-1, n_free:-1], upper[:, n_free:-1, -1]
        rss = upper[:, -1, -1] ** 2
        is_solved &= is_determined
        held, strengths = np.zeros(rhs.shape), np.ones(len(factors))
        if len(self._roots):
            left, singular, right = np.linalg.svd(data / self._roots)
            pulls, squares = np.einsum("gij,gi->gj", left, rhs), singular**2
            if self._method:
                score = Score(self._method, n_rows, n_free)
                largest = np.square(data / self._roots).sum(axis=1).max(axis=1)
                strengths, is_found = _chosen(score, squares, pulls, rss, largest)
                is_solved &= is_found & (rss > _NULL**2 * np.square(targets).sum(axis=(1, 2)))
            # Rounding in the data must be small beside what the penalty holds.
            rounding = (_NULL * 1e3 * sizes[:, n_free:] / self._roots).max(axis=1)
            is_solved &= strengths > rounding**2
            variances = 1 / (squares + strengths[:, None])
            held = np.einsum("gij,gi->gj", right, singular * variances * pulls) / self._roots
            rss = rss + np.square(strengths[:, None] * variances * pulls).sum(axis=1)
        rest = upper[:, :n_free, -1] - np.einsum("gij,gj->gi", upper[:, :n_free, n_free:-1], held)
        values = np.hstack([np.einsum("gij,gj->gi", inverse, rest), held])
        working, user = values @ self._to_working.T, values @ self._to_user.T
        return Stacked(is_solved & np.isfinite(user).all(axis=1), working, user, rss, strengths)


def _inverted(upper: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of each triangle, and whether it is well conditioned at these column sizes."""
    is_regular = (abs(upper.diagonal(0, 1, 2)) > _CLEAR * sizes).all(axis=1)
    inverse = np.linalg.inv(np.where(is_regular[:, None, None], upper, np.eye(upper.shape[1])))
    return inverse, is_regular & (abs(inverse) * sizes[..., None] < 1 / _CLEAR).all(axis=(1, 2))


def _chosen(
    score: Score, squares: np.ndarray, pulls: np.ndarray, leftover: np.ndarray, largest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each problem's best strength, and whether the scan can be trusted to have found it.

    Its ray starts from the softest strength, so that the misfit only rises and nothing cancels.
    """
    softest = np.maximum(largest[:, None], 1e-250) * np.exp(-_SOFTEST)
    data_shares, penalty_shares = squares / (squares + softest), softest / (squares + softest)
    objective = leftover + (penalty_shares * pulls**2).sum(axis=1)
    ray = Ray(data_shares, penalty_shares, (data_shares * penalty_shares * pulls**2).T, objective)
    shifts = ray.best_shifts_apart(score, _SOFTEST + STIFFEST)
    has_rows = score.n_rows >= score.n_unpenalised + _FEWEST_RESIDUALS
    return softest[:, 0] * np.exp(shifts), has_rows & (shifts > 6)
