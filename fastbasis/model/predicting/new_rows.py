"""`NewRows`: the rows to predict at, with the weights and offsets that go with them."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastbasis.sources import Chunk, Source


class NewRows:
    """Keeps the weights and offsets as `source` is read, since a stream can be read only once."""

    def __init__(self, source: Source) -> None:
        self._weights: list[np.ndarray] = []
        self._offsets: list[np.ndarray] = []
        self.source = source.mapped(self._note)

    def _note(self, chunk: Chunk) -> Chunk:
        for kept, values in ((self._weights, chunk.weights), (self._offsets, chunk.offsets)):
            if values is not None:
                kept.append(values)
        return chunk

    def weights(self, default: float) -> Any:
        """A column with the weights of the rows that were read, or `default` if they had none."""
        if not self._weights:
            return default
        weights = np.concatenate(self._weights)[:, None]
        if np.any(weights < 0):
            raise ValueError(
                f"sample_weight is negative in row {np.argmax(weights < 0)}. Weights are relative "
                f"precisions: give 0 or more."
            )
        return weights

    def plus_offsets(self, predictor: np.ndarray) -> np.ndarray:
        if self._offsets:
            np.add(predictor.T, np.concatenate(self._offsets), predictor.T)
        return predictor
