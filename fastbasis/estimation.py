"""From a state to estimates: where the working form meets the solver."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.bases import Basis
from fastbasis.checks import flag
from fastbasis.design.blocks import partitions
from fastbasis.design.roughness import flexible_terms
from fastbasis.design.rounding import rounding_noise
from fastbasis.design.scaling import Placement, Scaling
from fastbasis.design.working import WorkingForm
from fastbasis.gram.state import State
from fastbasis.kernels.threads import thread_limit
from fastbasis.solve.coordinates import Coordinates, coordinates
from fastbasis.solve.penalties import Penalty, interpret
from fastbasis.solve.problem import Problem
from fastbasis.solve.solution import Posterior, Solution, solve


class _Details(NamedTuple):
    rank: int
    condition: float
    posterior: Posterior


@dataclass(frozen=True)
class Estimates:
    """All that a model knows beyond its basis and counters. Arrays have a last axis of targets."""

    working: np.ndarray
    user: np.ndarray  # The intercept, then `coef`.
    rss: np.ndarray
    total_squares: np.ndarray  # About the mean, if there is an intercept.
    alpha: float | Mapping[str, float]
    has_intercept: bool
    details: _Details | Solution  # The second works out each when it is needed, as they cost M³.

    def __post_init__(self) -> None:
        for array in (self.working, self.user, self.rss):
            array.setflags(write=False)

    @functools.cached_property
    def rank(self) -> int:
        with _threads_for(len(self.working)):
            return self.details.rank

    @functools.cached_property
    def condition(self) -> float:
        with _threads_for(len(self.working)):
            return self.details.condition

    @functools.cached_property
    def posterior(self) -> Posterior:
        with _threads_for(len(self.working)):
            return self.details.posterior

    def to_document(self) -> dict[str, Any]:
        names = "working", "user", "rss", "total_squares", "rank", "condition", "alpha"
        document = {name: getattr(self, name) for name in (*names, "has_intercept")}
        return document | {"uncertainty": self.posterior._asdict()}

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Estimates:
        fields = dict(document)
        posterior = Posterior(**fields.pop("uncertainty"))
        details = _Details(int(fields.pop("rank")), float(fields.pop("condition")), posterior)
        return cls(**fields, details=details)


class Solver:
    """Solves one flushed state for any penalty. What they have in common is worked out once."""

    def __init__(self, state: State, *, intercept: bool) -> None:
        training, factor = state.training, state.triangle
        if not training.n_rows:
            raise no_rows(training.n_dropped)
        form, scaling = training.form, training.scaling
        self._form, self._placement = form, scaling.placement
        self._n_rows = training.effective_rows
        self._intercept = flag("intercept", intercept)
        if not (intercept or training.basis.n_functions):
            raise ValueError(
                f"There is nothing to fit: {training.basis!r} has no functions. Keep the intercept."
            )
        self._shift = scaling.target_shift * self._intercept
        if not intercept:  # Nothing can take up the targets' shift, so it goes back into them.
            factor = factor.with_targets_plus(np.eye(form.size, 1) * scaling.target_shift)
        positions = factor.order.argsort()
        norms = linalg.column_norms(factor.upper)[positions]
        targets = factor.rhs
        if intercept:
            unit = factor.upper[:, positions[0], None] / norms[0]
            targets = targets - unit * (unit.T @ targets)
        self._total_squares = np.einsum("ij,ij->j", targets, targets) + factor.leftover
        self._factor = factor
        self._noise = rounding_noise(form, scaling, training.columns, norms)
        self._problems: dict[tuple[int, ...], Problem] = {}

    def _problem_for(self, penalty: Penalty) -> Problem:
        form = self._form
        stand_in: tuple[int, ...] = ()
        if not self._intercept and form.blocks[0].degree:  # A term may stand in for the intercept.
            spared = (tuple(own) for own in partitions(form.blocks) if penalty.spares(own))
            stand_in = next(spared, ())
        if stand_in not in self._problems:
            variables = _coordinates(form, self._placement, self._intercept or bool(stand_in))
            if stand_in:
                variables = variables.with_intercept_in(np.add(stand_in, 1))
            upper, order, rhs, leftover = self._factor
            rows = np.block([[upper, rhs], [np.zeros((1, len(upper))), np.sqrt(leftover)[None]]])
            self._problems[stand_in] = Problem(rows, order, self._noise, variables, self._n_rows)
        return self._problems[stand_in]

    def solve(self, penalty: Penalty) -> Estimates:
        with _threads_for(self._form.size):
            solution = solve(self._problem_for(penalty), penalty)
            working, user = solution.coefficients()
            rss = solution.residual_squares()
        if not (np.isfinite(working).all() and np.isfinite(user).all()):
            raise ValueError(
                "The coefficients overflow float64. Rescale the inputs or the targets."
            )
        working[0] += self._shift
        user[0] += self._shift
        alpha = penalty.as_alpha(solution.strengths)
        return Estimates(working, user, rss, self._total_squares, alpha, self._intercept, solution)


def no_rows(n_dropped: int) -> ValueError:
    dropped = f"all {n_dropped:,} had missing values and were dropped"
    cause = dropped if n_dropped else "none were given, or all have weight 0"
    return ValueError(f"There are no rows to fit: {cause}.")


def _threads_for(size: int) -> contextlib.AbstractContextManager[None]:
    return linalg.blas_threads(size, thread_limit(), size * size)


@functools.lru_cache(maxsize=4)
def _coordinates(form: WorkingForm, placement: Placement, intercept: bool) -> Coordinates:
    """Kept, since scalings are coarse: fits of like data, and all its folds, often share one."""
    return coordinates(form.conversions(Scaling.placed(placement)), intercept=intercept)


def penalty_for(basis: Basis, alpha: Any, penalty: Any) -> Penalty:
    """What `alpha` and `penalty` mean for a resolved basis."""
    is_ridge = isinstance(alpha, Real) and penalty is None
    smooth = [] if is_ridge else list(flexible_terms(basis).values())
    return interpret(alpha, penalty, basis.n_functions, smooth)
