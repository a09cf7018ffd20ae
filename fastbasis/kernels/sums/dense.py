"""Dot products between slots, blocked for the caches: staircases of them, and the Gram matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastbasis.kernels.jit import intrinsic, kernel
from fastbasis.kernels.program import Program, Step, step_kernel
from fastbasis.kernels.runner import Blocks, Output, total
from fastbasis.kernels.steps.arithmetic import dot
from fastbasis.kernels.sums.wide import add_interleaving, wide_gram
from fastbasis.kernels.target import (
    L1_BYTES,
    LANES,
    LEFT,
    PRIVATE_GRAM_VALUES,
    PRODUCTS_PER_CYCLE,
    RIGHT,
)
from fastbasis.kernels.threads import workers_for
from fastbasis.kernels.vector import (
    VectorType,
    call_llvm,
    doubles,
    element_pointer,
    emit_prefetch,
    load_quad,
    prefetch,
    shuffle,
    store,
)

_LARGEST_PRIVATE_GRAM = 640  # Above this, workers share one matrix unless theirs stay in cache.


def _sums_of_four(builder: Any, vectors: list[Any]) -> Any:
    """The quad of the sums of four vectors."""

    def fold(first: Any, second: Any, run: int) -> Any:
        starts = range(0, LANES, 2 * run)
        even = [s + side + lane for s in starts for side in (0, LANES) for lane in range(run)]
        odd = [lane + run for lane in even]
        return builder.fadd(*(shuffle(builder, first, second, lanes) for lanes in (even, odd)))

    pairs = fold(vectors[0], vectors[1], 1), fold(vectors[2], vectors[3], 1)
    if LANES == 2:
        return shuffle(builder, *pairs, [0, 1, 2, 3])
    quads = fold(*pairs, 2)
    if LANES == 4:
        return quads
    return builder.fadd(*(shuffle(builder, quads, quads, [*range(s, s + 4)]) for s in (0, 4)))


@intrinsic
def register_tile(_: Any, tile: Any, left: Any, right: Any, n_rows: Any, upcoming: Any) -> Any:
    """`tile[left : left+LEFT, :n] @ tile[right : right+RIGHT, :n].T`, as one quad a left slot.

    n is `n_rows` rounded up to `2 * LANES`. Meanwhile as many doubles are fetched into cache,
    from the address `upcoming` on.
    """
    result = types.UniTuple(VectorType(4), LEFT)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        array, left, right, n_rows, upcoming = values
        index, vector = n_rows.type, doubles(LANES)
        upcoming = builder.inttoptr(upcoming, ir.DoubleType().as_pointer())

        def read(first: Any, slot: int, row: Any) -> Any:
            place = (array, builder.add(first, index(slot)), row)
            pointer = element_pointer(context, builder, tile, place)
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
        quads = [_sums_of_four(builder, [builder.load(cell) for cell in line]) for line in sums]
        return context.make_tuple(builder, result, quads)

    return result(tile, types.intp, types.intp, types.intp, types.intp), emit


@step_kernel
def _add_products(step: Step) -> None:
    """Loads hide behind the arithmetic: of the next right slots, then of the next tile's data."""
    tile, sums, widths, n_rows = step.tile, step.sums, step.params, step.n_rows
    first_left, first_right, slot_bytes = step.inputs[0], step.inputs[1], tile.strides[0]
    (fetched, last), spare = step.next_inputs, step.next_targets
    height, band_size = LEFT * len(widths), max(1, L1_BYTES // (slot_bytes * LEFT)) * LEFT
    for band in range(0, height, band_size):
        band_end, is_warm = min(band + band_size, height), band > 0 or height <= band_size
        for right in range(0, max(widths[band // LEFT], widths[(band_end - 1) // LEFT]), RIGHT):
            next_slot = np.intp(tile.ctypes.data) + (first_right + right + RIGHT) * slot_bytes
            for left in range(band, band_end, LEFT):
                if right >= widths[left // LEFT]:
                    continue
                for offset in range(LEFT):
                    prefetch(sums, left + offset, right)
                if fetched >= last:
                    (fetched, last), spare = spare, (0, 0)
                if is_warm and fetched < last:
                    upcoming, fetched = fetched, fetched + 8 * n_rows
                else:
                    upcoming, next_slot = next_slot, next_slot + slot_bytes
                dots = register_tile(tile, first_left + left, first_right + right, n_rows, upcoming)
                for offset in range(LEFT):
                    so_far = load_quad(sums, left + offset, right)
                    store(sums, left + offset, right, so_far + dots[offset])


@step_kernel
def _add_squares(step: Step) -> None:
    totals = step.sums[step.params[0]]
    for index in range(len(step.inputs)):
        totals[index] += dot(step.tile, step.n_rows, step.inputs[index], step.inputs[index])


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
    program.add(_add_products, (left, right), (), params=tile_widths, cycles=cycles)


def add_gram(program: Program, slots: np.ndarray, n_targets: int) -> tuple[int, int]:
    """Add steps for the lower triangle of AᵀA, where consecutive slots are the columns of A.

    Products between the last `n_targets` may hold anything, and their squares go in the last row
    of the sums. Returns the shape of the sums.
    """
    n_functions, side = len(slots) - n_targets, padded(len(slots))
    if n_functions:
        widths = np.minimum(np.arange(1, len(slots) + 1), n_functions)
        add_products(program, slots[0], slots[0], widths)
    if n_targets:
        program.add(_add_squares, slots[n_functions:], (), params=[side], cycles=n_targets / LANES)
    return side + 1, side


def prepare_gram(
    program: Program, slots: np.ndarray, n_targets: int = 0, output: Output | None = None
) -> Callable[[Blocks], np.ndarray]:
    """A function from rows to AᵀA, where the program fills consecutive slots with A. Uses it up.

    Products between two different ones of the last `n_targets` columns may hold anything.
    """
    size = len(slots)
    is_cached = workers_for(1e12) * size**2 <= PRIVATE_GRAM_VALUES
    if size > _LARGEST_PRIVATE_GRAM and not is_cached and 2 * n_targets < size:
        add_interleaving(program, slots)
        return lambda blocks: _symmetric(wide_gram(program, blocks, slots, output), size, 0)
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
