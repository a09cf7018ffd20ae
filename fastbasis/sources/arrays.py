"""`Arrays`: NumPy arrays that the kernels can read as they are, with no table around them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastbasis.sources.chunk import Chunk, Kind, Origin, Request, Schema, Targets
from fastbasis.sources.source import Source, TableSource, role_beside
from fastbasis.sources.table import array_table, runs_of
from fastbasis.sources.values import FLOATS


class Arrays(Source):
    """It gives what a `TableSource` would, in a tenth of the time. Small calls depend on that."""

    rereadable = True

    def __init__(self, X: np.ndarray, y: np.ndarray | None, weights: np.ndarray | None) -> None:
        self._inputs, self._weights = _as_matrix(X), weights
        self._targets = () if y is None else (_as_matrix(y),)
        self.schema, self.n_rows = _unnamed(self._inputs.shape[1]), len(X)
        self.targets = _NO_TARGETS if y is None else Targets(y.size // len(y), None, y.ndim == 1)

    @staticmethod
    def accepts(X: Any, y: Any, weights: Any) -> bool:
        """Whether these are arrays of floats with the same rows, and the weights are float64."""
        if not _is_block(X) or not (y is None or (_is_block(y) and len(y) == len(X))):
            return False
        return weights is None or (
            _is_block(weights) and weights.shape == (len(X),) and weights.dtype == np.float64
        )

    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        if request.labels:
            return self._as_tables().chunks(request, targets=targets)
        X, y = self._inputs, self._targets if targets else ()
        numbers = tuple([X[:, run] for run in runs_of(request.numbers)])
        origin = Origin(self.schema, request)
        return iter([Chunk(len(X), numbers, (), y, self._weights, origin=origin)])

    def _as_tables(self) -> TableSource:
        arrays = {"y": self._targets[0] if self._targets else None, "sample_weight": self._weights}
        roles = [
            None if array is None else role_beside(array_table(array, title), title)
            for title, array in arrays.items()
        ]
        return TableSource(array_table(self._inputs, "X"), [*roles, None, None], ())


_NO_TARGETS = Targets(0, None, False)


def _is_block(array: Any) -> bool:
    is_filled = type(array) is np.ndarray and array.ndim in (1, 2) and array.size > 0
    return is_filled and array.dtype in FLOATS and array.flags.aligned


def _as_matrix(array: np.ndarray) -> np.ndarray:
    return array[:, None] if array.ndim == 1 else array


@functools.lru_cache(maxsize=8)
def _unnamed(n_columns: int) -> Schema:
    number: Kind = "number"
    return Schema(None, (number,) * n_columns)
