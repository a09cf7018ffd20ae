"""The multifrontal Cholesky factorisation.

A front is a small dense symmetric matrix, stored by columns below the diagonal. The columns of its
own variables are its panel. The square of its border is needed only on the way to or from its
parent, so it is allocated then; `squares` holds the addresses. A narrow front with no children,
such as one level of a factor, has no square: it works directly on its parent's matrix.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.extending import register_jitable

from fastbasis.kernels.jit import array_at, helper, kernel, pointer_at, take_ticket
from fastbasis.kernels.sparse.elimination import NONE
from fastbasis.kernels.sparse.native import (
    GEMM,
    LOWER,
    PLAIN,
    SYRK,
    TRANSPOSED,
    allocate,
    call_fortran,
    release,
)

NARROW = 8
"""Up to this many columns, plain loops are quicker than calls to BLAS."""

_WIDEST_SYRK = 4096  # OpenBLAS's threaded routine overruns its buffer at about 15,000.

_view = register_jitable(forceinline=True, _nrt=True)  # A `helper` may not return an array.


@helper
def allocate_doubles(count: int) -> int:
    address = allocate(8 * count + 8)
    if not address:
        raise MemoryError("There is no memory left for the sparse factor. Use fewer functions.")
    return address


@helper
def is_light(front: Any) -> bool:
    return front.width <= NARROW and front.child == NONE and front.parent != NONE


@_view
def matrix_at(address: Any, n_columns: Any, height: Any) -> np.ndarray:
    return array_at(address, (np.intp(n_columns), np.intp(height)), np.float64)


@_view
def panel_of(front: Any, panels: np.ndarray) -> np.ndarray:
    """`panel[column, row]`."""
    address = panels.ctypes.data + np.uintp(8 * front.panel)
    return matrix_at(address, front.width, front.width + front.n_border)


@helper
def column_of(panel: np.ndarray, square: int, column: int) -> Any:
    """A column of a front's whole matrix. Only the rows from the diagonal down may be used."""
    width, height = panel.shape
    if column < width:
        return pointer_at(np.intp(panel.ctypes.data) + 8 * column * height, np.float64)
    return pointer_at(square + 8 * ((column - width) * (height - width) - width), np.float64)


@helper
def _subtract_multiple(target: np.ndarray, source: np.ndarray, factor: float, start: int) -> None:
    for row in range(np.uintp(start), np.uintp(len(target))):
        target[row] -= factor * source[row]


@kernel
def _subtract_square(target: np.ndarray, source: np.ndarray, first: int, blas: np.ndarray) -> None:
    """`target -= sourceᵀ·source`, from the diagonal down.

    Both are lists of columns, which end in the same row. Target's first column meets the diagonal
    in the row `first` of the source.
    """
    (width, height), (depth, source_height) = target.shape, source.shape
    skipped = source_height - height  # The rows that only the source has.
    for start in range(0, width, _WIDEST_SYRK):
        span, top = min(_WIDEST_SYRK, width - start), first + start
        left = source[0, top:]
        if span >= 32:  # It pays to skip the upper triangle.
            corner = (1.0, target[start, top - skipped :], height)
            call_fortran(blas[SYRK], (LOWER, PLAIN, span, depth, -1.0, left, source_height, corner))
            top += span
        shape = (PLAIN, TRANSPOSED, source_height - top, span, depth)
        factors = (-1.0, source[0, top:], source_height, left, source_height)
        call_fortran(blas[GEMM], (shape, factors, 1.0, target[start, top - skipped :], height))


@kernel
def _factor_panel(
    panel: np.ndarray, floors: np.ndarray, pins: np.ndarray, blas: np.ndarray
) -> None:
    """Cholesky on a tall panel. A pivot at or below its floor is replaced by its entry in `pins`.

    The other entries of `pins` become 0. After every `NARROW` columns, the last 2ᵏ such groups
    update the next 2ᵏ, for the greatest 2ᵏ that divides their count. That is the recursive
    algorithm as a loop, and it leaves nearly all of the work to large matrix products.
    """
    width, height = panel.shape
    for done in range(1, width + 1):
        own = done - 1
        column = panel[own]
        for earlier in range(own - own % NARROW, own):
            _subtract_multiple(column, panel[earlier], panel[earlier, own], own)
        if column[own] > floors[own]:
            pins[own] = 0.0
        else:
            column[own] = pins[own]
        scale = 1 / np.sqrt(column[own])
        for row in range(np.uintp(own), np.uintp(height)):
            column[row] *= scale
        if done % NARROW or done == width:
            continue
        depth = done & -done
        _subtract_square(panel[done : done + depth], panel[done - depth : done], done, blas)


@helper
def _add_child(panel: np.ndarray, square: int, rows: np.ndarray, child_square: np.ndarray) -> None:
    for column in range(len(rows)):
        target, source = column_of(panel, square, rows[column]), child_square[column]
        for row in range(np.uintp(column), np.uintp(len(rows))):
            target[np.uintp(rows[row])] += source[row]


@helper
def _add_light_child(panel: np.ndarray, square: int, rows: np.ndarray, child: np.ndarray) -> None:
    for own in range(len(child)):
        source = child[own, len(child) :]
        for column in range(len(rows)):
            target, factor = column_of(panel, square, rows[column]), source[column]
            for row in range(np.uintp(column), np.uintp(len(rows))):
                target[np.uintp(rows[row])] -= factor * source[row]


@kernel
def factorise(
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
    floors: np.ndarray,
    pins: np.ndarray,
) -> None:
    """Turn the panels' matrix into its factor. Task t is `sequence[tasks[t]:tasks[t + 1]]`."""
    while True:
        task = take_ticket(tickets)
        if task >= len(tasks) - 1:
            return
        for number in sequence[tasks[task] : tasks[task + 1]]:
            front = fronts[number]
            panel, side = panel_of(front, panels), np.intp(front.n_border)
            if is_light(front):
                _factor_panel(panel, floors[front.first :], pins[front.first :], blas)
                continue
            square = squares[number] = allocate_doubles(side * side)
            own = matrix_at(square, side, side)
            for column in range(side):
                own[column, column:] = 0.0
            next_child = front.child
            while next_child != NONE:
                child = fronts[next_child]
                rows = in_parent[child.border : child.border + child.n_border]
                if is_light(child):
                    _add_light_child(panel, square, rows, panel_of(child, panels))
                else:
                    given = matrix_at(squares[next_child], len(rows), len(rows))
                    _add_child(panel, square, rows, given)
                    release(squares[next_child])
                    squares[next_child] = 0
                next_child = child.sibling
            _factor_panel(panel, floors[front.first :], pins[front.first :], blas)
            _subtract_square(own, panel, np.intp(front.width), blas)


@kernel
def release_squares(squares: np.ndarray) -> None:
    for square in squares:
        release(square)
