"""Run a program over rows: a tile at a time, on several threads, in slices that Ctrl-C can end."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastbasis.kernels.copying import Blocks, describe, read_tile, span_of, write_tile
from fastbasis.kernels.jit import array_at, call_at, helper, kernel, take_ticket
from fastbasis.kernels.program import Program, Span, Step
from fastbasis.kernels.target import CYCLES_PER_SLICE, L2_BYTES, SLOT_PADDING, TILE_ROWS, WIDTH
from fastbasis.kernels.threads import in_parallel, workers_for

_on_rows: ContextVar[Callable[[int], None] | None] = ContextVar("on_rows", default=None)

_JOBS_PER_WORKER = 8  # With several each, a thread that is slowed down leaves some to the others.
_SUMS_PER_WORKER = 1 << 18  # A worker has several jobs only if their sums fit in so many values.
_SPARE_SLOTS = 8  # Some steps work on groups of slots, and so run a little past the last one.
_NO_SUMS = np.empty((1, 0, 0))


class Output(NamedTuple):
    """Consecutive slots, from `first_slot` on, and the (N, count) array that receives them."""

    first_slot: int
    array: np.ndarray


def aligned_zeros(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    size = math.prod(shape)
    spacious = np.zeros(size + 8)
    start = -spacious.ctypes.data // 8 % 8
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
        params = array_at(entry[5], (entry[6],), np.intp)
        table = array_at(entry[7], (entry[8], entry[9]), np.float64)
        step = Step(tile, n_rows, inputs, outputs, params, table, sums, upcoming[0], upcoming[1])
        call_at(entry[0], (step,))


@helper
def _move_sums(recent: np.ndarray, total: np.ndarray) -> None:
    for row in range(recent.shape[0]):
        for column in range(recent.shape[1]):
            total[row, column] += recent[row, column]
            recent[row, column] = 0.0


@kernel
def _run_jobs(
    jobs: np.ndarray,
    tickets: np.ndarray,
    listing: np.ndarray,
    blocks: np.ndarray,
    output_slot: int,
    output: np.ndarray,
    tiles: np.ndarray,
    recent: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Take jobs until none is left. `tiles` is the worker's own tile, or has one for each job."""
    # Sums go first to `recent`, so that their rounding does not grow with the number of rows.
    tile_rows = tiles.shape[2] - SLOT_PADDING
    rows_per_move = tile_rows * max(32, recent.size // (2 * tile_rows))
    job = take_ticket(tickets)
    while job < len(jobs):
        first, stop, tile = jobs[job, 0], jobs[job, 1], tiles[job % len(tiles)]
        for start in range(first, stop, tile_rows):
            n_rows = min(tile_rows, stop - start)
            read_tile(blocks, start, n_rows, tile)
            end, next_end = start + n_rows, start + 2 * n_rows
            upcoming = span_of(blocks[0], end, next_end), span_of(blocks[-1], end, next_end)
            _run_steps(listing, tile, n_rows, recent, upcoming)
            if len(output):
                write_tile(tile, output_slot, output[0], start, n_rows)
            if end == stop or (end - first) % rows_per_move == 0:
                _move_sums(recent, sums[jobs[job, 2]])
        job = take_ticket(tickets)


def _tile_rows_for(program: Program) -> int:
    """A program that does little for each slot would wait for memory, unless its tile fits L2."""
    if program.cycles > 2.5 * program.n_slots:
        return TILE_ROWS
    fitting = L2_BYTES // (8 * program.n_slots) // WIDTH * WIDTH
    return min(TILE_ROWS, max(2 * WIDTH, fitting))


class Runner:
    """A program with its data and its scratch memory.

    A *job* is three integers: its first row, the end of its rows, and which matrix of `sums` it
    adds to. Threads take jobs as they come free. Jobs that run together add to different matrices,
    so the results do not depend on which thread takes which.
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
        self.n_workers, self._n_rows = n_workers, len(blocks[0])
        # A few rows get a short tile, since clearing a long one would be most of their cost.
        enough_rows = max(3, -(-self._n_rows // WIDTH)) * WIDTH
        self.tile_rows = min(program.tile_rows or _tile_rows_for(program), enough_rows)
        shape = (program.n_slots + _SPARE_SLOTS, self.tile_rows + SLOT_PADDING)
        self.tiles = aligned_zeros(n_tiles or n_workers, *shape)
        self._sums, self._recent = sums, aligned_zeros(n_workers, *sums.shape[1:])
        writes = (int(output.first_slot), describe([output.array])) if output else (0, describe([]))
        self._addresses = (program.listing, describe(blocks), *writes)
        self._owners = (program, blocks, output)  # These keep the addresses valid.
        self._cycles = program.cycles

    def work_on(self, jobs: ArrayLike, tiles: np.ndarray | None = None) -> Callable[[int], None]:
        """What each worker calls to take its part of the jobs.

        With `tiles`, job i leaves its slots in `tiles[i]`, for the caller to use.
        """
        listed, tickets = np.ascontiguousarray(jobs, np.intp).reshape(-1, 3), np.zeros(1, np.intp)

        def work(worker: int) -> None:
            used = self.tiles[worker : worker + 1] if tiles is None else tiles
            _run_jobs(listed, tickets, *self._addresses, used, self._recent[worker], self._sums)

        return work

    def run_all(self) -> None:
        """Run on all the rows. Each slice of them is cut into equal jobs of whole tiles."""
        n_sums, tile_rows = len(self._sums), self.tile_rows
        n_jobs = n_sums if self._sums.size else self.n_workers * _JOBS_PER_WORKER
        tiles_per_job = 1 + int(
            self.n_workers * CYCLES_PER_SLICE / (n_jobs * tile_rows * (self._cycles + 1))
        )
        for start, stop in slices(self._n_rows, n_jobs * tiles_per_job * tile_rows):
            n_tiles = -(-(stop - start) // tile_rows)
            count = min(n_jobs, n_tiles)
            cuts = [start + n_tiles * job // count * tile_rows for job in range(count)]
            ranges = itertools.pairwise([*cuts, stop])
            jobs = [(*rows, job % n_sums) for job, rows in enumerate(ranges)]
            in_parallel(self.work_on(jobs), self.n_workers)


def slices(n_rows: int, size: int) -> Iterator[tuple[int, int]]:
    """Cut rows into slices of at most `size`, and report each when it is done."""
    for start in range(0, n_rows, size):
        stop = min(start + size, n_rows)
        yield start, stop
        if listener := _on_rows.get():
            listener(stop - start)


@contextlib.contextmanager
def reporting_to(listener: Callable[[int], None] | None) -> Iterator[None]:
    """Inside the block, tell the listener (or nobody) how many rows each finished slice had."""
    token = _on_rows.set(listener)
    try:
        yield
    finally:
        _on_rows.reset(token)


def _workers_for_rows(n_rows: int, cycles_each: float) -> int:
    """Each worker needs a tile of its own, so it must have rows enough to fill one."""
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
    """Run a program for the matrix of sums that its steps add to."""
    n_rows, size = len(blocks[0]), math.prod(shape)
    # A job must have much more to do than to clear and hand in its sums.
    most_jobs = 1 + int(n_rows * program.cycles / (20 * size))
    n_workers = min(_workers_for_rows(n_rows, program.cycles), most_jobs)
    jobs_each = min(_JOBS_PER_WORKER, _SUMS_PER_WORKER // size, most_jobs // (10 * n_workers))
    sums = aligned_zeros(n_workers * max(1, jobs_each) if n_workers > 1 else 1, *shape)
    Runner(program, blocks, n_workers, sums=sums, output=output).run_all()
    return sums.sum(axis=0) if len(sums) > 1 else sums[0]
