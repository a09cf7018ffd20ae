"""Gram matrices, dense and sparse. Small integers make every sum exact."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastbasis.kernels.program import Program
from fastbasis.kernels.steps.arithmetic import weigh
from fastbasis.kernels.steps.stencils import NO_COLUMN, Stencil
from fastbasis.kernels.sums import dense as products
from fastbasis.kernels.sums.sparse import scatter_gram
from fastbasis.kernels.target import TILE_ROWS
from tests.kernels.edges import ROW_COUNTS, around


def integers(rng, *shape):
    return rng.integers(-8, 9, shape).astype(float)


def gram(A, weights=None, n_targets=0):
    blocks = [A] if weights is None else [A, weights[:, None]]
    program = Program(sum(block.shape[1] for block in blocks))
    slots, weight = np.split(program.columns, [A.shape[1]])
    weigh(program, slots, weight)
    return products.prepare_gram(program, slots, n_targets)(blocks)


@pytest.fixture(params=["private sums", "shared sums"])
def either_path(request, monkeypatch):
    largest = 10**9 if request.param == "private sums" else 0
    monkeypatch.setattr(products, "_LARGEST_PRIVATE_GRAM", largest)
    monkeypatch.setattr(products, "PRIVATE_GRAM_VALUES", 0)


def test_gram_at_every_edge_of_the_rows(either_path, n_workers, rng):
    for n_rows in ROW_COUNTS:
        A, weights = integers(rng, n_rows, 14), integers(rng, n_rows) ** 2
        assert_array_equal(gram(A), A.T @ A)
        assert_array_equal(gram(A, weights), A.T * weights @ A)


def test_gram_at_every_edge_of_the_columns(either_path, n_workers, rng):
    for size in [*range(1, 27), *around(48, 64, 96, 192), 301]:
        A = integers(rng, 2 * TILE_ROWS + 5, size)
        assert np.array_equal(gram(A), A.T @ A), size


@pytest.mark.parametrize("n_targets", [1, 2, 5, 50])
def test_targets_meet_the_functions_and_themselves(either_path, n_targets, n_workers, rng):
    for n_functions in (1, 3, 4, 7, 60):
        A = integers(rng, 2 * TILE_ROWS + 5, n_functions + n_targets)
        actual, expected = gram(A, n_targets=n_targets), A.T @ A
        assert_array_equal(actual[:n_functions], expected[:n_functions])
        assert_array_equal(actual.diagonal(), expected.diagonal())


def test_a_wide_gram_over_several_panels(n_workers, rng):
    A = integers(rng, 3001, 901)
    assert np.array_equal(gram(A), A.T @ A)


def test_rounding_does_not_grow_with_the_rows():
    A = np.broadcast_to([0.1, 1 / 3], (10**7, 2))
    assert_allclose(gram(A), len(A) * np.outer(A[0], A[0]), rtol=1e-13)


@pytest.mark.parametrize("n_dense", [1, 4, 5, 13])
def test_scattered_gram_equals_the_dense_one(n_dense, n_workers, rng):
    size = n_dense + 20
    for n_rows in [*ROW_COUNTS, *around(512, 1024)]:
        supports = rng.integers(1, 10, size=rng.integers(1, 4))
        program = Program(n_dense + len(supports) + supports.sum())
        X, A = integers(rng, n_rows, len(program.columns)), np.zeros((n_rows, size + 1))
        own, others = np.split(rng.permutation(size), [n_dense])
        dense = Stencil.dense(program.columns[:n_dense], own)
        A[:, dense.columns], sparse, at = X[:, :n_dense], [], n_dense
        for support in supports:
            start, *values = range(at, at := at + 1 + support)
            offsets = np.sort(rng.permutation(support + 2)[:support])
            columns = rng.choice([NO_COLUMN, *others], 25)  # With repeats, as if periodic.
            X[:, start] = starts = rng.integers(len(columns) - offsets[-1], size=n_rows)
            places = np.arange(n_rows)[:, None], columns[starts[:, None] + offsets]
            np.add.at(A, places, X[:, values])
            sparse.append(
                Stencil(program.columns[start], program.columns[values], offsets, columns)
            )
        weigh(program, np.concatenate([stencil.values for stencil in (dense, *sparse)]), ())
        assert_array_equal(scatter_gram(program, dense, sparse, size)([X]), (A.T @ A)[:-1, :-1])
