"""Which entries of a sparse Cholesky factor can be non-zero, and where each is stored.

Variables are eliminated in groups, called *fronts*. A variable's *rank* is its place in the order
of elimination. A front's *border* holds the ranks of the later variables that it is coupled with by
then, and its *parent* is the front of the first of those. Its *panel* holds its columns of the
factor, each with the front's own rows and then those of the border.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastbasis.kernels.jit import helper, kernel
from fastbasis.kernels.threads import share_of

NONE = -1

FRONT = np.dtype([
    ("first", np.int32),  # The rank of its first variable.
    ("width", np.int32),  # The number of its variables.
    ("n_border", np.int32),
    ("parent", np.int32),
    ("child", np.int32),  # The first of a list, which `sibling` continues.
    ("sibling", np.int32),
    ("border", np.int64),  # Where its border starts, among those of all fronts.
    ("panel", np.int64),  # Where its panel starts.
])  # fmt: skip


@kernel
def list_couplings(
    indptr: np.ndarray,
    indices: np.ndarray,
    ranks: np.ndarray,
    front_of: np.ndarray,
    ends: np.ndarray,
    coupled: np.ndarray,
) -> None:
    """File each entry of a CSR matrix under the later of its ranks, as the front of the earlier.

    `ends[rank]` moves on with each. With `coupled` empty, that only counts them. Ranks beyond
    `ends` are skipped.
    """
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            one, other = ranks[row], ranks[indices[entry]]
            front, later = front_of[min(one, other)], max(one, other)
            if later < len(ends) and front != front_of[later]:
                if len(coupled):
                    coupled[ends[later]] = front
                ends[later] += 1


@kernel
def trace_borders(
    fronts: np.ndarray,
    front_of: np.ndarray,
    ends: np.ndarray,
    coupled: np.ndarray,
    latest: np.ndarray,
    borders: np.ndarray,
    budget: int,
) -> bool:
    """Find the parents and borders. With `borders` empty, only their lengths are found.

    A variable borders each front that it is coupled with, and all from there up to its own.
    `latest` is the last rank that was added to each front. It gives up, and returns False, once the
    borders have more entries than the budget.
    """
    start = 0
    for rank in range(len(ends)):
        own = front_of[rank]
        for number in coupled[start : ends[rank]]:
            while number != own and latest[number] != rank:
                front, latest[number] = fronts[number], rank
                if len(borders):
                    borders[front.border + front.n_border] = rank
                if front.n_border == 0:
                    front.parent = own
                front.n_border += 1
                number, budget = front.parent, budget - 1
        start = ends[rank]
        if budget < 0:
            return False
    return True


@helper
def search(values: np.ndarray, start: int, count: int, wanted: int) -> int:
    """How far after `start` a value stands among `count` sorted ones, or `NONE`."""
    at = start
    while count > 1:
        half = count // 2
        at += half * (values[np.uintp(at + half)] <= wanted)
        count -= half
    return at - start if count and values[np.uintp(at)] == wanted else NONE


@helper
def _row_in(front: Any, borders: np.ndarray, rank: int) -> int:
    if rank < front.first + front.width:
        return rank - front.first
    return front.width + search(borders, front.border, front.n_border, rank)


@kernel
def link_fronts(fronts: np.ndarray, borders: np.ndarray, in_parent: np.ndarray) -> None:
    """Give every border the last front's variables, and find the border's rows in the parent."""
    last = fronts[-1]
    for number in range(len(fronts) - 2, -1, -1):
        front = fronts[number]
        for index in range(last.width):
            borders[front.border + front.n_border + index] = last.first + index
        front.n_border += last.width
        parent = fronts[front.parent]
        front.sibling, parent.child = parent.child, number
        for entry in range(front.border, front.border + front.n_border):
            in_parent[entry] = _row_in(parent, borders, borders[entry])


@kernel
def locate(
    worker: int,
    n_workers: int,
    fronts: np.ndarray,
    borders: np.ndarray,
    front_of: np.ndarray,
    ranks: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    places: np.ndarray,
) -> None:
    """Find where each entry of a CSR matrix, or its mirror image, lies among the panels."""
    for row in share_of(worker, n_workers, len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            one, other = ranks[row], ranks[indices[entry]]
            front = fronts[front_of[min(one, other)]]
            column = (min(one, other) - front.first) * (front.width + front.n_border)
            places[entry] = front.panel + column + _row_in(front, borders, max(one, other))


@kernel
def scatter(places: np.ndarray, values: np.ndarray, factor: float, panels: np.ndarray) -> None:
    """`panels[places] += factor * values`, where a place may come up more than once."""
    for entry in range(len(places)):
        panels[np.uintp(places[entry])] += factor * values[entry]


@kernel
def add_up_subtrees(fronts: np.ndarray, amounts: np.ndarray) -> None:
    """Add to the amount of each front those of all the fronts below it."""
    for number in range(len(fronts) - 1):
        amounts[fronts[number].parent] += amounts[number]


@kernel
def raise_parents(fronts: np.ndarray, stages: np.ndarray) -> None:
    """Put each front whose stage is above 0 in a later stage than all its children."""
    for number in range(len(fronts) - 1):
        parent = fronts[number].parent
        if stages[parent]:
            stages[parent] = max(stages[parent], stages[number] + 1)


@kernel
def inherit(fronts: np.ndarray, tasks: np.ndarray) -> None:
    """Give each front that has no task that of its parent."""
    for number in range(len(fronts) - 2, -1, -1):
        if tasks[number] == NONE:
            tasks[number] = tasks[fronts[number].parent]
