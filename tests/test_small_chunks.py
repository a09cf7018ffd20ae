"""A stream of small chunks gives what one fit gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastbasis as fb


def streamed(basis, X, y, weights=None, rng=None, n_chunks=12):
    statistics = fb.Statistics(basis)
    for rows in np.array_split(np.arange(len(y)), n_chunks):
        statistics.update(X[rows], y[rows], None if weights is None else weights[rows])
    return statistics


@pytest.fixture
def plane(rng):
    X = rng.normal(size=(60_000, 3))
    return X, 1e3 + X @ rng.normal(size=(3, 7)) + rng.normal(size=(len(X), 7))


def assert_least_squares(model, X, y, weights=None):
    root = np.ones((len(X), 1)) if weights is None else np.sqrt(weights)[:, None]
    coef, rss, *_ = np.linalg.lstsq(root * np.c_[np.ones(len(X)), X], root * y, rcond=None)
    assert_allclose(model.coef, coef[1:], rtol=1e-7, atol=1e-10)
    assert_allclose(model.rss, rss, rtol=1e-8)
    assert model.n_rows == len(X)


@pytest.mark.parametrize("distance", [1e2, 1e4, 1e6, 1e8])
def test_a_late_outlier_costs_no_digits(plane, distance):
    X, y = plane
    X[-9000] = distance
    assert_least_squares(streamed(fb.Linear(), X, y).solve(), X, y)


def test_a_later_signal_that_dwarfs_the_noise_leaves_rss_its_digits(rng):
    x = rng.normal(size=(60_000, 1))
    x[5000:] *= 30
    y = 1e3 * x + rng.normal(size=x.shape)
    assert_least_squares(streamed(fb.Linear(), x, y).solve(), x, y)


def test_weights_and_small_chunks_may_come_in_between(plane, rng):
    (X, y), weights, statistics = plane, np.ones(60_000), fb.Statistics(fb.Linear())
    for number, rows in enumerate(np.split(np.arange(60_000), [9000, 18_000, 18_005, 40_000])):
        own = rng.uniform(1, 9, len(rows)) if number in (2, 3) else None
        weights[rows] = 1.0 if own is None else own
        statistics.update(X[rows], y[rows], own)
    assert_least_squares(statistics.solve(), X, y, weights)


def test_a_bad_chunk_changes_nothing(plane):
    X, y = plane
    statistics, spoilt = streamed(fb.Linear(), X, y), y[:5000].copy()
    spoilt[4321, 6] = np.nan
    with pytest.raises(ValueError, match="row 4321, column 6 of y"):
        statistics.update(X[:5000], spoilt)
    assert_least_squares(statistics.solve(), X, y)


def test_the_range_of_a_sorted_stream_reaches_its_end(plane):
    X, y = plane
    X[:, 0] = np.arange(len(X))
    low, _, high = streamed(fb.Linear(), X, y).solve().input_ranges[0]
    assert low < 10 and high == len(X) - 1


def test_an_ignored_label_that_comes_late_is_counted(rng):
    labels = np.r_[rng.integers(2, size=5999), 7]
    y = labels + rng.normal(size=6000)
    model = streamed(fb.Categorical([0, 1], unseen="ignore"), labels, y).solve()
    assert_allclose(model.predict([7]), y[-1:])
