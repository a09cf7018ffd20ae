"""Sources that arrive in pieces."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from .chunk import Chunk, Request, Schema
from .matching import match_columns
from .source import Source


class Header(NamedTuple):
    """What all the pieces of a source have in common."""

    schema: Schema
    n_targets: int
    single_target: bool
    target_names: tuple[str, ...] | None

    @classmethod
    def of(cls, source: Source) -> Header:
        return cls(source.schema, source.n_targets, source.single_target, source.target_names)


class Part(Source):
    """One piece, with the columns of the whole. `start` is the position of its first row there."""

    def __init__(self, header: Header, piece: Source, title: str, start: int) -> None:
        self.schema, self.n_targets, self.single_target, self.target_names = header
        self.n_rows, self.rereadable = piece.n_rows, piece.rereadable
        self._piece, self._title, self._start = piece, title, start

    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        if self.n_rows == 0:
            return
        piece, title, start = self._piece, self._title, self._start
        order = match_targets(self.target_names, self.n_targets, piece, title) if targets else None
        own = match_columns(self.schema, piece.schema, request, title)
        for chunk in piece.chunks(own, targets=targets):
            origin = chunk.origin._replace(
                part=chunk.origin.part or title, part_start=start + chunk.origin.part_start
            )
            chunk = replace(chunk, first_row=start + chunk.first_row, origin=origin)
            yield chunk if order is None else reorder_targets(chunk, order)


class OneChunk(Source):
    """A chunk that was read from a source, for whoever makes the same request again."""

    rereadable = True

    def __init__(self, source: Source, chunk: Chunk) -> None:
        self.schema, self.n_targets, self.single_target, self.target_names = Header.of(source)
        self.n_rows, self._chunk = chunk.n_rows, chunk

    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        assert request == self._chunk.origin.request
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
    """Sources one after another, each matched to the first that has rows. It is read once."""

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
        self.schema, self.n_targets, self.single_target, self.target_names = Header.of(first[1])

    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        if not self._held:
            raise ValueError("An iterable of chunks can be read only once. Make a new one.")
        return chained(Header.of(self), self._all_pieces(), request, targets)

    def _all_pieces(self) -> Iterator[tuple[str, Source]]:
        yield self._held.pop()  # so that it is freed once it has been read
        yield from self._pieces


def match_targets(
    names: tuple[str, ...] | None, n_targets: int, given: Source, title: str = "the data"
) -> list[int] | None:
    """Where each of the expected targets is among those given, or None if they are in order."""
    if given.n_targets != n_targets:
        raise ValueError(
            f"The number of targets in {title} is {given.n_targets}, but it was {n_targets} "
            f"before. Give the same targets each time."
        )
    if n_targets == 1 or names is None or given.target_names in (None, names):
        return None
    assert given.target_names is not None
    if set(given.target_names) != set(names):
        raise ValueError(
            f"The targets in {title} are {list(given.target_names)}, but they were {list(names)} "
            f"before. Give the same targets each time."
        )
    return [given.target_names.index(name) for name in names]


def reorder_targets(chunk: Chunk, order: list[int]) -> Chunk:
    """The chunk with its targets in the order that `match_targets` gave."""
    names = chunk.origin.target_names
    assert names is not None  # so each target is a block of its own
    return replace(
        chunk,
        targets=tuple(chunk.targets[k] for k in order),
        origin=chunk.origin._replace(target_names=tuple(names[k] for k in order)),
    )
