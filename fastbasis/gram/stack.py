"""`Stack`: the sums of many small groups in a few arrays, so that a group costs no Python."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows
from fastbasis.design.scaling import ColumnSummary, Scaling
from fastbasis.design.training import Training
from fastbasis.design.working import WorkingForm
from fastbasis.gram.state import State
from fastbasis.gram.triangle import Triangle
from fastbasis.kernels.sums.grouped import summarise_groups, triangles_of_groups

MOST_COLUMNS = 256
"""The most functions and targets together. A tile of more would not stay in cache."""

_MOST_STRETCH = 300.0  # A shared scaling may multiply a group's rounding errors by about this.
_MAGNITUDE = 1e100  # The kernels square values without scaling them.


class Stack(NamedTuple):
    """Each array has a first axis of groups. They share one scaling, with no shift of targets."""

    groups: np.ndarray  # Their numbers.
    factors: np.ndarray  # The triangular factor of √w·[Φ, y].
    n_rows: np.ndarray
    log_weights: np.ndarray
    summaries: np.ndarray  # (groups, 5, columns): the fields of a `ColumnSummary`.

    @classmethod
    def empty(cls, training: Training) -> Stack:
        side, none = training.form.size + training.targets.n_columns, np.empty(0, np.intp)
        summaries = np.empty((0, 5, len(training.columns.mean)))
        return cls(none, np.empty((0, side, side)), none, np.empty(0), summaries)

    @classmethod
    def of_rows(
        cls, training: Training, rows: Rows, groups: np.ndarray, counts: np.ndarray
    ) -> Stack:
        """The sums of one block of rows that are sorted by group, in the scaling of `training`."""
        [matrix], edges = rows.blocks, np.append(0, counts.cumsum())
        n_read, n_targets = training.form.reader.n_columns, training.targets.n_columns
        summaries = summarise_groups(matrix, rows.weighted, edges).swapaxes(0, 1)
        summaries = np.delete(summaries, np.s_[len(training.form.degrees) : n_read], axis=2)
        values, weights = np.hsplit(matrix, [n_read + n_targets])
        log_weights = np.add.reduceat(np.log(weights), edges[:-1]).sum(axis=1)
        # Each row's place in `groups` reaches the kernel as one more target.
        places = np.arange(float(len(groups))).repeat(counts)[:, None]
        scaling = training.scaling._replace(target_shift=np.zeros(n_targets + 1))
        program, slots = Design(training.form, scaling, rows.weighted).program()
        place_slot, blocks = program.columns[n_read + n_targets], [values, places, weights]
        factors = triangles_of_groups(program, slots[:-1], place_slot, blocks, edges)
        return cls(groups, factors, counts, log_weights, summaries)

    def only(self, index: Any) -> Stack:
        return Stack(*(part[index] for part in self))

    @property
    def columns(self) -> ColumnSummary:
        """The summaries, with a row for each group in every field."""
        return ColumnSummary(*self.summaries.swapaxes(0, 1))

    def suits(self, form: WorkingForm, scaling: Scaling) -> np.ndarray:
        """Whether each group's sums are about as accurate in this scaling as in its own."""
        mean, deviation, low, high = (own[:, : len(form.degrees)] for own in self.columns[1:])
        with np.errstate(all="ignore"):
            middle = np.where(scaling.chebyshev, (low + high) / 2, mean)
            width = np.where(scaling.chebyshev, (high - low) / 2, deviation)
            reach = np.maximum(width, scaling.scale) + abs(middle - scaling.shift)
            stretch = (reach / np.minimum(width, scaling.scale)) ** form.degrees
        return (
            (stretch <= _MOST_STRETCH).all(axis=1)
            & (abs(self.factors[:, 0, 0]) > 1 / _MAGNITUDE)
            & (abs(self.factors).max(axis=(1, 2)) < _MAGNITUDE)
            & (abs(self.summaries).max(axis=(1, 2)) < _MAGNITUDE)
        )

    def rescaled(self, form: WorkingForm, old: Scaling, new: Scaling) -> Stack:
        """Polynomials rise in degree, so their changes keep the factors triangular."""
        factors = self.factors.copy()
        for columns, change in form.changes(old, new):
            for own in columns.T:
                factors[:, :, own] = factors[:, :, own] @ change
        return self._replace(factors=factors)

    def merged(self, other: Stack) -> Stack:
        """The rows of both, which are in the same scaling."""
        if not (len(self.groups) and len(other.groups)):
            return self if len(self.groups) else other
        _, own, theirs = np.intersect1d(self.groups, other.groups, True, return_indices=True)
        first, second = self.only(own), other.only(theirs)
        rest = other.only(np.delete(np.arange(len(other.groups)), theirs))
        both = Stack(*map(np.concatenate, zip(self, rest, strict=True)))
        both.factors[own] = np.linalg.qr(np.hstack([first.factors, second.factors]), mode="r")
        both.n_rows[own] += second.n_rows
        both.log_weights[own] += second.log_weights
        both.summaries[own] = np.stack(first.columns.pooled(second.columns), axis=1)
        return both

    def state(self, place: int, empty: Training) -> State:
        """The group at one place, where `empty` has the shared scaling."""
        weights, *parts = self.summaries[place].copy()
        columns = ColumnSummary(float(weights[0]), *parts)
        shift = columns.mean[len(empty.form.degrees) :]
        sums = Triangle.of_augmented(self.factors[place], np.arange(empty.form.size))
        sums.rhs[0] -= sums.upper[0, 0] * shift
        training = empty.counting(int(self.n_rows[place]), 0, float(self.log_weights[place]), "qr")
        scaling = empty.scaling._replace(target_shift=shift)
        return State(training._replace(columns=columns, scaling=scaling), sums)
