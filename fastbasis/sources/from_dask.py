"""Dask arrays and frames as a source: read here a partition at a time, or mapped where they lie."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from fastbasis.checks import require
from fastbasis.sources.chunk import Chunk, Request
from fastbasis.sources.partitions import (
    aligned,
    by_rows,
    delayed_partitions,
    is_dask,
    is_dask_array,
    known_lengths,
)
from fastbasis.sources.source import Source
from fastbasis.sources.stream import Header, Part, chained

Data = dict[str, Any]
"""X and whatever else has a value for each row, by title."""


class Partitioned(Source):
    """`open_piece` opens one partition's `Data`. `roles` are the columns of X that it names."""

    rereadable = True

    def __init__(
        self,
        data: Data,
        open_piece: Callable[[Data], Source],
        roles: Sequence[str],
        is_weighted: bool,
    ) -> None:
        self._dask = require("dask", "dask")
        self._data = {title: by_rows(value, title) for title, value in data.items()}
        self._open, self._roles = open_piece, roles
        self.is_lazy = is_dask(data["X"])  # or else only what goes with X is
        self.is_weighted = is_weighted
        self._shares, self.lengths = (
            aligned(self._data) if len(data) > 1 else ({}, known_lengths(self._data["X"]))
        )
        self.n_rows = None if self.lengths is None else sum(self.lengths)
        self.schema, self.targets = self._find_header()

    def _find_header(self) -> Header:
        blanks = {title: _without_rows(value) for title, value in self._data.items()}
        if all(blank is not None for blank in blanks.values()):
            return Header.of(self._open(blanks))
        for data in self._partitions(None):
            header, n_rows = self._dask.delayed(_look_at)(self._open, data).compute()
            if n_rows:
                break
        return header

    def _partitions(self, request: Request | None) -> list[Data]:
        shares = self._shares
        if not shares:
            X, names = self._data["X"], None if request is None else self.schema.names
            if request and names and hasattr(type(X), "assign") and X.ndim == 2:
                used = {*self._roles, *(names[p] for p in request.numbers + request.labels)}
                X = X[[name for name in X.columns if str(name) in used]] if used else X
            shares = {"X": delayed_partitions(X, alone=True)}
        return [dict(zip(shares, row, strict=True)) for row in zip(*shares.values(), strict=True)]

    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        def pieces() -> Iterator[tuple[str, Source]]:
            for number, data in enumerate(self._partitions(request)):
                values = self._dask.compute(*data.values(), traverse=False)
                yield f"partition {number}", self._open(dict(zip(data, values, strict=True)))

        return chained(Header.of(self), pieces(), request, targets)

    def map(self, function: Callable[[Source, int], Any], request: Request) -> list[Any]:
        """A delayed `function(source, number)` for each partition, which may read `request`."""
        partitions, delayed = self._partitions(request), self._dask.delayed
        starts = [0, *accumulate(self.lengths or [0] * len(partitions))]
        # One copy for all the tasks, since the function may hold a large basis or model.
        job = _Job(function, self._open, Header.of(self), tuple(self._data))
        shared, run = delayed(job, traverse=False), delayed(_Job.run, name="fastbasis-partition")
        # Dask takes far longer over a dict of delayed values than over the values.
        return [
            run(shared, number, starts[number], *(data[title] for title in self._data))
            for number, data in enumerate(partitions)
        ]


@dataclass(frozen=True)
class _Job:
    function: Callable[[Source, int], Any]
    open_piece: Callable[[Data], Source]
    header: Header
    titles: tuple[str, ...]

    def run(self, number: int, start: int, *values: Any) -> Any:
        title, data = f"partition {number}", dict(zip(self.titles, values, strict=True))
        try:
            return self.function(Part(self.header, self.open_piece(data), title, start), number)
        except (ValueError, TypeError) as error:
            if title not in str(error):
                error.add_note(f"This was in {title}, counting from 0.")
            raise


def _without_rows(data: Any) -> Any:
    """The same columns with no rows, or None if only the rows can tell what they hold."""
    if isinstance(data, np.ndarray) or is_dask_array(data):
        return None if data.dtype == object else np.empty((0, *data.shape[1:]), data.dtype)
    if not is_dask(data):
        return None
    dtypes = data.dtypes if data.ndim == 2 else [data.dtype]
    return None if any(dtype == np.dtype(object) for dtype in dtypes) else data._meta


def _look_at(open_piece: Callable[[Data], Source], data: Data) -> tuple[Header, int | None]:
    source = open_piece(data)
    return Header.of(source), source.n_rows
