"""The Gram matrix of many functions. Workers share it, so memory does not grow with their number.

They fill a panel of tiles together, then take windows of the matrix in turn. Each entry gets its
tiles in the same order, whoever adds them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastbasis.kernels.copying import load_square
from fastbasis.kernels.jit import helper, intrinsic, kernel, take_ticket
from fastbasis.kernels.program import Program, Step, in_whole_vectors, step_kernel
from fastbasis.kernels.runner import Blocks, Output, Runner, aligned_zeros, slices
from fastbasis.kernels.target import LANES, SLOT_PADDING, WIDTH
from fastbasis.kernels.threads import in_parallel, run_workers, workers_for
from fastbasis.kernels.vector import (
    call_llvm,
    doubles,
    element_pointer,
    load,
    prefetch,
    shuffle,
    store,
)

STRIP = max(4, LANES)
"""A *strip* is this many slots whose values have been interleaved, so that each row is a vector."""
ACROSS = 3 * STRIP
"""The register tile is one strip down and three across."""
UNROLL = 4

_TILE_ROWS = 768 // STRIP  # Three strips stay in L1 while the others stream past.
_BAND = 144  # Slots that stay in L2.
_PANEL_BYTES = 6 << 20  # At least. A panel grows with the matrix, which each one reads and writes.
_WINDOWS_EACH = 12  # So that the last ones leave little idle time.


@intrinsic
def add_outer_tile(
    _: Any, tile: Any, left: Any, right: Any, n_rows: Any, sums: Any, at: Any
) -> Any:
    """`sums[at[0] + i, at[1] + j] += Σ row[left + i] * row[right + j]`, for strips.

    Here i < `STRIP` and j < `ACROSS`. The rows are `n_rows`, rounded up to `UNROLL`.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        array, left, right, n_rows, matrix, corner = values
        index, vector = n_rows.type, doubles(STRIP)

        def pointer(kind: Any, owner: Any, *places: tuple[Any, int]) -> Any:
            down, across = (builder.add(start, index(offset)) for start, offset in places)
            return element_pointer(context, builder, kind, (owner, down, across))

        def as_vector(address: Any) -> Any:
            return builder.bitcast(address, vector.as_pointer())

        def broadcast(address: Any) -> Any:
            lone = builder.insert_element(vector(None), builder.load(address), ir.IntType(32)(0))
            return shuffle(builder, lone, lone, [0] * STRIP)

        columns, zero = range(0, ACROSS, STRIP), vector(None)
        totals = [[cgutils.alloca_once_value(builder, zero) for _ in columns] for _ in range(STRIP)]
        end = builder.mul(n_rows, index(STRIP))
        with cgutils.for_range_slice(builder, index(0), end, index(UNROLL * STRIP)) as (start, _):
            for row in range(0, UNROLL * STRIP, STRIP):
                places = [pointer(tile, array, (right, slot), (start, row)) for slot in columns]
                rights = [builder.load(as_vector(place), align=8) for place in places]
                for lane, line in enumerate(totals):
                    factor = broadcast(pointer(tile, array, (left, 0), (start, row + lane)))
                    for other, total in zip(rights, line, strict=True):
                        so_far = builder.load(total)
                        builder.store(call_llvm(builder, "fmuladd", factor, other, so_far), total)
        top, first = cgutils.unpack_tuple(builder, corner)
        for lane, line in enumerate(totals):
            for column, total in zip(columns, line, strict=True):
                place = as_vector(pointer(sums, matrix, (top, lane), (first, column)))
                added = builder.fadd(builder.load(place, align=8), builder.load(total))
                builder.store(added, place, align=8)

    pair = types.UniTuple(types.intp, 2)
    return types.void(tile, types.intp, types.intp, types.intp, sums, pair), emit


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
    tile_bytes = 8 * _TILE_ROWS * program.n_slots
    n_tiles = n_workers * max(1, max(_PANEL_BYTES, 2 * size * size) // tile_bytes // n_workers)
    n_tiles = min(n_tiles, -(-n_rows // _TILE_ROWS))
    runner = Runner(program, blocks, n_workers, n_tiles=n_tiles, output=output)
    side = -(-size // ACROSS) * ACROSS
    sums, windows = aligned_zeros(side, side), _windows(size, n_workers)
    for start, stop in slices(n_rows, n_tiles * _TILE_ROWS):
        rows = range(start, stop, _TILE_ROWS)
        jobs = [(row, min(row + _TILE_ROWS, stop), 0) for row in rows]
        in_parallel(runner.work_on(jobs, runner.tiles), n_workers)
        arguments = runner.tiles, stop - start, first, windows, np.zeros(1, np.intp), sums
        run_workers(_add_windows, n_workers, *arguments)
    return sums
