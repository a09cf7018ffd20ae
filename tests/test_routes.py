"""Each route, forced, on rows that suit it and on rows that do not."""

import numpy as np
import pytest
from contract import BASES, FEEDS, LAYOUTS, WEIGHTS, Trial, assert_contract, reference_designs

import fastbasis as fb
from fastbasis.gram import routes
from fastbasis.gram.routes import spline_moments

# A basis that each route applies to, and enough rows for it.
ROUTES = {
    "qr": ("wide gaussians", 1000),
    "dense": ("narrow gaussians", 2500),
    "whitened": ("wide gaussians", 2500),
    "sparse": ("tensor spline", 2500),
    "moments": ("degree 8", 2500),
    "projected": ("wide gaussians", 1000),
    "midpoints": ("narrow gaussians", 2500),
    "patches": ("narrow gaussians", 2500),
    "whitened patches": ("narrow gaussians", 2500),
    "cells": ("few gaussians", 30_000),
}


def trial(route, **options):
    basis, n_rows = ROUTES[route]
    return Trial(basis, route=route, n_rows=n_rows, **options)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "mild", "origin": 1e6}, {"noise": 0.0}, {"is_sorted": True}],
    ids=["plain", "weighted and far", "noise-free", "sorted"],
)
def test_a_route_takes_rows_that_suit_it(route, options):
    taken = trial(route, **options).run().route.split(" + ")
    assert (route in taken) != (route == "projected" and options.get("noise") == 0)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "even"])
def test_a_route_keeps_the_contract_on_awkward_rows(route, layout):
    trial(route, layout=layout, weights="wild" if layout == "clusters" else "none").run()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("feed", [name for name in FEEDS if name != "whole"])
def test_a_route_keeps_the_contract_on_drifting_rows(route, feed):
    trial(route, feed=feed, is_sorted=True, origin=2000.0, weights="mild").run()


_SPLINES = ["additive splines", "tensor spline", "spline and waves"]
# The bases that each route applies to. The others take any.
SCOPES = {
    "sparse": _SPLINES,
    "moments": ["cubic", "degree 8"],
    "midpoints": ["narrow gaussians"],
    "patches": ["narrow gaussians", "tensor spline"],
    "whitened patches": ["narrow gaussians", "wide gaussians", "tensor spline"],
    "cells": ["few gaussians", "wide gaussians"],
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_sweep_really_takes_the_route_that_it_forces(route):
    """A route may hand on rows that do not suit it, so two draws in three have even rows."""
    bases, n_taken = SCOPES.get(route, list(BASES)), 0
    for seed in range(12):
        options = {"layout": "even", "weights": "mild", "noise": 0.1} if seed % 3 else {}
        options |= {"feed": "whole"} if route == "cells" and seed % 3 else {}
        options |= {"basis": bases[seed % len(bases)], "n_rows": max(2500, ROUTES[route][1])}
        model = Trial.drawn(1000 + seed, route=route, **options).run()
        n_taken += route in model.route.split(" + ")
    assert n_taken >= (12 if route in routes.CAREFUL else 6)


@pytest.mark.parametrize("feed", ["whole", "streamed"])
@pytest.mark.parametrize("weights", ["none", "mild"])
def test_rare_rows_in_the_tails_leave_the_rest_to_the_sparse_route(feed, weights, rng):
    X = rng.lognormal(size=(30_000, 3))
    basis, y = (
        fb.Spline(15, spacing="even").resolve(X),
        np.log(X).sum(axis=1) + rng.normal(size=len(X)),
    )
    weights = WEIGHTS[weights](rng, len(X))
    with routes.forced("sparse"):
        model = FEEDS[feed](basis, X, y, weights, rng).solve(0)
    assert model.route == "sparse" and model.rank < basis.n_functions - 2
    assert_contract(model, reference_designs(basis, X), X, y, weights)


@pytest.mark.parametrize("seed", [1009, 1018, 1180, 3058, 3067])
def test_a_spline_that_the_rows_barely_reach_still_counts(seed):
    Trial.drawn(seed, basis="tensor spline", layout="skewed", route=None, n_rows=12_000).run()


@pytest.mark.parametrize("n_batches", [1, 5])
@pytest.mark.parametrize("noise", [0.1, 1e-9])
def test_cells_keep_their_rows_from_batch_to_batch_and_measure_any_noise(n_batches, noise, rng):
    X = rng.uniform(-1, 1, (150_000, 2))
    X[-300:] *= 1.3 if n_batches > 1 else 1  # These lie beyond the first batch's cells.
    basis = BASES["few gaussians"](0.0)
    y = basis(X) @ rng.normal(size=16) + rng.normal(0, noise, len(X))
    statistics = fb.Statistics(basis)
    with routes.forced("cells"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(routes, "should_skip_buffer", lambda *arguments: True)
        for rows in np.array_split(np.arange(len(X)), n_batches):
            statistics.update(X[rows], y[rows])
        assert statistics._state.pending.n_rows > 0.9 * len(X)
        model = statistics.solve(0)
    assert_contract(model, reference_designs(basis, X), X, y)
    assert model.sigma == pytest.approx(noise, rel=0.02)


def _lattice(count, n_inputs=2):
    side = np.linspace(-1, 1, count)
    return np.stack(np.meshgrid(*[side] * n_inputs), axis=-1).reshape(-1, n_inputs)


_SCATTERED = np.random.default_rng(1).uniform(-1, 1, (100, 6))
# The basis, its inputs, the rows and the targets; and the route that they must take unforced.
CHOSEN = [
    (fb.Polynomial(3), 2, 200, 1, "qr"),
    (fb.Gaussian(_SCATTERED, 0.5), 6, 30_000, 1, "dense"),
    (fb.Gaussian(_SCATTERED, 8.0), 6, 30_000, 1, "whitened"),
    (fb.Spline(20), 6, 100_000, 1, "sparse"),
    (fb.Polynomial(8), 3, 100_000, 1, "moments"),
    (fb.Gaussian(_lattice(25), 0.05), 2, 400_000, 1, "midpoints"),
    (fb.Gaussian(_lattice(10, 3), 0.04), 3, 100_000, 1, "patches"),
    (fb.Gaussian(_lattice(40, 1).repeat(2, axis=0) * 0.9, 0.3), 1, 1_000_000, 1, "cells"),
    (fb.Polynomial(3), 2, 500, 2000, "projected"),
]


@pytest.mark.parametrize("case", CHOSEN, ids=[case[-1] for case in CHOSEN])
def test_each_shortcut_is_taken_where_it_pays(case, rng):
    basis, n_inputs, n_rows, n_targets, route = case
    X, y = rng.uniform(-1, 1, (n_rows, n_inputs)), rng.normal(size=(n_rows, n_targets))
    statistics = fb.Statistics(basis.resolve(X)).update(X, y)
    assert statistics.solve(1.0).route.split(" + ")[0] == route


def test_midpoints_give_the_gram_matrix_to_rounding(rng):
    X, weights = 1e4 + rng.normal(size=(5000, 2)) * [1, 30], rng.lognormal(size=5000)
    basis, Y = fb.Gaussian(X[:60, ::-1], [6.0, 0.15]).on(1, 0), rng.normal(size=(5000, 3))
    with routes.forced("midpoints"):
        statistics = fb.accumulate(basis, X, Y, sample_weight=weights)
    design = basis(X)
    assert statistics.solve(1.0).route == "midpoints"
    np.testing.assert_allclose(statistics.gram, design.T * weights @ design, atol=1e-11, rtol=1e-12)
    np.testing.assert_allclose(statistics.rhs, design.T * weights @ Y, atol=1e-11, rtol=1e-12)


@pytest.mark.parametrize(
    "basis",
    [
        fb.Spline(9, bounds=(0, 1)).on(1),
        fb.Spline([0, 0.1, 0.15, 0.7, 1], degree=2, extrapolate="constant").on(0),
        fb.Spline(4, bounds=(0, 1)).on(1)
        * fb.Spline(7, degree=1, period=0.8, bounds=(0, 0.8)).on(0),
        fb.Spline(5, degree=0, bounds=(0, 1)).on(0) * fb.Spline([0, 0.3, 0.4, 1]).on(1),
    ],
    ids=repr,
)
@pytest.mark.parametrize("n_targets", [1, 3])
def test_moments_of_one_spline_term_give_its_gram_matrix(basis, n_targets, monkeypatch, rng):
    monkeypatch.setattr(spline_moments, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(routes.sparse, "_plan", None)
    X, Y = rng.uniform(-0.3, 1.3, (4001, 2)), rng.normal(size=(4001, n_targets))
    weights = rng.poisson(2.0, len(X)) / 2 if n_targets > 1 else np.ones(len(X))
    with routes.forced("sparse"):
        statistics = fb.accumulate(basis, X, Y, sample_weight=weights if n_targets > 1 else None)
    design = basis(X)
    assert statistics.solve(1.0).route == "sparse"
    np.testing.assert_allclose(statistics.gram, design.T * weights @ design, atol=1e-10)
    np.testing.assert_allclose(statistics.rhs, design.T * weights @ Y, atol=1e-10)
    np.testing.assert_allclose(statistics.target_squares, weights @ Y**2)


def test_thin_tails_leave_a_smoothed_fit_to_the_sparse_route(rng, monkeypatch):
    """Without the tail beyond 7, two splines would reach only the rows at 6.5."""
    monkeypatch.setattr(routes.dense, "WORTH_LEEWAY", 0)
    X = rng.uniform(0, 5, (20_000, 3))
    X[:2000, 0], X[2000:2030, 0], X[-1, 0] = 6.5, rng.uniform(7, 8, 30), 20
    basis, y = fb.Spline(41, bounds=(0, 40)), rng.normal(np.sin(X).sum(axis=1))
    model, exact = fb.fit(basis, X, y), fb.fit(basis, X, y, solver="direct")
    assert (model.route, exact.route) == ("sparse", "whitened")
    assert model.rank == exact.rank
    np.testing.assert_allclose(model.predict(X, True), exact.predict(X, True), rtol=1e-7, atol=1e-8)
