"""Penalty matrices that are singular or ill-conditioned, and the penalties of products."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge

import fastbasis as fb


def bends(size):
    rows = np.diff(np.eye(size), 2, axis=0)
    return rows.T @ rows


@pytest.mark.parametrize("alpha", [1e-5, 0.01])
@pytest.mark.parametrize(("n_inputs", "width"), [(3, 0.35), (3, 0.1), (2, 1.0), (1, 0.2)])
def test_a_kernel_matrix_as_the_penalty_is_kernel_ridge(n_inputs, width, alpha, rng):
    X, X_new = rng.random((2, 400, n_inputs))
    X[-3:] = X[:3] + np.array([[0], [1e-12], [1e-8]])
    y, basis = np.sin(5 * X).sum(axis=1) + rng.normal(0, 0.1, 400), fb.Gaussian(X, width)
    model = fb.fit(basis, X, y, alpha=alpha, penalty=basis(X), intercept=False)
    peer = KernelRidge(alpha=alpha, kernel="rbf", gamma=0.5 / width**2).fit(X, y)
    assert_allclose(model.predict(X_new), peer.predict(X_new), atol=1e-6 / alpha**0.5)


@pytest.mark.parametrize("knots", [8, 120])
@pytest.mark.parametrize("ridge", [0, 1])
def test_one_matrix_may_hold_a_kernel_beside_a_true_null_space(knots, ridge, rng):
    X = rng.random((300, 3))
    y = np.sin(5 * X[:, 0]) + 30 * X[:, 1] + X[:, 2] + rng.normal(0, 0.1, 300)
    bumps, spline = fb.Gaussian(X[:, 0], 0.3), fb.Spline(knots, bounds=(0, 1), spacing="even")
    kernel, splines = bumps(X[:, 0]), spline(X[:, 1])
    matrix = scipy.linalg.block_diag(kernel, 1e6 * bends(knots + 2), ridge)
    basis = bumps.on(0) + spline.on(1) + fb.Linear().on(2)
    model = fb.fit(basis, X, y, alpha=0.1, penalty=matrix)
    rest, noise = np.c_[splines, X[:, 2]], np.linalg.inv(np.eye(300) + kernel / 0.1)
    coef = np.linalg.solve(rest.T @ noise @ rest + 0.1 * matrix[300:, 300:], rest.T @ noise @ y)
    assert_allclose(model.predict(X), y - noise @ (y - rest @ coef), atol=1e-5)
    assert np.isfinite(model.predict(X, return_std=True)[1]).all()
    assert np.isfinite(model.stderr).all()


@pytest.mark.parametrize("diagonal", [(1, 0, 1), (0, 0, 1), (1, 0, 0)])
def test_a_matrix_may_spare_some_powers(diagonal, rng):
    x, y = 5 + rng.random(50), rng.normal(size=50)
    model = fb.fit(fb.Polynomial(3), x, y, alpha=2.0, penalty=np.diag(diagonal))
    rows = np.r_[x[:, None] ** np.arange(4), np.diag(np.sqrt([0, *diagonal])) * 2**0.5]
    assert_allclose(model.coef, np.linalg.lstsq(rows, np.pad(y, (0, 4)))[0][1:], atol=1e-8)


def test_each_level_has_its_own_strength(rng):
    x, level = rng.random(2000), rng.integers(4, size=2000)
    truth = np.where(level == 0, np.sin(25 * x), level * x)
    basis, X = fb.Spline(20).on(0) * fb.Categorical().on(1), np.c_[x, level]
    model = fb.fit(basis, X, truth + rng.normal(0, 0.3, 2000))
    assert next(iter(model.alpha)).startswith("Spline(x0) * Categorical(x1) [x1=0")
    assert 20 < model.dof < 32
    assert np.std((model.predict(X) - truth)[level > 0]) < 0.03


def test_very_many_levels_share_a_strength(rng):
    X = np.c_[rng.random(2000), rng.integers(51, size=2000)]
    model = fb.fit(fb.Spline(3).on(0) * fb.Categorical().on(1), X, rng.normal(size=2000))
    assert len(model.alpha) == 1


def test_a_rough_surface_does_not_overshoot_where_it_has_no_data(rng):
    X = rng.random((100_000, 2))
    X = X[abs(X[:, 0] - X[:, 1]) < 0.25]
    waves = rng.normal(0, 60, (2, 40))
    y = np.cos(X @ waves + rng.uniform(0, 6, 40)).sum(axis=1)
    statistics = fb.accumulate(fb.Spline(22).on(0) * fb.Spline(22).on(1), X, y)
    model, box = statistics.solve(), rng.random((3000, 2))
    assert abs(model.predict(box)).max() < 2.5 * abs(y).max()
    assert abs(statistics.solve(1e-4, penalty="smooth").predict(box)).max() > 10 * abs(y).max()


def test_the_slope_penalty_vanishes_on_smooth_data(rng):
    X = rng.random((3000, 2))
    y = np.sin(3 * X[:, 0]) * X[:, 1] + 2 * X[:, 0] + rng.normal(0, 0.05, 3000)
    statistics = fb.accumulate(fb.Spline(10).on(0) * fb.Spline(10).on(1), X, y)
    model = statistics.solve()
    without = statistics.solve(model.alpha | {"Spline(x0) * Spline(x1) [slope]": 0})
    assert_allclose(model.predict(X), without.predict(X), atol=0.005)
