"""The innermost loop of the Gram matrix: a block of dot products that stays in registers."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastbasis.kernels.jit import intrinsic
from fastbasis.kernels.target import LANES, REGISTERS
from fastbasis.kernels.vector import (
    VectorType,
    call_llvm,
    doubles,
    element_pointer,
    emit_prefetch,
    shuffle,
)

LEFT, RIGHT = (6 if REGISTERS == 32 else 3), 4
"""The register tile: the dot products of `LEFT` slots with `RIGHT` slots."""


def _sum_lanes(builder: Any, vectors: list[Any]) -> Any:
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
        quads = [_sum_lanes(builder, [builder.load(cell) for cell in line]) for line in sums]
        return context.make_tuple(builder, result, quads)

    return result(tile, types.intp, types.intp, types.intp, types.intp), emit
