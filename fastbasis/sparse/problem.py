"""`Problem`: a sparse state under a penalty, with its null directions found and settled."""

from __future__ import annotations

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.sparse import csr_array

from fastbasis import linalg
from fastbasis.design.blocks import partitions, relations
from fastbasis.design.training import Training
from fastbasis.gram.sparse_sums import SparseSums
from fastbasis.solve.coordinates import conversion_matrix, coordinates
from fastbasis.solve.penalties import Penalty
from fastbasis.sparse.layout import Layout, boxes_of
from fastbasis.sparse.null import Gauge, NullSpace, pins_for
from fastbasis.sparse.prior import Prior
from fastbasis.sparse.system import Fit, System

MOST_VALUES = 40_000_000
"""The size of the largest dense matrix with a column for each condition on the coefficients."""


class Problem:
    """The variables u give θ = `to_user @ u`, and the working coefficients `to_working @ u`.

    Without an intercept, a term that spans the constant still gets one. The gauge moves it back.
    """

    def __init__(
        self, training: Training, sums: SparseSums, penalty: Penalty, *, intercept: bool
    ) -> None:
        form, self._intercept, self._n_rows = training.form, intercept, training.effective_rows
        spanning = (penalty.is_smooth or penalty.spares(own) for own in partitions(form.blocks))
        self.has_constant = intercept or any(spanning)
        self._conversions = list(form.conversions(training.scaling))
        to_working, to_user, self.owners, _ = coordinates(
            self._conversions, intercept=self.has_constant
        )
        self.prior = Prior(penalty, csr_array(to_user), has_intercept=intercept)
        self.to_user, size = self.prior.to_user, self.prior.to_user.shape[1]
        self.to_working = sparse.eye_array(form.size, size, format="csr")
        if to_working is not None:
            with_means = sparse.eye_array(len(self.owners), size, format="csr")
            self.to_working = csr_array(to_working) @ with_means
        sums = self._in_variables(sums, training.scaling.target_shift, to_working is None)
        boxes = boxes_of(form, intercept=self.has_constant)
        layout, usage = Layout.of(boxes, size, sums.half.nnz), 2 * sums.half.diagonal()
        self._overlaps = self._null_among(relations(form.blocks, MOST_VALUES // size), sums, usage)
        self._is_held = np.zeros(size, bool)  # By a norm, so that a pin there is no null direction.
        self._is_held[: len(self.owners)] = self.prior.is_normed[self.owners]
        unused = np.flatnonzero(np.isin(self.owners, self.prior.unused))
        self._is_held[unused], self._unused = True, unused
        self._grids = [box for box in boxes if not box.has_levels_only]
        self._overlapping = pins_for(self._overlaps, usage)
        pinned = np.append(self._overlapping, unused)
        self.system = System(sums, self.prior.take_roots(), layout, pinned, usage)
        self._units = np.ones(size)
        for box in filter(lambda box: box.is_dense, boxes):
            own = usage[box.variables()] / training.columns.weight
            self._units[box.variables()] = 1 / np.sqrt(np.where(own > 0, own, 1.0))

    def _in_variables(self, sums: SparseSums, shift: np.ndarray, is_same: bool) -> SparseSums:
        reference, (n_working, size) = sums.reference, self.to_working.shape
        if not self.has_constant:  # Nothing can take up the targets' shift, so it goes back in.
            constant = np.eye(n_working, 1) * shift
            sums = sums.with_targets_plus(constant) if reference is None else sums
            reference = None if reference is None else reference + constant
        if is_same:
            half, extra = sums.half, (0, size - n_working)
            pointers = np.pad(half.indptr, extra, "edge")
            half = csr_array((half.data, half.indices, pointers), (size, size))
            sums = SparseSums(half, np.pad(sums.moments, (extra, (0, 0))), sums.totals)
        else:
            sums = sums.transformed(self.to_working)
        return sums._replace(reference=None if reference is None else self.from_working(reference))

    def from_working(self, coef: np.ndarray) -> np.ndarray:
        """The variables for some working coefficients that the user's functions can reach."""
        variables, count = self.to_working.T @ coef, len(self.owners)
        variables[count:] = self.prior.means @ variables[:count]
        return variables

    def from_user(self, user: np.ndarray) -> np.ndarray:
        return self.from_working(conversion_matrix(self._conversions) @ user)

    def _null_among(self, working: np.ndarray, sums: SparseSums, usage: np.ndarray) -> np.ndarray:
        """The mixes of some combinations of working functions that are null directions."""
        if not working.size:
            return self.to_working.T @ working
        variables = self.from_working(working)
        misses = [working - self.to_working @ variables]
        misses += [root @ variables / abs(root.data).max() for root in self.prior.roots]
        upper = linalg.triangular(np.vstack([linalg.triangular(own) for own in misses]))
        _, values, mixes = scipy.linalg.svd(upper)
        variables = linalg.product(variables, mixes[values < 1e-7].T)
        variables = variables[:, abs(variables).max(axis=0) > 1e-7]  # Relations can repeat.
        sizes = usage @ variables**2  # A label that is no level can break a relation.
        return variables[:, abs(sums.squares(variables)) <= 1e-10 * sizes]

    def first_fit(self, strengths: np.ndarray, targets: slice) -> Fit:
        """Find the null directions and settle them. It must come before any other fit."""
        system = self.system
        n_pinned, n_modes = int(np.count_nonzero(system.springs)), self.prior.n_free_modes()
        # The rank shows best where no penalty swamps the data, or is swamped by it.
        needs_rank = n_modes - n_pinned > 1 or len(self._unused) > 0 or not len(strengths)
        first = system.balance if needs_rank else strengths
        fit = self._balanced = Fit(system, first, targets, finds_rank=needs_rank)
        is_lost = (system.springs > 0) & self._is_held
        is_lost[self._unused] = False
        self.prior.n_lost = np.count_nonzero(system.stiffness[:, is_lost], axis=1)
        pinned = np.flatnonzero((system.springs > 0) & ~self._is_held)
        self.null = NullSpace(pinned, system.springs[pinned], self._units)
        self.gauge, system.constraints = self.null.split(fit, self._conditions(), self._overlaps)
        # What is left of the overlaps gives the least ‖coef‖, among the functions that have rows.
        overlaps = self._overlaps * (system.usage + system.stiffness.sum(axis=0) > 0)[:, None]
        overlaps, to_coef = self.gauge(overlaps), self.to_user[1:]
        overlaps[abs(overlaps) < 1e-6 * abs(self._overlaps).max(initial=0)] = 0.0
        self.gauge = self.gauge.then(Gauge.least(to_coef, overlaps))
        self.probes = self.null.probes(fit, self.gauge, self._n_rows)
        if not np.array_equal(fit.strengths, strengths):
            return Fit(system, strengths, targets)
        if system.constraints.size:
            fit.constrain()
        return fit

    def least_norm(self, solution: np.ndarray) -> np.ndarray:
        """The same fit within the conditions, and with the least ‖coef‖."""
        return self.null.least_norm(self._balanced, solution, self.gauge, self.to_user[1:])

    def _conditions(self) -> np.ndarray:
        """Orthonormal columns C, for Cᵀ·u = 0. Those that only settle `coef` may be left out."""
        rows, size = [], self.system.layout.size
        if self.has_constant and not self._intercept:
            rows.append(self.to_user[[0]].toarray())
        for own, is_held in self.prior.conditions():
            if own.shape[0] * size <= MOST_VALUES:
                rows.append((own @ self.to_user).toarray())
            elif is_held:
                raise MemoryError(
                    f"A product of {size:,} functions is too large to be kept apart from the "
                    f"simpler terms that it spans. Leave those out: a * b spans both a and b."
                )
        if not rows:
            return np.empty((size, 0))
        columns = np.vstack(rows).T
        basis, upper, _ = scipy.linalg.qr(
            columns / linalg.column_norms(columns), mode="economic", pivoting=True
        )
        return basis[:, abs(upper.diagonal()) > 1e-10]

    @property
    def has_doubtful_rank(self) -> bool:
        """Whether a spline that has rows was taken to be dependent. It may be only nearly so."""
        pinned = np.setdiff1d(self.null.pinned, self._overlapping)
        pinned = pinned[self.system.usage[pinned] > 0]
        return any(
            ((box.first <= pinned) & (pinned < box.first + box.size)).any() for box in self._grids
        )

    @property
    def n_solved(self) -> int:
        """The number of variables that are neither pinned nor given by a constraint."""
        return int((self.system.springs == 0).sum()) - self.system.constraints.shape[1]
