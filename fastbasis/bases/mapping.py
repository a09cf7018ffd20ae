"""Run a program over every row of a source, for one row of results each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from fastbasis.bases.reader import Reader
from fastbasis.bases.terms import Term, fill_product
from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import Blocks, Output, evaluate
from fastbasis.sources import Schema, Source

Run = Callable[[Program, Blocks, Output], object]


def design_program(terms: Sequence[Term], schema: Schema) -> tuple[Program, np.ndarray, Reader]:
    """The program for the design matrix, the slots that it fills, and the reader of its columns."""
    reader = Reader(terms, schema)
    program = Program(reader.n_columns)
    slots = program.allocate(sum(term.places.size for term in terms))
    for term in terms:
        if term.places.size:
            factors = [reader.wire(factor) for factor in term.factors]
            fill_product(program, factors, slots[term.places.ravel()])
    return program, slots, reader


def map_rows(
    program: Program,
    slots: np.ndarray,
    reader: Reader,
    source: Source,
    out: np.ndarray | None = None,
    weights: list[np.ndarray] | None = None,
    run: Run = evaluate,
    order: Literal["C", "F"] = "C",
) -> np.ndarray:
    """What the program leaves in consecutive slots, as an (N, len(slots)) array.

    If the source has weights, they are appended to `weights` a chunk at a time.
    """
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
        if weights is not None and chunk.weights is not None:
            weights.append(chunk.weights)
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
