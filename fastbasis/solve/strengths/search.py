"""Minimising a criterion over the logarithms of the strengths, whatever algebra evaluates it.

Such a criterion is flat towards a strength of 0 or ∞, and may have several valleys. So Newton's
method, which finds the floor of a valley, takes turns with scans of each strength's whole range.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

FLAT = 1e-2
"""A slope or a gain this small counts as none. Criteria are on the scale of a deviance."""

_LONGEST_STEP = 5.0
_SPACING = 3.0  # Of the probes of a scan. A direction goes from free to held over about 4.
_NEAR = 2.0  # A valley that starts this little above the best is worth a descent.
_MOST_STEPS = 100
_MOST_ROUNDS = 10


class Evaluation:
    """A criterion at some log strengths. A subclass sets the attributes and gives the gradient."""

    logs: np.ndarray
    value: float
    misfit: float
    """The part of `value` that rises with each strength. The rest falls."""
    least_misfit = -np.inf
    least_rest = -np.inf
    """No strengths give a lower `misfit`, or a lower `value - misfit`."""

    @property
    def gradient(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def hessian(self) -> np.ndarray | None:
        """It may be approximate. Without one, the curvature is learned from the gradients."""
        return None

    def has_room(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Which of the logs can go downhill within the bounds."""
        return np.where(self.gradient > 0, self.logs > low, self.logs < high)

    def scan(self, moving: np.ndarray, least: float, most: float) -> tuple[float, float] | None:
        """The best amount to add to some of the logs, and its gain, if there is a shortcut."""
        return None

    def guess(self, moving: np.ndarray, least: float, most: float) -> tuple[float, float] | None:
        """A rough `scan`, which serves to look around from the floor of a valley."""
        return self.scan(moving, least, most)

    def rivals(self) -> list[tuple[int, int]]:
        """Pairs of strengths whose terms can fit much the same, so that either may take it all."""
        return []


Evaluate = Callable[[np.ndarray], Evaluation]


def minimise(
    evaluate: Evaluate,
    start: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    terms: Sequence[np.ndarray] | None = None,
) -> Evaluation:
    """The least value between the bounds.

    Args:
        start: Logs at which no penalty hides an effect, such as where each matches the data.
        terms: The positions of the strengths of each term. They are also scanned together.
    """
    singles = list(np.arange(len(start))[:, None])
    terms = singles if terms is None else terms
    point = evaluate(start)
    if len(start) == 1:
        return _minimise_one(evaluate, point, low, high)
    rivals = point.rivals()
    point = _jump(evaluate, point, point.scan, terms, low, high) or point
    directions = singles + [term for term in terms if len(term) > 1]
    for _ in range(_MOST_ROUNDS):
        point = descend(evaluate, point, low, high)
        better = _jump(evaluate, point, point.guess, directions, low, high)
        if (better := better or _swap(evaluate, point, rivals, low, high)) is None:
            break
        point = better
    return point


def _minimise_one(
    evaluate: Evaluate, point: Evaluation, low: np.ndarray, high: np.ndarray
) -> Evaluation:
    """One scan settles a single strength, unless it is a shortcut that runs out of digits."""
    moving = np.arange(1)
    for _ in range(_MOST_ROUNDS):
        if (found := point.scan(moving, *_room(point, moving, low, high))) is None:
            return _probe(evaluate, point, moving, low, high)
        trial = evaluate(point.logs + found[0])
        if abs(point.value - found[1] - trial.value) < FLAT and abs(found[0]) < 20:
            return trial
        if not trial.value < point.value:
            return _probe(evaluate, point, moving, low, high)
        point = trial
    return point


def descend(
    evaluate: Evaluate,
    point: Evaluation,
    low: np.ndarray,
    high: np.ndarray,
    flat: float | np.ndarray = FLAT,
) -> Evaluation:
    """Newton's method within the bounds, until no slope is steeper than `flat`."""
    learned = None
    for _ in range(_MOST_STEPS):
        gradient = point.gradient
        has_room = point.has_room(low, high)
        if not (has_room & (abs(gradient) > flat)).any():
            break
        moving = has_room & (abs(gradient) > flat / 10)
        if (hessian := point.hessian) is None:
            hessian = learned = np.diag(abs(gradient) + flat) if learned is None else learned
        step = np.zeros(len(gradient))
        step[moving] = _newton_step(gradient[moving], hessian[moving][:, moving])
        trials = (evaluate(np.clip(point.logs + step / 3**k, low, high)) for k in range(5))
        better = next((trial for trial in trials if trial.value < point.value), None)
        if better is None:
            break
        if learned is not None:
            learned = _updated(learned, better.logs - point.logs, better.gradient - gradient)
        point = better
    return point


def _newton_step(gradient: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """Newton's step, made safe where the curvature is negative or slight."""
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    slopes = gradient @ vectors
    lengths = abs(slopes) / np.maximum(abs(values), abs(slopes) / _LONGEST_STEP + 1e-12)
    # Towards a strength of 0 or ∞ the slope dies away as exp(−t), and Newton would creep at 1 a
    # step. This is where a slope of that shape, plus a constant, reaches zero.
    lengths = np.maximum(lengths, -np.log(np.maximum(1 - lengths, 0.05)) * (lengths < 1.2))
    return -vectors @ np.copysign(lengths, slopes)


def _updated(hessian: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The BFGS update for a change of gradient, with Powell's damping to keep it definite."""
    expected = hessian @ step
    curvature, found = step @ expected, step @ change
    if found < 0.2 * curvature:
        change = expected + (change - expected) * 0.8 * curvature / (curvature - found)
    gained = np.outer(change, change) / (step @ change)
    return hessian + gained - np.outer(expected, expected) / curvature


def _room(
    point: Evaluation, moving: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[float, float]:
    """The amounts, added to some logs, by which all of them have reached their bounds."""
    return (low - point.logs)[moving].min(), (high - point.logs)[moving].max()


def _jump(
    evaluate: Evaluate,
    point: Evaluation,
    scan: Callable[[np.ndarray, float, float], tuple[float, float] | None],
    directions: Sequence[np.ndarray],
    low: np.ndarray,
    high: np.ndarray,
) -> Evaluation | None:
    """A better point, from a scan along each direction, or None if there is none."""
    found = [scan(moving, *_room(point, moving, low, high)) for moving in directions]
    moves = [(move, moving) for move, moving in zip(found, directions, strict=True) if move]
    best = point
    for logs in _proposals(point.logs, moves):
        trial = evaluate(np.clip(logs, low, high))
        if trial.value < point.value - FLAT:
            best = trial
            break
    for move, moving in zip(found, directions, strict=True):
        if move is None:
            best = _probe(evaluate, best, moving, low, high)
    return best if best.value < point.value - FLAT else None


def _swap(
    evaluate: Evaluate,
    point: Evaluation,
    rivals: list[tuple[int, int]],
    low: np.ndarray,
    high: np.ndarray,
) -> Evaluation | None:
    """A better point, from holding one term stiff so that its rival takes over. None if none is."""
    for held, rival in rivals:
        if point.logs[held] > high[held] - 10:
            continue
        trial = evaluate(np.where(np.arange(len(low)) == held, high, point.logs))
        for moving in np.array([[rival], [held]]):
            trial = _jump(evaluate, trial, trial.guess, [moving], low, high) or trial
        if trial.value < point.value + _NEAR and abs(trial.logs - point.logs).max() > 1:
            trial = descend(evaluate, trial, low, high)
        if trial.value < point.value - FLAT:
            return trial
    return None


def _proposals(
    logs: np.ndarray, moves: list[tuple[tuple[float, float], np.ndarray]]
) -> Iterator[np.ndarray]:
    """All the moves that promise a gain at once, and then each alone, from the best on."""
    steps = []
    for (shift, gain), moving in sorted(moves, key=lambda move: -move[0][1]):
        if gain > 2 * FLAT:
            steps.append(np.zeros(len(logs)))
            steps[-1][moving] = shift
    if len(steps) > 1:
        yield logs + sum(steps)
    yield from (logs + step for step in steps)


def _probe(
    evaluate: Evaluate, point: Evaluation, moving: np.ndarray, low: np.ndarray, high: np.ndarray
) -> Evaluation:
    """The best point along a direction, from values alone, by branch and bound.

    Between two probes, the value is at least the misfit of the softer plus the rest of the stiffer.
    """
    least, most = _room(point, moving, low, high)
    direction = np.isin(np.arange(len(low)), moving)
    probes = {0.0: point}

    def add(shift: float) -> Evaluation:
        if shift not in probes:
            probes[shift] = evaluate(np.clip(point.logs + shift * direction, low, high))
        return probes[shift]

    def could_win(bound: float) -> bool:
        return bound < min(probe.value for probe in probes.values()) - FLAT

    def rest(shift: float) -> float:
        return probes[shift].value - probes[shift].misfit

    while max(probes) < most and could_win(probes[max(probes)].misfit + point.least_rest):
        add(min(max(2 * max(probes), _SPACING), most))
    while min(probes) > least and could_win(point.least_misfit + rest(min(probes))):
        add(max(min(2 * min(probes), -_SPACING), least))
    while gaps := [
        (bound, soft, stiff)
        for soft, stiff in itertools.pairwise(sorted(probes))
        if stiff - soft > 1.5 * _SPACING and could_win(bound := probes[soft].misfit + rest(stiff))
    ]:
        _, soft, stiff = min(gaps)
        add((soft + stiff) / 2)
    for _ in range(4 * _MOST_ROUNDS):
        shifts = np.array(sorted(probes))
        values = np.array([probes[shift].value for shift in shifts])
        if (shift := _next_probe(shifts, values)) is None:
            break
        add(shift)
    return min(probes.values(), key=lambda probe: probe.value)


def _next_probe(shifts: np.ndarray, values: np.ndarray) -> float | None:
    """Where a parabola through a valley of the probes promises a gain, if one does."""
    is_valley = (values[1:-1] <= values[:-2]) & (values[1:-1] <= values[2:])
    for index in np.flatnonzero(is_valley) + 1:
        around = slice(index - 1, index + 2)
        gaps = np.diff(shifts[around])
        before, after = np.diff(values[around]) / gaps
        curvature = (after - before) / gaps.sum()
        if curvature <= 0:
            continue
        step = -(before + curvature * gaps[0]) / (2 * curvature)
        # A parabola through distant probes can be far off, so it must not rule a valley out.
        doubt = curvature * gaps.prod() * min(gaps.max(), _SPACING) ** 2 / 200
        if values[index] - curvature * step**2 - doubt > values.min() - 3 * FLAT:
            continue
        if abs(step) < gaps.max() / 20:
            step = gaps[1] / 5 if gaps[1] > gaps[0] else -gaps[0] / 5
        return float(shifts[index] + step)
    return None
