"""The Gram matrix of sparse rows: each row adds only the products of its non-zeros."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbasis.kernels.jit import helper, kernel
from fastbasis.kernels.products import add_products, padded
from fastbasis.kernels.program import ZERO, Program, Step, step_kernel
from fastbasis.kernels.runner import Blocks, total
from fastbasis.kernels.sparse import NO_COLUMN, Stencil
from fastbasis.kernels.vector import fma, load_quad, store, transpose

CYCLES_PER_UPDATE = 2.2  # To add four neighbouring products to the sums.


class _Run(NamedTuple):
    """Up to four values in consecutive slots, whose places in the sums are consecutive too."""

    start: int
    place: int
    slot: int
    length: int


@helper
def _interleave(
    tile: np.ndarray, n_rows: int, slot: int, length: int, scale: float, out: int
) -> None:
    """Write a run as one quad a row, through the four slots from `out` on."""
    for row in range(0, n_rows, 4):
        quads = transpose((
            load_quad(tile, slot, row),
            load_quad(tile, slot + 1 if length > 1 else ZERO, row),
            load_quad(tile, slot + 2 if length > 2 else ZERO, row),
            load_quad(tile, slot + 3 if length > 3 else ZERO, row),
        ))  # fmt: skip
        for offset in range(4):
            store(tile, out, 4 * (row + offset), quads[offset] * scale)


@helper
def _add_runs(
    tile: np.ndarray,
    n_rows: int,
    down: np.ndarray,
    across: np.ndarray,
    quads: int,
    length: int,
    sums: np.ndarray,
) -> None:
    tops, top_place, slot = tile[down[0]], down[1], down[2]
    lefts, left_place = tile[across[0]], across[1]
    for row in range(n_rows):
        top, left = top_place + np.intp(tops[row]), left_place + np.intp(lefts[row])
        quad = load_quad(tile, quads, 4 * row)
        for offset in range(length):
            value = tile[np.uintp(slot + offset), row]
            store(sums, top + offset, left, fma(quad, value, load_quad(sums, top + offset, left)))


@step_kernel
def _scatter(step: Step) -> None:
    tile, n_rows, sums = step.tile, step.n_rows, step.sums
    quads, n_sparse = step.outputs[0], step.outputs[1]
    for first in range(n_sparse):
        across = step.inputs[4 * first : 4 * first + 4]
        for second in range(first, len(step.inputs) // 4):
            # The caller adds the transpose, so a run meets itself at half strength.
            if second <= first + 1:
                _interleave(
                    tile, n_rows, across[2], across[3], 0.5 if second == first else 1.0, quads
                )
            down = step.inputs[4 * second : 4 * second + 4]
            if down[3] == 4:  # A constant length unrolls the loop.
                _add_runs(tile, n_rows, down, across, quads, 4, sums)
            elif down[3] == 2:
                _add_runs(tile, n_rows, down, across, quads, 2, sums)
            else:
                _add_runs(tile, n_rows, down, across, quads, down[3], sums)


def _runs(stencil: Stencil, place: int) -> list[_Run]:
    runs: list[_Run] = []
    for slot, offset in zip(stencil.values.tolist(), stencil.offsets.tolist(), strict=True):
        last = runs[-1] if runs else None
        if (
            last
            and last.length < 4
            and (slot - last.slot, place + offset - last.place) == (last.length,) * 2
        ):
            runs[-1] = last._replace(length=last.length + 1)
        else:
            runs.append(_Run(stencil.start, place + offset, slot, 1))
    return runs


@kernel
def _gather(sums: np.ndarray, columns: np.ndarray, n_dense: int, gram: np.ndarray) -> None:
    for top in range(len(columns)):
        # The dense corner is a lower triangle; the rest lacks its transpose.
        for left in range(len(columns)):
            value = sums[top, left]
            if (
                value == 0.0
                or top < left < n_dense
                or min(columns[top], columns[left]) == NO_COLUMN
            ):
                continue
            gram[columns[top], columns[left]] += value
            if not top == left < n_dense:
                gram[columns[left], columns[top]] += value


def scatter_gram(
    program: Program, blocks: Blocks, dense: Stencil, sparse: Sequence[Stencil], size: int
) -> np.ndarray:
    """AᵀA, where stencils give the `size` columns of A. The dense one has consecutive slots."""
    n_dense = len(dense.values)
    columns = [dense.columns, np.full(padded(n_dense) - n_dense, NO_COLUMN)]
    runs: list[_Run] = []
    for stencil in sparse:
        runs += _runs(stencil, sum(map(len, columns)))
        columns.append(stencil.columns)
    # Each run meets the later ones a value at a time, so the short ones come last.
    runs.sort(key=lambda run: -run.length)
    n_sparse, runs = len(runs), runs + _runs(dense, 0)
    updates = sum(run.length * min(index + 1, n_sparse) for index, run in enumerate(runs))
    quads = program.allocate(4)[0]
    program.add(_scatter, np.ravel(runs), [quads, n_sparse], cycles=CYCLES_PER_UPDATE * updates)
    add_products(program, dense.values[0], dense.values[0], np.arange(1, n_dense + 1))

    places = np.concatenate(columns)
    side = (len(places) + 11) // 8 * 8 | 8  # Room for a quad; an odd count of cache lines.
    gram = np.zeros((size, size))
    _gather(total(program, blocks, (side, side)), places, n_dense, gram)
    return gram
