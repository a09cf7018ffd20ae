"""Copy rows out of users' arrays into one matrix, and check their size on the way."""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.jit import array_at, helper, kernel, pointer_at
from fastbasis.kernels.runner import Blocks
from fastbasis.kernels.threads import run_workers, share_of, workers_for
from fastbasis.kernels.transfer import (
    ADDRESS,
    COLUMN_STEP,
    ITEM_SIZE,
    N_COLUMNS,
    ROW_STEP,
    describe,
)
from fastbasis.kernels.vector import load_quad, store

_PIECE_VALUES = 1024  # They are checked while they are still in L1.
_CYCLES_PER_VALUE = 3
ALL_ROWS = np.empty(0, np.intp)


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
    is_beyond, n_workers = np.zeros(1, bool), workers_for(_CYCLES_PER_VALUE * out.size)
    run_workers(_gather, n_workers, describe(blocks), positions, out, limit, is_beyond)
    return not is_beyond[0]
