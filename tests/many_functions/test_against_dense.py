"""The sparse solver against the dense one, in a seeded sweep of awkward designs."""

import numpy as np
import pytest

import fastbasis as fb
from fastbasis.gram.routes import forced

A, B, Z = fb.Spline(7).on("a"), fb.Spline(6).on("b"), fb.Linear().on("z")
G, H = fb.Categorical().on("g"), fb.Categorical().on("h")
BASES = {
    "surface": fb.Surface(130).on("a", "b"),
    "surface beside dense terms": fb.Surface(100).on("a", "b") + Z + fb.Fourier(2, 1).on("z") + H,
    "volume": fb.Surface(130).on("a", "b", "z"),
    "varying slope": fb.Surface(50).on("a", "b") * Z + fb.Surface(70).on("a", "b"),
    "tensor": A * B + fb.Polynomial(2).on("t"),
    "periodic tensor": A * fb.Spline(7, 2, period=1).on("b"),
    "interaction": A + B + A * B,
    "additive": A + B + fb.Random().on("g"),
    "crossed": fb.Random().on("g", "k") + Z,
    "slopes": fb.Random().on("g") + fb.Random().on("g") * Z + Z,
    "factors": G + H + Z,
    "cells": G * H + G,
    "nested": G + fb.Categorical().on("pair") + fb.Linear().on("of_g", "z"),
    "curves": A * H + H,
    "deviations": A + A * H,
    "random curves": A + A * fb.Random().on("h"),
    "line in a spline": A + fb.Linear().on("a", "z") + G,
    "bumps": fb.Gaussian(6, 0.2).on("z") + G,
}


def rows(rng, n_rows, layout="even"):
    a, b, z = rng.random((3, n_rows))
    if layout == "gap":
        a = np.where((abs(a - 0.5) < 0.3) & (b > 0.3), a / 5, a)
    if layout == "lines":
        b = np.clip(np.round(b * 5) / 5 + 0.01 * np.sin(9 * a), 0, 1)
    g, h = (30 * rng.random(n_rows) ** 2).astype(int), rng.integers(0, 3, n_rows)
    table = {"a": a, "b": b, "z": z, "g": g, "h": h, "k": rng.integers(0, 25, n_rows)}
    table |= {"pair": g // 2, "of_g": np.sin(g), "t": 1.7e9 + 1e6 * rng.random(n_rows)}
    signal = (
        np.sin(5 * a + h) * np.cos(4 * b) + z * np.cos(g) + np.sin(3.0 * g) + np.sin(table["k"])
    )
    return table, 100 + signal + 0.3 * rng.normal(size=n_rows)


def both(name, layout, **options):
    rng = np.random.default_rng([len(name), len(layout)])
    table, y = rows(rng, 900, layout)
    options["sample_weight"] = 10 ** rng.uniform(-1, 1, len(y)) if layout != "even" else None
    with forced("sparse state"):
        sparse = fb.fit(BASES[name], table, y, solver="direct", **options)
    assert sparse.route == "sparse state"
    if options.get("alpha", "auto") in ("auto", "gcv"):
        options |= {"alpha": sparse.alpha, "penalty": "smooth"}
    with forced("qr"):
        dense = fb.fit(sparse.basis, table, y, **options)
    return sparse, dense, table, y, options


def assert_alike(sparse, dense, new):
    close = {"rtol": 2e-5, "atol": 1e-5}
    np.testing.assert_allclose(sparse.predict(new), dense.predict(new), rtol=0, atol=1e-6)
    for name in ("rss", "r2", "dof", "sigma", "coef", "intercept", "stderr", "intercept_stderr"):
        np.testing.assert_allclose(
            getattr(sparse, name), getattr(dense, name), err_msg=name, **close
        )
    np.testing.assert_allclose(sparse.interval(new, kind="mean"), dense.interval(new, kind="mean"))
    np.testing.assert_allclose(sparse.contrast(new, new), dense.contrast(new, new), **close)
    np.testing.assert_allclose(sparse.covariance, dense.covariance, **close)
    for own, wanted in zip(*(m.predict_terms(new, True) for m in (sparse, dense)), strict=True):
        for label in wanted:
            np.testing.assert_allclose(own[label], wanted[label], err_msg=label, **close)


@pytest.mark.parametrize("layout", ["even", "gap", "lines"])
@pytest.mark.parametrize("name", BASES)
def test_it_gives_the_dense_fit_at_the_strengths_that_it_chose(name, layout):
    sparse, dense, *_ = both(name, layout)
    assert_alike(sparse, dense, rows(np.random.default_rng(1), 150)[0])
    assert sparse.log_evidence == pytest.approx(dense.log_evidence, abs=1e-3)
    if np.isfinite(dense.stderr).all():
        assert sparse.term_dof == pytest.approx(dense.term_dof, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "method"),
    [(name, "auto") for name in BASES]
    + [(name, "gcv") for name in ("surface", "slopes", "curves")],
)
def test_its_strengths_are_as_good_as_those_of_the_dense_search(name, method):
    sparse, _, table, y, options = both(name, "gap", alpha=method)
    with forced("qr"):
        dense = fb.fit(sparse.basis, table, y, alpha=method, sample_weight=options["sample_weight"])
    if method == "auto":
        assert sparse.log_evidence > dense.log_evidence - 0.05
    else:
        assert sparse.gcv < dense.gcv * (1 + 1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.5},
        {"intercept": False},
        {"alpha": 2.0, "intercept": False},
        {"penalty": "ridge"},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["surface", "interaction", "slopes", "factors", "curves"])
def test_other_penalties_and_no_intercept(name, options):
    rng = np.random.default_rng(2)
    table, y = rows(rng, 900, "gap")
    with forced("sparse state"):
        sparse = fb.fit(BASES[name], table, y, solver="direct", **options)
    fixed = {"penalty": "smooth", **options, "alpha": sparse.alpha}
    with forced("qr"):
        dense = fb.fit(sparse.basis, table, y, **(options if "alpha" in options else fixed))
    assert_alike(sparse, dense, rows(rng, 50)[0])
