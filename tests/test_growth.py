"""`Spline()` with no count takes the knots that the data needs, and no more."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbasis as fb
from fastbasis.design.misfit import CellGrid, Probe
from fastbasis.design.rows import Rows


def waves(x, cycles):
    return np.sin(2 * np.pi * cycles * x)


def noisy(truth, rng, noise=0.3):
    return truth + rng.normal(0, noise, truth.shape)


def error_and_coverage(model, X, truth):
    low, high = model.interval(X, kind="mean")
    return np.sqrt(np.mean((model.predict(X) - truth) ** 2)), np.mean(
        (low < truth) & (truth < high)
    )


def counts(model):
    return [factor.functions.size for term in model.basis.terms for factor in term.factors]


@pytest.mark.parametrize(
    ("cycles", "n_rows", "error"),
    [
        (5, 100_000, 0.007),
        (12, 100_000, 0.01),
        (19, 50_000, 0.02),
        (45, 5000, 0.07),
        (12, 150, 0.2),
    ],
)
def test_waves_of_any_length_are_followed(cycles, n_rows, error, rng):
    x = rng.random(n_rows)
    model = fb.fit(fb.Spline(), x, noisy(waves(x, cycles), rng))
    found, coverage = error_and_coverage(model, x, waves(x, cycles))
    assert found < error
    assert coverage > 0.88
    assert_allclose(np.diff(model.basis.knots, 2), 0, atol=1e-12)


@pytest.mark.parametrize(
    ("curve", "error"),
    [
        (lambda x: 5 * x**2 + 0.05 * np.sin(200 * x), 0.018),
        (lambda x: np.exp(-(((x - 0.4) / 0.004) ** 2)), 0.03),
        (lambda x: 1e6 * x + waves(x, 12), 0.016),
    ],
)
def test_fine_detail_is_found_beside_a_larger_trend(curve, error, rng):
    x = rng.random(50_000)
    model = fb.fit(fb.Spline(), x, noisy(curve(x), rng))
    assert error_and_coverage(model, x, curve(x))[0] < error


NOISES = {
    "normal": lambda x, rng: rng.normal(size=len(x)),
    "uneven": lambda x, rng: np.exp(5 * x - 4) * rng.normal(size=len(x)),
    "heavy": lambda x, rng: rng.standard_t(2, len(x)),
    "skewed": lambda x, rng: rng.lognormal(0, 1.5, len(x)),
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("n_rows", "copies"), [(40, 1), (1000, 2), (30_000, 1)])
def test_noise_and_repeated_rows_do_not_pass_for_detail(noise, n_rows, copies, rng):
    for _ in range(5):
        x = rng.random(n_rows)
        y = np.sin(5 * x) + NOISES[noise](x, rng)
        assert len(fb.fit(fb.Spline(), np.tile(x, copies), np.tile(y, copies)).basis.knots) == 20


def test_exact_targets_stop_at_seven_digits(rng):
    x = rng.random(5000)
    assert counts(fb.fit(fb.Spline(), x, 3 * x + 1)) == [22]
    model = fb.fit(fb.Spline(), x, np.sin(6 * x))
    assert counts(model)[0] < 200
    assert_allclose(model.predict(x), np.sin(6 * x), atol=1e-6)


def test_only_the_input_that_needs_them_gets_more_knots(rng):
    X = rng.random((10_000, 3))
    truth = X[:, 0] + waves(X[:, 1], 14) + np.sin(5 * X[:, 2])
    model = fb.fit(fb.Spline(), X, noisy(truth, rng))
    assert [count > 22 for count in counts(model)] == [False, True, False]
    assert error_and_coverage(model, X, truth)[0] < 0.04


def test_a_product_grows_along_the_margin_that_needs_it(rng):
    X = rng.random((10_000, 2))
    truth = waves(X[:, 1], 11) * (2 * X[:, 0] - 1)
    model = fb.fit(fb.Spline(4).on(0) * fb.Spline().on(1), X, noisy(truth, rng))
    assert counts(model)[0] == 6
    assert error_and_coverage(model, X, truth)[0] < 0.05


def test_a_main_effect_grows_without_its_product(rng):
    X = rng.random((10_000, 2))
    truth = waves(X[:, 0], 14) + X[:, 0] * X[:, 1]
    first, second = fb.Spline().on(0), fb.Spline(4).on(1)
    model = fb.fit(first + second + first * second, X, noisy(truth, rng))
    assert counts(model)[1:] == [6, 22, 6]
    assert error_and_coverage(model, X, truth)[0] < 0.04


def test_one_level_s_curve_is_enough_to_call_for_more(rng):
    X = np.c_[rng.random(12_000), rng.integers(0, 3, 12_000)]
    truth = waves(X[:, 0], 13) * (X[:, 1] == 2)
    model = fb.fit(fb.Spline().on(0) * fb.Categorical().on(1), X, noisy(truth, rng))
    assert error_and_coverage(model, X, truth)[0] < 0.045


def test_a_varying_slope_is_seen_on_an_input_far_from_zero(rng):
    X = np.c_[rng.random(10_000), rng.normal(1000, 1, 10_000)]
    curve = fb.Spline().on(0)
    y = noisy(waves(X[:, 0], 25) * (X[:, 1] - 1000), rng)
    assert fb.fit(curve + curve * fb.Linear().on(1), X, y).basis.n_functions > 44


def test_one_target_of_many_is_enough_to_call_for_more(rng):
    x = rng.random(3000)
    truth = np.c_[np.outer(x, np.arange(9)), waves(x, 25)]
    model = fb.fit(fb.Spline(), x, noisy(truth, rng))
    assert np.std(model.predict(x)[:, -1] - truth[:, -1]) < 0.1


@pytest.mark.parametrize(
    "spline",
    [
        fb.Spline(period=1),
        fb.Spline(bounds=(0, 1), extrapolate="constant"),
        fb.Spline(degree=1),
        fb.Spline(degree=5),
        fb.Spline(spacing="quantile"),
    ],
    ids=repr,
)
def test_every_kind_of_spline_grows(spline, rng):
    x = rng.random(10_000)
    model = fb.fit(spline, x, noisy(waves(x, 15), rng))
    assert error_and_coverage(model, x, waves(x, 15))[0] < 0.045


@pytest.mark.parametrize(("rate", "n_rows"), [(2, 500), (8, 10_000)])
def test_one_far_row_costs_the_others_nothing(rate, n_rows, rng):
    x = np.append(rng.uniform(0, 10, n_rows), 999)
    model = fb.fit(fb.Spline(), x, noisy(np.sin(rate * x), rng, 0.1))
    assert error_and_coverage(model, x, np.sin(rate * x))[0] < 0.03


def test_a_thin_tail_gets_knots_too(rng):
    x = np.append(rng.random(50_000), rng.uniform(1, 40, 400))
    model = fb.fit(fb.Spline(), x, noisy(np.sin(x), rng, 0.1))
    assert error_and_coverage(model, x[-400:], np.sin(x[-400:]))[0] < 0.06


def test_every_way_to_fit_finds_the_same_knots(rng, tmp_path):
    x, spline = rng.random(6000), fb.Spline()
    y = noisy(waves(x, 12), rng)
    model = fb.fit(spline, x, y)
    pd.DataFrame({"x": x, "y": y}).to_parquet(tmp_path / "rows.parquet")
    order, ignored = rng.permutation(6000), np.full(50, np.nan)
    weights = np.append(np.full(6000, 0.01), np.zeros(50))
    bases = [
        spline.resolve(x, y=y),
        fb.fit(spline, x[order], y[order]).basis,
        fb.fit(spline, tmp_path / "rows.parquet", "y").basis,
        fb.fit(spline, da.from_array(x, 2500), da.from_array(y, 2500)).basis,
        fb.fit(spline, np.append(x, x[:50]), np.append(y, ignored), missing="drop").basis,
        fb.fit(spline, np.append(x, ignored), np.append(y, ignored), sample_weight=weights).basis,
        fb.fit(spline, x, y, alpha=0).basis,
        fb.fit(spline, x, y, by=order % 2).basis,
        fb.accumulate(spline, x, y).basis,
        fb.cross_validate(spline, x, y, alphas=[0.1]).model.basis,
        fb.BasisRegressor(spline).fit(x[:, None], y).model_.basis,
        fb.BasisFeatures(spline).fit(x[:, None], y).basis_,
    ]
    assert len(model.basis.knots) > 20
    for basis in bases:
        assert_array_equal(basis.knots, model.basis.knots)
    assert_allclose(fb.fit(spline, x, y, alpha=model.alpha).predict(x), model.predict(x), atol=1e-9)


def test_the_count_is_20_where_nothing_can_be_learned(rng):
    x, bounded = rng.random(3000), fb.Spline(bounds=(0, 1))
    y = noisy(waves(x, 12), rng)
    assert len(fb.Spline().resolve(x).knots) == 20
    assert len(fb.Statistics(bounded).update(x, y).basis.knots) == 20
    assert len(fb.fit(bounded, iter([(x, y)])).basis.knots) == 20
    assert len(fb.fit(bounded, x, y, alpha=1, penalty=np.eye(22)).basis.knots) == 20


def test_the_summary_tells_when_a_count_is_used_up(rng):
    x = rng.random(100_000)
    fine, smooth = noisy(waves(x, 12), rng), noisy(waves(x, 2), rng)
    assert "used up" in str(fb.fit(fb.Spline(20), x, fine).summary())
    assert "used up" not in str(fb.fit(fb.Spline(20), x, smooth).summary())
    assert "used up" not in str(fb.fit(fb.Spline(), x, fine).summary())


def test_the_seasons_of_carbon_dioxide_are_found(data_dir):
    table = pd.read_csv(data_dir / "co2_mm_mlo.csv", comment="#")
    x, y = table["decimal date"].to_numpy(), table["average"].to_numpy()
    held = np.arange(len(x)) % 7 == 3
    low, high = fb.fit(fb.Spline(), x[~held], y[~held]).interval(x[held])
    assert np.std((low + high) / 2 - y[held]) < 0.6
    assert np.mean((low < y[held]) & (y[held] < high)) > 0.88


def test_the_sums_in_cells_are_those_of_the_residuals(rng):
    X = np.c_[rng.uniform(-0.1, 1.1, 70_001), rng.integers(0, 3, 70_001)]
    y, weights = rng.normal(size=(len(X), 2)), rng.random(len(X))
    knots = np.array([0, 0.1, 0.5, 1])
    basis = fb.Spline(knots).on(0) * fb.Categorical(drop_first=True).on(1)
    model = fb.fit(basis, X, y, sample_weight=weights)
    training = model._training
    grid = CellGrid.of(training.form.blocks[1])._replace(depths=[0, 2, 0])
    probe = Probe(training, model._estimates.working, [grid])
    [sums] = probe.by_grid(probe.sums(Rows([X, y, weights[:, None]], True)))
    edges = np.interp(np.arange(1, 12) / 4, np.arange(4), knots)
    cells = 3 * np.searchsorted(edges, X[:, 0]) + X[:, 1].astype(int)
    scores = weights * (y - model.predict(X))[:, 1]
    for found, terms in zip(sums, (weights, scores, scores**2), strict=True):
        assert_allclose(found[1, 0], np.bincount(cells, terms).reshape(12, 3)[:, 1:], atol=1e-8)


@pytest.mark.parametrize("cycles", [9.5, 19, 38])
@pytest.mark.parametrize("phase", [0, 0.25])
def test_a_wave_in_step_with_the_knots_is_found(cycles, phase, rng):
    x = np.linspace(0, 1, 4000)
    truth = waves(x + phase / cycles, cycles)
    assert error_and_coverage(fb.fit(fb.Spline(), x, noisy(truth, rng)), x, truth)[0] < 0.08
