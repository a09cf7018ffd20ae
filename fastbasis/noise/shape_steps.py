"""Newton's method on the logarithms of a family's shapes, one step for each pass over the rows."""

from __future__ import annotations

import numpy as np

from fastbasis.noise.likelihood import Array, Likelihood

_NUDGE = 0.01  # Of a log shape, for the second derivatives.
_LONGEST_STEP = 1.0


def slopes_nearby(
    family: Likelihood, y: Array, predictor: Array, weights: Array, leverage: float
) -> Array:
    """The slopes of the log likelihood at the family's shapes, and then with each one nudged."""
    nudged = np.array(family.shapes) * np.exp(_NUDGE * np.eye(len(family.shapes)))
    nearby = [family, *(type(family)(*own) for own in nudged)]
    return np.array([own.shape_slopes(y, predictor, weights, leverage) for own in nearby])


def within(family: Likelihood, bounds: Array) -> Likelihood:
    return type(family)(*np.clip(family.shapes, *bounds.T).tolist())


def improved(family: Likelihood, slopes: Array, bounds: Array) -> tuple[Likelihood, float]:
    """The family after a step, and the step's squared length in standard errors."""
    shapes, gradient = np.array(family.shapes), slopes[0]
    hessian = (gradient - slopes[1:]) / _NUDGE
    is_free = np.where(gradient > 0, shapes < bounds[:, 1], shapes > bounds[:, 0])
    step = np.zeros(len(shapes))
    while is_free.any():
        values, vectors = np.linalg.eigh((hessian + hessian.T)[np.ix_(is_free, is_free)] / 2)
        pulls = gradient[is_free] @ vectors
        curvatures = np.maximum(abs(values), abs(pulls) / _LONGEST_STEP + 1e-9)
        step[is_free] = vectors @ (pulls / curvatures)
        is_blocked = is_free & np.where(step > 0, shapes >= bounds[:, 1], shapes <= bounds[:, 0])
        if not is_blocked.any():
            break
        is_free[is_blocked], step[is_blocked] = False, 0.0
    return within(type(family)(*shapes * np.exp(step)), bounds), float(abs(gradient @ step))
