"""The routes for any conditioning: Householder's QR, and the whitened Gram matrix.

Whitening takes R from the QR of a few pilot rows. Y = A·R⁻¹ is then well conditioned, so YᵀY loses
nothing, and the factor of all the rows is chol(YᵀY)·R.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import blas

from fastbasis import linalg
from fastbasis.design.matrix import Design
from fastbasis.design.rows import BATCH_BYTES, Rows, require_finite
from fastbasis.gram.factor import Triangle
from fastbasis.gram.routes.dense import CONDITION_LIMIT
from fastbasis.kernels.runner import Output, reporting_to
from fastbasis.kernels.steps.matrix import substitute, sum_squares
from fastbasis.kernels.sums.dense import prepare_gram

_NOVEL = 1e4  # A row with this much leverage is unlike the pilot: an outlier, or a new region.
_FLOOR = 1e-15  # The least diagonal of R, as a share of its column.
_FLOOR_OF_ZERO = 1e-280


def pilot_size(size: int) -> int:
    return 2 * size + 64


def add_by_qr(before: Triangle, design: Design, rows: Rows) -> Triangle:
    step = max(design.size // 2, BATCH_BYTES // (8 * design.size))
    for start in range(0, len(rows), step):
        before = before.with_rows(design.matrix(rows[start : start + step]))
    require_finite(before.upper)
    return before


def add_whitened(before: Triangle, design: Design, rows: Rows) -> Triangle:
    if not before.is_in_order():
        before = Triangle(linalg.triangular(before.root()), np.arange(design.size))
    step = BATCH_BYTES // 8
    for start in range(0, len(rows), step):
        before = _add_batch(before, design, rows[start : start + step])
    return before


def _add_batch(before: Triangle, design: Design, rows: Rows) -> Triangle:
    if len(rows) <= 2 * pilot_size(design.size):
        return add_by_qr(before, design, rows)
    pilot = rows.spaced(pilot_size(design.size))
    with reporting_to(None):
        upper = add_by_qr(before, design, rows[pilot]).upper
        norms = linalg.column_norms(upper)
        floor, diagonal = np.maximum(_FLOOR * norms, _FLOOR_OF_ZERO), upper.diagonal()
        np.fill_diagonal(upper, np.where(abs(diagonal) < floor, floor, diagonal))
        counted_twice = _whitened_gram(design, rows[pilot], upper)[0]
    sums, leverages = _whitened_gram(design, rows, upper)
    sums += np.eye(design.size) - counted_twice
    leverages[pilot] = 0.0
    novel = np.flatnonzero(leverages == _NOVEL)
    root = linalg.cholesky(sums, 10 * CONDITION_LIMIT)
    if root is None or 2 * len(novel) > len(rows):  # The pilot was no guide: try smaller batches.
        half = len(rows) // 2
        return _add_batch(_add_batch(before, design, rows[:half]), design, rows[half:])
    upper = blas.dtrmm(1.0, root, upper, overwrite_b=True)
    upper[:, norms == 0] = 0.0
    after = Triangle(upper, before.order)
    for start in range(0, len(novel), rows.capacity):
        with reporting_to(None):
            after = _add_batch(after, design, rows[novel[start : start + rows.capacity]])
    return after


def _whitened_gram(design: Design, rows: Rows, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """YᵀY without the novel rows, and the leverage of each row, up to `_NOVEL`."""
    program, slots = design.program(rows.n_columns)
    substitute(program, slots, upper)
    leverages = Output(program.allocate(1)[0], np.empty((len(rows), 1)))
    sum_squares(program, slots, leverages.first_slot, _NOVEL)
    sums = prepare_gram(program, slots, output=leverages)(rows.blocks)
    return sums, require_finite(leverages.array)[:, 0]
