"""The selected inverse: the entries of a matrix's inverse at the places of its Cholesky factor."""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.jit import helper, kernel, take_ticket
from fastbasis.kernels.sparse.elimination import NONE
from fastbasis.kernels.sparse.fronts import (
    NARROW,
    allocate_doubles,
    column_of,
    is_light,
    matrix_at,
    panel_of,
)
from fastbasis.kernels.sparse.native import (
    GEMM,
    LEFT,
    LOWER,
    PLAIN,
    RIGHT,
    SYMM,
    TRANSPOSED,
    TRMM,
    TRTRI,
    call_fortran,
    release,
)


@kernel
def _invert_panel(panel: np.ndarray, square: np.ndarray, blas: np.ndarray) -> None:
    """Turn a panel [L; B] into the same columns of the inverse, given its border's square Z.

    With W = B·L⁻¹, they are −Z·W below, and L⁻ᵀ·L⁻¹ + Wᵀ·Z·W above.
    """
    width, height = panel.shape
    side, below = height - width, panel[0, width:]
    address = allocate_doubles(width * height)
    result = matrix_at(address, width, height)
    call_fortran(blas[TRTRI], (LOWER, PLAIN, width, panel, height, 0))
    for column in range(width):
        panel[column, :column] = 0.0
        for row in range(np.uintp(width)):
            result[column, row] = panel[column, row]
    triangle = (width, 1.0, panel, height)
    call_fortran(blas[TRMM], (LEFT, LOWER, TRANSPOSED, PLAIN, width, triangle, result, height))
    if side:
        call_fortran(blas[TRMM], (RIGHT, LOWER, PLAIN, PLAIN, side, triangle, below, height))
        pulled = result[0, width:]
        factors = (-1.0, square, side, below, height)
        call_fortran(blas[SYMM], (LEFT, LOWER, side, width, factors, 0.0, pulled, height))
        for start in range(0, width, 128):  # In bands, to skip most of the upper triangle.
            shape = (TRANSPOSED, PLAIN, width - start, min(128, width - start), side)
            factors = (-1.0, panel[start, width:], height, result[start, width:], height)
            call_fortran(blas[GEMM], (shape, factors, 1.0, result[start, start:], height))
    for column in range(width):
        for row in range(np.uintp(column), np.uintp(height)):
            panel[column, row] = result[column, row]
    release(address)


@helper
def _invert_light_child(
    panel: np.ndarray, square: int, rows: np.ndarray, child: np.ndarray, pulled: np.ndarray
) -> None:
    """The same as `_invert_panel`, a column at a time, with Z read from the parent."""
    width, height = child.shape
    for own in range(width - 1, -1, -1):
        column = child[own]
        pulled[:height] = 0.0
        for other in range(own + 1, height):
            is_own = other < width
            source = (
                column_of(child, 0, other)
                if is_own
                else column_of(panel, square, rows[other - width])
            )
            total, factor = 0.0, column[other]
            for row in range(np.uintp(other + 1), np.uintp(height)):
                entry = source[row if is_own else np.uintp(rows[row - np.uintp(width)])]
                total += entry * column[row]
                pulled[row] += entry * factor
            pulled[other] += total + factor * source[other if is_own else rows[other - width]]
        total, scale = 1.0, 1 / column[own]
        for row in range(own + 1, height):
            total += pulled[row] * column[row]
            column[row] = -scale * pulled[row]
        column[own] = total * scale * scale


@kernel
def invert(
    worker: int,
    n_workers: int,
    tickets: np.ndarray,
    tasks: np.ndarray,
    sequence: np.ndarray,
    fronts: np.ndarray,
    in_parent: np.ndarray,
    panels: np.ndarray,
    squares: np.ndarray,
    blas: np.ndarray,
) -> None:
    """Turn the factor in the panels into the inverse's entries at the same places, from the top."""
    while True:
        task = take_ticket(tickets)
        if task >= len(tasks) - 1:
            return
        for position in range(tasks[task + 1] - 1, tasks[task] - 1, -1):
            number = sequence[position]
            front = fronts[number]
            if is_light(front):
                continue
            panel, square = panel_of(front, panels), squares[number]
            _invert_panel(panel, matrix_at(square, front.n_border, front.n_border), blas)
            spare, next_child = allocate_doubles(NARROW + panel.shape[1]), front.child
            while next_child != NONE:
                child = fronts[next_child]
                rows = in_parent[child.border : child.border + child.n_border]
                if is_light(child):
                    pulled = matrix_at(spare, 1, NARROW + panel.shape[1])[0]
                    _invert_light_child(panel, square, rows, panel_of(child, panels), pulled)
                else:
                    squares[next_child] = allocate_doubles(len(rows) ** 2)
                    handed = matrix_at(squares[next_child], len(rows), len(rows))
                    for column in range(len(rows)):
                        source, target = column_of(panel, square, rows[column]), handed[column]
                        for row in range(np.uintp(column), np.uintp(len(rows))):
                            target[row] = source[np.uintp(rows[row])]
                next_child = child.sibling
            release(spare)
            release(square)
            squares[number] = 0
