"""Arrow tables, record batches and arrays."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from fastbasis.sources.chunk import Kind, Labels, Schema
from fastbasis.sources.labels import from_dictionary
from fastbasis.sources.table import Column, ColumnTable, named_schema

_TEXT = ("string", "large_string", "string_view", "binary", "large_binary", "binary_view")


def open_table(data: Any, title: str) -> ColumnTable:
    if isinstance(data, pa.Array | pa.ChunkedArray):
        schema = Schema(None, (kind_of(data.type),))
        return ColumnTable(schema, len(data), lambda _: column_of(data), title, flat=True)
    schema = schema_of(data.schema, title)
    return ColumnTable(schema, data.num_rows, lambda p: column_of(data.column(p)), title)


def schema_of(fields: Any, title: str) -> Schema:
    return named_schema([f.name for f in fields], [kind_of(f.type) for f in fields], title)


def kind_of(dtype: Any) -> Kind:
    if types.is_floating(dtype) or types.is_integer(dtype) or types.is_decimal(dtype):
        return "number"
    if types.is_boolean(dtype) or types.is_null(dtype):
        return "number"
    if types.is_dictionary(dtype):
        return kind_of(dtype.value_type)
    if types.is_timestamp(dtype) or types.is_date(dtype):
        return "time"
    if types.is_duration(dtype) or types.is_time(dtype):
        return "duration"
    return "label" if str(dtype) in _TEXT else "other"


def column_of(array: Any) -> Column:
    pieces = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    plain = array.type in (pa.float64(), pa.float32()) and not array.null_count
    breaks = list(accumulate(map(len, pieces)))
    return Column(lambda start, stop: convert(array.slice(start, stop - start)), plain, breaks)


def convert(array: Any) -> np.ndarray | Labels:
    """An Arrow array as a NumPy one, or as labels if it is text or a dictionary."""
    if isinstance(array, pa.ChunkedArray):
        pieces = [piece for piece in array.chunks if len(piece)]
        array = pieces[0] if len(pieces) == 1 else array.combine_chunks()
    if str(array.type) in _TEXT:
        array = array.dictionary_encode()
    if not types.is_dictionary(array.type):
        return _to_numpy(array)
    codes = _elements(array.indices).astype(np.int64)
    if array.indices.null_count:
        codes[_nulls(array.indices)] = -1
    return from_dictionary(codes, _to_numpy(array.dictionary))


# Arrow's own to_numpy imports pandas, which takes longer than most fits. So these read buffers.


def _to_numpy(array: Any) -> np.ndarray:
    """Nulls are masked, because large integer labels would not survive as floats."""
    dtype = array.type
    if types.is_null(dtype) or not len(array):
        return np.full(len(array), np.nan)
    if str(dtype) in _TEXT:
        return np.array(array.to_pylist(), dtype=object)
    if types.is_decimal(dtype):  # through text, which rounds correctly where a direct cast may not
        array = array.cast(pa.string()).cast(pa.float64())
    elif types.is_time(dtype):
        array = array.cast(pa.time64("ns")).view(pa.duration("ns"))
    elif types.is_date(dtype):
        array = array.cast(pa.timestamp("ms"))
    elements = _elements(array)
    return np.ma.array(elements, mask=_nulls(array)) if array.null_count else elements


def _elements(array: Any) -> np.ndarray:
    dtype = array.type
    if types.is_boolean(dtype):
        return _bits(array, 1)
    if types.is_temporal(dtype):
        code = f"{'M' if types.is_timestamp(dtype) else 'm'}8[{dtype.unit}]"
    else:
        letter = "f" if types.is_floating(dtype) else "i" if types.is_signed_integer(dtype) else "u"
        code = f"{letter}{dtype.bit_width // 8}"
    return np.frombuffer(array.buffers()[1], code, len(array), array.offset * dtype.bit_width // 8)


def _nulls(array: Any) -> np.ndarray:
    return ~_bits(array, 0)


def _bits(array: Any, buffer: int) -> np.ndarray:
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, offset=first)
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(bool)
