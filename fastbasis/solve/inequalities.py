"""The best fit under linear inequalities, from the best fit without them.

With U a root of the posterior's covariance, moving the coefficients by U·z adds ‖z‖² to the
penalised sum of squares. The shortest z that meets the inequalities is therefore the answer, and
Lawson and Hanson's duality makes that a non-negative least-squares problem.
"""

from __future__ import annotations

import numpy as np
import scipy.linalg

from fastbasis import linalg
from fastbasis.solve.inference.posterior import Posterior
from fastbasis.solve.matrices import Matrix

_FAINT = 1e-13  # Of the rows' weight. Such a penalty matters only where they decide nothing.
_ROUNDING = 1e-15
_ROUNDS = 6  # Later ones only remove what rounding has left.


def constrained(
    working: np.ndarray,
    user: np.ndarray,
    posterior: Posterior,
    inequalities: Matrix,
    conversion: Matrix,
    weight: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The working coefficients and θ, such that `inequalities @ θ ≥ 0` for each target.

    Args:
        conversion: The working coefficients are this matrix times θ.
        weight: That of all the rows.
    """
    width, null = posterior.user_root.shape[1], posterior.user_null
    null = null / abs(null).max(axis=0, initial=1e-300)
    null = null[:, abs(linalg.product(inequalities, null)).max(axis=0, initial=0) > 1e-9]
    working_root = np.hstack([posterior.working_root, linalg.product(conversion, null)])
    user_root = np.hstack([posterior.user_root, null])
    effects, faint = linalg.product(inequalities, user_root), np.sqrt(_FAINT * weight)
    variances = np.ones((width, 1)) if posterior.variances is None else posterior.variances
    working, user = working.copy(), user.copy()
    for target, own in enumerate(user.T):
        if _holds(inequalities, own):
            continue
        deviations = np.sqrt(variances[:, target % variances.shape[1]])
        mixing = np.diag(np.append(deviations, np.ones(null.shape[1]) / faint))
        move, pulls = np.zeros(len(mixing)), faint * effects * mixing.diagonal()
        if abs(pulls).max() > 1e-3:  # A faint penalty on these sums gives open directions a cost.
            left, values, right = scipy.linalg.svd(
                np.vstack([np.eye(width, len(move)), pulls]), False
            )
            is_held = values > 1e-7
            mixing = mixing @ right[is_held].T / values[is_held]
            move = -mixing @ (faint * (inequalities @ own) @ left[width:, is_held])
        reach = linalg.product(effects, mixing)
        for _ in range(_ROUNDS):
            working[:, target] += working_root @ move
            own += user_root @ move
            if _holds(inequalities, own):
                break
            move = mixing @ _shortest(reach, -(inequalities @ own))
    return working, user


def _holds(inequalities: Matrix, user: np.ndarray) -> bool:
    rounding = _ROUNDING * (abs(inequalities) @ abs(user)).max(initial=0)
    return bool((inequalities @ user).min(initial=0) >= -rounding)


def _shortest(matrix: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The z of least norm with `matrix @ z ≥ least`. Rows that z cannot move are passed over."""
    from scipy.optimize import nnls

    norms = linalg.column_norms(matrix.T)
    can_move = norms > 0
    matrix, least = matrix[can_move] / norms[can_move, None], least[can_move] / norms[can_move]
    unit = least.max(initial=0)
    if unit == 0:
        return np.zeros(matrix.shape[1])
    dual, goal = np.vstack([matrix.T, least / unit]), np.zeros(matrix.shape[1] + 1)
    goal[-1] = 1.0
    multipliers, distance = nnls(dual, goal, maxiter=30 * len(least))
    if distance < 1e-12:  # The inequalities conflict, which only rounding can make them do.
        return np.zeros(matrix.shape[1])
    return unit * (dual[:-1] @ multipliers) / distance**2
