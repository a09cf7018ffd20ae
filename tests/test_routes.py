"""Each route, forced, on rows that suit it and on rows that do not."""

import numpy as np
import pytest
from contract import FEEDS, LAYOUTS, WEIGHTS, Trial, assert_contract, reference_designs

import fastbasis as fb
from fastbasis.gram import routes

# A basis that each route applies to, and enough rows for it.
ROUTES = {
    "qr": ("wide gaussians", 1000),
    "dense": ("narrow gaussians", 2500),
    "whitened": ("wide gaussians", 2500),
    "sparse": ("tensor spline", 2500),
    "moments": ("degree 8", 2500),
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
    assert route in trial(route, **options).run().route.split(" + ")


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "even"])
def test_a_route_keeps_the_contract_on_awkward_rows(route, layout):
    trial(route, layout=layout, weights="wild" if layout == "clusters" else "none").run()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("feed", [name for name in FEEDS if name != "whole"])
def test_a_route_keeps_the_contract_on_drifting_rows(route, feed):
    trial(route, feed=feed, is_sorted=True, origin=2000.0, weights="mild").run()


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
