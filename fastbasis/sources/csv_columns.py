"""Columns of text cells as floats or labels. A cell that does not fit is an error."""

from __future__ import annotations

import re
import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastbasis.sources import from_arrow
from fastbasis.sources.chunk import Labels
from fastbasis.sources.csv_cells import ISO, MISSING, TRUTH, parse_date
from fastbasis.sources.csv_layout import Field
from fastbasis.sources.labels import as_labels, from_dictionary
from fastbasis.sources.paths import CSV
from fastbasis.sources.values import BadValueError, as_floats

_FLOAT = pa.float64()
_TIMESTAMPS = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]


def numbers(cells: Any, field: Field, decimal: str, options: CSV) -> np.ndarray:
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


def labels(cells: Any, field: Field, options: CSV) -> Labels:
    """Labels stay text, so 007 is not 7. Among words, NA is a label like any other."""
    if field.kind == "time":
        return as_labels(numbers(cells, field, ".", options))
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
        for dtype in _TIMESTAMPS:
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
