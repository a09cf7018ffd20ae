"""Newton's method for a family of noise: weighted least squares, again and again.

Strengths that are to be chosen are chosen anew for each step's least-squares problem, until they
settle. The *size* of a step is ‖√w·Φ·step‖² in the working weights. Over the scale, that is the
square of its length in standard errors.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.dataset import Dataset
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates, Solver, no_rows, penalty_for
from fastbasis.fitting.noisy.sweep import Assessment, Position, Sweep, Totals
from fastbasis.fitting.settings import Settings
from fastbasis.gram.state import State
from fastbasis.noise import Likelihood, shape_steps

MOST_PASSES = 300
_MOST_CHOICES = 30  # Strengths that still cycle after so many steps are fixed where they are.
_ROUGH = 30.0  # In squared standard errors. The next step would be far shorter.
_DRIFT = 0.01  # A predictor that keeps changing by this share is on its way to infinity.
_SPENT = 1e-8  # That is certain once steps are this small.
_QUICK = 20  # Near a finite solution, a step's size falls by more than this factor.
_MOST_SHORTFALL = 0.75  # A step that loses more of the gain that it promised has overshot.
_RARE = 1e-5  # A mean count, or share of successes.


class Tolerance(NamedTuple):
    """Squared lengths of a step, in standard errors."""

    done: float
    near: float  # The next step should then be the last.
    settled: float  # The strengths are then fixed.
    remainder: float = 0.0  # A step is also the last if it can leave only this much to do.


EXACT = Tolerance(1e-12, 1e-6, 1e-3)
CLOSE = Tolerance(1e-2, 10.0, 1.0, 1e-3)
"""This serves many rows under chosen strengths, where one more pass would change little."""


class Step(NamedTuple):
    """A least-squares problem and its solution. Another fit can start from one."""

    family: Likelihood
    state: State
    estimates: Estimates
    scale: float

    @property
    def dof(self) -> float:
        return float(self.estimates.posterior.dof_shares.sum())

    @property
    def position(self) -> Position:
        return Position(self.state.training, self.estimates.working[:, 0])


class Outcome(NamedTuple):
    last: Step
    counts: Totals
    totals: Totals  # At the solution.
    drift: np.ndarray | None = None  # Under separation, the last change in the user's coefficients.
    is_converged: bool = True


class Newton:
    """Iterates on one basis. `step` is the latest, and `counts` describes the rows."""

    def __init__(
        self,
        data: Dataset,
        empty: State,
        settings: Settings,
        family: Likelihood,
        start: Step | None,
        n_usable: int | None = None,
    ) -> None:
        """It takes the first step, from each row's own target or from another fit."""
        self._data, self._empty, self._settings = data, empty, settings
        basis = empty.training.basis
        self._penalty = penalty_for(basis, settings.alpha, settings.penalty)
        self.is_choosing = isinstance(self._penalty.strengths, str)
        self._n_choices, self._has_searched = 0, False
        self._functions: tuple[Training, np.ndarray] | None = None
        self._shape_size, self._fraction = np.inf, 1.0
        self.size = self._earlier_size = np.inf
        sweep = Sweep(family, empty, is_leashed=True)
        if start:
            self.step, self._position = start, start.position
            sweep = self._sweep(None)._replace(is_leashed=True)
        sweep = sweep._replace(is_clean=n_usable is not None and n_usable == data.source.n_rows)
        state, self.counts = sweep.over(data)
        n_rows, weight = self.counts.n_rows, self.counts.weight
        if not n_rows:
            raise no_rows(self.counts.n_dropped)
        self._mean = self.counts.targets / weight
        self._bounds = family.shape_bounds(self._mean, self.counts.squares / n_rows)
        # A known scale counts weights as rows, but their unit should not decide when to stop.
        self._unit = weight / n_rows if family.is_count else 1.0
        if family.is_count and 0 < self._mean < _RARE:  # Such rows tell far less than they weigh.
            self._unit *= self._mean / _RARE
        if start:
            self._take(state, self.counts, is_near=True)
        else:
            estimates = Solver(state, intercept=settings.intercept).solve(self._penalty)
            guess = shape_steps.within(family.started(estimates.rss[0] / n_rows), self._bounds)
            self.step = Step(guess, state, estimates, 1.0)
            self._position = self.step.position

    def _sweep(self, counts: Totals | None) -> Sweep:
        family, training = self.step.family, self._position.training
        leverage = self.step.dof / self.step.state.training.n_rows if family.shapes else 0.0
        # Flexible terms are to average zero under the given weights, not the working ones.
        is_wanted = self._functions is None and bool(self._penalty.is_active.any())
        is_wanted = is_wanted and training.basis == self._empty.training.basis
        return Sweep(
            family, self._empty, self._position, counts, leverage, sums_functions=is_wanted
        )

    def _take(self, state: State, totals: Totals, *, is_near: bool) -> None:
        """Solve a pass's problem, and move to its solution."""
        family, earlier, before = self.step.family, self.step, self._position
        if np.ndim(totals.functions):
            self._functions = before.training, totals.functions
        scale = 1.0 if family.is_count else family.scale(totals.moments, totals.n_rows, earlier.dof)
        scale = scale if scale > 1e-300 else 1e-300  # An exact fit leaves 0, or NaN.
        estimates = self._solved(state, scale, is_near)
        after, self._shape_size = family, 0.0
        if family.shapes:
            after, self._shape_size = shape_steps.improved(
                family, totals.shape_slopes, self._bounds
            )
        self.step = Step(after, state, estimates, scale)
        self._position, self._fraction = self.step.position, 1.0
        self._earlier_size, self.size, self._drift = self.size, np.inf, None
        if before.training.basis == state.training.basis:
            step = self._position.coef - _moved(before.coef, before.training, state.training)
            self._position = self._position._replace(step=step, family=family)
            self._drift, self.size = estimates.user - earlier.estimates.user, _size(state, step)

    def _solved(self, state: State, scale: float, is_near: bool) -> Estimates:
        """The strengths' whole range is searched once near the end. Otherwise they only descend."""
        totals = None
        if self._functions:
            training, own = self._functions
            totals = _moved(own, state.training, training, transposed=True)
        # While the shapes leap, so do the strengths, and they may come to rest on a plateau.
        is_leaping = self._shape_size > _ROUGH * self._unit and not self.step.family.is_count
        searches = is_leaping or (is_near and not self._has_searched)
        self._has_searched |= is_near
        self._n_choices += not is_leaping
        start = self.step.estimates.alpha if self.is_choosing and not searches else None
        solver = Solver(state, intercept=self._settings.intercept, totals=totals)
        return solver.solve(self._penalty, start=start, scale=self._settings.scale or scale)

    def _fix_strengths(self) -> None:
        strengths = self._penalty.strengths_of(self.step.estimates.alpha)
        self._penalty, self.is_choosing = self._penalty._replace(strengths=strengths), False

    def advance(self, *, is_expected: bool = False) -> Totals | None:
        """Make a pass and take the next step, or shorten the last step if it overshot."""
        is_leashed = self._position.step is None
        sweep = self._sweep(self.counts)._replace(is_expected=is_expected, is_leashed=is_leashed)
        state, totals = sweep.over(self._data)
        # The step was to gain at least this. The penalty needs no part in the test, as it is
        # the same in the quadratic model as in the true objective.
        promised = self._fraction * (2 - self._fraction) * self.size + 1e-9 * self._unit
        coef, step = self._position.coef, self._position.step
        if step is None or totals.excess <= _MOST_SHORTFALL * promised:
            self._take(state, totals, is_near=self.length < _ROUGH)
            return totals
        # A deviance grows at most exponentially, so its logarithm tells how far the step overshot.
        share = 1 / max(2.0, math.log(min(1e100, totals.excess / promised)) / 2)
        self._position = self._position._replace(coef=coef - (1 - share) * step, step=share * step)
        self._fraction *= share
        return None

    @property
    def length(self) -> float:
        """The square of the last step's length in standard errors, with that of the shapes."""
        state, scale = self.step.state, self.step.scale
        # A step that no longer shrinks, and is tiny beside the predictors, is only rounding.
        noise = 1e-16 if self.size >= self._earlier_size else 1e-26
        if self.size <= noise * _size(state, self._position.coef):
            return 0.0
        return (self.size / scale + self._shape_size) / self._unit

    @property
    def change(self) -> float:
        """The mean square of the predictors' last moves."""
        return self.size / self.step.state.training.columns.weight

    def approach(self, most_passes: int) -> bool:
        """Iterate until the fit is near enough to start another from. False if it never is."""
        return any(self.advance() and self.length < _ROUGH for _ in range(most_passes))

    def converge(self, tolerance: Tolerance, *, is_observed: bool) -> Outcome:
        """Iterate to the end. The last weights are the information, unless `is_observed`."""
        family, is_expected = self.step.family, False
        wants_expected = not (is_observed or family.is_canonical)
        for _ in range(MOST_PASSES):
            length = self.length
            is_settled = length <= tolerance.settled and self._has_searched
            if self.is_choosing and (is_settled or self._n_choices >= _MOST_CHOICES):
                self._fix_strengths()
            is_expected = wants_expected and not is_expected and length <= tolerance.near
            if not (totals := self.advance(is_expected=is_expected)):
                continue
            length, is_slow = self.length, self.size > self._earlier_size / _QUICK
            if family.is_count and totals.largest_change > _DRIFT and is_slow:
                if self.size > _SPENT * self._unit:
                    continue
                if (totals := self._assessed()).largest_change > _DRIFT:
                    return Outcome(self.step, self.counts, totals, self._drift, is_converged=False)
            # Where the curvature is exact, the next step would be about length × change.
            remainder = length * self.change if family.is_canonical else np.inf
            is_done = length <= tolerance.done and is_expected == wants_expected
            if is_done or (remainder < tolerance.remainder and self.change < 1e-4):
                totals = self._assessed()
                if totals.longest_move <= family.safe_step or totals.largest_change <= _DRIFT:
                    return Outcome(self.step, self.counts, totals)
        self._position = self.step.position
        return Outcome(self.step, self.counts, self._assessed(), is_converged=False)

    def _assessed(self) -> Totals:
        known = Assessment(self.step.scale, self._mean)
        return self._sweep(self.counts)._replace(assessment=known).over(self._data)[1]


def _size(state: State, coef: np.ndarray) -> float:
    return abs(float(np.einsum("i,ij->", coef, state.sums.times(coef[:, None]))))


def _moved(
    values: np.ndarray, old: Training, new: Training, *, transposed: bool = False
) -> np.ndarray:
    """Coefficients in another scaling of one basis. `transposed` takes sums the opposite way."""
    values = values.copy()
    if not new.scaling.has_inputs_of(old.scaling):
        for columns, change in new.form.changes(new.scaling, old.scaling):
            values[columns] = linalg.product(change.T if transposed else change, values[columns])
    return values
