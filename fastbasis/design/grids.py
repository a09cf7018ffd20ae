"""Grids over the inputs: boxes that few functions reach, and cells where all are polynomials."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from fastbasis import linalg
from fastbasis.bases.family import CELL_DEGREE, Boxes, Family
from fastbasis.design.working import WorkingForm
from fastbasis.kernels.runner import Blocks
from fastbasis.kernels.steps.grid import MARGIN, Grid, locate, sort_rows

NEGLIGIBLE = 1e-16
"""Beside its own largest value, a function this small is rounding."""

_MOST_AXES = 3


def local_axes(form: WorkingForm) -> np.ndarray:
    """The columns along which the largest block is local: none if it has too many."""
    axes: set[int] = set()
    for factor in max(form.blocks, key=lambda block: block.size).factors:
        if type(factor.functions).near is not Family.near:
            axes.update(form.reader.columns_of(factor))
    return np.array(sorted(axes) if len(axes) <= _MOST_AXES else [], np.intp)


class Patches(NamedTuple):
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
    ) -> Iterator[Patches]:
        """A few grids over the range of each column."""
        axes = local_axes(form)
        varies = high[axes] > low[axes]
        extent = np.where(varies, high[axes] - low[axes], 1.0)
        for n_boxes in (8, 32, 128, 512):
            counts = np.where(varies, round(n_boxes ** (1 / max(1, varies.sum()))), 1)
            yield cls(form, Grid(axes, low[axes], extent / counts, counts), sample, negligible)

    def survey(self) -> tuple[int, np.ndarray]:
        """Roughly how many boxes hold rows, and how many functions reach each of some rows."""
        boxes = locate(self.grid, [self.sample])[:, 0].astype(np.intp)
        some, inverse = np.unique(boxes[boxes < self.grid.size][::8], return_inverse=True)
        sizes = np.array([self.form.size])
        if len(some):
            sizes = self.functions(some).sum(axis=1)[inverse]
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
            tiny = self.negligible if len(block.factors) == 1 else 1e-300
            for factor in block.factors:
                own = self.form.reader.columns_of(factor)
                along = Boxes(low[:, own], high[:, own], self.sample[:, own], tiny)
                if (near := factor.functions.near(along)) is None:
                    near = np.ones((1, factor.functions.size), bool)
                size = mask.shape[1] * near.shape[1]
                mask = (mask[:, :, None] & near[:, None, :]).reshape(len(boxes), size)
            masks.append(mask)
        return np.hstack(masks)

    def split(self, blocks: Blocks) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each box that holds rows: the functions that reach it, and a copy of those rows."""
        matrix, starts = sort_rows(self.grid, blocks)
        boxes = np.flatnonzero(np.diff(starts[:-1]))
        for box, mask in zip(boxes, self.functions(boxes), strict=True):
            yield np.flatnonzero(mask), matrix[starts[box] : starts[box + 1]]
        if starts[-2] < len(matrix):  # The rows outside the grid.
            yield np.arange(self.form.size), matrix[starts[-2] :]


def may_be_smooth(form: WorkingForm) -> bool:
    """Whether there are one or two inputs, both plain numbers, and no splines."""
    is_local = any(block.is_local for block in form.blocks)
    return not is_local and len(form.blocks) > 1 and form.reader.n_columns == len(form.degrees) <= 2


def _spans(form: WorkingForm, sample: np.ndarray) -> np.ndarray:
    """The longest side of a cell along each input. Zero if the basis is not smooth."""
    rates = np.zeros(len(form.degrees))
    for block in form.blocks:
        if block.degree > (1 if block.factors else CELL_DEGREE):
            return np.zeros_like(rates)
        own = np.zeros_like(rates)
        for factor in block.factors:  # A product varies as fast as its factors together.
            inputs = form.reader.columns_of(factor)
            span = np.asarray(factor.functions.smooth_span(sample[:, inputs]))
            if not span.all():
                return np.zeros_like(rates)
            own[inputs] += (1 + block.degree / 4) / span
        rates = np.maximum(rates, own)
    return 1 / np.maximum(rates, 1e-300)


def cell_grid(
    form: WorkingForm, low: np.ndarray, high: np.ndarray, sample: np.ndarray, most: float
) -> Grid | None:
    """Cells on which the functions are polynomials, unless that takes more than `most`."""
    spans = _spans(form, sample)
    if not spans.all():
        return None
    counts = np.maximum(1, np.ceil((high - low) / spans - 0.01))
    sides = (high - low) / counts
    if counts.prod() > most or (sides <= 1e-11 * np.maximum(-low, high)).any():
        return None
    return Grid(np.arange(len(spans)), low, sides, counts.astype(np.intp))


class Interpolation:
    """From values at a cell's Chebyshev points to the coefficients of Chebyshev polynomials."""

    def __init__(self, grid: Grid, n_nodes: int) -> None:
        self._counts, self._n_nodes = tuple(grid.counts), n_nodes
        self._nodes, self._inverses = [], []
        for low, side, count in zip(grid.low, grid.sides, grid.counts, strict=True):
            starts = np.arange(count)[:, None]
            nodes = low + side * (starts + (chebpts1(n_nodes) + 1) / 2)
            # Where the nodes really are, since rounding moves them on inputs far from the origin.
            positions = 2 * ((nodes - low) / side - starts) - 1
            self._nodes.append(nodes)
            self._inverses.append(np.linalg.inv(chebvander(positions, n_nodes - 1)))

    def points(self, cell: int) -> np.ndarray:
        indices = np.unravel_index(cell, self._counts)
        axes = [nodes[index] for nodes, index in zip(self._nodes, indices, strict=True)]
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))

    def coefficients(self, cell: int, values: np.ndarray) -> np.ndarray:
        """`values` has a column a function. The result has an axis an input, then the functions."""
        indices, values = np.unravel_index(cell, self._counts), values.T
        for inverses, index in zip(self._inverses[::-1], indices[::-1], strict=True):
            # The last axis is transformed and becomes the first.
            values = linalg.product(values.reshape(-1, self._n_nodes), inverses[index].T).T
        return values.reshape(*[self._n_nodes] * len(indices), -1)
