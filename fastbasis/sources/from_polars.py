"""Polars frames and series, read without pyarrow."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from fastbasis.sources.chunk import Kind, Labels, OrderedLabels, Schema
from fastbasis.sources.table import Column, ColumnTable


def open_table(data: Any, title: str) -> ColumnTable:
    if not isinstance(data, pl.DataFrame | pl.Series):
        raise TypeError(
            f"{title} is a Polars {type(data).__name__}. Call .collect() on a lazy frame, or "
            f"pass the paths of the files that it reads."
        )
    flat = isinstance(data, pl.Series)
    columns = [data] if isinstance(data, pl.Series) else data.get_columns()
    names = tuple(series.name for series in columns)
    kinds = tuple(_kind(series.dtype) for series in columns)
    zones = tuple(getattr(series.dtype, "time_zone", None) or "" for series in columns)
    schema = Schema(None if names == ("",) else names, kinds, zones=zones)
    return ColumnTable(schema, len(data), lambda p: _column(columns[p]), title, flat)


def _kind(dtype: pl.DataType) -> Kind:
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        return "number"
    if dtype in (pl.Datetime, pl.Date):
        return "time"
    if dtype in (pl.Duration, pl.Time):
        return "duration"
    return "label" if dtype in (pl.String, pl.Categorical, pl.Enum) else "other"


def _column(series: pl.Series) -> Column:
    plain = series.dtype in (pl.Float64, pl.Float32) and not series.null_count()
    breaks = list(accumulate(series.chunk_lengths()))
    return Column(lambda start, stop: _convert(series.slice(start, stop - start)), plain, breaks)


def _convert(series: pl.Series) -> np.ndarray | Labels:
    dtype = series.dtype
    if _kind(dtype) == "label":
        return _labels(series)
    if dtype == pl.Time:
        series = series.cast(pl.Duration("ns"))
    elif dtype == pl.Null or (isinstance(dtype, pl.Decimal) and dtype.scale):
        series = series.cast(pl.Float64)
    elif dtype == pl.Decimal or str(dtype).endswith("Int128"):
        narrow = series.cast(pl.Int64, strict=False)
        if narrow.null_count() == series.null_count():
            return _convert(narrow)
        return np.array(series.to_list(), object)
    elif series.null_count() and (dtype.is_integer() or dtype == pl.Boolean):
        # Masked, because large integer labels would not survive as floats.
        filled = series.fill_null(strategy="zero")
        return np.ma.array(filled.to_numpy(), mask=series.is_null().to_numpy())
    return series.to_numpy()


def _labels(series: pl.Series) -> Labels:
    encoding = OrderedLabels if series.dtype == pl.Enum else Labels
    if series.dtype == pl.String:
        series = series.cast(pl.Enum(series.unique().drop_nulls()))
    codes = series.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
    if isinstance(series.dtype, pl.Enum):
        return encoding(codes, series.dtype.categories.to_numpy())
    # Categories may be shared with other columns, so number the ones that occur here.
    present = series.unique().drop_nulls()
    physical = present.to_physical().to_numpy()
    renumbered = np.full(int(physical.max(initial=0)) + 2, -1, np.int64)
    renumbered[physical] = np.arange(len(present))
    return Labels(renumbered[codes], present.cast(pl.String).to_numpy())
