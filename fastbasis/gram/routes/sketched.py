"""The route of the iterative solver: whiten a sketch of the rows, and not the rows themselves."""

from __future__ import annotations

import functools

from fastbasis.design.matrix import Design
from fastbasis.design.sketch import Sketch
from fastbasis.gram.routes import whitened
from fastbasis.gram.routes.batch import Batch, Leeway, Offer
from fastbasis.gram.triangle import Triangle

ROUTE = "sketch"

_FEWEST_GROUPS = 64  # With fewer, rare rows that lie side by side would often share one.
_SLICE_ROWS = 1 << 21  # Each row takes four bytes for its sign.
_GROUPS_PER_COLUMN = 16  # In a slice, so that whitening pays for its pilot rows.


def pass_cycles(design: Design) -> float:
    """The cost of computing a row's functions, and of one product with them in each direction."""
    program = design.start()
    n_values = sum(len(stencil.values) for stencil in design.functions.stencils(program))
    return 1.5 * program.cycles + n_values * (0.5 + 0.5 * design.n_targets)


def offer(batch: Batch) -> Offer | None:
    _, group_size, seed = batch.leeway or Leeway()
    if group_size < 2 or len(batch.rows) < _FEWEST_GROUPS * group_size:
        return None
    cycles = whitened.cost(len(batch.rows) / group_size, batch.design.size)
    return Offer(cycles, functools.partial(_add, batch, group_size, seed))


def _add(batch: Batch, group_size: int, seed: int) -> Triangle:
    sums, design, rows, n_before = batch.before, batch.design, batch.rows, batch.n_before
    sketch = Sketch(design.form, design.scaling, design.weighted, group_size=group_size)
    n_slices = -(-len(rows) // max(_SLICE_ROWS, _GROUPS_PER_COLUMN * design.size * group_size))
    for part in rows.pieces(-(-len(rows) // n_slices)):
        sums = whitened.add(sums, sketch, sketch.grouped(part, seed=(seed, n_before)))
        sums = whitened.add(sums, design, part[len(part) - len(part) % group_size :])
        n_before += len(part)
    design.widen_ranges(*sketch.ranges())
    return sums
