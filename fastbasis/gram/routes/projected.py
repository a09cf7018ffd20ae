"""The route for far more targets than functions: QR of Φ alone, and one product Qᵀy."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from fastbasis import linalg
from fastbasis.design.rows import BATCH_BYTES, Rows
from fastbasis.gram.routes.batch import Batch, Offer
from fastbasis.gram.triangle import Triangle
from fastbasis.kernels.sums.projection import project
from fastbasis.kernels.target import LANES

_LEAST_RESIDUAL = 1e-7  # Below this share of a target's squares, its rss has cancelled away.


def offer(batch: Batch) -> Offer:
    cycles = len(batch.rows) * batch.design.n_targets * batch.design.form.size / LANES
    return Offer(cycles, functools.partial(_add, batch))


def _add(batch: Batch) -> Triangle | None:
    sums, design, size = batch.before, batch.design, batch.design.form.size
    no_targets = design.scaling._replace(target_shift=np.empty(0))
    functions = replace(design, scaling=no_targets, weighted=True)
    for rows in batch.rows.pieces(max(size, BATCH_BYTES // (8 * size))):
        inputs, targets, weights = rows.split(design.form.reader.n_columns)
        orthogonal, upper = np.linalg.qr(functions.matrix(Rows([*inputs, weights[:, None]], True)))
        rhs, squares = project(orthogonal, targets, design.scaling.target_shift, np.sqrt(weights))
        leftover = squares - linalg.column_norms(rhs) ** 2
        is_measured = len(rows) <= size or (leftover >= _LEAST_RESIDUAL * squares).all()
        if not (is_measured and np.isfinite(leftover).all()):
            return None
        sums = sums.with_rows(upper, rhs)
        sums = sums._replace(leftover=sums.leftover + leftover * (len(rows) > size))
        if rows.advance:
            rows.advance(len(rows))
    design.widen_ranges(*(ends[: len(design.ranges()[0])] for ends in functions.ranges()))
    return sums.require_finite()
