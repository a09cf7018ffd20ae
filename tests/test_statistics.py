"""`Statistics`: its sums, streaming, merging, and updates that add all rows or none."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbasis as fb

BASIS = fb.Polynomial(2) + fb.Gaussian([[5, 5], [6, 4]], 1.0)

_rng = np.random.default_rng(1)
X = _rng.normal(5, 1, (60_000, 2))
Y = np.column_stack([np.sin(X[:, 0]), 100 + X[:, 1]]) + _rng.normal(0, 0.1, X.shape)
y, WEIGHTS = Y[:, 0], _rng.uniform(0.5, 2, len(X))


def of(rows, basis=BASIS):
    return fb.Statistics(basis).update(X[rows], y[rows], WEIGHTS[rows])


def assert_same(actual, expected):
    assert actual.n_rows == expected.n_rows
    assert_allclose(actual.gram, expected.gram, rtol=1e-11)
    for name in ("coef", "intercept", "rss", "log_likelihood"):
        assert_allclose(getattr(actual.solve(0.1), name), getattr(expected.solve(0.1), name), 1e-8)


@pytest.mark.parametrize("n_rows", [1, 50, len(X)])
@pytest.mark.parametrize("targets", [y, Y], ids=["one target", "two targets"])
def test_the_members_are_the_documented_sums(n_rows, targets):
    design, t, w = BASIS(X[:n_rows]), targets[:n_rows], WEIGHTS[:n_rows]
    statistics = fb.accumulate(BASIS, X[:n_rows], t, sample_weight=w)
    expected = {
        "n_rows": n_rows,
        "gram": design.T * w @ design,
        "rhs": design.T * w @ t,
        "weight_sum": w.sum(),
        "function_sums": w @ design,
        "target_sums": w @ t,
        "target_squares": w @ t**2,
    }
    for name, value in expected.items():
        assert_allclose(getattr(statistics, name), value, rtol=1e-11, strict=True)


def test_empty_statistics_are_zero_and_cannot_be_solved():
    empty = fb.Statistics(BASIS.on(0, 1))
    assert (empty.n_rows, empty.weight_sum) == (0, 0)
    assert_array_equal(empty.gram, np.zeros((7, 7)))
    with pytest.raises(ValueError, match="no rows"):
        empty.solve()


@pytest.mark.parametrize("seed", range(4))
def test_any_chunking_and_order_of_merging_gives_the_same(seed):
    rng = np.random.default_rng(seed)
    cuts = np.sort(np.geomspace(1, len(X), 200).astype(int)[rng.integers(200, size=30)])
    shards = [fb.Statistics(BASIS) for _ in range(4)]
    for rows in np.split(np.argsort(X[:, 0]), cuts):
        shard = shards[rng.integers(4)]
        assert shard.update(X[rows], y[rows], WEIGHTS[rows]) is shard
    assert_same(sum(shards), of(slice(None)))
    assert_same((shards[3] + shards[1]) + (shards[2] + shards[0]), of(slice(None)))


def test_single_rows_with_and_without_weights():
    statistics, weights = fb.Statistics(BASIS), np.where(np.arange(300) % 3, WEIGHTS[:300], 1)
    for row, weight in enumerate(weights):
        statistics.update(X[[row]], y[[row]], None if weight == 1 else [weight])
    assert_same(statistics, fb.accumulate(BASIS, X[:300], y[:300], sample_weight=weights))


def test_the_callers_buffers_may_be_reused():
    statistics, buffer = fb.Statistics(BASIS), np.empty((10, 4))
    for rows in np.split(np.column_stack([X, y, WEIGHTS])[:100], 10):
        buffer[:] = rows
        statistics.update(buffer[:, :2], buffer[:, 2], buffer[:, 3])
    assert_same(statistics, of(slice(100)))


def test_empty_chunks_and_weightless_rows_change_nothing():
    statistics = fb.Statistics(BASIS)
    for _ in range(2):
        statistics.update([], []).update(X[:0], y[:0]).update(1e9 * X[:3], y[:3], np.zeros(3))
        statistics.update(X[:50], y[:50], WEIGHTS[:50])
    assert_same(statistics, of(slice(50)) + of(slice(50)))


def test_sums_copies_and_models_do_not_follow_later_updates():
    first = of(slice(50))
    model, empty = first.solve(0.1), fb.Statistics(BASIS)
    others = [first + empty, empty + first, sum([first]), copy.copy(first)]
    others.append(pickle.loads(pickle.dumps(first)))
    first.update(X[50:90], y[50:90], WEIGHTS[50:90])
    assert_same(first, of(slice(90)))
    assert (model.n_rows, empty.n_rows) == (50, 0)
    for other in others:
        assert_same(other, of(slice(50)))


def test_dropped_rows_are_counted_through_merges():
    spoilt = np.where(np.arange(50) % 10, y[:50], np.nan)
    some = fb.Statistics(BASIS).update(X[:50], spoilt, missing="drop")
    none = fb.Statistics(BASIS).update(X[:1], spoilt[:1], missing="drop")
    model = (none + some + some).solve()
    assert (model.n_rows, model.n_dropped) == (90, 11)


def frame(*names):
    return pd.DataFrame(X[:50], columns=names)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: fb.Statistics(fb.Polynomial(2)), "different bases"),
        (lambda: fb.accumulate(fb.Polynomial(2), X[:9], y[:9]), "different bases"),
        (lambda: fb.accumulate(fb.Linear(), X[:9, 0], y[:9]), "different bases"),
        (lambda: fb.accumulate(fb.Linear(), X[:9], Y[:9]), "number of targets"),
        (lambda: fb.accumulate(fb.Linear(), frame("a", "c"), y[:50]), "different columns"),
    ],
)
def test_unlike_statistics_do_not_add(other, message):
    with pytest.raises(ValueError, match=message):
        fb.accumulate(fb.Linear(), frame("a", "b"), y[:50]) + other()


def spoilt(array, value):
    array = array.copy()
    array[4321 if array.ndim == 1 else (4321, 1)] = value
    return array


def stream_that_breaks():
    yield X, y
    yield X[:9], y[:9]
    raise OSError("the disk is gone")


def interrupt(rows_done, rows_total):
    if rows_done:
        raise KeyboardInterrupt


FAILURES = {
    "row 4,?321.* column 1|column 1.* row 4,?321": lambda s: s.update(spoilt(X, np.nan), y),
    "row 4,?321": lambda s: s.update(X[:5000], spoilt(y, np.inf)[:5000]),
    "negative": lambda s: s.update(X, y, spoilt(WEIGHTS, -1)),
    "overflow": lambda s: s.update(spoilt(X, 1e200), y),
    "overflow float64": lambda s: s.update([[1, 1e200]], [1]),
    "columns|inputs": lambda s: s.update(X[:, :1], y),
    "disk": lambda s: s.update(stream_that_breaks()),
    "^$": lambda s: s.update(X, y, progress=interrupt),
}


@pytest.mark.parametrize("n_before", [0, 20, 50_000])
@pytest.mark.parametrize("message", FAILURES)
def test_a_failed_update_adds_nothing(message, n_before):
    statistics = of(slice(n_before))
    with pytest.raises((ValueError, OSError, KeyboardInterrupt), match=message):
        FAILURES[message](statistics)
    assert statistics.n_rows == n_before
    assert_same(statistics.update(X[n_before:], y[n_before:], WEIGHTS[n_before:]), of(slice(None)))
