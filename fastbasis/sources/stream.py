"""Sources that arrive in pieces."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fastbasis.sources.chunk import Chunk, Request, Schema
from fastbasis.sources.matching import match_columns
from fastbasis.sources.source import Source
from fastbasis.sources.targets import Targets


class Header(NamedTuple):
    """What all the pieces of a source have in common."""

    schema: Schema
    targets: Targets

    @classmethod
    def of(cls, source: Source) -> Header:
        return cls(source.schema, source.targets)


class Part(Source):
    """One piece, with the columns of the whole. `start` is the position of its first row there."""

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
    """A chunk that was read from a source, for whoever makes the same request again."""

    rereadable = True

    def __init__(self, source: Source, chunk: Chunk) -> None:
        self.schema, self.targets = Header.of(source)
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
        self.schema, self.targets = Header.of(first[1])

    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        if not self._held:
            raise ValueError("An iterable of chunks can be read only once. Make a new one.")
        return chained(Header.of(self), self._all_pieces(), request, targets)

    def _all_pieces(self) -> Iterator[tuple[str, Source]]:
        yield self._held.pop()  # so that it is freed once it has been read
        yield from self._pieces
