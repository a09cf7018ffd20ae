"""`SparseSums`: the normal equations of many local functions, as a sparse matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csr_array, diags_array

from fastbasis import linalg
from fastbasis.bases.arguments import MAX_FITTED, MAX_SUPPORT
from fastbasis.bases.families.surface import Surface
from fastbasis.design.matrix import Design
from fastbasis.design.rows import NotFiniteError, Rows, require_finite
from fastbasis.design.scaling import Scaling
from fastbasis.design.working import WorkingForm
from fastbasis.gram.triangle import Triangle
from fastbasis.kernels.runner import reporting_to
from fastbasis.kernels.sparse.products import SparseGram
from fastbasis.kernels.steps.stencils import Stencil
from fastbasis.solve.matrices import assemble

ROUTE = "sparse state"

_FEWEST_FUNCTIONS = 1000  # Below this the dense solver is quick, and it is more accurate.
_FEWEST_WITH_SURFACE = 300  # Its three strengths make the dense search slow sooner.
_MOST_BESIDE = 0.6  # The share of the functions that may lie outside the largest local block.
_DENSE_IS_SLOW = 4000


def is_cheaper(form: WorkingForm, n_targets: int) -> bool:
    """Whether sparse sums solve faster than a triangle, or are the only ones that fit.

    The largest local block costs little to eliminate, but may leave the rest dense. Flexible terms
    that are not local are ill-conditioned, so they keep the triangle for as long as it is bearable.
    """
    local = [block.size for block in form.blocks if block.is_local]
    if form.size > MAX_FITTED or not local:
        return bool(local)
    if 10 * sum(block.support for block in form.blocks) > form.size:
        return False
    families = [factor.functions for block in form.blocks for factor in block.factors]
    has_surface = any(isinstance(family, Surface) for family in families)
    return form.size > _DENSE_IS_SLOW or (
        form.size >= (_FEWEST_WITH_SURFACE if has_surface else _FEWEST_FUNCTIONS)
        and all(family.is_local or not family.is_flexible for family in families)
        and max(local) >= (1 - _MOST_BESIDE) * form.size
        and n_targets <= form.size / 100  # Each target has a sparse search of its own.
    )


def require_dense(size: int) -> None:
    if size > MAX_FITTED + MAX_SUPPORT:
        raise ValueError(
            f"A penalty matrix, the lasso, shapes, sandwich errors and ar1 need dense algebra, "
            f"which takes at most {MAX_FITTED:,} functions, and this fit has about {size - 1:,}. "
            f"Leave those out, or use fewer functions."
        )


class SparseSums(NamedTuple):
    """For any coefficients c, ‖√w·(Φc − y)‖² = cᵀ·(half + halfᵀ)·c − 2·cᵀ·moments + totals.

    `half` is (M, M). `moments` is (M, K) and `totals` (K,), for K targets. With a `reference`, c
    counts from those coefficients and y is their residual; such sums serve only for solving.
    """

    half: csr_array
    moments: np.ndarray
    totals: np.ndarray
    reference: np.ndarray | None = None

    @classmethod
    def zero(cls, size: int, n_targets: int) -> SparseSums:
        return cls(csr_array((size, size)), np.zeros((size, n_targets)), np.zeros(n_targets))

    @property
    def nbytes(self) -> int:
        return self.half.data.nbytes + self.half.indices.nbytes + self.moments.nbytes

    @property
    def weight(self) -> float:
        """Σw."""
        return 2 * float(self.half[0, 0])

    @property
    def target_means(self) -> np.ndarray:
        return self.moments[0] / self.weight

    def times(self, coef: np.ndarray) -> np.ndarray:
        """`ΦᵀWΦ @ coef`."""
        return self.half @ coef + self.half.T @ coef

    def squares(self, coef: np.ndarray) -> np.ndarray:
        """‖√w·Φ·coef‖², for each column of coefficients."""
        return 2 * linalg.column_dots(coef, self.half @ coef)

    def residual_squares(self, coef: np.ndarray) -> np.ndarray:
        """‖√w·(Φ·coef − y)‖², for each target."""
        return self.totals - 2 * linalg.column_dots(coef, self.moments) + self.squares(coef)

    def require_finite(self) -> SparseSums:
        for part in (self.half.data, self.moments, self.totals):
            require_finite(part)
        return self

    def with_rows(self, design: Design, rows: Rows) -> SparseSums:
        gram, sums = design.planned(_plan), self
        n_parts = -(-len(rows) // gram.capacity)
        step = -(-len(rows) // n_parts)
        with reporting_to(rows.advance):
            for start in range(0, len(rows), step):
                if (part := gram(rows[start : start + step].blocks)) is None:
                    raise NotFiniteError
                sums = sums.merged(SparseSums(*part))
        return sums

    def merged(self, other: SparseSums) -> SparseSums:
        """The sums of the rows of both, which are in the same scaling."""
        if not (self.half.nnz and other.half.nnz):
            return self if self.half.nnz else other
        half, moments = self.half + other.half, self.moments + other.moments
        return SparseSums(half, moments, self.totals + other.totals)

    def weighted(self, factor: float) -> SparseSums:
        """The sums with every weight times a factor."""
        return SparseSums(factor * self.half, factor * self.moments, factor * self.totals)

    def with_targets_plus(self, coef: np.ndarray) -> SparseSums:
        """As if `Φ @ coef` had been added to the targets."""
        moments = self.moments + self.times(coef)
        totals = self.totals + linalg.column_dots(coef, self.moments + moments)
        return self._replace(moments=moments, totals=totals)

    def transformed(self, change: csr_array) -> SparseSums:
        """The sums for the functions `Φ @ change`."""
        half = change.T.tocsr() @ (self.half @ change)
        return SparseSums(half, change.T @ self.moments, self.totals)

    def rescaled(self, form: WorkingForm, old: Scaling, new: Scaling) -> SparseSums:
        """The same rows in another scaling."""
        sums, gap = self, old.target_shift - new.target_shift
        if gap.any():
            sums = sums.with_targets_plus(np.eye(form.size, 1) * gap)
        if not new.has_inputs_of(old):
            parts = [(columns, columns, change) for columns, change in form.changes(old, new)]
            is_same = np.ones(form.size)
            for columns, _, _ in parts:
                is_same[columns] = 0.0
            changes = csr_array(assemble((form.size, form.size), parts))
            sums = sums.transformed(changes + diags_array(is_same, format="csr"))
        return sums.require_finite()

    def reordered(self, functions: np.ndarray, targets: Sequence[int]) -> SparseSums:
        """The sums for Φ[:, functions] and y[:, targets]."""
        half, moments = self.half[functions][:, functions], self.moments[functions][:, targets]
        return SparseSums(half, moments, self.totals[targets])

    def as_triangle(self) -> Triangle:
        """Dense sums of the same rows. They are no more accurate than these."""
        require_dense(len(self.moments))
        if not self.half.nnz:
            return Triangle.zero(*self.moments.shape)
        gram, size = (self.half + self.half.T).toarray(order="F"), len(self.moments)
        norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
        gram /= norms
        gram /= norms[:, None]
        with linalg.blas_threads(size, None), linalg.threads_for_symmetric(size):
            upper, pivots, rank, _ = lapack.dpstrf(gram, tol=1e-12, overwrite_a=True)
        order, upper = pivots.astype(np.intp) - 1, np.asfortranarray(np.triu(upper))
        upper[rank:] = 0.0
        upper *= norms[order]
        rhs, moments = np.zeros(self.moments.shape, order="F"), self.moments[order[:rank]]
        rhs[:rank] = linalg.solve_upper(upper[:rank, :rank], moments, transposed=True)
        leftover = np.maximum(self.totals - linalg.column_squares(rhs), 0.0)
        triangle = Triangle(upper, order, rhs, leftover)
        return triangle if self.reference is None else triangle.with_targets_plus(self.reference)


def _plan(design: Design) -> SparseGram:
    program = design.start()
    full, local = design.stencils(program)
    functions, targets = np.split(full.values, [len(full.values) - design.n_targets])
    stencils = [*local, Stencil.dense(functions, full.columns[: len(functions)])]
    return SparseGram(program, stencils, design.form.size, targets, design.weight_slot(program))
