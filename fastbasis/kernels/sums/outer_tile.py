"""The innermost loop of a wide Gram matrix: a sum of outer products that stays in registers."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastbasis.kernels.jit import intrinsic
from fastbasis.kernels.target import LANES
from fastbasis.kernels.vector import call_llvm, doubles, element_pointer, shuffle

STRIP = max(4, LANES)
"""A *strip* is this many slots whose values have been interleaved, so that each row is a vector."""
ACROSS = 3 * STRIP
"""The register tile is one strip down and three across."""
UNROLL = 4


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
