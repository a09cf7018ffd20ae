"""`RowBuffer`: small chunks that wait for enough others to make a batch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastbasis.design.rows import Rows
from fastbasis.kernels.copying import gather


@dataclass
class _Store:
    matrix: np.ndarray
    n_written: int


class RowBuffer(NamedTuple):
    """An immutable view of the first rows of a store that is only ever appended to."""

    store: _Store = _Store(np.empty((0, 0)), -1)
    n_rows: int = 0
    weighted: bool = False

    def extended(self, rows: Rows, limit: float) -> tuple[RowBuffer, bool]:
        """With more rows; and whether all their values are below a limit in magnitude."""
        if self.weighted:
            rows = rows.with_weights()
        store, start, stop = self.store, self.n_rows, self.n_rows + len(rows)
        if store.n_written != start or rows.weighted != self.weighted or stop > len(store.matrix):
            store = self._copied(rows)
        store.n_written = stop
        is_within = gather(rows.blocks, store.matrix[start:stop], limit=limit)
        return RowBuffer(store, stop, rows.weighted), is_within

    def _copied(self, rows: Rows) -> _Store:
        """A new store of the same rows, with room for these and more."""
        needed, full = self.n_rows + len(rows), rows.capacity + len(rows)
        # Memory that is never written costs nothing, so the store grows in few steps.
        matrix = np.empty((max(needed, min(64 * needed, full)), rows.n_columns))
        if self.n_rows:
            earlier = self.rows().with_weights() if rows.weighted else self.rows()
            gather(earlier.blocks, matrix[: self.n_rows])
        return _Store(matrix, self.n_rows)

    def rows(self) -> Rows:
        return Rows([self.store.matrix[: self.n_rows]], self.weighted)
