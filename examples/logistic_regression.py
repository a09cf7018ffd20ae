"""fastbasis as another tool's backend: logistic regression by reweighted least squares.

Each Newton step is one weighted fit, so it needs one pass over the chunks and no design matrix.
The result is checked against statsmodels.
"""

import numpy as np
import statsmodels.api as sm
from scipy.special import expit

import fastbasis as fb


def fit_logistic(basis, chunks, tolerance=1e-10, max_steps=50):
    """A model of the log odds, from (X, y) chunks that can be read again and again."""
    model = None
    for _ in range(max_steps):
        statistics, previous = fb.Statistics(basis), model
        for X, y in chunks:
            log_odds = np.zeros(len(y)) if model is None else model.predict(X)
            p = expit(log_odds)
            weight = np.maximum(p * (1 - p), 1e-12)
            statistics.update(X, log_odds + (y - p) / weight, weight)
        model = statistics.solve(alpha=0)
        if previous and np.allclose(model.coef, previous.coef, tolerance, tolerance):
            return model
    raise RuntimeError("No convergence: the classes may be separable.")


rng = np.random.default_rng(0)
X = rng.normal(size=(50_000, 2))
y = rng.binomial(1, expit(0.5 + X[:, 0] - 0.8 * X[:, 0] * X[:, 1] - 0.4 * X[:, 1] ** 2))

basis = fb.Polynomial(2)
model = fit_logistic(basis, list(zip(np.split(X, 5), np.split(y, 5), strict=True)))
stderr = model.stderr / model.sigma  # The weights are exact precisions: the noise is known to be 1.
for name, coef, error in zip(model.basis.names, model.coef, stderr, strict=True):
    print(f"{name:6} {coef:7.4f} ± {error:.4f}")

peer = sm.Logit(y, sm.add_constant(basis(X))).fit(disp=False)
np.testing.assert_allclose([model.intercept, *model.coef], peer.params, atol=1e-8)
np.testing.assert_allclose(stderr, peer.bse[1:], rtol=1e-6)
print("The coefficients and standard errors are those of statsmodels.")
