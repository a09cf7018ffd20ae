"""`Solver`: where the working form of a state meets the dense, sparse and lasso solvers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastbasis import linalg
from fastbasis.bases import Basis
from fastbasis.bases.families.radial import RadialFamily
from fastbasis.checks import flag
from fastbasis.design.blocks import open_labels, partitions
from fastbasis.design.centring import Centring
from fastbasis.design.roughness import flexible_terms
from fastbasis.design.rounding import rounding_noise
from fastbasis.design.scaling import Placement, Scaling
from fastbasis.design.shapes import shape_inequalities
from fastbasis.design.training import Training
from fastbasis.design.working import WorkingForm
from fastbasis.estimation.estimates import (
    Deferred,
    DenseDetails,
    Details,
    Estimates,
    LassoDetails,
    threads_for,
)
from fastbasis.gram.sparse_sums import SparseSums, require_dense
from fastbasis.gram.state import State
from fastbasis.gram.triangle import Triangle
from fastbasis.memory import available_bytes
from fastbasis.solve.coordinates import Coordinates, conversion_matrix, coordinates
from fastbasis.solve.inequalities import constrained
from fastbasis.solve.lasso import Lasso
from fastbasis.solve.matrices import Matrix
from fastbasis.solve.penalties import Alpha, Penalty, interpret, kind_of
from fastbasis.solve.problem import Problem
from fastbasis.solve.solution import Solution, Solutions
from fastbasis.sparse import solution as sparse

_N_MATRICES = 5  # A dense fit holds at most so many M×M matrices, with the sums.
_SURE_BYTES = 1e8  # So much memory is taken to be free, without asking.


class Solver:
    """Solves one flushed state for any penalty. What they have in common is worked out once.

    Args:
        totals: Φᵀw for the working functions, if the state's weights are not the user's.
    """

    def __init__(self, state: State, *, intercept: bool, totals: np.ndarray | None = None) -> None:
        training, sums = state.training, state.sums
        if not training.n_rows:
            raise no_rows(training.n_dropped)
        self._state, self._training = state, training
        self._intercept = flag("intercept", intercept)
        if not (intercept or training.basis.n_functions):
            raise ValueError(
                f"There is nothing to fit: {training.basis!r} has no functions. Keep the intercept."
            )
        totals = sums.times(np.eye(training.form.size, 1))[:, 0] if totals is None else totals
        self._means = totals / totals[0]
        self._shift = training.scaling.target_shift * self._intercept
        self._problems: dict[tuple[int, ...], Solutions] = {}

    @functools.cached_property
    def _factor(self) -> Triangle:
        factor, training = self._state.triangle, self._training
        require_memory(training.form.size, _N_MATRICES - 1)  # The sums are held already.
        if self._intercept:
            return factor
        # Nothing can take up the targets' shift, so it goes back into them.
        constant = np.eye(training.form.size, 1)
        return factor.with_targets_plus(constant * training.scaling.target_shift)

    @functools.cached_property
    def _noise(self) -> np.ndarray:
        training, factor = self._training, self._factor
        norms = linalg.column_norms(factor.upper)[factor.order.argsort()]
        return rounding_noise(training.form, training.scaling, training.columns, norms)

    def _solutions_for(self, penalty: Penalty) -> Solutions:
        form, placement = self._training.form, self._training.scaling.placement
        stand_in: tuple[int, ...] = ()
        if not self._intercept and form.blocks[0].degree:  # A term may stand in for the intercept.
            spared = (tuple(own) for own in partitions(form.blocks) if penalty.spares(own))
            stand_in = next(spared, ())
        if stand_in not in self._problems:
            variables = _coordinates(form, placement, self._intercept or bool(stand_in))
            if stand_in:
                variables = variables.with_intercept_in(np.add(stand_in, 1))
            n_rows = self._training.effective_rows
            self._problems[stand_in] = Solutions(
                Problem(self._factor, self._noise, variables, n_rows)
            )
        return self._problems[stand_in]

    def solve(
        self, penalty: Penalty, *, start: Alpha | None = None, scale: float | None = None
    ) -> Estimates:
        """The estimates under a penalty.

        Args:
            start: An earlier `alpha` to descend from, in place of a search of the whole range.
            scale: The variance of the noise, if it is known.
        """
        if penalty.is_lasso:
            return self._by_lasso(penalty, scale)
        training, sums = self._training, self._state.sums
        first = None if start is None else penalty.strengths_of(start)
        centred = centring(training, penalty, self._means, intercept=self._intercept)
        details: Details
        if isinstance(sums, SparseSums) and sparse.can_solve(penalty):
            with linalg.blas_threads(32, 1):
                details = found = sparse.solve(
                    training, sums, penalty, centred, self._intercept, first, scale
                )
            working, user, rss, strengths = found[:4]
            user, spans_constant = centred(user), self._spans_constant(None)
        else:
            with threads_for(training.form.size, len(self._shift)):
                solution = self._solutions_for(penalty).under(penalty, first, scale)
                working, user = solution.coefficients()
                rss, spans_constant = solution.residual_squares, self._spans_constant(solution)
            details, strengths = DenseDetails(solution, training, centred), solution.strengths
            user = centred(user) if np.isfinite(user).all() else user
            working[0] += self._shift
            user[0] += self._shift
        if not (np.isfinite(working).all() and np.isfinite(user).all()):
            raise ValueError(
                "The coefficients overflow float64. Rescale the inputs or the targets."
            )
        is_chosen = isinstance(penalty.strengths, str)
        estimates = Estimates(
            working=working,
            user=user,
            rss=rss,
            alpha=penalty.as_alpha(strengths if is_chosen else np.array(penalty.strengths)),
            open_labels=open_labels(training.form.blocks, self._means),
            is_smooth=penalty.is_smooth,
            details=details,
            **self._of_rows(spans_constant),
        )
        return estimates if penalty.is_quadratic else self._within(penalty.inequalities, estimates)

    def _within(self, inequalities: Any, free: Estimates) -> Estimates:
        """The fit under inequalities. It keeps the strengths and the posterior of the free fit."""
        with threads_for(*free.working.shape):
            working, user = constrained(
                free.working,
                free.user,
                free.roots,
                inequalities,
                self._conversion,
                self._training.columns.weight,
            )
            rss = self._factor.residual_squares(working - np.eye(len(working), 1) * self._shift)
        return replace(free.with_posterior(free.roots), working=working, user=user, rss=rss)

    @functools.cached_property
    def _conversion(self) -> Matrix:
        return conversion_matrix(list(self._training.form.conversions(self._training.scaling)))

    @functools.cached_property
    def lasso(self) -> Lasso:
        n_rows = self._training.effective_rows
        shift = self._shift if self._intercept else None
        return Lasso(self._factor, self._conversion, self._noise, n_rows, shift)

    def _by_lasso(self, penalty: Penalty, scale: float | None) -> Estimates:
        strengths, blocks = penalty.strengths, self._training.form.blocks
        with threads_for(self._training.form.size, len(self._shift)):
            if isinstance(strengths, str):
                fit = self.lasso.chosen(strengths, scale)
                strengths = fit.alphas[None]
            else:
                [fit] = self.lasso.at(strengths)
        no_evidence, posterior = np.full(len(fit.rss), np.nan), fit.posterior(self._intercept)
        spans_constant = self._intercept or next(partitions(blocks), None) is not None
        return Estimates(
            working=fit.working,
            user=fit.user,
            rss=fit.rss,
            alpha=penalty.as_alpha(strengths),
            open_labels=[],
            is_smooth=False,
            is_lasso=True,
            details=LassoDetails(self._solutions_for(penalty).problem, no_evidence, posterior),
            **self._of_rows(spans_constant),
        )

    def _of_rows(self, spans_constant: bool) -> dict[str, Any]:
        """The fields of `Estimates` that do not depend on the penalty."""
        return {
            "total_squares": self._total_squares(about_mean=spans_constant),
            "has_intercept": self._intercept,
            "spans_constant": spans_constant,
            "function_means": self._means,
        }

    def adopting(
        self,
        like: Estimates,
        penalty: Penalty,
        working: np.ndarray,
        user: np.ndarray,
        rss: np.ndarray,
    ) -> Estimates:
        """What `solve` gives at given strengths, from coefficients that were found elsewhere.

        `like` is a fit of other rows with the same options. The coefficients include any shift.
        """
        training, intercept = self._training, self._intercept
        return replace(
            like,
            working=working,
            user=centring(training, penalty, self._means, intercept=intercept)(user),
            rss=rss,
            total_squares=self._total_squares(about_mean=True),
            alpha=penalty.as_alpha(np.array(penalty.strengths)),
            function_means=self._means,
            open_labels=open_labels(training.form.blocks, self._means),
            details=Deferred(functools.partial(self.solve, penalty)),
        )

    def _total_squares(self, *, about_mean: bool) -> np.ndarray:
        sums, constant = self._state.sums, np.eye(self._training.form.size, 1)
        level = sums.target_means if about_mean else -self._training.scaling.target_shift
        return np.maximum(sums.residual_squares(constant * level), 0.0)

    def _spans_constant(self, solution: Solution | None) -> bool:
        blocks = self._training.form.blocks
        if self._intercept or next(partitions(blocks), None) is not None:
            return True
        if solution is None:  # The fit is sparse, so only the constant itself is looked for.
            return any(not own.exponents.any(axis=1).all() for own in blocks[0].terms[1:])
        factor = self._factor
        constant = factor.upper[:, factor.order == 0]
        return solution.mixed.spans(solution.problem, constant / linalg.column_norms(constant))


def centring(
    training: Training, penalty: Penalty, totals: np.ndarray, *, intercept: bool
) -> Callable[[np.ndarray], np.ndarray]:
    """The map on θ that makes flexible terms average zero, where the penalty lets them."""
    if not penalty.is_active.any():
        return lambda user: user
    is_free = None if penalty.is_smooth else penalty.is_free
    terms, blocks = training.basis.terms, training.form.blocks
    return Centring(terms, blocks, totals, intercept=intercept, is_free=is_free)


def require_memory(size: int, n_matrices: int = _N_MATRICES) -> None:
    """Refuse a dense fit of so many working functions, if memory cannot hold its matrices."""
    needed = 8 * n_matrices * size**2
    if needed > _SURE_BYTES and needed > (room := available_bytes()):
        raise ValueError(
            f"A fit of {size - 1:,} functions needs {needed / 1e9:.1f} GB of memory, and "
            f"{room / 1e9:.1f} GB is free. Use fewer functions, or local ones such as splines."
        )


def no_rows(n_dropped: int) -> ValueError:
    dropped = f"all {n_dropped:,} had missing values and were dropped"
    cause = dropped if n_dropped else "none were given, or all have weight 0"
    return ValueError(f"There are no rows to fit: {cause}.")


@functools.lru_cache(maxsize=4)
def _coordinates(form: WorkingForm, placement: Placement, intercept: bool) -> Coordinates:
    """They are cached, since scalings are coarse: like data and its folds often share one."""
    return coordinates(form.conversions(Scaling.placed(placement)), intercept=intercept)


def coordinates_of(training: Training, intercept: bool) -> Coordinates:
    return _coordinates(training.form, training.scaling.placement, intercept)


def penalty_for(basis: Basis, alpha: Any, penalty: Any) -> Penalty:
    """What `alpha` and `penalty` mean for a resolved basis."""
    is_kernel = isinstance(penalty, str) and penalty == "kernel"
    if is_kernel and not any(isinstance(family, RadialFamily) for family in basis.families()):
        raise ValueError(
            f'penalty="kernel" is for radial functions, and {basis!r} has no Gaussian or Radial. '
            f'Write penalty="smooth" for each term\'s own penalty.'
        )
    if kind_of(alpha, penalty) == "matrix":
        require_dense(basis.n_functions + 1)
    smooth = list(flexible_terms(basis).values()) if kind_of(alpha, penalty) == "smooth" else []
    terms = interpret(alpha, penalty, basis.n_functions, smooth)
    inequalities = shape_inequalities(basis)
    if terms.is_lasso and inequalities is not None:
        raise ValueError('A lasso cannot keep a shape. Leave out shape= or penalty="lasso".')
    return terms._replace(inequalities=inequalities)
