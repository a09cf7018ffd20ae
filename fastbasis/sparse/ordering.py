"""Orders of elimination that keep the factor sparse.

The variables of a block lie on a grid, and each is coupled only with those near it. Nested
dissection cuts the grid in two by a slab, and eliminates the two sides before the slab.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastbasis.bases.family import Axis
from fastbasis.sparse.plan import Ordering

_LEAF = 32  # The most variables in a box that is not cut.
_WIDE_BORDER = 20
_ONE_FRONT = 300  # So few late variables are not worth ordering.


class Box(NamedTuple):
    """The consecutive variables of one block, from `first` on. The last axis runs fastest."""

    first: int
    axes: tuple[Axis, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.length for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        return all(axis.reach >= axis.length - 1 for axis in self.axes)

    @property
    def has_levels_only(self) -> bool:
        """Whether it falls apart into small groups, as the levels of a factor do."""
        return all(axis.reach == 0 or axis.reach >= axis.length - 1 for axis in self.axes)

    def variables(self) -> np.ndarray:
        return np.arange(self.first, self.first + self.size, dtype=np.int32)

    def neighbours(self) -> np.ndarray:
        """A row for each variable: itself and half of those within reach, or −1 past an edge."""
        grid, origin = self.variables().reshape(self.shape), (0,) * len(self.axes)
        for index, axis in enumerate(self.axes):
            margins = [(axis.steps()[-1] * (other == index),) * 2 for other in range(grid.ndim)]
            fill = {"mode": "wrap"} if axis.wraps else {"constant_values": -1}
            grid = np.pad(grid, margins, **fill)  # type: ignore[call-overload]
        moves = [m for m in itertools.product(*(axis.steps() for axis in self.axes)) if m <= origin]
        table = np.empty((len(moves), *self.shape), np.int32)
        for shifted, move in zip(table, moves, strict=True):
            starts = (axis.steps()[-1] + step for axis, step in zip(self.axes, move, strict=True))
            spans = zip(starts, self.shape, strict=True)
            shifted[...] = grid[tuple(slice(start, start + length) for start, length in spans)]
        return table.reshape(len(moves), -1).T


def dissected(axes: tuple[Axis, ...]) -> Ordering:
    """The order for a box that starts at 0."""

    @functools.cache  # The boxes at each depth have only a few shapes.
    def of(axes: tuple[Axis, ...]) -> Ordering:
        grid = np.arange(Box(0, axes).size, dtype=np.int32).reshape(Box(0, axes).shape)
        cuttable = [index for index, axis in enumerate(axes) if axis.length >= axis.reach + 2]
        has_levels = any(axes[index].reach == 0 for index in cuttable)
        if not cuttable or (grid.size <= _LEAF and not has_levels):
            return Ordering(grid.ravel(), np.array([grid.size]))
        along = max(cuttable, key=lambda index: axes[index].length / (axes[index].reach + 1e-9))
        length, reach, wraps = axes[along]

        def part(start: int, stop: int) -> Ordering:
            order, widths = of((*axes[:along], Axis(stop - start, reach), *axes[along + 1 :]))
            return Ordering(grid.take(range(start, stop), along).ravel()[order], widths)

        if reach == 0:
            order, widths = part(0, 1)
            offsets = np.arange(length, dtype=np.int32) * (grid.strides[along] // grid.itemsize)
            return Ordering(np.add.outer(offsets, order).ravel(), np.tile(widths, length))
        start = length - reach if wraps else (length - reach) // 2  # A ring is first cut open.
        slab = grid.take(range(start, start + reach), along).ravel()
        sides = [part(0, start), *([] if wraps else [part(start + reach, length)])]
        return _joined([*sides, _one_front(slab)])

    return of(axes)


def _one_front(variables: np.ndarray) -> Ordering:
    return Ordering(variables, np.array([len(variables)] if len(variables) else [], np.intp))


def _joined(parts: Sequence[Ordering]) -> Ordering:
    return Ordering(*map(np.concatenate, zip(*parts, strict=True)))


def orderings(local: Sequence[Box], shared: np.ndarray, usage: np.ndarray) -> Iterator[Ordering]:
    """The orders that are worth trying: the largest block first, or the levels of factors first.

    Args:
        shared: The variables that are coupled with all the others. They go last.
        usage: How much each variable is used. Among later blocks, rare levels go first, as they
            are coupled with the fewest others.
    """
    by_size = sorted(local, key=lambda box: -box.size)
    candidates = [by_size]
    if sum(box.size for box in by_size[1:]) > _ONE_FRONT:
        candidates.append(sorted(by_size, key=lambda box: not box.has_levels_only))
    for boxes in dict.fromkeys(map(tuple, candidates)):
        parts = []
        for index, box in enumerate(boxes):
            if index and sum(later.size for later in boxes[index:]) <= _ONE_FRONT:
                late = np.concatenate([later.variables() for later in boxes[index:]])
                parts.append(_one_front(late[np.argsort(usage[late], kind="stable")]))
                break
            order, widths = dissected(box.axes)
            order = order + box.first
            if index and box.has_levels_only:
                groups = order.reshape(len(widths), -1)
                order = groups[np.argsort(usage[groups].sum(axis=1), kind="stable")].ravel()
            if len(boxes) == 1 and box.has_levels_only and len(shared) >= _WIDE_BORDER:
                together = max(1, _LEAF // widths[0])  # They share a border, so BLAS can take them.
                widths = np.add.reduceat(widths, np.arange(0, len(widths), together))
            parts.append(Ordering(order, widths))
        order, widths = _joined([*parts, _one_front(shared)])
        if not len(shared) and widths[-1] > 1:  # A wide last front would join every border.
            widths = np.r_[widths[:-1], widths[-1] - 1, 1]
        yield Ordering(order, widths)


def possible_pairs(local: Sequence[Box], shared: np.ndarray, size: int) -> csr_array:
    """A pattern of the pairs in one block that a row may reach, and of all pairs with `shared`."""
    counts, indices = np.full(size, len(shared)), []
    for box in sorted(local):
        table = box.neighbours()
        table = np.hstack([np.broadcast_to(shared, (box.size, len(shared))), table])
        counts[box.first : box.first + box.size] = (table >= 0).sum(axis=1)
        indices.append((box.first, table[table >= 0]))
    indices += [(variable, shared) for variable in shared.tolist()]
    flat = np.concatenate([shared[:0], *(own for _, own in sorted(indices, key=lambda at: at[0]))])
    pointers = np.append(0, counts.cumsum()).astype(np.int32 if len(flat) < 2**31 else np.intp)
    return csr_array((np.ones(len(flat), bool), flat.astype(np.int32), pointers), (size, size))
