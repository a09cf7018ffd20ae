"""The mathematics of `fit`, against the textbook formulas."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.interpolate import RBFInterpolator
from scipy.spatial.distance import cdist

import fastbasis as fb

CENTERS, WIDTH = np.random.default_rng(1).uniform(-1, 1, (12, 2)), 0.5
BUMPS = fb.Gaussian(CENTERS, WIDTH)


def gaussians(X, centers=CENTERS, width=WIDTH):
    return np.exp(-cdist(X / width, centers / width, "sqeuclidean") / 2)


def with_ones(design):
    return np.column_stack([np.ones(len(design)), design])


def all_coef(model):
    return np.append(model.intercept, model.coef)


def sample(n_rows):
    rng = np.random.default_rng(n_rows)
    X = rng.uniform(-1, 1, (n_rows, 2))
    return X, 3 + np.sin(3 * X[:, 0]) * X[:, 1] + rng.normal(0, 0.1, n_rows)


@pytest.fixture(params=[40, 100_003], ids="{} rows".format)
def data(request):
    """Few rows go through QR, and many through the Gram kernels."""
    return sample(request.param)


@pytest.mark.parametrize("degree", [0, 1, 3, 9])
def test_bishops_table_1_1(degree, data_dir):
    x, t = np.loadtxt(data_dir / "prml/curvefitting.csv", delimiter=",", skiprows=1).T
    table = json.loads((data_dir / "prml/published.json").read_text())["table_1_1"]
    published = np.array(table[f"M={degree}"], float)
    # The inputs are printed to six digits, which moves the interpolating polynomial a little.
    tolerance = 2e-5 if degree == 9 else 0
    assert_allclose(all_coef(fb.fit(fb.Polynomial(degree), x, t)), published, tolerance, 0.0051)


def test_maximum_likelihood_solves_the_normal_equations(data):
    X, y = data
    expected = np.linalg.lstsq(with_ones(gaussians(X)), y)[0]
    assert_allclose(all_coef(fb.fit(BUMPS, X, y, alpha=0)), expected, rtol=1e-8)


@pytest.mark.parametrize("alpha", [1e-3, 10.0])
def test_weight_decay_with_and_without_a_penalised_constant(data, alpha):
    X, y = data
    design, decay = with_ones(gaussians(X)), alpha * np.eye(13)
    textbook = fb.fit(fb.Constant() + BUMPS, X, y, alpha=alpha, intercept=False)
    assert textbook.intercept == 0
    assert_allclose(textbook.coef, np.linalg.solve(decay + design.T @ design, y @ design), 1e-7)
    decay[0, 0] = 0
    expected = np.linalg.solve(decay + design.T @ design, y @ design)
    assert_allclose(all_coef(fb.fit(BUMPS, X, y, alpha=alpha)), expected, rtol=1e-7)


def test_the_penalty_is_in_the_users_own_units(rng):
    x, y = rng.uniform(2, 12, (2, 50))
    design = with_ones(x[:, None] ** [1, 2, 3])
    expected = np.linalg.solve(np.diag([0, 5, 5, 5]) + design.T @ design, y @ design)
    assert_allclose(all_coef(fb.fit(fb.Polynomial(3), x, y, alpha=5)), expected, rtol=1e-8)


@pytest.mark.parametrize("alpha", [0, 1.0])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_beta_and_the_log_likelihood(data, alpha, is_weighted, rng):
    X, y = data
    weights = rng.uniform(0.1, 9, len(y)) if is_weighted else np.ones(len(y))
    model = fb.fit(BUMPS, X, y, alpha=alpha, sample_weight=weights if is_weighted else None)
    mean = with_ones(gaussians(X)) @ all_coef(model)
    rss = weights @ (y - mean) ** 2
    density = stats.norm(mean, 1 / np.sqrt(len(y) / rss * weights))
    assert_allclose(model.predict(X), mean, rtol=1e-12)
    assert_allclose([model.rss, model.beta], [rss, len(y) / rss], rtol=1e-9)
    assert model.log_likelihood == pytest.approx(density.logpdf(y).sum(), rel=1e-9)


def test_gaussians_at_the_data_interpolate():
    X, y = sample(40)
    model = fb.fit(fb.Gaussian("data", 0.2), X, y, alpha=0, intercept=False)
    assert_allclose(model.coef, np.linalg.solve(gaussians(X, X, 0.2), y), rtol=1e-9)
    peer = RBFInterpolator(X, y, kernel="gaussian", epsilon=1 / (0.2 * np.sqrt(2)), degree=-1)
    assert_allclose(model.predict(CENTERS), peer(CENTERS), rtol=1e-9)
    assert model.rank == 40 and np.isnan(model.sigma)


def test_with_an_intercept_they_interpolate_with_the_least_norm():
    X, y = sample(40)
    model, design = fb.fit(fb.Gaussian("data", 0.2), X, y, alpha=0), gaussians(X, X, 0.2)
    assert_allclose(model.predict(X), y, rtol=1e-10)
    expected = np.linalg.pinv(design - design.mean(axis=0), 1e-12) @ (y - y.mean())
    assert_allclose(model.coef, expected, rtol=1e-7)


def test_whole_weights_are_repeated_rows(data, rng):
    X, y = data
    counts = rng.integers(1, 4, len(y))
    weighted = fb.fit(BUMPS, X, y, alpha=0.5, sample_weight=counts)
    repeated = fb.fit(BUMPS, X.repeat(counts, axis=0), y.repeat(counts), alpha=0.5)
    assert_allclose(all_coef(weighted), all_coef(repeated), rtol=1e-8)
    assert weighted.n_rows == len(y)


@pytest.mark.parametrize("factor", [10, 1e-3, 1e-100, 1e100])
def test_only_the_ratios_of_weights_matter(data, factor, rng):
    weights = rng.uniform(0.1, 9, len(data[1]))
    plain, scaled = (fb.fit(BUMPS, *data, alpha=0, sample_weight=weights * f) for f in (1, factor))
    assert_allclose([scaled.coef, scaled.stderr], [plain.coef, plain.stderr], rtol=1e-8)
    assert scaled.log_likelihood == pytest.approx(plain.log_likelihood, rel=1e-9)


@pytest.mark.parametrize("n_targets", [1, 2, 9])
def test_several_targets_are_separate_fits(data, n_targets, rng):
    X, y = data
    Y = (y[:, None] + rng.normal(size=(len(y), n_targets))) * 100.0 ** np.arange(n_targets)
    joint = fb.fit(BUMPS, X, Y, alpha=0.1)
    assert (joint.coef.shape, joint.intercept.shape) == ((12, n_targets), (n_targets,))
    for index in {0, n_targets - 1}:
        alone = fb.fit(BUMPS, X, Y[:, index], alpha=0.1)
        assert isinstance(alone.intercept, float)
        for name in ("coef", "intercept", "rss", "beta", "log_likelihood"):
            assert_allclose(getattr(joint, name)[..., index], getattr(alone, name), rtol=1e-8)
        assert_allclose(joint.predict(CENTERS)[:, index], alone.predict(CENTERS), rtol=1e-8)
        assert_allclose(joint.gradient(CENTERS)[..., index], alone.gradient(CENTERS), rtol=1e-7)


def test_the_default_finds_a_curve_in_noise():
    X, y = sample(3000)
    model, (new, _) = fb.fit(fb.Gaussian(150), X, y), sample(500)
    errors = model.predict(new) - 3 - np.sin(3 * new[:, 0]) * new[:, 1]
    assert np.sqrt(np.mean(errors**2)) < 0.03
    assert model.sigma == pytest.approx(0.1, rel=0.05)


def test_a_model_cannot_be_changed():
    fitted = fb.fit(BUMPS, *sample(40), alpha=0.1)
    for model in (fitted, pickle.loads(pickle.dumps(fitted))):
        with pytest.raises(AttributeError):
            model.coef = np.zeros(12)
        with pytest.raises(ValueError, match="read-only"):
            model.coef[0] = 0
        assert_array_equal(model.predict(CENTERS), fitted.predict(CENTERS))


def test_the_magnetic_survey_matches_a_dense_ridge_solve(data_dir):
    survey = pd.read_parquet(data_dir / "britain_magnetic.parquet")[::25]
    X, y = survey[["longitude", "latitude"]].to_numpy(), survey["total_field_anomaly_nt"].to_numpy()
    model = fb.fit(fb.Gaussian(200), X, y, alpha=1e-2)
    design = with_ones(gaussians(X, model.basis.centers, model.basis.width))
    decay = np.diag([0] + [1e-2] * 200)
    expected = design @ np.linalg.solve(design.T @ design + decay, y @ design)
    assert_allclose(model.predict(X), expected, rtol=0, atol=1e-7 * y.std())
