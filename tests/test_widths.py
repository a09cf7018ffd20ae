"""Widths that are learned from the targets, and the rule that stands in without them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import cdist

import fastbasis as fb
from fastbasis.fitting.widths.evidence import Observations, SmallFit, deviance

KERNELS = ["matern12", "matern32", "matern52", "thin_plate", "multiquadric", "inverse_multiquadric"]


def radial(kernel, *arguments):
    return fb.Gaussian(*arguments) if kernel == "gaussian" else fb.Radial(kernel, *arguments)


def franke(X):
    a, b = 9 * X.T
    bumps = 0.75 * np.exp(-((a - 2) ** 2 + (b - 2) ** 2) / 4)
    bumps += 0.75 * np.exp(-((a + 1) ** 2) / 49 - (b + 1) / 10)
    bumps += 0.5 * np.exp(-((a - 7) ** 2 + (b - 3) ** 2) / 4)
    return bumps - 0.2 * np.exp(-((a - 4) ** 2) - (b - 7) ** 2)


def friedman(X):
    return 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + X[:, 3:5] @ [10, 5]


def draw(truth, shape, noise, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random(shape)
    return X, truth(X) + rng.normal(0, noise, len(X))


def error(model, truth, n_inputs):
    X = np.random.default_rng(99).random((2000, n_inputs))
    return np.sqrt(np.mean((model.predict(X) - truth(X)) ** 2))


def small_fit(kernel, n_copies, centers=None):
    X, y = draw(franke, (60, 2), 0.05)
    ones, gains = np.ones((60, 1)), np.column_stack([np.ones(60), X[:, 0] > 0.4])[:, :n_copies]
    rows = Observations(X, np.column_stack([y, y**2]), ones, gains, ones)
    return SmallFit(kernel, rows, X[:15] + 0.01 if centers is None else centers)


@pytest.mark.parametrize("n_copies", [1, 2])
@pytest.mark.parametrize("kernel", ["gaussian", *KERNELS])
def test_the_gradient_is_that_of_the_deviance(kernel, n_copies):
    fits, width = [small_fit(kernel, n_copies)], np.array([0.2, 0.35])
    steps = np.exp(1e-3 * np.eye(2))
    rises = [deviance(fits, width * step)[0] - deviance(fits, width / step)[0] for step in steps]
    gradient = deviance(fits, width, with_gradient=True)[1]
    assert_allclose(gradient, np.array(rises) / 2e-3, rtol=0.03, atol=0.1)


def test_the_deviance_is_a_gaussian_process_with_a_free_mean():
    X, y = draw(franke, (60, 2), 0.05)
    contrasts = np.linalg.svd(np.ones((1, 60)))[2][1:]

    def exact(width, targets):
        K = contrasts @ np.exp(-cdist(X / width, X / width, "sqeuclidean") / 2) @ contrasts.T

        def at(log_alpha):
            covariance, own = np.eye(59) + K / np.exp(log_alpha), contrasts @ targets
            misfit = own @ np.linalg.solve(covariance, own)
            return 59 * np.log(misfit) + np.linalg.slogdet(covariance)[1]

        return minimize_scalar(at, bounds=(-15, 5)).fun

    width = np.array([0.15, 0.25])
    found = deviance([small_fit("gaussian", 1, X)], width)[0]
    assert found == pytest.approx(exact(width, y) + exact(width, y**2), abs=0.01)


@pytest.mark.parametrize(
    ("noise", "limits"), [(0, [2e-3, 4e-5, 1e-5]), (0.05, [0.0125, 0.0125, 0.0125])]
)
def test_more_centres_never_hurt(noise, limits):
    X, y = draw(franke, (1000, 2), noise)
    errors = [error(fb.fit(fb.Gaussian(count), X, y), franke, 2) for count in (100, 300, "data")]
    assert np.all(np.less(errors, limits))
    assert errors[2] < 1.05 * errors[1] < 1.1 * errors[0]


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_finds_the_input_that_matters(kernel):
    def truth(X):
        return np.sin(9 * X[:, 1]) + 3 * X[:, 1]

    model = fb.fit(fb.Radial(kernel, 40), *draw(truth, (500, 3), 0.1))
    assert model.basis.width[1] < model.basis.width[[0, 2]].min() / 8
    assert error(model, truth, 3) < 0.045


def test_a_table_of_unequal_inputs_does_as_well_as_gradient_boosting():
    from sklearn.ensemble import HistGradientBoostingRegressor

    (X, y), (new, new_y) = draw(friedman, (3000, 20), 1), draw(friedman, (3000, 20), 1, seed=1)
    models = fb.fit(fb.Gaussian(200), X, y), HistGradientBoostingRegressor().fit(X, y)
    ours, theirs = (np.sqrt(np.mean((model.predict(new) - new_y) ** 2)) for model in models)
    assert ours < min(1.05, theirs)
    assert set(np.argsort(models[0].basis.width)[:5]) == set(range(5))


@pytest.mark.parametrize("seed", [0, 6])
def test_a_small_table_does_not_lose_a_weak_input(seed):
    model = fb.fit(fb.Gaussian("data"), *draw(friedman, (250, 10), 1, seed))
    assert error(model, friedman, 10) < 0.55


def test_a_fast_wave_is_found_among_many_inputs():
    def truth(X):
        return np.sin(30 * X[:, 4]) + X[:, 1]

    assert error(fb.fit(fb.Gaussian(100), *draw(truth, (2000, 10), 0.3)), truth, 10) < 0.06


def test_detail_that_only_the_full_count_resolves_is_found():
    def truth(X):
        return np.sin(42 * X[:, 0]) * np.sin(42 * X[:, 1]) + X[:, 0]

    assert error(fb.fit(fb.Gaussian(700), *draw(truth, (6000, 2), 0.1)), truth, 2) < 0.06


def test_redundant_centres_are_left_out():
    model = fb.fit(fb.Gaussian(600), *draw(lambda X: X[:, 0] ** 2 + X[:, 1], (900, 2), 0.1))
    assert model.basis.n_functions < 100


@pytest.fixture(scope="module")
def learned():
    X, y = draw(lambda X: franke(X[:, :2]), (700, 3), 0.05)
    return X, y, fb.Gaussian(60).resolve(X, y=y)


def test_fit_uses_the_basis_that_resolve_gives(learned):
    X, y, basis = learned
    assert fb.fit(fb.Gaussian(60), X, y, threads=1).basis == basis
    assert fb.accumulate(fb.Gaussian(60), X, y).basis == basis
    assert_array_equal(fb.fit(fb.Gaussian(60, 0.3), X, y).basis.width, 0.3)


def test_units_change_nothing(learned):
    X, y, basis = learned
    scale, shift = np.array([1e-7, 3.0, 1e9]), np.array([0, 1000, -7e9])
    moved = fb.Gaussian(60).resolve(X * scale + shift, np.full(700, 1e-5), y=1e6 + 1e3 * y)
    assert_allclose(moved.width / scale, basis.width, rtol=1e-9)
    assert_allclose((moved.centers - shift) / scale, basis.centers, atol=1e-6)


def test_order_repeats_and_chunks_change_nothing(learned):
    array = pytest.importorskip("dask.array")
    X, y, basis = learned
    rows = np.random.default_rng(0).permutation(np.r_[:700, :700, :300, np.zeros(500, int)])
    assert fb.Gaussian(60).resolve(X[rows], y=y[rows]) == basis
    lazy = array.from_array(X, chunks=(123, 3)), array.from_array(y, chunks=123)
    assert fb.fit(fb.Gaussian(60), *lazy).basis == basis


@pytest.mark.parametrize("kernel", ["gaussian", "thin_plate"])
@pytest.mark.parametrize("n_inputs", [1, 2])
def test_one_wild_input_changes_little(kernel, n_inputs):
    def truth(X):
        return np.sin(9 * X[:, 0]) * X[:, -1]

    X, y = draw(truth, (500, n_inputs), 0.05)
    basis = fb.Gaussian(40) if kernel == "gaussian" else fb.Radial(kernel, 40) + fb.Linear()
    tame = error(fb.fit(basis, X, y), truth, n_inputs)
    X[7, 0] = 9999
    assert error(fb.fit(basis, X, y), truth, n_inputs) < 1.3 * tame


def test_yes_and_no_on_a_lattice_are_not_taken_for_repeats():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 30, 6000) / 29
    chance = 0.5 + 0.4 * np.sin(12 * x)
    model = fb.fit(fb.Gaussian(30), x, 1.0 * (rng.random(6000) < chance))
    assert np.std(model.predict(x) - chance) < 0.025


def test_a_shared_width_suits_a_corridor():
    def truth(X):
        return np.sin(50 * X[:, 0]) * np.cos(2.5 * X[:, 1])

    X, y = draw(truth, (3000, 2), 0.05)
    model = fb.fit(fb.Gaussian(150, "shared"), X * [100, 5], y)
    assert isinstance(model.basis.width, float)
    assert np.std(model.predict(X * [100, 5]) - truth(X)) < 0.014


@pytest.mark.parametrize("n_levels", [3, 400])
def test_other_terms_do_not_hide_the_signal(n_levels):
    rng = np.random.default_rng(0)
    x, z, level = rng.random(3000), rng.normal(size=3000), rng.integers(0, n_levels, 3000)
    y = np.sin(25 * x) + 300 * rng.normal(size=n_levels)[level] + rng.normal(0, 0.1, 3000)
    basis = fb.Gaussian(40).on("x") + fb.Categorical().on("level") + fb.Linear().on("z")
    table = pd.DataFrame({"x": x, "z": z, "level": level, "y": y + 50 * z})
    assert fb.fit(basis, table, "y").sigma < 0.11


def test_curves_that_cancel_on_average_keep_their_widths():
    rng = np.random.default_rng(0)
    x, side = rng.random(800), rng.choice([-1, 1], 800)
    table = pd.DataFrame({"x": x, "side": side, "y": side * np.sin(25 * x)})
    table["y"] += rng.normal(0, 0.1, 800)
    curve = fb.Gaussian(30).on("x")
    for factor in (fb.Categorical(), fb.Linear()):
        assert fb.fit(curve * factor.on("side"), table, "y").sigma < 0.11
    assert fb.fit(curve, table, "y", by="side")[1].sigma < 0.11


def test_a_product_of_two_kernels_learns_both_widths():
    def truth(X):
        return np.sin(6 * X[:, 0]) * X[:, 1]

    first, second = fb.Gaussian(10).on(0), fb.Gaussian(8).on(1)
    for basis in (first * second, first + second + first * second):
        assert error(fb.fit(basis, *draw(truth, (600, 2), 0.05)), truth, 2) < 0.016


def test_weights_say_which_rows_to_believe():
    rng = np.random.default_rng(0)
    x, noise = rng.random(600), np.where(np.arange(600) % 3, 30, 0.05)
    y = np.sin(25 * x) + rng.normal(0, noise)
    model = fb.fit(fb.Gaussian(40), x, y, sample_weight=noise**-2)
    assert np.std(model.predict(x) - np.sin(25 * x)) < 0.025


@pytest.mark.parametrize("kernel", ["gaussian", "matern32", "thin_plate", "multiquadric"])
@pytest.mark.parametrize("n_rows", [1, 2, 4, 7, 30])
def test_targets_that_say_nothing_still_give_a_fit(kernel, n_rows):
    X = np.column_stack([np.arange(n_rows), np.ones(n_rows), np.arange(n_rows) % 3])
    for centers in (1, 5, "data"):
        assert_allclose(fb.fit(radial(kernel, centers), X, np.full(n_rows, 2.0)).predict(X), 2)
    line = fb.fit(radial(kernel, 5) + fb.Linear().on(0), X, 3.0 * X[:, 0])
    assert_allclose(line.predict(X), 3 * X[:, 0], atol=1e-6)


@pytest.mark.parametrize("layout", ["twins", "lines"])
def test_the_rule_without_targets_does_not_collapse(layout):
    rng = np.random.default_rng(0)
    X = np.repeat(rng.random((300, 2)), 2, axis=0) + rng.normal(0, 1e-7, (600, 2))
    if layout == "lines":
        X = np.column_stack([rng.random(900), np.arange(900) % 15 / 14])
    assert error(fb.fit(fb.Gaussian("data").resolve(X), X, franke(X)), franke, 2) < 0.02


@pytest.mark.parametrize("folds", [4, np.arange(60) % 11])
def test_cross_validation_is_not_flattered_by_the_widths(folds):
    ratios = []
    for seed in range(2):
        X, y = draw(lambda X: 0.0, (60, 25), 1, seed)
        seen = fb.Gaussian("data").resolve(X, y=y)
        results = [
            fb.cross_validate(basis, X, y, alphas=["auto"], folds=folds)
            for basis in (fb.Gaussian("data"), seen)
        ]
        assert results[0].model.basis == seen
        ratios.append([result.mse[0] / y.var() for result in results])
    honest, flattered = np.mean(ratios, axis=0)
    assert flattered < 0.97 < honest


def test_cross_validation_hides_the_same_rows_on_dask():
    array = pytest.importorskip("dask.array")
    X, y = draw(franke, (100, 2), 0.1)
    lazy = array.from_array(X, chunks=(37, 2)), array.from_array(y, chunks=37)
    errors = [
        fb.cross_validate(fb.Gaussian(12), *rows, alphas=["auto"], folds=3).mse
        for rows in ((X, y), lazy)
    ]
    assert_allclose(*errors, rtol=1e-6)


def test_the_summary_shows_the_widths_by_input():
    X, y = draw(lambda X: np.sin(6 * X[:, 1]), (300, 2), 0.1)
    model = fb.fit(fb.Gaussian(20), pd.DataFrame(X, columns=["idle", "busy"]), y)
    rows = [line.split() for line in str(model.summary()).splitlines()]
    shown = {row[0]: float(row[1]) for row in rows if row and row[0] in ("idle", "busy")}
    assert list(shown) == ["busy", "idle"]
    assert_allclose([shown["idle"], shown["busy"]], model.basis.width, rtol=1e-3)


def test_messages_say_what_to_write():
    with pytest.raises(ValueError, match=r'Leave it out to learn .* width="shared"'):
        fb.Gaussian(9, width="auto")
    x = np.arange(30_000.0)
    for basis in (fb.Gaussian("data"), fb.Gaussian("data") + fb.Linear(), fb.Gaussian(x, 1)):
        with pytest.raises(ValueError, match=r"30,000 functions.*Give a count of centres"):
            fb.fit(basis, x, x)
