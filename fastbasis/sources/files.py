"""Reads several files as one table, a chunk ahead of the fit."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbasis.checks import require
from fastbasis.sources.chunk import Kind, Labels, Request, rows_per_chunk
from fastbasis.sources.columns import match_columns
from fastbasis.sources.csv.options import CSV
from fastbasis.sources.labels import as_labels, decoded, spelled_value
from fastbasis.sources.paths import File, expand, stored_format
from fastbasis.sources.table import Batch, Table, array_table, check_request
from fastbasis.sources.values import CONTENTS, kind_of_array, kind_of_type

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Files(Table):
    """The rows of each file in turn. The first file that has rows gives the schema."""

    def __init__(self, paths: Any) -> None:
        self._files = expand(paths)
        names = dict.fromkeys(name for file in self._files for name in file.keys)
        self._keys = {name: _key([f.keys.get(name) for f in self._files]) for name in names}
        self._first = 0, self._open(0)
        self.n_rows = 0
        for number in range(len(self._files)):
            table = self._open(number) if number else self._first[1]
            if self._first[1].n_rows == 0:
                self._first = number, table
            if table.n_rows is None:
                self.n_rows = None
                break
            self.n_rows += table.n_rows
        first = self._first[1]
        self.schema, self.flat, self.index_names = first.schema, first.flat, first.index_names

    def _open(self, number: int) -> Table:
        table = _open_file(self._files[number])
        if not (self._keys and table.schema.names):
            return table
        keys = [name for name in self._keys if name not in table.schema.names]
        return _WithKeys(table, {name: self._keys[name] for name in keys}, number)

    def read(self, request: Request) -> Iterator[Batch]:
        return _ahead(self._read(request))

    def _read(self, request: Request) -> Generator[Batch, None, None]:
        done = 0
        for number, file in enumerate(self._files):
            table = self._first[1] if number == self._first[0] else self._open(number)
            if table.n_rows == 0:
                continue
            title, start = repr(str(file.path)), done
            own = match_columns(self.schema, table.schema, request, title)
            for before, now in zip(request.numbers, own.numbers, strict=True):
                kind = self.schema.kinds[before]
                if kind in ("time", "duration") and table.schema.kinds[now] == "number":
                    _refuse_numbers(table, now, CONTENTS[kind], title)
            for batch in table.read(own):
                if self.schema.names is not None and table.schema.names is None:
                    batch = batch.by_column()
                yield batch._replace(part=title, part_start=start)
                done += batch.n_rows


class _Key(NamedTuple):
    """A key of `key=value` folders. `labels` has its value for each file."""

    kind: Kind
    labels: Labels


def _key(texts: list[str | None]) -> _Key:
    """The values are numbers or dates if all of them spell one, and otherwise text."""
    values = np.array([None if text == _HIVE_NULL else text for text in texts], object)
    spelled = np.array([spelled_value(text) for text in values], object)
    kinds = {kind_of_type(type(value)) for value in spelled if value is not None}
    values = spelled if len(kinds) == 1 else values
    return _Key(kind_of_array(values), as_labels(values))


class _WithKeys(Table):
    """File `number`, with a constant column for each key of the `key=value` folders."""

    def __init__(self, table: Table, keys: dict[str, _Key], number: int) -> None:
        own = table.schema
        self._table, self.n_rows, self.index_names = table, table.n_rows, table.index_names
        values = (key.labels.take(slice(number, number + 1)) for key in keys.values())
        self._keys = dict(enumerate(values, len(own)))
        self.schema = replace(
            own,
            names=(*(own.names or ()), *keys),
            kinds=(*own.kinds, *(key.kind for key in keys.values())),
            zones=own.zones and own.zones + ("",) * len(keys),
            day_counts=own.day_counts and own.day_counts + (False,) * len(keys),
        )

    def read(self, request: Request) -> Iterator[Batch]:
        keys = self._keys
        of_keys = Request(*(tuple(p for p in part if p in keys) for part in request))
        check_request(self.schema, of_keys, "the folders' names")
        of_file = Request(*(tuple(p for p in part if p not in keys) for part in request))
        for batch in self._table.read(of_file):
            numbers, labels, rows = iter(batch.numbers), iter(batch.labels), batch.n_rows
            yield Batch(
                rows,
                tuple(
                    np.full((rows, 1), decoded(keys[p])) if p in keys else next(numbers)
                    for p in request.numbers
                ),
                tuple(
                    keys[p].take(np.zeros(rows, np.intp)) if p in keys else next(labels)
                    for p in request.labels
                ),
            )


def _refuse_numbers(table: Table, position: int, expected: str, title: str) -> None:
    """Among files of dates, numbers are more likely a spreadsheet's day counts than seconds."""
    if not all(np.isnan(b.numbers[0]).all() for b in table.read(Request((position,), ()))):
        raise ValueError(
            f"In {title}, {table.schema.describe(position)} holds plain numbers, but it holds "
            f"{expected} in the first file. Save them as {expected}."
        )


def _open_file(file: File) -> Table:
    path, options = file.path, file.options
    file_format = stored_format(path) or ("csv" if options else None)
    if file_format is None:
        raise ValueError(
            f"The format of {str(path)!r} is unknown. Files must be .npy, Parquet, or text that "
            f"ends in .csv, .tsv, .txt, .dat or the like. For delimited text under another name, "
            f"pass fb.CSV(path). To leave out a file of a folder, choose the others with a glob."
        )
    if file_format == "npy":
        return NpyFile(path)
    require("pyarrow", "files")
    if file_format == "parquet":
        from fastbasis.sources.parquet import ParquetFile

        return ParquetFile(path)
    from fastbasis.sources.csv.file import CsvFile

    return CsvFile(path, options or CSV(path))


def _ahead(batches: Generator[Batch, None, None]) -> Iterator[Batch]:
    """Reads the next batch while this one is in use. The thread does nothing further ahead."""
    with closing(batches), ThreadPoolExecutor(1, "fastbasis-reader") as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch


class NpyFile(Table):
    """A .npy file. Each window of rows maps it anew, since mapped pages would stay in memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._title = repr(str(path))
        whole = array_table(self._map(), self._title)
        self.schema, self.n_rows, self.flat = whole.schema, whole.n_rows, whole.flat

    def read(self, request: Request) -> Iterator[Batch]:
        step = rows_per_chunk(len(self.schema))
        for start in range(0, self.n_rows or 0, step):
            yield from self._window(start, start + step, request)

    def _window(self, start: int, stop: int, request: Request) -> list[Batch]:
        # Copying the views (which are read-only) makes this thread wait for the disk.
        return [
            batch._replace(
                numbers=tuple(b if b.flags.writeable else np.array(b) for b in batch.numbers)
            )
            for batch in array_table(self._map()[start:stop], self._title).read(request)
        ]

    def _map(self) -> np.ndarray:
        try:
            return np.atleast_1d(np.asarray(np.lib.format.open_memmap(self._path, mode="r")))
        except (ValueError, EOFError) as error:
            raise ValueError(
                f"{self._title} is not a whole .npy file of plain values ({error}). "
                f"Save it again with numpy.save, from an array that holds no Python objects."
            ) from error
