"""The cost model, in cycles of one core. `benchmarks/routes.py` checks it against the clock."""

from __future__ import annotations

import math

import numpy as np

from fastbasis.bases.contract import CELL_DEGREE
from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows
from fastbasis.gram.routes.moments import moment_cycles, n_polynomials
from fastbasis.gram.routes.polynomials import polynomial_cycles
from fastbasis.gram.routes.sparse import sparse_cycles
from fastbasis.gram.routes.whitened import pilot_size
from fastbasis.kernels.sums.dense import PRODUCTS_PER_CYCLE, gram_cycles

CALL = 1.5e6
"""To build and start one program from Python, while the other cores idle."""

_DOUBT = 1.3  # A shortcut must promise this much gain, since these costs are rough.
_LAPACK = 4.0  # How much longer a product takes in QR than in our kernels.
_CELLS_ACROSS = 11  # That a Gaussian reaches.


def gram(n_rows: float, size: float, fill: float = 4.0, n_targets: int = 0) -> float:
    """To fill the rows and multiply them."""
    return n_rows * (size * fill + gram_cycles(size, n_targets))


def qr(n_rows: float, size: float) -> float:
    return n_rows * size * (25 + _LAPACK * size / PRODUCTS_PER_CYCLE)


def whitened(n_rows: float, size: float) -> float:
    pilot = pilot_size(int(size))
    return 2 * gram(n_rows + pilot, size) + qr(pilot + size / 2, size) + 3 * CALL


def make_a_batch(rows: Rows, size: int) -> bool:
    """Whether copying these rows would cost more than the factorisation that each batch needs."""
    return len(rows) >= min(rows.capacity, (600_000 + 20 * size**2) // rows.n_columns)


def suit_a_run(rows: Rows, size: int) -> bool:
    """Whether they cost more to copy than to add a Gram matrix, yet little to do over again."""
    n_rows = len(rows)
    return n_rows * rows.n_columns >= 8000 + size**2 and gram(n_rows, size) < 30 * CALL


def binning(n_rows: int) -> float:
    return 50.0 * n_rows


def dense(design: Design, n_rows: int) -> float:
    is_polynomial = len(design.form.blocks) == 1
    return gram(n_rows, design.size, 1.5 if is_polynomial else 4.0, design.n_targets)


def sparse(design: Design, n_rows: int) -> float:
    planning = CALL * (0.5 + len(design.form.blocks) ** 2 / 12)
    return _DOUBT * (n_rows * sparse_cycles(design) + 10 * design.size**2 + planning)


def moments(design: Design, n_rows: int) -> float:
    return _DOUBT * (polynomial_cycles(design, n_rows) + CALL)


def patches(design: Design, n_rows: int, count: int, sizes: np.ndarray) -> tuple[float, float]:
    """Plain and whitened, for `count` boxes, if typical rows need `sizes` functions."""
    size = float(np.sqrt(np.mean(sizes**2.0)))
    sorting = 40 * n_rows + count * (CALL + 60 * size**2)
    merging = qr(min(n_rows, count * size), math.sqrt(size * design.size))
    careful = count * whitened(n_rows / count, size) + merging
    return _DOUBT * (sorting + gram(n_rows, size)), _DOUBT * (sorting + careful)


def gain_of_cells(design: Design, n_rows: int, counts: np.ndarray | None = None) -> float:
    """What a grid of cells saves over dense rows or patches. With no grid, the most it could."""
    n_inputs, size = len(design.form.degrees), design.size
    summing = binning(n_rows) + n_rows * moment_cycles(n_inputs, CELL_DEGREE, design.n_targets)
    if counts is None:
        return gram(n_rows, size) - summing
    n_stand_ins = n_polynomials(n_inputs, CELL_DEGREE)
    reach = size * np.minimum(1, _CELLS_ACROSS / counts).prod()
    each = 3 * CALL + 400 * n_stand_ins**2 + qr(n_stand_ins, math.sqrt(reach * size))
    return gram(n_rows, min(size, 1.5 * reach)) - summing - each * counts.prod()
