"""Columns of text cells as floats or labels. A cell that does not fit is an error."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import from_arrow
from .chunk import Labels
from .csv_cells import ISO, MISSING, TRUTH, parse_date
from .csv_layout import Field
from .labels import as_labels
from .paths import CSV
from .values import BadValueError, as_floats

_TIMESTAMPS = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]


def numbers(cells: Any, field: Field, decimal: str, options: CSV) -> np.ndarray:
    if cells.type == pa.float64():
        return cells.to_numpy(zero_copy_only=False)
    cells = _without(cells, MISSING + tuple(options.missing_values))
    if field.kind == "time":
        return _dates(cells, field.date_formats)
    plain = cells
    if options.thousands:
        mark = re.escape(options.thousands)
        grouped = pc.match_substring_regex(plain, rf"^[+-]?\d{{1,3}}({mark}\d{{3}})+([.,]\d*)?$")
        plain = pc.if_else(grouped, pc.replace_substring(plain, options.thousands, ""), plain)
    if decimal == ",":  # a point then means something else, and must fail
        plain = pc.replace_substring(pc.replace_substring(plain, ".", "?"), ",", ".")
    with suppress(pa.ArrowInvalid):
        return _floats(plain)
    plain = pc.utf8_lower(plain)
    for word, digit in TRUTH.items():
        plain = pc.if_else(pc.equal(plain, word), digit, plain)
    with suppress(pa.ArrowInvalid):
        return _floats(plain)
    offset = _first_failure(plain)
    raise BadValueError(offset, cells[offset].as_py(), f"numbers with the decimal mark {decimal!r}")


def labels(cells: Any, field: Field, options: CSV) -> Labels:
    """Labels stay text, so 007 is not 7. Among words, NA is a label like any other."""
    if field.kind == "time":
        return as_labels(numbers(cells, field, ".", options))
    missing = ("",) if field.kind == "label" else MISSING
    encoded = from_arrow.convert(_without(cells, missing + tuple(options.missing_values)))
    assert isinstance(encoded, Labels)
    return encoded


def _without(cells: Any, missing: tuple[str, ...]) -> Any:
    cells = pc.utf8_trim_whitespace(cells)
    absent = pc.is_in(cells, pa.array(missing))
    return pc.if_else(absent, None, cells) if pc.any(absent).as_py() else cells


def _floats(cells: Any) -> np.ndarray:
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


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


def _dates(cells: Any, formats: list[str]) -> np.ndarray:
    for dtype in _TIMESTAMPS if formats == [ISO] else ():
        with suppress(pa.ArrowInvalid):
            cells[:16].cast(dtype)  # a cast that fails is slow, so try a few cells first
            return as_floats(cells.cast(dtype).to_numpy(zero_copy_only=False))
    encoded = from_arrow.convert(cells)
    assert isinstance(encoded, Labels)
    seconds = np.full(len(encoded.values) + 1, np.nan)
    for code, text in enumerate(encoded.values):
        try:
            seconds[code] = parse_date(text, formats[0])
        except ValueError:
            offset = int(np.argmax(encoded.codes == code))
            raise BadValueError(
                offset, text, f"dates written as {formats[0].rstrip('*')}"
            ) from None
    return seconds[encoded.codes]
