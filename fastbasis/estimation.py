"""From a tally to estimates: where the working form meets the solver."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

import numpy as np

from fastbasis import linalg
from fastbasis.bases import Basis
from fastbasis.bases.arguments import flag
from fastbasis.bases.roughness import flexible_terms
from fastbasis.kernels.threads import thread_limit
from fastbasis.solve.coordinates import coordinates
from fastbasis.solve.penalties import Penalty, interpret
from fastbasis.solve.problem import Posterior, Problem, Solution
from fastbasis.tally import Tally


@dataclass(frozen=True)
class Estimates:
    """All that a model knows beyond its basis and counters. Arrays have a last axis of targets."""

    working: np.ndarray
    user: np.ndarray  # The intercept, then `coef`.
    rss: np.ndarray
    total_squares: np.ndarray  # About the mean, if there is an intercept.
    rank: int
    condition: float
    alpha: float | Mapping[str, float]
    has_intercept: bool
    uncertainty: Posterior | Solution  # The second until it is needed, as it costs M³.

    def __post_init__(self) -> None:
        for array in (self.working, self.user, self.rss):
            array.setflags(write=False)

    @functools.cached_property
    def posterior(self) -> Posterior:
        if isinstance(self.uncertainty, Posterior):
            return self.uncertainty
        with linalg.blas_threads(len(self.working), thread_limit()):
            return self.uncertainty.posterior()

    def to_document(self) -> dict[str, Any]:
        document = {field.name: getattr(self, field.name) for field in fields(self)}
        return document | {"uncertainty": self.posterior._asdict()}

    @classmethod
    def from_document(cls, document: dict[str, Any], tally: Tally) -> Estimates:
        posterior = Posterior(**document["uncertainty"])
        estimates = cls(**document | {"uncertainty": posterior})
        n_working, n_user, n_targets = (
            tally.form.size,
            tally.basis.n_functions + 1,
            tally.targets.n_columns,
        )
        width = posterior.user_root.shape[1]
        arrays = (
            estimates.working,
            estimates.user,
            estimates.rss,
            estimates.total_squares,
            *posterior,
        )
        shapes = [
            (n_working, n_targets),
            (n_user, n_targets),
            (n_targets,),
            (n_targets,),
            (n_working, width),
            (n_user, width),
            (n_user,),
        ]
        if [array.shape for array in arrays] != shapes or tally.accumulation.frame is None:
            raise ValueError("The estimates do not match the basis.")
        return estimates


class Estimator:
    """Solves one settled tally, for any penalty. The rank is found once."""

    def __init__(self, tally: Tally, *, intercept: bool) -> None:
        state = tally.accumulation
        assert state.factor is not None and state.frame is not None and state.spread is not None
        self._tally, self._intercept = tally, flag("intercept", intercept)
        # Without an intercept to take up the targets' shift, it goes back into the targets.
        self._shift = state.frame.target_shift * self._intercept
        factor = (
            state.factor
            if intercept
            else state.factor.with_targets_plus(_constant(tally, state.frame.target_shift))
        )
        size = tally.form.size
        constant, targets = factor.upper[:, np.argmin(factor.order)], factor.upper[:, size:]
        unit = constant / (root_weight := linalg.column_norms(constant[:, None])[0])
        self._total_squares = (
            linalg.column_norms(targets - np.outer(unit, unit @ targets) * intercept) ** 2
        )
        relative, absolute = tally.form.noise(state.spread)
        noise = (
            relative * linalg.column_norms(factor.upper)[np.argsort(factor.order)[:size]]
            + absolute * root_weight
        )
        with linalg.blas_threads(size, thread_limit()):
            variables = coordinates(tally.form.conversions(state.frame), intercept=intercept)
            self._problem = Problem(*factor, noise, variables, tally.n_rows)

    def solve(self, penalty: Penalty) -> Estimates:
        with linalg.blas_threads(self._tally.form.size, thread_limit()):
            solution = self._problem.solve(penalty)
            working, user = solution.coefficients()
            rss = solution.residual_squares()
        if not (np.isfinite(working).all() and np.isfinite(user).all()):
            raise ValueError(
                "The coefficients overflow float64. Rescale the inputs or the targets."
            )
        working, user = working.copy(), user.copy()
        working[0] += self._shift
        user[0] += self._shift
        reduced, alpha = self._problem.reduced, penalty.as_alpha(solution.strengths)
        return Estimates(
            working,
            user,
            rss,
            self._total_squares,
            reduced.rank,
            reduced.condition,
            alpha,
            self._intercept,
            solution,
        )


def _constant(tally: Tally, values: np.ndarray) -> np.ndarray:
    """The working coefficients of a constant."""
    return np.eye(tally.form.size, 1) * values


def penalty_for(basis: Basis, alpha: Any, penalty: Any) -> Penalty:
    """What `alpha` and `penalty` mean for a resolved basis."""
    is_ridge = isinstance(alpha, Real) and penalty is None
    return interpret(
        alpha, penalty, basis.n_functions, [] if is_ridge else list(flexible_terms(basis).values())
    )


def without_factor(tally: Tally) -> Tally:
    """What a model keeps of its statistics."""
    return replace(tally, accumulation=replace(tally.accumulation, factor=None))
