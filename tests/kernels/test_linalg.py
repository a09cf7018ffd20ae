"""Symmetric matrices that are too large for one call to BLAS, with the limit made small."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastbasis import linalg


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(linalg, "_LARGEST_SYMMETRIC", 120)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("size", [1, 120, 121, 150, 257])
def test_products_and_factors_match_numpy(size, order, rng):
    rows = np.array(rng.normal(size=(2 * size, size)), order=order)
    gram = np.array(rows.T @ rows, order=order)
    upper = np.array(np.linalg.cholesky(gram).T, order=order)
    assert_allclose(linalg.cholesky(gram), upper, atol=1e-12)
    assert_allclose(linalg.cross(rows), gram, atol=1e-11)
    assert_allclose(linalg.cross(upper), gram, atol=1e-11)
    assert_allclose(np.triu(linalg.add_cross(gram, rows, 2.0)), 3 * np.triu(rows.T @ rows))


def test_a_matrix_that_fails_in_a_late_block_has_no_factor():
    gram = np.eye(150)
    gram[0, -1] = gram[-1, 0] = 2.0
    assert linalg.cholesky(gram) is None
