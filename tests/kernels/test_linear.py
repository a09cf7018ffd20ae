"""Steps that multiply rows by a matrix, or solve with one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastbasis.kernels.program import Program
from fastbasis.kernels.steps.arithmetic import multiply
from fastbasis.kernels.steps.matrix import GROUP, combine, substitute, sum_squares
from tests.kernels.edges import ROW_COUNTS, around, run

SIZES = [*range(1, 2 * GROUP + 2), *around(96), 200]


def copy_of(program, inputs):
    """New slots that hold the same, with the spare ones that these steps ask for."""
    slots = program.allocate(len(inputs) + GROUP)[: len(inputs)]
    multiply(program, slots, inputs)
    return slots


def check_combine(rng, n_rows, depth, n_outputs, upper=False):
    X = rng.integers(-8, 9, (n_rows, depth + n_outputs)).astype(float)
    matrix = rng.integers(-8, 9, (depth, n_outputs)).astype(float)
    matrix = np.triu(matrix) if upper else matrix
    program = Program(X.shape[1])
    outputs = copy_of(program, program.columns[depth:])
    combine(program, program.columns[:depth], matrix, outputs, upper=upper)
    assert_array_equal(run(program, X, outputs), X[:, depth:] + X[:, :depth] @ matrix)


def test_combine_at_every_edge_of_the_rows(n_workers, rng):
    for n_rows in ROW_COUNTS:
        for n_outputs in (1, GROUP + 1):
            check_combine(rng, n_rows, 5, n_outputs)


def test_combine_at_every_edge_of_the_matrix(rng):
    for size in SIZES:
        check_combine(rng, 37, size, size, upper=True)
        for n_outputs in (1, 3, 4, GROUP, GROUP + 1, 2 * GROUP + 1):
            check_combine(rng, 37, size, n_outputs)


def solved(X, upper):
    program = Program(X.shape[1])
    slots = copy_of(program, program.columns)
    substitute(program, slots, upper)
    return run(program, X, slots)


def test_substitution_undoes_a_product(n_workers, rng):
    for n_rows, size in [(n, GROUP + 2) for n in ROW_COUNTS] + [(37, size) for size in SIZES]:
        upper = np.triu(rng.integers(-8, 9, (size, size)), 1) + np.diag(rng.choice([-2.0, 4], size))
        expected = rng.integers(-8, 9, (n_rows, size))
        assert_array_equal(solved(expected @ upper, upper), expected)


def test_substitution_is_backward_stable(rng):
    X = np.vander(rng.uniform(size=300), 20, increasing=True)
    upper = np.linalg.qr(X, mode="r")
    assert np.linalg.cond(upper) > 1e13
    assert_allclose(solved(X, upper) @ upper, X, rtol=0, atol=1e-14)


@pytest.mark.parametrize("limit", [np.inf, 6.0])
def test_rows_whose_squares_reach_the_limit_are_cleared(limit, rng):
    for n_rows in ROW_COUNTS:
        X, program = rng.integers(-2, 3, (n_rows, 3)).astype(float), Program(3)
        slots = program.allocate(4)
        multiply(program, slots[:3], program.columns)
        sum_squares(program, slots[:3], slots[3], limit)
        squares = (X**2).sum(axis=1, keepdims=True)
        expected = np.hstack([X * (squares < limit), np.minimum(squares, limit)])
        assert_array_equal(run(program, X, slots), expected)
