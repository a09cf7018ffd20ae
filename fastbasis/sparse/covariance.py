"""The covariance of a sparse fit's variables, at unit noise. It is never formed."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from fastbasis import linalg
from fastbasis.kernels.sparse.quadratic import quadratic_forms
from fastbasis.kernels.threads import run_workers, workers_for
from fastbasis.sparse.cholesky import Factor, sum_of
from fastbasis.sparse.documents import checked, sparse_from_document, sparse_to_document
from fastbasis.sparse.layout import Layout, planned
from fastbasis.sparse.null import Gauge
from fastbasis.sparse.plan import Ordering, Plan, indices_of
from fastbasis.sparse.system import CANCELLED, Fit, dependence_floors

_MOST_VALUES = 1 << 22  # In the right-hand sides of one solve.
_MOST_SOLVED_ROWS = 100  # More rows are quicker by one selected inverse than by a solve each.


class Selected(NamedTuple):
    """What one selected inverse gives: all that the error bars of most rows need."""

    entries: csr_array  # Of the factor's inverse, at the pairs that a row is likely to reach.
    pulled: np.ndarray  # Σ times the gauge's amounts.
    dof_shares: np.ndarray


class Stretch(NamedTuple):
    """It multiplies the variances of `probes.T @ u`, which are independent and 1, by `factors`."""

    probes: np.ndarray
    directions: np.ndarray  # Σ @ probes
    factors: np.ndarray

    def change(self, amounts: np.ndarray, power: float) -> np.ndarray:
        return linalg.product(self.directions, (self.factors[:, None] ** power - 1) * amounts)


@dataclass(eq=False)
class Covariance:
    """Σ = (gram + penalty)⁻¹ − held·heldᵀ, where both matrices are halves.

    The factor is far larger than all of this, so it is made again only if some result needs it.
    `penalty` has the springs of the pinned variables, and the `gauge` settles their directions.
    """

    gram: csr_array
    penalty: csr_array
    ordering: Ordering
    layout: Layout | None  # It serves only to make `selected`, which a saved file holds.
    held: np.ndarray
    gauge: Gauge
    n_settling: int  # The gauge's later directions only centre the terms, and move no dof.
    stretch: Stretch | None = None  # Sandwich errors come in by this.

    @classmethod
    def of(cls, fit: Fit, gauge: Gauge, centring: Gauge) -> Covariance:
        """A fit's covariance. It takes the selected inverse from the fit, if that has one."""
        system, n_settling, gauge = fit.system, gauge.directions.shape[1], gauge.then(centring)
        gram, layout, nothing = system.sums.half, system.layout, csr_array(system.sums.half.shape)
        new = cls(gram, nothing, system.plan.ordering, layout, fit.held, gauge, n_settling)
        if fit.has("inverse") and fit.has("pulled"):
            new.selected = new._selected_from(layout, system.plan, fit.inverse, fit.pulled)
            system.release()
        new.penalty = diags_array((system.springs + fit.emergency_pins) / 2, format="csr")
        for strength, (half, _) in zip(fit.strengths, system.penalties, strict=True):
            new.penalty = new.penalty + strength * half
        return new

    def to_document(self) -> dict[str, Any]:
        entries, pulled, dof_shares = self.selected
        matrices = {"gram": self.gram, "penalty": self.penalty, "entries": entries}
        return {
            **{name: sparse_to_document(matrix) for name, matrix in matrices.items()},
            **self.ordering._asdict(),
            **self.gauge._asdict(),
            "held": self.held,
            "n_settling": self.n_settling,
            "pulled": pulled,
            "stretch": self.stretch and self.stretch._asdict(),
            "dof_shares": dof_shares,
        }

    @classmethod
    def from_document(cls, document: dict[str, Any], size: int) -> Covariance:
        gram, penalty, entries = (
            sparse_from_document(document[name], (size, size))
            for name in ("gram", "penalty", "entries")
        )
        order, widths = (checked(document[name], (None,), "i") for name in Ordering._fields)
        is_whole = widths.sum() == size and 0 < widths.min() <= widths.max() <= size
        if not (is_whole and np.array_equal(np.sort(order), np.arange(size))):
            raise ValueError("The order of elimination is not valid.")
        pulled = checked(document["pulled"], (size, None))
        gauge = Gauge(*(checked(document[name], pulled.shape) for name in Gauge._fields))
        held, ordering = checked(document["held"], (size, None)), Ordering(order, widths)
        new = cls(gram, penalty, ordering, None, held, gauge, int(document["n_settling"]))
        new.selected = Selected(entries, pulled, checked(document["dof_shares"], (size,)))
        if stretch := document["stretch"]:
            factors = abs(checked(stretch["factors"], (None,)))
            sides = (checked(stretch[name], (size, len(factors))) for name in Stretch._fields[:2])
            new.stretch = Stretch(next(sides), next(sides), factors)
        return new

    def _factor(self, *patterns: csr_array) -> Factor:
        plan = planned([self.gram, self.penalty, *patterns], self.ordering)
        panels = sum_of(plan, self.gram, self.penalty)
        return Factor(plan, panels, CANCELLED * panels[plan.diagonal])

    @functools.cached_property
    def factor(self) -> Factor:
        return self._factor()

    @functools.cached_property
    def selected(self) -> Selected:
        assert self.layout is not None
        factor = self._factor(self.layout.grid_pairs())
        pulled = factor.solve(self.gauge.amounts, self.held)
        return self._selected_from(self.layout, factor.plan, factor.invert(), pulled)

    def _selected_from(
        self, layout: Layout, plan: Plan, inverse: np.ndarray, pulled: np.ndarray
    ) -> Selected:
        gram, pairs = self.gram, layout.pairs(self.gram)
        products = inverse[plan.places(gram)]
        products *= gram.data
        products = csr_array((products, gram.indices, gram.indptr), gram.shape)
        left, right = (
            np.hstack([self.held, own[:, : self.n_settling]])
            for own in (self.gauge.directions, pulled)
        )
        taken = np.einsum("ij,ij->i", left, gram @ right + gram.T @ right)
        shares = products.sum(axis=0) + products.sum(axis=1) - taken
        del products
        pairs.data = inverse[plan.places(pairs)]
        return Selected(pairs, pulled, shares)

    @functools.cached_property
    def data_rank(self) -> tuple[int, float]:
        """The rank of the Gram matrix alone, and the root of its least pivot's inverse."""
        plan = planned([self.gram], self.ordering)
        panels = sum_of(plan, self.gram)
        diagonal = panels[plan.diagonal]
        factor = Factor(plan, panels, dependence_floors(diagonal, plan.subtree_sums(diagonal)))
        is_free = factor.pins == 0
        condition = np.sqrt((diagonal[is_free] / factor.pivots[is_free]).max(initial=1.0))
        return int(is_free.sum()), float(condition)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """`Σ @ vectors`, in the gauge."""
        own = self.gauge.transposed()(vectors)
        product = self.gauge(self.factor.solve(own, self.held))
        if stretch := self.stretch:
            product += stretch.change(linalg.product(stretch.directions.T, vectors), 1.0)
        return product

    def root_times(self, white: np.ndarray) -> np.ndarray:
        """R @ white, where R·Rᵀ is Σ in the gauge. It overwrites `white`."""
        draws = self.factor.colour(white)
        if self.held.size:
            forces = sum(
                half @ self.held + half.T @ self.held for half in (self.gram, self.penalty)
            )
            draws -= linalg.product(self.held, linalg.product(np.transpose(forces), draws))
        draws = self.gauge(draws)
        if stretch := self.stretch:
            draws += stretch.change(linalg.product(stretch.probes.T, draws), 0.5)
        return draws

    def variances(self, rows: csr_array, *, in_gauge: bool) -> np.ndarray:
        """The variance of each of `rows @ u`. For whole rows of the design, the gauge is idle."""
        variances = _quadratic_forms(rows, self.selected.entries)
        if len(unknown := np.flatnonzero(variances == -np.inf)):
            variances[unknown] = self._at_new_pairs(rows[unknown])
        if self.held.size:
            variances -= np.square(rows @ self.held).sum(axis=1)
        if in_gauge and self.gauge.directions.size:
            moved, pulled = rows @ self.gauge.directions, self.selected.pulled
            spread = linalg.product(moved, linalg.product(self.gauge.amounts.T, pulled))
            variances += np.einsum("ij,ij->i", moved, spread - 2 * (rows @ pulled))
        if stretch := self.stretch:
            step = 1 + _MOST_VALUES // len(stretch.factors)
            for start in range(0, len(variances), step):
                squares = np.square(rows[start : start + step] @ stretch.directions)
                variances[start : start + step] += squares @ (stretch.factors - 1)
        return np.maximum(variances, 0.0)

    def _at_new_pairs(self, rows: csr_array) -> np.ndarray:
        """The variances of rows that pair functions which no training row did, like two levels.

        A few rows take a solve each. Many take one selected inverse with their pairs in it.
        """
        n_rows, step = rows.shape[0], max(1, _MOST_VALUES // len(self.held))
        if n_rows <= _MOST_SOLVED_ROWS:
            parts = (rows[start : start + step].T.toarray() for start in range(0, n_rows, step))
            return np.hstack([np.square(self.factor.whiten(part)).sum(axis=0) for part in parts])
        marks = csr_array((1.0 * (rows.data != 0), rows.indices, rows.indptr), rows.shape)
        pairs = marks.T.tocsr() @ marks
        try:
            factor = self._factor(pairs)
        except MemoryError:
            halves = rows[: n_rows // 2], rows[n_rows // 2 :]
            return np.concatenate([self._at_new_pairs(half) for half in halves])
        pairs.sort_indices()
        pairs.data = factor.invert()[factor.plan.places(pairs)]
        return _quadratic_forms(rows, pairs)


def _quadratic_forms(rows: csr_array, entries: csr_array) -> np.ndarray:
    out = np.empty(rows.shape[0])
    n_workers = workers_for(10 * rows.nnz**2 / max(len(out), 1))
    matrices = *indices_of(rows), rows.data, *indices_of(entries), entries.data
    run_workers(quadratic_forms, n_workers, *matrices, out)
    return out
