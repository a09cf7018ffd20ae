"""Which working functions reach which boxes of a grid."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastbasis.bases.contract import Boxes, Functions
from fastbasis.bases.working import WorkingForm
from fastbasis.kernels.binning import MARGIN, Grid, locate, sort_rows
from fastbasis.kernels.runner import Blocks, reporting_to

NEGLIGIBLE = 1e-16
"""Beside its own largest value, a function this small is rounding."""

_MOST_AXES = 3


def local_axes(form: WorkingForm) -> np.ndarray:
    """The columns along which the largest block is local: none if it has too many."""
    axes: set[int] = set()
    for carrier in max(form.blocks, key=lambda block: block.size).carriers:
        if type(carrier.functions).near is not Functions.near:
            axes.update(form.reader.columns_of(carrier))
    return np.array(sorted(axes) if len(axes) <= _MOST_AXES else [], np.intp)


class Neighbourhoods(NamedTuple):
    """The boxes of a grid, for rows of which `sample` holds some."""

    form: WorkingForm
    grid: Grid
    sample: np.ndarray
    negligible: float

    @classmethod
    def ever_finer(
        cls,
        form: WorkingForm,
        low: np.ndarray,
        high: np.ndarray,
        sample: np.ndarray,
        negligible: float,
    ) -> Iterator[Neighbourhoods]:
        """A few grids over the range of each column."""
        axes = local_axes(form)
        varies = high[axes] > low[axes]
        extent = np.where(varies, high[axes] - low[axes], 1.0)
        for n_boxes in (8, 32, 128, 512):
            counts = np.where(varies, round(n_boxes ** (1 / max(1, varies.sum()))), 1)
            yield cls(form, Grid(axes, low[axes], extent / counts, counts), sample, negligible)

    def survey(self) -> tuple[int, np.ndarray]:
        """Roughly how many boxes hold rows, and how many functions reach each of some rows."""
        with reporting_to(None):
            boxes = locate(self.grid, [self.sample])[:, 0].astype(np.intp)
        some, inverse = np.unique(boxes[boxes < self.grid.size][::8], return_inverse=True)
        sizes = (
            self.functions(some).sum(axis=1)[inverse] if len(some) else np.array([self.form.size])
        )
        return len(np.unique(boxes)), sizes

    def functions(self, boxes: np.ndarray) -> np.ndarray:
        """A mask of the working functions for each of some boxes."""
        grid, shape = self.grid, (len(boxes), self.sample.shape[1])
        low, high = np.full(shape, -np.inf), np.full(shape, np.inf)
        low[:, grid.axes] = grid.corners(boxes) - MARGIN * grid.sides
        high[:, grid.axes] = low[:, grid.axes] + (1 + 2 * MARGIN) * grid.sides
        masks = []
        for block in self.form.blocks:
            mask = np.ones((len(boxes), len(block.monomials)), bool)
            # In a product, one factor may be at its largest where another is tiny.
            tiny = self.negligible if len(block.carriers) == 1 else 1e-300
            for carrier in block.carriers:
                own = self.form.reader.columns_of(carrier)
                near = carrier.functions.near(
                    Boxes(low[:, own], high[:, own], self.sample[:, own], tiny)
                )
                near = np.ones((1, carrier.functions.size), bool) if near is None else near
                mask = (mask[:, :, None] & near[:, None, :]).reshape(
                    len(boxes), mask.shape[1] * near.shape[1]
                )
            masks.append(mask)
        return np.hstack(masks)

    def split(self, blocks: Blocks) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each box that holds rows: the functions that reach it, and a copy of those rows."""
        with reporting_to(None):
            matrix, starts = sort_rows(self.grid, blocks)
        boxes = np.flatnonzero(np.diff(starts[:-1]))
        for box, mask in zip(boxes, self.functions(boxes), strict=True):
            yield np.flatnonzero(mask), matrix[starts[box] : starts[box + 1]]
        if starts[-2] < len(matrix):  # The rows outside the grid.
            yield np.arange(self.form.size), matrix[starts[-2] :]
