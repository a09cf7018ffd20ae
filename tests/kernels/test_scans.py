"""The light passes: ranges, sums of logarithms, binning and k-means."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from fastbasis.kernels.kmeans import kmeans, nearest
from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import Output, evaluate
from fastbasis.kernels.scans import count_weights, ranges
from fastbasis.kernels.steps.grid import Grid, add_locate, locate, sort_rows
from fastbasis.kernels.threads import limited_to
from tests.kernels.edges import ROW_COUNTS

LONG = 60_000  # Fewer values than this are left to NumPy.
GRID = Grid(np.array([2, 0]), np.array([-1.0, 10.0]), np.array([0.5, 2.0]), np.array([4, 3]))


def test_ranges_find_extremes_in_the_first_and_last_rows(n_workers, rng):
    X = rng.uniform([1, -9, -1], [9, -1, 1], (LONG + ROW_COUNTS[-1], 3)).astype(np.float32)
    for n_rows in [1, 9, *(LONG + extra for extra in ROW_COUNTS)]:
        rows = X[:n_rows].astype(float)
        rows[0, 2], rows[-1, 2] = -5, 5
        found = ranges([X[:n_rows, :2], rows[:, 2:]])
        assert_array_equal(found, [rows.min(axis=0), rows.max(axis=0)])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("n_rows", [9, LONG + 1])
def test_ranges_show_which_column_is_not_finite(bad, n_rows):
    for row in (0, n_rows // 2, -1):
        X = np.ones((n_rows, 2))
        X[row, 1] = bad
        assert np.isfinite(ranges([X])).all(axis=0).tolist() == [True, False]


def test_counts_and_logs_of_weights(n_workers, rng):
    for n_rows in (1, LONG, LONG + 1, LONG + 31):
        weights = rng.lognormal(1, 3, n_rows)
        for weights[-1] in (2.0, 1e-310, 0.0):
            positive = weights[weights > 0]
            expected = len(positive), np.log(positive).sum()
            assert count_weights(weights) == pytest.approx(expected, rel=1e-13)
        for weights[-1] in (-1, np.inf, np.nan):
            assert not np.isfinite(count_weights(weights)[1])


def rows_and_boxes(rng, n_rows):
    """Rows inside the grid or clear of it, their boxes, and where in the boxes they lie."""
    cells, within = rng.integers(-1, 5, (n_rows, 2)), rng.uniform(-0.99, 0.99, (n_rows, 2))
    X = rng.normal(size=(n_rows, 3))
    X[:, GRID.axes] = GRID.low + GRID.sides * (cells + (within + 1) / 2)
    inside = ((cells >= 0) & (cells < GRID.counts)).all(axis=1)
    return X, np.where(inside, cells @ [3, 1], GRID.size), within


def test_rows_are_sorted_stably_by_box(n_workers, rng):
    for n_rows in ROW_COUNTS:
        X, boxes, _ = rows_and_boxes(rng, n_rows)
        ordered, starts = sort_rows(GRID, [X[:, :1], X[:, 1:]])
        assert_array_equal(ordered, X[np.argsort(boxes, kind="stable")])
        assert_array_equal(starts, np.searchsorted(np.sort(boxes), np.arange(GRID.size + 2)))


def test_local_positions_run_from_minus_1_to_1(rng):
    X, boxes, within = rows_and_boxes(rng, 200)
    program, inside = Program(3), boxes < GRID.size
    slots = program.allocate(3)
    add_locate(program, GRID, slots[0], slots[1:])
    located = evaluate(program, [X], Output(slots[0], np.empty((200, 3))))
    assert_array_equal(located[:, 0], boxes)
    assert_allclose(located[inside, 1:], within[inside], atol=1e-14)


def test_the_outer_edges_belong_to_the_grid():
    X = np.array([[10, 0, -1], [16, 0, 1], [1e300, 0, 0], [12, np.nan, 0]])
    assert_array_equal(locate(GRID, [X])[:, 0], [0, GRID.size - 1, GRID.size, np.nan])


def test_nearest_centres(n_workers, rng):
    for n_rows in ROW_COUNTS:
        points, centers = rng.normal(size=(n_rows, 3)), rng.normal(size=(11, 3))
        labels, distances = nearest(points, centers)
        assert_array_equal(labels, cdist(points, centers).argmin(axis=1))
        assert_allclose(distances, cdist(points, centers).min(axis=1), rtol=1e-14)
    others = np.sort(cdist(centers, centers))[:, 1]
    assert_allclose(nearest(centers, centers, apart=True)[1], others, rtol=1e-14)


def test_k_means_finds_the_means_of_clear_clusters(n_workers, rng):
    for n_rows in (count for count in ROW_COUNTS if count > 3):
        labels = np.arange(n_rows) % 3
        points = 1e4 * (1 + labels[:, None]) + rng.normal(size=(n_rows, 2))
        means = [points[labels == k].mean(axis=0) for k in range(3)]
        assert_allclose(np.sort(kmeans(points, 3), axis=0), means, rtol=1e-13)


def test_k_means_does_not_depend_on_the_workers(n_workers, rng):
    points = rng.normal(size=(500, 2))
    shared = kmeans(points, 20)
    with limited_to(1):
        assert_array_equal(kmeans(points, 20), shared)
