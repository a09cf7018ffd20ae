"""What `resolve` learns from the data: ranges, levels and a sample, in one mergeable pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastbasis.kernels.distinct import Distinct, scrambled, with_rows
from fastbasis.kernels.scans import ranges
from fastbasis.sources import (
    Chunk,
    Missing,
    OrderedLabels,
    Request,
    Schema,
    in_level_order,
    natural_labels,
    screen,
    weights_are_positive,
)
from fastbasis.sources.sample import Sample, copied_rows, stacked


class Needs(NamedTuple):
    """What a family must know of its columns. A sample of about `sample` rows implies ranges."""

    ranges: bool = False
    levels: bool = False
    sample: int = 0
    targets: bool = False  # Whether the sample should have the targets, and every column in use.
    distinct: int = 0  # The size of a sample of each input's distinct values. It implies ranges.


class Leaf(NamedTuple):
    """What one family of a basis reads, and must learn."""

    columns: tuple[int, ...]
    needs: Needs
    reads_labels: bool


Learn = Callable[[tuple[int, ...], Needs], "Facts"]
"""Gives a family the facts that it needs about its columns."""


def _sampled_rows(start: int, stop: int, level: int) -> np.ndarray:
    """The rows in a range that are sampled at a level: one from each run of 2^level.

    Each level keeps half of the level below, so the sample can thin out as rows arrive, and ends
    the same for any chunking.
    """
    rows = np.arange(start >> level, ((stop - 1) >> level) + 1, dtype=np.uint64)
    for depth in range(level, 0, -1):
        coins = scrambled(rows * np.uint64(64) + np.uint64(depth)) >> np.uint64(63)
        rows = np.uint64(2) * rows + coins
    rows = rows.astype(np.intp)
    return rows[(rows >= start) & (rows < stop)]


def _level(n_rows: int, size: int) -> int:
    """The lowest level at which a sample of so many rows has at most `size`."""
    return ((n_rows - 1) // size).bit_length()


@dataclass
class InputSummary:
    """Facts about the usable rows of the requested columns. Dictionaries are by column position.

    To summarise a source in parts, start each at the count of usable rows before it (`end`), and
    merge them in order.
    """

    request: Request
    sample_size: int
    has_targets: bool = False
    distinct_sizes: dict[int, int] = field(default_factory=dict)
    end: int = 0
    low: dict[int, float] = field(default_factory=dict)
    high: dict[int, float] = field(default_factory=dict)
    levels: dict[int, set[object]] = field(default_factory=dict)
    distinct: dict[int, Distinct] = field(default_factory=dict)
    orders: dict[int, set[tuple[object, ...]]] = field(default_factory=dict)
    _sampled: list[tuple[np.ndarray, Chunk]] = field(default_factory=list)  # Numbers, rows.

    def starting_at(self, start: int) -> InputSummary:
        """A summary of no rows that asks for the same facts, after so many usable rows."""
        asked = self.request, self.sample_size, self.has_targets, self.distinct_sizes
        return InputSummary(*asked, end=start)

    def read(self, chunks: Iterable[Chunk], missing: Missing) -> InputSummary:
        """Take in chunks of the requested columns."""
        for chunk in chunks:
            for piece, low, high in _usable_pieces(chunk, missing):
                self.merge(self._summarise(piece, low, high))
                self._add_distinct(piece)
        return self

    def _add_distinct(self, piece: Chunk) -> None:
        views = (block[:, at : at + 1] for block in piece.numbers for at in range(block.shape[1]))
        columns = dict(zip(self.request.numbers, views, strict=True))
        for size in set(self.distinct_sizes.values()):
            own = [position for position, wanted in self.distinct_sizes.items() if wanted == size]
            before = [self.distinct.get(position, Distinct()) for position in own]
            after = with_rows(before, [columns[position] for position in own], size)
            self.distinct.update(zip(own, after, strict=True))

    def _summarise(self, piece: Chunk, low: np.ndarray, high: np.ndarray) -> InputSummary:
        part = self.starting_at(self.end + piece.n_rows)
        part.low = dict(zip(self.request.numbers, low.tolist(), strict=False))
        part.high = dict(zip(self.request.numbers, high.tolist(), strict=False))
        for position, labels in zip(self.request.labels, piece.labels, strict=True):
            used = np.zeros(len(labels.values), bool)
            used[labels.codes] = True
            part.levels[position] = set(labels.values[used].tolist())
            if isinstance(labels, OrderedLabels):
                part.orders[position] = {tuple(labels.values.tolist())}
        if self.sample_size and piece.numbers:
            numbers = _sampled_rows(self.end, part.end, _level(part.end, self.sample_size))
            rows = copied_rows(piece, numbers - self.end, targets=self.has_targets)
            part._sampled.append((numbers, rows))
        return part

    def merge(self, later: InputSummary) -> InputSummary:
        """Take in the summary of the rows that follow."""
        before = self.end
        self.end = later.end
        for position, low in later.low.items():
            self.low[position] = min(low, self.low.get(position, low))
            self.high[position] = max(later.high[position], self.high.get(position, low))
        for position, levels in later.levels.items():
            self.levels.setdefault(position, set()).update(levels)
        for position, sample in later.distinct.items():
            size = self.distinct_sizes[position]
            self.distinct[position] = sample.merged(self.distinct.get(position, Distinct()), size)
        for position, orders in later.orders.items():
            self.orders.setdefault(position, set()).update(orders)
        self._sampled += later._sampled
        if self._sampled and _level(before, self.sample_size) != _level(self.end, self.sample_size):
            self._sampled = [self._thinned(self.sample_size)]
        return self

    def _thinned(self, size: int) -> tuple[np.ndarray, Chunk]:
        numbers = np.concatenate([numbers for numbers, _ in self._sampled])
        rows = stacked([rows for _, rows in self._sampled])
        wanted = _sampled_rows(0, self.end, _level(self.end, size))
        if np.array_equal(numbers, wanted):
            return numbers, rows
        kept = np.flatnonzero(np.isin(numbers, wanted))
        return numbers[kept], copied_rows(rows, kept, targets=True)

    def sample(self, schema: Schema, size: int) -> Sample:
        """All the rows if there are no more than `size`, and otherwise over half as many."""
        return Sample(schema, self.request, self._thinned(size)[1])

    def of(self, schema: Schema, columns: Sequence[int], needs: Needs) -> Facts:
        """What one family asked for."""
        low = np.array([self.low.get(column, np.nan) for column in columns])
        high = np.array([self.high.get(column, np.nan) for column in columns])
        sample, targets, weights = np.empty((0, len(columns))), None, None
        if needs.sample and self._sampled:
            rows = self.sample(schema, needs.sample)
            sample, targets, weights = rows.numbers(columns), rows.y, rows.rows.weights
        levels = [list(self.levels.get(column, ())) for column in columns]
        for index, column in enumerate(columns):  # A CSV file gives even numeric labels as text.
            if schema.kinds[column] == "number" and all(isinstance(v, str) for v in levels[index]):
                levels[index] = natural_labels(np.array(levels[index], object)).tolist()
            orders = self.orders.get(column, ())
            levels[index] = in_level_order(levels[index], orders, schema.describe(column))
        wanted = columns if needs.distinct else ()
        distinct = [self.distinct[column].thinned(needs.distinct).values for column in wanted]
        return Facts(self.end, low, high, levels, sample, targets, weights, distinct)


class Facts(NamedTuple):
    """A summary as one family sees it: an entry or a column for each of its inputs."""

    n_rows: int
    low: np.ndarray
    high: np.ndarray
    levels: list[list[object]]
    sample: np.ndarray  # All the rows, in order, if there are no more than were asked for.
    targets: np.ndarray | None = None  # The sample's, a column each, if asked for and given.
    weights: np.ndarray | None = None  # The sample's.
    distinct: Sequence[np.ndarray] = ()  # Sorted. All of them, if they are few enough.

    def varies(self) -> np.ndarray:
        """Which inputs differ by more than rounding."""
        return self.high - self.low > 1e-15 * np.maximum(abs(self.low), abs(self.high))

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The ranges, widened where an input is constant."""
        pad = np.where(self.varies(), 0.0, np.maximum(0.5, 1e-6 * abs(self.low)))
        return self.low - pad, self.high + pad


def evenly(low: np.ndarray, high: np.ndarray, count: int) -> np.ndarray:
    """Rows spread evenly from `low` to `high`. A single one stands in the middle."""
    return np.linspace(low, high, count) if count > 1 else (low + high)[None] / 2


def _usable_pieces(
    chunk: Chunk, missing: Missing
) -> Iterator[tuple[Chunk, np.ndarray, np.ndarray]]:
    """The usable rows, with their ranges. Finding the ranges also shows if a value is missing."""

    def measured(piece: Chunk) -> tuple[Chunk, np.ndarray, np.ndarray]:
        blocks = piece.numbers + piece.targets
        return (piece, *ranges(blocks)) if blocks else (piece, np.empty(0), np.empty(0))

    if weights_are_positive(chunk) and all(labels.codes.min() >= 0 for labels in chunk.labels):
        whole = measured(chunk)
        offsets = 0.0 if chunk.offsets is None else chunk.offsets
        if np.isfinite(whole[1:]).all() and np.isfinite(offsets).all():
            yield whole
            return
    yield from (measured(piece) for piece, _ in screen(chunk, missing) if piece.n_rows)
