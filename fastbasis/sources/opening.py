"""Opens the arguments of a fit or a prediction as a source."""

from __future__ import annotations

import functools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from fastbasis.checks import require
from fastbasis.sources.arrays import Arrays
from fastbasis.sources.chunk import Request
from fastbasis.sources.csv.options import CSV
from fastbasis.sources.from_dask import Partitioned, is_dask
from fastbasis.sources.in_memory import open_in_memory
from fastbasis.sources.paths import format_of, names_files
from fastbasis.sources.source import Role, Source, Stream, TableSource, role_beside, role_in
from fastbasis.sources.table import Table

Roles = dict[str, Any]
"""The targets, weights, offsets and groups as they were given, by their titles in messages."""


class IfPresent(str):
    """The name of a column that X need not have."""


def open_source(
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    groups: Any = None,
    groups_title: str = "folds",
    targets: bool = True,
    keep: Collection[str] = (),
) -> Source:
    """Opens an array, a table, files, Dask data or an iterable of chunks.

    `y`, `sample_weight`, `offset` and `groups` (labels, which messages call `groups_title`) are
    data of their own, or name columns of `X`. With `targets=False` there is no `y`. A column of
    weights, offsets or groups is not among the inputs, unless `keep` names it.
    """
    if isinstance(X, Source):
        return X
    y = y if targets else None
    is_plain = offset is None and groups is None and (y is not None or not targets)
    if is_plain and Arrays.accepts(X, y, sample_weight):
        return Arrays(X, y, sample_weight)
    roles = {"y": y, "sample_weight": sample_weight, "offset": offset}
    return _open(X, roles | {groups_title: groups}, targets, keep)


def _open(X: Any, roles: Roles, targets: bool, keep: Collection[str]) -> Source:
    if isinstance(X, Source):
        return X
    if not is_dask(X) and _is_stream(X):
        return Stream(_pieces(X, roles, targets, keep))
    if targets and roles["y"] is None:
        raise ValueError(
            "y is missing. Pass the targets or the name of their column, or give an iterable of "
            "(X, y) chunks as X."
        )
    if any(map(is_dask, (X, *roles.values()))):
        return _open_partitioned(X, roles, targets, keep)
    table = _open_table(X, "X")
    opened = [None if v is None else _open_role(X, table, v, title) for title, v in roles.items()]
    return TableSource(table, opened, keep)


def _open_partitioned(X: Any, roles: Roles, targets: bool, keep: Collection[str]) -> Source:
    data = {
        title: value
        for title, value in roles.items()
        if not (np.isscalar(value) or _is_name_or_none(value, title))
    }
    shared: Roles = roles | dict.fromkeys(data)
    names = [name for value in shared.values() for name in np.ravel(value) if isinstance(name, str)]
    open_piece = functools.partial(_open_partition, shared, targets, keep)
    return Partitioned({"X": X} | data, open_piece, names, roles["sample_weight"] is not None)


def _open_partition(shared: Roles, targets: bool, keep: Collection[str], data: Roles) -> Source:
    roles = {title: data.get(title, value) for title, value in shared.items()}
    return _open(data["X"], roles, targets, keep)


def _is_name_or_none(value: Any, title: str) -> bool:
    return value is None or isinstance(value, str) or (title == "y" and _are_names(value))


def _open_role(X: Any, table: Table, value: Any, title: str) -> Role | None:
    if isinstance(value, IfPresent) and value not in (table.schema.names or ()):
        return None
    if isinstance(value, str) and (not format_of(value) or value in (table.schema.names or ())):
        return role_in(table, value, title)
    takes_names = table.schema.names or names_files(X)
    if title == "y" and takes_names and _are_names(value) and not names_files(value):
        return role_in(table, tuple(value), title)
    if title in ("sample_weight", "offset") and isinstance(value, int | float | np.number):
        n_rows = table.n_rows
        if n_rows is None:
            n_rows = sum(batch.n_rows for batch in table.read(Request((), ())))
        value = np.broadcast_to(float(value), n_rows)
    role = role_beside(_open_table(value, title), title)
    if len(role.positions) != 1 and (title != "y" or not role.positions):
        raise ValueError(f"{title} has {len(role.positions)} columns. Give one value for each row.")
    return role


def _are_names(value: Any) -> bool:
    listed = isinstance(value, list | tuple) or type(value).__name__ == "Index"
    if not listed or is_dask(value):
        return False
    return len(value) > 0 and all(isinstance(item, str) for item in value)


def _open_table(data: Any, title: str) -> Table:
    if names_files(data):
        from fastbasis.sources.files import Files

        return Files(data)
    return open_in_memory(data, title)


def _is_stream(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and (_is_pair(X[0]) or _is_frame(X[0]))
    if isinstance(X, Iterator):
        return True
    if isinstance(X, str | bytes | Mapping | range | set) or hasattr(X, "__array__"):
        return False
    return hasattr(X, "__arrow_c_stream__") or (isinstance(X, Iterable) and not hasattr(X, "shape"))


def _is_pair(item: Any) -> bool:
    """True if the item is an (X, y) or (X, y, weight) chunk, and not a row of values."""
    if not (isinstance(item, list | tuple) and len(item) in (2, 3)):
        return False
    X = item[0]
    if isinstance(X, str):
        return format_of(X) is not None
    sized = isinstance(X, list | tuple | range | os.PathLike | CSV)
    return sized or _is_frame(X) or bool(getattr(X, "shape", ())) or hasattr(X, "null_count")


def _is_frame(item: Any) -> bool:
    return isinstance(item, Mapping) or hasattr(type(item), "columns")


def _pieces(chunks: Any, roles: Roles, targets: bool, keep: Collection[str]) -> Iterator[Source]:
    y, weight = roles["y"], roles["sample_weight"]
    for title, value in roles.items():
        if not _is_name_or_none(value, title):
            raise TypeError(
                f"X is an iterable of chunks, so {title} can only name a column of theirs. "
                f"Otherwise give (X, y) or (X, y, weight) chunks, or whole arrays."
            )
    if hasattr(chunks, "__arrow_c_stream__"):
        chunks = require("pyarrow", "files").RecordBatchReader.from_stream(chunks)
    for number, item in enumerate(chunks):
        # Where no y is needed, only a tuple is a pair: a list may be a few rows of X.
        paired = _is_pair(item) and (isinstance(item, tuple) or (targets and y is None))
        X, own_y, own_weight = (*item, None)[:3] if paired else (item, y, None)
        if targets and own_y is None:
            raise ValueError(
                f"y is missing, and chunk {number} is not (X, y) or (X, y, weight) with an array "
                f"or a table as X. Give such chunks, or name the targets' column as y."
            )
        if own_weight is not None and weight is not None:
            raise ValueError(f"Chunk {number} has weights of its own. Leave out sample_weight.")
        own_weight = weight if own_weight is None else own_weight
        own = {"y": own_y if targets else None, "sample_weight": own_weight}
        try:
            piece = _open(X, roles | own, targets, keep)
        except (ValueError, TypeError) as error:
            error.add_note(f"This was in chunk {number}, counting from 0.")
            raise
        yield piece
