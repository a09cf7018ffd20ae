from datetime import timedelta

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import SplineTransformer

import fastbasis as fb
from tests.bases.table import splines

KNOTS = {
    "even": np.linspace(-0.3, 0.7, 11),
    "uneven": np.array([-0.3, -0.29, 0.0, 0.1, 0.15, 0.4, 0.69, 0.7]),
    "timestamps": 1.7e9 + np.linspace(0, 1, 8),
}


@pytest.mark.parametrize("degree", [*range(6), 9])
@pytest.mark.parametrize("kind", KNOTS)
def test_values_on_and_beside_the_knots(kind, degree):
    knots = KNOTS[kind]
    x = np.concatenate([knots, np.nextafter(knots, np.inf), np.nextafter(knots, -np.inf)])
    x = np.append(x, [knots[0] - 0.5, knots[-1] + 0.5])
    origin = knots[0] if kind == "timestamps" else 0  # The peer loses digits without this.
    case, moved = splines(knots - origin, degree), (x - origin)[:, None]
    assert_allclose(fb.Spline(knots, degree)(x), case.formula(moved, moved), atol=1e-12)


@pytest.mark.parametrize("degree", range(6))
@pytest.mark.parametrize("kind", ["even", "uneven"])
def test_periodic_values_over_many_periods(kind, degree, rng):
    x = rng.uniform(-20, 20, (300, 1))
    case = splines(KNOTS[kind], degree, period=1.0)
    assert_allclose(case.basis(x), case.formula(x, x), atol=1e-11)
    assert_allclose(case.basis([0.7, -0.3 - 1e-17]), case.basis([-0.3, -0.3]), atol=1e-12)


def test_a_count_resolves_to_positions():
    X = [[0, 10], [4, 30]]
    assert_array_equal(fb.Spline(3).on(0).resolve(X).knots, [0, 2, 4])
    assert_array_equal(fb.Spline(3).resolve(X).knots, [[0, 10], [2, 20], [4, 30]])
    assert_array_equal(fb.Spline(3, bounds=(0, 1)).resolve(X).knots, [0, 0.5, 1])
    assert_array_equal(fb.Spline(5, period=8).resolve(X).knots, [0, 2, 4, 6, 8])


def test_quantiles_are_of_the_distinct_values():
    X = np.column_stack([np.maximum(np.arange(-97, 4), 0), np.arange(101)])
    basis = fb.Spline(5, spacing="quantile").resolve(X)
    assert [knots.tolist() for knots in basis.knots] == [[0, 1, 2, 3], [0, 25, 50, 75, 100]]
    expected = [fb.Spline(knots)(x) for knots, x in zip(basis.knots, X.T, strict=True)]
    assert_array_equal(basis(X), np.hstack(expected))


def test_quantiles_that_differ_by_rounding_count_once():
    x = np.repeat([0, 0.3, 0.1 + 0.2, 1], [1, 50, 50, 1])
    assert_array_equal(fb.Spline(9, spacing="quantile").resolve(x).knots, [0, 0.3, 1])


def test_quantiles_are_of_the_rows_within_the_bounds_or_the_period():
    x = np.arange(-100, 101) / 10
    within = fb.Spline(3, bounds=(0, 50), spacing="quantile").resolve(x)
    assert_array_equal(within.knots, [0, 5, 50])
    wrapped = fb.Spline(3, 1, period=24, spacing="quantile").resolve([1, 26, 51])
    assert_array_equal(wrapped.knots, [0, 2, 24])


def test_quantiles_of_many_sorted_rows_are_close(rng):
    x = np.sort(rng.lognormal(size=1_000_000))
    knots = fb.Spline(11, spacing="quantile").resolve(x).knots
    assert_array_equal(knots[[0, -1]], x[[0, -1]])
    assert_allclose(np.searchsorted(x, knots) / len(x), np.linspace(0, 1, 11), atol=5e-3)


@pytest.mark.parametrize("value", [0.0, 7.0, 1.7e18])
@pytest.mark.parametrize("spacing", ["even", "quantile"])
def test_a_constant_input_gives_the_mean(value, spacing):
    model = fb.fit(fb.Spline(6, spacing=spacing), np.full(30, value), np.arange(30))
    assert_allclose(model.predict([value]), 14.5)


def test_dates_as_bounds_and_a_timedelta_as_period():
    days = np.datetime64("2024-01-01") + np.arange(15)
    bounded = fb.Spline(4, bounds=(days[0], days[-1]))
    assert_allclose(bounded(days), fb.Spline(4, bounds=(0, 14))(np.arange(15)), atol=1e-14)
    weekly = fb.Spline(6, period=timedelta(weeks=1))(days)
    assert_allclose(weekly[7:], weekly[:-7], atol=1e-14)
    with pytest.raises(ValueError, match="timedelta"):
        fb.Spline(6, period=7)(days)


def test_far_rows_stay_on_the_straight_extension():
    basis = fb.Spline(5, bounds=(0, 1))
    for end, side in [(0, -1), (1, 1)]:
        at, near, far = basis([end, end + side, end + side * 1e15])
        assert_allclose(far, at + 1e15 * (near - at), rtol=1e-12, atol=1)


def test_spacing_is_even_unless_the_values_crowd(rng):
    X = np.c_[rng.normal(size=500), np.append(rng.random(499), 999), rng.integers(0, 2, 500)]
    knots = fb.Spline().resolve(X).knots.T
    assert_allclose(knots[0], np.linspace(X[:, 0].min(), X[:, 0].max(), 20))
    assert_allclose(knots[1], np.quantile(X[:, 1], np.linspace(0, 1, 20)))
    assert_allclose(knots[2], np.linspace(0, 1, 20))
    assert_allclose(fb.Spline(spacing="even").resolve(X).knots[1, 1], 999 / 19, rtol=1e-3)


def test_rare_values_count_however_many_rows_repeat_another(rng):
    rare = np.append(rng.uniform(0, 10, 200), [0, 999])
    x = rng.permutation(np.append(np.zeros(500_000), rare))
    assert_allclose(fb.Spline().resolve(x).knots, np.quantile(rare, np.linspace(0, 1, 20)))


def test_knots_do_not_depend_on_the_order_or_the_chunks_of_the_rows(rng):
    x = rng.lognormal(size=200_000).round(4)
    knots = fb.Spline().resolve(x).knots
    assert_allclose(
        np.searchsorted(np.unique(x), knots) / len(np.unique(x)), np.linspace(0, 1, 20), atol=0.04
    )
    for rows in (np.sort(x), np.tile(x, 3), da.from_array(x, 15_000), da.from_array(x, 70_000)):
        assert_array_equal(fb.Spline().resolve(rows).knots, knots)


def test_placed_knots_are_equal_whatever_placed_them():
    x = np.arange(9.0)
    assert fb.Spline(5).resolve(x) == fb.Spline(5, spacing="even").resolve(x)


@pytest.mark.parametrize("degree", [0, 1, 3, 4])
def test_constant_extrapolation_is_scikit_learn_s(degree, rng):
    knots, x = KNOTS["uneven"], np.append(rng.uniform(-1, 1.5, 200), [-0.3, 0.7])
    basis = fb.Spline(knots, degree, extrapolate="constant")
    peer = SplineTransformer(degree=degree, knots=knots[:, None], extrapolation="constant")
    assert_allclose(
        basis(x), peer.fit(x[:, None]).transform(x.clip(-0.3, 0.7 - 1e-15)[:, None]), atol=1e-11
    )
    model, inside = fb.fit(basis, x, np.sin(3 * x)), (x >= -0.3) & (x <= 0.7)
    assert_allclose(model.predict(x), model.intercept + basis(x) @ model.coef, atol=1e-9)
    slopes = fb.Spline(knots, degree)(x, derivative=0) * inside[:, None]
    assert_allclose(basis(x, derivative=0), slopes, atol=1e-11)
    assert np.isnan(model.predict([np.nan])).all()


def test_a_column_s_name_in_the_place_of_the_knots_is_explained():
    with pytest.raises(TypeError, match=r"Spline\(\)\.on\('x'\)"):
        fb.Spline("x")
