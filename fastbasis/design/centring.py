"""Where terms overlap in what is constant along some of their factors, and who gets that part.

The functions of a spline sum to one, so it overlaps the intercept, and `a * b` overlaps `a`. The
simpler term gets the shared part, so that the other averages zero over the training rows.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastbasis.bases.terms import Factor, Term, split_linear
from fastbasis.design.blocks import INTERCEPT, Block, always_sums_to_one, partitions


class Overlap(NamedTuple):
    """What is constant along some axes of a term is also in a simpler term."""

    axes: tuple[int, ...]
    places: np.ndarray | None  # The simpler term's, in the same order. None if its knots differ.


def is_flexible(term: Term) -> bool:
    return any(factor.functions.is_flexible for factor in term.factors)


def overlaps(term: Term, terms: Sequence[Term]) -> Iterator[Overlap]:
    """A term's overlaps with the others, from the largest down, and last with the intercept."""
    axes = range(len(term.factors))
    summable = [axis for axis in axes if always_sums_to_one(term.factors[axis])]
    for count in range(1, len(summable) + 1):
        for summed in itertools.combinations(summable, count):
            rest = [term.factors[axis] for axis in axes if axis not in summed]
            if not rest:
                yield Overlap(summed, np.array(INTERCEPT))
                continue
            others = [*terms, *split_linear(terms)]
            if (same := _find(rest, others, lambda factor: factor)) is not None:
                yield Overlap(summed, same)
            elif _find(rest, others, _kind) is not None:
                yield Overlap(summed, None)


def _kind(factor: Factor) -> Hashable:
    """Splines of one input stand for the same effect, whatever their knots."""
    if factor.functions.sums_to_one and factor.functions.is_flexible:
        return type(factor.functions).__name__, factor.columns
    return factor


def _find(
    factors: list[Factor], terms: Sequence[Term], key: Callable[[Factor], Hashable]
) -> np.ndarray | None:
    """The places of the first term that has these factors, with its axes in their order."""
    for term in terms:
        if sorted(term.columns) == sorted({c for factor in factors for c in factor.columns}):
            wanted, own = list(map(key, factors)), list(map(key, term.factors))
            order = [own.index(factor) for factor in wanted if factor in own]
            if len(own) == len(wanted) == len(set(order)):
                return term.places.transpose(order)
    return None


class _Transfer(NamedTuple):
    """A weighted mean of some coefficients, which is taken from them and added to others."""

    source: np.ndarray  # Places in θ, with a row for each of the functions that are averaged.
    weights: np.ndarray
    receiver: np.ndarray  # Places in θ, with a column for each column of `source`.


class Centring:
    """A linear map on θ, the intercept and then `coef`, that changes no prediction.

    Args:
        totals: The weighted sum of each working function over the training rows.
        is_free: Whether the penalty lets θ move in a direction. None if it is the terms' own.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        blocks: Sequence[Block],
        totals: np.ndarray,
        *,
        intercept: bool,
        is_free: Callable[[np.ndarray], bool] | None = None,
    ) -> None:
        size = 1 + sum(term.places.size for term in terms)
        self._totals = np.zeros(size)  # Of each function, without its polynomial factors.
        for block in blocks:
            for own in block.terms:
                self._totals[own.places + 1] = totals[block.offset :][: block.n_products]
        flexible = [term for term in terms if term.places.size and is_flexible(term)]
        constant = np.array([INTERCEPT]) if intercept else _constant(blocks, flexible)
        self.transfers: list[_Transfer] = []
        for term in sorted(flexible, key=lambda term: -len(term.factors)):
            for axes, places in overlaps(term, terms):
                receiver = constant if len(axes) == len(term.factors) else places
                if receiver is None or receiver.flat[0] in term.places:
                    continue
                source = np.moveaxis(term.places + 1, axes, range(len(axes)))
                source = source.reshape(-1, source[(0,) * len(axes)].size)
                direction = np.zeros(size)
                direction[source], direction[receiver + 1] = 1.0, -1.0
                if is_free is None or (source.shape[1] == 1 and is_free(direction)):
                    weights = self._weights(term, axes, source)
                    receiver = receiver.reshape(-1, source.shape[1]) + 1
                    self.transfers.append(_Transfer(source, weights, receiver))
        if intercept and self.transfers:  # Indicators that have received still sum to zero.
            received = np.concatenate([transfer.receiver.ravel() for transfer in self.transfers])
            for places in partitions(blocks):
                if places[0] + 1 in received and not any(places[0] in t.places for t in flexible):
                    has_rows = self._totals[places + 1] > 0
                    even = has_rows / np.count_nonzero(has_rows)
                    to_intercept = _Transfer(places[:, None] + 1, even, np.zeros((1, 1), int))
                    self.transfers.append(to_intercept)

    def _weights(self, term: Term, axes: tuple[int, ...], source: np.ndarray) -> np.ndarray:
        """The training means of the functions along some axes. Equal, if the sums hide them."""
        others = (f.functions for axis, f in enumerate(term.factors) if axis not in axes)
        are_known = all(other.sums_to_one or other.as_polynomial() for other in others)
        weights = self._totals[source].sum(axis=1)
        if not (are_known and weights.sum() > 0):
            weights = np.ones(len(source))
        return weights / weights.sum()

    def __call__(self, user: np.ndarray) -> np.ndarray:
        """The map applied to each column, in its place."""
        for source, weights, receiver in self.transfers:
            means = np.einsum("i,ijk->jk", weights, user[source])
            user[source] -= means
            user[receiver] += means
        return user


def _constant(blocks: Sequence[Block], flexible: list[Term]) -> np.ndarray | None:
    """Without an intercept: the places of the first term that spans the constant, flexible last."""
    polynomials = blocks[0].terms[1:]
    constants = [places for own in polynomials for places in own.places[~own.exponents.any(axis=1)]]
    spanning = [*constants, *partitions(blocks)]
    return min(spanning, key=lambda own: any(own[0] in t.places for t in flexible), default=None)
