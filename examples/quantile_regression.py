"""fastbasis as another tool's backend: SciPy minimises a loss that `fit` does not have.

The loss is the pinball loss of a quantile, with its corner rounded. An optimiser needs only Φ·v and
Φᵀ·v, and `basis.operator` gives both without ever building the design matrix.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, ndtri

import fastbasis as fb

QUANTILE, ROUNDING = 0.9, 0.02

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (100_000, 2))
centre, spread = np.sin(3 * X[:, 0]) * X[:, 1], 0.3 + 0.2 * X[:, 0]
y = rng.normal(centre, spread)

basis = (fb.Spline(6).on(0) * fb.Spline(4).on(1)).resolve(X)
Phi = basis.operator(X)
scales = (Phi.T @ np.ones(len(y))) ** -0.5  # Splines at the edges reach fewer rows.


def loss_and_gradient(scaled):
    residuals = y - Phi @ (scales * scaled)
    losses = QUANTILE * residuals + ROUNDING * np.logaddexp(0, -residuals / ROUNDING)
    slopes = expit(-residuals / ROUNDING) - QUANTILE
    return losses.sum(), scales * (Phi.T @ slopes)


result = minimize(loss_and_gradient, np.zeros(len(scales)), jac=True, method="L-BFGS-B", tol=1e-6)
fitted = Phi @ (scales * result.x)

share_below = np.mean(y < fitted)
error = np.std(fitted - (centre + ndtri(QUANTILE) * spread))
print(
    f"After {result.nfev} products each way, {share_below:.1%} of the rows lie below the surface."
)
print(f"It is within {error:.3f} of the true quantile.")
