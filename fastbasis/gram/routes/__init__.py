"""The table of routes by which a batch of rows can reach the sums, and the choice among them.

A *plain* route forms AᵀA, and stands only if the total is well conditioned. Otherwise a *careful*
one does the batch again. Each route states its own cost, and the cheapest of each kind is taken.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from fastbasis.bases.arguments import MAX_FITTED
from fastbasis.checks import choice
from fastbasis.design.rows import Rows
from fastbasis.design.working import WorkingForm
from fastbasis.gram import sparse_sums
from fastbasis.gram.routes import (
    cells,
    dense,
    midpoints,
    moments,
    patches,
    projected,
    sketched,
    sparse,
    whitened,
)
from fastbasis.gram.routes.batch import CALL, Batch, Offer, Taken
from fastbasis.gram.triangle import Triangle

Route = Callable[[Batch, float], Offer | None]
"""Its offer for a batch, if it applies. It need not plan one that cannot beat the given cost."""

# In each table, routes that take time to plan come last.
PLAIN: Mapping[str, Route] = {
    "dense": dense.offer,
    "sparse": sparse.offer,
    "moments": moments.offer,
    "midpoints": midpoints.offer,
    "patches": patches.offer,
}
CAREFUL: Mapping[str, Route] = {
    "qr": whitened.offer_qr,
    "whitened": whitened.offer,
    "whitened patches": patches.offer_whitened,
}
NAMES = (*PLAIN, *CAREFUL, "cells", "projected", sparse_sums.ROUTE)

_FEW_TARGETS = 100
_MOST_TARGETS = 500  # Beyond this, and M, the square of all the columns would outgrow the factor.

_forced: ContextVar[str | None] = ContextVar("forced_route", default=None)


@contextmanager
def forced(name: str | None) -> Iterator[None]:
    """For tests and benchmarks: take this route wherever it applies and is accurate enough."""
    token = _forced.set(name and choice("The route", name, NAMES))
    try:
        yield
    finally:
        _forced.reset(token)


def wants_sparse_sums(form: WorkingForm, n_targets: int) -> bool:
    """Sparse sums take their rows in their own way. Any other forced route implies a triangle."""
    if _forced.get() is None or form.size > MAX_FITTED:
        return sparse_sums.is_cheaper(form, n_targets)
    return _forced.get() == sparse_sums.ROUTE and any(b.is_local for b in form.blocks)


def add_batch(batch: Batch, *, may_pend: bool) -> tuple[Triangle | Taken, str]:
    """The sums with the batch in them, or pending sums if that is allowed; and the route's name."""
    for name, offer in _offers(batch, may_pend):
        if (after := offer.add()) is not None:
            return after, name
    raise AssertionError("A careful route takes any rows.")


def _offers(batch: Batch, may_pend: bool) -> Iterator[tuple[str, Offer]]:
    """The routes to try, in turn."""
    asked = _forced.get()
    is_cheap = batch.design.n_targets > max(_FEW_TARGETS, 8 * batch.design.form.size)
    if asked == "projected" or _has_many_targets(batch) or (is_cheap and not asked):
        yield "projected", projected.offer(batch)
    if _has_many_targets(batch):
        yield "qr", whitened.offer_qr(batch, np.inf)
    if sketch := sketched.offer(batch):
        yield sketched.ROUTE, sketch
    if not asked and (by_qr := whitened.offer_qr(batch, np.inf)).cycles < 2 * CALL:
        yield "qr", by_qr  # No other route could repay its planning.
    by_cells = None
    if may_pend and asked in (None, "cells"):
        by_cells = cells.offer(batch, at_any_cost=asked == "cells")
    plain = None if asked in CAREFUL else _cheapest(PLAIN, batch)
    # Cells hold at any conditioning, so a plain route that may fail must be much quicker.
    risk = 1 if batch.has_ridge else 2
    if by_cells and (asked or not plain or risk * plain[1].cycles > by_cells.cycles):
        yield "cells", by_cells
        by_cells = None
    if plain and (asked or dense.is_promising(batch, plain[1], whitened.least_cost(batch))):
        yield plain
    if by_cells:
        yield "cells", by_cells
    yield _cheapest(CAREFUL, batch)


def _cheapest(table: Mapping[str, Route], batch: Batch) -> tuple[str, Offer]:
    asked = _forced.get() or ""
    if asked in table and (offer := table[asked](batch, np.inf)):
        return asked, offer
    offers: dict[str, Offer] = {}
    for name, route in table.items():
        if offer := route(batch, min((own.cycles for own in offers.values()), default=np.inf)):
            offers[name] = offer
    return min(offers.items(), key=lambda item: item[1].cycles)


def costs_less(batch: Batch, cycles: float) -> bool:
    """Whether some route is likely to take a batch accurately in fewer cycles than these."""
    if _cheapest(CAREFUL, batch)[1].cycles < cycles or cells.offer(batch, at_any_cost=False):
        return True
    plain = _cheapest(PLAIN, batch)[1]
    return plain.cycles < cycles and dense.seems_conditioned(batch, plain)


def _has_many_targets(batch: Batch) -> bool:
    return batch.design.n_targets > max(_MOST_TARGETS, batch.design.form.size)


def should_skip_buffer(rows: Rows, form: WorkingForm) -> bool:
    """Whether adding a chunk at once is cheaper than copying its rows to wait for others."""
    values_copied_meanwhile = 600_000 + 20 * form.size**2  # In the time of one factorisation.
    return len(rows) >= min(rows.capacity, values_copied_meanwhile // rows.n_columns)
