"""Families and sandwich errors on the sparse state, against the same fits done by hand."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import fastbasis as fb

N, LEVELS = 20_000, 2500
SLOPES = fb.Linear().on("a", "b")


@pytest.fixture
def table(rng):
    level = rng.permutation(N) % LEVELS
    a, b, effects = rng.normal(size=N), rng.normal(size=N), rng.normal(0, 0.5, LEVELS)
    return {"a": a, "b": b, "level": level, "truth": 0.5 * a - 0.2 * b + effects[level]}


def within(values, level, weights=None):
    """Each column less its weighted mean in each level."""
    weights = np.ones(N) if weights is None else weights
    means = [np.bincount(level, weights * own) / np.bincount(level, weights) for own in values.T]
    return values - np.transpose(means)[level]


@pytest.mark.parametrize("is_clustered", [False, True])
def test_sandwich_errors_beside_fixed_effects(is_clustered, table, rng, tmp_path):
    y, level = table["truth"] + rng.normal(0, 0.1 + table["a"] ** 2), table["level"]
    ours = {"clusters": level // 2} if is_clustered else {"cov_type": "HC1"}
    theirs = {"cov_type": "cluster", "cov_kwds": {"groups": level // 2}} if is_clustered else ours
    model = fb.fit(SLOPES + fb.Categorical().on("level"), table, y, **ours)
    assert "sparse state" in model.route
    *X, y = within(np.c_[table["a"], table["b"], y], level).T
    peer = sm.OLS(y, np.transpose(X)).fit(**theirs)
    expected = peer.cov_params() * (N - 2) / (N - 2 - LEVELS)
    assert_allclose(model.coef[:2], peer.params)
    assert_allclose(model.stderr[:2] ** 2, expected.diagonal(), rtol=1e-7)
    rows = {"a": [1.0, 0.0], "b": [1.0, 0.0], "level": [7, 7]}
    _, low, high = model.contrast(rows, {name: own[1:] for name, own in rows.items()})
    assert high[0] - low[0] == pytest.approx(2 * 1.96 * expected.sum() ** 0.5, rel=2e-3)
    model.save(tmp_path / "model.fb")
    assert_allclose(fb.load(tmp_path / "model.fb").interval(rows), model.interval(rows))


def test_poisson_with_fixed_effects(table, draw):
    y, level = draw("poisson", table["truth"] + 2.5), table["level"]
    model = fb.fit(SLOPES + fb.Categorical().on("level"), table, y, family="poisson")
    mean = model.predict(table)
    X = within(np.c_[table["a"], table["b"]], level, mean)
    assert "sparse state" in model.route
    assert_allclose([*np.bincount(level, y - mean), *X.T @ (y - mean)], 0, atol=1e-6)
    assert_allclose(model.stderr[:2] ** 2, np.linalg.inv(X.T * mean @ X).diagonal(), rtol=1e-6)


@pytest.mark.parametrize("family", ["binomial", "negative_binomial"])
def test_random_effects_find_their_spread(family, table, draw):
    basis = fb.Spline(6).on("a") + fb.Linear().on("b") + fb.Random().on("level")
    model = fb.fit(basis, table, draw(family, table["truth"]), family=family)
    assert "sparse state" in model.route and model.converged
    assert (model._sigmas[0] ** 2 / [*model.alpha.values()][-1]) ** 0.5 == pytest.approx(
        0.5, rel=0.15
    )
    assert model.coef[8] == pytest.approx(-0.2, abs=3 * model.stderr[8])


def test_too_many_functions_are_refused_before_any_pass(rng):
    X, passes = rng.random((100, 2)), []
    for options in ({"ar1": 0.5}, {"cov_type": "HC1"}):
        with pytest.raises(ValueError, match="20,000"):
            fb.fit(
                fb.Surface(40_000), X, X[:, 0], progress=lambda *row: passes.append(row), **options
            )
    assert not passes
