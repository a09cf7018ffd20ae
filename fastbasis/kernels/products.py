"""Dot products between slots, blocked for the caches: staircases of them, and the Gram matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastbasis.kernels.jit import helper, kernel
from fastbasis.kernels.program import Program, Span, Step, step_kernel
from fastbasis.kernels.register_tile import LEFT, RIGHT, register_tile
from fastbasis.kernels.runner import Blocks, Output, Runner, aligned_zeros, slices, total
from fastbasis.kernels.target import LANES, SLOT_PADDING, WIDTH
from fastbasis.kernels.threads import run_workers, workers_for
from fastbasis.kernels.vector import fma, load, load_quad, prefetch, splat, store, sum_lanes

PRODUCTS_PER_CYCLE = 2 * LANES

# Of left slots, which stay in L1 while the right ones stream past.
_L1_BYTES = 13_500 if LANES < 8 else 26_000
_L2_SLOTS = 96  # The side of a square of sums that stays in L2, with the slots that it reads.
_LARGEST_PRIVATE_GRAM = 800  # Above this, workers share one matrix and divide its squares.
_PANEL_BYTES = 6 << 20  # At least. A panel grows with the matrix, which each one reads and writes.


@helper
def _address(array: np.ndarray) -> Any:
    return np.intp(array.ctypes.data)


@helper
def _add_staircase(
    tile: np.ndarray,
    n_rows: int,
    firsts: tuple[int, int],
    widths: np.ndarray,
    window: tuple[int, int, int, int],
    sums: np.ndarray,
    next_data: tuple[Span, Span],
) -> None:
    """`sums[i, j] += tile[firsts[0] + i] @ tile[firsts[1] + j]` for j < `widths[i // LEFT]`.

    Only i and j within `window` (top, bottom, start, stop) are visited. Loads from memory hide
    behind the arithmetic: those of the next right slots and, once these are warm, `next_data`.
    """
    (fetched, last), spare = next_data
    slot_bytes = tile.strides[0]
    band_size = max(1, _L1_BYTES // (slot_bytes * LEFT)) * LEFT
    top, bottom, start, stop = window
    for band in range(top, bottom, band_size):
        is_warm = band > top or bottom - top <= band_size
        band_end = min(band + band_size, bottom)
        widest = max(widths[band // LEFT], widths[(band_end - 1) // LEFT])
        for right in range(start, min(stop, widest), RIGHT):
            next_slot = _address(tile) + (firsts[1] + right + RIGHT) * slot_bytes
            for left in range(band, band_end, LEFT):
                if right < widths[left // LEFT]:
                    for offset in range(LEFT):
                        prefetch(sums, left + offset, right)
                    if fetched >= last:
                        (fetched, last), spare = spare, (0, 0)
                    if is_warm and fetched < last:
                        upcoming, fetched = fetched, fetched + 8 * n_rows
                    else:
                        upcoming, next_slot = next_slot, next_slot + slot_bytes
                    dots = register_tile(
                        tile, firsts[0] + left, firsts[1] + right, n_rows, upcoming
                    )
                    for offset in range(LEFT):
                        so_far = load_quad(sums, left + offset, right)
                        store(sums, left + offset, right, so_far + dots[offset])


@step_kernel
def _add_products(step: Step) -> None:
    firsts = step.inputs[0], step.inputs[1]
    window = (0, LEFT * len(step.outputs), 0, step.sums.shape[1])
    next_data = step.next_inputs, step.next_targets
    _add_staircase(step.tile, step.n_rows, firsts, step.outputs, window, step.sums, next_data)


@step_kernel
def _add_squares(step: Step) -> None:
    totals = step.sums[step.outputs[0]]
    for index in range(len(step.inputs)):
        squares = splat(0.0)
        for row in range(0, step.n_rows, WIDTH):
            value = load(step.tile, step.inputs[index], row)
            squares = fma(value, value, squares)
        totals[index] += sum_lanes(squares)


def padded(size: int) -> int:
    """The side of a matrix of sums that has room for whole register tiles."""
    return -(-size // 12) * 12


def _tile_widths(widths: np.ndarray) -> np.ndarray:
    return np.maximum.reduceat(widths, np.arange(0, len(widths), LEFT))


def gram_cycles(size: float, n_targets: int = 0) -> float:
    """About the cost of a row in `add_gram`."""
    return 0.55 * (size**2 - n_targets**2) / PRODUCTS_PER_CYCLE


def add_products(program: Program, left: int, right: int, widths: np.ndarray) -> None:
    """Add a step: `sums[i, j] += tile[left + i] @ tile[right + j]` for j < `widths[i]`.

    `widths` only rises or only falls. Other entries near the staircase are spoilt. Rows past
    `n_rows` must be zero on one side.
    """
    tile_widths = _tile_widths(widths)
    n_products = LEFT * RIGHT * sum(-(-width // RIGHT) for width in tile_widths.tolist())
    cycles = 1.1 * n_products / PRODUCTS_PER_CYCLE
    program.add(_add_products, (left, right), tile_widths, cycles=cycles)


def add_gram(program: Program, slots: np.ndarray, n_targets: int) -> tuple[int, int]:
    """Add steps for the lower triangle of AᵀA, where consecutive slots are the columns of A.

    The last `n_targets` are never multiplied by each other, and their squares go in the last row
    of the sums. Returns the shape of the sums.
    """
    n_functions, side = len(slots) - n_targets, padded(len(slots))
    if n_functions:
        widths = np.minimum(np.arange(1, len(slots) + 1), n_functions)
        add_products(program, slots[0], slots[0], widths)
    if n_targets:
        program.add(_add_squares, slots[n_functions:], [side], cycles=n_targets / LANES)
    return side + 1, side


@kernel
def _add_windows(
    worker: int,
    n_workers: int,
    tiles: np.ndarray,
    n_rows: int,
    first: int,
    widths: np.ndarray,
    sums: np.ndarray,
) -> None:
    size = LEFT * len(widths)
    done, tile_rows = 0, tiles.shape[2] - SLOT_PADDING
    for top in range(0, size, _L2_SLOTS):
        bottom = min(top + _L2_SLOTS, size)
        for start in range(0, bottom, _L2_SLOTS):
            area = (bottom - top) * (_L2_SLOTS if start < top else (bottom - top) // 2)
            owner = min((2 * done + area) * n_workers // (size * size), n_workers - 1)
            done += area
            if owner != worker:
                continue
            window = (top, bottom, start, start + _L2_SLOTS)
            for index in range((n_rows + tile_rows - 1) // tile_rows):
                length = min(tile_rows, n_rows - index * tile_rows)
                lefts = _address(tiles[index + 1 :]) + (first + top) * tiles.strides[1]
                upcoming = (lefts, lefts + (bottom - top) * tiles.strides[1]), (0, 0)
                _add_staircase(tiles[index], length, (first, first), widths, window, sums, upcoming)


def _shared_gram(
    program: Program, blocks: Blocks, slots: np.ndarray, output: Output | None
) -> np.ndarray:
    """Fill a panel of tiles, then divide the squares of the one Gram matrix among the workers."""
    n_rows, size = len(blocks[0]), len(slots)
    n_workers = workers_for(n_rows * size * size / (2 * PRODUCTS_PER_CYCLE))
    tile_bytes = 8 * program.tile_rows * program.n_slots
    n_tiles = n_workers * max(1, max(_PANEL_BYTES, 2 * size * size) // tile_bytes // n_workers)
    n_tiles = min(n_tiles, -(-n_rows // program.tile_rows))
    runner = Runner(program, blocks, n_workers, n_tiles=n_tiles, output=output)
    sums = aligned_zeros(padded(size), padded(size))
    first, widths = int(slots[0]), _tile_widths(np.arange(1, size + 1))
    for start, stop in slices(n_rows, n_tiles * program.tile_rows):
        runner.run([
            (index % n_workers, row, min(row + program.tile_rows, stop), index, 0)
            for index, row in enumerate(range(start, stop, program.tile_rows))
        ])  # fmt: skip
        run_workers(_add_windows, n_workers, runner.tiles, stop - start, first, widths, sums)
    return sums


def prepare_gram(
    program: Program, slots: np.ndarray, n_targets: int = 0, output: Output | None = None
) -> Callable[[Blocks], np.ndarray]:
    """A function from rows to AᵀA, where the program fills consecutive slots with A. Uses it up.

    Products between two different ones of the last `n_targets` columns may hold anything.
    """
    size = len(slots)
    if size > _LARGEST_PRIVATE_GRAM and 2 * n_targets < size:
        return lambda blocks: _symmetric(_shared_gram(program, blocks, slots, output), size, 0)
    shape = add_gram(program, slots, n_targets)
    return lambda blocks: _symmetric(total(program, blocks, shape, output), size, n_targets)


def _symmetric(sums: np.ndarray, size: int, n_targets: int) -> np.ndarray:
    symmetric = np.empty((size, size))
    _mirror_lower(sums, symmetric, n_targets)
    return symmetric


@kernel
def _mirror_lower(lower: np.ndarray, symmetric: np.ndarray, n_targets: int) -> None:
    for start in range(0, len(symmetric), 64):
        for row in range(start, len(symmetric)):
            for column in range(start, min(start + 64, row + 1)):
                symmetric[row, column] = symmetric[column, row] = lower[row, column]
    for target in range(n_targets):
        place = len(symmetric) - n_targets + target
        symmetric[place, place] = lower[-1, target]
