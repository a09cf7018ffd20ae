"""Splines and indicators sum to one, so summing over them can give what another block holds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from fastbasis.bases.blocks import Block
from fastbasis.bases.categorical import Categorical
from fastbasis.bases.terms import Factor


def relations(blocks: Sequence[Block]) -> np.ndarray:
    """Combinations of the working functions that should be zero at any row, a column each."""
    size = blocks[-1].offset + blocks[-1].size
    parts = [np.empty((size, 0))]
    if not any(carrier.functions.sums_to_one for block in blocks for carrier in block.carriers):
        return parts[0]
    first: dict[object, np.ndarray] = {}
    for block in blocks:
        for rest, sums in _margins(block):
            for monomial, number in block.numbers.items():
                own = sums[number]
                if (other := first.setdefault((rest, monomial), own)) is not own:
                    part, each = np.zeros((size, len(own))), np.arange(len(own))[:, None]
                    part[own, each] += 1
                    part[other, each] -= 1
                    parts.append(part)
    return np.hstack(parts)


def _margins(block: Block) -> Iterator[tuple[tuple[Factor, ...], np.ndarray]]:
    """For each set of carriers that sum to one: the others, and the columns to add up."""
    axes = range(len(block.carriers))
    summable = [axis for axis in axes if block.carriers[axis].functions.sums_to_one]
    for count in range(len(summable) + 1):
        for summed in itertools.combinations(summable, count):
            rest = [axis for axis in axes if axis not in summed]
            indices = block.indices().transpose([0, *(axis + 1 for axis in (*rest, *summed))])
            n_rest = math.prod(indices.shape[1 : 1 + len(rest)])
            others = tuple(block.carriers[axis] for axis in rest)
            yield others, indices.reshape(len(indices), n_rest, -1)


def partitions(blocks: Sequence[Block]) -> Iterator[np.ndarray]:
    """The places in `coef` of each term whose functions sum to one, on new rows too."""
    for block in blocks[1:]:
        if all(map(_always_sums_to_one, block.carriers)):
            for member in block.members:
                if len(member.exponents) == 1 and not member.exponents.any():
                    yield member.places.ravel()


def has_sure_relations(blocks: Sequence[Block]) -> bool:
    """Whether no row can break one of the `relations`."""
    carriers = (carrier for block in blocks for carrier in block.carriers)
    return all(_always_sums_to_one(own) for own in carriers if own.functions.sums_to_one)


def _always_sums_to_one(carrier: Factor) -> bool:
    functions = carrier.functions
    ignores = isinstance(functions, Categorical) and functions.unseen == "ignore"
    return functions.sums_to_one and not ignores
