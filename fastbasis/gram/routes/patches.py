"""The routes for local functions: sort the rows into patches, and use only what reaches each."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from fastbasis.design.grids import NEGLIGIBLE, Patches, local_axes
from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows, require_finite
from fastbasis.gram.routes import dense, whitened
from fastbasis.gram.routes.batch import CALL, DOUBT, Batch, Offer, gram_cost, merging_cost
from fastbasis.gram.triangle import Triangle, factor_of_patches

_WORTH_PLANNING = 200 * CALL
_LEAST_PER_ROW = 300  # Cycles, to sort a row and multiply the functions of even a small patch.


def offer(batch: Batch, to_beat: float) -> Offer | None:
    def priced(patches: Patches, count: int, size: float) -> Offer:
        cycles = _sorting_cost(batch, count, size) + gram_cost(len(batch.rows), size)
        call = functools.partial(dense.add, batch, functools.partial(_gram, patches))
        return Offer(DOUBT * cycles, call, is_local=size < 100)

    offers = [priced(*grid) for grid in _grids(batch, to_beat)]
    return min(offers, key=lambda own: own.cycles, default=None)


def offer_whitened(batch: Batch, to_beat: float) -> Offer | None:
    def priced(patches: Patches, count: int, size: float) -> Offer:
        n_rows = len(batch.rows)
        cycles = _sorting_cost(batch, count, size) + count * whitened.cost(n_rows / count, size)
        cycles += merging_cost(min(n_rows, count * size), size, batch.design.size)
        return Offer(DOUBT * cycles, functools.partial(_add_whitened, patches, batch))

    offers = [priced(*grid) for grid in _grids(batch, to_beat)]
    return min(offers, key=lambda own: own.cycles, default=None)


def _sorting_cost(batch: Batch, count: int, size: float) -> float:
    return 40 * len(batch.rows) + count * (CALL + 60 * size**2)


def _grids(batch: Batch, to_beat: float) -> Iterator[tuple[Patches, int, float]]:
    """A few grids, each with its count of patches to run and their typical number of functions."""
    design, rows = batch.design, batch.rows
    if to_beat < _WORTH_PLANNING + _LEAST_PER_ROW * len(rows) or not len(local_axes(design.form)):
        return
    lows, highs = design.ranges(rows)
    negligible = NEGLIGIBLE * (np.sqrt(lows[-1] / highs[-1]) if rows.weighted else 1.0)
    # Codes of labels take their range from the sample. Rows outside the grid get every function.
    low, high, n_inputs = rows.sample.min(axis=0), rows.sample.max(axis=0), len(design.form.degrees)
    low[:n_inputs], high[:n_inputs] = require_finite(np.array([lows, highs]))[:, :n_inputs]
    for patches in Patches.ever_finer(design.form, low, high, rows.sample, negligible):
        n_occupied, sizes = patches.survey()
        count = n_occupied * math.ceil(len(rows) / rows.capacity)
        yield patches, count, float(np.sqrt(np.mean(sizes**2.0)))


def _sorted(patches: Patches, design: Design, rows: Rows) -> Iterator[list[tuple[Design, Rows]]]:
    """For each slice of rows that fits in memory: its patches, each with its own functions."""
    for part in rows.pieces(rows.capacity):
        yield [
            (design.only(wanted), Rows([matrix], rows.weighted, rows.advance))
            for wanted, matrix in patches.split(part.blocks)
        ]


def _gram(patches: Patches, design: Design, rows: Rows) -> np.ndarray:
    gram = np.zeros((design.size, design.size))
    for parts in _sorted(patches, design, rows):
        while parts:  # Each design holds its program, so it is let go at once.
            part, own = parts.pop()
            gram[np.ix_(part.columns(), part.columns())] += part.gram(own)
    return gram


def _add_whitened(patches: Patches, batch: Batch) -> Triangle:
    """For any conditioning: each patch is compressed to the few rows of its own factor."""
    sums, design = batch.before, batch.design
    for parts in _sorted(patches, design, batch.rows):
        columns = [part.columns() for part, _ in parts]
        compressed = (_compressed(*parts.pop(0)) for _ in columns)
        sums = sums.merged(factor_of_patches(design.size, design.n_targets, columns, compressed))
    return sums


def _compressed(design: Design, rows: Rows) -> np.ndarray:
    if len(rows) <= design.size:
        return design.matrix(rows)
    blank = Triangle.zero(design.size - design.n_targets, design.n_targets)
    return whitened.add(blank, design, rows).augmented()
