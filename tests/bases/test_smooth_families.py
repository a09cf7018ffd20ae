"""Radial functions, sigmoids and Fourier series: their defaults and their extremes."""

from datetime import timedelta

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import KMeans

import fastbasis as fb
from tests.bases.table import PROFILES, radial


@pytest.mark.parametrize("kernel", PROFILES)
def test_profiles_from_the_centre_to_far_away(kernel):
    r = np.append(0, np.logspace(-140, 8, 150))[:, None]
    case = radial(kernel, [0.0], 1.0)
    assert_allclose(case.basis(r), case.formula(r, r), rtol=1e-12, atol=1e-140)


@pytest.mark.parametrize("kernel", PROFILES)
def test_the_slope_at_a_centre_is_0(kernel):
    model = fb.fit(radial(kernel, [0.0], 1.0).basis, [0, 0.5, 2], [1, 2, 4], alpha=0)
    assert model.gradient([0.0]) == 0


def test_distances_keep_their_digits_far_from_the_origin(rng):
    X, centers = rng.integers(-64, 64, (2, 20, 2)) / 16
    expected = np.exp(-cdist(X, centers, "sqeuclidean") / 2)
    assert_allclose(fb.Gaussian(centers + 1.7e9, 1.0)(X + 1.7e9), expected, rtol=1e-13)


def test_centres_of_one_input_are_even_and_1_5_spacings_wide(rng):
    basis = fb.Gaussian(5).resolve(np.append(rng.uniform(0, 1, 50), [0, 8]))
    assert_allclose(basis.centers[:, 0], [0, 2, 4, 6, 8])
    assert basis.width == pytest.approx(3)


def test_centres_of_several_inputs_are_as_good_as_k_means(rng):
    X = rng.normal(size=(2000, 3))
    X /= X.std(axis=0)
    basis = fb.Gaussian(40).resolve(X)
    inertia = cdist(X, basis.centers, "sqeuclidean").min(axis=1).sum()
    assert inertia < 1.08 * KMeans(40, n_init=1, random_state=0).fit(X).inertia_
    spacing = np.median(np.sort(cdist(basis.centers, basis.centers))[:, 1])
    assert_allclose(basis.width, 1.5 * spacing)


def test_data_puts_a_centre_at_each_row_that_is_used(rng):
    X, weights = rng.normal(size=(50, 2)), rng.integers(2, size=50)
    assert_array_equal(fb.Gaussian("data").resolve(X, weights).centers, X[weights > 0])


@pytest.mark.parametrize(
    ("X", "n_centers"),
    [
        (np.column_stack([np.arange(40.0), np.full(40, 3.0)]), 10),
        (np.column_stack([np.arange(40.0), 2 * np.arange(40.0)]), 10),
        (np.tile([[0.0, 0], [1, 0], [0, 1]], (14, 1))[:40], 3),
        (np.arange(40.0) % 2, 2),
        (np.full((40, 2), 7.0), 1),
    ],
    ids=["horizontal line", "diagonal line", "three points", "two values", "one point"],
)
def test_degenerate_rows_give_distinct_centres_and_a_finite_fit(X, n_centers):
    model = fb.fit(fb.Gaussian(10), X, np.sin(np.arange(40) / 7))
    assert len(model.basis.centers) == n_centers
    assert np.all(pdist(model.basis.centers) > 0) and np.all(model.basis.width > 0)
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("width", [0.7, None])
def test_a_centre_given_twice_changes_no_prediction(width, rng):
    x, y = rng.uniform(0, 4, (2, 60))
    once = fb.fit(fb.Gaussian([0, 0.5, 2, 4], width), x, y, alpha=0)
    twice = fb.fit(fb.Gaussian([0, 0.5, 2, 4, 4], width), x, y, alpha=0)
    assert_allclose(twice.predict(x), once.predict(x), rtol=1e-10)
    assert twice.rank == once.rank


def test_centres_that_differ_by_rounding_do_not_shrink_the_width():
    x = np.arange(1.0, 11)
    assert fb.Gaussian("data").resolve([*x, *np.nextafter(x, 0)]).width == pytest.approx(1.5)


def test_rare_values_of_one_input_still_get_centres():
    x = np.zeros(1_000_000)
    x[:3] = [1, 2, 4]
    assert_allclose(fb.Gaussian(5).resolve(x).centers[:, 0], np.arange(5))


def test_sigmoids_saturate_without_overflow():
    values = fb.Sigmoid([0.0], 1.0)([-1e300, -300, 0, 800, 1e300])[:, 0]
    assert_allclose(values, [0, np.exp(-300), 0.5, 1, 1], rtol=1e-14)


def test_a_single_centre_stands_in_the_middle():
    for family in (fb.Sigmoid, fb.Gaussian):
        assert family(1).resolve([2, 3, 6]).centers.item() == 4


def test_high_harmonics_stay_accurate(rng):
    x = rng.integers(-(2**14), 2**14, 50) / 2**10
    phases = 2 * np.pi * (x[:, None] * np.arange(1, 501) % 4) / 4
    values = fb.Fourier(500, 4)(x)
    assert_allclose(values[:, ::2] + 1j * values[:, 1::2], np.exp(1j * phases), atol=1e-12)


@pytest.mark.parametrize("period", [timedelta(days=1), np.timedelta64(24, "h")])
def test_fourier_on_dates_takes_a_timedelta(period):
    times = np.datetime64("2031-05-06") + np.arange(4) * np.timedelta64(6, "h")
    expected = [[1, 0], [0, 1], [-1, 0], [0, -1]]
    assert_allclose(fb.Fourier(1, period)(times), expected, atol=1e-15)
    with pytest.raises(ValueError, match=r"timedelta\(days=365.25\)"):
        fb.fit(fb.Fourier(1, 365.25), times, [1, 2, 3, 4])


@pytest.mark.parametrize("alpha", ["auto", "gcv"])
@pytest.mark.parametrize("family", [fb.Gaussian, fb.Sigmoid])
def test_repeated_centres_do_not_change_a_smoothed_fit(family, alpha, rng):
    x = rng.uniform(0, 4, 40)
    y = np.sin(2 * x) + rng.normal(0, 0.5, 40)
    once = fb.fit(family([0, 0.5, 1, 2, 3, 4]), x, y, alpha=alpha)
    again = fb.fit(family([2, 0, 0.5, 1, 2, 2, 3, 4, 4]), x, y, alpha=alpha)
    assert_allclose(again.predict(x, True), once.predict(x, True), atol=5e-3)
    assert_allclose(fb.fit(again.basis, x, y, alpha=again.alpha).coef, again.coef, atol=1e-8)
