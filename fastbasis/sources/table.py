"""A table is a set of columns that can be read many times. Those in memory are here."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastbasis.sources.chunk import Kind, Labels, Request, Schema, lengthened, rows_per_chunk
from fastbasis.sources.labels import as_labels, decoded
from fastbasis.sources.values import (
    BadValueError,
    as_floats,
    is_plain,
    kind_of_array,
    kind_of_dtype,
    zone_of,
)

_SHORTEST_VIEW = 1024  # record batches that average fewer rows are cheaper joined than viewed


class Batch(NamedTuple):
    """Consecutive rows of a table, at least one. Named columns come one to a block."""

    n_rows: int
    numbers: tuple[np.ndarray, ...]
    labels: tuple[Labels, ...]
    part: str | None = None
    part_start: int = 0

    def cut(self, start: int, stop: int) -> Batch:
        if stop - start == self.n_rows:
            return self
        rows = slice(start, stop)
        numbers = tuple(block[rows] for block in self.numbers)
        labels = tuple(column.take(rows) for column in self.labels)
        return Batch(stop - start, numbers, labels, self.part, self.part_start)

    def by_column(self) -> Batch:
        """The same batch with a block for each column."""
        return self._replace(numbers=tuple(c[:, None] for block in self.numbers for c in block.T))


class Table(ABC):
    """Columns of equal length, in memory or in files."""

    schema: Schema
    n_rows: int | None  # None if counting them would take a pass
    flat = False  # True for one column that was given as 1-D
    index_names: Collection[str] = ()  # the columns that hold a saved pandas index
    row_labels: Any = None  # the index of pandas data

    @abstractmethod
    def read(self, request: Request) -> Iterator[Batch]:
        """The requested columns, from the first row to the last."""


class Column(NamedTuple):
    """One column in memory. `fetch(start, stop)` gives an array of any type, or labels."""

    fetch: Callable[[int, int], np.ndarray | Labels]
    plain: bool = False  # True if a fetch that crosses no break gives a view of floats
    breaks: Sequence[int] = ()  # the rows at which a new buffer starts


def array_column(array: np.ndarray) -> Column:
    return Column(lambda start, stop: array[start:stop], is_plain(array))


def named_schema(
    names: Iterable[str], kinds: Iterable[Kind], zones: Iterable[str], title: str
) -> Schema:
    names = tuple(names)
    if len(set(names)) < len(names):
        repeated = Counter(names).most_common(1)[0][0]
        raise ValueError(f"{title} has more than one column named {repeated!r}. Rename them.")
    return Schema(names, tuple(kinds), zones=tuple(zones))


def check_row_order(tables: Mapping[str, Table]) -> Any:
    """Refuses pandas data whose indexes show that one was sorted or shuffled without the other.

    Returns the first index, or None if no table has one.
    """
    labelled = [(title, t.row_labels) for title, t in tables.items() if t.row_labels is not None]
    for (title, index), (other_title, other) in pairwise(labelled):
        differ = index.nlevels == other.nlevels and not index.equals(other)
        if differ and index.isin(other).all() and other.isin(index).all():
            raise rows_out_of_step(title, other_title)
    return labelled[0][1] if labelled else None


def rows_out_of_step(title: str, other_title: str) -> ValueError:
    return ValueError(
        f"The indexes of {title} and {other_title} hold the same labels in another order, but rows "
        f"are paired by position. Take both from one frame, or call .sort_index() on both. If the "
        f"positions are right as they are, pass the .values of {other_title}."
    )


def check_request(schema: Schema, request: Request, title: str) -> None:
    """Refuse columns whose kind cannot be read as asked."""
    kinds = schema.kinds
    if "label" not in kinds and "other" not in kinds:
        return
    for position in request.numbers + request.labels:
        if kinds[position] == "other":
            raise TypeError(
                f"In {title}, {schema.describe(position)} holds complex, nested or other values "
                f"that are not real numbers, dates, durations or text. Convert it, flatten it "
                f"with .ravel() if it is a mesh, or leave it out."
            )
    for position in request.numbers:
        if kinds[position] == "label":
            raise ValueError(
                f"In {title}, {schema.describe(position)} holds text where numbers are needed. "
                f"Convert it to numbers or dates or, if it is an input, use Categorical for it "
                f"or choose other columns with .on(...)."
            )


class ColumnTable(Table):
    """Columns in memory, each of its own type. `column(position)` opens one on request."""

    def __init__(
        self,
        schema: Schema,
        n_rows: int,
        column: Callable[[int], Column],
        title: str,
        flat: bool = False,
    ) -> None:
        self.schema = schema
        self.n_rows = n_rows
        self.flat = flat
        self.column = column
        self._title = title

    def read(self, request: Request) -> Iterator[Batch]:
        if not self.n_rows:
            return
        check_request(self.schema, request, self._title)
        columns = {p: self.column(p) for p in request.numbers + request.labels}
        viewed = not request.labels and all(column.plain for column in columns.values())
        edges = sorted({0, self.n_rows}.union(*(column.breaks for column in columns.values())))
        if len(edges) > 2 and self.n_rows < _SHORTEST_VIEW * (len(edges) - 1):
            viewed, edges = False, [0, self.n_rows]
        step = self.n_rows if viewed else rows_per_chunk(len(request.numbers + request.labels))
        usual = step
        for stop, last in pairwise(edges):
            while stop < last:
                start, stop = stop, min(stop + step, last)
                raw = {p: column.fetch(start, stop) for p, column in columns.items()}
                numbers = tuple(self._numbers(raw[p], p, start)[:, None] for p in request.numbers)
                labels = tuple(_labels(raw[p]) for p in request.labels)
                step = lengthened(usual, max((len(own.values) for own in labels), default=0))
                yield Batch(stop - start, numbers, labels)

    def _numbers(self, raw: np.ndarray | Labels, position: int, start: int) -> np.ndarray:
        try:
            if not isinstance(raw, Labels):
                return as_floats(raw)
            if raw.values.dtype == object:
                return as_floats(np.append(raw.values, np.array([None]))[raw.codes])
            return decoded(raw)
        except BadValueError as error:
            raise ValueError(
                f"In {self._title}, row {start + error.offset}, {self.schema.describe(position)}: "
                f"{error}. Correct it, or replace it with None to mark it as missing."
            ) from None


def _labels(raw: np.ndarray | Labels) -> Labels:
    return raw if isinstance(raw, Labels) else as_labels(raw)


class Matrix(Table):
    """A 2-D array of one type, whose adjacent columns are read as one block."""

    def __init__(self, array: np.ndarray, title: str, flat: bool) -> None:
        self.schema = Schema(None, (kind_of_dtype(array.dtype),) * array.shape[1])
        self.n_rows = len(array)
        self.flat = flat
        self._array = array
        self._title = title

    def read(self, request: Request) -> Iterator[Batch]:
        array = self._array
        if not len(array):
            return
        runs = runs_of(request.numbers)
        if is_plain(array) and not request.labels:
            yield Batch(len(array), tuple([array[:, run] for run in runs]), ())
            return
        check_request(self.schema, request, self._title)
        step = rows_per_chunk(len(request.numbers + request.labels))
        for start in range(0, len(array), step):
            rows = array[start : start + step]
            numbers = tuple(as_floats(rows[:, run]) for run in runs)
            yield Batch(len(rows), numbers, tuple(as_labels(rows[:, p]) for p in request.labels))


def runs_of(positions: tuple[int, ...]) -> list[slice]:
    """Column positions as slices, with neighbours joined."""
    if not positions:
        return []
    runs, start, stop = [], positions[0], positions[0]
    for position in positions:
        if position != stop:
            runs.append(slice(start, stop))
            start = position
        stop = position + 1
    runs.append(slice(start, stop))
    return runs


def array_schema(names: tuple[str, ...] | None, columns: Sequence[np.ndarray]) -> Schema:
    kinds = tuple(kind_of_array(column) if column.ndim == 1 else "other" for column in columns)
    return Schema(names, kinds, zones=tuple(map(zone_of, columns)))


def array_table(array: np.ndarray, title: str) -> Matrix | ColumnTable:
    """A NumPy array as a table: 1-D is one column, and the fields of records are columns."""
    if array.ndim == 0:
        array = array.reshape(1)
    fields = array.dtype.names
    if array.ndim > (1 if fields else 2):
        raise ValueError(
            f"{title} has shape {array.shape}, but must be 1-D, or 2-D with a row for each "
            f"observation. Reshape it."
        )
    flat = array.ndim == 1 and not fields
    if flat:
        array = array[:, None]
    if not fields and array.dtype.kind != "O":
        return Matrix(array, title, flat)
    columns = [array[name] for name in fields] if fields else list(array.T)
    schema = array_schema(fields, columns)
    return ColumnTable(schema, len(array), lambda p: array_column(columns[p]), title, flat)
