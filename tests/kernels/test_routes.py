"""Each family's steps and each route, once: enough to show that they work on this kind of CPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastbasis as fb
from fastbasis.gram import routes
from fastbasis.kernels.target import TILE_ROWS
from tests.bases.table import CASES, TRAIN, polynomials, radial, rows, splines
from tests.kernels.edges import ROW_COUNTS

_TENSOR = splines(5).on(0) * splines(4, 2).on(1)
_BUMPS = radial("gaussian", np.linspace(-1, 1, 40), 0.04).on(0)

SUITED = [
    *(
        (route, _TENSOR)
        for route in ("qr", "dense", "whitened", "sparse", "sparse state", "projected")
    ),
    *((route, _BUMPS) for route in ("patches", "whitened patches")),
    ("midpoints", radial("gaussian", rows(12, seed=7)[:, :2], 0.3).on(0, 1)),
    ("moments", polynomials(10, "legendre").on(0)),
    ("moments", polynomials(6, "legendre").on(0, 1)),
    ("cells", radial("gaussian", np.linspace(-1, 1, 9), 0.25).on(0)),
]


@pytest.mark.parametrize(
    "name",
    [
        "orthonormal hermite",
        "spline of degree 5",
        "periodic spline on given knots",
        "gaussian",
        "matern52",
        "thin_plate",
        "sigmoids",
        "fourier",
        "curve for each label",
    ],
)
def test_a_family_at_every_edge_of_the_rows(name):
    basis, X = CASES[name].basis.resolve(TRAIN), rows(ROW_COUNTS[-1], seed=5, reach=1.3)
    expected = CASES[name].formula(X, TRAIN)
    for n_rows in ROW_COUNTS:
        assert_allclose(basis(X[:n_rows]), expected[:n_rows], rtol=1e-13, atol=1e-13)


def test_every_route_has_a_case():
    assert {route for route, _ in SUITED} == set(routes.NAMES)


@pytest.mark.parametrize(("route", "case"), SUITED, ids=[route for route, _ in SUITED])
def test_a_forced_route_gives_the_least_squares_fit(route, case, rng):
    X = rows(40 * TILE_ROWS + 3, seed=6)
    Y = np.sin(3 * X[:, :2]) + rng.normal(0, 0.1, (len(X), 2))
    weights = rng.uniform(0.5, 2, len(X))
    with routes.forced(route):
        model = fb.fit(case.basis, X[:, :2], Y, sample_weight=weights, alpha=0)
    assert route in model.route.split(" + ")
    design, roots = (
        np.column_stack([np.ones(len(X)), case.formula(X, X)]),
        np.sqrt(weights)[:, None],
    )
    expected = design @ np.linalg.lstsq(roots * design, roots * Y, rcond=1e-12)[0]
    assert_allclose(model.predict(X[:, :2]), expected, atol=1e-9)
    assert_allclose(model.rss, weights @ (Y - expected) ** 2, rtol=1e-9)
