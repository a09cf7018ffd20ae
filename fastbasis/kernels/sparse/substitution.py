"""Triangular solves with the sparse Cholesky factor."""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.jit import helper, kernel
from fastbasis.kernels.sparse.fronts import (
    NARROW,
    panel_of,
)
from fastbasis.kernels.sparse.native import (
    GEMM,
    GEMV,
    LOWER,
    PLAIN,
    RIGHT,
    TRANSPOSED,
    TRSM,
    TRSV,
    call_fortran,
)

_FEW = 4  # So few vectors go one at a time, since a matrix product would first copy the panel.


@kernel
def substitute(
    fronts: np.ndarray,
    borders: np.ndarray,
    panels: np.ndarray,
    blas: np.ndarray,
    backward: bool,
    values: np.ndarray,
    spare: np.ndarray,
) -> None:
    """Turn `values`, a row for each rank, into L⁻¹·values, or L⁻ᵀ·values if `backward`."""
    count = values.shape[1]
    for position in range(len(fronts)):
        front = fronts[len(fronts) - 1 - position if backward else position]
        panel, own = panel_of(front, panels), values[front.first :]
        border = borders[front.border : front.border + front.n_border]
        if len(panel) <= NARROW and count <= NARROW:
            for target in range(count):
                _substitute_narrow(panel, border, backward, own[:, target], values[:, target])
        elif backward:
            for row in range(len(border)):
                for target in range(count):
                    spare[row, target] = values[np.uintp(border[row]), target]
            _backward(panel, own, spare, blas)
        else:
            _forward(panel, own, spare, blas)
            for row in range(len(border)):
                for target in range(count):
                    values[np.uintp(border[row]), target] -= spare[row, target]


@helper
def _forward(panel: np.ndarray, own: np.ndarray, border: np.ndarray, blas: np.ndarray) -> None:
    """For the panel [L; B]: `own = L⁻¹ @ own`, and then `border = B @ own`."""
    (width, height), count = panel.shape, own.shape[1]
    below, side = (panel[0, width:], height), height - width
    if count > _FEW:
        triangle = (PLAIN, count, width, 1.0, panel, height, own, count)
        call_fortran(blas[TRSM], (RIGHT, LOWER, TRANSPOSED, triangle))
        shape = (PLAIN, TRANSPOSED, count, side, width)
        call_fortran(blas[GEMM], (shape, 1.0, own, count, below, 0.0, border, count))
        return
    for target in range(count):
        inner, outer = (own[0, target:], count), (border[0, target:], count)
        call_fortran(blas[TRSV], (LOWER, PLAIN, PLAIN, width, panel, height, inner))
        call_fortran(blas[GEMV], (PLAIN, side, width, 1.0, below, inner, 0.0, outer))


@helper
def _backward(panel: np.ndarray, own: np.ndarray, border: np.ndarray, blas: np.ndarray) -> None:
    """For the panel [L; B]: `own = L⁻ᵀ @ (own − Bᵀ @ border)`."""
    (width, height), count = panel.shape, own.shape[1]
    below, side = (panel[0, width:], height), height - width
    if count > _FEW:
        shape = (PLAIN, PLAIN, count, width, side)
        call_fortran(blas[GEMM], (shape, -1.0, border, count, below, 1.0, own, count))
        triangle = (PLAIN, count, width, 1.0, panel, height, own, count)
        call_fortran(blas[TRSM], (RIGHT, LOWER, PLAIN, triangle))
        return
    for target in range(count):
        inner, outer = (own[0, target:], count), (border[0, target:], count)
        call_fortran(blas[GEMV], (TRANSPOSED, side, width, -1.0, below, outer, 1.0, inner))
        call_fortran(blas[TRSV], (LOWER, TRANSPOSED, PLAIN, width, panel, height, inner))


@helper
def _substitute_narrow(
    panel: np.ndarray, border: np.ndarray, backward: bool, own: np.ndarray, values: np.ndarray
) -> None:
    width = len(panel)
    for position in range(width):
        if backward:
            column = width - 1 - position
            total = own[column]
            for row in range(column + 1, width):
                total -= panel[column, row] * own[row]
            for row in range(len(border)):
                total -= panel[column, width + row] * values[np.uintp(border[row])]
            own[column] = total / panel[column, column]
        else:
            solved = own[position] = own[position] / panel[position, position]
            for row in range(position + 1, width):
                own[row] -= panel[position, row] * solved
            for row in range(len(border)):
                values[np.uintp(border[row])] -= panel[position, width + row] * solved
