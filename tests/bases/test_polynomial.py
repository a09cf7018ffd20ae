import itertools

import numpy as np
import pytest
from numpy.polynomial import chebyshev, hermite_e, legendre
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import PolynomialFeatures

import fastbasis as fb
from tests.bases.table import brute_indices


@pytest.mark.parametrize("q", [1.0, 0.9, 0.5, 1 / 3, 0.05])
@pytest.mark.parametrize("max_interaction", [None, 1, 2, 9])
def test_multi_indices_match_brute_force(q, max_interaction):
    for n_inputs, degree in [*itertools.product([1, 2, 4], [0, 1, 2, 4]), (3, 9), (2, 36)]:
        limits = {"max_interaction": max_interaction, "q": q}
        expected = brute_indices(n_inputs, degree, **limits)
        assert_array_equal(fb.multi_indices(n_inputs, degree, **limits), expected, strict=True)
        assert fb.Polynomial(degree, **limits).on(range(n_inputs)).n_functions == len(expected)


def test_exponents_and_names_are_scikit_learns():
    X = np.ones((1, 4))
    basis, features = fb.Polynomial(3).resolve(X), PolynomialFeatures(3, include_bias=False).fit(X)
    assert_array_equal(basis.exponents, features.powers_)
    assert basis.names == features.get_feature_names_out().tolist()


def test_changing_multi_indices_changes_no_basis():
    fb.multi_indices(2, 2)[:] = 0
    assert_array_equal(fb.Polynomial(2)([[2, 3]]), [[2, 3, 4, 6, 9]])
    with pytest.raises(ValueError, match="read-only"):
        fb.Polynomial(2).resolve([[2, 3]]).exponents[0] = 0


@pytest.mark.parametrize(
    ("family", "quadrature"),
    [
        ("chebyshev", chebyshev.chebgauss),
        ("legendre", legendre.leggauss),
        ("hermite", hermite_e.hermegauss),
    ],
)
def test_orthonormal_families_have_a_unit_gram_matrix(family, quadrature):
    nodes, weights = quadrature(14)
    X, shares = list(itertools.product(nodes, nodes)), np.outer(weights, weights).ravel()
    bounds = None if family == "hermite" else (-1, 1)
    design = (fb.Constant() + fb.Polynomial(12, family=family, bounds=bounds, orthonormal=True))(X)
    assert_allclose(design.T * shares @ design / shares.sum(), np.eye(91), atol=1e-12)


def test_chebyshev_keeps_its_digits_at_high_degree_on_timestamps():
    z = np.arange(-64, 65) / 64
    basis = fb.Polynomial(200, family="chebyshev").resolve(1.7e9 + 64 * z)
    assert_allclose(basis(1.7e9 + 64 * z), chebyshev.chebvander(z, 200)[:, 1:], atol=1e-11)


def test_many_inputs_with_few_interactions(rng):
    X = rng.uniform(-1, 1, (9, 300))
    expected = np.hstack([X, X**2, X**3])
    assert_allclose(fb.Polynomial(3, max_interaction=1)(X), expected, rtol=1e-14)


def test_small_integers_do_not_overflow():
    assert fb.Polynomial(2)(np.array([50], np.int8))[0, -1] == 2500
    assert fb.Polynomial(6)(np.array([100], np.int32))[0, -1] == 1e12


def test_degree_0_fits_the_mean():
    model = fb.fit(fb.Polynomial(0), [1, 2, 3], [1, 2, 6])
    assert (model.coef.shape, model.rank) == ((0,), 1)
    assert_allclose(model.predict([9], return_std=True), [[3], [np.sqrt(7 * 4 / 3)]])
