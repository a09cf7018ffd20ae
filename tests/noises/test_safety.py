"""Hard data converges, and what cannot be fitted is named."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import fastbasis as fb

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def x(rng):
    return rng.uniform(-1, 1, 300)


@pytest.mark.parametrize(
    ("family", "value"), [("binomial", 2), ("binomial", -1), ("poisson", -1), ("gamma", 0)]
)
def test_a_target_out_of_range_is_named_unless_it_weighs_nothing(family, value, x, draw):
    y, weights = draw(family, x), np.ones(300)
    y[17], weights[17] = value, 0
    with pytest.raises(ValueError, match=rf'y is {value} in row 17, outside .*"{family}"'):
        fb.fit(fb.Spline(), x, y, family=family)
    assert fb.fit(fb.Linear(), x, y, family=family, sample_weight=weights).n_rows == 299


def test_complete_separation_is_an_error_that_its_remedy_cures(x):
    with pytest.raises(ValueError, match=r"perfectly separated.*alpha=1"):
        fb.fit(fb.Linear(), x, x > 0.2, family="binomial")
    assert fb.fit(fb.Linear(), x, x > 0.2, family="binomial", alpha=1).converged
    with pytest.raises(ValueError, match="Every target is 0"):
        fb.fit(fb.Spline(5), x, 0 * x, family="poisson")


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial"])
def test_a_level_with_only_zeros_is_named(family, x, draw):
    table = {"x": x, "site": np.repeat(list("abc"), 100)}
    y = np.where(table["site"] == "b", 0, draw(family, x))
    basis = fb.Linear().on("x") + fb.Categorical(drop_first=True).on("site")
    with pytest.warns(RuntimeWarning, match=r"separation.*\('site=b'\)") as caught:
        model = fb.fit(basis, table, y, family=family)
    assert caught[0].filename == __file__
    assert not model.converged and "separation" in str(model.summary())
    assert model.predict(table)[100:200].max() < 1e-8
    rest = {name: np.delete(column, np.s_[100:200]) for name, column in table.items()}
    without = fb.fit(basis, rest, np.delete(y, np.s_[100:200]), family=family)
    assert_allclose(model.predict(rest), without.predict(rest), rtol=1e-5)


def test_running_out_of_passes_is_not_silent(x, draw, monkeypatch):
    monkeypatch.setattr("fastbasis.fitting.noisy.newton.MOST_PASSES", 1)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        assert not fb.fit(fb.Linear(), x, draw("poisson", 2 * x), family="poisson").converged


def test_a_smooth_curve_between_pure_classes_is_finite(x):
    model = fb.fit(fb.Spline(), x, abs(x) < 0.5, family="binomial")
    assert_allclose(model.predict([-0.9, -0.6, -0.4, 0, 0.4, 0.6]), [0, 0, 1, 1, 1, 0], atol=0.05)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial", "gamma"])
def test_wild_rows_converge_to_where_the_slope_vanishes(family, seed):
    """Plain Newton steps overflow or cycle on these."""
    rng = np.random.default_rng(seed)
    X, offset = rng.standard_t(1, (40, 2)), rng.normal(0, 6, 40)
    y = rng.lognormal(0, 4, 40)
    y = {"binomial": y > 1, "gamma": y}.get(family, np.floor(y)) * 1.0
    model = fb.fit(fb.Linear(), X, y, family=family, offset=offset, alpha=0.1)
    mean, theta = model.predict(X, offset=offset), model.family_parameters.get("theta", np.inf)
    scores = y / mean - 1 if family == "gamma" else (y - mean) / (1 + mean / theta)
    slopes = np.append(X.T @ scores - 0.1 * model.coef, scores.sum())
    assert abs(slopes).max() < 1e-6 * abs(X.T).dot(abs(scores)).max()


@pytest.mark.parametrize("size", [30, 1e6, 1e12])
def test_student_ignores_outliers_of_any_size(size, x, rng):
    y = np.sin(3 * x) + rng.normal(0, 0.1, 300) + size * (np.arange(300) < 15)
    model = fb.fit(fb.Spline(), x, y, family="student")
    assert np.std(model.predict(x) - np.sin(3 * x)) < 0.035


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("family", ["student", "gamma"])
def test_units_of_targets_and_weights_do_not_matter(family, unit, x, draw):
    y = draw(family, np.sin(3 * x))
    plain = fb.fit(fb.Spline(8), x, y, family=family)
    scaled = fb.fit(fb.Spline(8), x, y * unit, family=family, sample_weight=unit)
    assert_allclose(np.divide(scaled.interval(x), unit), plain.interval(x), atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("family", ["student", "gamma", "poisson", "binomial"])
def test_exact_targets_are_met(family, x):
    y = {"student": 1 + 2 * x, "binomial": expit(1 + 2 * x)}.get(family, np.exp(1 + 2 * x))
    for basis in (fb.Linear(), fb.Spline(6)):
        assert_allclose(fb.fit(basis, x, y, family=family).predict(x), y, rtol=1e-5, atol=1e-6)


def test_shapes_reach_their_limits_on_plainer_noise(x, draw):
    counts = fb.fit(fb.Linear(), x, np.round(np.exp(2 + x)), family="negative_binomial")
    assert counts.family_parameters["theta"] > 1e4
    even = x + np.linspace(-1, 1, 300)
    assert fb.fit(fb.Linear(), x, even, family="student").family_parameters["df"] == 1000


def test_huge_counts_keep_their_digits(x, draw):
    y = draw("poisson", 30 + 5 * x)
    model = fb.fit(fb.Linear(), x, y, family="poisson")
    assert_allclose([model.intercept, *model.coef], [30, 5], atol=1e-7)
    assert model.deviance == pytest.approx(300, rel=0.3)
    low, high = model.interval(x)
    assert 0.9 < np.mean((low < y) & (y < high)) < 0.99


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "logit"}, "family must be one of"),
        ({"cov_type": "HC3"}, "cov_type must be one of"),
        ({"cov_type": "cluster"}, "needs clusters="),
        ({"clusters": np.zeros(300)}, "two or more clusters"),
        ({"ar1": 1}, "below 1"),
        ({"ar1": np.nan}, "below 1"),
        ({"ar1": 0.5, "family": "poisson"}, "clusters="),
        ({"offset": np.r_[np.zeros(299), np.nan]}, "row 299, offset"),
        ({"offset": np.r_[np.zeros(299), -np.inf], "family": "poisson"}, "row 299, offset"),
        ({"family": "poisson", "sample_weight": 0.0}, "no rows"),
    ],
)
def test_bad_arguments_are_refused(options, message, x, draw):
    with pytest.raises(ValueError, match=message):
        fb.fit(fb.Linear(), x, draw("poisson", x), **options)


@pytest.mark.parametrize("options", [{"family": "student"}, {"cov_type": "HC1"}, {"ar1": 0.5}])
def test_streams_and_several_targets_are_refused(options, x):
    with pytest.raises(TypeError, match="can be read only once"):
        fb.fit(fb.Linear(), iter([(x, x)]), **options)
    with pytest.raises(ValueError, match="for one target, but y has 2"):
        fb.fit(fb.Linear(), x, np.c_[x, x], **options)
