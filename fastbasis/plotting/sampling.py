"""A random sample of any source, so that the time to draw does not grow with the data."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastbasis.plotting.inputs import Ranges, Values, factors_of, levels_of
from fastbasis.sources import Chunk, Labels, Request, Source, find_labels, match_columns

if TYPE_CHECKING:
    from fastbasis.bases import Basis


class Sample(NamedTuple):
    """Complete rows, in random order."""

    values: Values
    targets: np.ndarray  # (n, K), where K may be 0.
    n_rows: int  # In the source.
    is_whole: bool
    offsets: np.ndarray | None
    groups: np.ndarray  # Each row's place among the groups that were asked for.

    def of_group(self, place: int) -> Sample | None:
        if not (own := self.groups == place).any():
            return None
        return self._replace(
            values={position: column[own] for position, column in self.values.items()},
            targets=self.targets[own],
            offsets=None if self.offsets is None else self.offsets[own],
            groups=self.groups[own],
        )

    def ranges(self) -> Ranges:
        """Of the columns that vary."""
        return {
            position: (column.min(), column.mean(), column.max())
            for position, column in self.values.items()
            if np.ptp(column)
        }


def sample(basis: Basis, source: Source, size: int, groups: np.ndarray | None = None) -> Sample:
    """The rows that draw the lowest random keys, in one pass. It is the same every time.

    If `groups` lists some labels, only the rows of those groups count.
    """
    assert basis.schema is not None
    levels = levels_of(basis)
    used = {column for factor in factors_of(basis) for column in factor.columns}
    request = Request(tuple(sorted(used - set(levels))), tuple(levels))
    columns = request.numbers + request.labels
    rng = np.random.default_rng(0)
    keys, rows = np.empty(0), np.empty((0, len(columns) + source.targets.n_columns + 2))
    n_rows, has_offsets = 0, False
    for chunk in source.chunks(match_columns(basis.schema, source.schema, request)):
        if groups is not None:
            chunk = chunk.take(np.flatnonzero(_places(groups, chunk.groups) >= 0))
        n_rows, has_offsets = n_rows + chunk.n_rows, chunk.offsets is not None
        n_drawn = min(size, chunk.n_rows)
        # Only the lowest of the chunk's exponential keys are drawn, by their known spacings.
        lowest = np.cumsum(rng.exponential(size=n_drawn) / (chunk.n_rows - np.arange(n_drawn)))
        drawn = chunk.take(rng.choice(chunk.n_rows, n_drawn, replace=False))
        keys = np.append(keys, lowest)
        rows = np.vstack([rows, _as_floats(drawn, [*levels.values()], groups)])
        kept = np.argsort(keys)[:size]
        keys, rows = keys[kept], rows[kept]
    rows = rows[np.isfinite(rows).all(axis=1)]
    if not len(rows):
        raise ValueError("X has no complete rows to draw. Leave it out to draw the fit alone.")
    values = dict(zip(columns, rows.T, strict=False))
    offsets = rows[:, -2] if has_offsets else None
    return Sample(values, rows[:, len(columns) : -2], n_rows, n_rows <= size, offsets, rows[:, -1])


def _places(known: np.ndarray, labels: Labels | None) -> np.ndarray:
    """Each row's place among the known labels, or NaN."""
    assert labels is not None
    found = np.append(find_labels(known, labels.values), -1)[labels.codes]
    return np.where(found < 0, np.nan, found)


def _as_floats(chunk: Chunk, levels: list[np.ndarray], groups: np.ndarray | None) -> np.ndarray:
    """Numbers, labels, targets, offsets and groups. An unknown label counts as missing."""
    codes, zeros = map(_places, levels, chunk.labels), np.zeros(chunk.n_rows)
    offsets = zeros if chunk.offsets is None else chunk.offsets
    places = zeros if groups is None else _places(groups, chunk.groups)
    return np.column_stack([*chunk.numbers, *codes, *chunk.targets, offsets, places])
