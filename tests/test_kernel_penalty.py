"""The kernel's own penalty: its equals in other libraries, the square solve, and its error bars."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import RBFInterpolator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.kernel_ridge import KernelRidge
from test_widths import KERNELS, draw, error, franke, radial

import fastbasis as fb

NEW = np.random.default_rng(5).uniform(-0.2, 1.2, (200, 2))


def by_square_solve(basis, X, y, sample_weight=None, **options):
    model = fb.fit(basis, X, y, sample_weight=sample_weight, **options)
    assert model.route == "square"
    return model


def by_statistics(basis, X, y, sample_weight=None, **options):
    return fb.accumulate(basis, X, y, sample_weight=sample_weight).solve(**options)


both_ways = pytest.mark.parametrize("fit", [by_square_solve, by_statistics])


@both_ways
@pytest.mark.parametrize("width", [0.05, 0.4, 3.0])
def test_it_is_kernel_ridge(fit, width):
    X, y = draw(franke, (300, 2), 0.05)
    weights, y = np.random.default_rng(1).uniform(0.2, 5, 300), np.column_stack([y, 3 - y**2])
    theirs = KernelRidge(0.01, kernel="rbf", gamma=0.5 / width**2).fit(X, y, weights)
    options = {"alpha": 0.01, "penalty": "kernel", "intercept": False}
    model = fit(fb.Gaussian("data", width), X, y, weights, **options)
    assert_allclose(model.predict(NEW), theirs.predict(NEW), atol=1e-6)
    assert_allclose(model.rss, weights @ (y - theirs.predict(X)) ** 2, rtol=1e-6)


@both_ways
@pytest.mark.parametrize("alpha", [0, 0.01])
@pytest.mark.parametrize("kernel", ["thin_plate", "multiquadric"])
def test_with_side_conditions_it_is_rbf_interpolator(fit, kernel, alpha):
    X, y = draw(franke, (150, 2), 0.02)
    basis, name, width = fb.Radial(kernel, "data", 0.05), kernel, 0.05
    if kernel == "thin_plate":
        basis, name, width = basis.replace(width=1.0) + fb.Linear(), "thin_plate_spline", 1.0
    theirs = RBFInterpolator(X, y, kernel=name, smoothing=alpha, epsilon=1 / width)
    model = fit(basis, X + 1000, y, alpha=alpha, penalty="kernel")
    assert_allclose(model.predict(NEW + 1000), theirs(NEW), atol=1e-6)
    assert_allclose(model.basis(NEW + 1000) @ model.coef + model.intercept, theirs(NEW), atol=1e-6)


@both_ways
@pytest.mark.parametrize(("kernel", "theirs"), [("gaussian", RBF(0.2)), ("matern32", Matern(0.2))])
def test_error_bars_are_a_gaussian_process(fit, kernel, theirs, tmp_path):
    X, y = draw(franke, (120, 2), 0.05)
    model = fit(radial(kernel, "data", 0.2), X, y, alpha=0.03, penalty="kernel", intercept=False)
    process = GaussianProcessRegressor(theirs, alpha=0.03, optimizer=None).fit(X, y)
    new = 2 * NEW - 0.5
    covariance = process.predict(new, return_cov=True)[1] * model.sigma**2 / 0.03
    model.save(tmp_path / "model.fb")
    for twin in (model, fb.load(tmp_path / "model.fb"), pickle.loads(pickle.dumps(model))):
        std = twin.predict(new, return_std=True)[1]
        assert_allclose(std**2, covariance.diagonal() + model.sigma**2, rtol=1e-5)
    _, low, high = model.contrast(new, new[:3])
    mixing = np.eye(200) - (np.arange(200) < 3) / 3
    reach = np.ptp(model.interval(new, kind="mean"), axis=0) / np.sqrt(covariance.diagonal())
    assert_allclose(high - low, reach * np.sqrt((mixing @ covariance @ mixing.T).diagonal()), 1e-4)


@pytest.mark.parametrize("kernel", ["gaussian", *KERNELS])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_square_solve_is_the_least_norm_interpolant(kernel, intercept):
    X, y = draw(franke, (80, 2), 0.05)
    basis, options = radial(kernel, "data", 0.06), {"alpha": 0, "intercept": intercept}
    square, ordinary = (
        by_square_solve(basis, X, y, **options),
        by_statistics(basis, X, y, **options),
    )
    assert_allclose(square.coef, ordinary.coef, atol=1e-7 * abs(ordinary.coef).max())
    assert_allclose(square.predict(X), y, atol=1e-9)
    assert (square.rank, square.n_rows, square.r2) == (80, 80, pytest.approx(1))


def test_the_square_solve_skips_unusable_rows_and_leaves_repeats_alone():
    X, y = draw(franke, (60, 2), 0.05)
    y[3] = np.nan
    model = by_square_solve(fb.Gaussian("data", 0.1), X, y, alpha=0, missing="drop")
    assert (model.n_rows, model.n_dropped) == (59, 1)
    X[5] = X[4]
    model = fb.fit(fb.Gaussian("data", 0.1), X, y, alpha=0, missing="drop")
    assert_allclose(model.predict(X[4:5]), y[4:6].mean())


@pytest.mark.parametrize("kernel", ["gaussian", "matern52", "multiquadric", "thin_plate"])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_learned_widths_still_interpolate(kernel, noise):
    X = np.arange(250)[:, None] * [0.7548776662, 0.5698402910] % 1
    y = franke(X) + np.random.default_rng(0).normal(0, noise, 250)
    model = fb.fit(radial(kernel, "data"), X, y, alpha=0)
    assert_allclose(model.predict(X), y, atol=1e-8)
    assert error(model, franke, 2) < (0.12 if noise else 0.01)


def test_a_bare_number_is_ridge_and_the_chosen_strength_comes_back():
    X, y = draw(franke, (300, 2), 0.05)
    model = fb.fit(fb.Gaussian(30), X, y)
    ridge, design = fb.fit(model.basis, X, y, alpha=0.1, intercept=False), model.basis(X)
    assert_allclose(ridge.coef, np.linalg.solve(design.T @ design + 0.1 * np.eye(30), y @ design))
    again = fb.fit(model.basis, X, y, alpha=model.alpha)
    assert_allclose(again.predict(NEW, True), model.predict(NEW, True), atol=1e-8)


def test_the_kernel_penalty_needs_radial_functions():
    with pytest.raises(ValueError, match="no Gaussian or Radial"):
        fb.fit(fb.Linear(), [0, 1, 2], [0, 1, 3], alpha=1, penalty="kernel")


def test_a_thin_plate_alone_follows_a_trend():
    def truth(X):
        return franke(X) + 5 * X[:, 0]

    X, y = draw(truth, (400, 2), 0.01)
    alone = fb.Radial("thin_plate", 100, "shared")
    errors = [error(fb.fit(basis, X, y), truth, 2) for basis in (alone, alone + fb.Linear())]
    assert errors[0] < 1.5 * errors[1]


@pytest.mark.parametrize("kernel", ["gaussian", *KERNELS])
def test_bands_cover_a_hole_and_the_outside(kernel):
    covered = {"data": [], "hole": [], "outside": []}
    for seed in range(3):
        X, y = draw(franke, (800, 2), 0.02, seed)
        in_hole = np.hypot(*(X - [0.3, 0.7]).T) < 0.2
        is_outside = X[:, 0] > 0.8
        is_seen = ~(in_hole | is_outside)
        model = fb.fit(radial(kernel, 150), X[is_seen], y[is_seen])
        new_y = franke(X) + np.random.default_rng(9 + seed).normal(0, 0.02, 800)
        low, high = model.interval(X)
        for name, rows in zip(covered, (is_seen, in_hole, is_outside), strict=True):
            covered[name].append(((low < new_y) & (new_y < high))[rows].mean())
    assert 0.92 < np.mean(covered["data"]) < 0.99
    assert min(np.mean(covered["hole"]), np.mean(covered["outside"])) > 0.8


@pytest.mark.parametrize("centers", [300, "data"])
def test_without_noise_the_band_still_opens(centers):
    X, y = draw(franke, (800, 2), 0)
    in_hole = np.hypot(*(X - 0.5).T) < 0.2
    model = fb.fit(fb.Gaussian(centers), X[~in_hole], y[~in_hole])
    mean, std = model.predict(np.vstack([X[in_hole], [9, 9]]), return_std=True)
    assert np.mean(abs(mean[:-1] - y[in_hole]) < 2 * std[:-1]) > 0.9
    assert 0.8 < std[-1] / y.std() < 2


def test_far_away_the_band_has_the_size_of_the_signal():
    rng = np.random.default_rng(0)
    x, side = rng.random(600), rng.choice([-2.0, 2.0], 600)
    y = np.sin(25 * x) + np.cos(41 * x) + rng.normal(0, 0.05, 600)
    std = fb.fit(fb.Gaussian(60), x, np.column_stack([y, 10 * y])).predict([50.0], True)[1]
    assert np.all((std / [1, 10] > 0.8) & (std / [1, 10] < 4))
    basis = fb.Gaussian(60).on("x") * fb.Linear().on("side")
    model = fb.fit(basis, pd.DataFrame({"x": x, "side": side}), y * side)
    far = model.predict(pd.DataFrame({"x": 50.0, "side": [1.0, 3.0, np.nan]}), True)[1]
    assert_allclose(far, std[0, 0] * np.array([1, 3, np.nan]), rtol=0.3)
