"""The Gram matrix of many functions. Workers share it, so memory does not grow with their number.

They fill a panel of tiles together, then take windows of the matrix in turn. Each entry gets its
tiles in the same order, whoever adds them.
"""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.jit import helper, kernel, take_ticket
from fastbasis.kernels.program import Program, Step, in_whole_vectors, step_kernel
from fastbasis.kernels.runner import Blocks, Output, Runner, aligned_zeros, slices
from fastbasis.kernels.sums.outer_tile import ACROSS, STRIP, add_outer_tile
from fastbasis.kernels.target import LANES, SLOT_PADDING, WIDTH
from fastbasis.kernels.threads import run_workers, workers_for
from fastbasis.kernels.transfer import load_square
from fastbasis.kernels.vector import load, prefetch, store

_TILE_ROWS = 768 // STRIP  # Three strips stay in L1 while the others stream past.
_BAND = 144  # Slots that stay in L2.
_PANEL_BYTES = 6 << 20  # At least. A panel grows with the matrix, which each one reads and writes.
_WINDOWS_EACH = 12  # So that the last ones leave little idle time.


@step_kernel
def _interleave(step: Step) -> None:
    """Turn slots into strips, through some scratch slots."""
    tile, scratch, n_rows = step.tile, step.outputs[0], in_whole_vectors(step.n_rows)
    for strip in step.inputs:
        for part in range(0, STRIP, 4):
            for row in range(0, n_rows, 4):
                square = load_square(tile, strip + part, row)
                for offset in range(4):
                    store(tile, scratch, STRIP * (row + offset) + part, square[offset])
        for position in range(0, STRIP * n_rows, WIDTH):
            store(tile, strip, position, load(tile, scratch, position))


@helper
def _add_window(
    tile: np.ndarray, n_rows: int, first: int, window: np.ndarray, sums: np.ndarray
) -> None:
    top, bottom, start, stop = window[0], window[1], window[2], window[3]
    share = -(-ACROSS * tile.shape[1] // (8 * _BAND // STRIP))  # Lines of the next right strips.
    for right in range(start, stop, ACROSS):
        fetched = 0
        for left in range(max(top, right), bottom, STRIP):
            for offset in range(STRIP):
                for column in range(0, ACROSS + 7, 8):
                    prefetch(sums, left + offset, right + min(column, ACROSS - 1))
            for _ in range(share):
                prefetch(tile, first + right + ACROSS, fetched)
                fetched += 8
            add_outer_tile(tile, first + left, first + right, n_rows, sums, (left, right))


@kernel
def _add_windows(
    worker: int,
    n_workers: int,
    tiles: np.ndarray,
    n_rows: int,
    first: int,
    windows: np.ndarray,
    tickets: np.ndarray,
    sums: np.ndarray,
) -> None:
    tile_rows = tiles.shape[2] - SLOT_PADDING
    number = take_ticket(tickets)
    while number < len(windows):
        for start in range(0, n_rows, tile_rows):
            length = min(tile_rows, n_rows - start)
            _add_window(tiles[start // tile_rows], length, first, windows[number], sums)
        number = take_ticket(tickets)


def _windows(size: int, n_workers: int) -> np.ndarray:
    """Rows of top, bottom, start and stop that cover the lower triangle, the largest first."""
    width = ACROSS * max(1, size * size // (2 * _BAND * ACROSS * _WINDOWS_EACH * n_workers))
    windows = [
        (top, bottom, start, min(start + width, bottom))
        for top in range(0, size, _BAND)
        for bottom in [min(top + _BAND, size)]
        for start in range(0, bottom, width)
    ]
    return np.array(sorted(windows, key=_area, reverse=True), np.intp)


def _area(window: tuple[int, int, int, int]) -> int:
    top, bottom, start, stop = window
    return (bottom - max(top, start)) * (stop - start)


def add_interleaving(program: Program, slots: np.ndarray) -> None:
    """Add the last step for `wide_gram`. It spoils up to `STRIP - 1` slots after these."""
    scratch = program.allocate(STRIP + ACROSS)[-STRIP:]  # The last register tiles run on, too.
    program.add(_interleave, slots[::STRIP], scratch, cycles=len(slots))
    program.tile_rows = _TILE_ROWS


def wide_gram(
    program: Program, blocks: Blocks, slots: np.ndarray, output: Output | None
) -> np.ndarray:
    """A matrix that starts with the lower triangle of AᵀA."""
    n_rows, size, first = len(blocks[0]), len(slots), int(slots[0])
    n_workers = workers_for(n_rows * size * size / (4 * LANES))
    tile_bytes = 8 * program.tile_rows * program.n_slots
    n_tiles = n_workers * max(1, max(_PANEL_BYTES, 2 * size * size) // tile_bytes // n_workers)
    n_tiles = min(n_tiles, -(-n_rows // program.tile_rows))
    runner = Runner(program, blocks, n_workers, n_tiles=n_tiles, output=output)
    side = -(-size // ACROSS) * ACROSS
    sums, windows = aligned_zeros(side, side), _windows(size, n_workers)
    for start, stop in slices(n_rows, n_tiles * program.tile_rows):
        runner.run([
            (index % n_workers, row, min(row + program.tile_rows, stop), index, 0)
            for index, row in enumerate(range(start, stop, program.tile_rows))
        ])  # fmt: skip
        arguments = runner.tiles, stop - start, first, windows, np.zeros(1, np.intp), sums
        run_workers(_add_windows, n_workers, *arguments)
    return sums
