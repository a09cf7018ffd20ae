"""Unpenalised fits equal statsmodels' and SciPy's, with their error bars and likelihoods."""

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import fastbasis as fb

N = 400
GLMS = ["binomial", "poisson", "negative_binomial", "gamma"]
BASIS = fb.Polynomial(2)


@pytest.fixture
def X(rng):
    return rng.normal(size=(N, 2))


def truth(X):
    return 0.4 + 0.6 * X[:, 0] - 0.3 * X[:, 0] * X[:, 1]


def peer_family(model):
    if model.family == "negative_binomial":
        return sm.families.NegativeBinomial(alpha=1 / model.family_parameters["theta"])
    gamma = sm.families.Gamma(sm.families.links.Log())
    return {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}.get(
        model.family, gamma
    )


def design(model, X):
    return sm.add_constant(model.basis(X))


def assert_same_fit(model, peer):
    assert_allclose([model.intercept, *model.coef], peer.params, atol=1e-7)
    assert_allclose([model.intercept_stderr, *model.stderr], peer.bse, rtol=1e-6)
    assert_allclose(model.covariance, peer.cov_params()[1:, 1:], atol=1e-8)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("family", GLMS)
def test_a_family_is_the_glm(family, is_weighted, X, draw, rng):
    offset, weights = rng.normal(0, 0.4, N), rng.uniform(0.5, 3, N) if is_weighted else None
    y = draw(family, truth(X) + offset)
    model = fb.fit(BASIS, X, y, family=family, offset=offset, sample_weight=weights)
    glm = sm.GLM(y, design(model, X), peer_family(model), offset=offset, var_weights=weights)
    peer = glm.fit(tol=1e-13)
    assert_same_fit(model, peer)
    assert (model.family, model.converged, model.n_rows) == (family, True, N)
    assert_allclose([model.deviance, model.log_likelihood], [peer.deviance, peer.llf], rtol=1e-7)
    assert model.aic == pytest.approx(peer.aic + 2 * (family == "negative_binomial"))
    assert model.sigma**2 == pytest.approx(peer.scale)
    assert_allclose(model.predict(X, offset=offset), peer.mu, rtol=1e-6)
    band = peer.get_prediction(design(model, X), offset=offset).conf_int().T
    ours = model.interval(X, kind="mean", offset=offset)
    assert_allclose(ours, band, rtol=5e-3 if family == "gamma" else 1e-6)  # Ours uses t there.


def test_weights_are_the_trials_of_a_binomial(X, rng):
    trials = rng.integers(1, 30, N)
    wins = rng.binomial(trials, expit(truth(X)))
    model = fb.fit(BASIS, X, wins / trials, family="binomial", sample_weight=trials)
    peer = sm.GLM(np.c_[wins, trials - wins], design(model, X), sm.families.Binomial()).fit()
    assert_same_fit(model, peer)
    assert_allclose([model.deviance, model.log_likelihood], [peer.deviance, peer.llf])
    assert model.r2 == pytest.approx(1 - peer.deviance / peer.null_deviance)


def test_theta_has_the_greatest_likelihood(X, draw):
    y = draw("negative_binomial", truth(X) + 1)
    model = fb.fit(BASIS, X, y, family="negative_binomial")
    peer = sm.NegativeBinomial(y, design(model, X)).fit(disp=False, gtol=1e-7, maxiter=500)
    assert_allclose([*model.coef, 1 / model.family_parameters["theta"]], peer.params[1:], atol=1e-5)
    assert model.log_likelihood == pytest.approx(peer.llf)


def test_student_has_the_greatest_likelihood_at_its_shapes(X, draw):
    y = draw("student", truth(X))
    model = fb.fit(BASIS, X, y, family="student")
    df, sigma, matrix = *model.family_parameters.values(), design(model, X)

    def loss(coef, df=df):
        return -scipy.stats.t.logpdf(y, df, matrix @ coef, sigma).sum()

    best = scipy.optimize.minimize(loss, np.zeros(6))
    assert_allclose([model.intercept, *model.coef], best.x, atol=1e-5)
    assert model.log_likelihood == pytest.approx(-best.fun)
    assert best.fun < min(loss(best.x, df * 1.01), loss(best.x, df / 1.01))
    assert sigma == model.sigma == pytest.approx(0.5, rel=0.2)


@pytest.mark.parametrize("is_clustered", [False, True])
@pytest.mark.parametrize("family", ["gaussian", *GLMS])
def test_sandwich_errors(family, is_clustered, X, draw, rng):
    y, labels = draw(family, truth(X)), rng.integers(40, size=N)
    ours = {"clusters": labels} if is_clustered else {"cov_type": "HC1"}
    theirs = {"cov_type": "cluster", "cov_kwds": {"groups": labels}} if is_clustered else ours
    weights = rng.uniform(0.5, 3, N) if family == "gaussian" else None
    model = fb.fit(BASIS, X, y, family=family, sample_weight=weights, **ours)
    if family == "gaussian":
        peer = sm.WLS(y, design(model, X), weights).fit(use_t=True, **theirs)
        band = peer.get_prediction(design(model, X)).conf_int().T
        assert_allclose(model.interval(X, kind="mean"), band, atol=0.02 * is_clustered + 1e-9)
        assert model.sigma**2 == pytest.approx(peer.scale)
    else:
        peer = sm.GLM(y, design(model, X), peer_family(model)).fit(tol=1e-13, **theirs)
    assert_same_fit(model, peer)


def test_many_clusters_take_several_passes_to_the_same_result(X, draw, monkeypatch):
    y, labels = draw("gaussian", truth(X)), [f"pair {row // 2}" for row in range(N)]
    whole = fb.fit(BASIS, X, y, clusters=labels)
    monkeypatch.setattr("fastbasis.fitting.noisy.scores._MOST_VALUES", 300)
    assert_allclose(fb.fit(BASIS, X, y, clusters=labels).covariance, whole.covariance)


@pytest.mark.parametrize("ar1", [0.8, -0.5, 0.9999])
def test_ar1_is_generalised_least_squares(ar1, X, draw, rng):
    y, weights = draw("gaussian", truth(X)), rng.uniform(0.5, 3, N)
    model = fb.fit(BASIS, X, y, ar1=ar1, sample_weight=weights)
    lags = abs(np.subtract.outer(np.arange(N), np.arange(N)))
    peer = sm.GLS(y, design(model, X), ar1**lags / np.sqrt(np.outer(weights, weights))).fit()
    assert_same_fit(model, peer)
    found = [model.ar1, model.log_likelihood, model.sigma**2, model.r2]
    assert_allclose(found, [ar1, peer.llf, peer.scale, peer.rsquared], rtol=1e-6)


def test_a_gaussian_offset_is_taken_from_the_targets(X, rng):
    offset, Y = rng.normal(size=N), rng.normal(size=(N, 2))
    model, plain = fb.fit(BASIS, X, Y, offset=offset), fb.fit(BASIS, X, Y - offset[:, None])
    assert_allclose(model.coef, plain.coef)
    assert_allclose(model.predict(X, offset=offset), plain.predict(X) + offset[:, None])
    assert_allclose(model.interval(X, offset=offset), plain.interval(X) + offset[:, None])
    errors = np.square(Y - model.predict(X, offset=offset)).mean(axis=0)
    assert_allclose(model.score(X, Y, offset=offset), 1 - errors / Y.var(axis=0))
