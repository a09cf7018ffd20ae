"""Copy rows of users' arrays, of any strides, to and from a tile, or into one matrix."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastbasis.kernels.jit import array_at, helper, kernel, pointer_at
from fastbasis.kernels.program import FIRST_COLUMN, ONE, Span, in_whole_vectors
from fastbasis.kernels.target import WIDTH
from fastbasis.kernels.threads import run_workers, share_of, workers_for
from fastbasis.kernels.vector import fma, load, load_quad, splat, store, transpose

Blocks = Sequence[np.ndarray]
"""2-D float arrays that stand side by side, and make up the columns of a program."""

ALL_ROWS = np.empty(0, np.intp)

ADDRESS, N_COLUMNS, ROW_STEP, COLUMN_STEP, ITEM_SIZE = range(5)  # The fields of `describe`.

_PIECE_VALUES = 1024  # So many values are copied at a time, and checked while they are in L1.


def describe(blocks: Blocks) -> np.ndarray:
    """Describe each block by a row of integers, so that one kernel serves all layouts."""
    fields: list[tuple[int, ...]] = []
    for block in blocks:
        (down, across), size = block.strides, block.itemsize
        fields.append((block.ctypes.data, block.shape[1], down // size, across // size, size))
    return np.array(fields, np.intp) if fields else np.empty((0, 5), np.intp)


@helper
def _first_address(block: np.ndarray, row: int) -> int:
    return block[ADDRESS] + row * block[ROW_STEP] * block[ITEM_SIZE]


@helper
def span_of(block: np.ndarray, start: int, stop: int) -> Span:
    """The memory that holds some rows. It is empty unless the rows lie close together."""
    close = abs(block[COLUMN_STEP]) == 1 and 0 < block[ROW_STEP] <= 2 * block[N_COLUMNS]
    return _first_address(block, start), _first_address(block, stop if close else start)


@helper
def _rows_in_quads(block: np.ndarray, n_rows: int, widest_step: int) -> int:
    """How many of the rows can be moved in 4×4 squares.

    If a row has only two or three values, its quad runs on into the next row. So the last row is
    left out, and the step between rows may be at most `widest_step`.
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
    done = _rows_in_quads(block, n_rows, n_columns)  # Quads may overrun only into our own rows.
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


@helper
def _copy_values(
    values: np.ndarray, block: np.ndarray, start: int, out: np.ndarray, first_column: int
) -> None:
    row_step = block[ROW_STEP]
    for column in range(block[N_COLUMNS]):
        first = start * row_step + column * block[COLUMN_STEP]
        for row in range(len(out)):
            out[row, np.uintp(first_column + column)] = values[first + row * row_step]


@helper
def _copy_block(block: np.ndarray, start: int, out: np.ndarray, first_column: int) -> None:
    """Fill some columns of `out` with the block's rows from `start` on."""
    n_columns = block[N_COLUMNS]
    if block[ITEM_SIZE] == 4:
        _copy_values(pointer_at(block[ADDRESS], np.float32), block, start, out, first_column)
    elif n_columns < 4 or block[COLUMN_STEP] != 1:
        _copy_values(pointer_at(block[ADDRESS], np.float64), block, start, out, first_column)
    else:
        matrix = array_at(block[ADDRESS], (start + len(out), block[ROW_STEP]), np.float64)
        for row in range(len(out)):
            for group in range(0, n_columns, 4):
                column = min(group, n_columns - 4)
                store(out, row, first_column + column, load_quad(matrix, start + row, column))


@helper
def _any_beyond(matrix: np.ndarray, limit: float) -> bool:
    values, count = pointer_at(matrix.ctypes.data, np.float64), 0
    for index in range(matrix.size):
        count += not abs(values[index]) < limit
    return count > 0


@kernel
def _gather(
    worker: int,
    n_workers: int,
    blocks: np.ndarray,
    positions: np.ndarray,
    out: np.ndarray,
    limit: float,
    is_beyond: np.ndarray,
) -> None:
    own = share_of(worker, n_workers, len(out))
    step = 1 if len(positions) else 8 + _PIECE_VALUES // (1 + out.shape[1])
    for start in range(own.start, own.stop, step):
        piece, column = out[start : min(start + step, own.stop)], 0
        for block in blocks:
            _copy_block(block, positions[start] if len(positions) else start, piece, column)
            column += block[N_COLUMNS]
        if _any_beyond(piece, limit):
            is_beyond[0] = True


def gather(
    blocks: Blocks, out: np.ndarray, positions: np.ndarray = ALL_ROWS, limit: float = np.inf
) -> bool:
    """`out[:] = np.hstack(blocks)[positions]`, for a C-ordered `out`; all the rows by default.

    Returns whether every value is below `limit` in magnitude. NaN is not.
    """
    is_beyond, n_workers = np.zeros(1, bool), workers_for(3 * out.size)
    run_workers(_gather, n_workers, describe(blocks), positions, out, limit, is_beyond)
    return not is_beyond[0]
