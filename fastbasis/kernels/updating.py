"""A QR factor whose columns come and go.

`rows` is Qᵀ·[A, b], in C order. Its first `size` columns are the upper triangle R of the columns in
use, and every other column is turned with them.
"""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.jit import helper, kernel


@helper
def _add_multiple(out: np.ndarray, factor: float, values: np.ndarray) -> None:
    for index in range(len(out)):
        out[index] += factor * values[index]


@kernel
def take_column(rows: np.ndarray, size: int, column: int, scratch: np.ndarray) -> None:
    """Swap a column to place `size`, and clear it below the diagonal by a reflection."""
    squares = 0.0
    for row in range(len(rows)):
        rows[row, size], rows[row, column] = rows[row, column], rows[row, size]
        squares += rows[row, size] ** 2 if row >= size else 0.0
    diagonal = -np.copysign(np.sqrt(squares), rows[size, size])
    rows[size, size] -= diagonal
    scale, products = 1 / (diagonal * rows[size, size]), scratch[size + 1 :]
    products[:] = 0.0
    for row in range(size, len(rows)):
        _add_multiple(products, rows[row, size], rows[row, size + 1 :])
    for row in range(size, len(rows)):
        _add_multiple(rows[row, size + 1 :], scale * rows[row, size], products)
        rows[row, size] = 0.0
    rows[size, size] = diagonal


@kernel
def release_column(rows: np.ndarray, size: int, column: int) -> None:
    """Move a column in use to place `size - 1`, and mend the triangle by Givens's rotations."""
    for row in range(size):
        leaving = rows[row, column]
        for place in range(column, size - 1):
            rows[row, place] = rows[row, place + 1]
        rows[row, size - 1] = leaving
    for row in range(column, size - 1):
        upper, lower = rows[row, row:], rows[row + 1, row:]
        length = np.hypot(upper[0], lower[0])
        cosine, sine = upper[0] / length, lower[0] / length
        for place in range(len(upper)):
            first, second = upper[place], lower[place]
            upper[place] = cosine * first + sine * second
            lower[place] = cosine * second - sine * first
        lower[0] = 0.0


@kernel
def solve_with_signs(rows: np.ndarray, signs: np.ndarray, out: np.ndarray) -> float:
    """The fit on the columns in use, and its change under the force `signs`.

    For those columns, `out[0]` is the least-squares solution and `out[1]` is (RᵀR)⁻¹·signs. For the
    others they are the products with its residual, and with the fit of `out[1]`. Returns
    signsᵀ·(RᵀR)⁻¹·signs. The last entry of `out[0]` is the residual sum of squares.
    """
    size, fit, change = len(signs), out[0], out[1]
    out[:] = 0.0
    energy = 0.0
    for row in range(size):
        step = (signs[row] - change[row]) / rows[row, row]
        _add_multiple(change[row + 1 :], step, rows[row, row + 1 :])
        change[row] = step
        energy += step * step
    for row in range(size, len(rows)):
        _add_multiple(fit[size:], rows[row, -1], rows[row, size:])
    for row in range(size - 1, -1, -1):
        entries, fits, changes = rows[row, row + 1 : size], fit[row + 1 :], change[row + 1 :]
        first, second = rows[row, -1], change[row]
        for index in range(len(entries)):
            first -= entries[index] * fits[index]
            second -= entries[index] * changes[index]
        fit[row], change[row] = first / rows[row, row], second / rows[row, row]
    return energy
