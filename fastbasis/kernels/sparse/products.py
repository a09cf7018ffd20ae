"""AᵀA as a sparse matrix, where stencils give the non-zeros of A's rows.

Rows are bucketed by the start of each stencil. Each function then visits the few buckets that
reach it, and sums its own row of the result. So threads share nothing, and their number changes
no digit. A *position* is an index into the `columns` of all the stencils, laid end to end.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastbasis.kernels.jit import helper, kernel, take_ticket
from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import Blocks, Output, aligned_zeros, total
from fastbasis.kernels.steps.arithmetic import multiply, weigh
from fastbasis.kernels.steps.stencils import NO_COLUMN, Stencil
from fastbasis.kernels.sums.dense import add_gram
from fastbasis.kernels.threads import run_workers, workers_for
from fastbasis.kernels.vector import fma, load_quad, prefetch, store

# The bytes of a batch's non-zeros. Few stay in cache, but each batch costs a pass over the result.
_LEAST_BYTES, _BYTES_PER_FUNCTION, _MOST_BYTES = 16 << 20, 1000, 192 << 20
_AHEAD = 12  # Rows between a prefetch and its use.

_STENCIL = np.dtype([
    ("start", np.intp),  # The entry of a row that holds its start.
    ("first", np.intp),  # The entry that holds its first value.
    ("end", np.intp),
    ("base", np.intp),  # Its first position.
])  # fmt: skip


@kernel
def _bucket_rows(
    worker: int,
    n_workers: int,
    rows: np.ndarray,
    stencils: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    ends: np.ndarray,
    order: np.ndarray,
) -> None:
    """A counting sort for each stencil. The rows that start at a position end at `ends` of it."""
    n_rows = starts.shape[1]
    for number in range(worker, len(stencils) - 1, n_workers):
        stencil, own = stencils[number], starts[number]
        for row in range(n_rows):
            own[row] = stencil.base + np.intp(rows[row, stencil.start])
            counts[np.uintp(own[row])] += 1
        filled = number * n_rows
        for position in range(stencil.base, stencils[number + 1].base):
            ends[position] = filled
            filled += counts[position]
        for row in range(n_rows):
            bucket = np.uintp(own[row])
            order[np.uintp(ends[bucket])] = row
            ends[bucket] += 1


@helper
def _add_multiple(sums: np.ndarray, rows: np.ndarray, row: int, factor: float, span: range) -> None:
    for entry in span:
        store(sums, 0, entry, fma(load_quad(rows, row, entry), factor, load_quad(sums, 0, entry)))


@kernel
def _sum_rows(
    worker: int,
    n_workers: int,
    tickets: np.ndarray,
    tasks: np.ndarray,
    rows: np.ndarray,
    stencils: np.ndarray,
    offsets: np.ndarray,
    columns: np.ndarray,
    positions: np.ndarray,
    position_starts: np.ndarray,
    counts: np.ndarray,
    ends: np.ndarray,
    order: np.ndarray,
    corner: np.ndarray,
    spare_sums: np.ndarray,
    spare_numbers: np.ndarray,
    lengths: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Task t takes the functions from `tasks[t, 0]` on, and writes from `tasks[t, 1]` on."""
    dense, width = stencils[-1], rows.shape[1]
    n_shared = dense.end + moments.shape[1]
    # `alike` sums the entries that have the same column in all the rows of a bucket.
    alike, by_position = spare_sums[worker : worker + 1], spare_sums[worker, width + 4 :]
    marks, touched = spare_numbers[worker, 0], spare_numbers[worker, 1]
    while True:
        task = take_ticket(tickets)
        if task >= len(tasks) - 1:
            return
        written = tasks[task, 1]
        for function in range(tasks[task, 0], tasks[task + 1, 0]):
            n_touched = number = 0
            for position in positions[position_starts[function] : position_starts[function + 1]]:
                while number < len(stencils) - 1 and position >= stencils[number + 1].base:
                    number += 1
                own = stencils[number]
                if position >= dense.base:
                    for entry in range(position - dense.base + 1):
                        by_position[dense.base + entry] = corner[position - dense.base, entry]
                    by_position[position] /= 2
                    continue
                for entry in range(own.first, own.end):
                    start = position - offsets[entry]
                    if start < own.base or counts[start] == 0:
                        continue
                    for index in range(ends[start] - counts[start], ends[start]):
                        row = order[index]
                        prefetch(rows, order[index + _AHEAD], 0)
                        prefetch(rows, order[index + _AHEAD], width - 1)
                        value = rows[row, entry]
                        _add_multiple(alike, rows, row, value, range(0, n_shared, 4))
                        _add_multiple(alike, rows, row, value, range(own.first, entry + 1, 4))
                        for other in range(number + 1, len(stencils) - 1):
                            partner = stencils[other]
                            at = partner.base + np.intp(rows[row, partner.start])
                            if marks[at] != function + 1:
                                marks[at], touched[n_touched] = function + 1, at
                                n_touched += 1
                            for theirs in range(np.uintp(partner.first), np.uintp(partner.end)):
                                place = np.uintp(at + offsets[theirs])
                                by_position[place] += value * rows[row, theirs]
                    alike[0, entry] /= 2
                    for earlier in range(own.first, entry + 1):
                        by_position[start + offsets[earlier]] += alike[0, earlier]
                    alike[0, own.first : entry + 4] = 0.0
                    if marks[start] != function + 1:
                        marks[start], touched[n_touched] = function + 1, start
                        n_touched += 1
            for entry in range(dense.end):
                by_position[dense.base + entry] += alike[0, entry]
            for target in range(moments.shape[1]):
                moments[function, target] = alike[0, dense.end + target]
            alike[0, : n_shared + 3] = 0.0
            touched[n_touched], first_written = dense.base, written
            for start in touched[: n_touched + 1]:
                number = len(stencils) - 1
                while start < stencils[number].base:
                    number -= 1
                for entry in range(stencils[number].first, stencils[number].end):
                    place = start + offsets[entry]
                    if by_position[place] != 0.0 and columns[place] != NO_COLUMN:
                        indices[written], data[written] = columns[place], by_position[place]
                        written += 1
                    by_position[place] = 0.0
            lengths[function + 1] = written - first_written


class SparseGram:
    """Sums AᵀA and Aᵀ·targets over rows. It uses up the program.

    Args:
        stencils: Give A's `size` columns. The last is dense.
        targets: Slots.
        weight: A list of one slot, or of none.
    """

    def __init__(
        self,
        program: Program,
        stencils: Sequence[Stencil],
        size: int,
        targets: np.ndarray,
        weight: np.ndarray,
    ) -> None:
        *local, dense = stencils
        local.sort(key=lambda stencil: -len(stencil.columns))  # Long stencils get short rows.
        self._stencils, self._size, self._n_targets = [*local, dense], size, len(targets)
        self._n_shared = len(dense.values) + len(targets)
        # Quads of the dense values and targets must not run into a stencil's.
        counts = np.array([len(stencil.values) for stencil in local], np.intp)
        first = -(-self._n_shared // 4) * 4
        self._table = np.zeros(len(stencils), _STENCIL)
        self._table["end"] = [*(first + counts.cumsum()), len(dense.values)]
        self._table["first"][:-1] = self._table["end"][:-1] - counts
        self._table["start"][:-1] = first + counts.sum() + np.arange(len(local))
        self._table["base"] = np.cumsum([0, *(len(stencil.columns) for stencil in local)])
        self._columns = np.concatenate([stencil.columns for stencil in self._stencils])
        padded = np.zeros(first, np.intp)
        padded[: len(dense.offsets)] = dense.offsets
        self._offsets = np.concatenate([padded, *(stencil.offsets for stencil in local)])
        self._positions = np.argsort(self._columns, kind="stable")
        self._position_starts = np.bincount(self._columns + 1, minlength=size + 1).cumsum()
        padded[: self._n_shared] = [*dense.values, *targets]
        sources: list[Any] = [padded, *(s.values for s in local), [s.start for s in local]]
        self._slots = program.allocate(first + counts.sum() + len(local))
        multiply(program, self._slots, np.concatenate(sources))
        weigh(program, self._slots[: first + counts.sum()], weight)
        self._corner_shape = add_gram(program, self._slots[: self._n_shared], len(targets))
        self._program = program
        n_bytes = min(max(_LEAST_BYTES, _BYTES_PER_FUNCTION * size), _MOST_BYTES)
        self.capacity = max(1024, n_bytes // (8 * len(self._slots)))
        """The most rows to pass at once."""

    def __call__(self, blocks: Blocks) -> tuple[csr_array, np.ndarray, np.ndarray] | None:
        """X with AᵀA = X + Xᵀ, Aᵀ·targets and the targets' squares; or None if not finite."""
        n_rows, n_dense = len(blocks[0]), self._n_shared - self._n_targets
        rows = aligned_zeros(n_rows + 1, len(self._slots))  # A quad may run past the last row.
        output = Output(self._slots[0], rows[:-1])
        sums = total(self._program, blocks, self._corner_shape, output)
        if not np.isfinite(sums[0, 0]):  # The constant shows whether the starts can be trusted.
            return None
        half, moments = self._multiply(rows, sums)
        moments[self._stencils[-1].columns] = sums[n_dense : self._n_shared, :n_dense].T
        result = half, moments, sums[-1, : self._n_targets].copy()
        return result if np.isfinite(half.data.sum() + moments.sum() + result[2].sum()) else None

    def _multiply(self, rows: np.ndarray, corner: np.ndarray) -> tuple[csr_array, np.ndarray]:
        n_rows, n_local, n_positions = len(rows) - 1, len(self._table) - 1, len(self._columns)
        counts, ends = np.zeros((2, n_positions), np.int32)
        starts = np.empty((n_local, n_rows), np.int32)
        order = np.zeros(starts.size + _AHEAD, np.int32)
        n_workers = min(n_local, workers_for(20 * starts.size))
        run_workers(_bucket_rows, n_workers, rows, self._table, starts, counts, ends, order)
        work, room = self._demands(counts)
        n_workers = workers_for(work[-1])
        cuts = np.unique([*work.searchsorted(np.linspace(0, work[-1], 8 * n_workers)), self._size])
        lengths, moments = (
            np.zeros(self._size + 1, np.int32),
            np.empty((self._size, self._n_targets)),
        )
        indices, data = np.empty(room[-1], np.int32), np.empty(room[-1])
        run_workers(
            _sum_rows,
            n_workers,
            *(np.zeros(1, np.intp), np.column_stack([cuts, room[cuts]]), rows, self._table),
            *(self._offsets, self._columns, self._positions, self._position_starts),
            *(counts, ends, order, corner),
            np.zeros((n_workers, rows.shape[1] + n_positions + 16)),
            np.zeros((n_workers, 2, n_positions + 16), np.int32),
            *(lengths, indices, data, moments),
        )
        indptr = lengths.cumsum(dtype=np.int32 if room[-1] < 2**31 else np.intp)
        used = [
            slice(*span)
            for span in zip(room[cuts], room[cuts[:-1]] + np.diff(indptr[cuts]), strict=False)
        ]
        entries = (np.concatenate([array[span] for span in used]) for array in (data, indices))
        return csr_array((*entries, indptr), (self._size, self._size)), moments

    def _demands(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cycles of the functions before each, and a bound on the entries in their rows."""
        work, room = np.zeros((2, len(counts)))
        n_dense = len(self._stencils[-1].values)
        for number, (stencil, base) in enumerate(
            zip(self._stencils[:-1], self._table["base"], strict=False)
        ):
            own, partners = (
                slice(base, base + len(stencil.columns)),
                self._stencils[number + 1 : -1],
            )
            visits = np.zeros(len(stencil.columns))
            for offset in stencil.offsets:
                visits[offset:] += counts[own][: len(visits) - offset]
            n_gaps = len(np.unique(abs(np.subtract.outer(stencil.offsets, stencil.offsets))))
            room[own] = (n_gaps + n_dense) * (visits > 0) + sum(
                np.minimum(visits * len(partner.values), len(partner.columns))
                for partner in partners
            )
            work[own] = visits * (20 + self._n_shared + sum(4 * len(p.values) for p in partners))
        room[-n_dense:] = n_dense
        totals = (
            np.bincount(self._columns + 1, part, self._size + 1)
            for part in (work + 20 * room + 9, room)
        )
        work, room = ((part.cumsum() - part[0]).astype(np.intp) for part in totals)
        return work, room
