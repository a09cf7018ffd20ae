"""`Dataset`: the rows of a call, and every way to make a pass over them, here or on Dask."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from fastbasis.bases import Basis
from fastbasis.design.training import Training
from fastbasis.gram.groups import Groups
from fastbasis.gram.state import State
from fastbasis.progress import Metered, Progress, Reporter
from fastbasis.sources import (
    Chunk,
    Missing,
    Partitioned,
    Request,
    Source,
    check_missing,
    match_columns,
    screen,
)

Result = TypeVar("Result")
Advance = Callable[[int], None]
"""A function that is told how many more rows are finished."""


class Partition(NamedTuple):
    """What one task reads: a Dask partition, or the whole of any other source."""

    source: Source
    number: int
    missing: Missing
    advance: Advance

    def usable(self, training: Training) -> Iterator[tuple[Chunk, int]]:
        """Chunks of usable rows, which may be empty, each with its count of dropped rows."""
        for chunk in training.chunks_of(self.source):
            for piece in chunk.pieces(training.rows_per_chunk):
                yield from screen(piece, self.missing)
                self.advance(piece.n_rows)


@dataclass(frozen=True)
class Dataset:
    """A source, what to do about its missing values, and where to report progress.

    Functions that it is given may run on Dask's workers, so they must not change their arguments.
    """

    source: Source
    missing: Missing
    reporter: Reporter

    @classmethod
    def opened(cls, source: Source, missing: str, progress: Progress) -> Dataset:
        """A dataset for a `with` block, at whose end its progress bar closes."""
        return cls(source, check_missing(missing), Reporter(progress, source.n_rows))

    def __enter__(self) -> Dataset:
        return self

    def __exit__(self, *exception: object) -> None:
        self.reporter.__exit__()

    @property
    def is_lazy(self) -> bool:
        return isinstance(self.source, Partitioned) and self.source.is_lazy

    def mapped(self, change: Callable[[Chunk], Chunk]) -> Dataset:
        """The same rows, with a change to each chunk as it is read."""
        return replace(self, source=self.source.mapped(change))

    def silent(self) -> Dataset:
        """The same rows, for a pass that is too light to report."""
        return replace(self, reporter=Reporter(False, None))

    def count(self) -> int:
        """The number of rows, usable or not. It takes a light pass if the source does not know."""
        if self.source.n_rows is not None:
            return self.source.n_rows
        return sum(self._lengths())

    def _lengths(self) -> list[int]:
        return self.silent().reduce(Request((), ()), _length, list.__add__)

    def numbered(self) -> Dataset:
        """The same rows, such that `chunk.positions()` count from the start of the whole source."""
        source = self.source
        if not isinstance(source, Partitioned) or source.lengths is not None:
            return self
        source = copy.copy(source)
        source.lengths = self._lengths()
        source.n_rows = sum(source.lengths)
        return replace(self, source=source)

    def reduce(
        self,
        request: Request,
        read: Callable[[Partition], Result],
        merge: Callable[[Result, Result], Result],
    ) -> Result:
        """One pass: `read` each partition's requested columns, and merge the results in order."""
        advance = self.reporter.next_pass()
        if not (isinstance(self.source, Partitioned) and self.source.is_lazy):
            return read(Partition(self.source, 0, self.missing, advance))
        from fastbasis.distributed import map_reduce

        task = functools.partial(_read_partition, read, self.missing)
        return map_reduce(self.source, request, task, merge, advance)

    def request_of(self, training: Training) -> Request:
        """The source's columns that a basis reads."""
        reader = training.form.reader
        return match_columns(reader.schema, self.source.schema, reader.request)

    def total(
        self,
        training: Training,
        of_chunk: Callable[[Chunk, Advance], Result],
        *,
        is_checked: bool = False,
    ) -> Result:
        """One pass: the sum of a function over the chunks of usable rows. It starts at 0.

        `is_checked` says that these rows were fitted already, and that weight 0 does no harm.
        """
        read = functools.partial(_total, training, of_chunk, is_checked and self.missing == "raise")
        return self.reduce(self.request_of(training), read, operator.add)

    def add_to(self, state: State, *, is_last: bool = True) -> State:
        """One pass: a state with these rows too. `is_last` says that no others will follow."""
        if self.is_lazy:
            training = Training.empty(state.training.basis, state.training.targets)
            empty = State.without_rows(training, state.leeway, state.is_sparse)
            read = functools.partial(_state_of_partition, empty)
            return state.merged(self.reduce(self.request_of(training), read, State.merged))
        advance = self.reporter.next_pass()
        for chunk in state.training.chunks_of(self.source):
            is_whole = chunk.n_rows == self.source.n_rows
            state = state.with_chunk(chunk, self.missing, advance, is_last=is_last and is_whole)
        return state.flushed() if is_last else state

    def state_of(self, basis: Basis) -> State:
        """One pass: the sums of the rows, for a resolved basis."""
        return self.add_to(State.empty(basis, self.source.targets))

    def grouped(self, empty: State, n_folds: int | None = None) -> Groups:
        """One pass: the sums of each of `n_folds` folds, or else of each of the source's groups."""
        Groups(empty).check_count(min(n_folds or 0, self.source.n_rows or 0))
        data = self.numbered() if n_folds else self
        read = functools.partial(_read_groups, empty, n_folds)
        return data.reduce(self.request_of(empty.training), read, Groups.merged)


def _read_groups(empty: State, n_folds: int | None, partition: Partition) -> Groups:
    return Groups(empty, n_folds).read(partition.source, partition.missing, partition.advance)


def _read_partition(
    read: Callable[[Partition], Result], missing: Missing, source: Source, number: int
) -> Result:
    return read(Partition(source, number, missing, lambda n_rows: None))


def _length(partition: Partition) -> list[int]:
    chunks = partition.source.chunks(Request((), ()), targets=False)
    return [partition.source.n_rows or sum(chunk.n_rows for chunk in chunks)]


def _total(
    training: Training,
    of_chunk: Callable[[Chunk, Advance], Any],
    is_whole: bool,
    partition: Partition,
) -> Any:
    total = 0
    for chunk in training.chunks_of(partition.source):
        with Metered(partition.advance, chunk.n_rows) as advance:
            for piece, _ in [(chunk, 0)] if is_whole else screen(chunk, partition.missing):
                total = total + of_chunk(piece, advance) if piece.n_rows else total
    return total


def _state_of_partition(empty: State, partition: Partition) -> State:
    leeway = empty.leeway and empty.leeway._replace(seed=partition.number)
    data = Dataset(partition.source, partition.missing, Reporter(False, None))
    return data.add_to(replace(empty, leeway=leeway))
