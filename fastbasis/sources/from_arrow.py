"""Arrow tables, record batches and arrays."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from .chunk import Kind, Labels, Schema
from .labels import from_dictionary
from .table import Column, ColumnTable, named_schema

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
    codes = array.indices.cast(pa.int64())
    codes = codes.fill_null(-1) if codes.null_count else codes
    return from_dictionary(codes.to_numpy(), _to_numpy(array.dictionary))


def _to_numpy(array: Any) -> np.ndarray:
    dtype = array.type
    if types.is_null(dtype):
        return np.full(len(array), np.nan)
    if types.is_decimal(
        dtype
    ):  # through text, which rounds correctly where the direct cast may not
        array = array.cast(pa.string()).cast(pa.float64())
    elif types.is_time(dtype):
        array = array.cast(pa.time64("ns")).view(pa.duration("ns"))
    elif array.null_count and (types.is_integer(dtype) or types.is_boolean(dtype)):
        # Masked, because large integer labels would not survive as floats.
        filled = array.fill_null(False if types.is_boolean(dtype) else 0)
        return np.ma.array(_to_numpy(filled), mask=_to_numpy(array.is_null()))
    return array.to_numpy(zero_copy_only=False)
