"""A state for each group of rows, from one pass over a source."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from fastbasis.gram.state import State
from fastbasis.sources import Chunk
from fastbasis.sources.chunk import rows_per_chunk

_MOST_BYTES = 8 << 30  # For the sums of all the groups together.


def fold_of(positions: np.ndarray, n_folds: int) -> np.ndarray:
    """The fold of each row, by a fixed hash of its number. The numbers must rise.

    Each run of `n_folds` rows has one row in each fold, so the folds are even. The hash turns each
    run by its own amount, so that no fold follows a cycle in the rows.
    """
    runs = positions // n_folds
    mixed = np.arange(runs[0], runs[-1] + 1, dtype=np.uint64)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        mixed *= np.uint64(factor)
        mixed ^= mixed >> np.uint64(31)
    turns = (mixed >> np.uint64(33)).astype(np.intp)
    return (positions + turns[runs - runs[0]]) % n_folds


class Groups:
    """Rows go to `n_folds` folds or, with no count, to the groups that their chunks name."""

    def __init__(self, empty: State, n_folds: int | None) -> None:
        self._empty, self._n_folds = empty, n_folds
        self.states: dict[object, State] = {}
        self.n_dropped = 0
        training = empty.training
        n_columns = training.form.reader.n_columns + training.targets.n_columns + 1
        self._capacity = rows_per_chunk(n_columns)

    def add(self, chunks: Iterable[tuple[Chunk, int]]) -> Groups:
        """Take in chunks of usable rows, each with its count of dropped rows, and flush."""
        for chunk, n_dropped in chunks:
            self.n_dropped += n_dropped
            if chunk.n_rows:
                self._deal(chunk)
        self.states = {group: state.flushed() for group, state in self.states.items()}
        return self

    def merged(self, other: Groups) -> Groups:
        both = Groups(self._empty, self._n_folds)
        both.states, both.n_dropped = self.states | other.states, self.n_dropped + other.n_dropped
        for group in self.states.keys() & other.states.keys():
            both.states[group] = self.states[group].merged(other.states[group])
        both.check_count(len(both.states))
        return both

    def _deal(self, chunk: Chunk) -> None:
        for group, rows in self._split(chunk):
            state = self.states.get(group, self._empty).with_chunk(rows)
            is_full = state.buffer.n_rows * (self._n_folds or len(self.states)) > self._capacity
            self.states[group] = state.flushed() if is_full else state
            self.check_count(len(self.states))

    def _split(self, chunk: Chunk) -> Iterator[tuple[object, Chunk]]:
        codes, labels = chunk.groups or (fold_of(chunk.positions(), self._n_folds or 1), None)
        order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            code = int(codes[rows[0]])
            yield code if labels is None else labels.item(code), chunk.take(rows)

    def check_count(self, n_groups: int) -> None:
        most = _MOST_BYTES // (self._empty.sums.nbytes + 10_000)
        if n_groups > most:
            raise ValueError(f"With this basis the limit is {most:,} folds. Use fewer.")
