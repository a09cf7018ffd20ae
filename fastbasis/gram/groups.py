"""A tally for each fold, from one pass over a source."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from fastbasis.gram.tally import Tally
from fastbasis.sources import Chunk, Missing, Source, screen
from fastbasis.sources.chunk import rows_per_chunk

_MOST_BYTES = 8 << 30  # For the factors of all the folds together.
_VIEW_ROWS = 1 << 20  # A fold's view of the rows copies nothing but their positions.


class Folds:
    """Row n is in fold `n % count`. With no count, the chunks' groups are the folds."""

    def __init__(self, empty: Tally, count: int | None, advance: Callable[[int], None]) -> None:
        self._empty, self._count, self._advance = empty, count, advance
        self._tallies: dict[object, Tally] = {}
        self._capacity = rows_per_chunk(empty.form.reader.n_columns + empty.targets.n_columns + 1)
        self.n_dropped = 0

    def read(self, source: Source, missing: Missing) -> list[Tally]:
        """The settled tallies of the folds that have rows."""
        self._check_count(min(self._count or 0, source.n_rows or 0))
        size = _VIEW_ROWS * self._count if self._count else self._capacity
        for chunk in self._empty.chunks_of(source):
            for part in chunk.pieces(size):
                self._take(part, missing, final=part.first_row + part.n_rows == source.n_rows)
        return [tally.settled() for tally in self._tallies.values() if tally.n_rows]

    def _take(self, part: Chunk, missing: Missing, *, final: bool) -> None:
        if missing == "raise" and self._count:
            try:  # The kernels notice a missing value for free.
                return self._deal(part, final)
            except ValueError:
                next(screen(part, missing))  # To name the first, whichever fold it is in.
                raise
        n_used = 0
        for piece, n_dropped in screen(part, missing):
            self.n_dropped, n_used = self.n_dropped + n_dropped, n_used + piece.n_rows
            if piece.n_rows:
                self._deal(piece, final and piece is part)
        self._advance(part.n_rows - n_used)

    def _deal(self, chunk: Chunk, final: bool) -> None:
        for fold, rows in self._split(chunk):
            tally = self._tallies.get(fold, self._empty)
            tally = tally.with_chunk(rows, "raise", self._advance, final=final)
            n_folds = self._count or len(self._tallies)
            is_full = tally.accumulation.n_waiting * n_folds > self._capacity
            self._tallies[fold] = tally.settled() if is_full else tally
            self._check_count(len(self._tallies))

    def _split(self, chunk: Chunk) -> Iterator[tuple[object, Chunk]]:
        count = self._count
        if count and chunk.selected is None:
            for first in range(min(count, chunk.n_rows)):
                yield (chunk.first_row + first) % count, chunk.take(slice(first, None, count))
            return
        if count:
            codes, labels = chunk.positions() % count, None
        else:
            assert chunk.groups is not None
            codes, labels = chunk.groups
        order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            code = int(codes[rows[0]])
            yield code if labels is None else labels.item(code), chunk.take(rows)

    def _check_count(self, n_folds: int) -> None:
        most = _MOST_BYTES // (8 * self._empty.form.size**2 + 10_000)
        if n_folds > most:
            raise ValueError(f"With this basis the limit is {most:,} folds. Use fewer.")
