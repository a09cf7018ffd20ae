"""A source that arrives in pieces, and can be read once."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import replace

from .chunk import Chunk, Request
from .matching import match_columns
from .source import Source


class Stream(Source):
    """Sources one after another, each matched to the first that has rows."""

    rereadable = False
    n_rows = None

    def __init__(self, pieces: Iterator[Source]) -> None:
        self._pieces = enumerate(pieces)
        first = None
        for first in self._pieces:
            if first[1].n_rows != 0:
                break
        if first is None:
            raise ValueError(
                "The iterable gave no chunks, so there are no rows. A generator can be read only "
                "once: make a new one."
            )
        self._first: tuple[int, Source] | None = first
        piece = first[1]
        self.schema = piece.schema
        self.n_targets = piece.n_targets
        self.single_target = piece.single_target
        self.target_names = piece.target_names

    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        if self._first is None:
            raise ValueError("An iterable of chunks can be read only once. Make a new one.")
        current: tuple[int, Source] | None = self._first
        self._first = None
        done = 0
        while current is not None:
            number, piece = current
            if piece.n_rows != 0:
                done += yield from self._read(piece, f"chunk {number}", done, request, targets)
            current = next(self._pieces, None)

    def _read(
        self, piece: Source, title: str, start: int, request: Request, targets: bool
    ) -> Generator[Chunk, None, int]:
        order = match_targets(self.target_names, self.n_targets, piece, title) if targets else None
        n_rows = 0
        own = match_columns(self.schema, piece.schema, request, title)
        for chunk in piece.chunks(own, targets=targets):
            origin = chunk.origin._replace(
                part=chunk.origin.part or title, part_start=start + chunk.origin.part_start
            )
            chunk = replace(chunk, first_row=start + n_rows, origin=origin)
            yield chunk if order is None else reorder_targets(chunk, order)
            n_rows += chunk.n_rows
        return n_rows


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
