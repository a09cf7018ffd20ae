"""Files as one table, read a chunk ahead of whoever uses it."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from fastbasis.checks import require
from fastbasis.sources.chunk import Request, rows_per_chunk
from fastbasis.sources.columns import match_columns
from fastbasis.sources.csv.options import CSV
from fastbasis.sources.paths import expand, format_of
from fastbasis.sources.table import Batch, Table, array_table


class Files:
    """The rows of each file in turn. The first file that has rows gives the schema."""

    def __init__(self, paths: Any) -> None:
        self._files = expand(paths)
        self._first: tuple[int, Table] | None = None
        self.n_rows: int | None = None
        n_rows = 0
        for number, file in enumerate(self._files):
            table = _open(*file)
            if self._first is None or self._first[1].n_rows == 0:
                self._first = number, table
                self.schema, self.flat = table.schema, table.flat
            if table.n_rows is None:
                break
            n_rows += table.n_rows
        else:
            self.n_rows = n_rows

    def read(self, request: Request) -> Iterator[Batch]:
        return _ahead(self._read(request))

    def _read(self, request: Request) -> Generator[Batch, None, None]:
        assert self._first is not None
        done = 0
        for number, (path, options) in enumerate(self._files):
            table = self._first[1] if number == self._first[0] else _open(path, options)
            if table.n_rows == 0:
                continue
            title, start = repr(str(path)), done
            own = match_columns(self.schema, table.schema, request, title)
            for before, now in zip(request.numbers, own.numbers, strict=True):
                if self.schema.kinds[before] == "time" and table.schema.kinds[now] == "number":
                    _refuse_numbers(table, now, title)
            for batch in table.read(own):
                numbers = batch.numbers
                if self.schema.names is not None and table.schema.names is None:
                    numbers = tuple(column[:, None] for block in numbers for column in block.T)
                yield Batch(batch.n_rows, numbers, batch.labels, title, start)
                done += batch.n_rows


def _refuse_numbers(table: Table, position: int, title: str) -> None:
    """Among files of dates, numbers are more likely a spreadsheet's day counts than seconds."""
    if not all(np.isnan(b.numbers[0]).all() for b in table.read(Request((position,), ()))):
        raise ValueError(
            f"In {title}, {table.schema.describe(position)} holds plain numbers, but it holds "
            f"dates in the first file. Save them as dates."
        )


def _open(path: Path, options: CSV | None) -> Table:
    file_format = "csv" if options else format_of(path)
    if file_format is None:
        raise ValueError(
            f"The format of {str(path)!r} is unknown. Files must end in .npy, .parquet, .csv, "
            f".tsv or .txt; for delimited text under another name, pass fb.CSV(path)."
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


class NpyFile:
    """Mapped afresh for each window of rows, because touched pages stay resident until unmapped."""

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
