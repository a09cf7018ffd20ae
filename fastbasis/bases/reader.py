"""From a source's chunks to the columns that a program reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from fastbasis.bases.terms import Factor, Term, Wired
from fastbasis.kernels.program import FIRST_COLUMN
from fastbasis.sources import Chunk, Request, Schema, Source, match_columns
from fastbasis.sources.chunk import rows_per_chunk


class Reader:
    """The columns that some terms use: the numeric ones, then those that a factor encodes."""

    def __init__(self, terms: Sequence[Term], schema: Schema) -> None:
        factors = dict.fromkeys(factor for term in terms for factor in term.factors)
        labelled = [factor for factor in factors if factor.functions.reads == "labels"]
        numeric = [factor for factor in factors if factor.functions.reads != "labels"]
        numbers = sorted({column for factor in numeric for column in factor.columns})
        labels = sorted({factor.columns[0] for factor in labelled})
        self.schema, self._factors = schema, list(factors)
        self.request = Request(tuple(numbers), tuple(labels))
        self._index = {column: index for index, column in enumerate(self.request.numbers)}
        self._encoded: dict[Factor, np.ndarray] = {}
        self.n_columns = len(numbers)
        for factor in factors:
            if factor.functions.reads != "numbers":
                width = factor.functions.size if factor.functions.reads == "rows" else 1
                self._encoded[factor] = np.arange(self.n_columns, self.n_columns + width)
                self.n_columns += width

    def columns_of(self, factor: Factor) -> np.ndarray:
        """Which of the program's columns a factor reads."""
        if factor.functions.reads != "numbers":
            return self._encoded[factor]
        return np.array([self._index[column] for column in factor.columns], np.intp)

    def reads_like(self, other: Reader) -> bool:
        """Whether two readers of equal bases take the same columns, in the same order."""
        (own, own_names), (theirs, their_names) = self._usage(), other._usage()
        return own == theirs and (own_names is None or their_names in (None, own_names))

    def _usage(self) -> tuple[list[list[int]], list[str] | None]:
        used, names = sorted({*self.request.numbers, *self.request.labels}), self.schema.names
        ranks = [np.searchsorted(used, factor.columns).tolist() for factor in self._factors]
        return ranks, None if names is None else [names[column] for column in used]

    def wire(self, factor: Factor) -> Wired:
        return Wired(factor.functions, FIRST_COLUMN + self.columns_of(factor))

    def chunks(self, source: Source) -> Iterator[Chunk]:
        """The source's chunks, cut small enough that their encoded columns take little memory."""
        step = rows_per_chunk(self.n_columns - len(self._index))
        for chunk in source.chunks(match_columns(self.schema, source.schema, self.request)):
            yield from chunk.pieces(step) if self._encoded else (chunk,)

    def blocks(self, chunk: Chunk) -> list[np.ndarray]:
        """The program's columns for a chunk, as 2-D arrays side by side."""
        blocks = list(chunk.numbers)
        for factor in self._encoded:
            title = self.schema.describe(factor.columns[0])
            if factor.functions.reads == "labels":
                labels = chunk.labels[self.request.labels.index(factor.columns[0])]
                blocks.append(factor.functions.encode(labels, title))
            else:
                rows = np.hstack(chunk.numbers, dtype=np.float64)
                own = rows[:, [self._index[column] for column in factor.columns]]
                blocks.append(factor.functions.encode(own, title))
        return blocks or [np.empty((chunk.n_rows, 0))]
