"""The Gram matrix of sparse rows: each row adds only the products of its non-zeros.

Values go in *runs* of up to four neighbouring functions, which one vector operation multiplies by
another value and adds to the sums. Every start of a run has quads of its own there, so that no two
additions partly overlap, which would stall the CPU. They are gathered into a matrix at the end.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastbasis.kernels.jit import array_at, helper
from fastbasis.kernels.program import ZERO, Program, Step, step_kernel
from fastbasis.kernels.runner import Blocks, total
from fastbasis.kernels.steps.stencils import NO_COLUMN, Stencil
from fastbasis.kernels.sums.dense import add_gram
from fastbasis.kernels.target import CYCLES_PER_UPDATE, WIDTH
from fastbasis.kernels.vector import fma, load, load_quad, prefetch, store, transpose

_TILE_ROWS = 1024  # Long, so that the sums for one pair of runs are reused while they are in L1.
_LOW_BITS = (1 << 52) - 1  # They hold n in the double 2⁵² + n.


class _Run(NamedTuple):
    """Values of a stencil, in consecutive slots and at consecutive offsets."""

    slot: int
    offset: int
    length: int


class _Pair(NamedTuple):
    """One run times each value of another, added from `place + Σ stride·start` on."""

    slot: int
    length: int
    other_slot: int
    other_length: int
    place: int
    start: int
    stride: int
    other_start: int
    other_stride: int


@helper
def interleave(tile: np.ndarray, n_rows: int, slot: int, length: int, out: int) -> None:
    """Write a run as one quad a row, through the four slots from `out` on."""
    for row in range(0, n_rows, 4):
        quads = transpose((
            load_quad(tile, slot, row),
            load_quad(tile, slot + 1, row),
            load_quad(tile, slot + 2 if length > 2 else ZERO, row),
            load_quad(tile, slot + 3 if length > 3 else ZERO, row),
        ))  # fmt: skip
        for offset in range(4):
            store(tile, out, 4 * (row + offset), quads[offset])


@helper
def _add_quads(
    step: Step, places: np.ndarray, quads: int, slot: int, length: int, upcoming: int
) -> None:
    for row in range(step.n_rows):
        prefetch(step.sums, 0, upcoming + 2 * row)
        place, quad = places[row] & _LOW_BITS, load_quad(step.tile, quads, 4 * row)
        for offset in range(length):
            value, at = step.tile[np.uintp(slot + offset), row], place + 4 * offset
            store(step.sums, 0, at, fma(quad, value, load_quad(step.sums, 0, at)))


@helper
def _add_singles(step: Step, places: np.ndarray, own: int, slot: int, length: int) -> None:
    sums = array_at(step.sums.ctypes.data, (step.sums.size,), np.float64)
    for offset in range(length):
        values, others = step.tile[own], step.tile[slot + offset]
        for row in range(step.n_rows):
            sums[np.uintp((places[row] & _LOW_BITS) + offset)] += values[row] * others[row]


@step_kernel
def _scatter(step: Step) -> None:
    tile, n_rows, quads, place_slot = step.tile, step.n_rows, step.outputs[0], step.outputs[4]
    places = array_at(tile[place_slot].ctypes.data, (n_rows,), np.int64)
    interleaved = -1
    for first in range(0, len(step.params), 9):
        pair = step.params[first:]
        slot, length, other_slot, other_length, place = pair[0], pair[1], pair[2], pair[3], pair[4]
        start, stride, other_start, other_stride = pair[5], pair[6], pair[7], pair[8]
        for row in range(0, n_rows, WIDTH):
            partial = fma(load(tile, other_start, row), other_stride, 2.0**52 + place)
            store(tile, place_slot, row, fma(load(tile, start, row), stride, partial))
        if length == 1:
            _add_singles(step, places, slot, other_slot, other_length)
            continue
        if slot != interleaved:
            interleave(tile, n_rows, slot, length, quads)
            interleaved = slot
        upcoming = step.params[(first + 9) % len(step.params) + 4]  # The next pair's place.
        if other_length == 4:  # A constant length unrolls the loop.
            _add_quads(step, places, quads, other_slot, 4, upcoming)
        elif other_length == 2:
            _add_quads(step, places, quads, other_slot, 2, upcoming)
        else:
            _add_quads(step, places, quads, other_slot, other_length, upcoming)


def _runs(stencil: Stencil) -> list[_Run]:
    runs: list[_Run] = []
    for slot, offset in zip(stencil.values.tolist(), stencil.offsets.tolist(), strict=True):
        first, start, length = runs[-1] if runs else (0, 0, 4)
        if length < 4 and (slot, offset) == (first + length, start + length):
            runs[-1] = _Run(first, start, length + 1)
        else:
            runs.append(_Run(slot, offset, 1))
    return runs


class _Layout:
    """Where each product is summed, and which entry of the Gram matrix each sum belongs to."""

    def __init__(self, dense: Stencil, n_targets: int, side: int) -> None:
        self.end = 0
        self.pairs: list[_Pair] = []
        self._regions: list[tuple[int, np.ndarray, np.ndarray, float | np.ndarray]] = []
        # First the dense values' own products, as `add_gram` lays them out.
        functions, targets = np.split(dense.columns, [len(dense.columns) - n_targets])
        across, down = np.full((2, side + 1, side), NO_COLUMN)
        across[: len(dense.columns)], down[:, : len(functions)] = dense.columns[:, None], functions
        down[~np.tri(side + 1, side, dtype=bool)] = NO_COLUMN
        across[side, :n_targets] = down[side, :n_targets] = targets
        self._reserve(across, down, np.where(across == down, 0.5, 1.0).ravel())

    def _reserve(self, across: np.ndarray, down: np.ndarray, share: float | np.ndarray) -> int:
        """Room for the products of two arrays of columns, which broadcast together."""
        self._regions.append((place := self.end, across, down, share))
        self.end += -(-np.broadcast(across, down).size // 16) * 16
        return place

    def add_own(self, stencil: Stencil, dense: Stencil) -> None:
        """A stencil with itself and the dense values: one start tells where all of these go."""
        runs, starts = _runs(stencil), np.arange(len(stencil.columns) - stencil.offsets.max())
        for index, run in enumerate(runs):
            across = _quad_columns(stencil, run.length)[starts + run.offset, None]
            lanes = across.shape[-1]
            partners = [(stencil, other) for other in runs[index:]]
            for owner, other in partners + [(dense, other) for other in _runs(dense)]:
                offsets = other.offset + np.arange(other.length)
                down = owner.columns[np.add.outer(starts * (owner is stencil), offsets), None]
                place = self._reserve(across, down, 0.5 if other is run else 1.0)
                strides = (stencil.start, lanes * other.length, ZERO, 0)
                self.pairs.append(
                    _Pair(run.slot, run.length, other.slot, other.length, place, *strides)
                )

    def add_between(self, stencil: Stencil, partner: Stencil) -> None:
        runs = _runs(stencil)
        for length in {min(run.length, 2) for run in runs}:
            across = _quad_columns(stencil, length)[:, None]
            lanes, first = across.shape[-1], self._reserve(across, partner.columns[:, None], 1.0)
            strides = (stencil.start, lanes * len(partner.columns), partner.start, lanes)
            for run in (run for run in runs if min(run.length, 2) == length):
                for other in _runs(partner):
                    place = first + strides[1] * run.offset + lanes * other.offset
                    self.pairs.append(
                        _Pair(run.slot, run.length, other.slot, other.length, place, *strides)
                    )

    def destinations(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """For each sum: where it goes in a flat matrix of side `size + 1`, and its share there.

        That matrix and its transpose add up to the Gram matrix. `NO_COLUMN` goes to its border.
        """
        entries, shares = np.full(self.end, size), np.ones(self.end)
        for place, across, down, share in self._regions:
            own = ((across % (size + 1)) * (size + 1) + down % (size + 1)).ravel()
            entries[place : place + len(own)], shares[place : place + len(own)] = own, share
        return entries, shares


def _quad_columns(stencil: Stencil, length: int) -> np.ndarray:
    """For each place in a stencil, the columns of a run that starts there: four, or one alone."""
    padded_columns = np.append(stencil.columns, [NO_COLUMN] * 3)
    places = np.add.outer(np.arange(len(stencil.columns)), range(4 if length > 1 else 1))
    return padded_columns[places]


def scatter_gram(
    program: Program, dense: Stencil, sparse: Sequence[Stencil], size: int, n_targets: int = 0
) -> Callable[[Blocks], np.ndarray]:
    """A function from rows to AᵀA, where stencils give the `size` columns of A.

    No two stencils share a slot of values. The dense one has consecutive slots, and ends in
    `n_targets` whose products with each other are left at 0.
    """
    _, side = add_gram(program, dense.values, n_targets)
    layout = _Layout(dense, n_targets, side)
    # A stencil meets the later ones a value at a time, so those with short runs come last.
    ordered = sorted(sparse, key=lambda stencil: len(_runs(stencil)) / len(stencil.values))
    for index, stencil in enumerate(ordered):
        layout.add_own(stencil, dense)
        for partner in ordered[index + 1 :]:
            layout.add_between(stencil, partner)
    pairs = sorted(layout.pairs, key=lambda pair: pair.slot)
    cycles = CYCLES_PER_UPDATE * sum(pair.other_length for pair in pairs)
    program.add(_scatter, (), program.allocate(5), params=np.ravel(pairs), cycles=cycles)
    program.tile_rows = _TILE_ROWS if len(pairs) > 4 else _TILE_ROWS // 2
    entries, shares = layout.destinations(size)

    def gram(blocks: Blocks) -> np.ndarray:
        sums = total(program, blocks, (-(-layout.end // side), side)).ravel()[: layout.end]
        half = np.bincount(entries, shares * sums, (size + 1) ** 2).reshape(size + 1, -1)
        return half[:size, :size] + half[:size, :size].T

    return gram
