"""Choosing each target's strengths, and solving at them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.solve.mixed import MixedModel
from fastbasis.solve.problem import Problem
from fastbasis.solve.strengths.criteria import SEARCH_LIMIT, Criterion
from fastbasis.solve.strengths.gaps import WEAK, least_logs
from fastbasis.solve.strengths.ray import REACH, Ray, ray_through
from fastbasis.solve.strengths.score import Score
from fastbasis.solve.strengths.search import descend, minimise
from fastbasis.solve.system import Solved, System

STIFFEST = 15.0
"""The search ends this far above the log strength at which a penalty matches its largest column."""

_LARGEST_LOG = 690  # Its exponential is still a finite float.
_SOFTEST_START = 16  # The search starts at most this far below where the largest column is matched.
_SOFTEST_RIDGE = 55  # Ridge on powers may go this far below where the smallest column is matched.
_TELLING_GAIN = 16.0  # A target needs to bend if that lowers its score by this much.
_ALWAYS_APART = 4  # So many targets each have a search and a factor of their own, at any size.
_MOST_APART = 64
_MOST_VALUES_APART = 2e7  # In all their factors.


class Spectral(NamedTuple):
    """The fits of targets on one ray. Target k has H⁻¹ = root·diag(variances[:, k])·rootᵀ."""

    solution: np.ndarray
    root: np.ndarray
    variances: np.ndarray
    log_determinant: np.ndarray


Fits = list[tuple[np.ndarray, Solved | Spectral]]
"""Groups of targets, each with its fit."""


def chosen_fits(
    problem: Problem, mixed: MixedModel, score: Score, start: np.ndarray | None, gaps: np.ndarray
) -> tuple[np.ndarray, Fits]:
    """The strengths, with a column for each target, and the fits at them.

    Args:
        start: Strengths to descend from, in place of a search of the whole range.
        gaps: What `gap_factors` gives.
    """
    system, (balance, low, high) = mixed.system, _ranges(mixed)
    n_targets, floor = len(system.equations.leftover), rss_floor(mixed)
    is_moot = score.n_rows <= score.n_unpenalised + 1 or not system.size  # All strengths fit alike.

    def search(targets: np.ndarray) -> np.ndarray:
        if is_moot:
            return np.exp(balance)
        own = system.for_targets(targets)
        criterion = Criterion(own, score, mixed.variables.spectrum, floor[targets])
        least = low
        if gaps.any():
            weak = own.solve(np.exp(balance - WEAK), SEARCH_LIMIT).solution
            shares = own.equations.residual_squares(weak) / (problem.about_mean[targets] + 1e-300)
            mean_weight = problem.total_weight / problem.n_rows
            least = least_logs(gaps, shares.min(), mean_weight).clip(low, high - 1)
        if start is None:
            terms = mixed.variables.strengths_by_term()
            return np.exp(minimise(criterion, np.maximum(balance, least), least, high, terms).logs)
        logs = np.log(start[:, targets % start.shape[1]]).mean(axis=1).clip(least, high)
        return np.exp(descend(criterion, criterion(logs), least, high).logs)

    if _are_apart(system, len(balance)):
        strengths = np.column_stack([search(target) for target in np.arange(n_targets)[:, None]])
        return strengths, fits_at(system, strengths)
    base = np.exp(balance)
    if is_moot:
        return np.tile(base[:, None], n_targets), fits_at(system, base[:, None])
    if len(base) > 1:
        base = search(_most_telling(system, score, base, floor))
    base = np.exp(np.log(base) + (balance - np.log(base)).max())  # The ray reaches both ways.
    solved = system.solve(base)
    ray, directions = ray_through(system, base, solved, floor)
    shifts = ray.best_shifts(score, (low - np.log(base)).max(), (high - np.log(base)).max())
    strengths = np.outer(base, np.exp(shifts))
    fit = _along(system, ray, directions, solved, strengths, shifts)
    return strengths, [(np.arange(n_targets), fit)]


def fits_at(system: System, strengths: np.ndarray) -> Fits:
    """The fits at given strengths, which have one column or one for each target."""
    targets = np.arange(len(system.equations.leftover))
    if (strengths == strengths[:, :1]).all():
        return [(targets, system.solve(strengths[:, 0]))]
    logs = np.log(strengths)
    middle = (logs.min(axis=1) + logs.max(axis=1)) / 2
    shifts = logs[0] - middle[0]
    is_on_ray = abs(logs - middle[:, None] - shifts).max() < 1e-9 and shifts.max() < REACH + 1
    if is_on_ray and system.size and not _are_apart(system, len(logs)):
        solved = system.solve(np.exp(middle))
        ray, directions = ray_through(system, np.exp(middle), solved, np.zeros(len(targets)))
        return [(targets, _along(system, ray, directions, solved, strengths, shifts))]
    return [(own, system.for_targets(own).solve(strengths[:, own[0]])) for own in _alike(strengths)]


def _alike(strengths: np.ndarray) -> Iterator[np.ndarray]:
    _, groups = np.unique(strengths, axis=1, return_inverse=True)
    return (np.flatnonzero(groups == group) for group in range(groups.max() + 1))


def _are_apart(system: System, n_strengths: int) -> bool:
    """Whether each target has a search and a factor of its own. Otherwise they share a ray."""
    n_targets = len(system.equations.leftover)
    is_affordable = n_targets <= _MOST_APART and n_targets * system.size**2 <= _MOST_VALUES_APART
    return n_targets <= _ALWAYS_APART or (n_strengths > 1 and is_affordable)


def _most_telling(system: System, score: Score, base: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """The targets that set the ratios between the strengths: some of those that need to bend."""
    ray, _ = ray_through(system, base, system.solve(base), floor)
    values = ray.values(score, np.linspace(-REACH, REACH, 26))
    gains = values[-1] - values.min(axis=0)
    telling = np.flatnonzero(gains >= min(_TELLING_GAIN, gains.max()))
    return telling[:: -(-len(telling) // _MOST_APART)]


def _along(
    system: System,
    ray: Ray,
    directions: np.ndarray,
    solved: Solved,
    strengths: np.ndarray,
    shifts: np.ndarray,
) -> Spectral:
    variances, solution = ray.variances(shifts).T, np.zeros_like(solved.solution)
    for _ in range(2):  # The second round refines the first.
        pulls = linalg.product(directions.T, system.slope(strengths, solution))
        solution += linalg.product(directions, variances * pulls)
    log_determinant = solved.log_determinant - np.log(variances).sum(axis=0)
    return Spectral(solution, directions, variances, log_determinant)


def rss_floor(mixed: MixedModel) -> np.ndarray:
    """What rounding leaves of each target's sum of squares, if it is met exactly."""
    equations = mixed.system.equations
    parts = (linalg.column_norms(rhs) ** 2 for rhs in (equations.rhs, mixed.fixed.rhs))
    return 1e-30 * (equations.leftover + sum(parts)) + 1e-300


def _ranges(mixed: MixedModel) -> np.ndarray:
    """For each penalty: a log strength at which it matches the data, and the bounds of the search.

    Below the lower bound the penalty would not hold the rounding in the data. Ridge on powers spans
    too many sizes for that, and relies on the data's rank instead.
    """
    stiffness, norms = mixed.system.stiffness, linalg.column_norms(mixed.system.equations.data)
    stiffnesses = np.sqrt(stiffness.diagonals)
    for index, root in stiffness.roots.items():
        is_dense = isinstance(root, np.ndarray)
        own = linalg.column_norms(root) if is_dense else np.sqrt((root * root).sum(axis=0))
        stiffnesses[:, index] = np.hypot(stiffnesses[:, index], own)
    ranges = []
    for own in stiffnesses.T:
        is_live = (own > 0) & (norms > mixed.noise)
        sizes = norms if is_live.any() else 1e13 * mixed.noise
        is_live = is_live if is_live.any() else (own > 0) & (sizes > 0)
        ratios = np.sort(2 * (np.log(sizes[is_live]) - np.log(own[is_live])))
        least, middle, most = ratios[[0, len(ratios) // 2, -1]] if len(ratios) else np.zeros(3)
        if (stiffness.is_graded and not mixed.variables.is_smooth) or not len(ratios):
            ranges.append([middle, least - _SOFTEST_RIDGE, most + STIFFEST])
            continue
        low = 2 * np.log((10 * mixed.noise[own > 0] / own[own > 0]).max())
        ranges.append([max(middle, most - _SOFTEST_START, low), low, max(most, low) + STIFFEST])
    return np.clip(ranges, -_LARGEST_LOG, _LARGEST_LOG).T
