"""pandas frames, series, indexes and arrays. The index is never an input."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from fastbasis.sources.chunk import Kind, Labels, Schema
from fastbasis.sources.labels import as_labels, from_dictionary
from fastbasis.sources.table import Column, ColumnTable, array_column, named_schema
from fastbasis.sources.values import kind_of_array, kind_of_dtype, zone_of

_SMALL = 1 << 15


def open_table(data: Any, title: str) -> ColumnTable:
    row_labels = data.index if isinstance(data, pd.DataFrame | pd.Series) else None
    flat = not isinstance(data, pd.DataFrame)
    if flat:
        data = data if isinstance(data, pd.Series) else pd.Series(data, copy=False)
        names, dtypes = [data.name], [data.dtype]
    else:
        names, dtypes = data.columns.tolist(), data.dtypes.tolist()

    def series(position: int) -> Any:
        return data if flat else data.iloc[:, position]

    # Making a Series is slow, so a column is looked at only if its dtype leaves a doubt.
    kinds = tuple(
        kind_of_dtype(dtype)
        if isinstance(dtype, np.dtype) and dtype.kind != "O"
        else _kind(series(p))
        for p, dtype in enumerate(dtypes)
    )
    zones = tuple(_zone(series(p)) if kind == "time" else "" for p, kind in enumerate(kinds))
    if all(name is None or isinstance(name, int | np.integer) for name in names):
        schema = Schema(None, kinds, zones=zones)
    else:
        schema = named_schema(map(str, names), kinds, zones, title)
    if not flat and data.size <= _SMALL and all(dtype == np.float64 for dtype in dtypes):
        values = data.to_numpy()  # This may copy, but is cheaper than a Series for each column.
        table = ColumnTable(schema, len(data), lambda p: array_column(values[:, p]), title)
    else:
        table = ColumnTable(schema, len(data), lambda p: _column(series(p)), title, flat)
    table.row_labels = row_labels
    return table


def _zone(series: Any) -> str:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _zone(dtype.categories)
    return str(getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None) or zone_of(series))


def _kind(series: Any) -> Kind:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return kind_of_array(series.to_numpy())
    if isinstance(dtype, pd.CategoricalDtype):
        kind = _kind(dtype.categories)
        return "label" if kind == "other" else kind  # such as the intervals of pandas.cut
    if isinstance(dtype, pd.ArrowDtype):
        from fastbasis.sources import from_arrow

        return from_arrow.kind_of(dtype.pyarrow_dtype)
    if isinstance(dtype, pd.StringDtype):
        return "label"
    return "time" if isinstance(dtype, pd.PeriodDtype) else kind_of_dtype(dtype)


def _column(series: Any) -> Column:
    dtype, array = series.dtype, series.array
    if isinstance(dtype, pd.ArrowDtype) or getattr(dtype, "storage", None) == "pyarrow":
        from fastbasis.sources import from_arrow

        return from_arrow.column_of(array.__arrow_array__())
    if isinstance(dtype, pd.CategoricalDtype):
        values, ordered = _to_numpy(dtype.categories.array), bool(dtype.ordered)
        return Column(lambda start, stop: from_dictionary(array.codes[start:stop], values, ordered))
    if dtype.kind == "O" and _kind(series) != "number" and not isinstance(dtype, pd.PeriodDtype):
        return Column(lambda start, stop: _factorized(np.asarray(array[start:stop])))
    if isinstance(dtype, np.dtype):
        return array_column(series.to_numpy())
    return Column(lambda start, stop: _to_numpy(array[start:stop]))


def _factorized(objects: np.ndarray) -> Labels:
    try:
        return from_dictionary(*pd.factorize(objects))
    except TypeError:  # something cannot be hashed, and as_labels says so
        return as_labels(objects)


def _to_numpy(array: Any) -> np.ndarray:
    if isinstance(array.dtype, pd.PeriodDtype):
        array = array.to_timestamp()
    if isinstance(array.dtype, pd.DatetimeTZDtype):
        array = array.tz_convert(None)
    if isinstance(array, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        return np.ma.array(array.to_numpy(array.dtype.numpy_dtype, na_value=0), mask=array.isna())
    return np.asarray(array)
