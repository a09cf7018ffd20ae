"""Rows that wait for enough others to make a batch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastbasis.gram.rows import Rows


@dataclass
class _Store:
    matrix: np.ndarray  # Column-major. The last column is for weights.
    n_written: int


class Backlog(NamedTuple):
    """An immutable view of the first rows of a store that is only ever appended to."""

    store: _Store | None = None
    n_rows: int = 0
    weighted: bool = False
    expects_many: bool = False  # So that the store need not grow step by step.

    def extended(self, rows: Rows) -> Backlog:
        store, start, stop = self.store, self.n_rows, self.n_rows + len(rows)
        if store is None or store.n_written != start or stop > len(store.matrix):
            full = rows.capacity + len(rows)
            room = max(stop, full if self.expects_many else min(2 * stop, full))
            matrix = np.empty((room, rows.n_columns + (not rows.weighted)), order="F")
            if store is not None:
                matrix[:start] = store.matrix[:start]
            store = _Store(matrix, start)
        store.n_written, column = stop, 0
        for block in rows.blocks:
            store.matrix[start:stop, column : column + block.shape[1]] = block
            column += block.shape[1]
        if rows.weighted != self.weighted:
            store.matrix[slice(start) if rows.weighted else slice(start, stop), -1] = 1.0
        return Backlog(store, stop, self.weighted or rows.weighted)

    def rows(self) -> Rows:
        assert self.store is not None
        return Rows(
            [self.store.matrix[: self.n_rows, : None if self.weighted else -1]], self.weighted
        )

    def ends_within(self, count: int, limit: float) -> bool:
        """Whether every value in the last rows is below a limit in magnitude."""
        last = self.rows().blocks[0][-count:]
        return bool(-limit < last.min() and last.max() < limit)
