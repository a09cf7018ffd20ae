"""`term_pvalues`: statsmodels' tests for parametric terms, and the right level for smooth ones."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import fastbasis as fb
from fastbasis.gram import routes

A, B = fb.Categorical().on("a"), fb.Categorical().on("b")


def spline(*columns, knots=8, **options):
    return fb.Spline(knots, **options).on(*columns)


def table(n_rows=240, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.random((n_rows, 4)), columns=["x", "z", "u", "w"])
    data["a"], data["b"] = rng.choice([*"pqrs"], n_rows), rng.choice([*"klm"], n_rows)
    data["cluster"] = rng.integers(0, 40, n_rows)
    data["y"] = 0.4 * data.x + 0.3 * data.z**2 + 0.2 * (data.a == "q") + rng.normal(0, 0.5, n_rows)
    data["count"] = rng.poisson(np.exp(data.x / 2))
    return data


DATA = table()


@pytest.mark.parametrize(
    ("ours", "model", "fitting"),
    [
        ({}, {}, {}),
        ({"sample_weight": "w"}, {"weights": DATA.w}, {}),
        ({"cov_type": "HC1"}, {}, {"cov_type": "HC1"}),
        (
            {"clusters": "cluster"},
            {},
            {"cov_type": "cluster", "cov_kwds": {"groups": DATA.cluster}},
        ),
    ],
    ids=["plain", "weights", "HC1", "clusters"],
)
def test_parametric_terms_have_the_f_tests_of_statsmodels(ours, model, fitting):
    basis = fb.Linear().on("x", "u") + fb.Polynomial(2).on("z") + A + B
    fitted = smf.wls("y ~ x + u + z + I(z**2) + a + b", DATA, **model).fit(use_t=True, **fitting)
    names = fitted.params.index
    groups = [
        names == "x",
        names == "u",
        names.str.contains("z"),
        *(names.str.startswith(f"{c}[") for c in "ab"),
    ]
    expected = [fitted.f_test(np.eye(len(names))[own]).pvalue for own in groups]
    assert_allclose(list(fb.fit(basis, DATA, "y", **ours).term_pvalues.values()), expected, 1e-7)


def test_a_family_has_the_wald_tests_of_statsmodels():
    fitted = smf.glm("count ~ a + x", DATA, family=sm.families.Poisson()).fit(tol=1e-12)
    model = fb.fit(A + fb.Linear().on("x"), DATA, "count", family="poisson")
    expected = fitted.wald_test_terms(scalar=True).pvalues[1:]
    assert_allclose(list(model.term_pvalues.values()), expected, 1e-4)


def test_overlapping_terms_are_tested_for_what_only_they_can_do():
    model = fb.fit(A + B + A * B, DATA, "y")
    full, additive = (smf.ols(formula, DATA).fit() for formula in ("y ~ a * b", "y ~ a + b"))
    assert_allclose(
        list(model.term_pvalues.values()), [np.nan, np.nan, full.compare_f_test(additive)[1]]
    )
    assert "other terms can do all" in str(model.summary())
    line, curve = fb.fit(
        fb.Linear().on("x") + spline("x"), DATA, DATA.y + 9 * DATA.x
    ).term_pvalues.values()
    assert np.isnan(line)
    assert curve > 0.01


def test_an_unpenalised_spline_and_powers_of_dates_have_f_tests():
    def expected(design):
        return sm.OLS(DATA.y, sm.add_constant(design)).fit().f_pvalue

    model = fb.fit(spline("x"), DATA, "y", alpha=0)
    assert_allclose(model.term_pvalues["Spline(x)"], expected(model.basis(DATA)[:, 1:]), 1e-7)
    model = fb.fit(fb.Polynomial(6), 1.7e9 + 2.6e6 * DATA.x.to_numpy(), DATA.y)
    powers = np.vander(DATA.x - 0.5, 7)[:, :-1]
    assert_allclose(list(model.term_pvalues.values()), expected(powers), 1e-6)


@pytest.mark.parametrize(
    "term",
    [spline("z"), spline("z", period=1), fb.Gaussian(8, 0.2).on("z"), fb.Random().on("cluster")],
    ids=str,
)
def test_a_smooth_of_noise_is_rejected_at_about_the_level(term):
    noise = np.random.default_rng(1).normal(0, 0.5, (len(DATA), 1200))
    p_values = [*fb.fit(term, DATA, noise).term_pvalues.values()][-1]
    assert 0.03 < np.mean(p_values < 0.05) < 0.07
    assert 0.002 < np.mean(p_values < 0.01) < 0.02


def test_beside_a_real_smooth_too_and_real_effects_are_found():
    rng = np.random.default_rng(2)
    y = np.sin(6 * DATA.x.to_numpy())[:, None] + rng.normal(0, 0.3, (len(DATA), 60))
    real, idle = fb.fit(spline("x", "z"), DATA, y).term_pvalues.values()
    assert real.max() < 1e-20
    assert scipy.stats.kstest(idle, "uniform").pvalue > 0.01
    for effect in 0.4 * DATA.z, 0.2 * np.cos(4 * np.pi * DATA.z):
        model = fb.fit(spline("x", "z"), DATA, y[:, :12] + effect.to_numpy()[:, None])
        assert model.term_pvalues["Spline(z)"].max() < 0.05


def test_the_test_does_not_depend_on_the_strength():
    y = DATA.y + 0.2 * np.sin(9 * DATA.x)
    found = [
        fb.fit(spline("x"), DATA, y, alpha=alpha, penalty="smooth").term_pvalues
        for alpha in ("auto", "gcv", 0.1, 30.0)
    ]
    assert_allclose(
        [np.log(own["Spline(x)"]) for own in found], np.log(found[0]["Spline(x)"]), rtol=0.05
    )


PRODUCTS = [
    spline("x", "z", knots=4) + spline("x", knots=4) * spline("z", knots=4),
    spline("z") + A + spline("x", knots=5) * A,
    spline("x") + fb.Surface(64).on("z", "u"),
    spline("x") + fb.Random().on("cluster") * fb.Linear().on("z"),
]


@pytest.mark.parametrize("basis", PRODUCTS, ids=str)
def test_products_and_sparse_fits(basis):
    data = table(600)
    slopes = np.random.default_rng(3).normal(0, 0.6, 40)[data.cluster]
    effect = (
        3 * (data.x - 0.5) * (data.z - 0.5) + np.sin(6 * data.x) * (data.a == "p")
        + (data.z - 0.5) * (4 * data.u - 2) + slopes * data.z
    )  # fmt: skip
    y = np.column_stack([data.y + effect, np.random.default_rng(4).normal(size=600)])
    with routes.forced("qr"):
        dense = np.array([*fb.fit(basis, data, y).term_pvalues.values()])
    assert dense[-1, 0] < 1e-3
    assert dense[:, 1].min() > 0.01
    with routes.forced(routes.sparse_sums.ROUTE):
        model = fb.fit(basis, data, y)
    assert model.route == routes.sparse_sums.ROUTE
    assert_allclose(np.log([*model.term_pvalues.values()]), np.log(dense), rtol=0.1, atol=0.3)


@pytest.mark.parametrize(
    "options", [{}, {"alpha": 0.5}, {"cov_type": "HC1"}, {"family": "student"}], ids=str
)
def test_they_are_in_the_summary_and_survive_saving(options, tmp_path):
    model = fb.fit(spline("x", "z") + A, DATA, "y", **options)
    model.save(tmp_path / "model.fb")
    assert fb.load(tmp_path / "model.fb").term_pvalues == pytest.approx(model.term_pvalues)
    for p_value in model.term_pvalues.values():
        assert 0 < p_value <= 1
        assert f"{p_value:.3g}" in str(model.summary())


@pytest.mark.parametrize(
    ("basis", "options", "reason"),
    [
        (spline("x"), {"alpha": 1.0, "penalty": np.diag(np.arange(10.0))}, "only ridge"),
        (spline("x", shape="increasing"), {}, "a shape"),
        (spline("x", knots=1100), {"alpha": 1.0}, "too many functions"),
    ],
    ids=["matrix", "shape", "large"],
)
def test_what_cannot_be_tested_is_nan_with_its_reason(basis, options, reason):
    model = fb.fit(basis, DATA, "y", **options)
    assert np.isnan(model.term_pvalues["Spline(x)"])
    assert reason in str(model.summary())


def test_a_lasso_is_refused():
    with pytest.raises(ValueError, match="lasso"):
        _ = fb.fit(fb.Polynomial(3).on("x"), DATA, "y", penalty="lasso").term_pvalues


def test_sandwich_errors_beside_a_large_factor():
    data = table(8000).assign(level=np.arange(8000) % 2500)
    model = fb.fit(
        spline("x") + fb.Linear().on("u") + fb.Categorical().on("level"),
        data,
        "y",
        clusters="cluster",
    )
    curve, line, levels = model.term_pvalues.values()
    place = model.terms[1].places[0]
    assert_allclose(line, 2 * scipy.stats.t.sf(abs(model.coef / model.stderr)[place], 39), 1e-6)
    assert curve < 1e-6
    assert np.isnan(levels)
