"""Opens an array, a dict or any library's frame as a table."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from fastbasis.sources.table import (
    ColumnTable,
    Table,
    array_column,
    array_schema,
    array_table,
    check_row_order,
    named_schema,
)
from fastbasis.sources.values import is_masked, kind_of_array

_ADAPTERS = {"pandas": ".from_pandas", "polars": ".from_polars", "pyarrow": ".from_arrow"}


def open_in_memory(data: Any, title: str) -> Table:
    if type(data) is np.ndarray:
        return array_table(data, title)
    if isinstance(data, Mapping):
        return (_dataset_table if hasattr(data, "data_vars") else _dict_table)(data, title)
    if table := _library_table(data, title):
        return table
    if hasattr(data, "columns"):  # Any other frame, such as astropy's, has named columns too.
        return _dict_table({name: data[name] for name in data.columns}, title)
    return array_table(_as_array(data, title), title)


def _library_table(data: Any, title: str) -> Table | None:
    """Opens a pandas, Polars or Arrow object, or a wrapper of one, and imports no other library."""
    libraries = [cls.__module__.partition(".")[0] for cls in type(data).__mro__]
    if "narwhals" in libraries:
        return open_in_memory(data.to_native(), title)
    if "xarray" in libraries and hasattr(data, "to_pandas") and data.ndim in (1, 2):
        # Its coordinates become the index and the columns' names.
        return open_in_memory(data.rename(None).to_pandas(), title)
    adapter = next(filter(None, map(_ADAPTERS.get, libraries)), None)
    return import_module(adapter, __package__).open_table(data, title) if adapter else None


def _as_array(data: Any, title: str) -> np.ndarray:
    """An array of the data, masked if the data is, with every integer exact."""
    if hasattr(data, "toarray"):
        raise TypeError(f"{title} is a sparse matrix. Pass {title}.toarray() instead.")
    if hasattr(data, "unmasked"):  # astropy has masked arrays of its own.
        return np.ma.array(np.asarray(data.unmasked), mask=data.mask)
    is_list = isinstance(data, list | tuple)
    try:
        are_rows = is_list and len(data) and isinstance(data[0], np.ndarray)
        array = np.ma.array(data) if are_rows and any(map(is_masked, data)) else np.asanyarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {title} differ in length. Make them equal.") from error
    if is_masked(array):
        return array
    # NumPy turns a list's numbers into text beside text, and rounds large integers beside floats.
    kind = array.dtype.kind
    if is_list and (kind in "US" or (kind == "f" and (np.abs(array) >= 2**53).any())):
        return np.array(data, dtype=object)
    if array.ndim == 0 and (data is None or kind_of_array(array.ravel()) == "other"):
        raise TypeError(f"{title} must be an array, a table or a path, not {type(data).__name__}.")
    return np.asarray(array)


def _dict_table(data: Mapping[Any, Any], title: str) -> ColumnTable:
    columns = {f"{title}[{name!r}]": value for name, value in data.items()}
    tables = [_single_column(value, own_title) for own_title, value in columns.items()]
    lengths = {name: table.n_rows or 0 for name, table in zip(data, tables, strict=True)}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns of {title} differ in length: {lengths}. Make them equal.")
    kinds, zones = [t.schema.kinds[0] for t in tables], [t.schema.zone(0) for t in tables]
    schema = named_schema(map(str, data), kinds, zones, title)
    n_rows = max(lengths.values(), default=0)
    table = ColumnTable(schema, n_rows, lambda p: tables[p].column(0), title)
    table.row_labels = check_row_order(dict(zip(columns, tables, strict=True)))
    return table


def _dataset_table(data: Any, title: str) -> ColumnTable:
    """Opens an xarray Dataset. Its coordinates are like a saved index: they are read by name."""
    variables = {name: variable for name, variable in data.items() if variable.ndim}
    dimensions = {variable.dims for variable in variables.values()}
    if len({own[0] for own in dimensions}) > 1 or min(map(len, dimensions), default=1) > 1:
        raise TypeError(
            f"{title} is a gridded xarray Dataset. Pass {title}.to_dataframe().reset_index(), "
            f"which has a row for each cell, and a column for each coordinate and variable."
        )
    along = {name: c for name, c in data.coords.items() if c.ndim == 1 and c.dims in dimensions}
    table = _dict_table(variables | along, title)
    table.index_names = list(map(str, along))
    return table


def _single_column(value: Any, title: str) -> ColumnTable:
    table = _library_table(value, title) if np.iterable(value) else None
    if isinstance(table, ColumnTable) and table.flat:
        return table
    array = np.atleast_1d(_as_array([value] if value is None else value, title))
    schema = array_schema(None, [array])
    return ColumnTable(schema, len(array), lambda _: array_column(array), title, flat=True)
