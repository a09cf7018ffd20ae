"""Run a program over rows: a tile at a time, on several threads, in slices that Ctrl-C can end."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from fastbasis.kernels.jit import array_at, call_at, helper, kernel
from fastbasis.kernels.program import Program, Span, Step, address
from fastbasis.kernels.settings import Setting
from fastbasis.kernels.target import SLOT_PADDING, TILE_ROWS, WIDTH
from fastbasis.kernels.threads import run_workers, share_of, workers_for
from fastbasis.kernels.transfer import describe, read_tile, span_of, write_tile


def _ignore(n_rows: int) -> None:
    pass


_on_rows: ContextVar[Callable[[int], None]] = ContextVar("on_rows", default=_ignore)

_CYCLES_PER_SLICE = 3e8  # For each worker: a tenth of a second.
_SPARE_SLOTS = 8  # Register tiles run a little past the last slot.
_NO_SUMS = np.empty((1, 0, 0))
_NO_WRITES = (0, describe([]))

Blocks = Sequence[np.ndarray]
"""2-D float arrays that stand side by side, and make up the columns of a program."""


class Output(NamedTuple):
    """Consecutive slots, from `first_slot` on, and the (N, count) array that receives them."""

    first_slot: int
    array: np.ndarray


def aligned_zeros(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    size = math.prod(shape)
    spacious = np.zeros(size + 8)
    start = -address(spacious) // 8 % 8
    return spacious[start : start + size].reshape(shape)


@helper
def _run_steps(
    listing: np.ndarray,
    tile: np.ndarray,
    n_rows: int,
    sums: np.ndarray,
    upcoming: tuple[Span, Span],
) -> None:
    for index in range(len(listing)):
        entry = listing[index]
        inputs = array_at(entry[1], (entry[2],), np.intp)
        outputs = array_at(entry[3], (entry[4],), np.intp)
        table = array_at(entry[5], (entry[6], entry[7]), np.float64)
        step = Step(tile, n_rows, inputs, outputs, table, sums, upcoming[0], upcoming[1])
        call_at(entry[0], (step,))


@helper
def _move_sums(recent: np.ndarray, total: np.ndarray) -> None:
    for row in range(recent.shape[0]):
        for column in range(recent.shape[1]):
            total[row, column] += recent[row, column]
            recent[row, column] = 0.0


@kernel
def _run_jobs(
    worker: int,
    n_workers: int,
    jobs: np.ndarray,
    listing: np.ndarray,
    blocks: np.ndarray,
    output_slot: int,
    output: np.ndarray,
    tiles: np.ndarray,
    recent: np.ndarray,
    sums: np.ndarray,
) -> None:
    # Sums are kept in two levels, so that rounding does not grow with the number of rows.
    tile_rows = tiles.shape[2] - SLOT_PADDING
    rows_per_level = tile_rows * max(32, recent[0].size // (2 * tile_rows))
    own_recent = recent[worker % len(recent)]
    for job in range(len(jobs)):
        if jobs[job, 0] != worker:
            continue
        first, stop, tile = jobs[job, 1], jobs[job, 2], tiles[jobs[job, 3]]
        for start in range(first, stop, tile_rows):
            n_rows = min(tile_rows, stop - start)
            read_tile(blocks, start, n_rows, tile)
            end, later = start + n_rows, start + 2 * n_rows
            upcoming = span_of(blocks[0], end, later), span_of(blocks[-1], end, later)
            _run_steps(listing, tile, n_rows, own_recent, upcoming)
            if len(output):
                write_tile(tile, output_slot, output[0], start, n_rows)
            if end == stop or (end - first) % rows_per_level == 0:
                _move_sums(own_recent, sums[jobs[job, 4]])


class Runner:
    """A program with its data and its scratch memory.

    A job is five integers: the worker, the first row and the end, the tile to work in, and the
    matrix of sums to add to.
    """

    def __init__(
        self,
        program: Program,
        blocks: Blocks,
        n_workers: int,
        *,
        n_tiles: int | None = None,
        sums: np.ndarray = _NO_SUMS,
        output: Output | None = None,
    ) -> None:
        self.n_workers = n_workers
        # A few rows get a short tile, since clearing a long one would be most of their cost.
        self._tile_rows = min(program.tile_rows, max(3, -(-len(blocks[0]) // WIDTH)) * WIDTH)
        shape = (program.n_slots + _SPARE_SLOTS, self._tile_rows + SLOT_PADDING)
        self.tiles = aligned_zeros(n_tiles or n_workers, *shape)
        recent = aligned_zeros(n_workers, *sums.shape[1:]) if sums.size else _NO_SUMS
        writes = (int(output.first_slot), describe([output.array])) if output else _NO_WRITES
        self._arguments = (program.listing, describe(blocks), *writes, self.tiles, recent, sums)
        self._n_rows, self._cycles, self._n_sums = len(blocks[0]), program.cycles, len(sums)
        self._borrowed = (program, blocks, output)  # The kernel has only their addresses.

    def run(self, jobs: np.ndarray | list[tuple[int, ...]]) -> None:
        listed = np.ascontiguousarray(jobs, np.intp)
        run_workers(_run_jobs, self.n_workers, listed, *self._arguments)

    def run_all(self) -> None:
        """Give each worker an equal share of every slice of the rows."""
        size = self.n_workers * max(self._tile_rows, int(_CYCLES_PER_SLICE / (self._cycles + 1)))
        for start, stop in slices(self._n_rows, size):
            self.run(_equal_shares(start, stop, self.n_workers, self._n_sums))


@functools.lru_cache(maxsize=8)
def _equal_shares(start: int, stop: int, n_workers: int, n_sums: int) -> np.ndarray:
    jobs = []
    for worker in range(n_workers):
        own = share_of(worker, n_workers, stop - start)
        jobs.append((worker, start + own.start, start + own.stop, worker, worker % n_sums))
    return np.array(jobs, np.intp)


def slices(n_rows: int, size: int) -> Iterator[tuple[int, int]]:
    """Cut rows into slices of at most `size`, and report each when it is done."""
    for start in range(0, n_rows, size):
        stop = min(start + size, n_rows)
        yield start, stop
        _on_rows.get()(stop - start)


def reporting_to(listener: Callable[[int], None] | None) -> Setting:
    """Inside the block, tell the listener (or nobody) how many rows each finished slice had."""
    return Setting(_on_rows, listener or _ignore)


def _workers_for_rows(n_rows: int, cycles_each: float) -> int:
    """Each needs a tile of its own, so it must have rows enough to fill one."""
    return min(workers_for(n_rows * cycles_each), 1 + n_rows // TILE_ROWS)


def evaluate(program: Program, blocks: Blocks, output: Output) -> np.ndarray:
    """Run a program for what it leaves in the output slots."""
    n_rows, n_outputs = output.array.shape
    n_workers = _workers_for_rows(n_rows, program.cycles + 3 * n_outputs)
    Runner(program, blocks, n_workers, output=output).run_all()
    return output.array


def total(
    program: Program, blocks: Blocks, shape: tuple[int, int], output: Output | None = None
) -> np.ndarray:
    """Run a program for the sums that its steps add up. Each worker keeps its own."""
    n_rows = len(blocks[0])
    # A worker must have much more to do than to clear and hand in its sums.
    most = 1 + int(n_rows * program.cycles / (20 * math.prod(shape)))
    n_workers = min(_workers_for_rows(n_rows, program.cycles), most)
    sums = aligned_zeros(n_workers, *shape)
    Runner(program, blocks, n_workers, sums=sums, output=output).run_all()
    return sums.sum(axis=0) if n_workers > 1 else sums[0]
