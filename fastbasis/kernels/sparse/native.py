"""BLAS, LAPACK and C's allocator, for kernels that work on many small matrices without the GIL."""

from __future__ import annotations

import functools
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import get_cython_function_address

from fastbasis.kernels.jit import intrinsic

GEMM, GEMV, SYMM, SYRK, TRMM, TRSM, TRSV, TRTRI = range(8)
"""Positions in `routines()`."""
LEFT, RIGHT, LOWER, PLAIN, TRANSPOSED = map(ord, "LRLNT")
"""Fortran's options. It reads the first byte of each integer."""

allocate: Any = numba.types.ExternalFunction("malloc", numba.intp(numba.intp))
release: Any = numba.types.ExternalFunction("free", numba.void(numba.intp))


@functools.cache
def routines() -> np.ndarray:
    """The addresses of SciPy's routines. A kernel that held them itself could not be cached."""
    names = "dgemm", "dgemv", "dsymm", "dsyrk", "dtrmm", "dtrsm", "dtrsv"
    blas = [("blas", name) for name in names]
    return np.array([
        get_cython_function_address(f"scipy.linalg.cython_{library}", name)
        for library, name in [*blas, ("lapack", "dtrtri")]
    ])  # fmt: skip


def _pointers(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    if hasattr(kind, "types"):  # It is a tuple.
        items = zip(kind.types, cgutils.unpack_tuple(builder, value), strict=True)
        return [pointer for item in items for pointer in _pointers(context, builder, *item)]
    if isinstance(kind, numba.types.Array):
        pointer = context.make_array(kind)(context, builder, value).data
    else:
        wanted = numba.int32 if isinstance(kind, numba.types.Integer) else numba.float64
        pointer = cgutils.alloca_once_value(builder, context.cast(builder, value, kind, wanted))
    return [builder.bitcast(pointer, cgutils.voidptr_t)]


@intrinsic
def call_fortran(_: Any, address: Any, arguments: Any) -> Any:
    """Call a routine with a nested tuple of numbers and arrays, which all go by reference."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        pointers = _pointers(context, builder, arguments, values[1])
        routine = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        builder.call(builder.inttoptr(values[0], routine.as_pointer()), pointers)

    return numba.void(numba.intp, arguments), emit
