"""Every source that can be read again gives the same fit, in few passes and flat memory."""

import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastbasis as fb

N = 3000
BASIS = fb.Spline(8).on("x") + fb.Polynomial(3).on("z") + fb.Categorical().on("site")
OPTIONS = [
    {"family": "poisson", "offset": "o"},
    {"family": "negative_binomial", "clusters": "group"},
    {"family": "student", "cov_type": "HC1"},
    {"offset": "o", "ar1": "auto"},
]


@pytest.fixture
def table(rng, draw):
    x, z, offset = rng.uniform(-1, 1, N), rng.normal(5, 1, N), rng.normal(0, 0.3, N)
    return pd.DataFrame({
        "x": np.where(rng.random(N) < 0.01, np.nan, x),
        "z": np.sort(z),
        "site": rng.choice(list("abc"), N),
        "group": np.arange(N) // 7,
        "o": np.where(rng.random(N) < 0.01, np.nan, offset),
        "w": rng.uniform(1, 2, N) * (rng.random(N) > 0.1),
        "y": draw("negative_binomial", 1 + np.sin(3 * x) + offset),
    })  # fmt: skip


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_files_and_dask_give_the_fit_of_the_usable_rows(options, table, tmp_path):
    def fit(data):
        return fb.fit(BASIS, data, "y", sample_weight="w", missing="drop", **options)

    present = table[table.w > 0]
    usable = present.dropna(subset=["x", options.get("offset", "x")])
    expected = fit(usable)
    for number, start in enumerate(range(0, N, 1100)):
        table[start : start + 1100].to_parquet(tmp_path / f"{number}.parquet")
    table.to_csv(tmp_path / "all.csv", index=False)
    for data in (tmp_path / "*.parquet", tmp_path / "all.csv", dd.from_pandas(table, 3)):
        model = fit(data)
        assert (model.n_rows, model.n_dropped) == (len(usable), len(present) - len(usable))
        assert_allclose(
            model.interval(usable, kind="mean"),
            expected.interval(usable, kind="mean"),
            rtol=1e-5,
            atol=1e-5,
        )
        assert model.aic == pytest.approx(expected.aic)


def test_offsets_follow_their_rows_into_streams_and_dask(table):
    table = table.dropna()
    model = fb.fit(BASIS, table, "y", family="poisson", offset="o")
    rates = model.predict(table.drop(columns="o"))
    assert_allclose(model.predict(table, offset=0), rates)
    for X in (table, iter([table[:10], table[10:]]), dd.from_pandas(table, 3)):
        assert_allclose(model.predict(X), rates * np.exp(table.o))
    assert model.score(table, "y") == pytest.approx(model.r2)
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.score(table.drop(columns="o"), "y")
    streamed = fb.fit(model.basis, iter([table[:900], table[900:]]), "y", offset="o")
    assert_allclose(streamed.coef, fb.fit(model.basis, table, table.y - table.o).coef, atol=1e-7)


@pytest.mark.parametrize(("family", "most_passes"), [("binomial", 3), ("gamma", 4), ("student", 5)])
def test_many_rows_take_few_passes_to_the_same_fit(family, most_passes, rng, draw, monkeypatch):
    X, reports = rng.uniform(-1, 1, (200_000, 2)), []
    y, basis = draw(family, np.sin(3 * X).sum(axis=1)), fb.Spline(10)
    model = fb.fit(basis, X, y, family=family, progress=lambda *report: reports.append(report))
    assert 2 <= reports.count((len(y), len(y))) <= most_passes
    monkeypatch.setattr("fastbasis.fitting.noisy.family._SAMPLE_ROWS", len(y))
    exact = fb.fit(basis, X, y, family=family)
    ours, theirs = (np.array(own.interval(X[:500], kind="mean")) for own in (model, exact))
    assert (abs(ours - theirs) < 0.01 * (theirs[1] - theirs[0])).all()
    assert model.deviance == pytest.approx(exact.deviance, rel=1e-4)


def test_rows_that_the_sample_misses_are_still_fitted_and_checked(rng, draw):
    x, site = rng.normal(size=200_000), np.zeros(200_000, int)
    site[[1, 2]], site[[5, 6]] = 1, 2
    y = draw("poisson", 0.3 * x + 12 * (site == 1))
    y[[5, 6]] = 0
    basis = fb.Spline(6).on("x") + fb.Categorical(drop_first=True).on("site")
    with pytest.warns(RuntimeWarning, match=r"separation.*'site=2'"):
        model = fb.fit(basis, {"x": x, "site": site}, y, family="poisson")
    assert model.coef[-2] == pytest.approx(12, abs=0.05)
    y[123_456] = -1
    with pytest.raises(ValueError, match="row 123456"):
        fb.fit(basis, {"x": x, "site": site}, y, family="poisson")


def test_memory_does_not_grow_with_the_rows(rng, draw):
    x = rng.random(1000)
    y = draw("poisson", x)
    fb.fit(fb.Linear(), x, y, family="poisson")
    x, y = np.tile(x, 5000), np.tile(y, 5000)
    tracemalloc.start()
    fb.fit(fb.Linear(), x, y, family="poisson")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes
