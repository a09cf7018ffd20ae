"""`Model.sample`: the draws have the posterior's mean, quantiles and covariance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbasis as fb
from fastbasis.gram import routes

_rng = np.random.default_rng(0)
X = _rng.random((300, 2))
y = np.sin(6 * X[:, 0]) + X[:, 1] + _rng.normal(0, 0.3, 300)
NEW = np.array([[0.1, 0.5], [0.15, 0.5], [0.9, 0.1], [1.5, 1.5], [1.55, 1.5]])


def assert_quantiles_are_the_interval(model, rows, **options):
    draws = model.sample(rows, 20_000, seed=1, **options)
    low, high = model.interval(rows, 0.9, "mean", **options)
    assert draws.shape == (len(low), 20_000, *low.shape[1:])
    assert_allclose((draws < low[:, None]).mean(axis=1), 0.05, atol=0.007)
    assert_allclose((draws > high[:, None]).mean(axis=1), 0.05, atol=0.007)
    return draws


def test_the_covariance_is_that_of_least_squares():
    design, new = (np.column_stack([np.ones(len(rows)), rows]) for rows in (X[:12], NEW))
    coef, [rss], _, _ = np.linalg.lstsq(design, y[:12])
    covariance = rss / (12 - 3 - 2) * new @ np.linalg.inv(design.T @ design) @ new.T  # Of a t.
    draws = assert_quantiles_are_the_interval(fb.fit(fb.Linear(), X[:12], y[:12]), NEW)
    assert_allclose(draws.mean(axis=1), new @ coef, atol=0.02)
    assert_allclose(np.cov(draws), covariance, atol=0.05 * covariance.max())


@pytest.mark.parametrize("route", [None, routes.sparse_sums.ROUTE])
@pytest.mark.parametrize("basis", [fb.Spline(8), fb.Surface(100)], ids=str)
def test_several_targets_and_sparse_fits(basis, route):
    with routes.forced(route):
        model = fb.fit(basis, X, np.column_stack([y, 50 * (y - np.sin(6 * X[:, 0]))]))
    assert_quantiles_are_the_interval(model, NEW)


def test_radial_curves_open_away_from_the_data_and_stay_smooth():
    model = fb.fit(fb.Gaussian(30, 0.3), X, y)
    draws = assert_quantiles_are_the_interval(model, NEW)
    _, low, high = model.contrast(NEW[3:4], NEW[4:], 0.9)
    assert_allclose(
        np.quantile(draws[3] - draws[4], [0.05, 0.95]), [*low, *high], atol=0.03 * (high - low)[0]
    )


def test_a_family_is_drawn_on_the_scale_of_y():
    counts = np.random.default_rng(2).poisson(np.exp(y / 2 + 1))
    model = fb.fit(fb.Spline(8), X, counts, family="poisson", offset=np.ones(300))
    assert assert_quantiles_are_the_interval(model, NEW, offset=np.arange(5.0)).min() > 0


def test_new_levels_and_missing_inputs():
    labels, new = (X[:, 1] * 20).astype(int), np.array([3, 99])
    assert_quantiles_are_the_interval(fb.fit(fb.Random(), labels, y), new)
    draws = fb.fit(fb.Categorical(unseen="ignore"), labels, y).sample([3, 99, np.nan], 4)
    assert_array_equal(np.isnan(draws).all(axis=1), [False, True, True])


def test_a_seed_gives_the_same_curves_at_any_rows():
    model = fb.fit(fb.Spline(8), X, y)
    draws = model.sample(NEW, 600, seed=5)
    assert_allclose(model.sample(iter([NEW[:1], NEW[1:3]]), 600, 5), draws[:3])
    assert not np.allclose(model.sample(NEW, 600), draws)
    with pytest.raises(ValueError, match="n must"):
        model.sample(NEW, 0)
    with pytest.raises(ValueError, match="lasso"):
        fb.fit(fb.Linear(), X, y, penalty="lasso").sample(NEW, 1)
