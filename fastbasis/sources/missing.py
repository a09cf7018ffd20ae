"""Finds the rows that cannot be fitted: those with missing values, and those of weight 0."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

import numpy as np

from fastbasis.sources.chunk import Chunk, Missing, rows_per_chunk

_CACHED_VALUES = 1 << 17


def check_missing(missing: object) -> Missing:
    if isinstance(missing, str) and missing in ("raise", "drop"):
        return cast(Missing, missing)
    raise ValueError(f'missing must be "raise" or "drop", not {missing!r}.')


def weights_are_positive(chunk: Chunk) -> bool:
    """Whether every weight is finite and above 0, or there are none."""
    weights = chunk.weights
    if weights is None or not len(weights):
        return True
    return bool(weights.min() > 0 and weights.max() < np.inf)


def screen(chunk: Chunk, missing: Missing) -> Iterator[tuple[Chunk, int]]:
    """Yields the usable rows in pieces, perhaps empty ones, each with its count of dropped rows.

    A row of weight 0 is left out but not counted, whatever it holds. Any error is raised before
    the first piece is yielded.
    """
    complete = _is_complete(chunk)
    if complete and weights_are_positive(chunk):
        yield chunk, 0
        return
    for piece in _pieces(chunk):
        if piece.weights is not None and (piece.weights < 0).any():
            row = int(np.argmax(piece.weights < 0))
            raise ValueError(
                f"The weight in {piece.describe_row(row)} is negative ({piece.weights[row]:g}). "
                f"Weights are relative precisions: give 0 to leave a row out."
            )
    if missing == "raise":
        for piece in _pieces(chunk):
            bad = has_weight(piece) & ~_usable(piece, complete)
            if bad.any():
                raise ValueError(_complaint(piece, int(np.argmax(bad))))
    for piece in _pieces(chunk):
        present = has_weight(piece)
        keep = present if missing == "raise" else present & _usable(piece, complete)
        dropped = int(np.count_nonzero(present) - np.count_nonzero(keep))
        yield piece if keep.all() else piece.take(keep), dropped


def _pieces(chunk: Chunk) -> Iterator[Chunk]:
    width = sum(block.shape[1] for block in _blocks(chunk)) + len(chunk.labels)
    return chunk.pieces(rows_per_chunk(width + 2))


def _blocks(chunk: Chunk) -> tuple[np.ndarray, ...]:
    """All the floats but the weights."""
    offsets = () if chunk.offsets is None else (chunk.offsets[:, None],)
    return chunk.numbers + chunk.targets + offsets


def _codes(chunk: Chunk) -> list[np.ndarray]:
    return [column.codes for column in (*chunk.labels, chunk.groups) if column is not None]


def _is_complete(chunk: Chunk) -> bool:
    """Whether all values but the weights are there and finite."""
    for block in _blocks(chunk):
        if not all(finite.all() for _, finite in _finite_parts(block)):
            return False
    return all(codes.min(initial=0) >= 0 for codes in _codes(chunk))


def _finite_parts(block: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """`isfinite` of a few rows at a time, with the first row of each part."""
    # NumPy is slow along short rows that it cannot join, so go down the columns there.
    narrow = block.shape[1] < 8 and not block.flags.c_contiguous
    step = max(64, _CACHED_VALUES // max(1, block.shape[1]))
    for start in range(0, len(block), step):
        yield start, np.isfinite(block[start : start + step], order="F" if narrow else "K")


def has_weight(chunk: Chunk) -> np.ndarray:
    """A mask of the rows whose weight is not 0."""
    return np.ones(chunk.n_rows, bool) if chunk.weights is None else chunk.weights != 0


def _usable(chunk: Chunk, complete: bool) -> np.ndarray:
    usable = np.ones(chunk.n_rows, bool) if chunk.weights is None else np.isfinite(chunk.weights)
    if complete:
        return usable
    for block in _blocks(chunk):
        for start, finite in _finite_parts(block):
            if finite.flags.f_contiguous:
                usable[start : start + len(finite)] &= finite.all(axis=1)
            else:
                usable[start + np.flatnonzero(~finite) // block.shape[1]] = False
    for codes in _codes(chunk):
        usable &= codes >= 0
    return usable


def _complaint(chunk: Chunk, row: int) -> str:
    column, value = next(cell for cell in _cells(chunk, row) if not np.isfinite(cell[1]))
    what = "A missing value (NaN, NaT or null)" if np.isnan(value) else "An infinite value"
    return (
        f"{what} is in {chunk.describe_row(row)}, {column}; rows count from 0. "
        f'Correct it, or pass missing="drop" to skip such rows.'
    )


def _cells(chunk: Chunk, row: int) -> Iterator[tuple[str, float]]:
    """Each value of a row, with the name of its column."""
    origin = chunk.origin
    for j, value in enumerate(v for block in chunk.numbers for v in block[row]):
        yield chunk.describe_number(j), value
    for j, column in enumerate(chunk.labels):
        yield chunk.describe_label(j), np.nan if column.codes[row] < 0 else 0
    targets = [value for block in chunk.targets for value in block[row]]
    for k, value in enumerate(targets):
        if origin.target_names:
            yield f"column {origin.target_names[k]!r} (y)", value
        else:
            yield "y" if len(targets) == 1 else f"column {k} of y", value
    if chunk.weights is not None:
        yield origin.weight_title, chunk.weights[row]
    if chunk.offsets is not None:
        yield origin.offset_title, chunk.offsets[row]
    yield origin.group_title, np.nan
