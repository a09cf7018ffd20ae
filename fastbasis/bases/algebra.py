"""The three ways to build a basis from others: `+`, `*` and `.on`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from fastbasis.bases.arguments import check_size
from fastbasis.bases.basis import Basis
from fastbasis.bases.columns import Scope
from fastbasis.bases.facts import Leaf, Learn
from fastbasis.bases.terms import Term
from fastbasis.checks import is_count


class _Combination(Basis):
    """Bases that see the same columns."""

    parts: tuple[Basis, ...]

    def __init__(self, *parts: Basis) -> None:
        flat: list[Basis] = []
        for part in parts:
            flat += part.parts if isinstance(part, type(self)) else [part]
        self._define(parts=tuple(flat))
        check_size(self, self._size(), self.size_limit)

    def replace(self, **changes: Any) -> Self:
        if changes.keys() - {"parts"}:
            raise TypeError(f"{self!r} has only the argument parts. Replace one of them instead.")
        return type(self)(*changes.get("parts", self.parts))

    def _combine(self, sizes: list[int]) -> int:
        """Its size, from those of its parts."""
        raise NotImplementedError

    def _total(self, sizes: list[int | None]) -> int | None:
        known = [size for size in sizes if size is not None]
        return self._combine(known) if len(known) == len(sizes) else None

    def _size(self, n_inputs: int | None = None) -> int | None:
        return self._total([part._size(n_inputs) for part in self.parts])

    def planned_size(self, scope: Scope, learn: Learn | None, limit: int) -> int | None:
        sizes = [part.planned_size(scope, learn, limit) for part in self.parts]
        if None in sizes:  # One part may be too large, whatever the others come to.
            for part, size in zip(self.parts, sizes, strict=True):
                check_size(part, size, limit)
        return self._total(sizes)

    def families(self) -> Iterator[Any]:
        return (family for part in self.parts for family in part.families())

    def _mentioned(self) -> Iterator[int | str]:
        return (column for part in self.parts for column in part._mentioned())

    def leaves(self, scope: Scope) -> Iterator[Leaf]:
        return (leaf for part in self.parts for leaf in part.leaves(scope))

    def learned(self, scope: Scope, learn: Learn | None) -> Self:
        parts = [part.learned(scope, learn) for part in self.parts]
        return type(self)(*parts).stamped(scope.schema())


class Sum(_Combination):
    """`a + b`: the functions of each, side by side."""

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    def _combine(self, sizes: list[int]) -> int:
        return sum(sizes)

    def _terms(self, scope: Scope) -> list[Term]:
        terms, start = [], 0
        for part in self.parts:
            terms += [Term(term.factors, start + term.places) for term in part._terms(scope)]
            start += part.n_functions
        return terms


class Product(_Combination):
    """`a * b`: every product of one function from each, with b's index running fastest."""

    def __repr__(self) -> str:
        shown = (f"({part!r})" if isinstance(part, Sum) else repr(part) for part in self.parts)
        return " * ".join(shown)

    def _combine(self, sizes: list[int]) -> int:
        return math.prod(sizes)

    def _terms(self, scope: Scope) -> list[Term]:
        terms = self.parts[0]._terms(scope)
        for part in self.parts[1:]:
            size, own = part.n_functions, part._terms(scope)
            terms = [
                Term(slow.factors + fast.factors, np.add.outer(slow.places * size, fast.places))
                for slow in terms
                for fast in own
            ]
        return terms


class On(Basis):
    """`basis.on(*columns)`. The attributes of `basis`, such as `centers`, show through."""

    basis: Basis
    columns: tuple[int | str, ...]

    def __init__(self, basis: Basis, columns: Any) -> None:
        if not isinstance(basis, Basis):
            raise TypeError(f"Call the family before .on, as in Spline().on({basis!r}).")
        if len(columns) == 1 and np.iterable(columns[0]) and not isinstance(columns[0], str):
            columns = tuple(columns[0])
        if not all(isinstance(column, str) or is_count(column) for column in columns):
            raise TypeError(f".on takes names or positions of columns, not {columns!r}.")
        if not columns or len(set(columns)) < len(columns):
            raise ValueError(f".on takes one or more columns, each once, not {columns!r}.")
        plain = tuple(str(column) if isinstance(column, str) else int(column) for column in columns)
        self._define(basis=basis, columns=plain)
        check_size(self, self._size(), self.size_limit)

    def __dir__(self) -> list[str]:
        return sorted({*dir(self.basis), *self.arguments})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "basis":
            raise AttributeError(name)
        return getattr(self.basis, name)

    def replace(self, **changes: Any) -> Self:
        basis, columns = changes.pop("basis", self.basis), changes.pop("columns", self.columns)
        return type(self)(basis.replace(**changes) if changes else basis, columns)

    def __repr__(self) -> str:
        inner = f"({self.basis!r})" if isinstance(self.basis, _Combination) else repr(self.basis)
        return f"{inner}.on({', '.join(map(repr, self.columns))})"

    def _inner(self, scope: Scope) -> Scope:
        return scope.like(self.schema).select(self.columns)

    def _size(self, n_inputs: int | None = None) -> int | None:
        return self.basis._size(len(self.columns))

    def planned_size(self, scope: Scope, learn: Learn | None, limit: int) -> int | None:
        return self.basis.planned_size(self._inner(scope), learn, limit)

    def families(self) -> Iterator[Any]:
        return self.basis.families()

    def _mentioned(self) -> Iterator[int | str]:
        return iter(self.columns)

    def leaves(self, scope: Scope) -> Iterator[Leaf]:
        return self.basis.leaves(self._inner(scope))

    def learned(self, scope: Scope, learn: Learn | None) -> Self:
        inner = self.basis.learned(self._inner(scope), learn)
        return type(self)(inner, self.columns).stamped(scope.like(self.schema).schema())

    def _terms(self, scope: Scope) -> list[Term]:
        return self.basis._terms(self._inner(scope))


def with_families(basis: Any, families: Iterator[Basis]) -> Any:
    """The same sums, products and columns, over other families, in the order of `families()`."""
    if isinstance(basis, On):
        new: Basis = On(with_families(basis.basis, families), basis.columns)
    elif isinstance(basis, Sum | Product):
        new = type(basis)(*(with_families(part, families) for part in basis.parts))
    else:
        return next(families)
    return new if basis.schema is None else new.stamped(basis.schema)
