"""`Layout`: the variables of a sparse problem as grids, and the plan for their factor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastbasis.bases.family import Axis
from fastbasis.design.working import WorkingForm
from fastbasis.memory import available_bytes
from fastbasis.sparse.ordering import Box, orderings, possible_pairs
from fastbasis.sparse.plan import Ordering, Plan

_FEW_ENTRIES = 2_000_000


class Layout(NamedTuple):
    """The large local blocks; and the variables that are taken to be coupled with all others."""

    local: list[Box]
    shared: np.ndarray
    size: int

    @classmethod
    def of(cls, boxes: Sequence[Box], size: int, n_entries: int) -> Layout:
        """A small block is shared too, if that adds little to a matrix of so many entries.

        Every row's error bar then needs only entries of the inverse that the model keeps.
        """
        local = sorted((box for box in boxes if not box.is_dense), key=lambda box: -box.size)
        n_shared, room = size - sum(box.size for box in local), max(_FEW_ENTRIES, n_entries)
        while len(local) > 1 and (n_shared := n_shared + local[-1].size) * size <= room:
            local.pop()
        is_shared = np.ones(size, bool)
        for box in local:
            is_shared[box.first : box.first + box.size] = False
        return cls(local, np.flatnonzero(is_shared).astype(np.int32), size)

    def plan(self, patterns: Sequence[csr_array], usage: np.ndarray) -> Plan:
        """The cheapest plan that covers these patterns, and any row of one block."""
        patterns = [*patterns, self.grid_pairs()]
        candidates = orderings(self.local, self.shared, usage)
        plans = [Plan(patterns, ordering, available_bytes()) for ordering in candidates]
        return within_memory(min(plans, key=lambda plan: plan.flops))

    def grid_pairs(self) -> csr_array:
        """The pairs within blocks. Those within a level are left out, as they share a front."""
        grids = [box for box in self.local if not box.has_levels_only]
        return possible_pairs(grids, self.shared[:0], self.size)

    def pairs(self, gram: csr_array) -> csr_array:
        """The pattern of the pairs that new rows are likely to reach, with sorted indices."""
        pairs = possible_pairs(self.local, self.shared, self.size)
        if len(self.local) > 1:
            marks = np.ones(gram.nnz, bool), gram.indices, gram.indptr
            pairs = pairs + csr_array(marks, gram.shape)
        pairs.sort_indices()
        return pairs


def boxes_of(form: WorkingForm, *, intercept: bool) -> list[Box]:
    """The variables of each block, as `coordinates` numbers them."""
    boxes, first = [], 0
    for block in form.blocks:
        count = sum(len(term.exponents) for term in block.terms)
        count -= not (intercept or block.factors)
        axes = [axis for factor in block.factors for axis in factor.functions.axes()]
        boxes.append(Box(first, (Axis(count, count - 1), *axes)))
        first += boxes[-1].size
    return boxes


def planned(patterns: Sequence[csr_array], ordering: Ordering) -> Plan:
    return within_memory(Plan(patterns, ordering, available_bytes()))


def within_memory(plan: Plan) -> Plan:
    if plan.n_bytes >= (available := available_bytes()) or not plan.is_whole:
        raise MemoryError(
            f"The sparse factor of these {len(plan.order):,} functions needs "
            f"{'about' if plan.is_whole else 'over'} {plan.n_bytes / 1e9:,.1f} GB, and "
            f"{available / 1e9:,.1f} GB are available. Use a coarser Surface or fewer knots. "
            f"Where large terms are crossed, make the second largest smaller."
        )
    return plan
