"""Sparse sums against NumPy's products of the design matrix."""

import pickle

import numpy as np
import pytest
from scipy.sparse import issparse

import fastbasis as fb
from fastbasis.gram.routes import forced

BASES = {
    "surface": fb.Surface(90).on("a", "b"),
    "volume": fb.Surface(150).on("a", "b", "c") + fb.Linear().on("t"),
    "tensor": fb.Spline(6).on("a") * fb.Spline(7, 2, period=1).on("b") + fb.Fourier(2, 1).on("c"),
    "additive": fb.Spline(7).on("a", "b") + fb.Spline(5, 1).on("c") + fb.Random().on("g"),
    "factors": fb.Categorical(drop_first=True).on("g", "h") + fb.Polynomial(2).on("a", "t"),
    "slopes": fb.Random().on("g") * fb.Linear().on("t") + fb.Categorical().on("h"),
    "curves": fb.Categorical().on("h") * fb.Spline(5).on("a") * fb.Linear().on("b"),
}


def table(n_rows=700):
    rng = np.random.default_rng(0)
    data = dict(zip("abc", rng.random((3, n_rows)), strict=True))
    data |= {"t": np.linspace(3, 90, n_rows), "g": rng.integers(0, 40, n_rows)}
    data["h"] = rng.choice(list("xyz"), n_rows)
    targets = rng.normal(size=(n_rows, 2)) + data["t"][:, None]
    return data, targets, rng.random(n_rows) * (rng.random(n_rows) < 0.9)


def check(statistics, data, targets, weights):
    design = statistics.basis(data)
    assert statistics._flushed().is_sparse
    close = {"rtol": 1e-10, "atol": 1e-9}
    np.testing.assert_allclose(statistics.gram, design.T * weights @ design, **close)
    np.testing.assert_allclose(statistics.rhs, design.T * weights @ targets, **close)
    np.testing.assert_allclose(statistics.function_sums, weights @ design, **close)
    np.testing.assert_allclose(statistics.target_squares, weights @ targets**2, **close)


@pytest.mark.parametrize("name", BASES)
def test_they_stream_merge_and_save(name, tmp_path):
    data, targets, weights = table()
    basis = BASES[name].resolve(data)

    def of(rows):
        return {key: column[rows] for key, column in data.items()}, targets[rows], weights[rows]

    with forced("sparse state"):
        check(fb.accumulate(basis, data, targets), data, targets, np.ones(len(weights)))
        streamed = fb.Statistics(basis)
        for rows in np.array_split(np.arange(500), 4):
            assert streamed.update(*of(rows)).weight_sum > 0  # Each is scaled anew.
        both = 0.5 * streamed + fb.Statistics(basis).update(*of(np.arange(500, 700)))
    both.save(tmp_path / "s.fb")
    for statistics in (both, fb.load(tmp_path / "s.fb"), pickle.loads(pickle.dumps(both))):
        check(statistics, data, targets, weights * np.repeat([0.5, 1], [500, 200]))


def test_tables_with_their_columns_in_another_order_merge():
    data, targets, weights = table()
    basis = fb.Spline(6, bounds=(0, 1)).on("a") * fb.Spline(8, bounds=(0, 1)).on("b")
    basis += fb.Linear().on("c", "t")
    with forced("sparse state"):
        first = fb.accumulate(basis, data, targets, sample_weight=weights)
        second = fb.accumulate(basis, dict(reversed(data.items())), targets)
    check(first + second, data, targets, weights + 1)


def test_they_merge_with_a_triangle():
    data, targets, _ = table()
    basis = BASES["factors"].resolve(data)
    with forced("sparse state"):
        sparse = fb.accumulate(basis, data, targets)
    dense = fb.accumulate(basis, data, targets)
    np.testing.assert_allclose((sparse + dense).gram, 2 * dense.gram, rtol=1e-9, atol=1e-7)


def test_a_missing_value_is_named_or_dropped():
    data, targets, _ = table()
    basis = BASES["surface"].resolve(data)
    data["a"][17] = np.nan
    with forced("sparse state"):
        with pytest.raises(ValueError, match="row 17"):
            fb.accumulate(basis, data, targets)
        assert fb.accumulate(basis, data, targets, missing="drop").n_rows == 699


def test_a_large_gram_matrix_is_sparse():
    labels = np.arange(60_000) // 2
    gram = fb.accumulate(fb.Categorical(), labels, np.ones(len(labels))).gram
    assert issparse(gram)
    assert gram.nnz == 30_000
    np.testing.assert_array_equal(gram.diagonal(), 2.0)
