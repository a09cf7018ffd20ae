"""The one place that chooses how a batch of rows gets into the factor.

A *plain* route forms AᵀA, and stands only if the total is well conditioned. Otherwise a *careful*
one does the batch again.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from fastbasis.design.blocks import has_sure_relations
from fastbasis.design.grids import local_axes, may_be_smooth
from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows
from fastbasis.design.scaling import Scaling
from fastbasis.design.working import WorkingForm
from fastbasis.gram.factor import Triangle
from fastbasis.gram.routes import costs
from fastbasis.gram.routes.cells import Cells
from fastbasis.gram.routes.dense import add_plainly, dense_gram, limit_for, looks_hopeless
from fastbasis.gram.routes.patches import add_whitened_patches, grids_for, patch_gram
from fastbasis.gram.routes.polynomials import polynomial_gram
from fastbasis.gram.routes.rare import add_rare_rows_apart
from fastbasis.gram.routes.sparse import sparse_gram
from fastbasis.gram.routes.whitened import add_by_qr, add_whitened
from fastbasis.gram.running import MOST_ROWS
from fastbasis.kernels.runner import reporting_to
from fastbasis.kernels.settings import Setting

NAMES = ("qr", "dense", "whitened", "sparse", "moments", "patches", "whitened patches", "cells")

_WORTH_PLANNING_PATCHES = 200 * costs.CALL
_WORTH_PLANNING_CELLS = 20 * costs.CALL

_forced: ContextVar[str | None] = ContextVar("forced_route", default=None)


def forced(name: str | None) -> Setting:
    """For tests and benchmarks: take this route wherever it applies and is accurate enough."""
    assert name is None or name in NAMES
    return Setting(_forced, name)


class _Route(NamedTuple):
    name: str
    cycles: float
    run: Callable[..., Any]


def _cheapest(routes: list[_Route]) -> _Route:
    possible = [route for route in routes if route.cycles < np.inf]
    return min(possible, key=lambda route: (route.name != _forced.get(), route.cycles))


class _Choices:
    """The routes for one batch."""

    def __init__(self, design: Design, rows: Rows) -> None:
        self._design, self._rows, n_rows = design, rows, len(rows)
        self._plain = _cheapest([
            _Route("dense", costs.dense(design, n_rows), dense_gram),
            _Route("sparse", costs.sparse(design, n_rows), sparse_gram),
            _Route("moments", costs.moments(design, n_rows), polynomial_gram),
        ])  # fmt: skip
        self.general = _cheapest([
            _Route("qr", costs.qr(n_rows, design.size), add_by_qr),
            _Route("whitened", costs.whitened(n_rows, design.size), add_whitened),
        ])  # fmt: skip

    def plain(self) -> _Route:
        if self._plain.name != "dense" and _forced.get() != "patches":
            return self._plain
        return self._or_patches(self._plain, "patches")

    def careful(self) -> _Route:
        return self._or_patches(self.general, "whitened patches")

    def _or_patches(self, route: _Route, name: str) -> _Route:
        if route.cycles < _WORTH_PLANNING_PATCHES and "patches" not in (_forced.get() or ""):
            return route
        return _cheapest([route, *(other for other in self._patches if other.name == name)])

    @functools.cached_property
    def _patches(self) -> list[_Route]:
        design, rows, routes = self._design, self._rows, []
        for boxes in grids_for(design, rows) if len(local_axes(design.form)) else ():
            n_occupied, sizes = boxes.survey()
            count = n_occupied * math.ceil(len(rows) / rows.capacity)
            plain, careful = costs.patches(design, len(rows), count, sizes)
            routes += [
                _Route("patches", plain, functools.partial(patch_gram, boxes)),
                _Route("whitened patches", careful, functools.partial(add_whitened_patches, boxes)),
            ]
        return routes


def add_rows(before: Triangle, design: Design, rows: Rows, n_seen: int) -> tuple[Triangle, str]:
    """The factor with these rows in it, and the name of the route. It has `n_seen` rows already."""
    n_rows, asked = len(rows), _forced.get()
    if asked == "qr" or (not asked and costs.qr(n_rows, design.size) < 2 * costs.CALL):
        return add_by_qr(before, design, rows), "qr"
    choices = _Choices(design, rows)
    plain = choices.plain()
    if asked:
        promising = "whitened" not in asked
    else:
        promising = _is_promising(before, design, rows, n_seen, plain, choices.general)
    if promising and (after := _try_plainly(before, design, rows, n_seen, plain)):
        return after, plain.name
    careful = choices.careful()
    return careful.run(before, design, rows), careful.name


def _try_plainly(
    before: Triangle, design: Design, rows: Rows, n_seen: int, plain: _Route
) -> Triangle | None:
    gram = plain.run(design, rows)
    after = add_plainly(before, design, rows, gram, plain.run, limit_for(len(rows), n_seen))
    if after is None and plain.name == "sparse" and np.isfinite(gram).all():
        return add_rare_rows_apart(before, design, rows, gram)
    return after


def _is_promising(
    before: Triangle, design: Design, rows: Rows, n_seen: int, plain: _Route, careful: _Route
) -> bool:
    """Whether to try the plain route. A sample decides, where a wasted pass would cost much."""
    if plain.cycles < careful.cycles / 15:
        return True
    if len(rows) + n_seen <= 2 * design.size:
        return False
    if plain.name in ("sparse", "patches"):
        return True  # A sample would miss most local functions.
    count = 3 * design.size + 64
    probe = costs.gram(count, design.size) + costs.qr(design.size / 4, design.size) + 2 * costs.CALL
    has_long_tails = (~design.scaling.chebyshev & (design.form.degrees > 2)).any()
    if plain.cycles < (2 if has_long_tails else 10) * probe:
        return True
    with reporting_to(None):
        return not looks_hopeless(before, design, rows[rows.spaced(count)])


def may_run(form: WorkingForm, rows: Rows) -> bool:
    """Whether a stream of such rows suits a running Gram matrix."""
    n_targets = rows.n_columns - form.reader.n_columns - rows.weighted
    return _forced.get() in (None, "dense") and _stays_dense(form, n_targets)


@functools.lru_cache(maxsize=8)
def _stays_dense(form: WorkingForm, n_targets: int) -> bool:
    """Whether no shortcut would pay, however many rows there were."""
    design, many = Design(form, Scaling.placed((), [0.0] * n_targets)), MOST_ROWS  # Any frame.
    shortcut = min(costs.sparse(design, many), costs.moments(design, many))
    if may_be_smooth(form) or len(local_axes(form)):
        shortcut = min(shortcut, costs.binning(many))
    return costs.dense(design, many) < shortcut and has_sure_relations(form.blocks)


def cells_for(design: Design, rows: Rows, n_seen: int) -> Cells | None:
    """Empty cells, if they would pay for themselves on as many rows as there have been."""
    asked, n_rows = _forced.get(), len(rows) + n_seen
    if asked not in (None, "cells") or not may_be_smooth(design.form):
        return None
    if asked:
        return Cells.over(design, rows)
    if costs.gain_of_cells(design, n_rows) < _WORTH_PLANNING_CELLS:
        return None
    cells = Cells.over(design, rows)
    if cells is None or len(rows) < cells.rows_to_cover():
        return None
    return cells if costs.gain_of_cells(design, n_rows, cells.grid.counts) > 0 else None
