"""The one place that chooses how a batch of rows gets into the factor.

Costs are in cycles of one core. A *plain* route forms AᵀA and stands only if the total is well
conditioned; otherwise a *careful* one does the batch again.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from fastbasis.bases.contract import CELL_DEGREE
from fastbasis.gram.cells import Cells
from fastbasis.gram.design import Design
from fastbasis.gram.moments import moment_cycles
from fastbasis.gram.nearby import local_axes
from fastbasis.gram.patches import add_whitened_patches, grids_for, patch_gram
from fastbasis.gram.plain import CONDITION_LIMIT, add_plainly, dense_gram, looks_hopeless
from fastbasis.gram.polynomials import polynomial_cycles, polynomial_gram
from fastbasis.gram.rows import Rows
from fastbasis.gram.smooth import may_be_smooth
from fastbasis.gram.sparse import sparse_cycles, sparse_gram
from fastbasis.gram.triangle import Triangle
from fastbasis.gram.whitened import add_by_qr, add_whitened, pilot_size
from fastbasis.kernels.products import PRODUCTS_PER_CYCLE
from fastbasis.kernels.runner import reporting_to

NAMES = ("qr", "dense", "whitened", "sparse", "moments", "patches", "whitened patches", "cells")

_CALL = 1.5e6  # To build and start one program from Python, while the other cores idle.
_DOUBT = 1.3  # A shortcut must promise this much gain, since the costs are rough.
_LAPACK = 4.0  # How much longer a product takes in QR than in our kernels.

_forced: ContextVar[str | None] = ContextVar("forced_route", default=None)


@contextlib.contextmanager
def forced(name: str | None) -> Iterator[None]:
    """For tests and benchmarks: take this route wherever it applies and is accurate enough."""
    assert name is None or name in NAMES
    token = _forced.set(name)
    try:
        yield
    finally:
        _forced.reset(token)


class _Route(NamedTuple):
    name: str
    cycles: float
    run: Callable[..., Any]


_Choices = tuple[list[_Route], list[_Route]]  # Plain, careful.


def _cheapest(routes: list[_Route]) -> _Route:
    possible = [route for route in routes if route.cycles < np.inf]
    return min(possible, key=lambda route: (route.name != _forced.get(), route.cycles))


def _gram_cycles(n_rows: float, size: float, fill: float = 4.0) -> float:
    """To fill the rows and multiply them."""
    return n_rows * size * (fill + 0.55 * size / PRODUCTS_PER_CYCLE)


def _qr_cycles(n_rows: float, size: float) -> float:
    return n_rows * size * (25 + _LAPACK * size / PRODUCTS_PER_CYCLE)


def _whitened_cycles(n_rows: float, size: float) -> float:
    pilot = pilot_size(int(size))
    return 2 * _gram_cycles(n_rows + pilot, size) + _qr_cycles(pilot + size / 2, size) + 3 * _CALL


def _plain_routes(design: Design, rows: Rows) -> list[_Route]:
    n_rows, size, n_blocks = len(rows), design.size, len(design.form.blocks)
    sparse = n_rows * sparse_cycles(design) + 10 * size**2 + _CALL * (0.5 + n_blocks**2 / 12)
    moments = polynomial_cycles(design, n_rows) + _CALL
    return [
        _Route("dense", _gram_cycles(n_rows, size, fill=1.5 if n_blocks == 1 else 4.0), dense_gram),
        _Route("sparse", _DOUBT * sparse, sparse_gram),
        _Route("moments", _DOUBT * moments, polynomial_gram),
    ]


def _patch_routes(design: Design, rows: Rows) -> _Choices:
    """Plain and careful routes on a few grids."""
    if not len(local_axes(design.form)):
        return [], []
    plain, careful = [], []
    for boxes in grids_for(design, rows):
        n_occupied, sizes = boxes.survey()
        count, size = n_occupied * -(-len(rows) // rows.capacity), np.sqrt(np.mean(sizes**2.0))
        sorting = 40 * len(rows) + count * (_CALL + 60 * size**2)
        cycles = sorting + _gram_cycles(len(rows), size)
        plain.append(_Route("patches", _DOUBT * cycles, functools.partial(patch_gram, boxes)))
        merging = _qr_cycles(min(len(rows), count * size), math.sqrt(size * design.size))
        cycles = sorting + count * _whitened_cycles(len(rows) / count, size) + merging
        run = functools.partial(add_whitened_patches, boxes)
        careful.append(_Route("whitened patches", _DOUBT * cycles, run))
    return plain, careful


def add_rows(before: Triangle, design: Design, rows: Rows, n_seen: int) -> tuple[Triangle, str]:
    """The factor with these rows in it, and the name of the route. It has `n_seen` rows already."""
    n_rows, size, asked = len(rows), design.size, _forced.get() or ""
    by_qr = _Route("qr", _qr_cycles(n_rows, size), add_by_qr)
    if asked == "qr" or (not asked and by_qr.cycles < 2 * _CALL):
        return add_by_qr(before, design, rows), "qr"
    patches = functools.cache(functools.partial(_patch_routes, design, rows))
    plain = _cheapest(_plain_routes(design, rows))
    careful = _cheapest([by_qr, _Route("whitened", _whitened_cycles(n_rows, size), add_whitened)])
    if plain.name == "dense" or asked == "patches":
        plain = _cheapest([plain, *_cheaper(patches, plain)[0]])
    if asked:
        promising = "whitened" not in asked
    else:
        enough_rows = n_rows + n_seen > 2 * size or plain.cycles < careful.cycles / 20
        promising = enough_rows and not _probe_fails(before, design, rows, plain, careful)
    # Each batch factors the total again, so a long stream needs a margin for the rounding.
    limit = CONDITION_LIMIT * min(1, 10 * math.sqrt(n_rows / (n_rows + n_seen)))
    if promising and (after := add_plainly(before, design, rows, plain.run, limit)):
        return after, plain.name
    careful = _cheapest([careful, *_cheaper(patches, careful)[1]])
    return careful.run(before, design, rows), careful.name


def _cheaper(patches: Callable[[], _Choices], route: _Route) -> _Choices:
    """The patch routes, if there is enough to gain to pay for planning them."""
    asked = "patches" in (_forced.get() or "")
    return patches() if asked or route.cycles > 200 * _CALL else ([], [])


def _probe_fails(
    before: Triangle, design: Design, rows: Rows, plain: _Route, careful: _Route
) -> bool:
    """Try a sample first, where that costs little and a wasted plain pass would cost much."""
    count = 3 * design.size + 64
    cycles = _gram_cycles(count + design.size, design.size) + _CALL
    if plain.name not in ("dense", "moments") or plain.cycles < max(
        careful.cycles / 15, 10 * cycles
    ):
        return False
    with reporting_to(None):
        return looks_hopeless(before, design, rows[rows.spaced(count)])


def cells_for(design: Design, rows: Rows, n_seen: int) -> Cells | None:
    """Empty cells, if they would pay for themselves on as many rows as there have been."""
    asked = _forced.get()
    if asked not in (None, "cells") or not may_be_smooth(design.form):
        return None
    n_inputs, size, n_rows = len(design.form.degrees), design.size, len(rows) + n_seen
    gain = _gram_cycles(n_rows, size) - n_rows * (
        50 + moment_cycles(n_inputs, CELL_DEGREE, design.n_targets)
    )
    if gain < 20 * _CALL and not asked:
        return None
    cells = Cells.over(design, rows)
    if cells is None or asked:
        return cells
    n_stand_ins = math.comb(CELL_DEGREE + n_inputs, n_inputs)
    reach = (
        size * np.minimum(1, 11 / cells.grid.counts).prod()
    )  # A Gaussian reaches 11 cells across.
    each = 3 * _CALL + 400 * n_stand_ins**2 + _qr_cycles(n_stand_ins, math.sqrt(reach * size))
    gain -= _gram_cycles(n_rows, size) - _gram_cycles(
        n_rows, min(size, 1.5 * reach)
    )  # Patches gain that too.
    return (
        cells
        if len(rows) > 5 * n_stand_ins * cells.grid.size and gain > each * cells.grid.size
        else None
    )
