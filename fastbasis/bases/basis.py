"""`Basis`, and the three ways to build one from others: `+`, `*` and `.on`."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterator
from typing import Any, Self, TypeVar

import numpy as np

from fastbasis.bases.arguments import MAX_FUNCTIONS, MAX_LOCAL, check_size
from fastbasis.bases.columns import Scope
from fastbasis.bases.evaluation import Evaluator
from fastbasis.bases.facts import Leaf, Learn, Needs
from fastbasis.bases.terms import Term, numbered_repeats
from fastbasis.bases.value import as_call, freeze, hashable
from fastbasis.checks import flag, is_count
from fastbasis.kernels.threads import limited_to
from fastbasis.sources import Schema, Source, open_source


class Basis:
    """An immutable set of functions φⱼ(x). Combine bases with `a + b`, `a * b` and `a.on(...)`.

    A basis is *complete* when it has nothing left to learn from data, and *resolved* when it also
    knows its columns. It compares, hashes and prints by its arguments.
    """

    arguments: dict[str, Any]
    """What to pass to the constructor for an equal basis."""

    schema: Schema | None = None
    """The columns that it was resolved on."""

    _documented: tuple[str, ...] = (
        *("arguments", "is_complete", "n_functions", "names"),
        *("on", "operator", "plot", "replace", "resolve"),
    )

    def __dir__(self) -> list[str]:
        """Tab completion offers the documented names, and not those that the library calls."""
        return sorted({*self._documented, *self.arguments})

    def __add__(self, other: Basis) -> Basis:
        return Sum(self, other) if isinstance(other, Basis) else NotImplemented

    def __radd__(self, other: object) -> Basis:
        """This lets `sum(bases)` start from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __mul__(self, other: Basis) -> Basis:
        return Product(self, other) if isinstance(other, Basis) else NotImplemented

    def on(self, *columns: int | str) -> Basis:
        """The same functions, of these columns only: by position or by name."""
        return On(self, columns)

    def replace(self, **changes: Any) -> Self:
        """A new basis, with some arguments changed."""
        return type(self)(**{**self.arguments, **changes})

    def resolve(self, X: Any, sample_weight: Any = None, *, y: Any = None) -> Self:
        """The complete basis: counts become centres and knots; None, widths, bounds and levels.

        With `y`, this is the basis that `fit` would use. Rows of weight 0, and rows that lack a
        value that is needed, play no part.
        """
        from fastbasis.fitting.preparing import resolve

        return resolve(self, X, y, sample_weight)

    def __call__(
        self,
        X: Any,
        out: np.ndarray | None = None,
        *,
        sparse: bool = False,
        derivative: int | str | None = None,
        threads: int | None = None,
    ) -> Any:
        """The (N, M) design matrix. A row with a missing input is NaN.

        Args:
            sparse: Return a SciPy `csr_array`, without ever holding the zeros.
            derivative: The name or position of an input, to differentiate each function by.
        """
        source = open_source(X, targets=False)
        evaluator = self.completed_for(source)._evaluator
        if derivative is not None:
            evaluator = evaluator.derivative(derivative)
        with limited_to(threads):
            if not flag("sparse", sparse):
                return evaluator.dense(source, out)
            if out is not None:
                raise ValueError("out holds a dense matrix. Leave out either it or sparse=True.")
            return evaluator.sparse(source)

    def operator(self, X: Any, *, threads: int | None = None) -> Any:
        """The design matrix as a SciPy `LinearOperator`, which computes it anew in each product."""
        from fastbasis.bases.operator import DesignOperator

        source = open_source(X, targets=False)
        return DesignOperator(self.completed_for(source)._evaluator, source, threads)

    def plot(self, X: Any = None, **options: Any) -> Any:
        """Draw the functions. See `fastbasis.plotting.plot_basis`."""
        from fastbasis.plotting import plot_basis

        return plot_basis(self, X, **options)

    @property
    def n_functions(self) -> int:
        """M, the number of functions."""
        size = self._size()
        if size is None:
            raise ValueError(f"The size of {self!r} depends on the data. Call .resolve(X) first.")
        return size

    @property
    def names(self) -> list[str]:
        """A readable, distinct name for each function."""
        names = np.empty(self.n_functions, object)
        resolved = self if self.schema is not None else self.completed_as(self.implied_schema())
        for term in resolved.terms:
            names[term.places.ravel()] = term.names(resolved.resolved_schema)
        return numbered_repeats(names)

    @property
    def is_complete(self) -> bool:
        return all(family.needs() == Needs() for family in self.families())

    # A value

    def _define(self, **arguments: Any) -> None:
        vars(self).update(arguments, arguments=arguments)

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(
            f"A {type(self).__name__} cannot be changed. Use .replace({name}=...) for a new one."
        )

    def __getstate__(self) -> dict[str, Any]:
        """Everything but what is cached."""
        cached = functools.cached_property
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        freeze(tuple(self.arguments.values()))

    @functools.cached_property
    def _key(self) -> Hashable:
        return self._content()

    def _content(self) -> Hashable:
        return hashable((type(self), *self.arguments.values()))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Basis) and self._key == other._key)

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return as_call(type(self), self.arguments)

    # What the library asks of it

    @property
    def resolved_schema(self) -> Schema:
        if self.schema is None:
            raise ValueError(f"{self!r} does not know its columns. Call .resolve(X) first.")
        return self.schema

    @functools.cached_property
    def terms(self) -> list[Term]:
        """The resolved basis as a flat list, over the columns of `schema`."""
        return self._terms(Scope.whole(self.resolved_schema))

    @functools.cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator.of(self.terms, self.resolved_schema)

    @property
    def size_limit(self) -> int:
        return MAX_LOCAL if any(family.is_local for family in self.families()) else MAX_FUNCTIONS

    def require_complete(self) -> None:
        if not self.is_complete:
            raise ValueError(
                f"{self!r} takes its centres, widths, bounds or levels from the data, and one call "
                f"or a first chunk says little about the rest. Either give them explicitly, or "
                f"call basis.resolve(X) first, on all the data or on a fair sample of it."
            )

    def completed_for(self, source: Source) -> Self:
        """The resolved basis, if that takes no more than knowing the source's columns."""
        if self.schema is not None and (self.schema.names or self.schema == source.schema):
            return self
        return self.completed_as(source.schema)

    def completed_as(self, schema: Schema) -> Self:
        """A complete basis, resolved on these columns. The last result is kept."""
        known = self._completions.get(schema)
        if known is None:
            self.require_complete()
            known = self.learned(Scope.whole(schema), None)
            self._completions.clear()
            self._completions[schema] = known
        return known

    @functools.cached_property
    def _completions(self) -> dict[Schema, Self]:
        return {}

    @functools.cached_property
    def named_columns(self) -> frozenset[str]:
        """Its columns, if it asks for each by name. These may serve as weights or folds too."""
        mentioned = set(self._mentioned())
        names = frozenset(column for column in mentioned if isinstance(column, str))
        return names if names == mentioned else frozenset()

    def implied_schema(self) -> Schema:
        """The columns, as far as the arguments alone tell."""
        mentioned = dict.fromkeys(self._mentioned())
        names = tuple(column for column in mentioned if isinstance(column, str))
        positions = [column for column in mentioned if isinstance(column, int)]
        if (names and positions) or min(positions, default=0) < 0:
            raise ValueError(f"The columns of {self!r} depend on the data. Call .resolve(X) first.")
        count = len(names) or max(positions, default=-1) + 1
        return Schema(names or None, tuple("number" for _ in range(count)))

    def stamped(self, schema: Schema) -> Self:
        """A copy that knows its columns."""
        stamped = object.__new__(type(self))
        vars(stamped).update(self.__getstate__(), schema=schema)
        check_size(self, stamped.n_functions, self.size_limit)
        return stamped

    # Each kind of basis defines these. A scope is the columns that it sees.

    def families(self) -> Iterator[Any]:
        """The families that it is built from, left to right."""
        raise NotImplementedError

    def leaves(self, scope: Scope) -> Iterator[Leaf]:
        """What each of its families reads, and must learn."""
        raise NotImplementedError

    def planned_size(self, scope: Scope, learn: Learn | None, limit: int) -> int | None:
        """The number of functions that it asks for, if that is known already."""
        raise NotImplementedError

    def learned(self, scope: Scope, learn: Learn | None) -> Self:
        """The resolved basis, with what each family needs taken from `learn`."""
        raise NotImplementedError

    def _size(self, n_inputs: int | None = None) -> int | None:
        """The number of functions, if it is known already."""
        raise NotImplementedError

    def _mentioned(self) -> Iterator[int | str]:
        """The columns that the arguments alone call for."""
        raise NotImplementedError

    def _terms(self, scope: Scope) -> list[Term]:
        raise NotImplementedError


AnyBasis = TypeVar("AnyBasis", bound=Basis)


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
