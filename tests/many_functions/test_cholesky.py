"""The sparse factor, its solves and its selected inverse, against NumPy's dense ones."""

import numpy as np
import pytest
from scipy.sparse import csr_array, diags_array, random_array

from fastbasis.bases.family import Axis
from fastbasis.sparse import cholesky
from fastbasis.sparse.cholesky import Factor, Placed, assembled
from fastbasis.sparse.ordering import Box, orderings, possible_pairs
from fastbasis.sparse.plan import Plan

LAYOUTS = {
    "plane": [(Axis(31, 2), Axis(24, 3))],
    "ring": [(Axis(40, 3, wraps=True), Axis(9, 1))],
    "volume": [(Axis(9, 1), Axis(10, 2), Axis(8, 1))],
    "line": [(Axis(500, 3),)],
    "slopes": [(Axis(2, 1), Axis(200, 0))],
    "curves": [(Axis(22, 3), Axis(12, 0)), (Axis(12, 0),)],
    "crossed": [(Axis(500, 0),), (Axis(400, 0),)],
    "plane and levels": [(Axis(20, 2), Axis(20, 2)), (Axis(330, 0),)],
}


def problem(layout, n_shared, rng):
    """Boxes, the shared variables, and the half of a positive definite matrix on them."""
    boxes, size = [], n_shared
    for axes in layout:
        boxes.append(Box(size, axes))
        size += boxes[-1].size
    shared = np.arange(n_shared, dtype=np.int32)
    half = possible_pairs(boxes, shared, size).astype(float)
    half.data = rng.normal(size=half.nnz)
    if len(boxes) > 1:
        between = random_array((boxes[0].size, boxes[1].size), density=0.01, rng=rng)
        where = between.row + boxes[0].first, between.col + boxes[1].first
        half = half + csr_array((between.data, where), half.shape)
    return boxes, shared, csr_array(half + diags_array(abs(half + half.T).sum(axis=1)))


def factorised(half, ordering, floors):
    plan = Plan([half], ordering)
    placed = Placed.on(plan, half)
    return placed, Factor(plan, assembled(plan, [(1.0, placed)]), floors)


@pytest.mark.parametrize("n_workers", [1, 5])
@pytest.mark.parametrize("n_shared", [0, 3])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_agrees_with_the_dense_inverse(layout, n_shared, n_workers, monkeypatch):
    monkeypatch.setattr(cholesky, "workers_for", lambda cycles: n_workers)
    rng = np.random.default_rng(0)
    boxes, shared, half = problem(LAYOUTS[layout], n_shared, rng)
    matrix = (half + half.T).toarray()
    inverse = np.linalg.inv(matrix)
    for ordering in orderings(boxes, shared, matrix.diagonal()):
        assert sorted(ordering.order) == list(range(len(matrix)))
        placed, factor = factorised(half, ordering, np.zeros(len(matrix)))
        assert np.log(factor.pivots).sum() == pytest.approx(np.linalg.slogdet(matrix)[1], rel=1e-12)
        for count in (1, 3, 11):
            right = rng.normal(size=(len(matrix), count))
            np.testing.assert_allclose(factor.solve(right), inverse @ right, atol=1e-13)
        panels, entries = factor.invert(), half.tocoo()
        np.testing.assert_allclose(panels[placed.places], inverse[entries.coords], atol=1e-14)
        assert placed.trace_with(panels) == pytest.approx(len(matrix))


def test_dependent_variables_are_pinned():
    rng = np.random.default_rng(1)
    first, second = rng.integers(0, 60, 900), rng.integers(0, 9, 900)  # The tenth level is empty.
    design = np.hstack([np.ones((900, 1)), np.eye(60)[first], np.eye(10)[second]])
    gram, boxes = design.T @ design, [Box(1, (Axis(60, 0),)), Box(61, (Axis(10, 0),))]
    [ordering] = orderings(boxes, np.zeros(1, np.int32), gram.diagonal())
    _, factor = factorised(csr_array(gram / 2), ordering, 1e-10 * gram.diagonal())
    assert np.count_nonzero(factor.pins) == 3
    np.testing.assert_allclose(gram @ factor.solve(gram), gram, atol=1e-10)


def test_the_factor_of_a_plane_grows_little_faster_than_its_size():
    def entries_each(side):
        box, none = Box(0, (Axis(side, 2), Axis(side, 2))), np.empty(0, np.int32)
        [ordering] = orderings([box], none, np.ones(box.size))
        return Plan([possible_pairs([box], none, box.size)], ordering).n_entries / box.size

    assert entries_each(400) < 1.6 * entries_each(100) < 250


def test_planning_stops_at_the_budget():
    boxes, shared, half = problem(LAYOUTS["crossed"], 1, np.random.default_rng(2))
    [ordering] = orderings(boxes, shared, np.ones(half.shape[0]))
    plan = Plan([half], ordering, most_bytes=50_000)
    assert not plan.is_whole
    assert plan.n_bytes >= 50_000
