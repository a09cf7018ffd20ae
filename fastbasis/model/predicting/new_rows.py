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
        return np.concatenate(self._weights) if self._weights else default

    def plus_offsets(self, predictor: np.ndarray) -> np.ndarray:
        if self._offsets:
            np.add(predictor.T, np.concatenate(self._offsets), predictor.T)
        return predictor
