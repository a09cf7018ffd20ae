"""The lasso, held to scikit-learn's and to its own conditions of optimality; and Sobol indices."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso, LassoLarsCV, LogisticRegression, lars_path

import fastbasis as fb
from fastbasis.cli import main


def sparse_problem(rng, n_rows, n_inputs=12):
    X = rng.normal(size=(n_rows, n_inputs)) + rng.normal(size=(n_rows, 1))
    return X, 5 + X[:, :3] @ [3, -2, 0.5] + rng.normal(size=n_rows)


def assert_optimal(model, X, y):
    design, residuals = model.basis(X), y - model.predict(X)
    pulls, is_used = 2 * design.T @ residuals, model.coef != 0
    slack = 1e-6 * model.alpha + 1e-9 * np.linalg.norm(design, axis=0) * np.linalg.norm(y)
    assert (abs(pulls - model.alpha * np.sign(model.coef)) < slack)[is_used].all()
    assert (abs(pulls) < model.alpha + slack).all()
    assert_allclose(residuals.sum(), 0, atol=1e-8 * np.linalg.norm(y))
    assert_allclose(model.rss, residuals @ residuals, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("n_rows", [8, 30, 2000])
@pytest.mark.parametrize("alpha", [0.5, 20.0, 1e6])
@pytest.mark.parametrize("intercept", [True, False])
def test_it_is_scikit_learn_s(n_rows, alpha, intercept, rng):
    (X, y), weights = sparse_problem(rng, n_rows), rng.uniform(0.5, 2, n_rows)
    model = fb.fit(
        fb.Linear(), X, y, alpha=alpha, penalty="lasso", intercept=intercept, sample_weight=weights
    )
    peer = Lasso(alpha / (2 * weights.sum()), fit_intercept=intercept, tol=1e-14, max_iter=10**6)
    peer.fit(X, y, weights)
    assert_allclose(model.coef, peer.coef_, atol=1e-7)
    assert_array_equal(model.coef == 0, peer.coef_ == 0)
    assert_allclose(model.intercept, peer.intercept_, atol=1e-7)
    assert_allclose(model.predict(X), peer.predict(X), atol=1e-6)
    assert model.dof == np.count_nonzero(peer.coef_) + intercept


HARD = {
    "splines": fb.Spline(12) + fb.Linear(),
    "twins": fb.Linear() + fb.Polynomial(2) + fb.Constant(),
    "labels": fb.Categorical().on(1)
    + fb.Categorical().on(2)
    + fb.Categorical().on(1) * fb.Categorical().on(2),
    "powers": fb.Polynomial(7),
    "bumps": fb.Gaussian(60, width=2.0),
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("n_rows", [24, 360])
def test_it_is_optimal_on_dependent_and_tied_functions(name, n_rows, rng):
    X = np.c_[rng.uniform(0, 3, n_rows), np.arange(n_rows) % 3, np.arange(n_rows) % 4]
    for y in (X[:, 1] * (X[:, 2] > 1), np.sin(2 * X[:, 0]) + rng.normal(0, 0.1, n_rows)):
        statistics = fb.accumulate(HARD[name], X, y)
        for alpha in (1e-3, 0.1, 3.0, "auto", "gcv"):
            assert_optimal(statistics.solve(alpha, penalty="lasso"), X, y)


def test_inputs_far_from_zero_keep_their_digits(rng):
    X, y = sparse_problem(rng, 200)
    near, far = (fb.fit(fb.Linear(), X + shift, y, alpha=9, penalty="lasso") for shift in (0, 1e8))
    assert_allclose(far.coef, near.coef, atol=1e-7)


def test_the_path_is_that_of_least_angle_regression(rng):
    X, y = sparse_problem(rng, 40, 60)
    statistics = fb.accumulate(fb.Linear(), X, y)
    turns, _, expected = lars_path(X - X.mean(axis=0), y - y.mean(), method="lasso")
    assert_allclose(statistics.lasso_path(80 * turns[:-1])[1], expected.T[:-1], atol=1e-8)
    alphas, coef = statistics.lasso_path()
    assert_allclose(alphas[0], 80 * turns[0])
    assert not coef[0].any()
    assert np.count_nonzero(coef[-1]) in (38, 39)


def test_each_target_gets_its_own_alpha_which_can_be_given_back(rng):
    X, y = sparse_problem(rng, 300)
    Y = np.c_[y, 100 * rng.normal(size=300), np.full(300, 2.0)]
    model = fb.fit(fb.Linear(), X, Y, penalty="lasso")
    for k in range(3):
        alone = fb.fit(fb.Linear(), X, Y[:, k], penalty="lasso")
        assert_allclose(model.coef[:, k], alone.coef, atol=1e-10)
        assert model.dof[k] == alone.dof
    again = fb.fit(fb.Linear(), X, Y, alpha=model.alpha, penalty="lasso")
    assert_allclose(again.coef, model.coef, atol=1e-10)
    shared = fb.fit(fb.Linear(), X, Y, alpha=50, penalty="lasso")
    assert_array_equal(shared.dof, 1 + np.count_nonzero(shared.coef, axis=0))


def test_an_exact_sparse_law_is_recovered_from_fewer_rows_than_terms(rng):
    X = rng.normal(size=(50, 200))
    model = fb.fit(fb.Linear(), X, X[:, [3, 70, 150]] @ [2, -1, 0.5], penalty="lasso")
    assert np.flatnonzero(abs(model.coef) > 1e-7).tolist() == [3, 70, 150]
    assert_allclose(model.coef[[3, 70, 150]], [2, -1, 0.5], atol=1e-6)


def test_cross_validation_finds_its_own_alphas_and_equals_refitting(rng):
    (X, y), folds = sparse_problem(rng, 60), np.arange(60) % 4
    result = fb.cross_validate(fb.Linear(), X, y, penalty="lasso", folds=folds)
    assert 0 < result.mse.argmin() < len(result.alphas) - 1
    assert result.model.alpha == result.best_alpha
    for alpha, mse in zip(result.alphas[::33], result.mse[::33], strict=True):
        peer = Lasso(alpha / 90, tol=1e-13, max_iter=10**5)
        errors = [
            peer.fit(X[folds != k], y[folds != k]).predict(X[folds == k]) - y[folds == k]
            for k in range(4)
        ]
        assert_allclose(mse, np.mean(np.square(errors)), rtol=1e-6)
    with pytest.raises(ValueError, match="alphas"):
        fb.cross_validate(fb.Linear(), X, y)


def test_a_binomial_lasso_is_scikit_learn_s(rng):
    X, y = sparse_problem(rng, 400)
    y = (y + 3 * rng.logistic(size=400) > 5).astype(float)
    model = fb.fit(fb.Linear(), X, y, alpha=20, penalty="lasso", family="binomial")
    peer = LogisticRegression(C=0.1, l1_ratio=1, solver="saga", tol=1e-10, max_iter=10**4)
    assert_allclose(model.coef, peer.fit(X, y).coef_[0], atol=1e-5)
    assert fb.fit(fb.Linear(), X, y, penalty="lasso", family="binomial").coef[:2].all()


def test_each_group_gets_the_lasso_of_its_own_rows(rng):
    (X, y), labels = sparse_problem(rng, 200), np.arange(200) % 20
    models = fb.fit(fb.Linear(), X, y, alpha=4, penalty="lasso", by=labels)
    assert_optimal(models[7], X[labels == 7], y[labels == 7])


def test_it_saves_prints_and_plots_but_gives_no_error_bars(rng, tmp_path):
    X, y = sparse_problem(rng, 100, 4)
    fitted = fb.fit(fb.Linear(), X, y, alpha=150, penalty="lasso")
    fitted.save(tmp_path / "model.fb")
    model = fb.load(tmp_path / "model.fb")
    assert_array_equal(model.predict(X), fitted.predict(X))
    assert str(model.summary()) == str(fitted.summary())
    assert "lasso" in str(model.summary())
    assert "stderr" not in str(model.summary())
    assert_allclose(sum(model.predict_terms(X).values()) + model.baseline, model.predict(X))
    assert len(model.plot(X, y)) == 4
    plt.close("all")
    for call in (
        lambda: model.stderr,
        lambda: model.covariance,
        lambda: model.interval(X),
        lambda: model.contrast(X, X),
        lambda: model.predict(X, return_std=True),
        lambda: model.predict_terms(X, return_std=True),
        lambda: fb.fit(fb.Linear(), X, y, penalty="lasso", cov_type="HC1"),
    ):
        with pytest.raises(ValueError, match="no error bars"):
            call()
    with pytest.raises(ValueError, match="iterative"):
        fb.fit(fb.Linear(), X, y, penalty="lasso", solver="iterative")


def test_the_command_line_takes_it(rng, tmp_path):
    X, y = sparse_problem(rng, 100, 4)
    rows, saved = tmp_path / "rows.csv", tmp_path / "model.fb"
    np.savetxt(rows, np.c_[X, y], delimiter=",", header="a,b,c,d,y", comments="")
    options = ["--target", "y", "--basis", "Linear()", "--penalty", "lasso", "--output", str(saved)]
    assert not main(["fit", str(rows), *options])
    assert_allclose(fb.load(saved).coef, fb.fit(fb.Linear(), X, y, penalty="lasso").coef)


BOREHOLE = np.array([
    [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
    [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045],
])  # fmt: skip


def flow(X):
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = X.T
    log = np.log(reach / radius)
    resistance = 1 + 2 * length * upper / (log * radius**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (upper_head - lower_head) / (log * resistance)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("noise", [0, 5])
def test_a_surrogate_from_100_runs_is_as_good_as_by_cross_validation(noise, rng):
    basis = fb.Polynomial(4, family="legendre", orthonormal=True, bounds=tuple(BOREHOLE))
    X, new = rng.uniform(*BOREHOLE, (100, 8)), rng.uniform(*BOREHOLE, (2000, 8))
    y = flow(X) + rng.normal(0, noise, 100)
    model, peer = fb.fit(basis, X, y, penalty="lasso"), LassoLarsCV().fit(basis(X), y)
    assert np.std(model.predict(new) - flow(new)) < 1.25 * np.std(
        peer.predict(basis(new)) - flow(new)
    )
    assert abs(model.sobol()[0][0] - 0.829) < (0.05 if noise else 0.016)
    with pytest.raises(ValueError, match="lasso"):
        fb.fit(basis, X, y).sobol()


@pytest.mark.parametrize("orthonormal", [False, True])
def test_sobol_indices_of_ishigami_s_function(orthonormal, rng):
    X = rng.uniform(-np.pi, np.pi, (3000, 3))
    y = np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2
    basis = fb.Polynomial(12, family="legendre", bounds=(-np.pi, np.pi), orthonormal=orthonormal)
    parts = np.array([(1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.08 * np.pi**8 / 225])
    alone, other, joint = parts / parts.sum()
    first, total = fb.fit(basis, X, y).sobol()
    assert_allclose(first, [alone, other, 0], atol=1e-4)
    assert_allclose(total, [alone + joint, other, joint], atol=1e-4)


def test_sobol_indices_of_mixed_laws_and_several_targets(rng):
    X = np.c_[rng.normal(size=200), rng.random(200), rng.uniform(-1, 1, 200)]
    normal = fb.Polynomial(2, family="hermite").on(0)
    uniform = fb.Polynomial(1, family="legendre", bounds=(-1, 1)).on(2)
    Y = np.c_[X[:, 0] ** 2 + 3 * X[:, 0] * X[:, 2], X[:, 2]]  # Variances 2 and 3; and 1/3.
    first, total = fb.fit(normal + uniform + normal * uniform, X, Y).sobol()
    assert_allclose(first.T, [[0.4, 0, 0], [0, 0, 1]], atol=1e-12)
    assert_allclose(total.T, [[1, 0, 0.6], [0, 0, 1]], atol=1e-12)
    for basis in (fb.Polynomial(2), normal * normal, normal + uniform.replace(columns=[0])):
        with pytest.raises(ValueError, match="sobol"):
            fb.fit(basis, X, Y, alpha=1).sobol()
