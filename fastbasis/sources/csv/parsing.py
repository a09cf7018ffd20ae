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
from fastbasis.sources.csv.options import CSV
from fastbasis.sources.csv.sniffing import Field, Layout, Record
from fastbasis.sources.csv.spellings import ISO, MISSING, TRUTH, parse_date
from fastbasis.sources.labels import as_labels, from_dictionary
from fastbasis.sources.table import Batch
from fastbasis.sources.values import BadValueError, as_floats

_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"[ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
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
                either, other = (form.rstrip("*") for form in field.date_formats)
                raise ValueError(
                    f"The first dates in column {field.name!r} do not show whether the day or the "
                    f"month comes first. Pass fb.CSV(path, date_format={either!r}) or {other!r}."
                )
        self._types = {
            str(field.place): self._arrow_type(field) for field in self._numbers + self._labels
        } or {"0": pa.string()}

    def _arrow_type(self, field: Field) -> Any:
        """What Arrow can parse the column as, on its own threads. Text is converted afterwards."""
        if field.kind == "number" and field not in self._labels and not self._options.thousands:
            return pa.float64()
        if field.date_formats == [ISO]:
            for pattern, dtype in _TIMESTAMPS.items():
                if all(map(re.compile(pattern).fullmatch, field.sample)):
                    return dtype
        return pa.string()

    def parse_block(self, block: bytes, n_lines: int) -> Batch:
        """Quickly, if each line is a row."""
        layout = self._layout
        table = csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(column_names=[str(n) for n in range(layout.width)], block_size=1 << 19),
            csv.ParseOptions(delimiter=layout.separator),
            csv.ConvertOptions(
                column_types=self._types,
                include_columns=list(self._types),
                null_values=[*MISSING, *self._options.missing_values],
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
                    f"pass fb.CSV(path, separator=..., skip_rows=...)."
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
                f"missing_values= and skip_rows=."
            ) from None
        return Batch(n_rows, tuple(blocks), tuple(codes))


def _quote_spans_lines(block: bytes, n_lines: int, n_rows: int) -> bool:
    """Whether it may. Arrow lets a quote that is never closed swallow the rows after it."""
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
        return _floats(cells, cells.type)
    missing = MISSING + tuple(options.missing_values)
    if field.kind == "time":
        return _dates(cells, field.date_formats[0], missing)
    cells = _without(cells, missing)
    plain = cells
    if options.thousands:
        mark = re.escape(options.thousands)
        grouped = pc.match_substring_regex(plain, rf"^[+-]?\d{{1,3}}({mark}\d{{3}})+([.,]\d*)?$")
        plain = pc.if_else(grouped, pc.replace_substring(plain, options.thousands, ""), plain)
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
    """Labels stay text, so 007 is not 7. Among words, NA is a label like any other."""
    if field.kind == "time":
        return as_labels(_numbers(cells, field, ".", options))
    missing = {*(("",) if field.kind == "label" else MISSING), *options.missing_values}
    codes, texts = _encoded(cells)
    # An accent is one character or two, depending on the program that saved the file.
    values = [None if text in missing else unicodedata.normalize("NFC", text) for text in texts]
    return from_dictionary(codes, np.array(values, object))


def _encoded(cells: Any) -> tuple[np.ndarray, list[str]]:
    encoded = from_arrow.convert(cells)
    assert isinstance(encoded, Labels)
    return encoded.codes, [text.strip() for text in encoded.values]


def _without(cells: Any, missing: tuple[str, ...]) -> Any:
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(missing)), None, cells)


def _floats(cells: Any, dtype: Any = _FLOAT) -> np.ndarray:
    values = from_arrow.convert(cells if cells.type == dtype else cells.cast(dtype))
    assert isinstance(values, np.ndarray)
    return as_floats(values)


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


def _dates(cells: Any, form: str, missing: tuple[str, ...]) -> np.ndarray:
    if form == ISO:
        dates = _without(cells, missing)
        for dtype in [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]:
            with suppress(pa.ArrowInvalid):
                dates[:16].cast(dtype)  # a cast that fails is slow, so try a few cells first
                return _floats(dates, dtype)
    codes, texts = _encoded(cells)
    seconds = np.empty(len(texts))
    for code, text in enumerate(texts):
        try:
            seconds[code] = np.nan if text in missing else parse_date(text, form)
        except ValueError:
            offset = int(np.argmax(codes == code))
            raise BadValueError(offset, text, f"dates written as {form.rstrip('*')}") from None
    return seconds[codes]
