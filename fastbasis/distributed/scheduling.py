"""Running tasks on whichever Dask scheduler is in force."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.callbacks

from fastbasis.kernels.threads import thread_limit

_BRANCHES = 4


def merged_in_tree(merge: Callable[..., Any], leaves: Sequence[Any]) -> Any:
    """A delayed `merge(*leaves)`, done a few neighbours at a time."""
    task = dask.delayed(merge, name="fastbasis-merge")
    while len(leaves) > 1:
        leaves = [task(*leaves[at : at + _BRANCHES]) for at in range(0, len(leaves), _BRANCHES)]
    return leaves[0]


def compute(
    result: Any, counts: Sequence[Any] = (), advance: Callable[[int], None] | None = None
) -> Any:
    """A delayed result. `advance` gets each of the delayed `counts` when it is ready."""
    client: Any = getattr(dask.base.get_scheduler(), "__self__", None)
    if not hasattr(client, "scheduler_info"):
        keys = {count.key for count in counts}

        def after_task(key: Any, value: Any, *state: Any) -> None:
            if advance and key in keys:
                advance(value)

        callbacks = [*dask.callbacks.Callback.active, (None, None, None, after_task, None)]
        options = {"callbacks": callbacks, "num_workers": thread_limit()}
        return dask.compute(result, *counts, optimize_graph=False, **options)[0]

    from distributed import as_completed

    futures = client.compute([result, *counts], optimize_graph=False)
    try:
        for future in as_completed(futures[1:]):
            count = future.result()
            future.release()  # or the loss of its worker would have its partition done again
            if advance:
                advance(count)
        return futures[0].result()
    finally:
        client.cancel(futures)  # After an error or Ctrl-C, the cluster stops too.
