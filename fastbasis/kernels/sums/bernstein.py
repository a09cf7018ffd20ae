"""Moments of the rows in each cell between knots, for splines of one or two inputs.

Within a cell, a cubic is a sum of the four terms uᵃ·(1 − u)³⁻ᵃ, and a product of two cubics is a
sum of the seven terms of degree 6. B-splines take no negative share of these, so nothing cancels.
"""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.jit import helper
from fastbasis.kernels.program import Program, Step, step_kernel
from fastbasis.kernels.steps.arithmetic import dot
from fastbasis.kernels.sums.sparse import interleave
from fastbasis.kernels.target import LANES, WIDTH
from fastbasis.kernels.vector import fma, load, load_quad, store, where_less

N_CUBIC, N_PRODUCT = 4, 7
"""The number of terms of degree 3, and of degree 6."""


@step_kernel
def _fill_terms(step: Step) -> None:
    """Beyond the knots, 1 − u is replaced by 1, which leaves plain powers."""
    tile, first, last_piece = step.tile, step.outputs[0], step.params[0]
    for row in range(0, step.n_rows, WIDTH):
        piece, u = load(tile, step.inputs[0], row), load(tile, step.inputs[1], row)
        rest = where_less(0.0, piece, where_less(piece, last_piece, 1.0 - u, 1.0), 1.0)
        cubics = (rest * rest * rest, rest * rest * u, rest * u * u, u * u * u)
        for power in range(N_CUBIC):
            store(tile, first + power, row, cubics[power])
            store(tile, first + N_CUBIC + power, row, cubics[0] * cubics[power])
            store(tile, first + N_PRODUCT + power, row, cubics[3] * cubics[power])


def add_terms(program: Program, piece: int, u: int, n_pieces: int) -> tuple[np.ndarray, np.ndarray]:
    """Add a step for the terms of degree 3 and of degree 6, and return the slots of both."""
    slots = program.allocate(N_CUBIC + N_PRODUCT)
    program.add(_fill_terms, [piece, u], slots, params=[n_pieces - 1], cycles=12 / LANES)
    return slots[:N_CUBIC], slots[N_CUBIC:]


@helper
def _add_rows(step: Step, n_products: int, n_cubics: int) -> None:
    tile, sums, quads = step.tile, step.sums, step.outputs
    cells, products, cubics = tile[step.inputs[0]], step.inputs[1], step.inputs[2]
    for row in range(step.n_rows):
        cell = np.intp(np.int32(cells[row]))
        low, high = load_quad(tile, quads[0], 4 * row), load_quad(tile, quads[4], 4 * row)
        for term in range(n_products):
            value = tile[np.uintp(products + term), row]
            store(sums, cell, 8 * term, fma(low, value, load_quad(sums, cell, 8 * term)))
            store(sums, cell, 8 * term + 4, fma(high, value, load_quad(sums, cell, 8 * term + 4)))
        across = load_quad(tile, quads[8], 4 * row)
        for term in range(n_cubics):
            value, place = tile[np.uintp(cubics + term), row], 8 * n_products + 4 * term
            store(sums, cell, place, fma(across, value, load_quad(sums, cell, place)))


@step_kernel
def _add_moments(step: Step) -> None:
    n_products, n_cubics, cubics = step.params[0], step.params[1], step.inputs[3]
    interleave(step.tile, step.n_rows, cubics + N_CUBIC, 4, step.outputs[0])
    interleave(step.tile, step.n_rows, cubics + N_CUBIC + 4, 3, step.outputs[4])
    interleave(step.tile, step.n_rows, cubics, 4, step.outputs[8])
    if n_products == N_PRODUCT and n_cubics == N_CUBIC:  # Constant counts unroll the loops.
        _add_rows(step, N_PRODUCT, N_CUBIC)
    elif n_products == 1 and n_cubics == 1:
        _add_rows(step, 1, 1)
    else:
        _add_rows(step, n_products, n_cubics)


@step_kernel
def _add_dots(step: Step) -> None:
    for index in range(len(step.inputs) // 2):
        left, right = step.inputs[2 * index], step.inputs[2 * index + 1]
        step.sums[-1, index] += dot(step.tile, step.n_rows, left, right)


def add_moments(
    program: Program, cell: int, slow: tuple[np.ndarray, np.ndarray], fast: int, pairs: np.ndarray
) -> int:
    """Add steps that sum the products of terms in the row `cell` of the sums. Returns its length.

    That row holds each of `slow[1]` times the fast input's terms of degree 6, padded to 8; then
    each of `slow[0]` times its cubic terms. The last row takes the dot products of `pairs`.
    """
    cubics, products = slow
    inputs, counts = [cell, products[0], cubics[0], fast], [len(products), len(cubics)]
    cycles = 10 + 2 * (2 * len(products) + len(cubics))
    program.add(_add_moments, inputs, program.allocate(12), params=counts, cycles=cycles)
    program.add(_add_dots, pairs, (), cycles=len(pairs) / LANES)
    return 8 * len(products) + 4 * len(cubics)
