"""Dask arrays and frames as a source: read here a partition at a time, or mapped where they lie."""

from __future__ import annotations

import bisect
import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastbasis.checks import require
from fastbasis.sources.chunk import Chunk, Request
from fastbasis.sources.paths import names_files
from fastbasis.sources.source import Header, Part, Source, chained, lengths_differ

Data = dict[str, Any]
"""X and whatever else has a value for each row, by title."""


class Partitioned(Source):
    """`open_piece` opens one partition's `Data`. `roles` are the columns of X that it names."""

    rereadable = True
    _changes: tuple[Callable[[Chunk], Chunk], ...] = ()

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
        self.is_lazy = is_dask(data["X"])  # Otherwise X is in memory, and y or the weights are not.
        self.is_weighted = is_weighted
        self._shares, self.lengths, self.is_cut_alike = (
            aligned(self._data) if len(data) > 1 else ({}, known_lengths(self._data["X"]), True)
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

        chunks = chained(Header.of(self), pieces(), request, targets)
        for change in self._changes if targets else ():
            chunks = map(change, chunks)
        return chunks

    def mapped(self, function: Callable[[Chunk], Chunk]) -> Partitioned:
        other = copy.copy(self)
        other._changes = (*self._changes, function)
        return other

    def map(self, function: Callable[[Source, int], Any], request: Request) -> list[Any]:
        """A delayed `function(source, number)` for each partition, which may read `request`."""
        partitions, delayed = self._partitions(request), self._dask.delayed
        starts = [0, *accumulate(self.lengths or [0] * len(partitions))]
        # One copy for all the tasks, since the function may hold a large basis or model.
        job = _Job(function, self._open, Header.of(self), tuple(self._data), self._changes)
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
    changes: tuple[Callable[[Chunk], Chunk], ...]  # They see each row's place in the whole.

    def run(self, number: int, start: int, *values: Any) -> Any:
        title, data = f"partition {number}", dict(zip(self.titles, values, strict=True))
        try:
            part: Source = Part(self.header, self.open_piece(data), title, start)
            for change in self.changes:
                part = part.mapped(change)
            return self.function(part, number)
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


def is_dask(data: Any) -> bool:
    """Told without importing Dask. Wrappers that may hold Dask data, as in xarray, are not."""
    return hasattr(type(data), "__dask_graph__") and any(
        cls.__module__.startswith("dask") for cls in type(data).__mro__
    )


def is_dask_array(data: Any) -> bool:
    return is_dask(data) and hasattr(type(data), "numblocks")


def by_rows(data: Any, title: str) -> Any:
    """Data that can be cut into partitions, with the columns of a Dask array in one block."""
    if is_dask_array(data) and data.ndim in (1, 2):
        data = data.copy().compute_chunk_sizes() if np.isnan(data.shape[1:]).any() else data
        return data if data.ndim == 1 else data.rechunk({1: -1})
    if is_dask_array(data):
        raise ValueError(f"{title} has shape {data.shape}, but must be 1-D or 2-D. Reshape it.")
    if is_dask(data) and not hasattr(type(data), "divisions"):
        raise TypeError(f"{title} is a Dask {type(data).__name__}. Make it a Dask array or frame.")
    if not is_dask(data) and (names_files(data) or not hasattr(data, "__len__")):
        raise TypeError(
            f"Beside Dask data, {title} must be a Dask collection, or an array or a table in "
            f"memory, not {data!r}. Read it with Dask."
        )
    return data


def known_lengths(data: Any) -> list[int] | None:
    """The rows in each partition, if that takes no computing. Data in memory is one partition."""
    if not is_dask(data):
        return [max(map(len, data.values()), default=0) if isinstance(data, Mapping) else len(data)]
    if is_dask_array(data) and not np.isnan(data.shape[0]):
        return list(data.chunks[0])
    return None


def delayed_partitions(data: Any, *, alone: bool) -> list[Any]:
    """A delayed value for each partition.

    Collections that are paired stay as written. Optimised apart, each would repeat the work that
    they share, and a shuffle that is repeated may order its rows differently.
    """
    if is_dask_array(data):
        return data.to_delayed(optimize_graph=alone).ravel().tolist()
    # Simplifying reads only the columns in use, and unlike optimising it keeps the partitions.
    return (data.simplify() if alone else data).to_delayed(optimize_graph=False)


def aligned(data: Mapping[str, Any]) -> tuple[dict[str, list[Any]], list[int], bool]:
    """Cuts all the data as the first Dask collection is cut. Unknown lengths take a pass to count.

    Returns each one's share of each partition, the partitions' lengths, and whether all were cut
    so already. A share is delayed, or a view of data in memory.
    """
    dask = require("dask", "dask")
    lazy = [title for title in data if is_dask(data[title])]
    parts = {title: [value] for title, value in data.items()}
    parts |= {title: delayed_partitions(data[title], alone=len(lazy) == 1) for title in lazy}
    lengths = {title: known_lengths(data[title]) or [] for title in data}
    if unknown := [title for title in data if not lengths[title]]:
        counts = {title: list(map(dask.delayed(len), parts[title])) for title in unknown}
        lengths |= dask.compute(counts, optimize_graph=False)[0]
    for title in data:
        if sum(lengths[title]) != sum(lengths["X"]):
            raise lengths_differ(title, f"{sum(lengths[title])}", f"{sum(lengths['X'])}")
    wanted = lengths[lazy[0]]
    shares = {title: _recut(parts[title], lengths[title], wanted) for title in data}
    return shares, wanted, all(own == wanted for own in lengths.values())


def _recut(parts: list[Any], lengths: list[int], wanted: list[int]) -> list[Any]:
    if lengths == wanted:
        return parts
    delayed, edges = require("dask", "dask").delayed, [0, *accumulate(lengths)]
    cut = delayed(rows_of) if is_dask(parts[0]) else rows_of
    shares = []
    for start, stop in pairwise([0, *accumulate(wanted)]):
        first = min(bisect.bisect_right(edges, start), len(parts)) - 1
        pieces = [
            cut(parts[index], max(start - edges[index], 0), stop - edges[index])
            for index in range(first, max(first + 1, bisect.bisect_left(edges, stop)))
        ]
        shares.append(pieces[0] if len(pieces) == 1 else delayed(_joined)(pieces))
    return shares


def rows_of(data: Any, start: int, stop: int) -> Any:
    if isinstance(data, Mapping):
        return {name: rows_of(column, start, stop) for name, column in data.items()}
    return getattr(data, "iloc", data)[start:stop]


def _joined(pieces: Sequence[Any]) -> Any:
    pieces = [piece for piece in pieces if len(piece)]
    if hasattr(pieces[0], "iloc"):
        return require("pandas", "dask").concat(pieces)
    return (np.ma if any(map(np.ma.isMaskedArray, pieces)) else np).concatenate(pieces)
