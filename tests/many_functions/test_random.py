"""`Random` against statsmodels' mixed models, and factors with very many levels."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import fastbasis as fb
from fastbasis.gram.routes import forced
from fastbasis.sparse import layout

G, H, X = fb.Random().on("g"), fb.Random().on("h"), fb.Linear().on("x")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    g, h, x = (40 * rng.random(500) ** 2).astype(int), rng.integers(0, 9, 500), rng.normal(size=500)
    effects = rng.normal(0, [[0.8], [0.5], [0.4]], (3, 40))
    y = 3 + x + effects[0, g] + effects[1, h] + effects[2, g] * x + 0.6 * rng.normal(size=500)
    return pd.DataFrame({"g": g, "h": h, "x": x, "y": y, "all": 1})


@pytest.mark.parametrize("route", ["qr", "sparse state"])
@pytest.mark.parametrize(
    ("basis", "groups", "components"),
    [
        (X + G, "g", {"a": "1"}),
        (X + G + G * X, "g", {"a": "1", "b": "0 + x"}),
        (X + G + H, "all", {"a": "0 + C(g)", "b": "0 + C(h)"}),
    ],
)
def test_it_is_the_mixed_model(table, route, basis, groups, components):
    peer = smf.mixedlm("y ~ x", table, groups=groups, re_formula="0", vc_formula=components).fit()
    with forced(route):
        model = fb.fit(basis, table, "y")
    np.testing.assert_allclose([model.intercept, model.coef[0]], peer.fe_params, atol=1e-3)
    np.testing.assert_allclose([model.intercept_stderr, model.stderr[0]], peer.bse_fe, rtol=0.02)
    np.testing.assert_allclose(list(model.random_std.values()), peer.vcomp**0.5, rtol=0.01)
    np.testing.assert_allclose(model.predict(table), peer.fittedvalues, atol=5e-3)
    assert model.sigma == pytest.approx(peer.scale**0.5, rel=1e-3)
    assert f"{model.random_std['Random(g)']:.5g}" in str(model.summary())


@pytest.mark.parametrize("route", ["qr", "sparse state"])
def test_a_new_level_gets_zero_and_the_variance_of_the_effects(table, route):
    with forced(route):
        model = fb.fit(X + G + G * X, table, "y")
    x = np.array([0.0, 2.0])
    mean, std = model.predict({"g": [99, 99], "x": x}, return_std=True)
    np.testing.assert_allclose(mean, model.intercept + model.coef[0] * x)
    level, slope = model.random_std.values()
    assert std[0] ** 2 == pytest.approx(model.sigma**2 + level**2 + model.intercept_stderr**2)
    assert std[1] ** 2 == pytest.approx(model.sigma**2 + level**2 + 4 * slope**2, rel=0.1)


@pytest.mark.parametrize("n_new", [30, 400])
def test_pairs_of_levels_that_no_row_had_get_exact_error_bars(n_new, monkeypatch, tmp_path):
    monkeypatch.setattr(layout, "_FEW_ENTRIES", 0)
    rng = np.random.default_rng(1)
    labels, new = (rng.integers(0, [500, 350], (count, 2)) for count in (1500, n_new))
    basis, y = fb.Random([range(500), range(350)]), rng.normal(size=1500)
    alpha = {"Random(x0)": 0.7, "Random(x1)": 2.0}
    with forced("sparse state"):
        model = fb.fit(basis, labels, y, alpha=alpha)
    design, wanted = (np.column_stack([np.ones(len(own)), basis(own)]) for own in (labels, new))
    inverse = np.linalg.inv(design.T @ design + np.diag(np.repeat([0, 0.7, 2], [1, 500, 350])))
    expected = model.sigma * np.sqrt(1 + ((wanted @ inverse) * wanted).sum(axis=1))
    model.save(tmp_path / "m.fb")
    for own in (model, fb.load(tmp_path / "m.fb"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(own.predict(new, return_std=True)[1], expected, rtol=1e-10)


def test_a_factor_with_very_many_levels_is_the_within_estimator():
    rng = np.random.default_rng(2)
    g, x = rng.integers(0, 50_000, 200_000), rng.normal(size=200_000)
    rows = pd.DataFrame({"g": g, "x": x + np.sin(g), "y": 2 * x + g % 7 + rng.normal(size=len(g))})
    model = fb.fit(X + fb.Categorical().on("g"), rows, "y")
    x, y = (rows - rows.groupby("g").transform("mean"))[["x", "y"]].to_numpy().T
    slope, spare = x @ y / (x @ x), len(g) - len(set(g)) - 1
    assert model.coef[0] == pytest.approx(slope, rel=1e-11)
    assert model.dof == len(g) - spare
    assert model.stderr[0] ** 2 == pytest.approx(np.square(y - slope * x).sum() / spare / (x @ x))
    assert np.isfinite(model.stderr).all()
    with pytest.raises(ValueError, match=r"limit is 20,000.*stderr"):
        _ = model.covariance
    with pytest.raises(ValueError, match="dense algebra"):
        fb.fit(model.basis, rows, "y", penalty="lasso")


def test_parts_that_no_row_connects_have_infinite_bands():
    rng = np.random.default_rng(3)
    workers = rng.integers(0, 1200, 9000)
    firms = 3 * (workers // 30) + rng.integers(0, 3, 9000)  # There are 40 separate markets.
    model = fb.fit(fb.Categorical(), np.column_stack([workers, firms]), rng.normal(size=9000))
    assert model.route == "sparse state"
    assert model.rank == len(set(workers)) + 120 - 40
    _, std = model.predict([[workers[0], firms[0]], [0, 119]], return_std=True)
    assert np.isfinite(std).tolist() == [True, False]


def test_a_factor_that_would_not_fit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(layout, "available_bytes", lambda: 50_000_000)
    labels = np.random.default_rng(4).integers(0, 6000, (60_000, 2))
    with pytest.raises(MemoryError, match=r"11,999 functions needs .* GB.*second largest"):
        fb.fit(fb.Random(), labels, np.ones(len(labels)))
