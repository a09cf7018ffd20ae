"""One delimited text file, read a block of lines at a time.

Arrow parses a block if all its rows are regular. Any other block goes through the csv module,
which is slower, but passes over empty rows and knows the line of each fault.
"""

from __future__ import annotations

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from . import csv_columns
from .chunk import Request
from .csv_cells import MISSING
from .csv_layout import Field, Layout, Record, find_layout, records
from .paths import CSV
from .table import Batch, named_schema
from .values import BadValueError

BLOCK_CHARACTERS = 8 << 20
_CELLS_AS_OBJECTS = 1 << 18


class CsvFile:
    def __init__(self, path: Path, options: CSV) -> None:
        self._path, self._options = path, options
        separators = "\t;|," if ".csv" in path.name.lower() else "\t;|, "
        with self._opened() as file:
            self._layout = find_layout(file, options, separators)
        fields = self._layout.fields
        schema = named_schema([f.name for f in fields], [f.kind for f in fields], repr(str(path)))
        names = None if options.header is False else schema.names
        self.schema = replace(schema, names=names, any_case=True)
        self.n_rows = 0 if self._layout.empty else None
        self.flat = names is None and len(fields) == 1

    def read(self, request: Request) -> Iterator[Batch]:
        numbers, labels = ([self._layout.fields[p] for p in part] for part in request)
        with self._opened() as file:
            for field in numbers + labels:
                _check_dates(field)
            done = sum(1 for _ in islice(file, self._layout.lines_above))
            while text := file.read(BLOCK_CHARACTERS) + file.readline():
                try:
                    batch, n_lines = self._regular(text, numbers, labels)
                except (pa.ArrowInvalid, BadValueError, _IrregularError):
                    done = yield from self._irregular(text, file, done, numbers, labels)
                else:
                    done += n_lines
                    yield batch

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        title, encoding = repr(str(self._path)), self._options.encoding
        opener: Any = gzip.open if self._path.suffix.lower() == ".gz" else open
        encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        try:
            with opener(self._path, "rt", encoding=encoding) as file:
                yield file
        except UnicodeError:
            raise ValueError(
                f"{title} is not {self._options.encoding} text. Name its encoding, as in "
                f'fb.CSV(path, encoding="cp1252") or "utf-16".'
            ) from None
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise ValueError(f"{title} is damaged ({error}). Compress it again.") from None
        except ValueError as error:
            raise ValueError(f"Cannot read {title}. {error}") from None

    def _regular(self, text: str, numbers: list[Field], labels: list[Field]) -> tuple[Batch, int]:
        separator, quoted = self._layout.separator, '"' in text
        data = text.encode()
        n_lines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
        types = {
            str(f.place): pa.float64() if self._is_plain(f, labels) else pa.string()
            for f in numbers + labels
        } or {"0": pa.string()}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=[str(n) for n in range(self._layout.width)]),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=quoted),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                null_values=[*MISSING, *self._options.missing_values],
                decimal_point=self._layout.decimal,
            ),
        )
        if not table.num_rows or (quoted and _has_odd_quoting(text, table, n_lines, separator)):
            raise _IrregularError
        if all(map(_has_gaps, table.columns)) and _has_empty_row(text, separator):
            raise _IrregularError
        columns = {int(name): table[name].combine_chunks() for name in types}
        return self._converted(table.num_rows, columns, numbers, labels), n_lines

    def _is_plain(self, field: Field, labels: list[Field]) -> bool:
        return field.kind == "number" and field not in labels and not self._options.thousands

    def _irregular(
        self, text: str, file: TextIO, done: int, numbers: list[Field], labels: list[Field]
    ) -> Generator[Batch, None, int]:
        """Reads on into the file if the block ends within quotes. Returns the lines now done."""
        layout, last = self._layout, done + text.count("\n") + (not text.endswith("\n"))
        rows: list[Record] = []
        for row in records(chain(io.StringIO(text), file), layout.separator, done, True):
            if not _is_filler(row, layout.width):
                rows.append(_checked(row, layout))
            if rows and (row.last_line >= last or len(rows) * layout.width > _CELLS_AS_OBJECTS):
                used = {f.place for f in numbers + labels}
                columns = {n: pa.array([row.cells[n] for row in rows]) for n in used}
                yield self._converted(len(rows), columns, numbers, labels, rows)
                rows = []
            if row.last_line >= last:
                break
        return row.last_line

    def _converted(
        self,
        n_rows: int,
        columns: dict[int, Any],
        numbers: list[Field],
        labels: list[Field],
        rows: list[Record] | None = None,
    ) -> Batch:
        blocks, codes, decimal = [], [], self._layout.decimal
        try:
            for field in numbers:
                cells = columns[field.place]
                blocks.append(csv_columns.numbers(cells, field, decimal, self._options)[:, None])
            for field in labels:
                codes.append(csv_columns.labels(columns[field.place], field, self._options))
        except BadValueError as error:
            if rows is None:
                raise
            raise ValueError(
                f"In line {rows[error.offset].first_line}, column {field.name!r}, {error}. Correct "
                f"it, or say how it is written: fb.CSV(path, ...) takes decimal=, thousands=, "
                f"date_format= and missing_values=. For a column of labels, use Categorical."
            ) from None
        return Batch(n_rows, tuple(blocks), tuple(codes))


class _IrregularError(Exception):
    """Arrow took the block, but may have taken it wrongly."""


def _check_dates(field: Field) -> None:
    if len(field.date_formats) > 1:
        either, other = (form.rstrip("*") for form in field.date_formats)
        raise ValueError(
            f"The first dates in column {field.name!r} do not show whether the day or the month "
            f"comes first. Pass fb.CSV(path, date_format={either!r}) or {other!r}."
        )


def _has_odd_quoting(text: str, table: Any, n_lines: int, separator: str) -> bool:
    """Whether a quote may span lines, or follows a space. Arrow lets an open one swallow rows."""
    last_line = text[text.rfind("\n", 0, -1) + 1 :]
    if table.num_rows != n_lines + (not text.endswith("\n")) or last_line.count('"') % 2:
        return True
    return pa.string() in table.schema.types and f'{separator} "' in text


def _has_gaps(column: Any) -> bool:
    if column.type != pa.string():
        return bool(column.null_count)
    return bool(pc.any(pc.equal(pc.utf8_trim_whitespace(column), "")).as_py())


def _has_empty_row(text: str, separator: str) -> bool:
    return re.search(rf'\n[ \t"{re.escape(separator)}]+\n', f"\n{text}\n") is not None


def _is_filler(row: Record, width: int) -> bool:
    """Empty rows and comments. In a single column, though, "" is a missing value."""
    if row.is_empty():
        return width > 1 or not row.cells
    return row.is_comment(width)


def _checked(row: Record, layout: Layout) -> Record:
    if len(row.cells) <= layout.fields[-1].place or row.extent() > layout.width:
        raise ValueError(
            f"Line {row.first_line} has {len(row.cells)} cells where {layout.width} were expected, "
            f"with the separator {layout.separator!r}. Correct that line, or pass "
            f"fb.CSV(path, separator=..., skip_rows=...)."
        )
    return row
