"""What the data cannot determine has no error bar, and a harmless overlap draws no remark."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import fastbasis as fb

A, B = fb.Categorical().on(0), fb.Categorical().on(1)
CELLS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def is_open(model, X):
    low, high = model.interval(X, kind="mean")
    assert_array_equal(np.isinf(model.predict(X, return_std=True)[1]), high == np.inf)
    assert_array_equal(low == -np.inf, high == np.inf)
    assert np.isfinite(model.predict(X)).all()
    assert not np.isnan(high).any()
    return (high == np.inf).tolist()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weight", [1e-12, 1, 1e12])
@pytest.mark.parametrize(
    "basis",
    [
        A * B,
        A + B + A * B,
        (first := fb.Categorical(drop_first=True)).on(0, 1)
        + first.on(0) * first.on(1)
        + fb.Constant(),
    ],
    ids=["cells", "effects", "contrasts"],
)
def test_an_absent_pair_has_an_infinite_band(basis, weight, intercept, rng):
    X = CELLS[:3].repeat(50, axis=0)
    y, weights = 100 + X @ [10, 20] + rng.normal(size=150), np.full(150, weight)
    model = fb.fit(basis, X, y, intercept=intercept, sample_weight=weights)
    for twin in (model, pickle.loads(pickle.dumps(model))):
        assert is_open(twin, CELLS) == [False, False, False, True]
    assert np.isnan(model.stderr[[name.count("=1") == 2 for name in model.basis.names]]).all()
    assert "does not determine" in str(model.summary())
    _, low, _ = model.contrast(CELLS, CELLS[:1])
    assert np.isinf(low).tolist() == [False, False, False, True]


def test_the_other_cells_keep_their_standard_errors(rng):
    model = fb.fit(A * B, CELLS[:3].repeat(50, axis=0), rng.normal(size=150))
    assert np.isnan(model.stderr).tolist() == [False, False, False, True]
    assert np.isnan(model.covariance).sum() == 7
    assert "does not determine x0=1 * x1=1." in str(model.summary()).replace(".0", "")


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_an_input_that_is_constant_within_groups_is_not_estimable(origin, rng):
    group, other, x = rng.integers(8, size=400), rng.integers(3, size=400), rng.normal(size=400)
    X = np.c_[origin + 100 * rng.normal(size=8)[group], x, group, other]
    y = rng.normal(size=8)[group] + x + rng.normal(size=400)
    model = fb.fit(fb.Linear().on(0, 1) + fb.Categorical().on(2, 3), X, y)
    assert np.isnan(model.stderr).tolist() == [True, False, *[True] * 8, *[False] * 3]
    peer = sm.OLS(y, np.c_[x, np.eye(8)[group], np.eye(3)[other, 1:]]).fit()
    assert_allclose(model.stderr[1], peer.bse[0])
    assert not any(is_open(model, X))
    assert all(is_open(model, X + np.array([1, 0, 0, 0])))


@pytest.mark.parametrize("spacing", ["even", "quantile"])
@pytest.mark.parametrize("knots", [5, 40])
@pytest.mark.parametrize("alpha", ["auto", 0])
def test_a_line_beside_a_spline_is_not_estimable_but_their_sum_is(alpha, knots, spacing, rng):
    x, new = rng.random(2000) ** 2, np.array([0.3, 0.7, -50.0, 1e4])
    y, spline = np.sin(5 * x) + rng.normal(0, 0.1, 2000), fb.Spline(knots, spacing=spacing)
    model, alone = (
        fb.fit(fb.Linear() + spline, x, y, alpha=alpha),
        fb.fit(spline, x, y, alpha=alpha),
    )
    assert np.isnan(model.stderr[0])
    assert "does not determine x0, Spline(x0)" in str(model.summary())
    assert_allclose(model.predict(new, True), alone.predict(new, True), rtol=1e-4)
    assert all(np.isinf(std).all() for std in model.predict_terms(new, True)[1].values())


@pytest.mark.parametrize("options", [{}, {"alpha": 0.1}, {"intercept": False}], ids=str)
@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize("with_spline", [False, True])
def test_an_ignored_label_has_an_infinite_band(with_spline, drop_first, options, rng):
    X = np.c_[rng.integers(4, size=200), rng.random(200)]
    basis = fb.Categorical(unseen="ignore", drop_first=drop_first).on(0)
    basis = basis + fb.Spline(6).on(1) if with_spline else basis
    model = fb.fit(basis, X, X[:, 0] + rng.normal(size=200), **options)
    new = np.array([[0, 0.5], [3, 0.5], [9, 0.5]])
    assert is_open(model, new) == [False, False, True]
    assert np.isinf(model.contrast(new, new[:1])[1]).tolist() == [False, False, True]
    assert np.isfinite(model.stderr).all()
    assert np.isnan(model.predict([[np.nan, 0.5]], True)).all()


def test_labels_that_were_ignored_in_training_form_a_known_group(rng):
    labels = rng.integers(5, size=200)
    model = fb.fit(fb.Categorical([0, 1], unseen="ignore"), labels, rng.normal(size=200))
    assert not any(is_open(model, [0, 4, 9]))


@pytest.mark.parametrize("with_main", [False, True])
def test_a_level_without_rows_has_no_curve(with_main, rng):
    X = np.c_[1 + rng.integers(2, size=300), rng.random(300)]
    labels = fb.Categorical(range(3)).on(0)
    basis = labels * fb.Spline(6).on(1)
    model = fb.fit(labels + basis if with_main else basis, X, rng.normal(size=300))
    assert is_open(model, [[0, 0.5], [1, 0.5], [2, 7.0]]) == [True, False, False]
    assert np.isnan(model.stderr).tolist() == ["x0=0" in name for name in model.basis.names]


def test_unpenalised_splines_are_open_in_a_gap_and_powers_between_their_values(rng):
    x = np.r_[rng.uniform(0, 0.3, 200), rng.uniform(0.7, 1, 200)]
    model = fb.fit(fb.Spline(30, spacing="even"), x, rng.normal(size=400), alpha=0)
    assert is_open(model, [0.1, 0.5, 0.9]) == [False, True, False]
    model = fb.fit(fb.Polynomial(4), np.arange(90) % 3 + 10, rng.normal(size=90))
    assert is_open(model, [10, 10.5, 12]) == [False, True, False]
    model = fb.fit(fb.Fourier(6, 1.0), 1958 + np.arange(600) / 12, rng.normal(size=600))
    assert is_open(model, [2100.25, 2000.04]) == [False, True]


def test_an_exact_fit_is_still_open_where_it_has_no_rows():
    model = fb.fit(A * B, CELLS[:3], [1.0, 2.0, 3.0])
    assert model.interval(CELLS)[1][3] == np.inf


S, T, LINE = fb.Spline(6).on(2), fb.Spline(5).on(3), fb.Linear().on(3)
HARMLESS = [A + B, A + B + A * B, S + T + A, S + T + S * T, A + S + A * S, LINE + A * LINE]
HARMLESS += [S + LINE + S * LINE, A * S + B, S * A + S * A * LINE + S]


@pytest.mark.parametrize("options", [{}, {"alpha": 0}, {"intercept": False}], ids=str)
@pytest.mark.parametrize("basis", HARMLESS, ids=range(len(HARMLESS)))
def test_harmless_overlaps_draw_no_remark(basis, options, rng):
    X = np.c_[rng.integers(3, size=(900, 2)), rng.random((900, 2))]
    model = fb.fit(basis, X, rng.normal(size=900), **options)
    assert np.isfinite(np.append(model.stderr, model.intercept_stderr)).all()
    assert not any(is_open(model, X * [1, 1, 30, 30]))
    assert "determine" not in str(model.summary())
