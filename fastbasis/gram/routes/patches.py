"""The shortcut for local functions: sort the rows into boxes, and use only what reaches each."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastbasis.design.grids import NEGLIGIBLE, Neighbourhoods
from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows, require_finite
from fastbasis.gram.factor import Triangle, factor_of_patches
from fastbasis.gram.routes.dense import dense_gram
from fastbasis.gram.routes.whitened import add_whitened
from fastbasis.kernels.runner import reporting_to
from fastbasis.kernels.scans import ranges


def grids_for(design: Design, rows: Rows) -> Iterator[Neighbourhoods]:
    with reporting_to(None):
        low, high = require_finite(np.array(ranges(rows.blocks)))
    negligible = NEGLIGIBLE * np.sqrt(low[-1] / high[-1]) if rows.weighted else NEGLIGIBLE
    return Neighbourhoods.ever_finer(design.form, low, high, rows.sample, negligible)


def _patches(
    boxes: Neighbourhoods, design: Design, rows: Rows
) -> Iterator[list[tuple[Design, Rows]]]:
    """For each slice of rows that fits in memory: its boxes, each with its own functions."""
    for start in range(0, len(rows), rows.capacity):
        parts = boxes.split(rows[start : start + rows.capacity].blocks)
        yield [(design.only(wanted), Rows([matrix], rows.weighted)) for wanted, matrix in parts]


def patch_gram(boxes: Neighbourhoods, design: Design, rows: Rows) -> np.ndarray:
    gram = np.zeros((design.size, design.size))
    for patches in _patches(boxes, design, rows):
        for part, own in patches:
            gram[np.ix_(part.columns(), part.columns())] += dense_gram(part, own)
    return gram


def add_whitened_patches(
    boxes: Neighbourhoods, before: Triangle, design: Design, rows: Rows
) -> Triangle:
    """For any conditioning: each box's own factor stands in for its rows."""
    for patches in _patches(boxes, design, rows):
        columns = [part.columns() for part, _ in patches]
        stand_ins = (_stand_ins(part, own) for part, own in patches)
        before = before.merged(factor_of_patches(design.size, columns, stand_ins))
    return before


def _stand_ins(design: Design, rows: Rows) -> np.ndarray:
    if len(rows) <= design.size:
        return design.matrix(rows)
    return add_whitened(Triangle.zero(design.size), design, rows).upper
