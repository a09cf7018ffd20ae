"""Columns go by name wherever both sides have names."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastbasis as fb

SPLINE, GROUP = fb.Spline(4, bounds=(-1, 1)), fb.Categorical(["u", "v"]).on("g")
CENTERS = pd.DataFrame({"b": [0.5, -0.5, 0.1], "a": [0.0, 0.3, -0.8]})
LOW, HIGH = pd.Series({"b": -2.0, "a": -1.0}), pd.Series({"a": 1.0, "b": 3.0})


@pytest.fixture
def table(rng):
    a, b, w = rng.uniform(-1, 1, 400), rng.uniform(-0.3, 0.9, 400), rng.integers(1, 4, 400)
    y, z = np.sin(3 * a) + b * w + rng.normal(0, 0.1, 400), 100 + a * b + rng.normal(0, 0.1, 400)
    return pd.DataFrame({"a": a, "b": b, "g": rng.choice(["u", "v"], 400), "w": w, "y": y, "z": z})


@pytest.mark.parametrize(
    ("basis", "inputs"),
    [
        (fb.Polynomial(4), "abw"),
        (SPLINE + fb.Linear(), "ab"),
        (fb.Linear().on("a", "b") * GROUP + fb.Polynomial(2).on("w"), "abgw"),
        (SPLINE.on("a") * fb.Fourier(1, 3).on("b") * fb.Linear().on("w") + GROUP, "abgw"),
        (SPLINE.on("a") * SPLINE.on("a") * GROUP, "ag"),
        (fb.Gaussian(CENTERS, 0.5) + fb.Linear(), "ab"),
    ],
    ids=repr,
)
def test_shards_add_whatever_the_order_of_their_columns(basis, inputs, table, tmp_path):
    table = table[[*inputs, "y", "z"]].sort_values("a")
    left = fb.accumulate(basis, table[:150], ["y", "z"])
    right = fb.accumulate(basis, table[150:][table.columns[::-1]], ["z", "y"])
    (left + right).save(tmp_path / "sum.fb")
    merged, whole = fb.load(tmp_path / "sum.fb"), fb.accumulate(basis, table, ["y", "z"])
    assert_allclose(merged.gram, whole.gram, rtol=1e-9, atol=1e-9)
    assert_allclose(merged.rhs, whole.rhs, rtol=1e-9, atol=1e-9)
    assert_allclose(merged.solve(0.1).coef, whole.solve(0.1).coef, atol=1e-8)


@pytest.mark.parametrize("basis", [fb.Gaussian(CENTERS.to_numpy(), 0.5), fb.Linear().on(0)])
def test_shards_that_give_a_column_different_functions_do_not_add(basis, table):
    left, right = (fb.accumulate(basis, table[list(order)], "y") for order in ("aby", "bay"))
    with pytest.raises(ValueError, match="different functions"):
        left + right


@pytest.mark.parametrize(
    ("named", "plain"),
    [
        (fb.Gaussian(CENTERS, HIGH), fb.Gaussian(CENTERS.to_numpy(), [3, 1])),
        (fb.Gaussian(pl.from_pandas(CENTERS)), fb.Gaussian(CENTERS.to_numpy())),
        (fb.Gaussian(CENTERS).replace(width=2), fb.Gaussian(CENTERS.to_numpy(), 2)),
        (fb.Radial("matern32", pa.table(CENTERS), 1), fb.Radial("matern32", CENTERS.values, 1)),
        (fb.Sigmoid(CENTERS, HIGH), fb.Sigmoid(CENTERS.to_numpy(), [3, 1])),
        (fb.Spline(4, bounds=(LOW, HIGH)), fb.Spline(4, bounds=([-2, -1], [3, 1]))),
        (fb.Spline(4, bounds=pd.DataFrame([LOW, HIGH])), fb.Spline(4, bounds=([-2, -1], [3, 1]))),
        (
            fb.Polynomial(2, family="legendre", bounds=(LOW, HIGH)),
            fb.Polynomial(2, family="legendre", bounds=([-2, -1], [3, 1])),
        ),
        (
            fb.Polynomial(exponents=pd.DataFrame({"b": [2], "a": [1]})),
            fb.Polynomial(exponents=[[2, 1]]),
        ),
    ],
)
def test_arguments_with_names_find_their_columns(named, plain, table):
    X = table[["b", "a"]].to_numpy()
    expected = fb.fit(plain, X, table["y"]).predict(X)
    for basis in (named, named.on("a", "b"), pickle.loads(pickle.dumps(named))):
        assert_allclose(fb.fit(basis, table, "y").predict(table), expected, atol=1e-7)
    assert_allclose(fb.fit(named, X, table["y"]).predict(X), expected, atol=1e-7)


def test_empty_statistics_save_the_names_in_their_arguments(table, tmp_path):
    basis = fb.Gaussian(CENTERS, 0.5)
    fb.Statistics(basis).save(tmp_path / "empty.fb")
    design = basis(table[["b", "a"]].to_numpy())
    assert_allclose(fb.load(tmp_path / "empty.fb").update(table, "y").gram, design.T @ design)


def test_arguments_whose_names_disagree_are_refused(table):
    with pytest.raises(ValueError, match="different inputs"):
        fb.Gaussian(CENTERS, pd.Series({"a": 1, "c": 2}))
    with pytest.raises(ValueError, match="in that order"):
        fb.Gaussian(CENTERS).replace(width=HIGH)
    with pytest.raises(ValueError, match="no column 'b'"):
        fb.Gaussian(CENTERS, 1)(table[["a", "w"]])


@pytest.mark.parametrize("form", ["table", "chunks", "parquet", "csv", "dask"])
def test_an_input_may_be_the_weights_and_the_folds_too(form, table, tmp_path):
    data = [table[:100], table[100:]] if form == "chunks" else table
    if form == "dask":
        data = pytest.importorskip("dask.dataframe").from_pandas(table, 3)
    elif form in ("parquet", "csv"):
        getattr(table, f"to_{form}")(data := tmp_path / f"rows.{form}", index=False)
    basis, w = SPLINE.on("a") + fb.Linear().on("w"), table["w"]
    result = fb.cross_validate(basis, data, "y", alphas=[1], folds="w", sample_weight="w")
    expected = fb.cross_validate(basis, table, "y", alphas=[1], folds=w, sample_weight=w)
    assert_allclose(result.mse, expected.mse)
    model = fb.fit(basis, data, "y", alpha=1, sample_weight="w")
    assert_allclose(model.score(data, "y", "w"), expected.model.r2)
    std = model.predict(data, True, sample_weight="w")[1]
    assert_allclose(np.asarray(std), expected.model.predict(table, True, sample_weight=w)[1])


def test_the_one_column_in_use_may_come_bare(table):
    model, x = fb.fit(fb.Spline(5).on("b"), table, "y"), table["b"].to_numpy()
    assert_allclose(model.predict(x, True), model.predict(table, True))
    with pytest.raises(ValueError, match="only those in use"):
        fb.fit(fb.Linear().on("b", "a"), table, "y").predict(table[["b", "a"]].to_numpy())
