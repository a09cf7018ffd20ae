"""The sparse Cholesky factor, with its solves, its log-determinant and its selected inverse."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastbasis import linalg
from fastbasis.kernels.sparse import elimination, fronts, inverse, substitution
from fastbasis.kernels.sparse.native import routines
from fastbasis.kernels.threads import blas_limited_to, in_parallel, run_workers, workers_for
from fastbasis.sparse.plan import Plan

_FLOPS_PER_CYCLE = 16
_SMALLEST_THREADED = 1200  # The height of a front on which BLAS's threads pay.


class Placed(NamedTuple):
    """Half of a symmetric matrix, and where its entries lie among a plan's panels."""

    half: csr_array
    places: np.ndarray

    @classmethod
    def on(cls, plan: Plan, half: csr_array) -> Placed:
        return cls(half, plan.places(half))

    def trace_with(self, panels: np.ndarray) -> float:
        """tr(A⁻¹·matrix), from the panels of the selected inverse."""
        return 2 * float(np.einsum("i,i", panels[self.places], self.half.data))


def assembled(
    plan: Plan, parts: Iterable[tuple[float, Placed]], memory: np.ndarray | None = None
) -> np.ndarray:
    """The panels of a weighted sum of matrices. They may take the memory of earlier ones."""
    panels = np.empty(plan.n_entries) if memory is None else memory
    parts_of_memory = np.array_split(panels, workers_for(4 * len(panels)))
    in_parallel(lambda worker: parts_of_memory[worker].fill(0.0), len(parts_of_memory))
    for weight, (half, places) in parts:
        elimination.scatter(places, half.data, float(weight), panels)
    panels[plan.diagonal] *= 2
    return panels


def sum_of(plan: Plan, *halves: csr_array) -> np.ndarray:
    """The panels of the sum of some matrices, each given as a half."""
    return assembled(plan, [(1.0, Placed.on(plan, half)) for half in halves])


def springs_for(diagonal: np.ndarray) -> np.ndarray:
    """What to add to the diagonal to hold each variable at 0."""
    return 1e30 * np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)


class Factor:
    """L, with L·Lᵀ = A + diag(`pins`), in the memory of the panels that held A.

    A pivot at or below its floor shows that a variable depends on the earlier ones. It is then
    pinned to 0 by a very stiff spring, which gives a generalised inverse of A.
    """

    def __init__(self, plan: Plan, panels: np.ndarray, floors: np.ndarray) -> None:
        self.plan, self.panels = plan, panels
        diagonal = panels[plan.diagonal]
        pins = springs_for(diagonal)[plan.order]
        self._sweep(fronts.factorise, floors[plan.order], pins, upward=True)
        self.pins = pins[plan.ranks]
        self.pivots = panels[plan.diagonal] ** 2
        """Their product is the determinant."""

    def _sweep(self, body: Any, *arguments: np.ndarray, upward: bool) -> None:
        """Threads share out the fronts. Near the top, where those are few, BLAS has the threads."""
        plan = self.plan
        n_workers, in_parent = workers_for(plan.flops / _FLOPS_PER_CYCLE), plan.borders[1]
        squares = np.zeros(len(plan.fronts), np.intp)
        shared = plan.fronts, in_parent, self.panels, squares, routines(), *arguments
        heights = plan.fronts["width"] + plan.fronts["n_border"]
        try:
            for starts, sequence in plan.stages(n_workers)[:: 1 if upward else -1]:
                count = min(n_workers, len(starts) - 1)
                size = heights[sequence].max(initial=0) if 2 * count <= n_workers else 0
                is_threaded = size >= _SMALLEST_THREADED
                with blas_limited_to(n_workers if is_threaded else 1):
                    tasks = np.zeros(1, np.intp), starts, sequence
                    run_workers(body, 1 if is_threaded else max(count, 1), *tasks, *shared)
        finally:
            fronts.release_squares(squares)

    def _substitute(self, values: np.ndarray, *, backward: bool) -> np.ndarray:
        plan = self.plan
        spare = np.empty((plan.fronts["n_border"].max() + 1, values.shape[1]))
        if values.size:
            with blas_limited_to(1):
                tree = plan.fronts, plan.borders[0], self.panels
                substitution.substitute(*tree, routines(), backward, values, spare)
        return values

    def whiten(self, right: np.ndarray) -> np.ndarray:
        """`L⁻¹ @ right`, for a 2-D `right`. The result has its rows in the order of elimination."""
        return self._substitute(np.ascontiguousarray(right[self.plan.order]), backward=False)

    def colour(self, white: np.ndarray) -> np.ndarray:
        """`L⁻ᵀ @ white`, which has the inverse as its covariance. It may overwrite `white`."""
        return self._substitute(np.ascontiguousarray(white), backward=True)[self.plan.ranks]

    def solve(self, right: np.ndarray, held: np.ndarray | None = None) -> np.ndarray:
        """`(A⁻¹ − held·heldᵀ) @ right`. That is the inverse within some constraints."""
        solution = self.colour(self.whiten(right))
        if held is not None and held.size and right.size:
            solution -= linalg.product(held, linalg.product(held.T, right))
        return solution

    def invert(self) -> np.ndarray:
        """The entries of the inverse at the factor's places. They take the factor's memory."""
        self._sweep(inverse.invert, upward=False)
        return vars(self).pop("panels")
