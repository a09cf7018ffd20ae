"""Read a source's chunks as the columns of a program, and run it on every row."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from scipy.sparse import csr_array

from fastbasis.bases.columns import Scope
from fastbasis.bases.matrix import BoundFactor, FunctionMatrix
from fastbasis.bases.terms import Factor, Term
from fastbasis.checks import is_count
from fastbasis.kernels.program import FIRST_COLUMN, UNWANTED, Program
from fastbasis.kernels.runner import Blocks, Output, evaluate
from fastbasis.kernels.steps.arithmetic import multiply
from fastbasis.kernels.steps.stencils import NO_COLUMN
from fastbasis.sources import Chunk, Request, Schema, Source, match_columns
from fastbasis.sources.chunk import lengthened, rows_per_chunk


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

    def require_derivatives(self, columns: Sequence[int]) -> None:
        """Refuse to differentiate the user's own functions by any of these columns."""
        for factor in self._encoded:
            if factor.functions.reads == "rows" and set(factor.columns) & set(columns):
                raise ValueError(
                    f"{factor.functions!r} has no gradient. Take finite differences instead."
                )

    def bind(self, factor: Factor) -> BoundFactor:
        return BoundFactor(factor.functions, FIRST_COLUMN + self.columns_of(factor))

    def chunks(self, source: Source) -> Iterator[Chunk]:
        """The source's chunks, cut small enough that their encoded columns take little memory."""
        chunks = source.chunks(match_columns(self.schema, source.schema, self.request))
        if not self._encoded:
            return chunks
        step = rows_per_chunk(self.n_columns - len(self._index))
        levels = (own.size for own, _ in self._encoded if own.reads == "labels")
        step = lengthened(step, max(levels, default=0))
        return (piece for chunk in chunks for piece in chunk.pieces(step))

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


Run = Callable[[Program, Blocks, Output], object]


class Evaluator:
    """The functions of a resolved basis, in the user's own units, on the rows of a source."""

    def __init__(self, reader: Reader, matrix: FunctionMatrix) -> None:
        self.reader, self.matrix = reader, matrix

    @classmethod
    def of(cls, terms: Sequence[Term], schema: Schema) -> Evaluator:
        reader = Reader(terms, schema)
        products = [
            ([reader.bind(factor) for factor in term.factors], term.places.ravel())
            for term in terms
            if term.places.size
        ]
        return cls(reader, FunctionMatrix(products, sum(term.places.size for term in terms)))

    def derivative(self, column: int | str) -> Evaluator:
        """The derivatives by a column. They are 0 if it is not in use, or holds labels."""
        if not (isinstance(column, str) or is_count(column)):
            raise TypeError(f"derivative takes the name or position of an input, not {column!r}.")
        schema, numbers = self.reader.schema, self.reader.request.numbers
        if not isinstance(column, str) and not -len(schema) <= column < len(schema):
            raise ValueError(
                f"derivative={column} is not a column: there are {len(schema)}, counted from 0."
            )
        [position] = Scope.whole(schema).select([column]).positions()
        self.reader.require_derivatives([position])
        slot = FIRST_COLUMN + numbers.index(position) if position in numbers else UNWANTED
        return Evaluator(self.reader, self.matrix.derivative(slot))

    @functools.cached_property
    def _filling(self) -> tuple[Program, np.ndarray]:
        program = Program(self.reader.n_columns)
        slots = program.allocate(self.matrix.size)
        self.matrix.fill(program, slots)
        return program, slots

    def dense(self, source: Source, out: np.ndarray | None) -> np.ndarray:
        return map_rows(*self._filling, self.reader, source, out)

    def sparse(self, source: Source) -> Any:
        rows = SparseRows(self.matrix, self.reader.n_columns)
        matrix = rows.of_table(map_rows(rows.program, rows.slots, self.reader, source))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix


class SparseRows:
    """A matrix of functions as a `csr_array`, from each stencil's values and where they start.

    Every row has `width` entries, which may be 0 or share a column.
    """

    def __init__(self, matrix: FunctionMatrix, n_columns: int) -> None:
        self.program, self._size = Program(n_columns), matrix.size
        stencils = list(matrix.stencils(self.program))
        wanted = [slot for own in stencils for slot in own.values] + [own.start for own in stencils]
        self.slots, self.width = self.program.allocate(len(wanted)), len(wanted) - len(stencils)
        multiply(self.program, self.slots, np.array(wanted, np.intp))
        self._places = [(own.columns.astype(np.int32), own.offsets) for own in stencils]

    def __call__(self, blocks: Blocks) -> csr_array:
        table = np.empty((len(blocks[0]), len(self.slots)))
        return self.of_table(evaluate(self.program, blocks, Output(self.slots[0], table)))

    def of_table(self, table: np.ndarray) -> csr_array:
        """The matrix, from what the program leaves in its slots."""
        data, starts = table[:, : self.width].flatten(), table[:, self.width :]
        columns = [np.empty((len(table), 0), np.int32)] + [
            own.take(np.nan_to_num(start).astype(np.intp)[:, None] + offsets)
            for (own, offsets), start in zip(self._places, starts.T, strict=True)
        ]
        indices = np.hstack(columns).ravel()
        discarded = np.flatnonzero(indices == NO_COLUMN)
        data[discarded], indices[discarded] = data[discarded] * 0.0, 0
        pointers = np.arange(len(table) + 1, dtype=np.int32 if data.size < 2**31 else np.intp)
        return csr_array((data, indices, pointers * self.width), (len(table), self._size))


def map_rows(
    program: Program,
    slots: np.ndarray,
    reader: Reader,
    source: Source,
    out: np.ndarray | None = None,
    run: Run = evaluate,
    order: Literal["C", "F"] = "C",
) -> np.ndarray:
    """What the program leaves in consecutive slots, as an (N, len(slots)) array."""
    is_borrowed = out is not None
    if is_borrowed:
        _check_out(out, source.n_rows, len(slots))
    elif source.n_rows is not None:
        out = np.empty((source.n_rows, len(slots)), order=order)
    parts, done = [np.empty((0, len(slots)))], 0
    for chunk in reader.chunks(source):
        if out is None:
            parts.append(part := np.empty((chunk.n_rows, len(slots))))
        elif len(part := out[done : done + chunk.n_rows]) < chunk.n_rows:
            raise ValueError(f"out has {len(out)} rows, but X has more.")
        blocks = reader.blocks(chunk)
        if is_borrowed and any(np.shares_memory(out, block) for block in blocks):
            raise ValueError("out overlaps X. Give it memory of its own.")
        if part.size:
            run(program, blocks, Output(slots[0], part))
        done += chunk.n_rows
    if out is None:
        return np.concatenate(parts)
    if done != len(out):
        raise ValueError(f"out has {len(out)} rows, but X has {done}.")
    return out


def _check_out(out: object, n_rows: int | None, n_columns: int) -> None:
    if not (isinstance(out, np.ndarray) and out.dtype == np.float64 and out.flags.aligned):
        raise TypeError("out must be a NumPy array of float64.")
    if not out.flags.writeable:
        raise ValueError("out is read-only. Pass an array that can be written.")
    if out.shape[1:] != (n_columns,) or n_rows not in (None, len(out)):
        rows = "N" if n_rows is None else n_rows
        raise ValueError(f"out must have shape ({rows}, {n_columns}), not {out.shape}.")
