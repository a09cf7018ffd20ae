"""Choosing penalty strengths: restricted marginal likelihood, or generalised cross-validation.

A scan along one common multiplier finds the right valley from any scale. Newton's method on the
logarithms of the strengths then finds its floor.
"""

from __future__ import annotations

import numpy as np

from fastbasis import linalg
from fastbasis.solve.criteria import Criterion, Point, Ray
from fastbasis.solve.system import System

_FLAT = 1e-2  # A slope of the criterion, which is on the scale of a deviance, that counts as none.
_LONGEST_STEP = 5.0
_LARGEST_LOG = 690  # Its exponential is still a finite float.
_SCANS = (np.linspace(-25, 25, 126), np.linspace(-0.4, 0.4, 41), np.linspace(-0.02, 0.02, 21))


def choose_strengths(criterion: Criterion, whole: System) -> np.ndarray:
    """The strengths that minimise a criterion.

    The search starts from the `whole` system, with all its variables. Which of them are left out
    depends on rounding, and the result should not.
    """
    balance, least, greatest = _balances(whole)
    if criterion.n_rows <= criterion.n_unpenalised:  # The fit is exact at any strength.
        return np.exp(balance)
    ray = Ray(criterion, balance)
    shift = 0.0
    for steps in _SCANS:
        shift += steps[np.argmin(criterion.along(ray, shift + steps))]
    if len(balance) == 1 and ray.is_exact_at(shift):
        return np.exp(balance + shift)
    low = np.maximum(least - 55, -_LARGEST_LOG)
    high = np.minimum(greatest + 30, _LARGEST_LOG)
    return np.exp(_descend(criterion, balance + shift, low, high))


def _balances(system: System) -> np.ndarray:
    """The log strengths at which each penalty matches the data: typically, first and last."""
    sizes = linalg.column_norms(system.equations.data)
    is_graded = system.is_graded
    balances = []
    for owner in range(system.owners[-1] + 1):
        root = system.root[system.owners == owner]
        if isinstance(root, np.ndarray):
            stiffness = linalg.column_norms(root)
        else:
            stiffness = np.sqrt((root * root).sum(axis=0))
        both = (stiffness > 0) & (sizes > 0)
        pairs = np.column_stack([sizes[both], stiffness[both]]) if both.any() else np.ones((1, 2))
        if not is_graded:
            pairs = linalg.column_norms(pairs)[None]
        ratios = np.sort(np.log(pairs) @ [2, -2])
        balances.append(ratios[[len(ratios) // 2, 0, -1]])
    return np.clip(balances, -650, 650).T


def _descend(
    criterion: Criterion, logs: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Newton's method on the log strengths, within bounds."""
    point = Point(criterion, logs)
    for _ in range(100):
        gradient = criterion.gradient(point)
        has_room = np.where(gradient > 0, point.logs > low, point.logs < high)
        moving = has_room & (abs(gradient) > _FLAT / 10)
        if not (abs(gradient[moving]) > _FLAT).any():
            break
        step = np.zeros(len(logs))
        step[moving] = _step(gradient[moving], criterion.hessian(point)[np.ix_(moving, moving)])
        trials = (Point(criterion, np.clip(point.logs + step / 3**k, low, high)) for k in range(5))
        value = criterion.value(point)
        better = next((trial for trial in trials if criterion.value(trial) < value), None)
        if better is None:
            break
        point = better
    return point.logs


def _step(gradient: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """Newton's step, made safe where the curvature is negative or slight."""
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    slopes = gradient @ vectors
    lengths = abs(slopes) / np.maximum(abs(values), abs(slopes) / _LONGEST_STEP + 1e-12)
    # Towards a strength of 0 or ∞ the slope dies away as exp(−t), and Newton would creep at 1 a
    # step. This is where a slope of that shape, plus a constant, reaches zero.
    lengths = np.maximum(lengths, -np.log(np.maximum(1 - lengths, 0.05)) * (lengths < 1.2))
    return -vectors @ np.copysign(lengths, slopes)
