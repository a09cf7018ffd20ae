"""Every layout of polynomial moments gives the Gram matrix of the polynomials."""

import numpy as np
import pytest
from numpy.polynomial.chebyshev import chebvander
from numpy.polynomial.polynomial import polyvander

from fastbasis.design.scaling import Scaling
from fastbasis.gram.routes.moments.by_factors import FactorMoments
from fastbasis.gram.routes.moments.by_inputs import all_exponents, moments_for
from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import total
from fastbasis.kernels.steps.arithmetic import multiply


@pytest.mark.parametrize("layout", [moments_for, FactorMoments])
@pytest.mark.parametrize("share_of_chebyshev", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("n_inputs", "degree", "n_targets"),
    [(1, 7, 1), (1, 2, 3), (2, 9, 1), (3, 4, 2), (6, 3, 5), (9, 2, 1)],
)
def test_moments_give_the_gram_matrix(rng, layout, share_of_chebyshev, n_inputs, degree, n_targets):
    X, y, weights = (
        rng.uniform(-1, 1, (701, n_inputs)),
        rng.normal(size=(701, n_targets)),
        rng.random((701, 1)),
    )
    chebyshev = rng.random(n_inputs) < share_of_chebyshev
    exponents = all_exponents(n_inputs, degree)
    exponents = exponents[rng.random(len(exponents)) < 0.8]
    tables = [
        (chebvander if own else polyvander)(x, degree)
        for x, own in zip(X.T, chebyshev, strict=True)
    ]
    A = np.c_[
        np.prod(
            [table[:, powers] for table, powers in zip(tables, exponents.T, strict=True)], axis=0
        ),
        y,
    ]

    moments, program = layout(n_inputs, degree, n_targets), Program(n_inputs + n_targets + 1)
    inputs, targets, weight = np.split(program.columns, [n_inputs, -1])
    frame = Scaling(np.zeros(n_inputs), np.ones(n_inputs), chebyshev, np.zeros(n_targets))
    rule = frame.rule(np.arange(n_inputs), 2 * degree)
    moments.add_steps(
        program, inputs, rule, lambda program, out: multiply(program, out, targets), weight
    )
    gram = moments.gram(total(program, [X, y, weights], moments.shape), exponents, chebyshev)
    np.testing.assert_allclose(gram, A.T @ (weights * A), rtol=0, atol=2e-12)
