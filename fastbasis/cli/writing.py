"""A table of floats that arrives in blocks, written whole or not at all."""

from __future__ import annotations

import csv
import io
import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from fastbasis.checks import require
from fastbasis.sources.paths import COMPRESSORS, format_of
from fastbasis.storage.archive import replacing

Blocks = Iterable[Any]
"""Each is a matrix, or a list of columns."""


def write_table(path: str | None, names: list[str], blocks: Blocks) -> None:
    """In the format that the suffix says. With no path, CSV goes to standard output."""
    if path is None:
        with tempfile.TemporaryFile() as spool:  # so that a pipe never gets half of the rows
            _write_csv(spool, names, blocks, ",")
            spool.seek(0)
            shutil.copyfileobj(spool, sys.stdout.buffer)
        return
    file_format = format_of(path)
    if file_format is None and Path(path).suffix:
        raise ValueError(f"Cannot write {path!r}. End it in .csv, .tsv, .parquet or .npy.")
    suffixes = Path(path.lower()).suffixes
    with replacing(path) as temporary, _created(temporary, Path(path).suffix.lower()) as file:
        if file_format == "npy":
            _write_npy(file, names, blocks)
        elif file_format == "parquet":
            _write_parquet(file, names, blocks)
        else:
            _write_csv(file, names, blocks, "\t" if {".tsv", ".tab"} & {*suffixes[-2:]} else ",")


def write_columns(path: str | None, names: list[str], blocks: Iterable[list[np.ndarray]]) -> None:
    """The same for columns of any type, under the user's own names."""
    if path and format_of(path) == "npy":
        raise ValueError(f"Cannot write named columns to {path!r}. End it in .csv or .parquet.")
    if not path or format_of(path) != "parquet":
        names = list(map(_as_text, names))
        blocks = ([_cells(column) for column in block] for block in blocks)
    write_table(path, names, blocks)


def _as_text(text: str) -> str:
    """A spreadsheet takes some first characters for the start of a formula."""
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _cells(column: np.ndarray) -> np.ndarray:
    return np.frompyfunc(_as_text, 1, 1)(column) if column.dtype == object else column


def _created(path: Path, suffix: str) -> Any:
    if suffix not in COMPRESSORS:
        return open(path, "wb")
    level = {"preset" if suffix == ".xz" else "compresslevel": 1}  # Digits gain little from more.
    return COMPRESSORS[suffix].open(path, "wb", **level)


def _arrow_table(names: list[str], block: Any) -> Any:
    columns = block if isinstance(block, list) else list(block.T)
    return require("pyarrow", "files").table(columns, names=names)


def _write_csv(file: IO[bytes], names: list[str], blocks: Blocks, separator: str) -> None:
    """A missing prediction is "nan", since readers pass over an empty line."""
    arrow_csv = require("pyarrow.csv", "files")
    header = io.StringIO()
    csv.writer(header, delimiter=separator).writerow(names)
    file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
    options = arrow_csv.WriteOptions(include_header=False, delimiter=separator, batch_size=1 << 14)
    for block in blocks:
        arrow_csv.write_csv(_arrow_table(names, block), file, options)


def _write_parquet(file: IO[bytes], names: list[str], blocks: Blocks) -> None:
    parquet, tables = require("pyarrow.parquet", "files"), (_arrow_table(names, b) for b in blocks)
    first = next(tables, _arrow_table(names, np.empty((0, len(names)))))
    with parquet.ParquetWriter(file, first.schema, use_dictionary=False) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _write_npy(file: IO[bytes], names: list[str], blocks: Blocks) -> None:
    def write_header(n_rows: int) -> None:
        # NumPy pads it so that the count of rows can grow in place.
        shape = (n_rows, len(names)) if len(names) > 1 else (n_rows,)
        header = {"descr": np.dtype(float).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)

    n_rows = 0
    write_header(n_rows)
    for block in blocks:
        file.write(np.ascontiguousarray(block).data)
        n_rows += len(block)
    file.seek(0)
    write_header(n_rows)
