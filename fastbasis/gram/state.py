"""`State`: all that is kept of the rows, as an immutable value. Adding rows gives a new one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastbasis import linalg
from fastbasis.bases import Basis
from fastbasis.design.matrix import summarise_sample
from fastbasis.design.rounding import check_powers
from fastbasis.design.rows import NotFiniteError, Rows
from fastbasis.design.scaling import ColumnSummary, Scaling
from fastbasis.design.training import Training
from fastbasis.gram import routes
from fastbasis.gram.alignment import aligned
from fastbasis.gram.buffer import RowBuffer
from fastbasis.gram.routes.batch import Batch, Leeway, Pending, Taken
from fastbasis.gram.sparse_sums import ROUTE, SparseSums
from fastbasis.gram.triangle import Triangle
from fastbasis.kernels.scans import count_weights
from fastbasis.kernels.threads import thread_limit
from fastbasis.progress import Metered
from fastbasis.sources import Chunk, Missing, Targets, screen

Sums = Triangle | SparseSums
"""The sums of the rows. Each kind has `merged`, `rescaled`, `reordered`, `weighted`, `nbytes`."""

_MOST_FADING = 1e6  # Beyond this, or below its inverse, the sums are brought up to date.
_MEMORY_RANGE = 1e140  # Beyond this, or below its inverse, squares of weights overflow.


@dataclass(frozen=True)
class State:
    """The sums of the training rows, and rows that are still on their way there.

    Small chunks wait in the `buffer`, and the cells route keeps `pending` sums of its own between
    batches. All the weights that it holds are still to be multiplied by `fading`. These three only
    save time: `flushed` leaves everything in `sums`.
    """

    training: Training
    sums: Sums
    buffer: RowBuffer = field(default_factory=RowBuffer)
    pending: Pending | None = None
    fading: float = 1.0
    leeway: Leeway | None = None

    @classmethod
    def empty(cls, basis: Basis, targets: Targets) -> State:
        """The state of a resolved basis before any rows."""
        return cls.without_rows(Training.empty(basis, targets))

    @classmethod
    def without_rows(
        cls, training: Training, leeway: Leeway | None = None, is_sparse: bool | None = None
    ) -> State:
        """Unless `is_sparse` says otherwise, its kind of sums is the one that costs less."""
        form, n_targets = training.form, training.targets.n_columns
        if is_sparse is None:
            is_sparse = leeway is None and routes.wants_sparse_sums(form, n_targets)
        sums = (SparseSums if is_sparse else Triangle).zero(form.size, n_targets)
        return cls(training, sums, leeway=leeway)

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.sums, SparseSums)

    @property
    def triangle(self) -> Triangle:
        """The sums as a triangle, which sparse ones must be small enough to become."""
        return self.sums.as_triangle() if isinstance(self.sums, SparseSums) else self.sums

    def densified(self) -> State:
        """The same, with a triangle for these rows and for all that follow."""
        return replace(self, sums=self.triangle)

    def with_chunk(
        self,
        chunk: Chunk,
        missing: Missing = "raise",
        advance: Callable[[int], None] = lambda n_rows: None,
        *,
        is_last: bool = False,
    ) -> State:
        """With a chunk's usable rows. An error about them is raised now, and never later."""
        with Metered(advance, chunk.n_rows) as listener:
            if missing == "raise":
                try:  # The kernels notice a missing value for free. `screen` then names it.
                    return self.with_rows(self.training.rows_of(chunk, listener), is_last=is_last)
                except NotFiniteError:
                    pass
            state = self
            for piece, n_dropped in screen(chunk, missing):
                state = state.with_dropped(n_dropped)
                if piece.n_rows:
                    rows = self.training.rows_of(piece, listener)
                    state = state.with_finite_rows(rows, is_last=is_last and piece is chunk)
            return state

    def with_finite_rows(self, rows: Rows, *, is_last: bool = False) -> State:
        """With rows that were screened, so that only an overflow can spoil the sums."""
        with self._explaining_overflow():
            return self.with_rows(rows, is_last=is_last)

    def with_dropped(self, n_rows: int) -> State:
        return replace(self, training=self.training.counting(0, n_rows, 0.0))

    def with_rows(self, rows: Rows, *, is_last: bool = False) -> State:
        """With these rows. It raises `NotFiniteError` if one of positive weight is not finite."""
        n_rows, logs = count_weights(rows.blocks[-1][:, -1]) if rows.weighted else (len(rows), 0.0)
        if not math.isfinite(logs):
            raise NotFiniteError
        if not n_rows:
            return self
        state = replace(self, training=self.training.counting(n_rows, 0, logs))
        if 4 * n_rows < len(rows):  # Copying the few that count is quicker than skipping the rest.
            rows = rows[np.flatnonzero(rows.blocks[-1][:, -1])]
        if self.fading != 1:
            rows = rows.weighted_by(np.full(len(rows), 1 / self.fading))
        is_alone = is_last and not self.buffer.n_rows
        if is_alone or routes.should_skip_buffer(rows, self.training.form):
            return state._with_batch(rows)
        return state._with_buffered(rows, State._with_batch)

    def _with_buffered(self, rows: Rows, add: Callable[[State, Rows], State]) -> State:
        """Rows wait until they make a batch. Those that might overflow must not wait."""
        buffer, is_safe = self.buffer.extended(rows, self.training.form.safe_magnitude)
        if is_safe and buffer.n_rows < rows.capacity:
            return replace(self, buffer=buffer)
        return add(replace(self, buffer=RowBuffer()), buffer.rows())

    def _with_batch(self, rows: Rows) -> State:
        state = replace(self, training=self.training.noting_targets(rows))
        if self.pending and (taken := self.pending.add(rows)):
            return state._with_pending(taken)
        with self._computing(len(rows) * (self.training.form.size + rows.n_columns)):
            state = state._without_pending()
            form, columns = state.training.form, state.training.columns
            sample = summarise_sample(form, rows, len(rows))
            state = state.rescaled(Scaling.fitting(columns.pooled(sample), form.degrees))
            check_powers(form, sample)
            if isinstance(state.sums, SparseSums):
                design = state.training.design(rows.weighted)
                more = state.sums.with_rows(design, rows)
                return state._with_sums(more, design.with_ranges(sample, len(rows)), ROUTE)
            batch = state._batch(rows)
            return state._with_added(*routes.add_batch(batch, may_pend=True), batch, sample)

    def _batch(self, rows: Rows) -> Batch:
        n_before = max(0, self.training.n_rows - self.buffer.n_rows - len(rows))
        design = self.training.design(rows.weighted)
        return Batch(self.triangle, design, rows, n_before, self.leeway)

    def _with_added(
        self, added: Triangle | Taken, route: str, batch: Batch, sample: ColumnSummary
    ) -> State:
        """With what a route made of a batch."""
        if isinstance(added, Taken):
            return self._with_pending(added)
        return self._with_sums(added, batch.design.with_ranges(sample, len(batch.rows)), route)

    def _with_sums(self, sums: Sums, columns: ColumnSummary, *names: str) -> State:
        """With sums that hold more rows, which have these columns and came by these routes."""
        training = self.training._replace(columns=self.training.columns.pooled(columns))
        return replace(self, training=training.with_routes(*names), sums=sums)

    def _with_pending(self, taken: Taken) -> State:
        state = replace(self, pending=taken.pending)
        for rows in taken.refused:
            state = state._with_buffered(rows, State._with_refused)
        return state

    def _with_refused(self, rows: Rows) -> State:
        """Rows go past the pending sums, and leave the scaling of those as it is."""
        sample = summarise_sample(self.training.form, rows, len(rows))
        with self._computing():
            batch = self._batch(rows)
            return self._with_added(*routes.add_batch(batch, may_pend=False), batch, sample)

    def _without_pending(self) -> State:
        state, pending = replace(self, pending=None), self.pending
        if pending is None or not pending.n_rows:
            return state
        return state._with_sums(pending.added_to(self.triangle), pending.columns(), pending.route)

    def flushed(self) -> State:
        """The same rows, all in `sums`."""
        if not (self.buffer.n_rows or self.pending or self.fading != 1):
            return self
        state = self
        with self._explaining_overflow():
            for add in (State._with_batch, State._with_refused):  # The first may hand rows back.
                if state.buffer.n_rows:
                    state = add(replace(state, buffer=RowBuffer()), state.buffer.rows())
            with self._computing():
                return state._without_pending()._without_fading()

    def forgetting(self, factor: float) -> State:
        """The same rows, with every weight times a factor. The sums are seldom touched."""
        training = self.training.forgetting(factor)
        if training.remembered.total < 1 / _MEMORY_RANGE:
            return State.empty(training.basis, training.targets).with_dropped(training.n_dropped)
        if training.remembered.total > _MEMORY_RANGE:
            raise ValueError(f"Times {factor:g}, the weights would overflow. Use a smaller factor.")
        state = replace(self, training=training, fading=self.fading * factor)
        return state if 1 / _MOST_FADING < state.fading < _MOST_FADING else state.flushed()

    def _without_fading(self) -> State:
        if self.fading == 1:
            return self
        columns = self.training.columns._replace(weight=self.training.columns.weight * self.fading)
        sums = self.sums.weighted(self.fading).require_finite()
        return State(self.training._replace(columns=columns), sums)

    def rescaled(self, scaling: Scaling) -> State:
        """The same rows in another scaling. No sums may be pending."""
        training, sums = self.training, self.sums
        if training.columns.weight and not scaling.is_like(training.scaling):
            sums = sums.rescaled(training.form, training.scaling, scaling)
        return replace(self, training=training._replace(scaling=scaling), sums=sums)

    def merged(self, other: State) -> State:
        """The rows of both."""
        if self.training.basis != other.training.basis:
            raise ValueError(
                f"These statistics have different bases: {self.training.basis!r} and "
                f"{other.training.basis!r}. Resolve one basis first, and give it to both."
            )
        first, second = self.flushed(), other.flushed()
        if second.training.basis.resolved_schema.names:
            has_names = first.training.basis.resolved_schema.names
            first, second = (first, second) if has_names else (second, first)
        with self._explaining_overflow(), self._computing():
            more, functions, targets = aligned(second.training, first.training)
            is_same = (np.diff(functions) > 0).all() and (np.diff(targets) > 0).all()
            sums = second.sums if is_same else second.sums.reordered(functions, targets)
            columns = first.training.columns.pooled(more.columns)
            scaling = Scaling.fitting(columns, more.form.degrees)
            first, second = first.rescaled(scaling), State(more, sums).rescaled(scaling)
            training = first.training.counting_also(more)
            if isinstance(first.sums, SparseSums) and isinstance(second.sums, SparseSums):
                sums = first.sums.merged(second.sums).require_finite()
            else:
                sums = first.triangle.merged(second.triangle).require_finite()
        return State(training, sums)._with_sums(sums, more.columns, *more.routes)

    @contextmanager
    def _computing(self, n_values: float = np.inf) -> Iterator[None]:
        """Overflow is found in the results, so NumPy need not warn of it."""
        threads = linalg.blas_threads(self.training.form.size, thread_limit(), n_values)
        with threads, np.errstate(over="ignore", invalid="ignore"):
            yield

    @contextmanager
    def _explaining_overflow(self) -> Iterator[None]:
        try:
            yield
        except NotFiniteError:
            raise ValueError(
                f"The data is finite, but {self.training.basis!r} or the targets overflow float64 "
                f"or give NaN on it. Rescale the inputs and targets, lower the degree, or correct "
                f"the Custom function."
            ) from None

    def __sizeof__(self) -> int:
        """Dask goes by this in placing tasks and in spilling results to disk."""
        return object.__sizeof__(self) + self.sums.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        state = self.flushed()
        if state.training.n_rows:
            return State, (state.training, state.sums)
        # Its sums are large, and all zero.
        return State.without_rows, (state.training, state.leeway, state.is_sparse)
