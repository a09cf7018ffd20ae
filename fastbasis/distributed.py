"""Work on Dask data where it lies: a task for each partition, and a tree that merges them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.callbacks

from fastbasis.kernels.threads import limited_to, thread_limit
from fastbasis.sources import Partitioned, Request, Source

_BRANCHES = 4


def map_reduce(
    source: Partitioned,
    request: Request,
    read: Callable[[Source, int], Any],
    merge: Callable[[Any, Any], Any],
    advance: Callable[[int], None],
) -> Any:
    """`read(partition, number)` for each partition, merged in order, a few neighbours at a time."""
    tasks = source.map(functools.partial(_read, read), request)
    results = [task[0] for task in tasks]
    merging = dask.delayed(functools.partial(_merge, merge), name="fastbasis-merge")
    while len(results) > 1:
        starts = range(0, len(results), _BRANCHES)
        results = [merging(*results[start : start + _BRANCHES]) for start in starts]
    return _compute(results[0], [task[1] for task in tasks], advance)


def _read(read: Callable[[Source, int], Any], partition: Source, number: int) -> tuple[Any, int]:
    with limited_to(1):  # Dask runs a task on each core already.
        return read(partition, number), partition.n_rows or 0


def _merge(merge: Callable[[Any, Any], Any], *results: Any) -> Any:
    with limited_to(1):
        return functools.reduce(merge, results)


def _compute(result: Any, counts: Sequence[Any], advance: Callable[[int], None]) -> Any:
    """A delayed result. `advance` gets each of the delayed `counts` when it is ready."""
    client: Any = getattr(dask.base.get_scheduler(), "__self__", None)
    if not hasattr(client, "scheduler_info"):
        keys = {count.key for count in counts}

        def after_task(key: Any, value: Any, *state: Any) -> None:
            if key in keys:
                advance(value)

        callbacks = [*dask.callbacks.Callback.active, (None, None, None, after_task, None)]
        options = {"callbacks": callbacks, "num_workers": thread_limit()}
        return dask.compute(result, *counts, optimize_graph=False, **options)[0]

    from distributed import as_completed

    futures = client.compute([result, *counts], optimize_graph=False)
    try:
        for future in as_completed(futures[1:]):
            count = future.result()
            future.release()  # Otherwise losing its worker would redo its partition.
            advance(count)
        return futures[0].result()
    finally:
        client.cancel(futures)  # After an error or Ctrl-C, the cluster stops too.
