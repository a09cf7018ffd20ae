"""A batch of rows, wherever they lie in memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

BATCH_BYTES = 16 << 20
"""The most that any one copy of some rows may take."""

_SAMPLE_ROWS = 2048


class NotFiniteError(ArithmeticError):
    """Some row holds, or leads to, a value that is not finite. The caller finds out which."""


@dataclass(frozen=True)
class Rows:
    """2-D blocks side by side: the reader's columns, the targets and any weights."""

    blocks: Sequence[np.ndarray]
    weighted: bool

    def __len__(self) -> int:
        return len(self.blocks[0])

    @functools.cached_property
    def n_columns(self) -> int:
        return sum(block.shape[1] for block in self.blocks)

    @property
    def capacity(self) -> int:
        """How many such rows fit in `BATCH_BYTES`."""
        return max(1024, BATCH_BYTES // (8 * self.n_columns))

    def __getitem__(self, index: slice | np.ndarray) -> Rows:
        return Rows([block[index] for block in self.blocks], self.weighted)

    def matrix(self) -> np.ndarray:
        """A copy, as one float64 array."""
        return np.concatenate(self.blocks, axis=1, dtype=np.float64)

    def spaced(self, count: int) -> np.ndarray:
        """The positions of `count` rows from first to last, jittered to follow no cycle."""
        if count >= len(self):
            return np.arange(len(self))
        edges = np.arange(count + 1) * len(self) // count
        jitter = np.arange(count) ** 2 * 0.6180339887498949 % 1
        positions = edges[:-1] + (jitter * np.diff(edges)).astype(np.intp)
        positions[-1] = len(self) - 1
        return positions

    @functools.cached_property
    def sample(self) -> np.ndarray:
        sample = (self if len(self) <= _SAMPLE_ROWS else self[self.spaced(_SAMPLE_ROWS)]).matrix()
        return require_finite(sample)


def require_finite(array: np.ndarray) -> np.ndarray:
    if not np.isfinite(array).all():
        raise NotFiniteError
    return array
