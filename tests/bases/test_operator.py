"""`operator`, `sparse=True` and `derivative=` give what the dense design matrix gives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, lsqr

import fastbasis as fb
from tests.bases.table import CASES, TRAIN, rows


@pytest.fixture(params=CASES)
def basis(request):
    return CASES[request.param].basis.resolve(TRAIN)


def test_products_equal_the_dense_ones(basis, rng):
    X = rows(301, seed=1)
    dense, operator = basis(X), basis.operator(X)
    assert isinstance(operator, LinearOperator) and operator.shape == dense.shape
    tolerance = {"rtol": 1e-11, "atol": 1e-11 * abs(dense).max(initial=0)}
    for columns in ((), (1,), (3,), (7,)):
        right, left = (rng.normal(size=(size, *columns)) for size in dense.shape[::-1])
        assert_allclose(operator @ right, dense @ right, **tolerance)
        assert_allclose(operator.T @ left, dense.T @ left, **tolerance)


def test_the_sparse_matrix_equals_the_dense_one(basis):
    X = rows(301, seed=2, reach=1.3)
    sparse = basis(X, sparse=True)
    assert isinstance(sparse, csr_array) and sparse.has_canonical_format
    assert_allclose(sparse.toarray(), basis(X), rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize(
    "basis",
    [
        fb.Polynomial(4) + fb.Fourier(2, 3.0),
        fb.Gaussian(7, 0.8) * fb.Linear(),
        fb.Spline(5).on(0) * fb.Spline(4).on(1) + fb.Sigmoid(3).on(1),
        fb.Spline(5).on(0) * fb.Polynomial(2),
    ],
    ids=repr,
)
def test_derivatives_equal_differences(basis, column, sparse, rng):
    X = rng.uniform(-1, 1, (200, 2))
    basis, step = basis.resolve(X), 1e-6 * np.eye(2)[column]
    slopes = basis(X, derivative=column, sparse=sparse)
    expected = (basis(X + step) - basis(X - step)) / 2e-6
    assert_allclose(slopes.toarray() if sparse else slopes, expected, atol=2e-5)


def test_columns_go_by_name_and_files_are_read_again(tmp_path, rng):
    table = pd.DataFrame({"g": rng.choice(list("abc"), 500), "x": rng.random(500)})
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    basis = (fb.Categorical().on("g") * fb.Linear().on("x")).resolve(table)
    assert_allclose(basis(table, derivative="x"), pd.get_dummies(table["g"]))
    assert not basis(table, derivative="g").any()
    y = rng.normal(size=500)
    solution = lsqr(basis.operator(path), y, atol=1e-12, btol=1e-12)[0]
    assert_allclose(solution, np.linalg.lstsq(basis(table), y, rcond=None)[0])


def test_what_cannot_be_done_is_named():
    X = np.ones((3, 2))
    with pytest.raises(ValueError, match="not a column"):
        fb.Linear()(X, derivative=2)
    with pytest.raises(ValueError, match="no gradient"):
        fb.Custom(np.sin)(X, derivative=0)
    with pytest.raises(TypeError, match="only once"):
        fb.Linear().operator(iter([X]))
