"""A source: a table of inputs, with the targets, weights and fold labels that go with it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from fastbasis.sources.chunk import Chunk, Origin, Request, Schema
from fastbasis.sources.matching import find_columns
from fastbasis.sources.table import Batch, Table
from fastbasis.sources.targets import Targets


class Source(ABC):
    """Rows to fit or to predict at."""

    schema: Schema
    targets: Targets
    n_rows: int | None
    rereadable: bool

    @abstractmethod
    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        """The requested columns, in chunks that are never empty and not yet screened."""


class Role(NamedTuple):
    """The columns that serve as targets, weights or fold labels."""

    title: str
    table: Table | None  # None if they are among the columns of X
    positions: tuple[int, ...]
    names: tuple[str, ...] | None
    flat: bool


def role_in(table: Table, names: str | tuple[str, ...], title: str) -> Role:
    listed = (names,) if isinstance(names, str) else names
    return Role(
        title, None, find_columns(table.schema, listed, "X"), listed, isinstance(names, str)
    )


def role_beside(table: Table, title: str) -> Role:
    return Role(title, table, tuple(range(len(table.schema.kinds))), table.schema.names, table.flat)


class TableSource(Source):
    rereadable = True

    def __init__(
        self,
        table: Table,
        y: Role | None,
        weights: Role | None,
        groups: Role | None,
        keep: Collection[str] = (),
    ) -> None:
        self._table = table
        self._y, self._weights, self._groups = y, weights, groups
        self.n_rows = table.n_rows
        self.targets = Targets(len(y.positions), y.names, y.flat) if y else Targets(0, None, False)
        taken: tuple[int, ...] = ()
        for role in (y, weights, groups):
            if role is None:
                continue
            if role.table is None:
                is_input = role is not y and role.names is not None and role.names[0] in keep
                taken += () if is_input else role.positions
            elif self.n_rows is None:
                self.n_rows = role.table.n_rows
            elif role.table.n_rows not in (None, self.n_rows):
                raise lengths_differ(role.title, f"{role.table.n_rows}", f"{self.n_rows}")
        self.schema = schema = table.schema
        self._inputs: list[int] | None = None
        if taken and schema.names:
            self._inputs = [p for p in range(len(schema)) if p not in taken]
            self.schema = Schema(
                tuple(schema.names[p] for p in self._inputs),
                tuple(schema.kinds[p] for p in self._inputs),
                schema.any_case,
            )

    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        y, weights, groups = self._y if targets else None, self._weights, self._groups
        numbers, labels = request
        if self._inputs is not None:
            numbers, labels = (tuple(self._inputs[p] for p in part) for part in request)
        # The roles' columns come after the inputs: first those of X, then those beside it.
        beside: list[tuple[str, Iterator[Batch]]] = []
        for role in (y, weights, groups):
            if role is None:
                continue
            extra = Request((), role.positions) if role is groups else Request(role.positions, ())
            if role.table is None:
                numbers, labels = numbers + extra.numbers, labels + extra.labels
            else:
                beside.append((role.title, role.table.read(extra)))
        names = (self.targets.names, _name(weights), _name(groups))
        first_row = 0
        for own, others in _aligned(self._table.read(Request(numbers, labels)), beside):
            blocks, columns = own.numbers, own.labels
            y_blocks: tuple[np.ndarray, ...] = ()
            weight_column = group_column = None
            if groups and groups.table:
                group_column = others.pop().labels[0]
            elif groups:
                columns, group_column = columns[:-1], columns[-1]
            if weights and weights.table:
                weight_column = others.pop().numbers[0][:, 0].astype(np.float64, copy=False)
            elif weights:
                blocks, weight_column = blocks[:-1], blocks[-1][:, 0].astype(np.float64, copy=False)
            if y and y.table:
                y_blocks = others.pop().numbers
            elif y:
                blocks, y_blocks = blocks[: -len(y.positions)], blocks[-len(y.positions) :]
            origin = Origin(self.schema, request, *names, own.part, own.part_start)
            yield Chunk(
                own.n_rows,
                blocks,
                columns,
                y_blocks,
                weight_column,
                group_column,
                first_row,
                origin,
            )
            first_row += own.n_rows


def _name(role: Role | None) -> str | None:
    return role.names[0] if role and role.names and role.table is None else None


def _aligned(
    batches: Iterator[Batch], beside: list[tuple[str, Iterator[Batch]]]
) -> Iterator[tuple[Batch, list[Batch]]]:
    """The batches of several tables, cut so that they cover the same rows."""
    held = [_NO_ROWS] * len(beside)
    done = 0
    for batch in batches:
        while batch.n_rows:
            n_rows = batch.n_rows
            for i, (title, others) in enumerate(beside):
                if not held[i].n_rows:
                    held[i] = next(others, _NO_ROWS)
                    if not held[i].n_rows:
                        raise lengths_differ(title, f"{done}", "more")
                n_rows = min(n_rows, held[i].n_rows)
            yield batch.cut(0, n_rows), [other.cut(0, n_rows) for other in held]
            batch, held = _rest(batch, n_rows), [_rest(other, n_rows) for other in held]
            done += n_rows
    for other, (title, others) in zip(held, beside, strict=True):
        if other.n_rows or next(others, None):
            raise lengths_differ(title, f"more than {done}", f"{done}")


_NO_ROWS = Batch(0, (), ())


def _rest(batch: Batch, start: int) -> Batch:
    return _NO_ROWS if start == batch.n_rows else batch.cut(start, batch.n_rows)


def lengths_differ(title: str, its_rows: str, rows: str) -> ValueError:
    return ValueError(
        f"The lengths differ: {title} has {its_rows} rows, but X has {rows}. "
        f"Give one row of {title} for each row of X."
    )
