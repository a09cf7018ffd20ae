"""The one place that starts threads."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from numbers import Integral
from typing import Any

import numba
import numpy as np

from fastbasis.kernels.jit import address_of, call_at, helper, kernel
from fastbasis.kernels.settings import Setting

_CYCLES_PER_WORKER = 1e6  # On less, a thread may lose more to a busy core than it gains.

_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)
_in_parallel_kernel = threading.Lock()
_addresses: dict[tuple[object, ...], int] = {}


def limited_to(threads: int | None) -> Setting:
    """Use at most this many threads inside the block. None changes nothing."""
    if threads is not None and (not isinstance(threads, Integral) or threads < 1):
        raise ValueError(f"threads must be a positive integer or None, not {threads!r}.")
    return Setting(_limit, threads or _limit.get())


def thread_limit() -> int | None:
    return _limit.get()


def workers_for(cycles: float) -> int:
    """How many threads should share this much work."""
    useful = int(cycles / _CYCLES_PER_WORKER)
    if useful < 2:
        return 1
    return min(useful, _limit.get() or numba.get_num_threads())


@helper
def share_of(worker: int, n_workers: int, n_rows: int) -> range:
    """A worker's rows, when they are divided evenly."""
    return range(n_rows * worker // n_workers, n_rows * (worker + 1) // n_workers)


def _share_out(address: int, n_workers: int, arguments: tuple[Any, ...]) -> None:
    for worker in numba.prange(n_workers):
        call_at(address, (numba.intp(worker), n_workers) + arguments)  # noqa: RUF005


_parallel_kernel = kernel(_share_out, parallel=True)


def _address_for(body: Any, arguments: tuple[Any, ...]) -> int:
    """Remembered by what decides the arguments' types, since `numba.typeof` is slow."""
    kinds = [
        (value.dtype, value.ndim, value.flags.num) if type(value) is np.ndarray else type(value)
        for value in arguments
    ]
    if (key := (body, *kinds)) not in _addresses:
        _addresses[key] = address_of(body, tuple(map(numba.typeof, (0, 0, *arguments))))
    return _addresses[key]


def run_workers(body: Any, n_workers: int, *arguments: Any) -> None:
    """Run the kernel `body(worker, n_workers, *arguments)` once for each worker, at once."""
    if n_workers == 1:
        body(0, 1, *arguments)
    elif _numba_threads_are_safe() and _in_parallel_kernel.acquire(blocking=False):
        try:
            _parallel_kernel(_address_for(body, arguments), n_workers, arguments)
        finally:
            _in_parallel_kernel.release()
    else:
        with ThreadPoolExecutor(n_workers) as pool:
            list(pool.map(lambda worker: body(worker, n_workers, *arguments), range(n_workers)))


@functools.cache
def _layer_and_its_process() -> tuple[str, int]:
    numba.get_num_threads()  # Chooses the layer.
    return numba.threading_layer(), os.getpid()


def _numba_threads_are_safe() -> bool:
    """GNU OpenMP kills a forked child; workqueue aborts if another thread is in any kernel."""
    layer, process = _layer_and_its_process()
    return process == os.getpid() and (layer != "workqueue" or threading.active_count() == 1)


def _note_layer_before_fork() -> None:
    with contextlib.suppress(ValueError):  # No layer yet: the child may start its own.
        numba.threading_layer()
        _layer_and_its_process()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_layer_before_fork)
