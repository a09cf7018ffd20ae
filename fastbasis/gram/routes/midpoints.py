"""The route for Gaussians in the plane, whose cost for a row does not depend on M.

In units of the width, φᵢ(x)·φⱼ(x) = exp(−‖cᵢ − cⱼ‖²/4)·exp(−‖x − m‖²), where m is the midpoint of
the two centres. So the whole Gram matrix is one smooth field, F(m) = Σ w·exp(−‖x − m‖²), read off
at the midpoints. The rows reach that field through their Chebyshev moments on a grid of cells.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from fastbasis import linalg
from fastbasis.bases import Gaussian
from fastbasis.bases.families.recurrences import recurrence
from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows
from fastbasis.gram.routes import dense, patches
from fastbasis.gram.routes.batch import CALL, DOUBT, Batch, Offer, Taken
from fastbasis.gram.routes.cells import sum_by_cell
from fastbasis.gram.triangle import Triangle
from fastbasis.kernels.program import ONE, Program
from fastbasis.kernels.runner import Output, evaluate
from fastbasis.kernels.steps.arithmetic import clear_padding, climb, multiply
from fastbasis.kernels.steps.grid import N_TERMS, Grid, add_cell_values, add_locate
from fastbasis.kernels.sums.dense import add_products, padded
from fastbasis.kernels.target import PRODUCTS_PER_CYCLE

# Lengths are in widths.
_CELL_SIDE = 2.0  # There, `N_TERMS` Chebyshev polynomials along each input match a product.
_TABLE_SIDE = 1.25  # The same for polynomials of that total degree.
_REACH = 9.0  # Beyond this a Gaussian is below rounding.

_MOST_SUMS = 4 << 20
_MOST_AMPLIFICATION = 300.0  # The field's error, beside that of summing a function's squares.

_NODES = chebpts1(N_TERMS)
_TO_SERIES = np.linalg.inv(chebvander(_NODES, N_TERMS - 1))
# About the size of each term of a Gaussian's series, and which products of two terms matter.
_DECAY = np.cumprod(np.append(1.0, (2 * np.arange(1, N_TERMS)) ** -0.5))
_TERMS_ACROSS = (np.outer(_DECAY, _DECAY) > 2e-17).sum(axis=1)


class _Plane(NamedTuple):
    grid: Grid
    centers: np.ndarray  # In widths, from the grid's corner.

    def series(self, axis: int, points: np.ndarray, rate: float) -> np.ndarray:
        """For each point p: the series of exp(−rate·(x − p)²) on each cell along an axis."""
        nodes = _CELL_SIDE * (np.arange(self.grid.counts[axis])[:, None] + (_NODES + 1) / 2)
        # The floor keeps subnormal numbers, which are slow, out of the products.
        values = np.exp(-np.minimum(rate * (nodes - points[:, None, None]) ** 2, 150.0))
        return linalg.product(values.reshape(-1, N_TERMS), _TO_SERIES.T).reshape(len(points), -1)

    def envelope(self, weights: np.ndarray) -> np.ndarray:
        """The weight of the cells near each centre. F errs there by eps times this."""
        near = []
        for count, centers in zip(self.grid.counts, self.centers.T, strict=True):
            gaps = abs(_CELL_SIDE * (np.arange(count) + 0.5) - centers[:, None]) - _CELL_SIDE / 2
            near.append(np.exp(-(gaps.clip(0, 20) ** 2) / 2))
        return np.einsum("ij,ij->i", linalg.product(near[0], weights), near[1])


def offer(batch: Batch, to_beat: float) -> Offer | None:
    design, factors = batch.design, batch.design.form.lone_factors
    if len(factors) != 1:
        return None
    [(functions, columns)] = factors
    if not isinstance(functions, Gaussian) or len(columns) != 2:
        return None
    centers, width = functions.geometry()
    low = centers.min(axis=0) - _REACH * width
    centers = (centers - low) / width
    counts = np.ceil((centers.max(axis=0) + _REACH) / _CELL_SIDE)
    n_sums = (1 + design.n_targets) * N_TERMS**2
    if counts.prod() * n_sums > _MOST_SUMS:
        return None
    axes = design.form.reader.columns_of(factors[0])
    grid = Grid(axes, low, _CELL_SIDE * width, counts.astype(np.intp))
    cycles = len(batch.rows) * (100 + n_sums / PRODUCTS_PER_CYCLE) + 20 * CALL
    cycles += 200 * counts.prod() * n_sums + max(2e5, 250 * design.size) * design.size
    add = functools.partial(_add, batch, _Plane(grid, centers))
    return Offer(DOUBT * cycles, add, is_local=True)


def _add(batch: Batch, plane: _Plane) -> Triangle | Taken | None:
    gram, envelope = _gram(plane, batch.design, batch.rows)
    least = gram.diagonal()[1 : 1 + len(envelope)] + (batch.leeway.ridge if batch.leeway else 0.0)
    if (envelope > _MOST_AMPLIFICATION * least).any():  # Some centres lie far from every row.
        return (patches.offer(batch, np.inf) or dense.offer(batch, np.inf)).add()
    return dense.add(batch, lambda design, rows: _gram(plane, design, rows)[0], gram)


def _gram(plane: _Plane, design: Design, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """AᵀA, and the scale of its error beside each function's own sum of squares."""
    gram, constant = np.zeros((design.size, design.size)), design.only(np.zeros(1, np.intp))
    functions, others = slice(1, design.form.size), constant.columns()
    gram[np.ix_(others, others)] = constant.gram(Rows(rows.blocks, rows.weighted))
    design.widen_ranges(*constant.ranges())
    moments = _moments(plane.grid, design, rows)
    down, across = (plane.series(axis, plane.centers[:, axis], 0.5) for axis in range(2))
    for column, own in zip(others, moments, strict=True):
        sums = np.einsum("ij,ij->i", linalg.product(down, own), across)
        gram[functions, column] = gram[column, functions] = sums
    _fill_products(plane, moments[0], gram[functions, functions])
    return gram, plane.envelope(moments[0, ::N_TERMS, ::N_TERMS])


def _moments(grid: Grid, design: Design, rows: Rows) -> np.ndarray:
    """For w, then each w·y: its sums times Tᵢ(u)·Tⱼ(v), as a matrix of a block for each cell."""
    program, n_fields = design.new_program(), 1 + design.n_targets
    [cell], positions, fields = program.allocate(1), program.allocate(2), program.allocate(n_fields)
    add_locate(program, grid, cell, positions)
    multiply(program, fields[:1], ONE)
    design.fill_targets(program, fields[1:])
    if design.weighted:
        multiply(program, fields, fields, design.weight_slot(program))
    clear_padding(program, fields)
    left = program.allocate(N_TERMS * n_fields)
    ladders = program.allocate(2 * N_TERMS).reshape(2, -1)
    multiply(program, ladders[:, 0], ONE)
    climb(program, positions, ladders[:, 1:], recurrence("chebyshev", 2, N_TERMS))
    multiply(program, left, ladders[0].repeat(n_fields), np.tile(fields, N_TERMS))
    add_products(program, left[0], ladders[1, 0], _TERMS_ACROSS.repeat(n_fields))
    sums, _ = sum_by_cell(program, grid, rows, (padded(len(left)), N_TERMS))
    by_field = sums.reshape(*grid.counts, N_TERMS, n_fields, N_TERMS).transpose(3, 0, 2, 1, 4)
    return by_field.reshape(n_fields, *(grid.counts * N_TERMS))


def _fill_products(plane: _Plane, moments: np.ndarray, products: np.ndarray) -> None:
    """Tabulate F over the centres, and read it off for each pair that is near enough to matter."""
    from scipy.spatial import KDTree

    centers, sides = plane.centers, np.full(2, _TABLE_SIDE)
    low, counts = centers.min(axis=0), (np.ptp(centers, axis=0) / _TABLE_SIDE).astype(np.intp) + 1
    to_table = []
    for axis, count in enumerate(counts):
        nodes = low[axis] + _TABLE_SIDE * (np.arange(count)[:, None] + (_NODES + 1) / 2)
        series = plane.series(axis, nodes.ravel(), 1.0).reshape(count, N_TERMS, -1)
        to_table.append((_TO_SERIES @ series).reshape(count * N_TERMS, -1))
    table = linalg.product(linalg.product(to_table[0], moments), to_table[1].T)
    table = table.reshape(counts[0], N_TERMS, counts[1], N_TERMS).swapaxes(1, 2)
    program, grid = Program(2), Grid(np.arange(2), low, sides, counts)
    output, rule = program.allocate(1), recurrence("chebyshev", 2, N_TERMS)
    add_cell_values(program, grid, rule, table.reshape(-1, N_TERMS, N_TERMS, 1), output)

    pairs = KDTree(centers).query_pairs(_REACH * 2**0.5, output_type="ndarray")
    first, second = np.hstack([pairs.T, np.tile(np.arange(len(centers)), (2, 1))])
    starts, ends = centers.take(first, axis=0), centers.take(second, axis=0)
    field = evaluate(program, [(starts + ends) / 2], Output(output[0], np.empty((len(first), 1))))
    squares = np.einsum("ij,ij->i", starts - ends, starts - ends)
    products[first, second] = products[second, first] = np.exp(-squares / 4) * field[:, 0]
