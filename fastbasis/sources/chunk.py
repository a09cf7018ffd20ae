"""A source has a schema, and gives chunks of the columns that a request asks for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

# "label" is text. "other" (complex numbers, lists) is an error once it is requested.
Kind = Literal["number", "time", "duration", "label", "other"]
Missing = Literal["raise", "drop"]

CHUNK_BYTES = 16 << 20


def rows_per_chunk(n_columns: int) -> int:
    """How many rows of 8-byte values make a chunk."""
    return max(1, CHUNK_BYTES // (8 * max(1, n_columns)))


def lengthened(n_rows: int, n_levels: int) -> int:
    """Each chunk costs some work for every level, so with very many levels chunks are longer."""
    return n_rows * min(1 + 20 * n_levels // n_rows, 10)


@dataclass(frozen=True)
class Schema:
    """The input columns of a source: all but its targets, weights, offsets and groups.

    `zones` has the time zone of each column, or "" for none. It is empty if no column has one.
    `any_case` says that people typed the names, so that their letter case may differ.
    `with_index` is set if the table has a saved pandas index, which is read only when it is asked
    for by name. It lists the same columns, and then those of the index.
    `day_counts` marks a text file's columns of numbers like 45306, 2024 or 20240115, which may
    stand for dates but are not seconds.
    """

    names: tuple[str, ...] | None
    kinds: tuple[Kind, ...]
    any_case: bool = field(default=False, compare=False)
    zones: tuple[str, ...] = ()
    with_index: Schema | None = field(default=None, compare=False, repr=False)
    day_counts: tuple[bool, ...] = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.zones and not any(self.zones):
            object.__setattr__(self, "zones", ())

    def __len__(self) -> int:
        return len(self.kinds)

    def name(self, position: int) -> str:
        return self.names[position] if self.names else f"x{position}"

    def zone(self, position: int) -> str:
        return self.zones[position] if self.zones else ""

    def select(self, positions: Sequence[int]) -> Schema:
        names = None if self.names is None else tuple(self.names[p] for p in positions)
        kinds = tuple(self.kinds[p] for p in positions)
        zones = tuple(map(self.zone, positions))
        day_counts = self.day_counts and tuple(self.day_counts[p] for p in positions)
        return Schema(names, kinds, self.any_case, zones, day_counts=day_counts)

    def describe(self, position: int) -> str:
        return f"column {position if self.names is None else repr(self.names[position])}"


class Request(NamedTuple):
    """Positions in a schema, by how they are to be read. A column may be in both."""

    numbers: tuple[int, ...]
    labels: tuple[int, ...]


class Labels(NamedTuple):
    """A column of labels: row n holds `values[codes[n]]`, or nothing where the code is -1.

    `codes` is int64. `values` holds numbers, booleans or str objects, perhaps some that no row
    uses, and differs from chunk to chunk. Integers that fit no NumPy type are int objects.
    """

    codes: np.ndarray
    values: np.ndarray

    def take(self, index: slice | np.ndarray) -> Labels:
        return self._replace(codes=self.codes[index])


class OrderedLabels(Labels):
    """The labels of an ordered categorical, whose `values` are in its order."""


class Origin(NamedTuple):
    """Where a chunk came from, for error messages."""

    schema: Schema | None = None
    request: Request = Request((), ())
    target_names: tuple[str, ...] | None = None
    weight_title: str = "sample_weight"
    offset_title: str = "offset"
    group_title: str = "folds"
    group_kind: Kind = "number"
    part: str | None = None  # a file, or a chunk of a stream
    part_start: int = 0  # the position of the part's first row in the whole source


class Chunk(NamedTuple):
    """Consecutive rows of a source, or a selection from them.

    `numbers` and `targets` are 2-D blocks that stand side by side: native, aligned float64 or
    float32 of any strides, and views of the caller's data wherever possible. Missing is NaN.
    `weights` and `offsets` are float64, with one number for each row.
    """

    n_rows: int
    numbers: tuple[np.ndarray, ...]
    labels: tuple[Labels, ...]
    targets: tuple[np.ndarray, ...]
    weights: np.ndarray | None
    groups: Labels | None = None
    first_row: int = 0
    origin: Origin = Origin()
    selected: np.ndarray | None = None  # each row's position, once they are not consecutive
    offsets: np.ndarray | None = None

    @property
    def group_labels(self) -> Labels:
        """`groups`, of a chunk from a source that was opened with them."""
        if self.groups is None:
            raise ValueError("These rows have no labels of groups.")
        return self.groups

    def positions(self) -> np.ndarray:
        """The position of each row in the whole source."""
        if self.selected is not None:
            return self.selected
        return np.arange(self.first_row, self.first_row + self.n_rows)

    def take(self, index: slice | np.ndarray) -> Chunk:
        """Some of the rows: views for a slice, copies for a mask or an array of positions."""
        if not isinstance(index, slice):
            index = np.flatnonzero(index) if index.dtype == bool else index
        selected: np.ndarray | None
        if self.selected is not None:
            selected = self.selected[index]
        elif isinstance(index, slice):
            rows = range(self.first_row, self.first_row + self.n_rows)[index]
            selected = None if rows.step == 1 else np.arange(rows.start, rows.stop, rows.step)
        else:
            selected = np.where(index < 0, self.n_rows, 0) + index + self.first_row
        if selected is None:
            n_rows, first_row = len(rows), rows.start
        else:
            n_rows = len(selected)
            first_row = int(selected[0]) if n_rows else self.first_row
        return self._replace(
            n_rows=n_rows,
            numbers=tuple(block[index] for block in self.numbers),
            labels=tuple(column.take(index) for column in self.labels),
            targets=tuple(block[index] for block in self.targets),
            weights=None if self.weights is None else self.weights[index],
            offsets=None if self.offsets is None else self.offsets[index],
            groups=None if self.groups is None else self.groups.take(index),
            first_row=first_row,
            selected=selected,
        )

    def with_targets_in(self, order: list[int] | None) -> Chunk:
        """This chunk with its targets rearranged, in an order that `Targets.places_in` gave."""
        names = self.origin.target_names
        if order is None or names is None:
            return self
        origin = self.origin._replace(target_names=tuple(names[k] for k in order))
        blocks = tuple(self.targets[k] for k in order)  # A named target is a block of its own.
        return self._replace(targets=blocks, origin=origin)

    def pieces(self, size: int) -> Iterator[Chunk]:
        """Views of at most `size` consecutive rows each."""
        for start in range(0, self.n_rows, size):
            yield self if self.n_rows <= size else self.take(slice(start, start + size))

    def describe_row(self, row: int) -> str:
        """The words for a row of this chunk in a message, such as "row 17 of 'a.csv'"."""
        position = self.first_row + row if self.selected is None else int(self.selected[row])
        if self.origin.part is None:
            return f"row {position}"
        overall = f" (row {position} overall)" if self.origin.part_start else ""
        return f"row {position - self.origin.part_start} of {self.origin.part}{overall}"

    def describe_number(self, column: int) -> str:
        """The name of a column of `numbers`, counted across its blocks."""
        return self._describe(self.origin.request.numbers, column)

    def describe_label(self, column: int) -> str:
        return self._describe(self.origin.request.labels, column)

    def _describe(self, positions: tuple[int, ...], column: int) -> str:
        schema = self.origin.schema
        return f"column {column}" if schema is None else schema.describe(positions[column])


class Targets(NamedTuple):
    """The number, names and shape of the columns of y."""

    n_columns: int
    names: tuple[str, ...] | None
    is_single: bool  # Whether y was 1-D.

    def shaped(self, values: np.ndarray) -> Any:
        """Values with a last axis of targets, in the shape that y had."""
        if not self.is_single:
            return values
        return float(values[0]) if values.ndim == 1 else values[..., 0]

    def places_in(self, given: Targets, title: str = "the data") -> list[int] | None:
        """The position of each of these targets in `given`, or None if the order is the same."""
        if given.n_columns != self.n_columns:
            raise ValueError(
                f"The number of targets in {title} is {given.n_columns}, but it was "
                f"{self.n_columns} before. Give the same targets each time."
            )
        names, given_names = self.names, given.names
        if self.n_columns == 1 or names is None or given_names is None or given_names == names:
            return None
        if sorted(given_names) != sorted(names):
            raise ValueError(
                f"The targets in {title} are {list(given_names)}, but they were {list(names)} "
                f"before. Give the same targets each time."
            )
        return [given_names.index(name) for name in names]
