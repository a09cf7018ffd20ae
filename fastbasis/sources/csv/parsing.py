"""Lines of a delimited text file as a batch of the requested columns."""

from __future__ import annotations

import re
import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fastbasis.sources import from_arrow
from fastbasis.sources.chunk import Labels, Request
from fastbasis.sources.csv.dates import ISO, read_dates, read_durations
from fastbasis.sources.csv.options import CSV
from fastbasis.sources.csv.records import Record
from fastbasis.sources.csv.sniffing import Field, Layout
from fastbasis.sources.csv.spellings import TRUTH, missing_texts, spelled_numbers
from fastbasis.sources.labels import as_labels, from_dictionary
from fastbasis.sources.table import Batch
from fastbasis.sources.values import BadValueError, as_floats

_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"[ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_YEAR_2040 = 2_208_988_800
_TIMESTAMPS = {
    rf"{_DAY}({_CLOCK})?": pa.timestamp("us"),
    rf"{_DAY}{_CLOCK}(Z|[+-]\d\d(:?\d\d)?)": pa.timestamp("us", "UTC"),
}


class IrregularError(Exception):
    """Arrow took the block, but may have taken it wrongly."""


def count_lines(block: bytes) -> int:
    codes, step = np.frombuffer(block, np.uint8), 1 << 18  # So that the mask stays in cache.
    parts = (codes[start : start + step] for start in range(0, len(codes), step))
    breaks = sum(np.count_nonzero(part == ord("\n")) for part in parts)
    return int(breaks) + (not block.endswith(b"\n"))


class BlockParser:
    def __init__(self, layout: Layout, options: CSV, request: Request) -> None:
        self._layout, self._options = layout, options
        self._numbers, self._labels = ([layout.fields[p] for p in part] for part in request)
        for field in self._numbers + self._labels:
            if len(field.date_formats) > 1:
                either, other = field.date_formats[:2]
                raise ValueError(
                    f"The first dates in column {field.name!r} do not show the order of day, month "
                    f"and year. Pass fb.CSV(path, date_format={either!r}) or {other!r}."
                )
        self._types = {
            str(field.place): self._arrow_type(field) for field in self._numbers + self._labels
        } or {"0": pa.string()}

    def _arrow_type(self, field: Field) -> Any:
        """What Arrow can parse the column as, on its own threads. Text is converted afterwards."""
        if field.kind == "number" and field not in self._labels and not field.thousands:
            return pa.float64()
        if field.date_formats == [ISO]:
            for pattern, dtype in _TIMESTAMPS.items():
                if all(map(re.compile(pattern).fullmatch, field.sample)):
                    return dtype
        return pa.string()

    def parse_block(self, block: bytes, n_lines: int) -> Batch:
        """Parses a block quickly with Arrow, which works if each line is a row."""
        layout = self._layout
        if layout.separator == " " and b'"' not in block:
            block = _single_spaced(block)
        table = csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(column_names=[str(n) for n in range(layout.width)], block_size=1 << 19),
            csv.ParseOptions(delimiter=layout.separator),
            csv.ConvertOptions(
                column_types=self._types,
                include_columns=list(self._types),
                null_values=list(missing_texts(self._options)),
                decimal_point=layout.decimal,
            ),
        )
        if not table.num_rows or _quote_spans_lines(block, n_lines, table.num_rows):
            raise IrregularError
        if _all_have_gaps(table.columns) and _has_empty_row(block, layout.separator):
            raise IrregularError
        batch = self._batch(table.num_rows, {int(name): table[name] for name in self._types})
        if any(str(value)[0] == '"' for column in batch.labels for value in column.values):
            raise IrregularError  # Arrow keeps quotes that follow a space
        return batch

    def parse_rows(self, rows: list[Record]) -> Batch:
        layout = self._layout
        for row in rows:
            if len(row.cells) <= layout.fields[-1].place or any(row.cells[layout.width :]):
                raise ValueError(
                    f"Line {row.first_line} has {len(row.cells)} cells where {layout.width} were "
                    f"expected, with the separator {layout.separator!r}. Correct that line, or "
                    f"pass fb.CSV(path, separator=..., skip_rows=..., skip_footer=...)."
                )
        columns = {n: pa.array([row.cells[n] for row in rows]) for n in map(int, self._types)}
        return self._batch(len(rows), columns, rows)

    def _batch(
        self, n_rows: int, columns: dict[int, Any], rows: list[Record] | None = None
    ) -> Batch:
        blocks, codes, decimal = [], [], self._layout.decimal
        try:
            for field in self._numbers:
                cells = columns[field.place]
                blocks.append(_numbers(cells, field, decimal, self._options)[:, None])
            for field in self._labels:
                codes.append(_labels(columns[field.place], field, self._options))
        except BadValueError as error:
            if rows is None:
                raise
            remedy = (
                "The column holds text: use Categorical for it, choose other columns with "
                ".on(...), or say how it is written"
                if field.kind == "label"
                else "Correct it, or say how it is written"
            )
            raise ValueError(
                f"In line {rows[error.offset].first_line}, column {field.name!r}, {error}. "
                f"{remedy}: fb.CSV(path, ...) takes decimal=, thousands=, date_format=, "
                f"missing_values=, units=, skip_rows= and skip_footer=."
            ) from None
        return Batch(n_rows, tuple(blocks), tuple(codes))


def _single_spaced(block: bytes) -> bytes:
    """Leaves one space between aligned cells, and none at the ends of lines."""
    if b"\t" in block or b"  " in block[:4096] or block[:1] == b" ":
        return b"\n".join([b" ".join(line.split()) for line in block.splitlines()]) + b"\n"
    return block


def _quote_spans_lines(block: bytes, n_lines: int, n_rows: int) -> bool:
    """Whether a quote may span lines. Arrow lets one that is never closed swallow later rows."""
    if n_rows != n_lines:
        return b'"' in block
    return block.count(b'"', block.rfind(b"\n", 0, -1) + 1) % 2 == 1


def _all_have_gaps(columns: list[Any]) -> bool:
    return all(c.null_count for c in columns if c.type != pa.string()) and not any(
        pc.min(pc.binary_length(pc.utf8_trim_whitespace(c))).as_py()
        for c in columns
        if c.type == pa.string()
    )


def _has_empty_row(block: bytes, separator: str) -> bool:
    pattern = rf'\n[ \t"{re.escape(separator)}]+\r?\n'.encode()
    return re.search(pattern, b"\n" + block + b"\n") is not None


_FLOAT = pa.float64()


def _numbers(cells: Any, field: Field, decimal: str, options: CSV) -> np.ndarray:
    if cells.type != pa.string():
        values = _floats(cells, cells.type)
    elif field.kind in ("time", "duration"):
        values = _times(_without(cells, missing_texts(options)), field, options)
    else:
        values = _spelled(_without(cells, missing_texts(options)), decimal, field.thousands)
    if field.kind == "number" and (codes := spelled_numbers(options.missing_values)):
        return np.where(np.isin(values, list(codes)), np.nan, values)
    return values


def _spelled(cells: Any, decimal: str, thousands: str) -> np.ndarray:
    """Reads the numbers that Arrow's CSV parser could not."""
    plain = cells
    for mark in thousands.replace(decimal, ""):
        if pc.any(pc.match_substring(plain, mark)).as_py():
            pattern = rf"^[+−-]?\d{{1,3}}(\Q{mark}\E\d{{3}})+([.,]\d*)?$"
            is_grouped = pc.match_substring_regex(plain, pattern)
            plain = pc.if_else(is_grouped, pc.replace_substring(plain, mark, ""), plain)
    if decimal == ",":  # a point then means something else, and must fail
        plain = pc.replace_substring(pc.replace_substring(plain, ".", "?"), ",", ".")
    with suppress(pa.ArrowInvalid):
        return _floats(plain)
    plain = pc.replace_substring(pc.utf8_lower(plain), "\N{MINUS SIGN}", "-")
    for word, digit in TRUTH.items():
        plain = pc.if_else(pc.equal(plain, word), digit, plain)
    with suppress(pa.ArrowInvalid):
        return _floats(plain)
    offset = _first_failure(plain)
    raise BadValueError(offset, cells[offset].as_py(), f"numbers such as 1{decimal}5")


def _labels(cells: Any, field: Field, options: CSV) -> Labels:
    """Labels stay text, so 007 is not 7."""
    if field.kind == "time":
        return as_labels(_numbers(cells, field, ".", options))
    missing = missing_texts(options, among_words=field.kind == "label")
    numbers = spelled_numbers(options.missing_values)

    def label(text: str) -> str | None:
        if text in missing or (numbers and numbers & spelled_numbers([text])):
            return None
        return unicodedata.normalize("NFC", text)  # An accent may be one character or two.

    codes, texts = from_arrow.convert(cells)
    values = [label(text.strip("\0").strip()) for text in texts]
    return from_dictionary(codes, np.array(values, object))


def _without(cells: Any, missing: set[str]) -> Any:
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(missing)), None, cells)


def _floats(cells: Any, dtype: Any = _FLOAT) -> np.ndarray:
    return as_floats(from_arrow.convert(cells if cells.type == dtype else cells.cast(dtype)))


def _first_failure(cells: Any) -> int:
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            _floats(cells[low:middle])
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low


def _times(cells: Any, field: Field, options: CSV) -> np.ndarray:
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if field.kind == "duration":
        seconds, expected = read_durations(cells), "times such as 18:30 or 36:00:00"
    else:
        (form,) = field.date_formats
        for unit in ("us", "ns") if form == ISO else ():
            with suppress(pa.ArrowInvalid):
                dtype = pa.timestamp(unit, "UTC" if field.zone else None)
                cells[:16].cast(dtype)  # A cast that fails is slow, so try a few cells first.
                return _floats(cells, dtype)
        seconds = read_dates(cells, form, field.zone)
        expected = f"dates written as {form} ({'with' if field.zone else 'without'} a time zone)"
        if "%y" in form and form != options.date_format and (seconds >= _YEAR_2040).any():
            raise ValueError(
                f"In column {field.name!r}, {cells[int(np.nanargmax(seconds))].as_py()!r} does not "
                f"show its century. Save the years with four digits, or pass "
                f"fb.CSV(path, date_format={form!r}) to read them as 1969 to 2068."
            )
    unread = np.isnan(seconds) & cells.is_valid().to_numpy(zero_copy_only=False)
    if unread.any():
        offset = int(unread.argmax())
        raise BadValueError(offset, cells[offset].as_py(), expected)
    return seconds
