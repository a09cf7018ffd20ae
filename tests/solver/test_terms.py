"""How the fit is shared out between terms and between targets."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastbasis as fb

S, T, G = fb.Spline(9).on(0), fb.Spline(7).on(1), fb.Categorical().on(2)
LINE, WAVE = fb.Linear().on(1), fb.Spline(8, period=1.0).on(1)


def sample(rng, n_rows=1500):
    X = np.c_[rng.random(n_rows) ** 2, rng.random(n_rows), rng.choice(3, n_rows, p=[0.6, 0.3, 0.1])]
    y = 5 + np.sin(5 * X[:, 0]) + np.exp(X[:, 1]) + X[:, 2] + X[:, 0] * X[:, 1] * X[:, 2]
    return X, y + rng.normal(0, 0.1, n_rows), rng.uniform(0.2, 3, n_rows)


BASES = [S + T, S + WAVE + G, S * T, S + T + S * T, S * G, G + S * G, S + G + S * G, S * T * G]


@pytest.mark.parametrize("basis", BASES, ids=range(len(BASES)))
def test_splines_average_zero_and_the_shares_add_up(basis, rng):
    X, y, weights = sample(rng)
    model = fb.fit(basis, X, y, sample_weight=weights)
    shares, design = model.predict_terms(X), model.basis(X)
    assert_allclose(model.intercept + sum(shares.values()), model.predict(X), atol=1e-10)
    assert_allclose(1 + sum(model.term_dof.values()), model.dof)
    assert model.baseline == model.intercept
    for term in model.terms:
        coef = model.coef[term.places]
        assert_allclose(shares[term.label], design[:, term.places] @ coef, atol=1e-10)
        assert abs(shares[term.label] @ weights if term.is_flexible else coef.sum()) < 1e-9


def test_without_an_intercept_the_labels_take_the_level(rng):
    X, y, _ = sample(rng)
    model, usual = fb.fit(S + G, X, y, intercept=False), fb.fit(S + G, X, y)
    assert_allclose(model.coef[:11], usual.coef[:11], atol=1e-6)
    assert_allclose([model.r2, model.log_evidence], [usual.r2, usual.log_evidence])


@pytest.mark.parametrize("other", [T, G, LINE], ids=["spline", "labels", "line"])
def test_a_product_beside_its_factors_holds_the_interaction_alone(other, rng):
    X, _, _ = sample(rng, 5000)
    z = X[:, 2 if other is G else 1]
    main, both = np.sin(5 * X[:, 0]), (X[:, 0] - X[:, 0].mean()) * (z - z.mean())
    for size in (0, 2):
        y = main + z + size * both + rng.normal(0, 0.1, 5000)
        shares = list(fb.fit(S + other + S * other, X, y).predict_terms(X).values())
        assert np.std(shares[1] - z) < 0.015
        if other is not LINE:  # A line is measured from its 0, and not from its mean.
            assert np.std(shares[0] - main) < 0.015
            assert np.std(shares[2] - size * both) < 0.015


def test_a_product_with_other_knots_leaves_the_main_effects_too(rng):
    X = rng.random((5000, 2))
    y = np.sin(12 * X[:, 0]) + X[:, 1] ** 2 + rng.normal(0, 0.1, 5000)
    model = fb.fit(fb.Spline(20) + fb.Spline(5).on(0) * fb.Spline(5).on(1), X, y)
    assert model.predict_terms(X)["Spline(x0) * Spline(x1)"].std() < 0.01
    assert np.isfinite(model.stderr).all()


@pytest.mark.parametrize("n_targets", [1, 2, 9])
def test_a_term_has_the_error_bar_of_its_coefficients(n_targets, rng):
    X, y, _ = sample(rng, 300)
    model = fb.fit(S + LINE + G, X, y[:, None] + rng.normal(0, 0.3, (300, n_targets)))
    (shares, stds), design = model.predict_terms(X, return_std=True), model.basis(X)
    for label, places, *_ in model.terms:
        own, covariance = design[:, places], model.covariance[np.ix_(places, places)]
        assert_allclose(stds[label] ** 2, np.einsum("ni,ijk,nj->nk", own, covariance, own), 1e-7)
        assert_allclose(shares[label], model.predict_terms(X)[label], atol=1e-12)


@pytest.mark.parametrize("by_label", [False, True])
def test_the_shares_of_powers_of_dates_add_up(by_label, rng):
    t, x, label = rng.uniform(0, 30, 900), rng.random(900), rng.integers(2, size=900)
    table = {"day": np.datetime64("2024-03-01") + (86400 * t).astype("m8[s]"), "x": x, "g": label}
    powers, labels = fb.Polynomial(6).on("day"), fb.Categorical().on("g")
    basis = (labels + labels * powers if by_label else powers) + fb.Linear().on("x")
    model = fb.fit(basis, table, np.sin(t / 5) + x + rng.normal(0, 0.01, 900))
    shares, stds = model.predict_terms(table, return_std=True)
    assert_allclose(model.baseline + sum(shares.values()), model.predict(table), atol=1e-11)
    assert_allclose(shares["Linear(x)"], x - x.mean(), atol=0.01)
    assert max(std.max() for std in stds.values()) < 0.01


@pytest.mark.parametrize("method", ["auto", "gcv"])
@pytest.mark.parametrize(("n_inputs", "n_straight"), [(1, 1), (1, 50), (2, 5), (2, 200)])
def test_a_wiggly_target_is_smoothed_as_if_it_were_alone(n_inputs, n_straight, method, rng):
    X = rng.random((300, n_inputs))
    truth = np.c_[np.sin(40 * X[:, 0]), X[:, :1] * rng.normal(size=n_straight)]
    y, basis = truth + rng.normal(0, 0.3, truth.shape), fb.Spline(60 // n_inputs)
    model, alone = fb.fit(basis, X, y, alpha=method), fb.fit(basis, X, y[:, 0], alpha=method)
    for together, apart in zip(model.predict(X, True), alone.predict(X, True), strict=True):
        assert_allclose(together[:, 0], apart, atol=0.02 if n_straight == 200 else 0.002)
    assert np.median(model.dof[1:]) < 8 < 20 < model.dof[0]
    assert np.shape(model.alpha["Spline(x0)"]) == (1 + n_straight,)
    assert " to " in str(model.summary())


@pytest.mark.parametrize("n_targets", [3, 70])
@pytest.mark.parametrize("basis", [S, S + T + G, fb.Sigmoid(9).on(0)], ids=range(3))
def test_each_target_has_the_fit_of_its_own_strengths(basis, n_targets, rng, tmp_path):
    X, y, _ = sample(rng, 200)
    y = y[:, None] + rng.normal(size=(200, n_targets)) * np.geomspace(1e-3, 30, n_targets)
    statistics = fb.accumulate(basis, X, y)
    model = statistics.solve()
    model.save(tmp_path / "model.fb")
    for twin in (statistics.solve(model.alpha), fb.load(tmp_path / "model.fb")):
        assert_allclose(twin.predict(X, True), model.predict(X, True), rtol=1e-7, atol=1e-7)
    for target in (0, n_targets - 1):
        alpha = model.alpha
        alpha = (
            {k: v[target] for k, v in alpha.items()} if isinstance(alpha, dict) else alpha[target]
        )
        alone = fb.fit(basis, X, y[:, target], alpha=alpha)
        for name in ("coef", "stderr", "dof", "sigma", "log_evidence", "covariance"):
            assert_allclose(getattr(model, name)[..., target], getattr(alone, name), 1e-5, 1e-8)
        assert_allclose(np.array(model.interval(X))[..., target], alone.interval(X), 1e-6, 1e-8)
        assert_allclose(model.contrast(X, X[:5])[1][:, target], alone.contrast(X, X[:5])[1], 1e-5)


@pytest.mark.parametrize("basis", [fb.Linear(), fb.Spline(4)], ids=repr)
def test_memory_and_files_are_linear_in_the_targets(basis, rng):
    X, y = rng.random((100, 2)), rng.normal(size=(100, 10_000))
    fb.fit(basis, X, y[:, :100])
    tracemalloc.start()
    size = len(pickle.dumps(fb.fit(basis, X, y)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size < y.nbytes
    assert peak < 10 * y.nbytes


def test_strengths_for_other_targets_are_refused(rng):
    X, y = rng.random(50), rng.normal(size=(50, 3))
    with pytest.raises(ValueError, match="for 2 targets, but there are 3"):
        fb.fit(fb.Linear(), X, y, alpha=np.array([1.0, 2.0]))
    with pytest.raises(ValueError, match="for all targets or for none"):
        fb.fit(fb.Linear(), X, y, alpha=np.array([1.0, 0.0, 2.0]))


def test_a_new_row_has_the_typical_weight(rng):
    x, y = rng.random(200), rng.normal(size=200)
    light = fb.fit(fb.Spline(5), x, y, sample_weight=np.full(200, 0.001))
    assert_allclose(light.interval(x), fb.fit(fb.Spline(5), x, y).interval(x), rtol=1e-6)


@pytest.mark.parametrize("alpha", ["auto", 1e-9])
@pytest.mark.parametrize(
    "basis",
    [G, S, fb.Constant() + LINE, fb.Linear().on(1, 3)],
    ids=["labels", "spline", "constant", "ones"],
)
def test_r2_is_centred_whenever_the_basis_spans_the_constant(basis, alpha, rng):
    X, y = np.c_[sample(rng, 300)[0], np.ones(300)], rng.normal(100, 1, 300)
    model = fb.fit(basis, X, y, alpha=alpha, intercept=False)
    assert_allclose(model.r2, 1 - model.rss / (300 * y.var()), atol=1e-9)
    assert "uncentred" not in str(model.summary())


def test_the_shares_of_overlapping_powers_of_tiny_inputs_add_up(rng):
    X, y, _ = sample(rng)
    X[:, :2] *= 1e-8
    powers = fb.Polynomial(2).on(0)
    model = fb.fit(G + powers + powers * G, X, y)
    assert_allclose(model.intercept + sum(model.predict_terms(X).values()), model.predict(X))
