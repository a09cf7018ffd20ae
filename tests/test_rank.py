"""Designs that do not determine their coefficients: the rank, and the solution of least norm."""

import mpmath
import numpy as np
import pytest
from contract import FEEDS
from numpy.testing import assert_allclose

import fastbasis as fb


def least_norm(design, y, intercept=True):
    """`coef` as the limit of ridge, in exact arithmetic."""
    with mpmath.workdps(400):
        columns = np.c_[np.ones((len(y), int(intercept))), design]
        A, penalty = mpmath.matrix(columns.tolist()), mpmath.eye(columns.shape[1])
        penalty[0, 0] = int(not intercept)
        gram = A.T * A + mpmath.mpf("1e-180") * penalty
        theta = mpmath.lu_solve(gram, A.T * mpmath.matrix(y.tolist()))
        return np.array(list(theta), float)[intercept:]


def test_a_repeated_centre_shares_its_coefficient(rng):
    x, y = rng.random(300), rng.normal(size=300)
    once = fb.fit(fb.Gaussian([0.1, 0.5, 0.9], 0.2), x, y, alpha=0)
    twice = fb.fit(fb.Gaussian([0.1, 0.5, 0.9, 0.5], 0.2), x, y, alpha=0)
    assert twice.rank == once.rank == 4
    assert_allclose(twice.coef, once.coef[[0, 1, 2, 1]] * [1, 0.5, 1, 0.5], rtol=1e-10)


@pytest.mark.parametrize("feed", FEEDS)
@pytest.mark.parametrize("value", [7.0, 0.1, 1.7e9])
def test_a_constant_input_adds_nothing(feed, value, rng):
    x, y, weights = rng.normal(size=400), rng.normal(size=400), rng.uniform(0.1, 3, 400)
    model = FEEDS[feed](fb.Linear(), np.c_[x, np.full(400, value)], y, weights, rng).solve()
    without = fb.fit(fb.Linear(), x, y, sample_weight=weights)
    assert model.rank == 2
    assert_allclose(model.coef, [*without.coef, 0], atol=1e-12)
    assert_allclose([model.intercept, model.sigma], [without.intercept, without.sigma])


@pytest.mark.parametrize("feed", FEEDS)
@pytest.mark.parametrize("alpha", [0, 1e-12])
def test_start_duration_and_end_are_one_short(feed, alpha, rng):
    start, duration = 1.7e9 + 1e5 * rng.random(500), 100 * rng.random(500)
    X, y = np.c_[start, duration, start + duration], 0.03 * duration + rng.normal(size=500)
    model = FEEDS[feed](fb.Linear(), X, y, None, rng).solve(alpha)
    assert model.rank == 3
    assert_allclose(model.coef, [-0.01, 0.02, 0.01], atol=0.005)


@pytest.mark.parametrize("alpha", [0, 1e-25])
@pytest.mark.parametrize(
    ("times", "period"), [(np.arange(600.0), 12), (1958 + np.arange(600) / 12, 1)]
)
def test_monthly_data_does_not_fit_its_zero_sine(times, period, alpha, rng):
    y = rng.normal(size=600)
    model = fb.fit(fb.Fourier(6, period), times, y, alpha=alpha)
    assert model.rank == 12
    assert abs(model.coef[-1]) < 1e-9
    assert_allclose(model.predict(times[:12]), y.reshape(-1, 12).mean(axis=0), atol=1e-9)


@pytest.mark.parametrize("feed", FEEDS)
def test_a_product_that_is_zero_on_every_row_is_not_fitted(feed, rng):
    arm = np.sort(np.r_[(half := rng.random(200)), -half])
    X, y = np.r_[np.c_[arm, 0 * arm], np.c_[0 * arm, arm]], rng.normal(size=800)
    model = FEEDS[feed](fb.Polynomial(2), X, y, None, rng).solve()
    assert model.rank == 5
    assert abs(model.coef[3]) < 1e-9


DEFICIENT = {
    "repeated terms": (fb.Linear() + fb.Polynomial(2), lambda x: x + 100),
    "a constant term": (fb.Constant() + fb.Linear(), lambda x: x),
    "multiples": (fb.Linear(), lambda x: x[:, [0, 0, 1, 1]] * [2.0**-30, 2.0**30, 1, 8]),
    "sums of unlike sizes": (fb.Linear(), lambda x: x @ [[1, 0, 2.0**20], [0, 2.0**-20, 2.0**20]]),
    "a line": (fb.Polynomial(2), lambda x: x[:, :1] * [1, 4] + [0, 32]),
    "three values": (fb.Polynomial(5), lambda x: x[:, :1] % 3 + 10),
    "two sets of labels": (fb.Categorical(), lambda x: x % 3),
    "slopes by label": (
        fb.Categorical().on(0) * fb.Linear().on(1) + fb.Linear().on(1),
        lambda x: x % 4,
    ),
    "labels and powers": (fb.Categorical().on(0, 1) + fb.Polynomial(2).on(1), lambda x: x % 4),
    "labels and a constant": (
        fb.Constant() + fb.Linear().on(0) + fb.Categorical().on(1),
        lambda x: x,
    ),
    "linear splines": (fb.Spline(5, 1, bounds=(0, 16)) + fb.Linear(), lambda x: x),
    "empty intervals": (fb.Spline(9, 1, bounds=(0, 64)), lambda x: x[:, :1]),
    "a far centre": (fb.Gaussian([2.0, 8, 8, 30, 1e3], 2.0), lambda x: x[:, :1]),
}


@pytest.mark.parametrize("name", DEFICIENT)
@pytest.mark.parametrize("intercept", [True, False])
def test_coefficients_have_the_least_norm_in_the_users_units(name, intercept, rng):
    basis, inputs = DEFICIENT[name]
    X, y = inputs(rng.integers(16, size=(60, 2)).astype(float)), rng.normal(size=60)
    model = fb.fit(basis, X, y, alpha=0, intercept=intercept)
    design = model.basis(X)
    expected = least_norm(design, y, intercept)
    effects = np.linalg.norm(design, axis=0)
    assert_allclose(model.coef * effects, expected * effects, rtol=1e-7, atol=1e-9)
    assert_allclose(model.coef, expected, atol=1e-7 * abs(expected).max())
    assert_allclose(model.predict(X), model.intercept + design @ model.coef, atol=1e-8)


@pytest.mark.parametrize("feed", FEEDS)
def test_splines_and_labels_each_lose_one_rank_to_the_intercept(feed, rng):
    X, y = np.c_[rng.random((3000, 2)), rng.integers(30, size=3000)], rng.normal(size=3000)
    basis = (fb.Spline(8).on(0, 1) + fb.Categorical().on(2)).resolve(X)
    model = FEEDS[feed](basis, X, y, None, rng).solve(0)
    design = basis(X)
    assert model.rank == 1 + 50 - 3
    expected = np.linalg.lstsq(design - design.mean(axis=0), y - y.mean(), rcond=1e-10)[0]
    assert_allclose(model.coef, expected, atol=1e-9)


@pytest.mark.parametrize("n_labels", [3, 300])
def test_labels_can_stand_in_for_the_intercept_beside_powers_of_timestamps(n_labels, rng):
    X = np.c_[1.7e9 + 1e5 * rng.random(3000), rng.integers(n_labels, size=3000)]
    basis, y = fb.Polynomial(5).on(0) + fb.Categorical().on(1), rng.normal(size=3000)
    without, usual = fb.fit(basis, X, y, intercept=False), fb.fit(basis, X, y)
    assert (without.rank, without.intercept) == (usual.rank, 0)
    assert_allclose(without.predict(X, return_std=True), usual.predict(X, True), atol=1e-10)
    assert_allclose(without.coef[:5], usual.coef[:5])
    assert_allclose(without.coef[5:], usual.coef[5:] + usual.intercept)


def test_gaussians_at_the_rows_interpolate(rng):
    X, y = rng.random((25, 2)), rng.normal(size=25)
    model = fb.fit(fb.Gaussian("data", 0.2), X, y, alpha=0)
    assert model.rank == 25
    assert np.isnan(model.sigma)
    assert_allclose(model.coef, least_norm(model.basis(X), y), rtol=1e-8)


@pytest.mark.parametrize("alpha", [0, "auto"])
def test_points_on_a_level_line_give_a_finite_fit(alpha, rng):
    X = np.c_[rng.integers(6, size=200), np.full(200, 3.0)]
    model = fb.fit(fb.Gaussian(20), X, X[:, 0] ** 2, alpha=alpha)
    assert (np.asarray(model.basis.width) > 0).all()
    assert_allclose(model.predict(X), X[:, 0] ** 2, atol=1e-3 if alpha else 1e-6)


def test_no_functions_and_no_intercept_is_refused():
    with pytest.raises(ValueError, match="nothing to fit"):
        fb.fit(fb.Polynomial(0), [1, 2, 3], [1, 2, 6], intercept=False)
