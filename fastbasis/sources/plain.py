"""The commonest source, float arrays and nothing else, with the least overhead a call."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastbasis.sources.chunk import Chunk, Origin, Request, Schema, rows_per_chunk
from fastbasis.sources.labels import as_labels
from fastbasis.sources.source import Source
from fastbasis.sources.table import runs_of
from fastbasis.sources.targets import Targets
from fastbasis.sources.values import is_plain


class PlainArrays(Source):
    rereadable = True

    def __init__(self, X: np.ndarray, y: np.ndarray | None, weights: np.ndarray | None) -> None:
        self._inputs = X[:, None] if X.ndim == 1 else X
        self._targets = () if y is None else (y[:, None] if y.ndim == 1 else y,)
        self._weights = weights
        self.schema = _unnamed(self._inputs.shape[1])
        self.n_rows = len(X)
        n_targets = self._targets[0].shape[1] if self._targets else 0
        self.targets = Targets(n_targets, None, y is not None and y.ndim == 1)

    @staticmethod
    def accepts(X: Any, y: Any, weights: Any) -> bool:
        return (
            _is_block(X)
            and (y is None or (_is_block(y) and len(y) == len(X)))
            and (weights is None or (_is_block(weights) and weights.shape == (len(X),)))
            and (weights is None or weights.dtype == np.float64)
        )

    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        X, y, weights = self._inputs, self._targets if targets else (), self._weights
        blocks = tuple([X[:, run] for run in runs_of(request.numbers)])
        chunk = Chunk(len(X), blocks, (), y, weights, origin=Origin(self.schema, request))
        if not request.labels:
            yield chunk
            return
        for piece in chunk.pieces(rows_per_chunk(len(request.labels) + 1)):
            rows = X[piece.first_row : piece.first_row + piece.n_rows]
            yield piece._replace(labels=tuple(as_labels(rows[:, p]) for p in request.labels))


@functools.lru_cache(maxsize=8)
def _unnamed(n_columns: int) -> Schema:
    return Schema(None, tuple("number" for _ in range(n_columns)))


def _is_block(array: Any) -> bool:
    return type(array) is np.ndarray and 0 < array.ndim < 3 and array.size > 0 and is_plain(array)
