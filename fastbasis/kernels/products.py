"""Dot products between slots: the register tile, and the Gram matrix built from it."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastbasis.kernels.jit import helper, intrinsic, kernel
from fastbasis.kernels.program import Program, Step, step_kernel
from fastbasis.kernels.runner import Blocks, Output, Runner, aligned_zeros, slices, total
from fastbasis.kernels.target import LANES, REGISTERS, SLOT_STRIDE, TILE_ROWS, WIDTH
from fastbasis.kernels.threads import run_workers, workers_for
from fastbasis.kernels.vector import (
    VectorType,
    call_llvm,
    doubles,
    element_pointer,
    emit_prefetch,
    fma,
    load,
    load_quad,
    prefetch,
    shuffle,
    store,
)

LEFT, RIGHT = (6 if REGISTERS == 32 else 3), 4
"""The register tile: the dot products of `LEFT` slots with `RIGHT` slots."""

PRODUCTS_PER_CYCLE = 2 * LANES

_L1_SLOTS = 12  # Left slots that stay in L1 while the right ones stream past.
_L2_SLOTS = 96  # The side of a square of sums that stays in L2, with the slots that it reads.
_LARGEST_PRIVATE_GRAM = 600  # Above this, workers share one matrix and divide its squares.
_PANEL_BYTES = 12 << 20


def _sum_lanes(builder: Any, vectors: list[Any]) -> Any:
    """The quad of the sums of four vectors."""

    def fold(first: Any, second: Any, run: int) -> Any:
        starts = range(0, LANES, 2 * run)
        even = [s + side + lane for s in starts for side in (0, LANES) for lane in range(run)]
        odd = [lane + run for lane in even]
        return builder.fadd(*(shuffle(builder, first, second, lanes) for lanes in (even, odd)))

    pairs = fold(*vectors[:2], 1), fold(*vectors[2:], 1)
    if LANES == 2:
        return shuffle(builder, *pairs, [0, 1, 2, 3])
    quads = fold(*pairs, 2)
    if LANES == 4:
        return quads
    return builder.fadd(*(shuffle(builder, quads, quads, [*range(s, s + 4)]) for s in (0, 4)))


@intrinsic
def _register_tile(_: Any, tile: Any, left: Any, right: Any, n_rows: Any, upcoming: Any) -> Any:
    """`tile[left : left+LEFT, :n] @ tile[right : right+RIGHT, :n].T`, as one quad a left slot.

    n is `n_rows` rounded up to `2 * LANES`. Meanwhile the slot `upcoming` is fetched into cache.
    """
    result = types.UniTuple(VectorType(4), LEFT)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        array, left, right, n_rows, upcoming = values
        index, vector = n_rows.type, doubles(LANES)
        left, right, upcoming = (
            element_pointer(context, builder, tile, (array, slot, index(0)))
            for slot in (left, right, upcoming)
        )

        def read(first: Any, slot: int, row: Any) -> Any:
            pointer = builder.gep(builder.gep(first, [row]), [index(slot * SLOT_STRIDE)])
            return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=8)

        zero = ir.Constant(vector, None)
        sums = [
            [cgutils.alloca_once_value(builder, zero) for _ in range(RIGHT)] for _ in range(LEFT)
        ]
        with cgutils.for_range_slice(builder, index(0), n_rows, index(2 * LANES)) as (start, _):
            emit_prefetch(builder, builder.gep(upcoming, [start]))
            for row in (start, builder.add(start, index(LANES))):
                lefts = [read(left, slot, row) for slot in range(LEFT)]
                for column in range(RIGHT):
                    factor = read(right, column, row)
                    for other, line in zip(lefts, sums, strict=True):
                        so_far = builder.load(line[column])
                        builder.store(
                            call_llvm(builder, "fmuladd", other, factor, so_far), line[column]
                        )
        quads = [_sum_lanes(builder, [builder.load(cell) for cell in line]) for line in sums]
        return context.make_tuple(builder, result, quads)

    return result(tile, types.intp, types.intp, types.intp, types.intp), emit


@helper
def _add_staircase(
    tile: np.ndarray,
    n_rows: int,
    firsts: tuple[int, int],
    widths: np.ndarray,
    window: tuple[int, int, int, int],
    sums: np.ndarray,
) -> None:
    """`sums[i, j] += tile[firsts[0] + i] @ tile[firsts[1] + j]` for j < `widths[i // LEFT]`.

    Only i and j within `window` (top, bottom, start, stop) are visited.
    """
    top, bottom, start, stop = window
    for band in range(top, bottom, _L1_SLOTS):
        band_end = min(band + _L1_SLOTS, bottom)
        widest = max(widths[band // LEFT], widths[(band_end - 1) // LEFT])
        for right in range(start, min(stop, widest), RIGHT):
            upcoming = firsts[1] + right + RIGHT
            for left in range(band, band_end, LEFT):
                if right < widths[left // LEFT]:
                    for offset in range(LEFT):
                        prefetch(sums, left + offset, right)
                    dots = _register_tile(
                        tile, firsts[0] + left, firsts[1] + right, n_rows, upcoming
                    )
                    for offset in range(LEFT):
                        so_far = load_quad(sums, left + offset, right)
                        store(sums, left + offset, right, so_far + dots[offset])
                upcoming += 1


@step_kernel
def _add_products(step: Step) -> None:
    left, right, top = step.inputs[0], step.inputs[1], step.inputs[2]
    window = (0, LEFT * len(step.outputs), 0, step.sums.shape[1])
    _add_staircase(step.tile, step.n_rows, (left, right), step.outputs, window, step.sums[top:])


def padded(size: int) -> int:
    """The side of a matrix of sums that has room for whole register tiles."""
    return -(-size // 12) * 12


def _tile_widths(widths: np.ndarray) -> np.ndarray:
    return np.maximum.reduceat(widths, np.arange(0, len(widths), LEFT))


def staircase_cycles(widths: np.ndarray) -> float:
    return (
        1.1 * LEFT * float(np.sum(-(-_tile_widths(widths) // RIGHT) * RIGHT)) / PRODUCTS_PER_CYCLE
    )


def add_products(program: Program, left: int, right: int, widths: np.ndarray, top: int = 0) -> None:
    """Add a step: `sums[top + i, j] += tile[left + i] @ tile[right + j]` for j < `widths[i]`.

    `widths` only rises or only falls. Other entries near the staircase are spoilt. Rows past
    `n_rows` must be zero on one side.
    """
    inputs = (left, right, top)
    program.add(_add_products, inputs, _tile_widths(widths), cycles=staircase_cycles(widths))


@kernel
def _add_squares(
    worker: int,
    n_workers: int,
    tiles: np.ndarray,
    n_rows: int,
    first: int,
    widths: np.ndarray,
    sums: np.ndarray,
) -> None:
    size = LEFT * len(widths)
    done = 0
    for top in range(0, size, _L2_SLOTS):
        bottom = min(top + _L2_SLOTS, size)
        for start in range(0, bottom, _L2_SLOTS):
            area = (bottom - top) * (_L2_SLOTS if start < top else (bottom - top) // 2)
            owner = min((2 * done + area) * n_workers // (size * size), n_workers - 1)
            done += area
            if owner != worker:
                continue
            window = (top, bottom, start, start + _L2_SLOTS)
            for index in range((n_rows + TILE_ROWS - 1) // TILE_ROWS):
                length = min(TILE_ROWS, n_rows - index * TILE_ROWS)
                _add_staircase(tiles[index], length, (first, first), widths, window, sums)


def _shared_gram(
    program: Program, blocks: Blocks, slots: np.ndarray, output: Output | None
) -> np.ndarray:
    """Fill a panel of tiles, then divide the squares of the one Gram matrix among the workers."""
    n_rows, size = len(blocks[0]), len(slots)
    n_workers = workers_for(n_rows * size * size / (2 * PRODUCTS_PER_CYCLE))
    tile_bytes = 8 * SLOT_STRIDE * program.n_slots
    n_tiles = n_workers * max(1, max(_PANEL_BYTES // tile_bytes, 8) // n_workers)
    n_tiles = min(n_tiles, -(-n_rows // TILE_ROWS))
    runner = Runner(program, blocks, n_workers, n_tiles=n_tiles, output=output)
    sums = aligned_zeros(padded(size), padded(size))
    widths = _tile_widths(np.arange(1, size + 1))
    for start, stop in slices(n_rows, n_tiles * TILE_ROWS):
        runner.run([
            (index % n_workers, row, min(row + TILE_ROWS, stop), index, 0)
            for index, row in enumerate(range(start, stop, TILE_ROWS))
        ])  # fmt: skip
        run_workers(
            _add_squares, n_workers, runner.tiles, stop - start, int(slots[0]), widths, sums
        )
    return sums


def gram(
    program: Program, blocks: Blocks, slots: np.ndarray, output: Output | None = None
) -> np.ndarray:
    """AᵀA, where the columns of A are consecutive slots that the program fills. Uses it up."""
    size = len(slots)
    if size > _LARGEST_PRIVATE_GRAM:
        sums = _shared_gram(program, blocks, slots, output)
    else:
        add_products(program, slots[0], slots[0], np.arange(1, size + 1))
        sums = total(program, blocks, (padded(size), padded(size)), output)
    symmetric = np.empty((size, size))
    _mirror_lower(sums, symmetric)
    return symmetric


@kernel
def _mirror_lower(lower: np.ndarray, symmetric: np.ndarray) -> None:
    for start in range(0, len(symmetric), 64):
        for row in range(start, len(symmetric)):
            for column in range(start, min(start + 64, row + 1)):
                symmetric[row, column] = symmetric[column, row] = lower[row, column]


@kernel
def _repeat_fmas(worker: int, n_workers: int, tiles: np.ndarray, repeats: int) -> None:
    tile = tiles[worker]
    first, second, third = load(tile, 0, 0), load(tile, 1, 0), load(tile, 2, 0)
    number = tile[3, 0]
    for _ in range(repeats):
        first = fma(first, number, number)
        second = fma(second, number, number)
        third = fma(third, number, number)
    store(tile, 0, 0, first + second + third)


def fma_burst(repeats: int) -> int:
    """Do nothing but FMAs in registers, on all cores, and count the flops: the peak to aim at."""
    n_workers, repeats = workers_for(1e12), 32 * repeats
    run_workers(_repeat_fmas, n_workers, np.full((n_workers, 4, WIDTH), 0.5), repeats)
    return n_workers * repeats * 3 * WIDTH * 2
