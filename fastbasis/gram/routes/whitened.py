"""The routes for any conditioning: Householder's QR, and the whitened Gram matrix.

Whitening takes R from the QR of a few pilot rows. Y = A·R⁻¹ is then well conditioned, so YᵀY loses
nothing, and the factor of all the rows is chol(YᵀY)·R.
"""

from __future__ import annotations

import functools

import numpy as np
from scipy.linalg import blas

from fastbasis import linalg
from fastbasis.design.matrix import Design
from fastbasis.design.rows import BATCH_BYTES, Rows, require_finite
from fastbasis.gram.routes.batch import CALL, Batch, Offer, gram_cost, qr_cost
from fastbasis.gram.routes.dense import CONDITION_LIMIT
from fastbasis.gram.triangle import Triangle
from fastbasis.kernels.runner import Output, reporting_to
from fastbasis.kernels.steps.matrix import substitute, sum_squares
from fastbasis.kernels.sums.dense import prepare_gram

_HIGH_LEVERAGE = 1e4  # Such a row is unlike the pilot rows: an outlier, or in a new region.
_FLOOR = 1e-15  # The least diagonal of R, as a share of its column.
_FLOOR_OF_ZERO = 1e-280


def _pilot_size(size: float) -> int:
    return int(2 * size) + 64


def cost(n_rows: float, size: float) -> float:
    pilot = _pilot_size(size)
    return 2 * gram_cost(n_rows + pilot, size) + qr_cost(pilot + size / 2, size) + 3 * CALL


def least_cost(batch: Batch) -> float:
    return min(offer(batch, 0.0).cycles, offer_qr(batch, 0.0).cycles)


def offer(batch: Batch, to_beat: float) -> Offer:
    call = functools.partial(add, batch.before, batch.design, batch.rows)
    return Offer(cost(len(batch.rows), batch.design.size), call)


def offer_qr(batch: Batch, to_beat: float) -> Offer:
    call = functools.partial(_add_by_qr, batch.before, batch.design, batch.rows)
    return Offer(qr_cost(len(batch.rows), batch.design.size), call)


def _add_by_qr(before: Triangle, design: Design, rows: Rows) -> Triangle:
    size = len(before.order)
    step = max(size // 2, 64, BATCH_BYTES // (8 * design.size))
    for start in range(0, len(rows), step):
        matrix = design.matrix(rows[start : start + step])
        before = before.with_rows(matrix[:, :size], matrix[:, size:])
    return before.require_finite()


def add(before: Triangle, design: Design, rows: Rows) -> Triangle:
    """The sums with these rows in them, at any conditioning."""
    natural = np.arange(len(before.order))
    if not before.is_in_order():
        before = before.reordered(natural, list(range(design.n_targets)))
    step = BATCH_BYTES // 8  # Each row gets a leverage.
    for start in range(0, len(rows), step):
        before = _add_slice(before, design, rows[start : start + step])
    return before


def _add_slice(before: Triangle, design: Design, rows: Rows) -> Triangle:
    if len(rows) <= 2 * _pilot_size(design.size):
        return _add_by_qr(before, design, rows)
    pilot = rows.spaced(_pilot_size(design.size))
    upper = require_finite(linalg.add_rows(before.augmented(), design.matrix(rows[pilot])))
    norms = linalg.column_norms(upper)
    floor, diagonal = np.maximum(_FLOOR * norms, _FLOOR_OF_ZERO), upper.diagonal()
    np.fill_diagonal(upper, np.where(abs(diagonal) < floor, floor, diagonal))
    sums, leverages = _whitened_gram(design, rows, upper)
    sums += np.eye(design.size) - _whitened_gram(design, rows[pilot], upper)[0]  # Counted twice.
    leverages[pilot] = 0.0
    outliers = np.flatnonzero(leverages == _HIGH_LEVERAGE)
    root = linalg.cholesky(sums, 10 * CONDITION_LIMIT)
    if root is None or 2 * len(outliers) > len(rows):  # The pilot was no guide: try smaller slices.
        half = len(rows) // 2
        return _add_slice(_add_slice(before, design, rows[:half]), design, rows[half:])
    upper = blas.dtrmm(1.0, root, upper, overwrite_b=True)
    upper[:, norms == 0] = 0.0
    after = Triangle.of_augmented(upper, before.order)
    for start in range(0, len(outliers), rows.capacity):
        after = _add_slice(after, design, rows[outliers[start : start + rows.capacity]])
    return after.require_finite()


def _whitened_gram(design: Design, rows: Rows, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """YᵀY without the high-leverage rows, and each row's leverage, up to `_HIGH_LEVERAGE`."""
    program, slots = design.program()
    substitute(program, slots, upper)
    leverages = Output(program.allocate(1)[0], np.empty((len(rows), 1)))
    sum_squares(program, slots, leverages.first_slot, _HIGH_LEVERAGE)
    with reporting_to(rows.advance):
        sums = prepare_gram(program, slots, output=leverages)(rows.blocks)
    return sums, require_finite(leverages.array)[:, 0]
