"""A batch of rows, wherever they lie in memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fastbasis.kernels.copying import gather

BATCH_BYTES = 16 << 20
"""The most that any one copy of some rows may take."""

SAMPLE_ROWS = 2048
_SAMPLE_VALUES = 1 << 18
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class NotFiniteError(ArithmeticError):
    """Some row holds, or leads to, a value that is not finite. The caller finds out which."""


class Rows:
    """2-D blocks side by side: the reader's columns, the targets and any weights.

    The main passes over them, or over their slices, report finished rows to `advance`.
    """

    def __init__(
        self,
        blocks: Sequence[np.ndarray],
        weighted: bool,
        advance: Callable[[int], None] | None = None,
    ) -> None:
        self.blocks, self.weighted, self.advance = blocks, weighted, advance
        self.n_columns = sum([block.shape[1] for block in blocks])
        self.capacity = max(1024, BATCH_BYTES // (8 * self.n_columns or 1))
        """How many such rows fit in `BATCH_BYTES`."""

    def __len__(self) -> int:
        return len(self.blocks[0])

    def __getitem__(self, index: slice | np.ndarray) -> Rows:
        """Views for a slice. Positions, which count from 0, give a copy in one block."""
        if isinstance(index, slice):
            return Rows([block[index] for block in self.blocks], self.weighted, self.advance)
        matrix = np.empty((len(index), self.n_columns))
        gather(self.blocks, matrix, index)
        return Rows([matrix], self.weighted)

    def pieces(self, size: int) -> Iterator[Rows]:
        """At most `size` rows at a time, without those of weight 0: views, if there are none."""
        for start in range(0, len(self), size):
            piece = self[start : start + size]
            if self.weighted and not (weights := piece.blocks[-1][:, -1]).all():
                piece = piece[np.flatnonzero(weights)]
            if len(piece):
                yield piece

    def split(self, n_inputs: int) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """Views of the blocks of inputs; the (N, K) targets; and the (N,) weights, 1 if none."""
        *blocks, last = self.with_weights().blocks
        inputs, targets = [], []
        for block in (*blocks, last[:, :-1]):
            inputs.append(block[:, :n_inputs])
            targets.append(block[:, n_inputs:])
            n_inputs -= inputs[-1].shape[1]
        inputs, targets = ([part for part in own if part.shape[1]] for own in (inputs, targets))
        return inputs, targets[0] if len(targets) == 1 else np.hstack(targets), last[:, -1]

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
        jitter = np.arange(count) ** 2 * _GOLDEN_RATIO % 1
        positions = edges[:-1] + (jitter * (edges[1:] - edges[:-1])).astype(np.intp)
        positions[-1] = len(self) - 1
        return positions

    @functools.cached_property
    def sample(self) -> np.ndarray:
        """A matrix of rows of positive weight from all over the batch. They must be finite."""
        count = min(SAMPLE_ROWS, max(32, _SAMPLE_VALUES // self.n_columns))
        positions = self.spaced(count) if count < len(self) else slice(None)
        sample = np.empty((min(count, len(self)), self.n_columns))
        np.concatenate([block[positions] for block in self.blocks], axis=1, out=sample)
        if self.weighted and not sample[:, -1].all():
            sample = sample[sample[:, -1] != 0]
        if not len(sample):
            raise NotFiniteError
        return require_finite(sample)


def require_finite(array: np.ndarray) -> np.ndarray:
    if not np.isfinite(array).all():
        raise NotFiniteError
    return array
