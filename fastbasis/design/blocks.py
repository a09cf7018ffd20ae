"""Terms regrouped into blocks: polynomials times the same other factors.

Shifting an input mixes each polynomial with all those of lower degree, so a block holds them all,
once. It spans its terms, and may span more.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastbasis.bases.families.categorical import Categorical
from fastbasis.bases.families.recurrences import recurrence
from fastbasis.bases.terms import Factor, Term
from fastbasis.kernels.steps.arithmetic import Recurrence
from fastbasis.kernels.steps.polynomials import Monomial, Monomials, as_monomials

INTERCEPT = -1
"""The place of the intercept, among those of the user's functions."""


class BlockTerm(NamedTuple):
    """A term's polynomials, over the inputs of its block."""

    exponents: np.ndarray
    rule: Recurrence
    places: np.ndarray  # In `coef`, for each polynomial and each product of the other factors.


@dataclass(frozen=True)
class Block:
    """Every product of one of `monomials` and one function from each factor, the last fastest."""

    offset: int
    columns: tuple[int, ...]  # The polynomials' inputs.
    monomials: Monomials  # By rising degree, from the constant on.
    numbers: dict[Monomial, int]  # The same by column, with the index of each.
    factors: tuple[Factor, ...]  # Those that are not among the polynomials.
    terms: list[BlockTerm]

    @property
    def n_products(self) -> int:
        """How many functions each polynomial is multiplied by."""
        return math.prod(factor.functions.size for factor in self.factors)

    @functools.cached_property
    def size(self) -> int:
        return len(self.monomials) * self.n_products

    @property
    def support(self) -> int:
        """How many of its functions may be non-zero at a row."""
        supports = (factor.functions.support for factor in self.factors)
        return len(self.monomials) * math.prod(supports)

    @property
    def is_local(self) -> bool:
        return any(factor.functions.is_local for factor in self.factors)

    @functools.cached_property
    def degree(self) -> int:
        return int(self.monomials.exponents[-1].sum())

    def indices(self) -> np.ndarray:
        """Its working columns, with an axis for the polynomials and one for each factor."""
        shape = [len(self.monomials), *(factor.functions.size for factor in self.factors)]
        return np.arange(self.offset, self.offset + self.size).reshape(shape)


class _Split(NamedTuple):
    """A term as polynomials times its other factors."""

    columns: list[int]
    exponents: np.ndarray
    rules: dict[int, Recurrence]  # For the columns that are not in plain powers.
    closure: set[Monomial]
    factors: tuple[Factor, ...]
    places: np.ndarray


def _closure(monomials: Iterable[Monomial], limit: int) -> set[Monomial] | None:
    """Those monomials and all below them, or None if there are more than `limit`."""
    found = {(), *monomials}
    pending = list(found)
    while pending and len(found) <= limit:
        monomial = pending.pop()
        for index, (column, power) in enumerate(monomial):
            lowered = ((column, power - 1),) if power > 1 else ()
            lower = monomial[:index] + lowered + monomial[index + 1 :]
            if lower not in found:
                found.add(lower)
                pending.append(lower)
    return None if pending else found


def _split(term: Term, *, shift: bool = True) -> _Split:
    """Without `shift`, polynomials stay as they are. That is for a closure that is too large."""
    polynomials: dict[int, np.ndarray] = {}
    rules: dict[int, Recurrence] = {}
    used: set[int] = set()
    for axis, factor in enumerate(term.factors):
        form = factor.functions.as_polynomial() if shift else None
        # Only powers multiply within their family, so other polynomials must share no input.
        if form and set(factor.columns).isdisjoint(rules if form.rule is None else used):
            polynomials[axis] = form.exponents
            used.update(factor.columns)
            if form.rule is not None:
                for index, column in enumerate(factor.columns):
                    rules[column] = form.rule.of(index)
    columns = sorted(used)
    exponents = np.zeros((1, len(columns)), np.int16)
    for axis, own in polynomials.items():
        spread = np.zeros((len(own), len(columns)), np.int16)
        spread[:, np.searchsorted(columns, term.factors[axis].columns)] = own
        exponents = (exponents[:, None] + spread).reshape(len(exponents) * len(own), len(columns))
    closure = _closure(as_monomials(exponents, columns), 4 * len(exponents) + 256)
    if closure is None:
        return _split(term, shift=False)
    others = [axis for axis in range(len(term.factors)) if axis not in polynomials]
    others.sort(key=lambda axis: term.factors[axis].columns)
    places = term.places.transpose([*polynomials, *others]).reshape(len(exponents), -1)
    factors = tuple(term.factors[axis] for axis in others)
    return _Split(columns, exponents, rules, closure, factors, places)


def _rank(monomial: Monomial) -> tuple[int, list[tuple[int, int]]]:
    """By degree, then with high powers of early inputs first."""
    return sum(power for _, power in monomial), [(column, -power) for column, power in monomial]


def _block(offset: int, splits: Sequence[_Split]) -> Block:
    ordered = sorted(set().union(*(split.closure for split in splits)), key=_rank)
    columns = sorted({column for split in splits for column in split.columns})
    index = {column: position for position, column in enumerate(columns)}
    exponents = np.zeros((len(ordered), len(columns)), np.int16)
    for row, monomial in enumerate(ordered):
        for column, power in monomial:
            exponents[row, index[column]] = power
    terms = []
    for split in splits:
        own = np.zeros((len(split.exponents), len(columns)), np.int16)
        own[:, [index[column] for column in split.columns]] = split.exponents
        rule = recurrence("power", len(columns), own.max(initial=0))
        for column, (shift, lead, back) in split.rules.items():
            at, top = index[column], len(lead)
            rule.shift[at], rule.lead[at, :top], rule.back[at, :top] = shift, lead, back
        terms.append(BlockTerm(own, rule, split.places))
    numbers = {monomial: number for number, monomial in enumerate(ordered)}
    return Block(offset, tuple(columns), Monomials(exponents), numbers, splits[0].factors, terms)


def blocks_of(terms: Sequence[Term]) -> list[Block]:
    """The blocks that span the terms and an intercept. The first holds polynomials alone."""
    intercept = _split(Term((), np.array(INTERCEPT)))
    groups: dict[tuple[Factor, ...], list[_Split]] = {(): [intercept]}
    for term in terms:
        if term.places.size:
            split = _split(term)
            groups.setdefault(split.factors, []).append(split)
    blocks: list[Block] = []
    for splits in groups.values():
        offset = blocks[-1].offset + blocks[-1].size if blocks else 0
        blocks.append(_block(offset, splits))
    return blocks


def relations(blocks: Sequence[Block], most: float = math.inf) -> np.ndarray:
    """Combinations of the working functions that should be zero at any row, a column each.

    A pair of blocks that has more than `most` of them is left out.
    """
    size = blocks[-1].offset + blocks[-1].size
    parts = [np.empty((size, 0))]
    if not any(factor.functions.sums_to_one for block in blocks for factor in block.factors):
        return parts[0]
    first: dict[object, np.ndarray] = {}
    for block in blocks:
        for rest, sums in _margins(block):
            for monomial, number in block.numbers.items():
                own = sums[number]
                other = first.setdefault((rest, monomial), own)
                if other is not own and len(own) <= most:
                    part, each = np.zeros((size, len(own))), np.arange(len(own))[:, None]
                    part[own, each] += 1
                    part[other, each] -= 1
                    parts.append(part)
    return np.hstack(parts)


def _margins(block: Block) -> Iterator[tuple[tuple[Factor, ...], np.ndarray]]:
    """For each set of factors that sum to one: the others, and the columns to add up."""
    axes = range(len(block.factors))
    summable = [axis for axis in axes if block.factors[axis].functions.sums_to_one]
    for count in range(len(summable) + 1):
        for summed in itertools.combinations(summable, count):
            rest = [axis for axis in axes if axis not in summed]
            indices = block.indices().transpose([0, *(axis + 1 for axis in (*rest, *summed))])
            n_rest = math.prod(indices.shape[1 : 1 + len(rest)])
            others = tuple(block.factors[axis] for axis in rest)
            yield others, indices.reshape(len(indices), n_rest, -1)


def partitions(blocks: Sequence[Block]) -> Iterator[np.ndarray]:
    """The places in `coef` of each term whose functions sum to one, on new rows too."""
    for block in blocks[1:]:
        if all(map(always_sums_to_one, block.factors)):
            for term in block.terms:
                if len(term.exponents) == 1 and not term.exponents.any():
                    yield term.places.ravel()


def always_sums_to_one(factor: Factor) -> bool:
    functions = factor.functions
    ignores = isinstance(functions, Categorical) and functions.unseen == "ignore"
    return functions.sums_to_one and not ignores


def open_labels(blocks: Sequence[Block], means: np.ndarray) -> list[int]:
    """The columns that let a new label through as zeros, though no training row had one.

    Args:
        means: The means of the working functions over the training rows.
    """
    lenient, trained = set(), set()
    for block in blocks:
        ignoring = {
            factor.columns[0]
            for factor in block.factors
            if isinstance(functions := factor.functions, Categorical)
            and functions.unseen == "ignore"
            and not functions.is_flexible
        }
        lenient |= ignoring
        if ignoring and all(factor.functions.sums_to_one for factor in block.factors):
            trained |= ignoring if means[block.indices()[0]].sum() < 1 - 1e-11 else set()
    return sorted(lenient - trained)
