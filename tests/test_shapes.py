"""Splines that rise, fall or bend one way, held to constrained least squares in the open."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear
from sklearn.isotonic import IsotonicRegression

import fastbasis as fb

SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}
GRID = np.linspace(-3, 4, 1401)


def assert_shape(values, shape):
    order, sign = SHAPES[shape]
    assert (sign * np.diff(values, order, axis=0)).min() > -1e-11 * max(1, abs(values).max())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("alpha", ["auto", 0, 0.3])
def test_it_is_the_constrained_minimum(shape, alpha, rng):
    X = rng.random((300, 2))
    y = np.sin(9 * X[:, 0]) + 2 * X[:, 1] + rng.normal(0, 0.3, 300)
    basis = fb.Spline(12, shape=shape).on(0) + fb.Linear().on(1)
    model = fb.fit(basis, X, y, alpha=alpha, penalty="smooth")
    strength = model.alpha["Spline(x0)"] if alpha == "auto" else alpha
    # The coefficients are running sums of their differences, which have one sign.
    order, sign = SHAPES[shape]
    summing = sign * np.linalg.matrix_power(np.tri(14), order)
    design, bends = model.basis(X), np.sqrt(strength) * np.diff(summing, 2, axis=0)
    matrix = np.block([[design[:, :14] @ summing, X[:, 1:]], [bends, np.zeros((12, 1))]])
    lows = np.r_[[-np.inf] * order, np.zeros(14 - order), -np.inf]
    best = lsq_linear(matrix, np.append(y, np.zeros(12)), (lows, np.inf), "bvls", tol=1e-14).x
    assert_allclose(model.predict(X), matrix[:300] @ best, atol=1e-7)
    assert_allclose(model.rss, np.sum((y - model.predict(X)) ** 2))
    assert_allclose(model.intercept + design @ model.coef, model.predict(X), atol=1e-10)


def test_steps_are_isotonic_regression(rng):
    x = np.repeat(np.arange(30.0), 3)
    y = np.sqrt(x) + rng.normal(size=90)
    model = fb.fit(fb.Spline(np.arange(31) - 0.5, 0, shape="increasing"), x, y, alpha=0)
    assert_allclose(model.predict(x), IsotonicRegression().fit_transform(x, y), atol=1e-10)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(12))
def test_it_holds_everywhere_whatever_the_data(shape, seed):
    rng = np.random.default_rng(seed)
    n_rows = [6, 60, 3000][seed % 3]
    x = rng.random(n_rows) ** [1, 8][seed % 2]
    curve = [np.sin(12 * x), -x, 1e6 + 1.0 * (x > 0.5), x**2][seed % 4]
    y = curve + rng.normal(0, [0.2, 0, 0.01][seed // 4], n_rows)
    spline = fb.Spline([None, 25][seed // 6], 1 + seed % 5, shape=shape)
    for alpha in ("auto", 0):
        assert_shape(fb.fit(spline, x, y, alpha=alpha).predict(GRID), shape)


def test_a_shape_that_the_fit_has_already_changes_nothing(rng):
    x = rng.random(2000)
    y = np.exp(2 * x) + rng.normal(0, 0.05, 2000)
    shaped, free = (fb.fit(fb.Spline(10, shape=shape), x, y) for shape in ("increasing", None))
    assert_allclose(shaped.interval(GRID), free.interval(GRID))


def test_each_input_and_each_target_keeps_it(rng):
    X = rng.random((500, 2))
    Y = np.c_[np.sin(7 * X).sum(axis=1), -X[:, 0]] + rng.normal(0, 0.2, (500, 2))
    model = fb.fit(fb.Spline(shape="increasing"), X, Y)
    for share in model.predict_terms(np.c_[GRID, GRID]).values():
        assert_shape(share, "increasing")
    alone = fb.fit(fb.Spline(shape="increasing"), X, Y[:, 1])
    assert_allclose(model.predict(X)[:, 1], alone.predict(X), atol=0.01)


CURVE = fb.Spline(8, shape="increasing").on(0)
LEVEL = fb.Spline(4, extrapolate="constant").on(1)


@pytest.mark.parametrize(
    "basis",
    [
        CURVE * fb.Categorical().on(1),
        CURVE + fb.Categorical().on(1) + CURVE * fb.Categorical(drop_first=True).on(1),
        CURVE + LEVEL + LEVEL * CURVE,
    ],
    ids=["levels", "contrasts", "surface"],
)
def test_it_holds_for_the_whole_curve_of_each_group(basis, rng):
    X = np.c_[rng.random(3000), rng.integers(0, 3, 3000)]
    truth = np.array([3, 1, -1])[X[:, 1].astype(int)] * X[:, 0]
    model = fb.fit(basis, X, truth + rng.normal(0, 0.1, 3000))
    for level, rise in enumerate([3, 1, 0]):
        assert_shape(model.predict(np.c_[GRID, np.full(len(GRID), level)]), "increasing")
        assert_allclose(np.diff(model.predict([[0, level], [1, level]])), rise, atol=0.25)


def test_the_bands_cover_a_curve_that_has_the_shape(rng):
    x, covered = np.linspace(0, 1, 200), []
    truth = np.tanh(12 * (x - 0.5))
    for _ in range(20):
        y = truth + rng.normal(0, 0.3, 200)
        low, high = fb.fit(fb.Spline(shape="increasing"), x, y).interval(x, kind="mean")
        covered.append((low < truth) & (truth < high))
    assert np.mean(covered) > 0.94


def test_other_ways_to_fit_keep_it(rng):
    x, spline = rng.random(2000), fb.Spline(10, shape="increasing", bounds=(0, 1))
    y = (rng.random(2000) < 0.5 + 0.4 * np.sin(7 * x - 3)).astype(float)
    for model in (
        fb.fit(spline, x, y, family="binomial"),
        fb.fit(spline, x, y, by=np.arange(2000) % 40)[3],
        fb.Statistics(spline).update(x, y).solve(),
        fb.cross_validate(spline, x, y, alphas=[0.1, "auto"]).model,
    ):
        assert_shape(model.predict(GRID), "increasing")


def test_it_saves_prints_and_plots(rng, tmp_path):
    x = rng.random(200)
    fitted = fb.fit(fb.Spline(shape="concave"), x, np.sin(9 * x) + rng.normal(0, 0.2, 200))
    fitted.save(tmp_path / "model.fb")
    model = fb.load(tmp_path / "model.fb")
    assert model.basis.shape == "concave"
    assert_array_equal(model.interval(GRID), fitted.interval(GRID))
    assert "without the shapes" in str(model.summary())
    assert model.plot().collections
    plt.close("all")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: fb.Spline(shape="rising"), "increasing"),
        (lambda X: fb.Spline(shape="increasing", period=1), "periodic"),
        (lambda X: fb.Spline(shape="convex", extrapolate="constant"), "cannot be convex"),
        (lambda X: fb.fit(CURVE * fb.Linear().on(1), X, X[:, 0]), "only by Categorical"),
        (lambda X: fb.fit(CURVE * fb.Spline(4).on(1), X, X[:, 0]), 'extrapolate="constant"'),
        (lambda X: fb.fit(CURVE, X, X[:, 0], penalty="lasso"), "lasso"),
        (lambda X: fb.fit(CURVE, X, X[:, 0], solver="iterative"), "iterative"),
    ],
)
def test_what_cannot_keep_a_shape_is_refused(call, message, rng):
    with pytest.raises(ValueError, match=message):
        call(rng.random((50, 2)))


def test_it_holds_beside_a_factor_of_many_levels(rng):
    X = np.c_[rng.random(4000), np.arange(4000) % 1100]
    y = np.sin(7 * X[:, 0]) + np.cos(X[:, 1]) + rng.normal(0, 0.1, 4000)
    model = fb.fit(CURVE + fb.Categorical().on(1), X, y)
    assert_shape(model.predict(np.c_[GRID, np.zeros(len(GRID))]), "increasing")
