"""Where a batch lies, and how a factor moves from one frame to another."""

from __future__ import annotations

import functools

import numpy as np

from fastbasis import linalg
from fastbasis.design.rows import Rows, require_finite
from fastbasis.design.scaling import ColumnSummary, Scaling
from fastbasis.design.working import WorkingForm
from fastbasis.gram.factor import Triangle
from fastbasis.kernels.scans import summarise


@functools.lru_cache(maxsize=8)
def safe_magnitude(form: WorkingForm) -> float:
    """No product of values up to this size can overflow."""
    degree = max(block.degree + 2 * len(block.carriers) for block in form.blocks)
    return 10 ** (100 / max(degree, 1))


def spread_of(rows: Rows, n_rows: int, form: WorkingForm) -> ColumnSummary:
    """Of the numeric inputs and the targets, in `n_rows` rows that these stand for."""
    weight, summary = summarise(rows.sample, rows.weighted)
    inputs, targets = summary[:, : len(form.degrees)], summary[:, form.reader.n_columns :]
    return ColumnSummary(
        weight * (n_rows / len(rows.sample)), *np.concatenate([inputs, targets], axis=1)
    )


def recentred(factor: Triangle, form: WorkingForm, old: Scaling, new: Scaling) -> Triangle:
    """Changing R, and not RᵀR, keeps all the digits."""
    moved, has_same_inputs = old.target_shift - new.target_shift, new.has_inputs_of(old)
    if has_same_inputs and not moved.any():
        return factor
    root = factor.root().copy(order="F")
    for columns, change in () if has_same_inputs else form.changes(old, new):
        for carried in columns.T:
            root[:, carried] = linalg.product(root[:, carried], change)
    root[:, form.size :] += np.outer(root[:, 0], moved)
    return factor.with_root(require_finite(root))
