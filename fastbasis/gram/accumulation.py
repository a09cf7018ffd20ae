"""Everything that is kept of the rows, as an immutable value: adding rows gives a new one."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows
from fastbasis.design.scaling import ColumnSummary, Scaling
from fastbasis.design.working import WorkingForm
from fastbasis.gram import routes
from fastbasis.gram.backlog import Backlog
from fastbasis.gram.factor import Triangle
from fastbasis.gram.framing import recentred, safe_magnitude, spread_of
from fastbasis.gram.routes import costs
from fastbasis.gram.routes.cells import Cells
from fastbasis.gram.running import RunningGram
from fastbasis.kernels.threads import thread_limit

_NO_BACKLOG = Backlog()


class Accumulation(NamedTuple):
    """A factor in a frame, and what is still on its way there.

    The `backlog`, the `running` Gram matrix and the `cells` only save time. See `settled`.
    """

    form: WorkingForm
    spread: ColumnSummary | None = None
    scaling: Scaling | None = None
    factor: Triangle | None = None
    n_absorbed: int = 0
    routes: tuple[str, ...] = ()
    backlog: Backlog = _NO_BACKLOG
    cells: Cells | None = None
    running: RunningGram | None = None
    next_run: int = 0  # A drifting stream soon ends each run, so it gets one as its rows double.

    @property
    def n_waiting(self) -> int:
        return self.backlog.n_rows

    @property
    def is_settled(self) -> bool:
        return not self.n_waiting and self.running is None and self.cells is None

    def add(self, rows: Rows, *, more_to_come: bool) -> Accumulation:
        """Raises `NotFiniteError` now, for these rows, or never."""
        if costs.suit_a_run(rows, self.form.size):
            if self.running:
                return self._through_running(self.running, rows)
            is_time = more_to_come and self.n_absorbed >= self.next_run
            if is_time and routes.may_run(self.form, rows):
                return self._absorb(rows)._with_running(rows)
        if costs.make_a_batch(rows, self.form.size) or not (more_to_come or self.n_waiting):
            return self._absorb(rows)
        state, is_due = self._holding(rows)
        if is_due:
            emptied = Backlog(expects_many=state.n_waiting >= rows.capacity)
            return state._replace(backlog=emptied)._absorb(state.backlog.rows())
        return state

    def _holding(self, rows: Rows) -> tuple[Accumulation, bool]:
        """With these rows waiting too; and whether all must go now.

        They must if there are enough, or if they might overflow when it is too late to say so.
        """
        backlog, is_safe = self.backlog.extended(rows, safe_magnitude(self.form))
        return self._replace(backlog=backlog), backlog.n_rows >= rows.capacity or not is_safe

    def _absorb(self, rows: Rows) -> Accumulation:
        n_values = len(rows) * (self.form.size + rows.n_columns)
        with self._blas_threads(n_values), np.errstate(over="ignore", invalid="ignore"):
            state = self._without_running()._reframed(spread_of(rows, len(rows), self.form))
            if state.cells and not state.cells.suit(rows):  # The stream has moved on.
                state = state._without_cells()
            if cells := state.cells or routes.cells_for(state.design, rows, state.n_absorbed):
                return state._through_cells(cells, rows)
            return state._through_factor(rows)

    @property
    def design(self) -> Design:
        assert self.scaling is not None
        return Design(self.form, self.scaling)

    def _through_factor(self, rows: Rows) -> Accumulation:
        assert self.factor is not None
        factor, route = routes.add_rows(self.factor, self.design, rows, self.n_absorbed)
        return self._replace(factor=factor, n_absorbed=self.n_absorbed + len(rows))._via(route)

    def _with_running(self, like: Rows) -> Accumulation:
        assert self.factor is not None
        with self._blas_threads(), np.errstate(over="ignore", invalid="ignore"):
            running = RunningGram.starting_from(self.factor, self.design, like, self.n_absorbed)
        return self._replace(running=running, next_run=2 * self.n_absorbed)

    def _through_running(self, running: RunningGram, rows: Rows) -> Accumulation:
        longer = running.extended(rows)
        if longer is None:
            return self._absorb(rows)
        state = self._replace(running=longer)
        return state._without_running()._with_running(rows) if longer.is_full else state

    def _without_running(self) -> Accumulation:
        running = self.running
        if running is None:
            return self
        if self.spread is None or not running.n_rows:
            return self._replace(running=None)
        spread = self.spread.pooled(spread_of(running.sample(), running.n_rows, self.form))
        with self._blas_threads():
            state = self._replace(spread=spread, factor=running.factor(), running=None)
        return state._replace(n_absorbed=self.n_absorbed + running.n_rows)._via("dense")

    def _through_cells(self, cells: Cells, rows: Rows) -> Accumulation:
        with linalg.blas_threads(self.form.size, 1):
            fuller, refused = cells.add(rows)
        n_taken = fuller.n_rows - cells.n_rows
        state = self._replace(cells=fuller, n_absorbed=self.n_absorbed + n_taken)
        for part in refused:
            state, is_due = state._holding(part)
            if is_due:
                state = state._without_backlog()
        return state if fuller.n_rows else state._without_cells()

    def _without_backlog(self) -> Accumulation:
        with self._blas_threads():
            return self._replace(backlog=_NO_BACKLOG)._through_factor(self.backlog.rows())

    def _without_cells(self) -> Accumulation:
        if self.cells is None:
            return self
        if self.factor is None or not self.cells.n_rows:
            return self._replace(cells=None)
        with self._blas_threads():
            factor = self.factor.merged(self.cells.factor(self.design))
        return self._replace(factor=factor, cells=None)._via("cells")

    def _blas_threads(self, n_values: float = np.inf) -> AbstractContextManager[None]:
        return linalg.blas_threads(self.form.size, thread_limit(), n_values)

    def _via(self, *names: str) -> Accumulation:
        return self._replace(routes=tuple(dict.fromkeys((*self.routes, *names))))

    def _reframed(self, more: ColumnSummary) -> Accumulation:
        """With the frame that suits its own rows and some more."""
        spread = more if self.spread is None else self.spread.pooled(more)
        return self.with_scaling(Scaling.fitting(spread, self.form.degrees), spread)

    def with_scaling(self, scaling: Scaling, spread: ColumnSummary) -> Accumulation:
        """The same rows in another frame."""
        factor, old = self.factor, self.scaling
        if old is None or not scaling.has_inputs_of(old):
            self.form.check_powers(spread)
        if factor is None or old is None:
            factor = Triangle.zero(self.form.size + len(scaling.target_shift))
        else:
            factor = recentred(factor, self.form, old, scaling)
        return self._replace(spread=spread, scaling=scaling, factor=factor)

    def settled(self) -> Accumulation:
        """The same rows, all in the factor."""
        state = self
        if state.n_waiting:
            state = state._replace(backlog=_NO_BACKLOG)._absorb(state.backlog.rows())
        if state.n_waiting:  # The cells refused these.
            state = state._without_backlog()
        return state._without_running()._without_cells()

    def merged(self, other: Accumulation) -> Accumulation:
        """The rows of both, which must be settled."""
        if self.spread is None or other.spread is None:
            return other._replace(form=self.form) if self.spread is None else self
        with self._blas_threads():
            state = self._reframed(other.spread)
            assert state.scaling is not None and state.spread is not None
            own, theirs = state.factor, other.with_scaling(state.scaling, state.spread).factor
            assert own is not None and theirs is not None
            factor = own.merged(theirs)
        n_absorbed = self.n_absorbed + other.n_absorbed
        return state._replace(factor=factor, n_absorbed=n_absorbed)._via(*other.routes)
