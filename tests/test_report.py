"""`Model.summary`, read back from its text and its HTML."""

from xml.etree import ElementTree

import numpy as np
import pytest
import statsmodels.api as sm

import fastbasis as fb


def tables(summary):
    """The cells of each HTML table, by its first heading and then by the first cell of a row."""
    found = {}
    for table in ElementTree.fromstring(summary._repr_html_()).iter("table"):
        header, *rows = ([cell.text for cell in row] for row in table.iter("tr"))
        found[header[0]] = {name: cells for name, *cells in rows}
    return found


@pytest.mark.parametrize("intercept", [True, False])
def test_figures_are_those_of_statsmodels(rng, intercept):
    X, weights = rng.normal(size=(30, 2)), rng.uniform(0.5, 2, 30)
    y = 0.3 + X @ [0.5, -0.1] + rng.normal(size=30)
    found = tables(fb.fit(fb.Linear(), X, y, sample_weight=weights, intercept=intercept).summary())
    peer = sm.WLS(y, sm.add_constant(X) if intercept else X, weights).fit()
    assert list(found["coefficient"]) == ["(intercept)"] * intercept + ["x0", "x1"]
    np.testing.assert_allclose(
        np.array(list(found["coefficient"].values()), float).T,
        [peer.params, peer.bse, peer.tvalues, peer.pvalues],
        rtol=5e-3,
    )
    np.testing.assert_allclose(
        np.array(found["target"]["y"][:5], float),
        [peer.rsquared, peer.scale**0.5, peer.llf, peer.aic, peer.bic],
        rtol=5e-4,
    )


def test_each_flexible_term_has_one_row_and_no_coefficients(rng):
    data = {name: rng.random(500) for name in "abcd"}
    y = np.sin(5 * data["a"]) * data["b"] + data["c"] ** 2 + 0.1 * rng.normal(size=500)
    basis = fb.Spline(5).on("a") * fb.Spline(4).on("b") + fb.Spline(8).on("c") + fb.Linear().on("d")
    model = fb.fit(basis, data, y)
    found = tables(model.summary())
    assert list(found["coefficient"]) == ["(intercept)", "d"]
    assert list(found["flexible term"]) == ["Spline(a) * Spline(b)", "Spline(c)"]
    sizes, dofs, strengths, _ = zip(*found["flexible term"].values(), strict=True)
    assert sizes == ("42", "10")
    assert sum(map(float, dofs)) + 2 == pytest.approx(model.dof, abs=0.02)
    listed = [float(value) for cell in strengths for value in cell.split(", ")]
    assert listed == pytest.approx(list(model.alpha.values()), rel=5e-3)


def test_text_holds_every_cell_and_the_counts(rng):
    x = np.append(rng.random(1200), [np.nan] * 3)
    model = fb.fit(fb.Polynomial(2), x, rng.normal(size=1203), missing="drop")
    summary = model.summary()
    assert str(summary) == repr(summary)
    assert "1,200 rows (3 more dropped), 2 functions, rank 3" in str(summary)
    assert f"route {model.route}" in str(summary)
    lines = [line.split() for line in str(summary).splitlines()]
    for table in tables(summary).values():
        assert all([name, *cells] in lines for name, cells in table.items())


def test_each_target_has_the_table_of_its_own_fit(rng):
    data = {name: rng.normal(size=40) for name in "xuv"}
    both = tables(fb.fit(fb.Polynomial(2), data, ["u", "v"]).summary())
    for name in "uv":
        alone = tables(fb.fit(fb.Polynomial(2).on("x"), data, name).summary())
        assert both[f"coefficient of {name}"] == alone["coefficient"]
        assert both["target"][name] == alone["target"][name]


def test_long_tables_are_abridged_unless_all_is_asked_for(rng):
    model = fb.fit(fb.Linear(), rng.normal(size=(300, 99)), rng.normal(size=(300, 7)))
    short, whole = tables(model.summary(10)), tables(model.summary(None))
    assert list(short["coefficient of y0"])[5:] == ["x4", "... 91 more", "x96", "x97", "x98"]
    assert "coefficient of y6" not in short
    assert "2 more targets" in str(model.summary())
    assert len(whole["coefficient of y6"]) == 100
    with pytest.raises(ValueError, match="max_rows"):
        model.summary(0)


def test_names_stay_text(rng):
    name, label = "<script>alert(1)</script>", "a\n\x1b[31m&"
    data = {name: rng.random(9), "g": [label, "b", "c"] * 3, "<b>y": rng.random(9)}
    summary = fb.fit(fb.Linear().on(name) + fb.Categorical().on("g"), data, "<b>y").summary()
    assert "<script>" not in summary._repr_html_()
    assert "<b>" not in summary._repr_html_()
    assert "&lt;script&gt;" in summary._repr_html_()
    assert "\x1b" not in str(summary)
    assert r"g=a\n\x1b[31m&" in str(summary)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("y", [[1.0, 3.0], [0.0, 0.0]])
def test_an_exact_fit_has_a_summary_that_tells_of_its_rank(y):
    summary = fb.fit(fb.Polynomial(3), [1, 2], y).summary()
    assert tables(summary)["coefficient"]["x0"][1:] == ["nan"] * 3
    assert "does not determine x0" in str(summary)
