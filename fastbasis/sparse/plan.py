"""`Plan`: where the entries of a sparse Cholesky factor lie, and which thread works on which."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastbasis.kernels.sparse import elimination
from fastbasis.kernels.sparse.elimination import FRONT, NONE
from fastbasis.kernels.sparse.fronts import NARROW
from fastbasis.kernels.threads import run_workers, workers_for

_FLOPS_PER_MOVE = 16.0  # Passing one entry of a square to its parent takes as long as so many.
_TASKS_PER_WORKER = 6
_NOTHING = np.empty(0, np.int32)


class Ordering(NamedTuple):
    """The variables in the order of elimination, and how many of them each front takes.

    The last front is coupled with all the others.
    """

    order: np.ndarray
    widths: np.ndarray


class Stage(NamedTuple):
    """Tasks that can run at once. Task t is the fronts `sequence[starts[t]:starts[t + 1]]`."""

    starts: np.ndarray
    sequence: np.ndarray


class Plan:
    """The fronts of the factor of any symmetric matrix within some patterns.

    It allocates nothing as large as the factor, so that `n_bytes` can be checked first.

    Args:
        patterns: An entry stands for its mirror image too.
        most_bytes: Planning stops once the factor is sure to be larger. `n_bytes` is then a lower
            bound, and nothing else may be used.
    """

    def __init__(
        self, patterns: Sequence[csr_array], ordering: Ordering, most_bytes: int = 2**62
    ) -> None:
        self.order, self.ranks = ordering.order, np.empty(len(ordering.order), np.int32)
        self.ranks[self.order] = np.arange(len(self.order), dtype=np.int32)
        self._budget = most_bytes // 16
        self.is_whole = self._couple(patterns, ordering.widths)
        if self.is_whole and len(widths := self._with_dense_tail()) < len(self.fronts):
            self._couple(patterns, widths)
        widths, sides = self.fronts["width"].astype(np.intp), self._sides()
        sizes = widths * (widths + sides)
        self.fronts["border"] = sides.cumsum() - sides
        self.fronts["panel"] = sizes.cumsum() - sizes
        self.n_entries = int(sizes.sum())
        self.flops = float(self._work().sum()) if self.is_whole else np.inf
        has_square = widths > NARROW
        has_square[self.fronts["parent"][:-1]] = True
        largest = ((widths + sides)[has_square] ** 2).max(initial=0)
        n_bytes = int(8 * (self.n_entries + sides.sum() + 2 * largest))
        self.n_bytes = n_bytes if self.is_whole else max(n_bytes, most_bytes)
        """About the most memory that the factor and its inverse take."""

    @property
    def ordering(self) -> Ordering:
        return Ordering(self.order, self.fronts["width"].astype(np.intp))

    def _couple(self, patterns: Sequence[csr_array], widths: np.ndarray) -> bool:
        """Find each front's parent and the length of its border."""
        self.fronts = np.zeros(len(widths), FRONT)
        self.fronts["width"], self.fronts["first"] = widths, widths.cumsum() - widths
        self.fronts["child"], self.fronts["parent"] = NONE, len(widths) - 1
        self.fronts["parent"][-1] = NONE
        self.front_of = np.repeat(np.arange(len(widths), dtype=np.int32), widths)
        ends, places = np.zeros(len(self.order) - widths[-1], np.intp), (self.ranks, self.front_of)
        for pattern in patterns if len(ends) else ():
            elimination.list_couplings(*indices_of(pattern), *places, ends, _NOTHING)
        coupled, ends = np.empty(ends.sum(), np.int32), ends.cumsum() - ends
        for pattern in patterns if len(coupled) else ():
            elimination.list_couplings(*indices_of(pattern), *places, ends, coupled)
        self._couplings = ends, coupled
        return self._trace(_NOTHING)

    def _trace(self, borders: np.ndarray) -> bool:
        self.fronts["n_border"], latest = 0, np.full(len(self.fronts), NONE, np.int32)
        tree = self.fronts, self.front_of, *self._couplings
        return elimination.trace_borders(*tree, latest, borders, self._budget)

    def _sides(self) -> np.ndarray:
        """The lengths of the borders, with the last front's variables."""
        shared = 0 if "borders" in vars(self) else self.fronts["width"][-1]
        return np.append(self.fronts["n_border"][:-1].astype(np.intp) + shared, 0)

    def _work(self) -> np.ndarray:
        """The flops of each front."""
        widths, sides = self.fronts["width"].astype(float), self._sides().astype(float)
        return widths * (widths**2 / 3 + sides * (widths + sides)) + _FLOPS_PER_MOVE * sides**2

    def _with_dense_tail(self) -> np.ndarray:
        """The widths, with the late fronts joined where they have filled in."""
        widths, work = self.fronts["width"].astype(np.intp), self._work()
        n_left = (len(self.order) - self.fronts["first"]).astype(float)
        separate = work[::-1].cumsum()[::-1]
        first = int(np.argmax(separate - n_left**3 / 3))
        if first >= len(widths) - 2 or separate[first] - n_left[first] ** 3 / 3 < work.sum() / 5:
            return widths
        return np.r_[widths[:first], widths[first:-1].sum(), widths[-1]]

    @functools.cached_property
    def borders(self) -> tuple[np.ndarray, np.ndarray]:
        """The ranks in each front's border, and their rows in its parent."""
        ranks, in_parent = np.empty((2, self._sides().sum()), np.int32)
        self._trace(ranks)
        elimination.link_fronts(self.fronts, ranks, in_parent)
        del self._couplings
        return ranks, in_parent

    def places(self, pattern: csr_array) -> np.ndarray:
        """Where each entry of a pattern lies among the panels. The plan must cover it."""
        places = np.empty(pattern.nnz, np.int32 if self.n_entries < 2**31 else np.intp)
        tree = self.fronts, self.borders[0], self.front_of, self.ranks
        n_workers = workers_for(30 * pattern.nnz)
        run_workers(elimination.locate, n_workers, *tree, *indices_of(pattern), places)
        return places

    @functools.cached_property
    def diagonal(self) -> np.ndarray:
        """Where each variable's own entry lies among the panels."""
        widths = self.fronts["width"]
        strides = widths + self._sides() + 1
        starts = self.fronts["panel"] - self.fronts["first"] * strides
        by_rank = starts.repeat(widths) + strides.repeat(widths) * np.arange(len(self.order))
        return by_rank[self.ranks]

    def subtree_sums(self, values: np.ndarray) -> np.ndarray:
        """For each variable, the sum of the values in its front and in all the fronts below."""
        sums = np.add.reduceat(values[self.order], self.fronts["first"])
        elimination.add_up_subtrees(self.fronts, sums)
        return sums[self.front_of[self.ranks]]

    def stages(self, n_workers: int) -> list[Stage]:
        """First sets of whole subtrees, and then the fronts above those, a level at a time."""
        if n_workers == 1:
            return [Stage(np.array([0, len(self.fronts)]), np.arange(len(self.fronts)))]
        work, parents = self._work(), self.fronts["parent"]
        elimination.add_up_subtrees(self.fronts, work)
        share = work[-1] / (_TASKS_PER_WORKER * n_workers)
        levels = (work > share).astype(np.intp)
        roots = np.flatnonzero((levels == 0) & (levels[parents] > 0))
        tasks = np.where(levels, 0, NONE)
        tasks[roots] = 2 * work[roots].cumsum() // share
        elimination.inherit(self.fronts, tasks)
        elimination.raise_parents(self.fronts, levels)
        lower, upper = np.flatnonzero(levels == 0), np.flatnonzero(levels)
        sequence = lower[np.argsort(tasks[lower].astype(np.int16), kind="stable")]
        stages = [Stage(np.append(0, np.bincount(tasks[lower]).cumsum()), sequence)]
        for level in np.unique(levels[upper]):
            own = upper[levels[upper] == level]
            stages.append(Stage(np.arange(len(own) + 1), own))
        return stages


def indices_of(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """A matrix's index arrays in fixed types, so that kernels are compiled only once."""
    return matrix.indptr.astype(np.intp, copy=False), matrix.indices.astype(np.int32, copy=False)
