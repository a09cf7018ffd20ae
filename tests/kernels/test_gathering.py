"""Copies of rows, and summaries of them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastbasis.kernels.copying import gather
from fastbasis.kernels.scans import summarise
from tests.kernels.test_transfer import LAYOUTS, SHAPES


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_gathered(layout, dtype, n_workers, rng):
    memory = rng.normal(size=(2 * SHAPES[-1][0], 24)).astype(dtype)
    for n_rows, n_columns in SHAPES:
        blocks = [LAYOUTS[layout](memory, n_rows, n_columns), rng.normal(size=(n_rows, 1))]
        out, positions = np.empty((n_rows, n_columns + 1)), rng.integers(n_rows, size=n_rows)
        assert gather(blocks, out)
        assert_array_equal(out, np.hstack(blocks))
        assert gather(blocks, out, positions)
        assert_array_equal(out, np.hstack(blocks)[positions])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -10.0])
def test_one_value_beyond_the_limit_is_noticed(bad, n_workers, rng):
    for shape in SHAPES:
        X = rng.random(shape)
        X.flat[rng.integers(X.size)] = bad
        assert not gather([X], np.empty(shape), limit=9.0)


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_a_summary_is_right_at_any_scale(scale, rng):
    X, weights = rng.normal(5, 1, (300, 6)), rng.random(300)
    mean = np.average(X, axis=0, weights=weights)
    deviation = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weights))
    weight, summary = summarise(np.c_[scale * X, weights], True)
    assert_allclose(weight, weights.sum())
    assert_allclose(summary / scale, [mean, deviation, X.min(axis=0), X.max(axis=0)])
