"""Penalties and the choice of their strengths, against dense formulas."""

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from contract import FEEDS
from numpy.testing import assert_allclose

import fastbasis as fb


def bends(size):
    differences = np.diff(np.eye(size), 2, axis=0)
    return differences.T @ differences


def slopes(size):
    differences = np.diff(np.eye(size), axis=0)
    return differences.T @ differences


def cyclic_bends(size):
    differences = np.roll(np.eye(size), 1, 0) - 2 * np.eye(size) + np.roll(np.eye(size), -1, 0)
    return differences.T @ differences


def side_by_side(*blocks):
    """One penalty for each block that is a matrix. A count stands for unpenalised functions."""
    zeros = [np.zeros((b, b)) if isinstance(b, int) else 0 * b for b in blocks]
    return [
        scipy.linalg.block_diag(*zeros[:index], block, *zeros[index + 1 :])
        for index, block in enumerate(blocks)
        if not isinstance(block, int)
    ]


SPLINE = fb.Spline(8, bounds=(0, 1))
CENTRES = np.linspace(0, 1, 12)
MODELS = {
    "one spline": (SPLINE.on(0), [bends(10)]),
    "periodic": (fb.Spline(9, period=1.0).on(0), [cyclic_bends(8)]),
    "gaussians": (fb.Gaussian(CENTRES, 0.12).on(0), [fb.Gaussian(CENTRES, 0.12)(CENTRES)]),
    "additive": (SPLINE.on(0, 1), side_by_side(bends(10), bends(10))),
    "tensor": (
        SPLINE.on(0) * fb.Spline(4, bounds=(0, 1)).on(1),
        [
            np.kron(bends(10), np.eye(6)),
            np.kron(np.eye(10), bends(6)),
            np.kron(slopes(10), np.eye(6)) + np.kron(np.eye(10), slopes(6)),
        ],
    ),
    "mixed": (
        SPLINE.on(0) + fb.Categorical(range(3)).on(2) + fb.Sigmoid(CENTRES, 0.1).on(1),
        side_by_side(bends(10), 3, np.eye(12)),
    ),
    "a curve for each label": (
        fb.Categorical(range(3)).on(2) * SPLINE.on(0),
        side_by_side(*[bends(10)] * 3),
    ),
    "curve and varying slope": (
        SPLINE.on(0) + SPLINE.on(0) * fb.Linear().on(1),
        side_by_side(bends(10), bends(10)),
    ),
    "varying slope": (SPLINE.on(0) * fb.Linear().on(1), [bends(10)]),
}


def sample(rng, n_rows=300, noise=0.3):
    X = np.c_[rng.random((n_rows, 2)), rng.integers(3, size=n_rows)]
    y = np.sin(2 * np.pi * X[:, 0]) + np.cos(5 * X[:, 1]) + 0.3 * X[:, 2]
    return X, y + rng.normal(0, noise, n_rows)


class Dense:
    """Both criteria from the N×N covariance and hat matrices of the equivalent mixed model."""

    def __init__(self, design, penalties, y, weights):
        root = np.sqrt(weights)[:, None]
        values, vectors = np.linalg.eigh(sum(penalties))
        wiggly = vectors[:, values > 1e-9]
        fixed = root * np.c_[np.ones(len(y)), design @ vectors[:, values <= 1e-9]]
        contrasts = scipy.linalg.null_space(fixed.T, rcond=1e-10).T
        self.random, self.y = contrasts @ (root * design @ wiggly), contrasts @ (root * y)
        self.penalties, self.n_rows = [wiggly.T @ part @ wiggly for part in penalties], len(y)

    def deviance(self, logs, method):
        precision = np.tensordot(np.exp(logs), self.penalties, 1)
        covariance = np.eye(len(self.y)) + self.random @ np.linalg.solve(precision, self.random.T)
        inverse = np.linalg.inv(covariance)
        residuals = inverse @ self.y
        if method == "gcv":
            return self.n_rows * np.log((residuals**2).sum(axis=0) / np.trace(inverse) ** 2).sum()
        misfit = len(self.y) * np.log((self.y * residuals).sum(axis=0))
        return (misfit + np.linalg.slogdet(covariance)[1]).sum()

    def least(self, method):
        count = len(self.penalties)
        return min(
            scipy.optimize.minimize(
                self.deviance, [start] * count, method, bounds=[(-12, 14)] * count
            ).fun
            for start in (-4.0, 3.0)
        )


def strengths(model):
    return np.array(list(model.alpha.values()) if isinstance(model.alpha, dict) else [model.alpha])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("method", "n_targets"), [("auto", 2), ("gcv", 1)])
def test_strengths_minimise_the_dense_criterion(name, method, n_targets, rng):
    (basis, penalties), (X, y) = MODELS[name], sample(rng, 100)
    y = np.c_[y, 100 * (X[:, 0] ** 3 + rng.normal(0, 0.2, 100))][:, :n_targets]
    weights = rng.uniform(0.3, 3, 100) if n_targets == 2 else np.ones(100)
    model = fb.fit(basis, X, y, alpha=method, sample_weight=weights)
    for target, own in enumerate(strengths(model).reshape(len(penalties), -1).T):
        dense = Dense(model.basis(X), penalties, y[:, [target]], weights)
        assert dense.deviance(np.log(own).clip(-14, 16), method) < dense.least(method) + (
            0.03 if method == "auto" else 0.3
        )


@pytest.mark.parametrize("name", MODELS)
def test_the_fit_dof_and_variance_are_those_of_the_dense_system(name, rng):
    (basis, penalties), (X, y) = MODELS[name], sample(rng)
    model = fb.fit(basis, X, y)
    design = np.c_[np.ones(len(X)), model.basis(X)]
    penalty = np.pad(np.tensordot(strengths(model), penalties, 1), (1, 0))
    hat = design @ np.linalg.pinv(design.T @ design + penalty, 1e-13, hermitian=True) @ design.T
    mean, std = model.predict(X, return_std=True)
    assert_allclose(mean, hat @ y, atol=1e-6)
    assert_allclose(model.intercept + design[:, 1:] @ model.coef, mean, atol=1e-10)
    assert_allclose([model.dof, 1 + sum(model.term_dof.values())], np.trace(hat), rtol=1e-6)
    assert_allclose(std, model.sigma * np.sqrt(1 + hat.diagonal()), rtol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_alpha_passed_back_gives_the_same_fit(name, rng):
    basis, (X, y) = MODELS[name][0], sample(rng)
    model = fb.fit(basis, X, y)
    again = fb.fit(basis, X, y, alpha=model.alpha)
    assert again.alpha == model.alpha
    assert_allclose(again.coef, model.coef, atol=1e-9)


@pytest.mark.parametrize("name", ["gaussians", "additive", "tensor", "mixed"])
@pytest.mark.parametrize("feed", ["streamed", "merged"])
def test_the_feed_does_not_change_the_choice(name, feed, rng):
    basis, (X, y) = MODELS[name][0], sample(rng, 2000)
    order = np.argsort(X[:, 0])
    model = FEEDS[feed](basis, X[order], y[order], None, rng).solve()
    assert_allclose(model.predict(X), fb.fit(basis, X, y).predict(X), atol=1e-8)


@pytest.mark.parametrize("method", ["auto", "gcv"])
@pytest.mark.parametrize("scale", [1e-100, 1e-9, 1e12, 1e100])
@pytest.mark.parametrize(
    "basis", [fb.Spline(8), fb.Gaussian(25), fb.Spline(8).on(0) * fb.Linear().on(1)], ids=repr
)
def test_units_do_not_change_the_choice(basis, scale, method, rng):
    X, y = sample(rng)
    X, weights = X[:, :2], np.full(len(y), scale)
    expected = fb.fit(basis, X, y, alpha=method).predict(X)
    for model, inputs, unit in [
        (fb.fit(basis, X * scale, y, alpha=method), X * scale, 1),
        (fb.fit(basis, X, y * scale, alpha=method), X, scale),
        (fb.fit(basis, X, y, alpha=method, sample_weight=weights), X, 1),
    ]:
        assert_allclose(model.predict(inputs) / unit, expected, atol=1e-7)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("method", ["auto", "gcv"])
def test_noise_free_targets_are_met(name, method, rng):
    basis, (X, _) = MODELS[name][0], sample(rng, 1000)
    design = basis.resolve(X)(X)
    for y in (design @ rng.normal(size=design.shape[1]), np.full(1000, 0.1), np.zeros(1000)):
        assert_allclose(fb.fit(basis, X, y, alpha=method).predict(X), y, atol=1e-7)


@pytest.mark.parametrize("method", ["auto", "gcv"])
def test_an_exact_line_is_carried_across_a_gap(method, rng):
    x, grid = np.r_[rng.uniform(0, 0.3, 100), rng.uniform(0.7, 1, 100)], np.linspace(0, 1, 50)
    model = fb.fit(fb.Spline(30), x, 2 * x + 1, alpha=method)
    assert_allclose(model.predict(grid), 2 * grid + 1, atol=1e-7)


def test_a_gap_gets_a_smooth_bridge_and_a_wider_band(rng):
    x = rng.permutation(np.r_[rng.uniform(0, 0.4, 400), rng.uniform(0.6, 1, 400)])
    model = fb.fit(fb.Spline(40), x, np.sin(4 * x) + rng.normal(0, 0.1, 800))
    grid = np.linspace(0.4, 0.6, 21)
    assert_allclose(model.predict(grid), np.sin(4 * grid), atol=0.08)
    low, high = model.interval([0.2, 0.5], kind="mean")
    assert (high - low)[1] > 2 * (high - low)[0]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("method", ["auto", "gcv"])
@pytest.mark.parametrize("n_rows", [1, 2, 3, 7])
def test_a_few_rows_give_a_modest_fit(name, method, n_rows, rng):
    (X, y), (X_new, _) = sample(rng, n_rows), sample(rng)
    model = fb.fit(MODELS[name][0], X, y, alpha=method)
    assert model.rss <= np.var(y) * n_rows + 1e-20
    assert 1 - 1e-6 < model.dof < n_rows + 1e-6
    assert abs(model.predict(X_new)).max() < 1e3


@pytest.mark.parametrize(
    "basis",
    [fb.Spline(150, bounds=(0, 1)), fb.Gaussian(np.linspace(0, 1, 150), 0.1)],
    ids=["spline", "gaussians"],
)
def test_more_functions_than_rows_still_smooth(basis, rng):
    x, grid = rng.random(50), np.linspace(0.1, 0.9, 50)
    model = fb.fit(basis, x, np.sin(6 * x) + rng.normal(0, 0.1, 50))
    assert model.dof < 15
    assert_allclose(model.predict(grid), np.sin(6 * grid), atol=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_terms_that_all_but_overlap_leave_no_direction_loose(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=400)
    y = np.log(x) + rng.normal(0, 0.3, 400)
    model = fb.fit(fb.Spline(8) + fb.Sigmoid(6) + fb.Polynomial(2), x, y)
    assert_allclose(model.rss, np.sum((y - model.predict(x)) ** 2), rtol=1e-8)
    assert abs(model.coef).max() < 1e4


def test_a_straight_term_and_a_wiggly_one_each_get_their_own(rng):
    X = rng.random((20_000, 3))
    y = 3 * X[:, 0] + np.sin(25 * X[:, 1]) + rng.normal(0, 0.1, len(X))
    straight, wiggly, idle = fb.fit(fb.Spline(40), X, y).term_dof.values()
    assert max(straight, idle) < 4
    assert wiggly > 30


def test_the_penalty_argument_overrides_the_kind(rng):
    basis, (X, y) = SPLINE.on(0), sample(rng)

    def coef(**options):
        return fb.fit(basis, X, y, **options).coef

    assert_allclose(coef(alpha=2.0, penalty="smooth"), coef(alpha=2.0, penalty=bends(10)))
    assert_allclose(coef(penalty=bends(10)), coef(), atol=1e-4)
    assert_allclose(coef(alpha=2.0, penalty=np.eye(10)), coef(alpha=2.0))
    assert_allclose(coef(penalty=np.zeros((10, 10))), coef(alpha=0))
    assert_allclose(coef(alpha={"Spline(x0)": 0}), coef(alpha=0))


@pytest.mark.parametrize("origin", [0, 5])
def test_one_ridge_strength_is_chosen_for_powers(origin, rng):
    X, y = sample(rng, 100)
    x, basis = origin + 2 * X[:, 0], fb.Polynomial(4)
    model = fb.fit(basis, x, y, penalty="ridge")
    dense = Dense(basis(x), [np.eye(4)], y[:, None], np.ones(100))
    assert dense.deviance([np.log(model.alpha)], "auto") < dense.least("auto") + 0.02


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"alpha": -1}, "0 or more"),
        ({"alpha": np.nan}, "finite"),
        ({"alpha": "reml"}, '"auto"'),
        ({"alpha": {"other": 1.0}}, "Spline"),
        ({"penalty": "elastic"}, '"ridge"'),
        ({"penalty": np.eye(3)}, r"\(10, 10\)"),
        ({"penalty": -np.eye(10)}, "semi-definite"),
        ({"penalty": np.tri(10)}, "symmetric"),
    ],
)
def test_bad_penalties_are_refused_with_the_cause(options, cause, rng):
    with pytest.raises(ValueError, match=cause):
        fb.fit(SPLINE.on(0), *sample(rng), **options)
