"""Rows reach a tile, and results leave it, whatever the layout of the arrays."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import Output, evaluate
from tests.kernels.edges import ROW_COUNTS, run

LAYOUTS = {
    "rows": lambda memory, n, d: memory.ravel()[: n * d].reshape(n, d),
    "columns": lambda memory, n, d: memory.ravel()[: n * d].reshape(d, n).T,
    "window": lambda memory, n, d: memory[1 : n + 1, 1 : d + 1],
    "every other": lambda memory, n, d: memory[: 2 * n : 2, : 2 * d : 2],
    "rows reversed": lambda memory, n, d: memory[n:0:-1, :d],
    "columns reversed": lambda memory, n, d: memory[:n, d:0:-1],
}
SHAPES = [(n_rows, n_columns) for n_rows in ROW_COUNTS for n_columns in (1, 2, 3, 4, 5, 8, 11)]


def copied(blocks, out):
    program = Program(out.shape[1])
    return evaluate(program, blocks, Output(program.columns[0], out))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read(layout, dtype, rng):
    memory = rng.normal(size=(2 * ROW_COUNTS[-1], 24)).astype(dtype)
    for shape in SHAPES:
        block = LAYOUTS[layout](memory, *shape)
        assert_array_equal(copied([block], np.empty(shape)), block)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_written_and_nothing_beside_it(layout, rng):
    for n_rows, n_columns in SHAPES:
        X, (actual, expected) = rng.normal(size=(n_rows, n_columns)), np.zeros((2, 2 * n_rows, 24))
        copied([X], LAYOUTS[layout](actual, *X.shape))
        LAYOUTS[layout](expected, *X.shape)[:] = X
        assert np.array_equal(actual, expected)


def test_blocks_stand_side_by_side(n_workers, rng):
    for n_rows in ROW_COUNTS:
        blocks = [
            rng.normal(size=(n_rows, 5)),
            np.empty((n_rows, 0)),
            rng.normal(size=(2, n_rows)).astype(np.float32).T,
            np.broadcast_to(rng.normal(size=4), (n_rows, 4)),
            np.broadcast_to(rng.normal(size=(n_rows, 1)), (n_rows, 4)),
            np.lib.stride_tricks.sliding_window_view(rng.normal(size=n_rows + 5), 6),
        ]
        assert_array_equal(copied(blocks, np.empty((n_rows, 21))), np.hstack(blocks))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_spoils_its_own_row_only(bad, rng):
    for n_rows in ROW_COUNTS:
        X, rows = rng.normal(size=(n_rows, 6)), [rng.integers(n_rows), -1]
        expected = X[:, :5].copy()
        X[rows, 5], expected[rows] = bad, np.nan
        program = Program(6)
        assert_array_equal(run(program, X, program.columns[:5]), expected)
