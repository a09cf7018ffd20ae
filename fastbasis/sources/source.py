"""Sources: the rows of X with their targets, weights, offsets and groups, whole or in parts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastbasis.sources.chunk import Chunk, Origin, Request, Schema, Targets
from fastbasis.sources.columns import find_columns, match_columns
from fastbasis.sources.table import Batch, Table, check_row_order


class Source(ABC):
    """Rows to fit or to predict at."""

    schema: Schema
    targets: Targets
    n_rows: int | None
    rereadable: bool

    @abstractmethod
    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        """The requested columns, in chunks that are never empty and not yet screened."""

    def mapped(self, function: Callable[[Chunk], Chunk]) -> Source:
        """The same rows, with a function applied to each chunk that has targets."""
        return Mapped(self, function)


class Mapped(Source):
    def __init__(self, source: Source, function: Callable[[Chunk], Chunk]) -> None:
        self.schema, self.targets = source.schema, source.targets
        self.n_rows, self.rereadable = source.n_rows, source.rereadable
        self._source, self._function = source, function

    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        chunks = self._source.chunks(request, targets=targets)
        return map(self._function, chunks) if targets else chunks


class Role(NamedTuple):
    """The columns that serve as targets, weights, offsets or groups."""

    title: str
    table: Table | None  # None if they are among the columns of X
    positions: tuple[int, ...]
    names: tuple[str, ...] | None
    flat: bool

    def describe(self) -> str:
        if self.table is None and self.names:
            return f"column {self.names[0]!r} ({self.title})"
        return self.title


def role_in(table: Table, names: str | tuple[str, ...], title: str) -> Role:
    """Where the columns have no names, "0", "1" and so on stand for their positions."""
    schema, listed = table.schema, (names,) if isinstance(names, str) else names
    if schema.names is None and all(map(str.isdigit, listed)):
        schema = replace(schema, names=tuple(map(str, range(len(schema)))))
    return Role(title, None, find_columns(schema, listed, "X"), listed, isinstance(names, str))


def role_beside(table: Table, title: str) -> Role:
    schema = table.schema
    if schema.names is None:
        return Role(title, table, tuple(range(len(schema))), None, table.flat)
    positions = tuple(p for p, name in enumerate(schema.names) if name not in table.index_names)
    return Role(title, table, positions, schema.select(positions).names, table.flat)


class TableSource(Source):
    """One table of inputs. `roles` are its targets, weights, offsets and groups, in that order."""

    rereadable = True

    def __init__(self, table: Table, roles: Sequence[Role | None], keep: Collection[str]) -> None:
        self._table, self._roles, y = table, roles, roles[0]
        self.n_rows = table.n_rows
        self.targets = Targets(len(y.positions), y.names, y.flat) if y else Targets(0, None, False)
        taken: set[int] = set()
        for role in filter(None, roles):
            if role.table is None:
                is_input = role is not y and role.names is not None and role.names[0] in keep
                taken.update(() if is_input else role.positions)
            elif self.n_rows is None:
                self.n_rows = role.table.n_rows
            elif role.table.n_rows not in (None, self.n_rows):
                raise lengths_differ(role.title, f"{role.table.n_rows}", f"{self.n_rows}")
        whole = table.schema
        left = [p for p in range(len(whole)) if p not in taken]
        unasked = set(table.index_names).difference(keep)
        index = [p for p in left if whole.name(p) in unasked] if unasked else []
        if index == left:  # As in a saved time series, a named index is all there is to fit on.
            index = [p for p in index if whole.name(p).startswith("__")]
        inputs = [p for p in left if p not in index]
        self._inputs = inputs + index
        self.schema = whole.select(inputs) if taken or index else whole
        if index:
            self.schema = replace(self.schema, with_index=whole.select(self._inputs))
        beside = {role.title: role.table for role in roles if role and role.table}
        check_row_order({"X": table} | beside)

    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        roles = [self._roles[0] if targets else None, *self._roles[1:]]
        numbers, labels = (tuple(self._inputs[p] for p in part) for part in request)
        # Roles that are columns of X are read with the inputs, and come after them.
        beside: list[tuple[str, Iterator[Batch]]] = []
        for role in filter(None, roles):
            is_groups = role is roles[-1]
            extra = Request((), role.positions) if is_groups else Request(role.positions, ())
            if role.table is None:
                numbers, labels = numbers + extra.numbers, labels + extra.labels
            else:
                beside.append((role.title, role.table.read(extra)))
        weight, offset, group = (role.describe() if role else "" for role in roles[1:])
        origin = Origin(self.schema, request, self.targets.names, weight, offset, group)
        if groups := roles[-1]:
            kinds = (groups.table or self._table).schema.kinds
            origin = origin._replace(group_kind=kinds[groups.positions[0]])
        batches, first_row = self._table.read(Request(numbers, labels)), 0
        if self.schema.names is None and len(numbers) > len(request.numbers):
            batches = map(Batch.by_column, batches)
        for own, others in _aligned(batches, beside):
            chunk = _split(own, others, roles)
            place = origin._replace(part=own.part, part_start=own.part_start)
            yield chunk._replace(first_row=first_row, origin=place)
            first_row += own.n_rows


def _split(own: Batch, others: list[Batch], roles: Sequence[Role | None]) -> Chunk:
    """Takes each role's columns, last role first, from its own batch or from the end of X's."""
    numbers, labels = list(own.numbers), list(own.labels)

    def blocks_of(role: Role) -> tuple[np.ndarray, ...]:
        if role.table:
            return others.pop().numbers
        return tuple(reversed([numbers.pop() for _ in role.positions]))

    def column_of(role: Role | None) -> np.ndarray | None:
        return blocks_of(role)[0][:, 0].astype(np.float64, copy=False) if role else None

    y, weight, offset, group = roles
    groups = (others.pop().labels[0] if group.table else labels.pop()) if group else None
    offsets, weights = column_of(offset), column_of(weight)
    targets = blocks_of(y) if y else ()
    return Chunk(
        own.n_rows, tuple(numbers), tuple(labels), targets, weights, groups, offsets=offsets
    )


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


class Header(NamedTuple):
    """What all the pieces of a source have in common."""

    schema: Schema
    targets: Targets

    @classmethod
    def of(cls, source: Source) -> Header:
        return cls(source.schema, source.targets)


class Part(Source):
    """One piece of a larger source, whose columns are matched to that source's `header`.

    `start` is the position of the piece's first row in the larger source.
    """

    def __init__(self, header: Header, piece: Source, title: str, start: int) -> None:
        self.schema, self.targets = header
        self.n_rows, self.rereadable = piece.n_rows, piece.rereadable
        self._piece, self._title, self._start = piece, title, start

    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        if self.n_rows == 0:
            return
        piece, title, start = self._piece, self._title, self._start
        order = self.targets.places_in(piece.targets, title) if targets else None
        own = match_columns(self.schema, piece.schema, request, title)
        for chunk in piece.chunks(own, targets=targets):
            origin = chunk.origin._replace(
                part=chunk.origin.part or title, part_start=start + chunk.origin.part_start
            )
            placed = chunk._replace(first_row=start + chunk.first_row, origin=origin)
            yield placed.with_targets_in(order)


class OneChunk(Source):
    """A source that gives a chunk which was read already. The request must be the same."""

    rereadable = True

    def __init__(self, source: Source | Header, chunk: Chunk) -> None:
        self.schema, self.targets = source.schema, source.targets
        self.n_rows, self._chunk = chunk.n_rows, chunk

    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        yield self._chunk


def chained(
    header: Header, pieces: Iterable[tuple[str, Source]], request: Request, targets: bool
) -> Iterator[Chunk]:
    """The chunks of some titled pieces, one after another."""
    done = 0
    for title, piece in pieces:
        for chunk in Part(header, piece, title, done).chunks(request, targets=targets):
            done += chunk.n_rows
            yield chunk


class Stream(Source):
    """An iterable of sources, which can be read once. The first with rows gives the columns."""

    rereadable = False
    n_rows = None

    def __init__(self, pieces: Iterator[Source]) -> None:
        self._pieces = ((f"chunk {number}", piece) for number, piece in enumerate(pieces))
        first = None
        for first in self._pieces:
            if first[1].n_rows != 0:
                break
        if first is None:
            raise ValueError(
                "The iterable gave no chunks, so there are no rows. A generator can be read only "
                "once: make a new one."
            )
        self._held = [first]
        self.schema, self.targets = Header.of(first[1])

    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        if not self._held:
            raise ValueError("An iterable of chunks can be read only once. Make a new one.")
        return chained(Header.of(self), self._all_pieces(), request, targets)

    def _all_pieces(self) -> Iterator[tuple[str, Source]]:
        yield self._held.pop()  # so that it is freed once it has been read
        yield from self._pieces
