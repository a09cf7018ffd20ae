"""Vectors of doubles for Numba, on LLVM's portable vector IR.

`+`, `-`, `*` and `/` work on vectors of one width, and a number beside a vector stands for that
number in every lane. Memory is addressed as `(array, index, position)`: consecutive doubles from
`array[index, position]` on, with no bounds check.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, typing
from numba.extending import lower_builtin, models, register_model, type_callable

from fastbasis.kernels.jit import intrinsic
from fastbasis.kernels.target import LANES, WIDTH

Vector = Any
"""In annotations: a value of a `VectorType`, which exists only in compiled code."""


class VectorType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector{width}")


def doubles(width: int) -> Any:
    return ir.VectorType(ir.DoubleType(), width)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, doubles(vector.width))


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(first, second, mask)


def call_llvm(builder: Any, name: str, *operands: Any) -> Any:
    kind = operands[0].type
    signature = ir.FunctionType(kind, [kind] * len(operands))
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.{name}.v{kind.count}f64"
    )
    return builder.call(function, operands)


def element_pointer(context: Any, builder: Any, array_type: Any, place: Any) -> Any:
    """The address of `array[index, position]`, where `place` holds those three values."""
    array = context.make_array(array_type)(context, builder, place[0])
    start = builder.mul(place[1], builder.extract_value(array.shape, 1))
    return builder.gep(array.data, [builder.add(start, place[2])], inbounds=True)


def emit_prefetch(builder: Any, pointer: Any) -> None:
    int32 = ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), *map(int32, (0, 3, 1))])


def _widen(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    if isinstance(kind, VectorType):
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(ir.Constant(doubles(width), None), number, ir.IntType(32)(0))
    return shuffle(builder, first, first, [0] * width)


def _result_type(*operands: Any) -> VectorType | None:
    return next((operand for operand in operands if isinstance(operand, VectorType)), None)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Lift `emit(builder, *vectors)` to a Numba lowering that also takes plain numbers."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        width = signature.return_type.width
        operands = zip(values, signature.args, strict=True)
        return emit(builder, *(_widen(context, builder, *operand, width) for operand in operands))

    return lower


def _define_operator(symbols: tuple[Any, ...], instruction: str) -> None:
    lower = _lanewise(lambda builder, left, right: getattr(builder, instruction)(left, right))
    for symbol in symbols:
        type_callable(symbol)(lambda _: lambda left, right: _result_type(left, right))
        for pair in (
            (VectorType, VectorType),
            (VectorType, types.Number),
            (types.Number, VectorType),
        ):
            lower_builtin(symbol, *pair)(lower)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv,), "fdiv")


def _unary(emit: Callable[[Any, Any], Any]) -> Any:
    return intrinsic(lambda _, vector: (vector(vector), _lanewise(emit)))


def _on_bits(emit: Callable[[Any, Any], Any]) -> Any:
    def lower(builder: Any, vector: Any) -> Any:
        bits = builder.bitcast(vector, ir.VectorType(ir.IntType(64), vector.type.count))
        return builder.bitcast(emit(builder, bits), vector.type)

    return _unary(lower)


sqrt = _unary(lambda builder, vector: call_llvm(builder, "sqrt", vector))
floor = _unary(lambda builder, vector: call_llvm(builder, "floor", vector))

# The double 2⁵² + e holds the integer e in its low bits. The first function turns that double into
# 2^(e - 1023). The second turns any positive double with that exponent into 2⁵² + e.
low_bits_to_exponent = _on_bits(lambda builder, bits: builder.shl(bits, bits.type(52)))
exponent_to_low_bits = _on_bits(
    lambda builder, bits: builder.or_(builder.lshr(bits, bits.type(52)), bits.type(0x433 << 52))
)


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend`, in one rounding where the CPU can."""
    signature = typing.signature(_result_type(left, right, addend), left, right, addend)
    return signature, _lanewise(lambda builder, *vectors: call_llvm(builder, "fmuladd", *vectors))


@intrinsic
def where_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then if left < right else otherwise`, lane by lane. NaN is not less than anything."""

    def emit(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)

    operands = (left, right, then, otherwise)
    return typing.signature(_result_type(*operands), *operands), _lanewise(emit)


def _loader(width: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = element_pointer(context, builder, signature.args[0], values)
        return builder.load(builder.bitcast(pointer, doubles(width).as_pointer()), align=8)

    return intrinsic(
        lambda _, array, index, position: (VectorType(width)(array, types.intp, types.intp), emit)
    )


def _splatter(width: int) -> Any:
    same = _lanewise(lambda _, vector: vector)
    return intrinsic(lambda _, number: (VectorType(width)(types.float64), same))


load, splat = _loader(WIDTH), _splatter(WIDTH)  # `splat` puts one number in every lane.
load_pair, splat_pair = _loader(2 * LANES), _splatter(2 * LANES)  # A pair is two registers.
load_quad = _loader(4)  # A quad is four doubles, whatever the CPU.


@intrinsic
def store(_: Any, array: Any, index: Any, position: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        pointer = element_pointer(context, builder, array, values)
        builder.store(values[3], builder.bitcast(pointer, values[3].type.as_pointer()), align=8)

    return types.void(array, types.intp, types.intp, vector), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any, position: Any) -> Any:
    """Start to fetch a cache line. Any address is safe."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        emit_prefetch(builder, element_pointer(context, builder, array, values))

    return types.void(array, types.intp, types.intp), emit


def _halved(builder: Any, vector: Any, width: int) -> Any:
    """Add the halves of a vector until it has this width."""
    while (half := vector.type.count // 2) >= width:
        halves = (shuffle(builder, vector, vector, [*range(at, at + half)]) for at in (0, half))
        vector = builder.fadd(*halves)
    return vector


@intrinsic
def fold(_: Any, vector: Any) -> Any:
    """The sum of the quads that make up a vector."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _halved(builder, values[0], 4)

    return VectorType(4)(vector), emit


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.extract_element(_halved(builder, values[0], 1), ir.IntType(32)(0))

    return types.float64(vector), emit


@intrinsic
def transpose(_: Any, quads: Any) -> Any:
    """The four columns of the 4×4 matrix whose rows are four quads."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        rows = cgutils.unpack_tuple(builder, values[0])
        woven = [
            [shuffle(builder, top, bottom, lanes) for top, bottom in (rows[:2], rows[2:])]
            for lanes in ([0, 4, 2, 6], [1, 5, 3, 7])
        ]
        halves = ([0, 1, 4, 5], [2, 3, 6, 7])
        columns = [shuffle(builder, top, bottom, half) for half in halves for top, bottom in woven]
        return context.make_tuple(builder, quads, columns)

    return quads(quads), emit
