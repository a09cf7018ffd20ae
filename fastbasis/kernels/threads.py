"""The threads that run kernels, and the limits on them and on BLAS's threads.

Our threads sleep whenever they wait. OpenMP's and BLAS's spin, and on a busy machine a spinning
thread takes the core from the very thread that it waits for.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from numbers import Integral
from typing import Any

import numba

from fastbasis.kernels.jit import helper
from fastbasis.kernels.target import CYCLES_PER_WAKING, CYCLES_PER_WORKER

_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)
_UNCHANGED = contextlib.nullcontext()


def limited_to(threads: int | None) -> contextlib.AbstractContextManager[None]:
    """Use at most this many threads inside the block. None changes nothing."""
    return _UNCHANGED if threads is None else _limited_to(threads)


@contextlib.contextmanager
def _limited_to(threads: int) -> Iterator[None]:
    if not isinstance(threads, Integral) or threads < 1:
        raise ValueError(f"threads must be a positive integer or None, not {threads!r}.")
    token = _limit.set(threads)
    try:
        yield
    finally:
        _limit.reset(token)


def thread_limit() -> int | None:
    """The user's `threads=` for the call in progress."""
    return _limit.get()


def _default_threads() -> int:
    """Numba's number of threads, read without starting its threading layer."""
    try:
        numba.threading_layer()
    except ValueError:
        return vars(numba.config)["NUMBA_NUM_THREADS"]
    return numba.get_num_threads()


def workers_for(cycles: float) -> int:
    """How many threads should share this much work."""
    useful = int(min(cycles / CYCLES_PER_WORKER, math.sqrt(cycles / CYCLES_PER_WAKING)))
    return 1 if useful < 2 else min(useful, _limit.get() or _default_threads())


@helper
def share_of(worker: int, n_workers: int, n_rows: int) -> range:
    """A worker's rows, when they are divided evenly."""
    return range(n_rows * worker // n_workers, n_rows * (worker + 1) // n_workers)


class _Pool:
    """Threads that sleep until there is a task. A task may start late, or never.

    The standard library's pool would refuse tasks once the main thread has ended.
    """

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._size = 0

    def offer(self, tasks: list[Callable[[], None]]) -> None:
        with contextlib.suppress(RuntimeError):  # The system may allow no more threads.
            while self._size < len(tasks):
                threading.Thread(target=self._serve, name="fastbasis-worker", daemon=True).start()
                self._size += 1
        for task in tasks[: self._size]:
            self._tasks.put(task)

    def _serve(self) -> None:
        while True:
            self._tasks.get()()


def in_parallel(work: Callable[[int], object], n_workers: int) -> None:
    """Call `work(0)` to `work(n_workers - 1)` on that many threads, this one among them.

    The calls must not wait for each other: if a thread is slow to start, another makes its call.
    """
    if n_workers == 1:
        work(0)
        return
    unclaimed = deque(range(n_workers))
    errors: list[Exception] = []
    locks = [threading.Lock() for _ in range(n_workers)]  # Each is held while its thread works.

    def take_part(lock: threading.Lock) -> None:
        with lock:
            while (worker := _next_of(unclaimed)) is not None:
                try:
                    work(worker)
                except Exception as error:
                    errors.append(error)

    def wait() -> None:
        for lock in locks:
            with lock:
                pass

    try:
        _pool.offer([functools.partial(take_part, lock) for lock in locks[1:]])
        take_part(locks[0])
        wait()
    except BaseException:  # After Ctrl-C, no thread may go on using the caller's arrays.
        unclaimed.clear()
        wait()
        raise
    if errors:
        raise errors[0]


def _next_of(numbers: deque[int]) -> int | None:
    try:
        return numbers.popleft()
    except IndexError:
        return None


def run_workers(body: Any, n_workers: int, *arguments: Any) -> None:
    """Run the kernel `body(worker, n_workers, *arguments)` once for each worker, in parallel."""
    in_parallel(lambda worker: body(worker, n_workers, *arguments), n_workers)


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _BlasLimits:
    """The limits that calls in progress have put on BLAS. The strictest one holds."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._limits: dict[object, tuple[int, int]] = {}  # For each call, its thread and its limit.
        self._unlimited: list[int] = []  # The threads that each library had before the first call.

    def set(self, call: object, threads: int | None) -> None:
        """Set one call's limit, or lift it with None. Doing so twice does no harm."""
        libraries, this_thread = _blas().lib_controllers, threading.get_ident()
        # From version 3.8 on, threadpoolctl ignores all threads but the one that last set a limit,
        # until that thread leaves a `limit` block. This block is over no library.
        with self._lock, _blas().select(user_api=[]).limit():
            self._unlimited = self._unlimited or [library.num_threads for library in libraries]
            if threads is None:
                self._limits.pop(call, None)
            else:
                self._limits[call] = this_thread, threads
            for library, count in zip(libraries, self._unlimited, strict=True):
                # MKL, and OpenBLAS on OpenMP, keep a limit for each calling thread.
                is_process_wide = getattr(library, "threading_layer", None) == "pthreads"
                for thread, limit in self._limits.values():
                    count = min(count, limit) if is_process_wide or thread == this_thread else count
                library.set_num_threads(count)
            if not self._limits:
                self._unlimited = []

    def forget_other_threads(self) -> None:
        """In a forked child, the calls on other threads will never end."""
        self._lock = threading.RLock()
        for call, (thread, _) in list(self._limits.items()):
            if thread != threading.get_ident():
                self.set(call, None)


@contextlib.contextmanager
def blas_limited_to(threads: int) -> Iterator[None]:
    """Keep BLAS to this many threads inside the block, and then leave it as it was."""
    call = object()
    try:
        _blas_limits.set(call, threads)
        yield
    finally:
        try:
            _blas_limits.set(call, None)
        except KeyboardInterrupt:
            _blas_limits.set(call, None)
            raise


_pool, _blas_limits = _Pool(), _BlasLimits()


def _after_fork() -> None:
    global _pool
    _pool = _Pool()
    _blas_limits.forget_other_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
