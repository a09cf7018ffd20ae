"""A batch of rows, wherever they lie in memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from fastbasis.kernels.gathering import ALL_ROWS, gather

BATCH_BYTES = 16 << 20
"""The most that any one copy of some rows may take."""

SAMPLE_ROWS = 2048


class NotFiniteError(ArithmeticError):
    """Some row holds, or leads to, a value that is not finite. The caller finds out which."""


class Rows:
    """2-D blocks side by side: the reader's columns, the targets and any weights."""

    def __init__(self, blocks: Sequence[np.ndarray], weighted: bool) -> None:
        self.blocks, self.weighted = blocks, weighted
        self.n_columns = sum([block.shape[1] for block in blocks])
        self.capacity = max(1024, BATCH_BYTES // (8 * self.n_columns or 1))
        """How many such rows fit in `BATCH_BYTES`."""

    def __len__(self) -> int:
        return len(self.blocks[0])

    def __getitem__(self, index: slice | np.ndarray) -> Rows:
        """Views for a slice. Positions, which count from 0, give a copy in one block."""
        if isinstance(index, slice):
            return Rows([block[index] for block in self.blocks], self.weighted)
        matrix = np.empty((len(index), self.n_columns))
        gather(self.blocks, matrix, index)
        return Rows([matrix], self.weighted)

    def with_weights(self) -> Rows:
        """With weights of 1, if it has none."""
        if self.weighted:
            return self
        return Rows([*self.blocks, np.broadcast_to(1.0, (len(self), 1))], True)

    def weighted_by(self, factors: np.ndarray) -> Rows:
        """With each weight times a factor, which may be 0."""
        *others, last = self.with_weights().blocks
        return Rows([*others, last[:, :-1], last[:, -1:] * factors[:, None]], True)

    def spaced(self, count: int) -> np.ndarray:
        """The positions of `count` rows from first to last, jittered to follow no cycle."""
        if count >= len(self):
            return np.arange(len(self))
        edges = np.arange(count + 1) * len(self) // count
        positions = edges[:-1] + (_jitter(count) * (edges[1:] - edges[:-1])).astype(np.intp)
        positions[-1] = len(self) - 1
        return positions

    @functools.cached_property
    def sample(self) -> np.ndarray:
        """A matrix of rows from all over the batch. They must be finite."""
        sample = np.empty((min(len(self), SAMPLE_ROWS), self.n_columns))
        positions = self.spaced(SAMPLE_ROWS) if len(self) > SAMPLE_ROWS else ALL_ROWS
        if not gather(self.blocks, sample, positions):
            raise NotFiniteError
        return sample


@functools.lru_cache(maxsize=8)
def _jitter(count: int) -> np.ndarray:
    return np.arange(count) ** 2 * 0.6180339887498949 % 1


def require_finite(array: np.ndarray) -> np.ndarray:
    if not np.isfinite(array).all():
        raise NotFiniteError
    return array
