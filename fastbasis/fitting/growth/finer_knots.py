"""A resolved basis with finer knots, within the limits on what `fit` may choose by itself."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastbasis.bases import Basis
from fastbasis.bases.arguments import fitting_limit
from fastbasis.bases.basis import On, Product, Sum, with_families
from fastbasis.bases.facts import Facts, Needs
from fastbasis.bases.families.surface import Surface, most_chosen
from fastbasis.bases.terms import Term

MOST_DENSE = 2600
"""Terms that grow side by side couple all their functions, so they stop at this many in all."""
MOST_SPARSE = 15_000
"""The same for one term that stays sparse."""
MOST_INTERVALS = 5000
"""The most along one input. They show about a thousand waves, and still fit in a cache."""

Origin = tuple[int, int]
"""One input of one of a basis's families, by their numbers."""


class Refiner:
    """Refines the families of a basis that were given no count."""

    def __init__(self, asked: Basis, resolved: Basis) -> None:
        self.is_open = [family.may_grow for family in asked.families()]
        terms = resolved.terms
        opened = [
            number
            for number, own in enumerate(origins_of(resolved))
            if any(self.is_open[factor[0][0]] for factor in own)
        ]
        self._surfaces = [number for number in opened if _has_surface(terms[number])]
        self._dense = [number for number in opened if number not in self._surfaces]
        orders = [len(terms[number].factors) for number in self._dense]
        self._sparse = []
        has_shape = any(getattr(family, "shape", None) for family in resolved.families())
        if orders and orders.count(max(orders)) == 1 and not has_shape:
            highest = orders.index(max(orders))
            if all(own.is_local for own, _ in terms[self._dense[highest]].factors):
                self._sparse = [self._dense.pop(highest)]
        self._limit = fitting_limit(sum(term.support for term in terms))

    def has_room(self, basis: Basis) -> bool:
        """Whether some term could get half as many functions again."""
        sizes = [term.places.size for term in basis.terms]
        return any(
            self._allows(basis, [*sizes[:number], 1.5 * sizes[number], *sizes[number + 1 :]], 10**9)
            for number in (*self._surfaces, *self._sparse, *self._dense)
        )

    def _allows(self, basis: Basis, sizes: Sequence[float], n_rows: int) -> bool:
        for number, (size, term) in enumerate(zip(sizes, basis.terms, strict=True)):
            if size == term.places.size:
                continue
            if number in self._surfaces:
                axes = (axis for functions, _ in term.factors for axis in functions.axes())
                most: float = most_chosen(n_rows, sum(axis.reach > 0 for axis in axes))
            elif number in self._sparse:
                most = min(n_rows, MOST_SPARSE)
            else:
                most = min(n_rows, MOST_DENSE - sum(sizes[own] for own in self._dense) + size)
            if size > most:
                return False
        return sum(sizes) <= self._limit

    def refined(
        self, basis: Basis, wanted: dict[Origin, int], n_rows: int, facts: Callable[..., Facts]
    ) -> Basis:
        """The basis with these doublings, or with fewer if they would give too many functions."""
        wanted, families = dict(wanted), list(basis.families())
        for number, family in enumerate(families):
            if isinstance(family, Surface):  # Its cells stay square.
                origins = [(number, index) for index in range(family.n_inputs)]
                wanted |= dict.fromkeys(origins, max(wanted.get(origin, 0) for origin in origins))
        lengths = {origin: _n_intervals(families[origin[0]], origin[1]) for origin in wanted}
        for origin, length in lengths.items():
            if not isinstance(families[origin[0]], Surface):
                most = (MOST_INTERVALS // length or 1).bit_length() - 1
                wanted[origin] = min(wanted[origin], most)
        while any(wanted.values()):
            if self._allows(basis, _sizes(basis, wanted), n_rows):
                return _refined(basis, wanted, facts)
            number, index = max(wanted, key=lambda origin: (wanted[origin], lengths[origin]))
            is_square = isinstance(families[number], Surface)
            for own in range(families[number].n_inputs) if is_square else [index]:
                wanted[number, own] -= 1
        return basis


def _has_surface(term: Term) -> bool:
    return any(isinstance(factor.functions, Surface) for factor in term.factors)


def _n_intervals(family: Any, index: int) -> int:
    lines = family.for_input(index).knot_lines()
    return lines[0 if family.additive else index].n_intervals


def _sizes(basis: Basis, wanted: dict[Origin, int]) -> list[int]:
    """About how many functions each term would have."""
    sizes = []
    for term, origins in zip(basis.terms, origins_of(basis), strict=True):
        size = term.places.size
        for factor, own in zip(term.factors, origins, strict=True):
            for line, origin in zip(factor.functions.knot_lines(), own, strict=False):
                added = line.n_intervals * (2 ** wanted.get(origin, 0) - 1)
                size = size // line.size * (line.size + added)
        sizes.append(size)
    return sizes


def _refined(basis: Basis, wanted: dict[Origin, int], facts: Callable[..., Facts]) -> Basis:
    families = []
    for number, family in enumerate(basis.families()):
        doublings = np.array([wanted.get((number, index), 0) for index in range(family.n_inputs)])
        learn: Callable[[Needs], Facts] = functools.partial(facts, number)
        finer = family.refined(doublings, learn).stamped(family.schema) if doublings.any() else None
        families.append(finer or family)
    return with_families(basis, iter(families))


def origins_of(basis: Any, numbers: Iterator[int] | None = None) -> list[list[list[Origin]]]:
    """For each term and each of its factors, the origins of the factor's inputs."""
    numbers = itertools.count() if numbers is None else numbers
    if isinstance(basis, On):
        return origins_of(basis.basis, numbers)
    if isinstance(basis, Sum | Product):
        parts = [origins_of(part, numbers) for part in basis.parts]
        if isinstance(basis, Sum):
            return list(itertools.chain(*parts))
        return [list(itertools.chain(*terms)) for terms in itertools.product(*parts)]
    number = next(numbers)
    inputs = [(number, index) for index in range(basis.n_inputs)]
    return [[[origin]] for origin in inputs] if basis.additive else [[inputs]]
