"""The iterative solver and refinement keep their promises against the direct solver."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastbasis as fb
from fastbasis.fitting.solvers import iterative, planning
from fastbasis.gram.routes import dense


def problem(seed, n_rows=20_000, n_functions=60):
    """Skewed inputs, in order or not, under Gaussians that may be very ill-conditioned."""
    rng = np.random.default_rng(seed)
    X = rng.lognormal(0, rng.choice([0.2, 0.7]), (n_rows, 3))
    X = X[np.argsort(X[:, 0])] if seed % 2 else X
    y = 100 + np.sin(2 * X[:, 0]) + np.log(X[:, 1]) + rng.normal(0, 0.3, n_rows)
    weights = rng.lognormal(size=n_rows) * (rng.random(n_rows) > 0.1) if seed % 3 == 0 else None
    basis = fb.Gaussian(X[rng.choice(n_rows, n_functions)], rng.choice([0.4, 1.0, 2.0]))
    return basis, X, y, weights


def mean_and_error(model, X):
    low, high = model.interval(X, 0.6827, "mean")
    return (low + high) / 2, (high - low) / 2


def assert_promise(model, direct, X, y, is_chosen):
    (mean, error), (exact, exact_error) = mean_and_error(model, X), mean_and_error(direct, X)
    if is_chosen:
        assert (abs(mean - exact) <= 0.01 * exact_error).all()
    else:
        assert np.linalg.norm(mean - exact) <= 1e-8 * np.linalg.norm(y - y.mean(axis=0))
    assert np.quantile(abs(error / exact_error - 1), 0.99) < 0.05
    assert_allclose(model.rss, direct.rss, rtol=1e-5)
    assert_allclose(model.r2, direct.r2, rtol=1e-5)
    assert_allclose(model.dof, direct.dof, rtol=0.02)
    assert (model.n_rows, model.n_dropped) == (direct.n_rows, direct.n_dropped)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("alpha", ["auto", "gcv", 1e-3])
def test_the_promise_holds(seed, alpha):
    basis, X, y, weights = problem(seed)
    model = fb.fit(basis, X, y, sample_weight=weights, alpha=alpha, solver="iterative")
    statistics = fb.accumulate(basis, X, y, sample_weight=weights)
    is_chosen = isinstance(alpha, str)
    direct = statistics.solve(model.alpha, penalty="smooth" if is_chosen else None)
    assert model.route == "sketch + iterative"
    assert_promise(model, direct, X, y, is_chosen)
    assert model.dof == pytest.approx(statistics.solve(alpha).dof, rel=0.03)
    assert model.log_evidence == pytest.approx(direct.log_evidence, rel=1e-3)
    assert model.input_ranges[0][::2] == direct.input_ranges[0][::2]
    sizes = abs(basis(X[:99])) @ abs(model.coef)
    assert_allclose(
        basis(X[:99]) @ model.coef + model.intercept, model.predict(X[:99]), atol=1e-9 * sizes.max()
    )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", ["auto", 0.1, 0])
def test_several_targets_and_mixed_terms(intercept, alpha, rng):
    _, X, y, _ = problem(2)
    Y = np.c_[y, 1e3 * np.cos(X[:, 2]) + rng.normal(size=len(y))]
    basis = fb.Fourier(8, 30.0).on(2) + fb.Polynomial(3).on(0, 1)
    model = fb.fit(basis, X, Y, alpha=alpha, intercept=intercept, solver="iterative")
    direct = fb.fit(basis, X, Y, alpha=model.alpha, intercept=intercept, solver="direct")
    assert "iterative" in model.route and "iterative" not in direct.route
    assert_promise(model, direct, X, Y, alpha == "auto")


@pytest.mark.parametrize("form", ["parquet", "csv", "dask"])
def test_every_source_that_can_be_read_again(form, tmp_path):
    basis, X, y, _ = problem(4)
    X, y = np.tile(X, (2, 1)), np.tile(y, 2)  # Equal partitions must not get equal signs.
    y[5] = np.nan
    table, path = pd.DataFrame(X).add_prefix("x").assign(y=y), tmp_path / f"rows.{form}"
    if form == "dask":
        data = da.from_array(X, (20_000, 3)), da.from_array(y, 20_000)
    else:
        getattr(table, f"to_{form}")(path, index=False)
        data = path, "y"
    calls = []
    options = {"alpha": 0.01, "missing": "drop"}
    model = fb.fit(basis, *data, solver="iterative", progress=lambda *a: calls.append(a), **options)
    assert "sketch" in model.route and "iterative" in model.route
    assert_promise(model, fb.fit(basis, X, y, solver="direct", **options), X, y[6:], False)
    assert sum(done == len(y) for done, _ in calls) > 2


def test_a_stream_is_refused():
    with pytest.raises(TypeError, match="read only once"):
        fb.fit(fb.Linear(), iter([([0, 1], [1, 2])]), solver="iterative")
    with pytest.raises(ValueError, match="solver must be one of"):
        fb.fit(fb.Linear(), [0, 1], [1, 2], solver="cg")


def test_a_sketch_that_loses_rare_levels_gives_way_to_the_direct_solver(rng):
    labels = np.zeros(30_000, int)
    labels[rng.choice(len(labels), 400, replace=False)] = np.arange(1, 401)
    y = rng.normal(size=len(labels))
    model = fb.fit(fb.Categorical(), labels, y, solver="iterative")
    assert "iterative" not in model.route
    assert_allclose(model.predict(labels)[labels > 0], y[labels > 0], atol=1e-9)


def test_passes_that_do_not_converge_give_way_too(monkeypatch):
    basis, X, y, _ = problem(1)
    monkeypatch.setattr(
        iterative, "_least_step", lambda points, steps: (points[0], 0 * steps[0] + 1)
    )
    model = fb.fit(basis, X, y, alpha=0.1, solver="iterative")
    assert "iterative" not in model.route
    assert_allclose(model.coef, fb.fit(basis, X, y, alpha=0.1, solver="direct").coef)


@pytest.mark.parametrize(("alpha", "iterates"), [("auto", True), (0, False)])
def test_auto_iterates_on_large_penalised_fits_alone(alpha, iterates, monkeypatch):
    basis, X, y, _ = problem(2, n_rows=60_000, n_functions=300)
    basis = fb.Gaussian(np.c_[basis.centers, np.zeros(300)], 1.0)
    X = np.c_[X, X[:, 0] - X[:, 1]]
    assert "iterative" not in fb.fit(basis, X[:6000], y[:6000], alpha=alpha).route
    monkeypatch.setattr(planning, "_LEAST_CYCLES", 0)
    monkeypatch.setattr(planning, "_CLEAR_GAIN", 0.5)
    monkeypatch.setattr(planning.routes, "costs_less", lambda batch, cycles: False)
    assert ("iterative" in fb.fit(basis, X, y, alpha=alpha).route) == iterates


@pytest.mark.parametrize("noise", [0.1, 0.0])
@pytest.mark.parametrize(("width", "alpha"), [(0.2, "auto"), (0.2, 1e-6), (0.5, 1e-3), (2.0, 1e-2)])
def test_plain_sums_are_refined_where_they_need_it(width, alpha, noise, monkeypatch, rng):
    monkeypatch.setattr(dense, "WORTH_LEEWAY", 0)
    X = rng.uniform(-1, 1, (30_000, 2))
    side = np.linspace(-1, 1, 11)
    basis = fb.Gaussian(np.stack(np.meshgrid(side, side), -1).reshape(-1, 2), width)
    y = basis(X) @ rng.normal(size=121) + rng.normal(0, noise, len(X))
    model = fb.fit(basis, X, y, alpha=alpha, penalty="ridge")
    direct = fb.fit(basis, X, y, alpha=model.alpha, penalty="ridge", solver="direct")
    assert "whitened" in direct.route and "whitened" not in model.route
    assert np.linalg.norm(model.predict(X) - direct.predict(X)) <= 1e-8 * np.linalg.norm(
        y - y.mean()
    )
    assert model.rss == pytest.approx(direct.rss, rel=1e-4, abs=1e-18 * y.var() * len(y))
    if noise:
        assert_allclose(mean_and_error(model, X)[1], mean_and_error(direct, X)[1], rtol=1e-3)
