"""Sparse normal equations under a penalty: their factor and solution at any strengths."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from fastbasis import linalg
from fastbasis.gram.sparse_sums import SparseSums
from fastbasis.sparse.cholesky import Factor, Placed, assembled, springs_for
from fastbasis.sparse.layout import Layout

DEPENDENT = 1e-10
"""A variable adds nothing if this share of its diagonal is all that the earlier ones leave."""

CANCELLED = 1e-15
"""A pivot this small beside its diagonal has no digits."""

_ROUNDING = 1e-14  # Of all the diagonal entries whose elimination leads to a pivot.


def half_of_square(root: csr_array) -> csr_array:
    """rootᵀ·root as a half, with no entry above the diagonal."""
    square = root.T.tocsr() @ root
    rows = np.repeat(np.arange(square.shape[0], dtype=np.int32), np.diff(square.indptr))
    square.data[square.indices == rows] /= 2
    kept = square.indices <= rows
    counts = np.bincount(rows[kept] + 1, minlength=square.shape[0] + 1)
    pointers = counts.cumsum(dtype=square.indptr.dtype)
    return csr_array((square.data[kept], square.indices[kept], pointers), square.shape)


def dependence_floors(diagonal: np.ndarray, below: np.ndarray) -> np.ndarray:
    """A rare level inherits the rounding of all that is `below` it, so its floor is higher."""
    return np.clip(_ROUNDING * below, DEPENDENT * diagonal, 1e3 * DEPENDENT * diagonal)


class System:
    """Minimise a sum of squares plus Σ strength·‖root @ u‖², over the variables u.

    It holds one factor at a time, since that can take most of the memory.

    Args:
        sums: In the variables. Their reference, if any, is a value of u.
        pinned: Variables to hold at 0, because others are known to repeat them.
        usage: The diagonal of the Gram matrix.
    """

    def __init__(
        self,
        sums: SparseSums,
        roots: Sequence[csr_array],
        layout: Layout,
        pinned: np.ndarray,
        usage: np.ndarray,
    ) -> None:
        self.sums, self.roots, self.layout = sums, roots, layout
        halves = [half_of_square(root) for root in roots]
        self.usage = usage
        self.stiffness = np.array([2 * half.diagonal() for half in halves]).reshape(-1, layout.size)
        self.plan = layout.plan([sums.half, *halves], self.usage)
        self.gram, *self.penalties = (Placed.on(self.plan, half) for half in (sums.half, *halves))
        self.springs = np.zeros(layout.size)
        self.springs[pinned] = springs_for(self.usage)[pinned]
        self.constraints = np.empty((layout.size, 0))
        """`constraints.T @ u == 0`. The data and the penalties must determine each column."""
        self.watched = np.empty((layout.size, 0))
        """The vectors whose products with Σ will be needed, at the final strengths."""
        self._memory: np.ndarray | None = None
        self._holder: Fit | None = None

    @functools.cached_property
    def balance(self) -> np.ndarray:
        """The strength at which each penalty weighs as much as the data, where there is any."""
        is_held = (self.stiffness > 0) & (self.usage > 0)
        data, penalty = is_held @ self.usage, (is_held * self.stiffness).sum(axis=1)
        return np.divide(data, penalty, np.ones(len(data)), where=penalty > 0)

    def factorise(self, fit: Fit, *, finds_rank: bool = False) -> Factor:
        """With `finds_rank`, the variables that depend on earlier ones are pinned from now on."""
        self.release(keep_memory=True)
        self._holder, plan = fit, self.plan
        parts = [(1.0, self.gram), *zip(fit.strengths, self.penalties, strict=True)]
        panels = self._memory = assembled(plan, parts, self._memory)
        diagonal = panels[plan.diagonal]
        floors = CANCELLED * diagonal
        if finds_rank:
            floors = dependence_floors(diagonal, plan.subtree_sums(diagonal))
        panels[plan.diagonal] = diagonal + self.springs
        factor = Factor(plan, panels, floors)
        if finds_rank:
            self.springs += factor.pins
        return factor

    def release(self, *, keep_memory: bool = False) -> None:
        """Let go of the factor, or of the inverse that took its place."""
        if self._holder:
            self._holder.forget_factor()
        self._holder, self._memory = None, self._memory if keep_memory else None


class Fit:
    """The solution for some targets at some strengths.

    Σ is the inverse of the penalised Gram matrix, within the constraints.
    """

    def __init__(
        self, system: System, strengths: np.ndarray, targets: slice, *, finds_rank: bool = False
    ) -> None:
        self.system, self.strengths, self.targets, sums = system, strengths, targets, system.sums
        self._sums = SparseSums(sums.half, sums.moments[:, targets], sums.totals[targets])
        origin = np.zeros(sums.moments.shape) if sums.reference is None else sums.reference
        self._origin = origin[:, targets]
        factor = self.factor = system.factorise(self, finds_rank=finds_rank)
        self.emergency_pins = 0.0 if finds_rank or not factor.pins.any() else factor.pins
        """The springs of any variables whose pivots rounding left with no digits."""
        self.least_pivot = 1 / (system.usage / factor.pivots).max(initial=1.0)
        """It is relative to the Gram matrix's diagonal. The solution errs by eps over this."""
        self.log_determinant = float(np.log(factor.pivots[system.springs == 0]).sum())
        self.constrain()

    def constrain(self) -> None:
        """Solve, within the system's constraints."""
        self.held = self.system.constraints
        """W, such that Σ is the factor's inverse less W·Wᵀ."""
        if self.held.size:
            white = self.factor.whiten(self.held)
            upper = linalg.triangular(white)
            self.log_determinant += 2 * np.log(abs(upper.diagonal())).sum()
            self.held = self.factor.colour(linalg.solve_upper(upper, white.T, transposed=True).T)
        self._step = np.zeros(self._origin.shape)
        self.improve(self._sums.moments if self._origin.any() else None)

    def improve(self, slope: np.ndarray | None) -> None:
        """Take a Newton step, given the data's part of the slope. None is the slope at 0."""
        pull = self._sums.moments if slope is None else slope - sum(self.forces(), np.zeros(1))
        self._step = self._step + self.factor.solve(pull, self.held)
        rounding = 1e-15 * self._sums.totals + 1e-300
        self.rss = np.maximum(self._sums.residual_squares(self._step), rounding)
        squares = [np.square(root @ self.solution).sum(axis=0) for root in self.system.roots]
        self.penalties = self.strengths[:, None] * np.reshape(squares, (-1, len(self.rss)))

    def refine(self) -> None:
        """A stiff penalty rounds the data away in their sum, so one more step takes them apart."""
        self.improve(self._sums.moments - self._sums.times(self._step))

    @property
    def solution(self) -> np.ndarray:
        return self._origin + self._step

    def forces(self) -> list[np.ndarray]:
        """Each penalty's matrix, at its strength, times the solution."""
        pairs = zip(self.strengths, self.system.roots, strict=True)
        return [strength * (root.T @ (root @ self.solution)) for strength, root in pairs]

    @functools.cached_property
    def factor(self) -> Factor:
        """It is made again if another fit, or the inverse, has taken its memory."""
        return self.system.factorise(self)

    @functools.cached_property
    def inverse(self) -> np.ndarray:
        """The panels of the selected inverse."""
        panels = self.factor.invert()
        del self.factor
        return panels

    def has(self, name: str) -> bool:
        """Whether a cached property is at hand."""
        return name in vars(self)

    def forget_factor(self) -> None:
        for name in ("factor", "inverse"):
            vars(self).pop(name, None)

    @functools.cached_property
    def pulled(self) -> np.ndarray:
        """Σ times the vectors that the system watches."""
        return self.factor.solve(self.system.watched, self.held)

    def covariance_between(self, vectors: np.ndarray) -> np.ndarray:
        """`vectors.T @ Σ @ vectors`."""
        held = linalg.product(self.held.T, vectors) if self.held.size else vectors[:0]
        return linalg.cross(self.factor.whiten(vectors)) - held.T @ held

    @functools.cached_property
    def taken(self) -> np.ndarray:
        """tr(Σ·S) for each penalty S at its strength: the degrees of freedom that it takes."""
        traces = [
            penalty.trace_with(self.inverse) - np.square(root @ self.held).sum()
            for penalty, root in zip(self.system.penalties, self.system.roots, strict=True)
        ]
        return self.strengths * traces
