"""The shortcut for local functions: sort the rows into boxes, and use only what reaches each."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastbasis.bases.contract import Boxes, Functions
from fastbasis.bases.terms import Factor
from fastbasis.bases.working import WorkingForm
from fastbasis.gram.design import Design
from fastbasis.gram.plain import dense_gram
from fastbasis.gram.rows import Rows, require_finite
from fastbasis.gram.triangle import Triangle, factor_of_patches
from fastbasis.gram.whitened import add_whitened
from fastbasis.kernels.binning import MARGIN, Grid, locate, sort_rows
from fastbasis.kernels.runner import reporting_to
from fastbasis.kernels.scans import ranges

NEGLIGIBLE = 1e-16
_MOST_AXES = 3


def _is_local(carrier: Factor) -> bool:
    return type(carrier.functions).near is not Functions.near


def local_axes(form: WorkingForm) -> np.ndarray:
    """The columns along which the largest block is local: none if it has too many."""
    largest = max(form.blocks, key=lambda block: block.size)
    axes = {
        c
        for carrier in largest.carriers
        if _is_local(carrier)
        for c in form.reader.columns_of(carrier)
    }
    return np.array(sorted(axes) if len(axes) <= _MOST_AXES else [], np.intp)


def functions_near(
    form: WorkingForm, grid: Grid, boxes: np.ndarray, sample: np.ndarray, negligible: float
) -> np.ndarray:
    """Which working functions reach each of some boxes. `sample` holds some of the rows."""
    low, high = (np.full((len(boxes), sample.shape[1]), end) for end in (-np.inf, np.inf))
    low[:, grid.axes] = grid.corners(boxes) - MARGIN * grid.sides
    high[:, grid.axes] = low[:, grid.axes] + (1 + 2 * MARGIN) * grid.sides
    masks = []
    for block in form.blocks:
        mask = np.ones((len(boxes), len(block.monomials)), bool)
        # In a product, one factor may be at its largest where another is tiny.
        tiny = negligible if len(block.carriers) == 1 else 1e-300
        for carrier in block.carriers:
            own = form.reader.columns_of(carrier)
            near = carrier.functions.near(Boxes(low[:, own], high[:, own], sample[:, own], tiny))
            near = np.ones((1, carrier.functions.size), bool) if near is None else near
            mask = (mask[:, :, None] & near[:, None, :]).reshape(len(boxes), -1)
        masks.append(mask)
    return np.hstack(masks)


class Patches(NamedTuple):
    """A grid over some rows, with what it is expected to cost."""

    grid: Grid
    negligible: float
    n_occupied: int
    mean_size: float  # The root mean square number of columns that a row needs.

    @classmethod
    def candidates(cls, design: Design, rows: Rows) -> Iterator[Patches]:
        """Ever finer grids."""
        axes = local_axes(design.form)
        low, high = require_finite(np.array(ranges(rows.blocks)))
        negligible = NEGLIGIBLE * np.sqrt(low[-1] / high[-1]) if rows.weighted else NEGLIGIBLE
        extent, few = (high - low)[axes], rows.sample[::8]
        for n_boxes in (8, 32, 128, 512):
            counts = np.where(
                extent > 0, np.ceil(n_boxes ** (1 / max(1, int(np.count_nonzero(extent))))), 1
            )
            grid = Grid(
                axes, low[axes], np.where(extent > 0, extent, 1.0) / counts, counts.astype(np.intp)
            )
            with reporting_to(None):
                boxes, shares = np.unique(
                    locate(grid, [few])[:, 0].astype(np.intp), return_counts=True
                )
            sizes = functions_near(design.form, grid, boxes, rows.sample, negligible).sum(axis=1)
            yield cls(
                grid,
                negligible,
                len(boxes),
                np.sqrt(np.average(sizes**2.0, weights=shares)) + design.n_targets,
            )

    def _split(self, design: Design, rows: Rows) -> Iterator[list[tuple[Design, Rows]]]:
        """For each slice of rows that fits in memory: its boxes, each with its own functions."""
        for start in range(0, len(rows), rows.capacity):
            with reporting_to(None):
                matrix, starts = sort_rows(self.grid, rows[start : start + rows.capacity].blocks)
            boxes = np.flatnonzero(np.diff(starts[:-1]))
            near = functions_near(design.form, self.grid, boxes, rows.sample, self.negligible)
            parts = [
                (
                    design.only(np.flatnonzero(mask)),
                    Rows([matrix[starts[box] : starts[box + 1]]], rows.weighted),
                )
                for box, mask in zip(boxes, near, strict=True)
            ]
            if starts[-2] < len(matrix):  # Rounding put some rows outside the grid.
                parts.append((design, Rows([matrix[starts[-2] :]], rows.weighted)))
            yield parts

    def gram(self, design: Design, rows: Rows) -> np.ndarray:
        gram = np.zeros((design.size, design.size))
        for parts in self._split(design, rows):
            for part, own in parts:
                gram[np.ix_(part.columns(), part.columns())] += dense_gram(part, own)
        return gram

    def add_carefully(self, before: Triangle, design: Design, rows: Rows) -> Triangle:
        """For any conditioning: each box's own factor stands in for its rows."""
        for parts in self._split(design, rows):
            stand_ins = (
                part.matrix(own)
                if len(own) <= part.size
                else add_whitened(Triangle.zero(part.size), part, own).upper
                for part, own in parts
            )
            before = before.merged(
                factor_of_patches(design.size, [part.columns() for part, _ in parts], stand_ins)
            )
        return before
