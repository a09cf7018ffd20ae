"""Everything that is kept of the rows, as an immutable value: adding rows gives a new one."""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from fastbasis import linalg
from fastbasis.bases.frame import Frame, Spread
from fastbasis.bases.working import WorkingForm
from fastbasis.gram import routes
from fastbasis.gram.backlog import Backlog
from fastbasis.gram.cells import Cells
from fastbasis.gram.design import Design
from fastbasis.gram.rows import Rows, require_finite
from fastbasis.gram.triangle import Triangle
from fastbasis.kernels.threads import thread_limit

_NO_BACKLOG = Backlog()


@functools.lru_cache(maxsize=8)
def _safe_magnitude(form: WorkingForm) -> float:
    """No product of values up to this size can overflow."""
    degree = max(block.degree + 2 * len(block.carriers) for block in form.blocks)
    return 10 ** (100 / max(degree, 1))


def _spread_of(rows: Rows, form: WorkingForm) -> Spread:
    """Of the numeric inputs and the targets."""
    sample, encoded = rows.sample, slice(len(form.degrees), form.reader.n_columns)
    columns, weights = (sample[:, :-1], sample[:, -1]) if rows.weighted else (sample, None)
    if encoded.start < encoded.stop:
        columns = np.delete(columns, encoded, axis=1)
    return Spread.of(columns, weights, len(rows))


def _recentred(factor: Triangle, form: WorkingForm, old: Frame, new: Frame) -> Triangle:
    """Changing R, and not RᵀR, keeps all the digits."""
    moved, has_same_inputs = old.target_shift - new.target_shift, new.has_inputs_of(old)
    if has_same_inputs and not moved.any():
        return factor
    root = factor.root().copy(order="F")
    for columns, change in () if has_same_inputs else form.changes(old, new):
        for carried in columns.T:
            root[:, carried] = linalg.product(root[:, carried], change)
    root[:, form.size :] += np.outer(root[:, 0], moved)
    return factor.with_root(require_finite(root))


@dataclass(frozen=True)
class Accumulation:
    """A factor in a frame, and what is still on its way there: a `backlog` of rows, and `cells`.

    Both only save time, and `settled` folds them in.
    """

    form: WorkingForm
    spread: Spread | None = None
    frame: Frame | None = None
    factor: Triangle | None = None
    n_absorbed: int = 0
    routes: tuple[str, ...] = ()
    backlog: Backlog = _NO_BACKLOG
    cells: Cells | None = None

    @property
    def n_waiting(self) -> int:
        return self.backlog.n_rows

    def add(self, rows: Rows, *, more_to_come: bool) -> Accumulation:
        """Raises `NotFiniteError` now, for these rows, or never."""
        # Every batch costs a factorisation. Rows wait if copying them costs less than that.
        worth_a_batch = min(rows.capacity, (600_000 + 20 * self.form.size**2) // rows.n_columns)
        if len(rows) >= worth_a_batch or not (more_to_come or self.n_waiting):
            return self._absorb(rows)
        state, is_due = self._holding(rows)
        if is_due:
            emptied = Backlog(expects_many=state.n_waiting >= rows.capacity)
            return replace(state, backlog=emptied)._absorb(state.backlog.rows())
        return state

    def _holding(self, rows: Rows) -> tuple[Accumulation, bool]:
        """With these rows waiting too; and whether all must go now.

        They must if there are enough, or if they might overflow when it is too late to say so.
        """
        backlog = self.backlog.extended(rows)
        is_safe = backlog.ends_within(len(rows), _safe_magnitude(self.form))
        return replace(self, backlog=backlog), backlog.n_rows >= rows.capacity or not is_safe

    def _absorb(self, rows: Rows) -> Accumulation:
        n_values = len(rows) * (self.form.size + rows.n_columns)
        with self._blas_threads(n_values), np.errstate(over="ignore", invalid="ignore"):
            state = self._reframed(_spread_of(rows, self.form))
            if state.cells and not state.cells.suit(rows):  # The stream has moved on.
                state = state._without_cells()
            if cells := state.cells or routes.cells_for(state.design, rows, state.n_absorbed):
                return state._through_cells(cells, rows)
            return state._through_factor(rows)

    @property
    def design(self) -> Design:
        assert self.frame is not None
        return Design(self.form, self.frame)

    def _through_factor(self, rows: Rows) -> Accumulation:
        assert self.factor is not None
        factor, route = routes.add_rows(self.factor, self.design, rows, self.n_absorbed)
        return replace(self, factor=factor, n_absorbed=self.n_absorbed + len(rows))._via(route)

    def _through_cells(self, cells: Cells, rows: Rows) -> Accumulation:
        with linalg.blas_threads(self.form.size, 1):
            fuller, refused = cells.add(rows)
        n_taken = fuller.n_rows - cells.n_rows
        state = replace(self, cells=fuller, n_absorbed=self.n_absorbed + n_taken)
        for part in refused:
            state, is_due = state._holding(part)
            if is_due:
                state = state._without_backlog()
        return state if fuller.n_rows else state._without_cells()

    def _without_backlog(self) -> Accumulation:
        with self._blas_threads():
            return replace(self, backlog=_NO_BACKLOG)._through_factor(self.backlog.rows())

    def _without_cells(self) -> Accumulation:
        if self.cells is None or self.factor is None or not self.cells.n_rows:
            return replace(self, cells=None)
        with self._blas_threads():
            factor = self.factor.merged(self.cells.factor(self.design))
        return replace(self, factor=factor, cells=None)._via("cells")

    def _blas_threads(self, n_values: float = np.inf) -> AbstractContextManager[None]:
        return linalg.blas_threads(self.form.size, thread_limit(), n_values)

    def _via(self, *names: str) -> Accumulation:
        return replace(self, routes=tuple(dict.fromkeys((*self.routes, *names))))

    def _reframed(self, more: Spread) -> Accumulation:
        """With the frame that suits its own rows and some more."""
        spread = more if self.spread is None else self.spread.pooled(more)
        return self.in_frame(Frame.fitting(spread, self.form.degrees), spread)

    def in_frame(self, frame: Frame, spread: Spread) -> Accumulation:
        """The same rows in another frame."""
        factor, old = self.factor, self.frame
        if old is None or not frame.has_inputs_of(old):
            self.form.check_powers(spread)
        if factor is None or old is None:
            factor = Triangle.zero(self.form.size + len(frame.target_shift))
        else:
            factor = _recentred(factor, self.form, old, frame)
        return replace(self, spread=spread, frame=frame, factor=factor)

    def settled(self) -> Accumulation:
        """The same rows, all in the factor."""
        state = self
        if state.n_waiting:
            state = replace(state, backlog=_NO_BACKLOG)._absorb(state.backlog.rows())
        if state.n_waiting:  # The cells refused these.
            state = state._without_backlog()
        return state if state.cells is None else state._without_cells()

    def check_shapes(self, n_targets: int) -> None:
        """For what was read from a file: the kernels trust these sizes."""
        n_inputs, size = len(self.form.degrees), self.form.size + n_targets
        expected = [
            (self.spread, [(), *[(n_inputs + n_targets,)] * 4]),
            (self.frame, [*[(n_inputs,)] * 3, (n_targets,)]),
            (self.factor, [(size, size), (size,)]),
        ]
        for part, shapes in expected:
            if part is not None and (
                [np.shape(array) for array in part] != shapes
                or not all(np.isfinite(array).all() for array in part)
            ):
                raise ValueError("An array does not match the basis.")
        if self.factor is not None and (np.sort(self.factor.order) != np.arange(size)).any():
            raise ValueError("The order of the columns is not a permutation.")

    def merged(self, other: Accumulation) -> Accumulation:
        """The rows of both, which must be settled."""
        if self.spread is None or other.spread is None:
            return replace(other, form=self.form) if self.spread is None else self
        with self._blas_threads():
            state = self._reframed(other.spread)
            assert state.frame is not None and state.spread is not None
            own, theirs = state.factor, other.in_frame(state.frame, state.spread).factor
            assert own is not None and theirs is not None
            factor = own.merged(theirs)
        n_absorbed = self.n_absorbed + other.n_absorbed
        return replace(state, factor=factor, n_absorbed=n_absorbed)._via(*other.routes)
