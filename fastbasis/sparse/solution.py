"""A sparse state solved under a penalty, at given strengths or at chosen ones."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastbasis.design.centring import Centring
from fastbasis.design.roughness import flexible_terms
from fastbasis.design.training import Training
from fastbasis.gram.sparse_sums import SparseSums
from fastbasis.solve.penalties import Penalty, check_targets
from fastbasis.solve.strengths.gaps import WEAK, gap_factors, least_logs
from fastbasis.solve.strengths.score import Score
from fastbasis.sparse.coarsening import coarsened
from fastbasis.sparse.covariance import Covariance
from fastbasis.sparse.criteria import Criterion
from fastbasis.sparse.evidence import Evidence
from fastbasis.sparse.null import Gauge
from fastbasis.sparse.posterior import SparsePosterior
from fastbasis.sparse.problem import MOST_VALUES, Problem
from fastbasis.sparse.strengths import best_fit
from fastbasis.sparse.system import Fit

# A surface's slope (power 1) and size (power 0) start this far below their balance.
_SOFTENING: dict[int | None, float] = {1: 1e-2, 0: 1e-5}
_STIFFER_START = 30  # After a smooth coarse fit, the search also tries this many times that start.
_SMOOTH = 10  # A coarse fit is smooth if a surface's strength is this many times its balance.


class SparseSolution(NamedTuple):
    """A sparse fit, which is also the `Details` of its estimates. Any shift is included."""

    working: np.ndarray
    user: np.ndarray
    residual_squares: np.ndarray
    strengths: np.ndarray
    least_pivot: float  # As in `Fit`, or 0 if the rank is in doubt.
    posterior: SparsePosterior
    known_rank: tuple[int, float] | None
    evidence: Callable[[], np.ndarray]

    @property
    def rank(self) -> int:
        return (self.known_rank or self.posterior.parts[0].data_rank)[0]

    @property
    def condition(self) -> float:
        return (self.known_rank or self.posterior.parts[0].data_rank)[1]

    @property
    def log_evidence(self) -> np.ndarray:
        return self.evidence()


def can_solve(penalty: Penalty) -> bool:
    """A penalty matrix may couple any functions, and the lasso and shapes need dense roots."""
    is_sparse = penalty.is_smooth or all(term.axes[0].root is None for term in penalty.terms)
    return is_sparse and penalty.is_quadratic


def solve(
    training: Training,
    sums: SparseSums,
    penalty: Penalty,
    centred: Callable[[np.ndarray], np.ndarray],
    intercept: bool,
    start: np.ndarray | None,
    scale: float | None,
) -> SparseSolution:
    """The arguments mean what they do in `Solver.solve`. `centred` will be applied to θ."""
    guess = None
    if isinstance(penalty.strengths, str) and start is None:
        guess = _coarse_strengths(training, sums, penalty, intercept, scale)
    problem = Problem(training, sums, penalty, intercept=intercept)
    centring, evidence = _as_gauge(centred, problem), Evidence(training, scale)
    shift = training.scaling.target_shift * problem.has_constant
    variables, rss = np.empty((problem.system.layout.size, len(shift))), np.empty(len(shift))
    parts, strengths, least_pivot = [], [], 1.0
    for fit in _fits(problem, penalty, training.effective_rows, start, guess, scale, centring):
        if len(fit.strengths) and not fit.has("inverse"):
            fit.refine()
        parts.append(Covariance.of(fit, problem.gauge, centring))
        solution = fit.solution
        solution[0] += shift[fit.targets]
        solution = problem.least_norm(solution)
        variables[:, fit.targets], rss[fit.targets] = solution, fit.rss
        strengths.append(fit.strengths)
        least_pivot = min(least_pivot, fit.least_pivot)
        evidence.add(problem, fit)
    problem.system.release()
    user, null = problem.to_user @ variables, centring(problem.probes)
    user[0] *= intercept
    null[abs(null) < 1e-8 * abs(null - problem.probes).max(initial=0)] = 0.0
    posterior = SparsePosterior(parts, problem.to_working, problem.to_user, problem.owners, null)
    rank = None if len(strengths[0]) else (problem.n_solved, least_pivot**-0.5)
    working, chosen = problem.to_working @ variables, np.column_stack(strengths)
    least_pivot = 0.0 if problem.has_doubtful_rank else least_pivot
    return SparseSolution(working, user, rss, chosen, least_pivot, posterior, rank, evidence)


class _Guess(NamedTuple):
    strengths: np.ndarray  # A column for each target.
    is_smooth: bool  # Then the coarse grid may have missed finer detail altogether.


def _fits(
    problem: Problem,
    penalty: Penalty,
    n_rows: float,
    start: np.ndarray | None,
    guess: _Guess | None,
    scale: float | None,
    centring: Gauge,
) -> Iterator[Fit]:
    """Give one fit for all the targets if they share their strengths, or else one for each."""
    system, method = problem.system, penalty.strengths
    n_targets, plain = len(system.sums.totals), system.balance
    if not isinstance(method, str):
        start = method[penalty.is_active]
        check_targets(start, n_targets)
        if (start == start[:, :1]).all():
            yield problem.first_fit(start[:, 0], slice(None))
            return
    is_local = start is not None or guess is not None
    start = start if start is not None else guess.strengths if guess else plain[:, None]
    for target in range(n_targets):
        build = functools.partial(Fit, system) if target else problem.first_fit
        fit = build(start[:, target % start.shape[1]], slice(target, target + 1))
        system.watched = problem.gauge.then(centring).amounts
        if isinstance(method, str):
            n_held = sum(len(values) for _, values in problem.prior.spectra(fit.strengths))
            score = Score(method, n_rows, problem.n_solved - n_held, scale)
            others = [
                plain * _softening(penalty) * own
                for own in (1, _STIFFER_START)
                if guess and guess.is_smooth
            ]
            if n_held and n_rows > score.n_unpenalised:  # Otherwise any strength fits as well.
                floors = _floors(problem, penalty, fit, n_rows)
                criterion = Criterion(fit, score, problem.prior.spectra)
                fit = best_fit(criterion, others, floors, is_local=is_local)
        yield fit


def _floors(problem: Problem, penalty: Penalty, first: Fit, n_rows: float) -> np.ndarray:
    """The least log strengths. Sums about a reference keep those that they start from."""
    system, sums, targets = problem.system, problem.system.sums, first.targets
    squares = np.zeros(penalty.size + 1)
    squares[problem.owners] = system.usage[: len(problem.owners)]
    gaps = gap_factors(penalty, squares[1:])
    if not gaps.any() or sums.reference is not None:
        return np.where(gaps > 0, np.log(first.strengths), -np.inf)
    weight = system.usage[0]
    about_mean = sums.totals[targets] - sums.moments[0, targets] ** 2 / weight
    weak = Fit(system, system.balance * np.exp(-WEAK), targets)
    return least_logs(gaps, min((weak.rss / (about_mean + 1e-300)).item(), 1), weight / n_rows)


def _powers(penalty: Penalty) -> list[int | None]:
    """For each strength, the power of its lattice, if it has one."""
    return list({m.label: m.power for term in penalty.terms for m in term.margins}.values())


def _softening(penalty: Penalty) -> np.ndarray:
    return np.array([_SOFTENING.get(power, 1.0) for power in _powers(penalty)])[penalty.is_active]


def _coarse_strengths(
    training: Training, sums: SparseSums, penalty: Penalty, intercept: bool, scale: float | None
) -> _Guess | None:
    if not penalty.is_smooth or (coarse := coarsened(training, sums)) is None:
        return None
    basis = coarse[0].basis
    penalty = penalty._replace(terms=list(flexible_terms(basis).values()), size=basis.n_functions)
    guess = _coarse_strengths(*coarse, penalty, intercept, scale)
    problem = Problem(*coarse, penalty, intercept=intercept)
    centring = Gauge.none(problem.system.layout.size)
    fits = _fits(problem, penalty, training.effective_rows, None, guess, scale, centring)
    strengths = np.column_stack([fit.strengths for fit in fits])
    problem.system.release()
    is_surface = [power is not None for power in _powers(penalty)]
    stiffness = (strengths / problem.system.balance[:, None])[is_surface].max()
    return _Guess(strengths, is_smooth=stiffness > _SMOOTH)


def _as_gauge(centred: Callable[[np.ndarray], np.ndarray], problem: Problem) -> Gauge:
    """The map that centres θ, as one on the variables."""
    n_places, size = problem.to_user.shape
    gauge = Gauge.none(size)
    for source, weights, receiver in centred.transfers if isinstance(centred, Centring) else ():
        if (count := source.shape[1]) * size <= MOST_VALUES:
            directions, amounts = np.zeros((2, n_places, count))
            directions[source, np.arange(count)] = 1.0
            directions[receiver, np.arange(count)] = -1.0
            amounts[source, np.arange(count)] = weights[:, None]
            gauge = gauge.then(Gauge(problem.from_user(directions), problem.to_user.T @ amounts))
    return gauge
