"""Arrow tables, record batches, arrays and datasets."""

from __future__ import annotations

import json
import re
from abc import abstractmethod
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from fastbasis.checks import require
from fastbasis.sources.chunk import Kind, Labels, Request, Schema, rows_per_chunk
from fastbasis.sources.labels import from_dictionary
from fastbasis.sources.table import Batch, Column, ColumnTable, Table, check_request, named_schema

_TEXT = ("string", "large_string", "string_view", "binary", "large_binary", "binary_view")
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])


def open_table(data: Any, title: str) -> Table:
    if isinstance(data, pa.Array | pa.ChunkedArray):
        schema = Schema(None, (kind_of(data.type),), zones=(_zone(data.type),))
        return ColumnTable(schema, len(data), lambda _: column_of(data), title, flat=True)
    if hasattr(data, "get_fragments"):
        return _Dataset(data, title)
    if not isinstance(data, pa.Table | pa.RecordBatch):
        raise TypeError(
            f"{title} is a pyarrow {type(data).__name__}. Pass a Table, a Dataset, a "
            f"RecordBatchReader or the paths of the files."
        )

    def column(position: int) -> Column:
        return column_of(data.column(position), _period_of(data.schema.field(position)))

    table = ColumnTable(_schema(data.schema, title), data.num_rows, column, title)
    table.index_names = _index_names(data.schema)
    return table


class Scanned(Table):
    """Arrow data on disk, of which only the columns in use are read."""

    def __init__(self, fields: Any, n_rows: int | None, title: str) -> None:
        self.schema, self.n_rows, self.title = _schema(fields, title), n_rows, title
        self.index_names = _index_names(fields)

    @abstractmethod
    def scan(self, names: list[str], n_rows: int) -> Iterator[Any]:
        """Record batches of the named columns in that order, each of at most `n_rows`."""

    def read(self, request: Request) -> Iterator[Batch]:
        check_request(self.schema, request, self.title)
        used = list(dict.fromkeys(request.numbers + request.labels))
        among_used = Request(*(tuple(map(used.index, part)) for part in request))
        for batch in self.scan(list(map(self.schema.name, used)), rows_per_chunk(2 * len(used))):
            yield from open_table(batch, self.title).read(among_used)


class _Dataset(Scanned):
    def __init__(self, dataset: Any, title: str) -> None:
        super().__init__(dataset.schema, None, title)
        self._dataset = dataset

    def scan(self, names: list[str], n_rows: int) -> Iterator[Any]:
        return self._dataset.to_batches(
            columns=names, batch_size=n_rows, batch_readahead=1, fragment_readahead=1
        )


def _schema(fields: Any, title: str) -> Schema:
    kinds = ["time" if _period_of(field) else kind_of(field.type) for field in fields]
    return named_schema(fields.names, kinds, map(_zone, fields.types), title)


def _index_names(fields: Any) -> list[str]:
    saved = (fields.pandas_metadata or {}).get("index_columns", ())
    return [name for name in fields.names if name in saved or _UNNAMED_INDEX.fullmatch(name)]


def _zone(dtype: Any) -> str:
    return getattr(dtype.value_type if types.is_dictionary(dtype) else dtype, "tz", None) or ""


def _period_of(field: Any) -> str | None:
    """The frequency of pandas periods. Until pandas registers their type, they are integers."""
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    return getattr(field.type, "freq", None)


def kind_of(dtype: Any) -> Kind:
    if types.is_floating(dtype) or types.is_integer(dtype) or types.is_decimal(dtype):
        return "number"
    if types.is_boolean(dtype) or types.is_null(dtype):
        return "number"
    if types.is_dictionary(dtype):
        return kind_of(dtype.value_type)
    if types.is_timestamp(dtype) or types.is_date(dtype):
        return "time"
    if types.is_duration(dtype) or types.is_time(dtype) or types.is_interval(dtype):
        return "duration"
    return "label" if str(dtype) in _TEXT else "other"


def column_of(array: Any, period: str | None = None) -> Column:
    def fetch(start: int, stop: int) -> np.ndarray | Labels:
        rows = array.slice(start, stop - start)
        return _period_starts(rows, period) if period else convert(rows)

    pieces = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    plain = array.type in (pa.float64(), pa.float32()) and not array.null_count
    return Column(fetch, plain, list(accumulate(map(len, pieces))))


def _period_starts(array: Any, frequency: str) -> np.ndarray:
    ordinals = array.cast(pa.int64()).fill_null(np.iinfo(np.int64).min).to_numpy()  # This is NaT.
    periods = require("pandas", "all").PeriodIndex.from_ordinals(ordinals, freq=frequency)
    return periods.to_timestamp().to_numpy()


def convert(array: Any) -> Any:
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
    return from_dictionary(codes, _to_numpy(array.dictionary), array.type.ordered)


# Arrow's own to_numpy imports pandas, which takes longer than most fits. So these read buffers.


def _to_numpy(array: Any) -> np.ndarray:
    """Nulls are masked, because large integer labels would not survive as floats."""
    dtype = array.type
    if types.is_null(dtype) or not len(array):
        return np.full(len(array), np.nan)
    if str(dtype) in _TEXT:
        return np.array(array.to_pylist(), dtype=object)
    if types.is_decimal(dtype) and dtype.scale == 0:
        try:
            array = array.cast(pa.int64())
        except pa.ArrowInvalid:
            return np.array(array.to_pylist(), object)
    elif types.is_decimal(dtype):  # Text rounds correctly, where a direct cast may not.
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
    if types.is_interval(dtype):
        parts = np.frombuffer(array.buffers()[1], _INTERVAL, len(array), 16 * array.offset)
        return interval_lengths(array, parts["months"], parts["days"], parts["nanoseconds"] // 1000)
    if types.is_temporal(dtype):
        code = f"{'M' if types.is_timestamp(dtype) else 'm'}8[{dtype.unit}]"
    else:
        letter = "f" if types.is_floating(dtype) else "i" if types.is_signed_integer(dtype) else "u"
        code = f"{letter}{dtype.bit_width // 8}"
    return np.frombuffer(array.buffers()[1], code, len(array), array.offset * dtype.bit_width // 8)


def interval_lengths(array: Any, months: Any, days: Any, microseconds: Any) -> np.ndarray:
    """The durations of a column of SQL intervals, given the three parts of each."""
    if (months[~_nulls(array)] if array.null_count else months).any():
        raise ValueError("Months and years have no fixed length. Give the interval in days.")
    return days.astype("m8[D]") + microseconds.astype("m8[us]")


def _nulls(array: Any) -> np.ndarray:
    return ~_bits(array, 0)


def _bits(array: Any, buffer: int) -> np.ndarray:
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, offset=first)
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(bool)
