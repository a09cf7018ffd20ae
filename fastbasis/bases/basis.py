"""`Basis`, and the three ways to build one from others: `+`, `*` and `.on`."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from fastbasis.bases.arguments import MAX_FUNCTIONS, check_size, is_count
from fastbasis.bases.columns import Scope
from fastbasis.bases.evaluation import Reader, design_program, map_rows
from fastbasis.bases.expression import Expression, Leaf, Learn
from fastbasis.bases.terms import Term, numbered_repeats
from fastbasis.kernels.program import Program
from fastbasis.kernels.threads import limited_to
from fastbasis.sources import open_source


class Basis(Expression):
    """An immutable set of functions φⱼ(x). Combine bases with `a + b`, `a * b` and `a.on(...)`."""

    def __add__(self, other: Basis) -> Basis:
        return Sum(self, other) if isinstance(other, Basis) else NotImplemented

    def __radd__(self, other: object) -> Basis:
        """So that `sum(bases)` works."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __mul__(self, other: Basis) -> Basis:
        return Product(self, other) if isinstance(other, Basis) else NotImplemented

    def on(self, *columns: int | str) -> Basis:
        """The same functions, of these columns only: by position or by name."""
        return On(self, columns)

    def resolve(self, X: Any, sample_weight: Any = None) -> Self:
        """The complete basis: counts become centres and knots; None, widths, bounds and levels.

        Rows of weight 0, and rows that lack a value that is needed, play no part.
        """
        source = open_source(X, None, sample_weight, targets=False, keep=self.named_columns)
        return self.resolved_on(source, "drop", MAX_FUNCTIONS)

    def __call__(
        self, X: Any, out: np.ndarray | None = None, *, threads: int | None = None
    ) -> np.ndarray:
        """The (N, M) design matrix. A row with a missing input is NaN."""
        source = open_source(X, targets=False)
        with limited_to(threads):
            return map_rows(*self.completed_for(source)._design, source, out)

    @functools.cached_property
    def _design(self) -> tuple[Program, np.ndarray, Reader]:
        assert self.schema is not None
        return design_program(self.terms, self.schema)

    def plot(self, X: Any = None, **options: Any) -> Any:
        """Draw the functions. See `fastbasis.plotting.plot_basis`."""
        from fastbasis.plotting import plot_basis

        return plot_basis(self, X, **options)

    @property
    def names(self) -> list[str]:
        """A readable, distinct name for each function."""
        names = np.empty(self.n_functions, object)
        resolved = self if self.schema is not None else self.completed_as(self.implied_schema())
        assert resolved.schema is not None
        for term in resolved.terms:
            names[term.places.ravel()] = term.names(resolved.schema)
        return numbered_repeats(names)


def check_basis(basis: Any) -> Basis:
    if isinstance(basis, Basis):
        return basis
    is_class = isinstance(basis, type)
    found = f"the class {basis.__name__}" if is_class else f"a {type(basis).__name__}"
    raise TypeError(f"The first argument must be a basis, such as Polynomial(3), not {found}.")


class _Combination(Basis):
    """Bases that see the same columns."""

    parts: tuple[Basis, ...]

    def __init__(self, *parts: Basis) -> None:
        flat: list[Basis] = []
        for part in parts:
            flat += part.parts if isinstance(part, type(self)) else [part]
        self._define(parts=tuple(flat))
        check_size(self, self._size())

    def replace(self, **changes: Any) -> Self:
        if changes.keys() - {"parts"}:
            raise TypeError(f"{self!r} has only the argument parts. Replace one of them instead.")
        return type(self)(*changes.get("parts", self.parts))

    @abstractmethod
    def _combine(self, sizes: list[int]) -> int:
        """Its size, from those of its parts."""

    def _total(self, sizes: list[int | None]) -> int | None:
        known = [size for size in sizes if size is not None]
        return self._combine(known) if len(known) == len(sizes) else None

    def _size(self, n_inputs: int | None = None) -> int | None:
        return self._total([part._size(n_inputs) for part in self.parts])

    def _planned_size(self, scope: Scope, learn: Learn | None, limit: int) -> int | None:
        sizes = [part._planned_size(scope, learn, limit) for part in self.parts]
        if None in sizes:  # One part may be too large, whatever the others come to.
            for part, size in zip(self.parts, sizes, strict=True):
                check_size(part, size, limit)
        return self._total(sizes)

    def families(self) -> Iterator[Any]:
        return (family for part in self.parts for family in part.families())

    def _mentioned(self) -> Iterator[int | str]:
        return (column for part in self.parts for column in part._mentioned())

    def _leaves(self, scope: Scope) -> Iterator[Leaf]:
        return (leaf for part in self.parts for leaf in part._leaves(scope))

    def _resolve(self, scope: Scope, learn: Learn | None) -> Self:
        parts = [part._resolve(scope, learn) for part in self.parts]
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
        if len(columns) == 1 and np.iterable(columns[0]) and not isinstance(columns[0], str):
            columns = tuple(columns[0])
        if not all(isinstance(column, str) or is_count(column) for column in columns):
            raise TypeError(f".on takes names or positions of columns, not {columns!r}.")
        if not columns or len(set(columns)) < len(columns):
            raise ValueError(f".on takes one or more columns, each once, not {columns!r}.")
        plain = tuple(str(column) if isinstance(column, str) else int(column) for column in columns)
        self._define(basis=basis, columns=plain)
        check_size(self, self._size())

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

    def _planned_size(self, scope: Scope, learn: Learn | None, limit: int) -> int | None:
        return self.basis._planned_size(self._inner(scope), learn, limit)

    def families(self) -> Iterator[Any]:
        return self.basis.families()

    def _mentioned(self) -> Iterator[int | str]:
        return iter(self.columns)

    def _leaves(self, scope: Scope) -> Iterator[Leaf]:
        return self.basis._leaves(self._inner(scope))

    def _resolve(self, scope: Scope, learn: Learn | None) -> Self:
        inner = self.basis._resolve(self._inner(scope), learn)
        return type(self)(inner, self.columns).stamped(scope.like(self.schema).schema())

    def _terms(self, scope: Scope) -> list[Term]:
        return self.basis._terms(self._inner(scope))
