"""Choosing strengths where one evaluation may take seconds."""

from __future__ import annotations

import numpy as np

from fastbasis.solve.strengths.search import FLAT, descend, minimise
from fastbasis.sparse.criteria import CHEAP_FLOPS, Criterion, Point
from fastbasis.sparse.system import Fit

_STIFFEST = 28.0  # So far above its balance, a penalty leaves the data about four digits.
_SOFTEST = 23.0
_LEAST_GAIN = 3e-4  # For each dof, which is 2.5% of a standard error. The largest fits allow 5%.
_MINOR = 0.05  # A strength that holds less than this share of its term's dof is in a flat tail.
_LONGEST_STEP, _LONGEST_IN_TAIL = 1.5, 4.0
_DEAR_FLOPS = 5e10  # Such a fit starts from coarser grids, which have settled its minor strengths.
# A strength is soft if it gives less than the first share of every mode's penalty. A leap takes it
# to the second.
_OUTWEIGHED, _FELT = 0.03, 0.3
_SHORTEST_LEAP = 10  # As a factor of the strength.
_MOST_STEPS = 60


def best_fit(
    criterion: Criterion, others: list[np.ndarray], floors: np.ndarray, *, is_local: bool
) -> Fit:
    """The fit at the best strengths, from the criterion's first or else the best of some others.

    No log strength goes below its floor. Unless `is_local` keeps it to its valley, a cheap problem
    then gets the dense solver's search.
    """
    low, high = _bounds(criterion)
    low = floors.clip(low, high - 1)
    starts = [criterion.first.logs, *map(np.log, others)]
    point = min((criterion(logs.clip(low, high)) for logs in starts), key=lambda own: own.value)
    is_cheap = criterion.system.plan.flops < CHEAP_FLOPS
    if criterion.score.is_likelihood:
        point = _descended(criterion, point, low, high)
    if is_cheap and not is_local:
        point = criterion(minimise(criterion, point.logs, low, high, criterion.terms).logs)
    elif not criterion.score.is_likelihood:
        flat = np.maximum(FLAT, 10 * _LEAST_GAIN * point.freedom)
        point = criterion(descend(criterion, point, low, high, flat).logs)
    vars(criterion).clear()  # Its points refer back to it, which would keep their memory in use.
    return point.fit


def _bounds(criterion: Criterion) -> tuple[np.ndarray, np.ndarray]:
    """The softest strengths are those at which even the smoothest mode all but goes free."""
    balance = criterion.system.balance
    low, high = np.log(balance) - _SOFTEST, np.log(balance) + _STIFFEST
    for positions, values in criterion.spectra(balance):
        least = np.min(values, axis=0, where=values > 0, initial=np.inf)
        low[positions] -= np.log(least / least.min())
    return low, high


def _descended(criterion: Criterion, point: Point, low: np.ndarray, high: np.ndarray) -> Point:
    """Newton's method, until no term has a gain to make that its fit would show."""
    may_leap, step, promised = np.ones(len(low), bool), np.zeros(len(low)), 0.0
    is_dear = criterion.system.plan.flops > _DEAR_FLOPS
    for _ in range(_MOST_STEPS):
        gradient, freedom = point.gradient, point.freedom
        dofs, slopes = (_by_term(criterion, own) for own in (freedom, gradient))
        # A minor strength may decide the fit in wide gaps, so it is held to its own dof.
        worth = _LEAST_GAIN * (5 * dofs if is_dear else freedom)
        worth += np.minimum(_LEAST_GAIN * dofs, 0.1)
        worth, wanted = np.maximum(worth, FLAT), np.maximum(1.0, _MINOR * dofs)
        has_room = point.has_room(low, high)
        # The Hessian is rough. If the last step fell short by some share, so would this one.
        left = gradient @ step / promised if promised else 0.0
        step = _newton_step(point, has_room & (abs(gradient) > worth / 30), freedom < wanted)
        step /= 1 - left if 0 < left < 0.3 else 1
        is_done = _by_term(criterion, -gradient * step / 2 / worth).max() < 1
        lengths, gains = _leaps(point, dofs, slopes)
        leaps = may_leap & (gains > 2 * worth)
        step[leaps] = lengths[leaps]
        may_leap &= ~leaps
        if is_done and not leaps.any():
            break
        trials = (criterion((point.logs + step / 3**k).clip(low, high)) for k in range(4))
        if (better := next((own for own in trials if own.value < point.value), None)) is None:
            break
        step = better.logs - point.logs
        point, promised = better, gradient @ step
    return point


def _leaps(point: Point, dofs: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each strength in a flat tail, the step that would leave it and what that would gain.

    There the slope dies away with the dof, but their ratio does not. The gain is 0 for the other
    strengths. `dofs` and `slopes` are the totals of each strength's term.
    """
    gradient, freedom = point.gradient, np.maximum(point.freedom, 1e-300)
    is_soft = point.greatest_shares < _OUTWEIGHED
    factors = np.where(is_soft, _FELT / point.greatest_shares, np.maximum(1 / freedom, 1))
    rates = np.where(is_soft, slopes * freedom / np.maximum(dofs, 1) - gradient, gradient)
    is_in_tail = (factors > _SHORTEST_LEAP) & (is_soft | (freedom > 1e-3))
    return np.where(is_soft, 1, -1) * np.log(factors), np.where(is_in_tail, rates * factors, 0.0)


def _by_term(criterion: Criterion, values: np.ndarray) -> np.ndarray:
    """For each strength, the sum of the values of its term."""
    sums = np.zeros(len(values))
    for positions in criterion.terms:
        sums[positions] = values[positions].sum()
    return sums


def _newton_step(point: Point, is_moving: np.ndarray, is_minor: np.ndarray) -> np.ndarray:
    """Newton's step, made safe where the curvature is negative or slight."""
    step, hessian = np.zeros(len(is_moving)), point.hessian
    if hessian is None or not is_moving.any():
        return step
    gradient = point.gradient[is_moving]
    scales = np.sqrt(point.freedom[is_moving] + abs(gradient))
    values, vectors = np.linalg.eigh(hessian[is_moving][:, is_moving] / scales / scales[:, None])
    lengths = (gradient / scales) @ vectors / np.maximum(abs(values), 1e-3)
    step[is_moving] = -vectors @ lengths / scales
    # Along a tail Newton would creep at 1 a step. This is where such a slope would reach zero.
    longer = -np.log(np.maximum(1 - abs(step), np.exp(-_LONGEST_IN_TAIL)))
    step = np.where(is_minor, np.copysign(longer, step), step)
    return step / max(1.0, abs(step[~is_minor]).max(initial=0) / _LONGEST_STEP)
