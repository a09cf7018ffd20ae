"""Progress reports: a bar that appears once work runs long, or the caller's own function."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

Progress = bool | Callable[[int, int | None], object] | None

PATIENCE = 1.0  # seconds of work before a bar appears unasked


class Reporter:
    """A context manager for the progress of one call, which may make several passes."""

    def __init__(self, progress: Progress, total: int | None) -> None:
        if not (progress is None or isinstance(progress, bool) or callable(progress)):
            raise TypeError(
                f"progress must be None, True, False or a function of (rows_done, rows_total), "
                f"not {progress!r}."
            )
        self._progress = progress
        self._total = total
        self._done = self._n_passes = 0
        self._bar: Any = None
        self._due = time.monotonic() + PATIENCE if progress is None else float("inf")

    def next_pass(self) -> Callable[[int], None]:
        """Count from 0. Returns `advance(n_rows)`, to be called as rows are finished."""
        self._done, self._n_passes = 0, self._n_passes + 1
        if self._bar is not None:
            self._bar.set_description(f"pass {self._n_passes}", refresh=False)
            self._bar.reset()
        elif self._progress is True and sys.stderr is not None:
            self._open_bar()
        return self._advance

    def __enter__(self) -> Reporter:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def _advance(self, n_rows: int) -> None:
        self._done += n_rows
        if self._bar is not None:
            self._bar.update(n_rows)
        elif callable(self._progress):
            self._progress(self._done, self._total)
        elif time.monotonic() >= self._due and self._done != self._total and _someone_is_watching():
            self._open_bar()

    def _open_bar(self) -> None:
        from tqdm.auto import tqdm

        self._bar = tqdm(
            total=self._total,
            initial=self._done,
            unit=" rows",
            unit_scale=True,
            leave=self._progress is True,
        )


def _someone_is_watching() -> bool:
    in_notebook = "ipykernel" in sys.modules
    return _is_terminal(sys.stderr) or (in_notebook and sys.stderr is not None)


def _is_terminal(stream: Any) -> bool:
    try:
        return stream.isatty()
    except (AttributeError, ValueError, OSError):  # It is None, closed, or a program's own object.
        return False


class Metered:
    """Passes on the kernels' reports, but no more than a chunk's rows: some are done twice."""

    def __init__(self, advance: Callable[[int], None], n_rows: int) -> None:
        self._advance, self._left = advance, n_rows

    def _report(self, n_rows: int) -> None:
        if (step := min(n_rows, self._left - 1)) > 0:
            self._left -= step
            self._advance(step)

    def __enter__(self) -> Callable[[int], None]:
        return self._report

    def __exit__(self, error: object, *details: object) -> None:
        if error is None:
            self._advance(self._left)
