"""`cross_validate` equals refitting."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastbasis as fb
from fastbasis.gram.groups import fold_of

BASIS = fb.Spline(6, bounds=(0, 1)).on(0) + fb.Polynomial(3).on(1)
ALPHAS = [0, 1e-3, 1.0, 100.0]
N_ROWS = 301


@pytest.fixture
def table(rng):
    a, b = rng.random(N_ROWS), 2000 + np.sort(rng.random(N_ROWS))
    y = np.sin(5 * a) + b + rng.normal(0, 0.3, N_ROWS)
    site = rng.choice(["north", "south", "east"], N_ROWS)
    return pd.DataFrame({"a": a, "b": b, "y": y, "w": rng.uniform(0.2, 3, N_ROWS), "site": site})


def arrays(table):
    return table[["a", "b"]].to_numpy(copy=True), table["y"].to_numpy(copy=True)


def refitted(X, y, labels, weights=None, alphas=ALPHAS, **options):
    weights = np.ones(len(y)) if weights is None else weights
    squares = np.zeros(len(alphas))
    for held in (labels == label for label in np.unique(labels)):
        training = fb.accumulate(BASIS, X[~held], y[~held], sample_weight=weights[~held])
        for index, alpha in enumerate(alphas):
            errors = training.solve(alpha, **options).predict(X[held]) - y[held]
            squares[index] += np.mean(weights[held] @ errors**2)
    return squares / weights.sum()


@pytest.mark.parametrize("folds", [2, 5, 7])
@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"penalty": "smooth"}], ids=str)
def test_a_count_deals_the_rows_out(table, folds, options):
    X, y = arrays(table)
    result = fb.cross_validate(BASIS, X, y, alphas=ALPHAS, folds=folds, **options)
    assert_allclose(
        result.mse, refitted(X, y, fold_of(np.arange(N_ROWS), folds), **options), rtol=1e-8
    )
    assert result.best_alpha == ALPHAS[result.mse.argmin()]
    whole = fb.fit(BASIS, X, y, alpha=result.best_alpha, **options)
    assert_allclose(result.model.predict(X), whole.predict(X), rtol=1e-10)


def test_blocks_of_time_with_weights_and_two_targets(table):
    (X, y), weights = arrays(table), table["w"].to_numpy()
    y, blocks = np.c_[y, X[:, 0] ** 2], np.arange(N_ROWS) // 80
    result = fb.cross_validate(BASIS, X, y, alphas=ALPHAS, folds=blocks, sample_weight=weights)
    assert_allclose(result.mse, refitted(X, y, blocks, weights), rtol=1e-8)


def test_methods_can_be_compared_with_numbers(table):
    (X, y), alphas = arrays(table), ["auto", "gcv", {"Spline(x0)": 2.0}, 1e4]
    result = fb.cross_validate(BASIS, X, y, alphas=alphas)
    assert_allclose(
        result.mse, refitted(X, y, fold_of(np.arange(N_ROWS), 5), alphas=alphas), rtol=1e-6
    )
    assert list(result.alphas) == alphas


@pytest.mark.parametrize("kind", ["table", "csv", "parquet"])
@pytest.mark.parametrize("folds", ["site", 4])
def test_tables_and_files_give_folds_and_weights_by_name(table, kind, folds, tmp_path):
    source = table
    if kind != "table":
        source = [tmp_path / f"{part}.{kind}" for part in range(2)]
        for path, rows in zip(source, (table[:150], table[150:]), strict=True):
            getattr(rows, f"to_{kind}")(path, index=False)
    result = fb.cross_validate(BASIS, source, "y", alphas=ALPHAS, folds=folds, sample_weight="w")
    labels = table["site"].to_numpy() if folds == "site" else fold_of(np.arange(N_ROWS), 4)
    assert_allclose(result.mse, refitted(*arrays(table), labels, table["w"].to_numpy()), rtol=1e-8)


def test_a_stream_counts_rows_across_its_chunks(table):
    X, y = arrays(table)
    chunks = ((X[start : start + 37], y[start : start + 37]) for start in range(0, N_ROWS, 37))
    result = fb.cross_validate(BASIS, chunks, alphas=ALPHAS)
    assert_allclose(result.mse, refitted(X, y, fold_of(np.arange(N_ROWS), 5)), rtol=1e-8)


def test_rows_that_are_dropped_or_weigh_nothing_keep_their_place(table):
    (X, y), weights = arrays(table), np.ones(N_ROWS)
    X[3, 0], y[40], weights[[10, 11]] = np.nan, np.inf, 0
    result = fb.cross_validate(BASIS, X, y, alphas=ALPHAS, sample_weight=weights, missing="drop")
    kept = np.delete(np.arange(N_ROWS), [3, 10, 11, 40])
    assert_allclose(result.mse, refitted(X[kept], y[kept], fold_of(kept, 5)), rtol=1e-8)
    assert (result.model.n_rows, result.model.n_dropped) == (N_ROWS - 4, 2)


def test_more_folds_than_rows_leave_one_out(table):
    X, y = arrays(table[::12])
    result = fb.cross_validate(BASIS, X, y, alphas=[0.1], folds=100)
    assert_allclose(result.mse, refitted(X, y, np.arange(len(y)), alphas=[0.1]), rtol=1e-8)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"alphas": []}, "one or more"),
        ({"alphas": 0.1}, "one or more"),
        ({"alphas": [-1.0]}, "0 or more"),
        ({"folds": 1}, "folds"),
        ({"folds": np.zeros(N_ROWS)}, "two or more folds"),
        ({"folds": [0, 1]}, "301"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(table, options, cause):
    with pytest.raises(ValueError, match=cause):
        fb.cross_validate(BASIS, *arrays(table), **{"alphas": ALPHAS} | options)


@pytest.mark.parametrize(("period", "folds"), [(5, 5), (7, 7), (12, 4), (24, 3), (2, 10)])
def test_folds_follow_no_cycle_in_the_rows(period, folds, rng):
    phase = np.arange(100 * period) % period
    y = rng.normal(0, 8, period)[phase] + rng.normal(size=len(phase))
    assert fb.cross_validate(fb.Categorical(), phase, y, alphas=[0], folds=folds).mse < 1.2
    assert np.ptp(np.bincount(fold_of(np.arange(len(y)), folds))) <= 1
