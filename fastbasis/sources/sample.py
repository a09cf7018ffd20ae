"""`Sample`: a few usable rows of a source, held in memory. It is a source itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from fastbasis.kernels.copying import gather
from fastbasis.sources.chunk import Chunk, Labels, Origin, Request, Schema, Targets
from fastbasis.sources.source import Source

_FEW_VALUES = 200_000  # Up to here NumPy is quick enough, and compiles nothing.
MOST_TARGETS = 16
"""Of more targets than this, a sample keeps so many, evenly spread."""


class Sample(Source):
    """The requested columns of some rows, with their targets and weights if there are any."""

    rereadable = True

    def __init__(self, schema: Schema, request: Request, rows: Chunk) -> None:
        """`rows` has at most one block of numbers and one of targets, as `copied_rows` gives."""
        self.schema, self.request, self.rows, self.n_rows = schema, request, rows, rows.n_rows
        self.y = rows.targets[0] if rows.targets else None
        self.targets = Targets(0 if self.y is None else self.y.shape[1], None, False)

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """The values in these columns of the schema."""
        return self.rows.numbers[0][:, [self.request.numbers.index(column) for column in columns]]

    def take(self, index: slice | np.ndarray) -> Sample:
        return Sample(self.schema, self.request, self.rows.take(index))

    def chunks(self, request: Request, *, targets: bool = True) -> Iterator[Chunk]:
        rows = self.rows
        yield Chunk(
            rows.n_rows,
            (self.numbers(request.numbers),) if request.numbers else (),
            tuple(rows.labels[self.request.labels.index(column)] for column in request.labels),
            rows.targets if targets else (),
            rows.weights,
            origin=Origin(self.schema, request),
            offsets=rows.offsets,
        )


def copied_rows(chunk: Chunk, positions: np.ndarray, *, targets: bool) -> Chunk:
    """Some rows of a chunk, which share no memory with it."""

    def block(blocks: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        if not blocks:
            return ()
        rows = np.empty((len(positions), sum(part.shape[1] for part in blocks)))
        if rows.size <= _FEW_VALUES:
            np.concatenate([part[positions] for part in blocks], axis=1, out=rows)
        else:
            gather(blocks, rows, positions)
        return (rows,)

    def only_used(column: Labels) -> Labels:
        used, codes = np.unique(column.codes[positions], return_inverse=True)
        return Labels(codes, column.values[used])

    kept = list(chunk.targets if targets else ())
    if sum(part.shape[1] for part in kept) > MOST_TARGETS:
        each = [column[:, None] for part in kept for column in part.T]
        kept = [each[index * len(each) // MOST_TARGETS] for index in range(MOST_TARGETS)]
    labels = tuple(map(only_used, chunk.labels))
    weights = None if chunk.weights is None else chunk.weights[positions]
    offsets = None if chunk.offsets is None else chunk.offsets[positions]
    numbers = block(chunk.numbers)
    groups = None if chunk.groups is None else only_used(chunk.groups)
    return Chunk(len(positions), numbers, labels, block(kept), weights, groups, offsets=offsets)


def stacked(chunks: Sequence[Chunk]) -> Chunk:
    """The rows of several results of `copied_rows`, as one."""
    if len(chunks) == 1:
        return chunks[0]

    def joined(columns: Sequence[Labels]) -> Labels:
        known: dict[object, int] = {}
        codes = []
        for own_codes, values in columns:
            renamed = [known.setdefault(value, len(known)) for value in values.tolist()]
            codes.append(np.array(renamed, np.int64)[own_codes])
        is_uniform = len({column.values.dtype for column in columns}) == 1
        values = np.array(list(known), columns[0].values.dtype if is_uniform else object)
        return Labels(np.concatenate(codes), values)

    weights = [chunk.weights for chunk in chunks if chunk.weights is not None]
    offsets = [chunk.offsets for chunk in chunks if chunk.offsets is not None]
    groups = [chunk.groups for chunk in chunks if chunk.groups is not None]
    return Chunk(
        sum(chunk.n_rows for chunk in chunks),
        tuple(map(np.concatenate, zip(*(chunk.numbers for chunk in chunks), strict=True))),
        tuple(map(joined, zip(*(chunk.labels for chunk in chunks), strict=True))),
        tuple(map(np.concatenate, zip(*(chunk.targets for chunk in chunks), strict=True))),
        np.concatenate(weights) if weights else None,
        joined(groups) if groups else None,
        offsets=np.concatenate(offsets) if offsets else None,
    )
