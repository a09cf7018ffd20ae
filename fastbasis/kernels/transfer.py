"""Copies between users' arrays, of any strides, and the slots of a tile."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastbasis.kernels.jit import array_at, helper, pointer_at
from fastbasis.kernels.program import FIRST_COLUMN, ONE, Span, address, in_whole_vectors
from fastbasis.kernels.target import WIDTH
from fastbasis.kernels.vector import fma, load, load_quad, splat, store, transpose

ADDRESS, N_COLUMNS, ROW_STEP, COLUMN_STEP, ITEM_SIZE = range(5)


def describe(blocks: Sequence[np.ndarray]) -> np.ndarray:
    """2-D float64 or float32 arrays as rows of integers, so that one kernel serves all layouts."""
    fields: list[tuple[int, ...]] = []
    for block in blocks:
        (down, across), size = block.strides, block.itemsize
        fields.append((address(block), block.shape[1], down // size, across // size, size))
    return np.array(fields, np.intp) if fields else np.empty((0, 5), np.intp)


@helper
def _first_address(block: np.ndarray, row: int) -> int:
    return block[ADDRESS] + row * block[ROW_STEP] * block[ITEM_SIZE]


@helper
def span_of(block: np.ndarray, start: int, stop: int) -> Span:
    """The addresses between which some rows lie. Nothing, unless they lie close together."""
    close = abs(block[COLUMN_STEP]) == 1 and 0 < block[ROW_STEP] <= 2 * block[N_COLUMNS]
    return _first_address(block, start), _first_address(block, stop if close else start)


@helper
def _rows_in_quads(block: np.ndarray, n_rows: int, widest_step: int) -> int:
    """How many of the rows can be moved in 4×4 squares.

    The quad of a row of two or three runs on past it. That takes another row after it, and a row
    step of at most `widest_step`.
    """
    n_columns, row_step = block[N_COLUMNS], block[ROW_STEP]
    if block[COLUMN_STEP] != 1 or block[ITEM_SIZE] != 8 or not 2 <= n_columns <= row_step:
        return 0
    if n_columns >= 4:
        return n_rows & -4
    return (n_rows - 1) & -4 if row_step <= widest_step else 0


@helper
def load_square(array: np.ndarray, index: int, position: int) -> tuple:
    """Four quads from consecutive rows of an array, transposed."""
    return transpose((
        load_quad(array, index, position),
        load_quad(array, index + 1, position),
        load_quad(array, index + 2, position),
        load_quad(array, index + 3, position),
    ))  # fmt: skip


@helper
def _read_column(block: np.ndarray, first: int, out: np.ndarray) -> None:
    doubles, singles = pointer_at(first, np.float64), pointer_at(first, np.float32)
    row_step = block[ROW_STEP]
    if block[ITEM_SIZE] == 8:
        for row in range(len(out)):
            out[row] = doubles[row * row_step]
    else:
        for row in range(len(out)):
            out[row] = singles[row * row_step]


@helper
def _read_block(block: np.ndarray, start: int, n_rows: int, tile: np.ndarray, slot: int) -> None:
    """Copy some rows of a block to consecutive slots."""
    n_columns, row_step = block[N_COLUMNS], block[ROW_STEP]
    done = _rows_in_quads(block, n_rows, row_step)
    matrix = array_at(_first_address(block, start), (n_rows, row_step), np.float64)
    for row in range(0, done, 4):
        if n_columns < 4:
            square = load_square(matrix, row, 0)
            store(tile, slot, row, square[0])
            store(tile, slot + 1, row, square[1])
            if n_columns == 3:
                store(tile, slot + 2, row, square[2])
            continue
        for group in range(0, n_columns, 4):
            column = min(group, n_columns - 4)
            square = load_square(matrix, row, column)
            for offset in range(4):
                store(tile, slot + column + offset, row, square[offset])
    for column in range(n_columns if done < n_rows else 0):
        first = _first_address(block, start + done) + column * block[COLUMN_STEP] * block[ITEM_SIZE]
        _read_column(block, first, tile[slot + column, done:n_rows])


@helper
def read_tile(blocks: np.ndarray, start: int, n_rows: int, tile: np.ndarray) -> None:
    """Fill `ONE` and the slots after it. The last row is repeated up to a multiple of `WIDTH`."""
    end = FIRST_COLUMN
    for index in range(len(blocks)):
        _read_block(blocks[index], start, n_rows, tile, end)
        end += blocks[index, N_COLUMNS]
    for row in range(n_rows, in_whole_vectors(n_rows)):
        for slot in range(FIRST_COLUMN, end):
            tile[slot, row] = tile[slot, n_rows - 1]
    for row in range(0, n_rows, WIDTH):
        one = splat(1.0)
        for slot in range(FIRST_COLUMN, end):
            one = fma(load(tile, slot, row), 0.0, one)
        store(tile, ONE, row, one)


@helper
def write_tile(tile: np.ndarray, slot: int, block: np.ndarray, start: int, n_rows: int) -> None:
    """Copy consecutive slots to a float64 block, times `ONE`: a missing input gives NaN."""
    n_columns, row_step = block[N_COLUMNS], block[ROW_STEP]
    done = _rows_in_quads(block, n_rows, n_columns)  # What it overwrites must be written later.
    matrix = array_at(_first_address(block, start), (n_rows, row_step), np.float64)
    for row in range(0, done, 4):
        ones = (tile[ONE, row], tile[ONE, row + 1], tile[ONE, row + 2], tile[ONE, row + 3])
        for group in range(0, n_columns, 4):
            column = max(0, min(group, n_columns - 4))
            square = load_square(tile, slot + column, row)
            for offset in range(4):
                store(matrix, row + offset, column, square[offset] * ones[offset])
    for column in range(n_columns if done < n_rows else 0):
        first = _first_address(block, start + done) + column * block[COLUMN_STEP] * 8
        out = pointer_at(first, np.float64)
        values, marks = tile[slot + column, done:], tile[ONE, done:]
        for row in range(n_rows - done):
            out[row * row_step] = values[row] * marks[row]
