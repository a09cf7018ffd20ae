"""How kernels are compiled: lazily, without the GIL, and cached wherever that is possible."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import cgutils
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import register_jitable
from numba.np.arrayobj import populate_array

# Fast math is off, since it would delete the checks for NaN. Kernels allocate nothing, so they need
# no reference counts, which threads would fight over.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


@functools.cache
def _sources_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class _KernelCache(FunctionCache):
    """Numba's cache, made safe to share and harmless to lose.

    Numba notices changes to a kernel's own file alone, and numbers the variants of a kernel in an
    index that two processes may write at once. Here each variant has files of its own, named after
    all that decides its machine code.
    """

    def _choose_files(self, signature: Any, codegen: Any) -> None:
        bounds_check = vars(numba.config)["BOUNDSCHECK"]
        variant = (self._index_key(signature, codegen), _sources_digest(), bounds_check)
        name = (
            f"{self._impl.filename_base}-{hashlib.sha256(repr(variant).encode()).hexdigest():.16}"
        )
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = IndexDataCacheFile(self.cache_path, name, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        self._choose_files(signature, context.codegen())
        with contextlib.suppress(Exception):  # Unpickling a damaged file can raise anything.
            return super().load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._choose_files(signature, compiled.codegen)
        with contextlib.suppress(OSError):
            self._impl.locator.ensure_cache_path()
            self.flush()  # Saving reads the index, which may be damaged.
            super().save_overload(signature, compiled)


def kernel(function: Callable[..., Any]) -> Any:
    """A compiled function that is called from Python, or by its address."""
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # If no folder is writable, every process compiles.
        compiled._cache = _KernelCache(function)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """A function that is compiled into the kernels that call it."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def intrinsic(definition: Callable[..., Any]) -> Any:
    """A function that is written in LLVM IR. Callers leave out the definition's first argument."""
    return numba.extending.intrinsic(definition)


@functools.cache
def address_of(compiled: Any, argument_types: tuple[Any, ...]) -> int:
    """Compile a kernel, and return the address of its machine code for `call_at`."""
    compiled.compile(argument_types)
    result = compiled.overloads[argument_types]
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


@intrinsic
def call_at(_: Any, address: Any, arguments: Any) -> Any:
    """Call the kernel at an address, so that the caller is compiled once for all callees."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        convention, nothing = context.call_conv, numba.types.none
        kind = convention.get_function_type(nothing, arguments.types)
        callee = builder.inttoptr(values[0], kind.as_pointer())
        unpacked = [builder.extract_value(values[1], index) for index in range(len(arguments))]
        status, _ = convention.call_function(builder, callee, nothing, arguments.types, unpacked)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return numba.types.void(numba.types.intp, arguments), emit


@intrinsic
def array_at(_: Any, address: Any, shape: Any, element: Any) -> Any:
    """The C-ordered array at an address. `shape` is a tuple, `element` a type like `np.float64`."""
    kind = numba.types.Array(element.dtype, len(shape), "C")

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        lengths = cgutils.unpack_tuple(builder, values[1])
        strides = [context.get_constant(numba.intp, kind.dtype.bitwidth // 8)]
        for length in lengths[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        data = builder.inttoptr(values[0], array.data.type)
        populate_array(array, data, lengths, strides, strides[-1], meminfo=None)
        return array._getvalue()

    return kind(numba.intp, numba.types.UniTuple(numba.intp, len(shape)), element), emit


@intrinsic
def pointer_at(_: Any, address: Any, element: Any) -> Any:
    """An address as a pointer, whose negative indices go backwards and do not wrap around."""
    pointer = numba.types.CPointer(element.dtype)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(pointer))

    return pointer(numba.intp, element), emit


@intrinsic
def take_ticket(_: Any, counter: Any) -> Any:
    """Return `counter[0]` and add one to it. No two threads get the same number."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        first = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", first, context.get_constant(numba.intp, 1), "monotonic")

    return numba.intp(counter), emit
