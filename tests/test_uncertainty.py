"""Standard errors, intervals and criteria: against statsmodels, dense formulas and simulation."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import fastbasis as fb


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("is_weighted", [True, False])
@pytest.mark.parametrize(
    "basis",
    [fb.Polynomial(2), fb.Fourier(2, 3.0).on(0) + fb.Categorical(drop_first=True).on(1)],
    ids=["powers", "waves and labels"],
)
def test_unpenalised_results_equal_statsmodels(basis, is_weighted, intercept, rng):
    X = np.c_[rng.normal(2, 1, 80), rng.integers(4, size=80)]
    y, weights = X.sum(axis=1) + rng.normal(size=80), rng.uniform(0.2, 5, 80) ** is_weighted
    model = fb.fit(basis, X, y, sample_weight=weights, intercept=intercept)
    design = np.c_[np.ones((80, int(intercept))), model.basis(X)]
    peer, own = sm.WLS(y, design, weights).fit(), slice(int(intercept), None)
    assert_allclose(model.coef, peer.params[own])
    assert_allclose(model.stderr, peer.bse[own])
    assert_allclose(model.intercept_stderr, peer.bse[0] * intercept)
    assert_allclose(model.covariance, peer.cov_params()[own, own], atol=1e-12)
    assert_allclose(
        [model.rss, model.r2, model.sigma**2, model.log_likelihood, model.aic, model.bic],
        [peer.ssr, peer.rsquared, peer.scale, peer.llf, peer.aic, peer.bic],
    )
    predicted = peer.get_prediction(design, weights=weights)
    for kind in ("mean", "observation"):
        interval = model.interval(X, 0.9, kind, sample_weight=weights)
        assert_allclose(np.transpose(interval), predicted.conf_int(kind == "observation", 0.1))


@pytest.mark.parametrize("alpha", [1e-9, 0.3])
@pytest.mark.parametrize("n_rows", [12, 400])
def test_ridge_has_the_posterior_covariance_and_the_dof_of_its_hat_matrix(alpha, n_rows, rng):
    X, y = rng.random((n_rows, 2)), rng.normal(size=(n_rows, 2))
    model = fb.fit(fb.Spline(8).on(0) + fb.Polynomial(3).on(1), X, y, alpha=alpha)
    design = model.basis(X)
    _, values, vectors = np.linalg.svd(design - design.mean(axis=0))
    squares = np.pad(values**2, (0, 13 - len(values)))
    inverse = vectors.T / (squares + alpha) @ vectors
    shares = squares / (squares + alpha) @ vectors**2
    assert_allclose(list(model.term_dof.values()), [shares[:10].sum(), shares[10:].sum()], 1e-6)
    assert_allclose(model.dof, 1 + shares.sum(), rtol=1e-7)
    assert_allclose(model.gcv, n_rows * model.rss / (n_rows - model.dof) ** 2)
    assert_allclose(
        model.covariance,
        inverse[..., None] * model.sigma**2,
        1e-5,
        1e-9 * abs(model.covariance).max(),
    )


def test_a_deficient_design_has_the_covariance_of_its_least_norm_solution(rng):
    X, y = rng.integers(4, size=(90, 2)), rng.normal(size=90)
    model = fb.fit(fb.Categorical(), X, y)
    design = model.basis(X)
    inverse = np.linalg.pinv(design - design.mean(axis=0), 1e-10)
    assert_allclose(model.covariance, model.sigma**2 * inverse @ inverse.T, atol=1e-12)
    assert_allclose([model.dof, *model.term_dof.values()], [7, 3, 3])


def test_targets_fitted_together_equal_those_fitted_apart(rng):
    X, y = rng.normal(size=(100, 2)), rng.normal(size=(100, 3)) * [1e-8, 1, 1e8]
    together = fb.fit(fb.Polynomial(2), X, y, alpha=0.5)
    for index, target in enumerate(y.T):
        apart = fb.fit(fb.Polynomial(2), X, target, alpha=0.5)
        for name in ("coef", "stderr", "sigma", "r2", "aic"):
            assert_allclose(getattr(together, name)[..., index], getattr(apart, name))


@pytest.mark.parametrize(
    ("basis", "n_rows"),
    [
        (fb.Polynomial(5), 40),
        (fb.Spline(12), 200),
        (fb.Spline(6).on(0) * fb.Spline(6).on(1), 300),
        (fb.Gaussian(120), 300),
    ],
    ids=["powers", "additive", "tensor", "gaussians"],
)
def test_95_percent_intervals_cover_92_to_98_percent(basis, n_rows, rng):
    X, weights = rng.random((n_rows, 2)), rng.uniform(0.5, 2, n_rows)
    truth, basis = np.sin(5 * X[:, 0]) + 2 * X[:, 1] ** 2, basis.resolve(X)
    covered = {"mean": [], "observation": []}
    for _ in range(100):
        y, fresh = truth + rng.normal(0, 0.3, (2, n_rows)) / np.sqrt(weights)
        model = fb.fit(basis, X, y, sample_weight=weights)
        for kind, values in (("mean", truth), ("observation", fresh)):
            low, high = model.interval(X, kind=kind, sample_weight=weights)
            covered[kind].append((low < values) & (values < high))
    for kind, hits in covered.items():
        assert 0.92 <= np.mean(hits) <= 0.98, kind
