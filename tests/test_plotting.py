"""What the plots draw, read back from their artists."""

import io
from datetime import timedelta

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.collections import PathCollection, PolyCollection
from numpy.testing import assert_allclose
from sklearn.preprocessing import SplineTransformer

import fastbasis as fb

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def without_windows():
    matplotlib.use("Agg")
    yield
    plt.close("all")


@pytest.fixture
def table(rng):
    data = pd.DataFrame({"a": rng.random(300), "b": rng.random(300)})
    data["g"] = rng.choice(["p", "q", "r"], 300)
    data["t"] = pd.Timestamp("2024") + pd.to_timedelta(rng.random(300) * 10, "D")
    return data.assign(y=data.a - 2 * data.b + (data.g == "q") + 0.1 * rng.normal(size=300))


def points(ax):
    [found] = [artist for artist in ax.collections if isinstance(artist, PathCollection)]
    return np.asarray(found.get_offsets())


def bands(ax):
    """(x, low, high) of each."""
    for artist in ax.collections:
        if isinstance(artist, PolyCollection):
            edges = pd.DataFrame(artist.get_paths()[0].vertices).groupby(0)[1]
            yield edges.min().index.to_numpy(), edges.min().to_numpy(), edges.max().to_numpy()


def test_a_curve_has_the_bands_of_statsmodels_and_all_of_a_small_sample(table):
    _, given = plt.subplots()
    ax = fb.fit(fb.Linear(), table.a, table.y).plot(table.a, table.y, ax=given, level=0.8)
    x, curve = ax.lines[0].get_data()
    peer = sm.OLS(table.y, sm.add_constant(table.a)).fit().get_prediction(sm.add_constant(x))
    assert ax is given
    assert (x[0], x[-1]) == (table.a.min(), table.a.max())
    assert_allclose(curve, peer.predicted_mean)
    for (_, *band), observed in zip(bands(ax), [False, True], strict=True):
        assert_allclose(np.transpose(band), peer.conf_int(observed, alpha=0.2))
    assert sorted(points(ax).tolist()) == sorted(table[["a", "y"]].to_numpy().tolist())


def test_the_scale_of_the_weights_does_not_change_the_bands(table):
    models = (fb.fit(fb.Linear(), table.a, table.y, sample_weight=w) for w in (None, 1e4))
    assert_allclose(*(list(bands(model.plot())) for model in models))


def test_a_map_is_the_prediction_with_the_first_input_across(table):
    ax = fb.fit(fb.Polynomial(2).on("a", "b"), table, table.a - 2 * table.b).plot()
    image = ax.collections[0]
    corners = image.get_coordinates()
    centres = (corners[1:, 1:] + corners[:-1, :-1]) / 2
    assert_allclose(image.get_array(), centres[..., 0] - 2 * centres[..., 1], atol=1e-9)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")


def test_additive_panels_are_centred_effects_with_partial_residuals(table):
    basis = fb.Linear().on("a", "b") + fb.Categorical().on("g")
    axes = fb.fit(basis, table, "y").plot(table, "y")
    peer = sm.OLS.from_formula("y ~ a + b + g", table).fit()
    assert [ax.get_xlabel() for ax in axes] == ["a", "b", "g"]
    for ax, name in zip(axes, "ab", strict=False):
        [(x, low, high)] = bands(ax)
        offsets, slope = x - table[name].mean(), peer.params[name]
        assert_allclose(ax.lines[0].get_ydata(), slope * offsets, atol=1e-10)
        assert_allclose(high - low, abs(offsets) * np.ptp(peer.conf_int().loc[name]), atol=1e-10)
        residuals = peer.resid + slope * (table[name] - table[name].mean())
        assert_allclose(np.sort(points(ax)[:, 1]), np.sort(residuals), atol=1e-10)
    effects = axes[2].lines[0].get_ydata()
    assert_allclose(effects[1:] - effects[0], peer.params[["g[T.q]", "g[T.r]"]])
    assert [text.get_text() for text in axes[2].get_xticklabels()] == ["p", "q", "r"]


def test_the_deviation_of_a_map_leaves_out_that_of_the_other_terms(table):
    model = fb.fit(fb.Polynomial(1).on("a", "b") + fb.Categorical().on("g"), table, "y")
    covariance = sm.OLS.from_formula("y ~ a + b + g", table).fit().cov_params().loc["a":, "a":]
    corner = table[["a", "b"]].min() - table[["a", "b"]].mean()
    image = model.plot(table, std=True)[0].collections[0].get_array()
    assert image[0, 0] == pytest.approx(np.sqrt(corner @ covariance @ corner))


def test_a_polynomial_of_timestamps_keeps_its_shape_on_an_axis_of_dates(table):
    def shape(times):
        return ((np.asarray(times) - np.datetime64("2024-01-05")) / np.timedelta64(5, "D")) ** 6

    basis = fb.Polynomial(6).on("t") + fb.Linear().on("a")
    ax = fb.fit(basis, table, shape(table.t) + table.a).plot()[0]
    times, effect = ax.lines[0].get_data()
    assert times.dtype.kind == "M"
    assert np.ptp(effect - shape(times)) < 1e-7
    assert abs(effect).max() < 4


def test_a_short_period_is_drawn_with_enough_points(table):
    basis = fb.Fourier(1, timedelta(hours=1)).on("t")
    assert len(fb.fit(basis, table, "y").plot().lines[0].get_xdata()) > 240 * 20


@pytest.mark.parametrize(
    ("basis", "inputs", "expected"),
    [
        (fb.Spline(4).on("a") + fb.Linear().on("a") * fb.Linear().on("b"), None, ["a"]),
        (fb.Categorical().on("g") * fb.Spline(4).on("b"), None, ["b"]),
        (fb.Spline(4).on("t") * fb.Linear().on("a", "b") + fb.Linear().on("a"), None, ["t", "t"]),
        (fb.Spline(4).on("t") * fb.Linear().on("a") * fb.Categorical().on("g"), None, ["t"]),
        (fb.Categorical().on("g") * fb.Categorical().on("high"), None, ["g"]),
        (fb.Categorical().on("day") + fb.Linear().on("wait"), None, ["day", "wait (days)"]),
        (fb.Polynomial(2).on("a", "b", "t"), None, ["a", "b", "t"]),
        (fb.Polynomial(2).on("a", "b", "t"), ["b", ("t", "a")], ["b", "t"]),
        (fb.Custom(np.sin).on("a") + fb.Constant(), 0, ["a"]),
        (fb.Linear().on("a", "fixed"), None, ["a", "fixed"]),
    ],
)
@pytest.mark.parametrize("with_data", [False, True])
def test_panels_follow_the_terms_or_the_choice(table, basis, inputs, expected, with_data):
    extra = {"high": table.a > 0.5, "day": table.t.dt.floor("D"), "wait": table.t - table.t.min()}
    table = table.assign(**extra, fixed=7)
    axes = fb.fit(basis, table, "y").plot(*[table, "y"] * with_data, inputs=inputs)
    assert [ax.get_xlabel() for ax in np.ravel(axes)] == expected


def test_the_cuts_through_a_term_of_many_inputs_share_a_scale(table):
    axes = fb.fit(fb.Polynomial(2).on("a", "b", "t"), table, "y").plot()
    assert len({ax.get_ylim() for ax in axes}) == 1
    assert axes[0].get_title("right") == "other inputs held fixed"


def test_each_level_has_its_own_curve(table):
    y = table.a * table.g.map({"p": 1, "q": 2, "r": 3})
    ax = fb.fit(fb.Linear().on("a") * fb.Categorical().on("g"), table, y).plot(table, y)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["p", "q", "r"]
    for slope, line in enumerate(ax.lines, 1):
        assert_allclose(line.get_ydata(), slope * line.get_xdata(), atol=1e-10)


@pytest.mark.parametrize("origin", [0, 2000])
def test_a_varying_coefficient_is_a_curve_with_the_band_of_statsmodels(table, origin):
    table = table.assign(b=table.b + origin)
    curve = fb.Polynomial(2).on("a")
    model = fb.fit(curve + fb.Linear().on("b") + curve * fb.Linear().on("b"), table, "y")
    effect, slope = model.plot(table, "y", level=0.9)
    [(a, *band)] = bands(slope)
    design = sm.add_constant(model.basis(table.assign(b=table.b - origin)))
    rows = np.c_[np.zeros((len(a), 3)), a[:, None] ** [0, 1, 2]]
    peer = sm.OLS(table.y, design).fit().t_test(rows)
    assert (effect.get_ylabel(), slope.get_ylabel()) == ("effect on y", "slope of y by b")
    assert_allclose(slope.lines[0].get_ydata(), peer.effect, rtol=1e-6)
    assert_allclose(np.transpose(band), peer.conf_int(0.1), rtol=1e-6)


def test_a_slope_that_varies_over_a_map_is_per_day_and_on_the_scale_of_the_link(table):
    days = (table.t - table.t.min()) / pd.Timedelta(days=1)
    varying = (fb.Constant() + fb.Polynomial(1).on("a", "b")) * fb.Linear().on("t")
    y = np.exp(days * (table.a - table.b) / 10 + table.y / 100)
    model = fb.fit(fb.Linear().on("a", "b") + varying, table, y.to_numpy(), family="gamma")
    image = model.plot()[-1].collections[0]
    assert image.colorbar.ax.get_ylabel() == "slope of log(y) by t (days)"
    assert image.get_array()[0, -1] == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_legends_lie_beside_their_panels_and_inside_the_figure(table, layout):
    table = table.assign(g=table.g + " has a very long name" * 5)
    curves = fb.Spline(4).on("a") * fb.Categorical().on("g")
    for plot in (
        fb.fit(fb.Spline(4).on("a"), table, "y").plot,
        fb.fit(curves, table, "y").plot,
        fb.Fourier(2, 1).plot,
        fb.cross_validate(fb.Linear(), table.a, table.y, alphas=[0, 1, 2]).plot,
    ):
        figure, ax = plt.subplots(layout=layout)
        plot(ax=ax)
        figure.draw_without_rendering()
        box = ax.get_legend().get_window_extent()
        assert figure.bbox.x1 / 2 < ax.bbox.x1 <= box.x0 < box.x1 <= figure.bbox.x1


def test_many_levels_are_all_drawn_in_the_order_of_their_effects(rng):
    labels, y = np.arange(900) % 300, rng.normal(size=900)
    ax = fb.fit(fb.Categorical(), labels, y).plot(labels, y)
    assert_allclose(ax.lines[0].get_ydata(), np.sort(y.reshape(3, 300).mean(axis=0)))
    assert ax.get_xlabel() == "x0 (300 levels, by rank)"


def test_many_curves_of_levels_have_no_legend(rng):
    data = {"x": rng.random(300), "g": np.arange(300) % 12}
    ax = fb.fit(fb.Polynomial(1).on("x") * fb.Categorical().on("g"), data, data["g"]).plot()
    assert (len(ax.lines), ax.get_legend(), ax.get_title("right")) == (12, None, "12 levels of g")


def test_an_undetermined_gap_is_left_out_and_the_rest_keeps_its_bands(table):
    table = table[abs(table.a - 0.5) > 0.2]
    curve = fb.Spline(11, degree=1, bounds=(0, 1)).on("a")
    ax = fb.fit(curve, table, "y", alpha=0).plot(table, "y")
    a, mean = ax.lines[0].get_data()
    assert np.array_equal(np.isnan(mean), abs(a - 0.5) < 0.2)
    assert next(bands(ax))[0].max() == a[a < 0.3].max()
    surface = fb.fit(curve * fb.Spline(2, degree=1).on("b"), table, "y", alpha=0).plot()
    assert surface.collections[0].get_array().mask.mean() == pytest.approx(0.4, abs=0.02)


def test_outliers_do_not_flatten_the_curve(table):
    y = np.where(np.arange(300) < 3, 1e4, table.y)
    ax = fb.fit(fb.Linear(), table.a, y, family="student").plot(table.a, y)
    assert ax.get_ylim()[1] < 10
    assert ax.get_title("right") == "3 of the points off the scale"


def test_a_probability_has_no_band_for_new_data(table):
    model = fb.fit(fb.Linear(), table.a, table.y > 0, family="binomial")
    assert len(list(bands(model.plot()))) == 1


def test_each_group_has_a_panel_with_its_own_rows(table):
    models = fb.fit(fb.Linear().on("a"), table, "y", by="g")
    for ax, (label, rows) in zip(models.plot(table, "y"), table.groupby("g"), strict=True):
        assert ax.get_title("left") == f"g = {label}"
        assert sorted(points(ax).tolist()) == sorted(rows[["a", "y"]].to_numpy().tolist())
        assert_allclose(np.polyfit(*ax.lines[0].get_data(), 1), np.polyfit(rows.a, rows.y, 1))


def test_the_sample_goes_to_the_groups_that_are_drawn(table):
    labels = np.arange(300) % 60
    models = fb.fit(fb.Linear(), table.a, table.y, by=labels)
    axes = models.plot(table.a, table.y, by=labels, max_points=120, level=None)
    assert [len(points(ax)) for ax in axes] == [5] * 24
    assert axes[0].figure.get_supxlabel() == "The first 24 of 60 panels"


def test_hashes_beside_small_integers_are_drawn_as_distinct_levels():
    levels = [1, 2**63 + 1, 2**63 + 2]
    x, y = np.array(2 * levels, np.uint64), [1, 2, 3, 2, 3, 4]
    ax = fb.fit(fb.Categorical(), x, y).plot(x, y)
    assert [text.get_text() for text in ax.get_xticklabels()] == list(map(str, levels))
    assert_allclose(ax.lines[0].get_ydata(), [1.5, 2.5, 3.5])


def test_targets_are_matched_by_name_and_can_be_chosen(table):
    model = fb.fit(fb.Linear().on("a"), table, ["y", "b"])
    axes = model.plot(table, ["b", "y"])
    assert [ax.get_ylabel() for ax in axes] == ["y", "b"]
    assert_allclose(np.sort(points(axes[1])[:, 1]), np.sort(table.b))
    assert model.plot(target="b").get_ylabel() == model.plot(target=1).get_ylabel() == "b"


def test_points_are_a_fair_sample_of_uneven_sorted_chunks_without_their_gaps():
    x = np.linspace(0, 1, 200_000)
    y = np.where(np.arange(len(x)) % 10, 2 * x, np.nan)
    cuts = [100, 1000, 150_000]
    chunks = ({"x": a, "y": b} for a, b in zip(np.split(x, cuts), np.split(y, cuts), strict=True))
    drawn = points(fb.fit(fb.Linear(), x, x).plot(chunks, "y", max_points=2000))
    assert 1700 < len(drawn) < 1900
    assert_allclose(drawn[:, 1], 2 * drawn[:, 0])
    assert_allclose(np.quantile(drawn[:, 0], [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.04)


def test_one_axes_is_shared_out_and_very_many_panels_are_cut_short(rng):
    figure, (left, right) = plt.subplots(1, 2)
    model = fb.fit(fb.Linear(), rng.random((80, 30)), rng.random(80))
    axes = model.plot(ax=right, level=None)
    assert figure.axes == [left, *axes]
    assert min(ax.get_position().x0 for ax in axes) > left.get_position().x1
    assert figure.get_supxlabel() == "The first 24 of 30 panels"


def test_a_subfigure_can_be_shared_out(table):
    part = plt.figure(layout="constrained").subfigures(1, 2)[1]
    axes = fb.fit(fb.Linear().on("a", "b"), table, "y").plot(ax=part.subplots())
    assert part.axes == list(axes)


def test_names_are_never_read_as_formulas(table):
    bad = r"_$\nonsense{$"
    data = {bad: table.a, bad + "g": bad + table.g, bad + "b": table.b, bad + "y": table.y}
    number, label = fb.Linear().on(bad), fb.Categorical().on(bad + "g")
    for basis in (number + label, number * label, number * fb.Linear().on(bad + "b")):
        for axes in (fb.fit(basis, data, bad + "y").plot(), basis.plot(data)):
            np.ravel(axes)[0].figure.savefig(io.BytesIO(), dpi=20)
            assert np.ravel(axes)[0].get_xlabel() == bad
    data[bad + "n"] = np.arange(300) % 150
    many, curve = fb.Categorical().on(bad + "n"), fb.Polynomial(1).on(bad + "b")
    for basis, by in ((curve * number, bad + "g"), (many, None), (curve * many, None)):
        axes = fb.fit(basis, data, bad + "y", by=by).plot(level=None)
        np.ravel(axes)[0].figure.savefig(io.BytesIO(), dpi=20)


def test_an_exact_fit_is_drawn_without_a_band():
    ax = fb.fit(fb.Polynomial(2), [0, 1, 2], [1, 0, 3]).plot([0, 1, 2], [1, 0, 3])
    assert (list(bands(ax)), len(points(ax))) == ([], 3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"inputs": "t"}, "inputs in use"),
        ({"inputs": ("a", "a")}, "pair"),
        ({"target": "z"}, "target must"),
        ({"level": 95}, "level must"),
        ({"max_points": 0}, "max_points"),
        ({"by": "g"}, "no groups"),
        ({"y": [1.0]}, "without X"),
        ({"X": {"a": [np.nan], "b": [1.0]}}, "no complete rows"),
    ],
)
def test_bad_options_are_refused(table, options, cause):
    with pytest.raises(ValueError, match=cause):
        fb.fit(fb.Linear().on("a", "b"), table, "y").plot(**options)


def test_a_contrast_is_the_t_interval_of_statsmodels(table):
    X, y = table[["a", "b"]].to_numpy(), table[["y", "a"]].to_numpy() + table[["b"]].to_numpy() ** 3
    basis = fb.Polynomial(2)
    found = fb.fit(basis, X, y).contrast(X[:4], X[10:30], 0.9)
    rows = np.insert(basis(X[:4]) - basis(X[10:30]).mean(axis=0), 0, 0, axis=1)
    for k in range(2):
        peer = sm.OLS(y[:, k], sm.add_constant(basis(X))).fit().t_test(rows)
        assert_allclose(np.array(found)[..., k], [peer.effect, *peer.conf_int(0.1).T])


@pytest.mark.parametrize("X", [None, [2.0, 3.0, 5.0]])
def test_a_basis_is_drawn_over_its_bounds_or_its_data(X):
    ax = fb.Spline(5, bounds=None if X else (2, 5)).plot(X)
    x = ax.lines[0].get_xdata()
    expected = SplineTransformer(5).fit_transform(x[:, None]).T
    assert (x[0], x[-1]) == (2, 5)
    assert_allclose([line.get_ydata() for line in ax.lines], expected, atol=1e-12)


def test_gaussians_in_the_plane_are_circles_at_half_their_height():
    centers = np.array([[0.0, 0.0], [3.0, 1.0]])
    outlines = fb.Gaussian(centers, 1.0).plot().collections
    for center, outline in zip(centers, outlines, strict=True):
        radii = np.linalg.norm(outline.get_paths()[0].vertices - center, axis=1)
        assert_allclose(radii, np.sqrt(2 * np.log(2)), rtol=0.01)


def test_the_outlines_of_a_pair_leave_out_the_curves_of_its_inputs(table):
    curves, outlines = (fb.Spline(4).on("a") + fb.Gaussian(5).on("a", "b")).plot(table)
    assert (len(curves.lines), len(outlines.collections)) == (6, 5)


def test_an_incomplete_basis_asks_for_data():
    with pytest.raises(ValueError, match="resolve"):
        fb.Gaussian(5).plot()


def test_cross_validation_is_a_sorted_curve_with_a_level_line_for_zero(table):
    result = fb.cross_validate(fb.Polynomial(9), table.a, table.y, alphas=[1.0, 0, 1e-3, 1e3])
    ax = result.plot()
    assert ax.get_xscale() == "log"
    assert_allclose(ax.lines[0].get_data(), [[1e-3, 1, 1e3], result.mse[[2, 0, 3]]])
    assert_allclose(ax.lines[-1].get_ydata(), result.mse[1])
