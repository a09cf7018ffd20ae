"""Smooth functions of one or two inputs as polynomials on the cells of a grid."""

from __future__ import annotations

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from fastbasis import linalg
from fastbasis.bases.contract import CELL_DEGREE
from fastbasis.bases.working import WorkingForm
from fastbasis.kernels.binning import Grid


def may_be_smooth(form: WorkingForm) -> bool:
    """Whether there are one or two inputs, both plain numbers, and more than polynomials."""
    return len(form.blocks) > 1 and form.reader.n_columns == len(form.degrees) <= 2


def _spans(form: WorkingForm, sample: np.ndarray) -> np.ndarray:
    """The longest side of a cell along each input. Zero if the basis is not smooth."""
    rates = np.zeros(len(form.degrees))
    for block in form.blocks:
        if block.degree > (1 if block.carriers else CELL_DEGREE):
            return np.zeros_like(rates)
        own = np.zeros_like(rates)
        for carrier in block.carriers:  # A product varies as fast as its factors together.
            inputs = form.reader.columns_of(carrier)
            span = np.asarray(carrier.functions.smooth_span(sample[:, inputs]))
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
        axes = [
            nodes[index]
            for nodes, index in zip(self._nodes, np.unravel_index(cell, self._counts), strict=True)
        ]
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))

    def coefficients(self, cell: int, values: np.ndarray) -> np.ndarray:
        """`values` has a column a function. The result has an axis an input, then the functions."""
        indices, values = np.unravel_index(cell, self._counts), values.T
        for inverses, index in zip(self._inverses[::-1], indices[::-1], strict=True):
            # The last axis is transformed and becomes the first.
            values = linalg.product(values.reshape(-1, self._n_nodes), inverses[index].T).T
        return values.reshape(*[self._n_nodes] * len(indices), -1)
