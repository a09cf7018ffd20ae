"""`Basis`, and the three ways to build one from others: `+`, `*` and `.on`."""

from __future__ import annotations

import copy
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from fastbasis.bases import arguments
from fastbasis.bases.mapping import map_rows
from fastbasis.bases.reader import Reader
from fastbasis.bases.scope import Scope
from fastbasis.bases.summary import Facts, Needs, Summary
from fastbasis.bases.terms import Term, fill_product
from fastbasis.bases.value import Value
from fastbasis.kernels.program import Program
from fastbasis.kernels.threads import limited_to
from fastbasis.sources import Missing, Request, Schema, Source, open_source

Learn = Callable[[tuple[int, ...], Needs], Facts]
"""Gives a family the facts that it needs about its columns."""


class Basis(Value, ABC):
    """An immutable set of functions φⱼ(x). Combine bases with `a + b`, `a * b` and `a.on(...)`."""

    schema: Schema | None = None
    """The columns that it was resolved on."""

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

    def replace(self, **changes: Any) -> Self:
        """A new basis with some arguments changed."""
        return type(self)(**{**self.arguments, **changes})

    def resolve(self, X: Any, sample_weight: Any = None) -> Basis:
        """The complete basis: counts become centres and knots; None, widths, bounds and levels.

        Rows of weight 0, and rows that lack a value that is needed, play no part.
        """
        return self.resolved_on(open_source(X, None, sample_weight, targets=False), "drop")

    def __call__(
        self, X: Any, out: np.ndarray | None = None, *, threads: int | None = None
    ) -> np.ndarray:
        """The (N, M) design matrix. A row with a missing input is NaN."""
        source = open_source(X, targets=False)
        with limited_to(threads):
            return map_rows(*self.completed_for(source)._design, source, out)

    def plot(self, X: Any = None, **options: Any) -> Any:
        """Draw the functions. See `fastbasis.plotting.plot_basis`."""
        from fastbasis.plotting import plot_basis

        return plot_basis(self, X, **options)

    @property
    def n_functions(self) -> int:
        size = self._size()
        if size is None:
            raise ValueError(f"The size of {self!r} depends on the data. Call .resolve(X) first.")
        return size

    @property
    def names(self) -> list[str]:
        """A readable name for each function."""
        names = np.empty(self.n_functions, object)
        resolved = self if self.schema is not None else self.completed_as(self._implied_schema())
        assert resolved.schema is not None
        for term in resolved.terms:
            names[term.places.ravel()] = term.names(resolved.schema)
        return names.tolist()

    @functools.cached_property
    def terms(self) -> list[Term]:
        """The resolved basis as a flat list, over the columns of `schema`."""
        assert self.schema is not None
        return self._terms(Scope.whole(self.schema))

    def resolved_on(self, source: Source, missing: Missing) -> Basis:
        """`resolve`, for an open source. It makes a light pass if anything is to be learnt."""
        summary = self.blank_summary(source.schema, missing)
        if summary is None:
            return self.completed_for(source)
        summary.read(source.chunks(summary.request, targets=missing == "drop"), missing)
        return self.resolved_from(source.schema, summary)

    def resolved_from(self, schema: Schema, summary: Summary) -> Basis:
        if summary.end == 0:
            raise ValueError(
                f"There are no usable rows to resolve {self!r} on: all are missing or weigh 0."
            )
        return self._resolve(Scope.whole(schema), functools.partial(summary.of, schema))

    def completed_for(self, source: Source) -> Basis:
        """The resolved basis, if that takes no more than knowing the source's columns."""
        if self.schema is not None and (
            self.schema.names is not None or source.schema == self.schema
        ):
            return self
        return self.completed_as(source.schema)

    def completed_as(self, schema: Schema) -> Basis:
        complete = self._completions.get(schema)
        if complete is None:
            self.require_complete()
            complete = self._resolve(Scope.whole(schema), None)
            self._completions.clear()
            self._completions[schema] = complete
        return complete

    @property
    def is_complete(self) -> bool:
        """Whether there is nothing left to learn from data. The number of inputs does not count."""
        return all(family.needs() == Needs() for family in self.families())

    def require_complete(self) -> None:
        if not self.is_complete:
            raise ValueError(
                f"{self!r} takes its centres, widths, bounds or levels from the data, and a first chunk "
                f"says little about the rest. Either give them explicitly, or call basis.resolve(X) "
                f"first, on all the data or on a fair sample of it."
            )

    @functools.cached_property
    def _completions(self) -> dict[Schema, Basis]:
        """The last one, since small calls are mostly this work."""
        return {}

    def blank_summary(self, schema: Schema, missing: Missing) -> Summary | None:
        """An empty summary of what there is to learn, or None if the basis is complete."""
        if self.schema is not None:
            return None
        leaves = list(self._leaves(Scope.whole(schema)))
        if all(needs == Needs() for _, needs, _ in leaves):
            return None
        # Whether a row is dropped depends on every column in use.
        read = [leaf for leaf in leaves if missing == "drop" or leaf[1] != Needs()]
        numbers, labels = (
            tuple(sorted({c for columns, _, labelled in read if labelled == kind for c in columns}))
            for kind in (False, True)
        )
        return Summary(Request(numbers, labels), max(needs.sample for _, needs, _ in leaves))

    def stamped(self, schema: Schema) -> Self:
        stamped = copy.copy(self)
        vars(stamped)["schema"] = schema
        arguments.check_size(self, stamped.n_functions)
        return stamped

    @functools.cached_property
    def _design(self) -> tuple[Program, np.ndarray, Reader]:
        assert self.schema is not None
        reader = Reader(self.terms, self.schema)
        program = Program(reader.n_columns)
        slots = program.allocate(self.n_functions)
        for term in self.terms:
            fill_product(
                program,
                [reader.wire(factor) for factor in term.factors],
                slots[term.places.ravel()],
            )
        return program, slots, reader

    def _implied_schema(self) -> Schema:
        mentioned = list(dict.fromkeys(self._mentioned()))
        names = tuple(column for column in mentioned if isinstance(column, str))
        count = max((column + 1 for column in mentioned if isinstance(column, int)), default=0)
        return Schema(names or None, ("number",) * (len(names) or count))

    @abstractmethod
    def families(self) -> Iterator[Any]:
        """The families that it is built from, left to right."""

    @abstractmethod
    def _size(self, n_inputs: int | None = None) -> int | None:
        """The number of functions, if it is known already."""

    @abstractmethod
    def _mentioned(self) -> Iterator[int | str]:
        """The columns that the arguments alone call for."""

    @abstractmethod
    def _leaves(self, scope: Scope) -> Iterator[tuple[tuple[int, ...], Needs, bool]]:
        """For each family: its columns, what it must learn, and whether it reads labels."""

    @abstractmethod
    def _resolve(self, scope: Scope, learn: Learn | None) -> Basis: ...

    @abstractmethod
    def _terms(self, scope: Scope) -> list[Term]: ...


def check_basis(basis: Any) -> Basis:
    if not isinstance(basis, Basis):
        found = (
            f"the class {basis.__name__}"
            if isinstance(basis, type)
            else f"a {type(basis).__name__}"
        )
        raise TypeError(f"The first argument must be a basis, such as Polynomial(3), not {found}.")
    return basis


class _Combination(Basis):
    """Bases that see the same columns."""

    parts: tuple[Basis, ...]

    def __init__(self, *parts: Basis) -> None:
        flat = [part.parts if type(part) is type(self) else (part,) for part in parts]  # type: ignore[attr-defined]
        self._define(parts=sum(flat, ()))
        if (size := self._size()) is not None:
            arguments.check_size(self, size)

    def replace(self, **changes: Any) -> Self:
        return type(self)(*changes.get("parts", self.parts))

    def _sizes(self, n_inputs: int | None) -> list[int] | None:
        sizes = [size for part in self.parts if (size := part._size(n_inputs)) is not None]
        return sizes if len(sizes) == len(self.parts) else None

    def families(self) -> Iterator[Any]:
        return (family for part in self.parts for family in part.families())

    def _mentioned(self) -> Iterator[int | str]:
        return (column for part in self.parts for column in part._mentioned())

    def _leaves(self, scope: Scope) -> Iterator[tuple[tuple[int, ...], Needs, bool]]:
        return (leaf for part in self.parts for leaf in part._leaves(scope))

    def _resolve(self, scope: Scope, learn: Learn | None) -> Basis:
        return type(self)(*(part._resolve(scope, learn) for part in self.parts)).stamped(
            scope.schema()
        )


class Sum(_Combination):
    """`a + b`: the functions of each, side by side."""

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    def _size(self, n_inputs: int | None = None) -> int | None:
        sizes = self._sizes(n_inputs)
        return None if sizes is None else sum(sizes)

    def _terms(self, scope: Scope) -> list[Term]:
        terms, start = [], 0
        for part in self.parts:
            terms += [Term(term.factors, start + term.places) for term in part._terms(scope)]
            start += part.n_functions
        return terms


class Product(_Combination):
    """`a * b`: every product of one function from each, with b's index running fastest."""

    def __repr__(self) -> str:
        return " * ".join(
            f"({part!r})" if isinstance(part, Sum) else repr(part) for part in self.parts
        )

    def _size(self, n_inputs: int | None = None) -> int | None:
        sizes = self._sizes(n_inputs)
        return None if sizes is None else math.prod(sizes)

    def _terms(self, scope: Scope) -> list[Term]:
        terms = self.parts[0]._terms(scope)
        for part in self.parts[1:]:
            terms = [
                Term(
                    slow.factors + fast.factors,
                    np.add.outer(slow.places * part.n_functions, fast.places),
                )
                for slow in terms
                for fast in part._terms(scope)
            ]
        return terms


class On(Basis):
    """`basis.on(*columns)`. The attributes of `basis`, such as `centers`, show through."""

    basis: Basis
    columns: tuple[int | str, ...]

    def __init__(self, basis: Basis, columns: Any) -> None:
        if len(columns) == 1 and np.iterable(columns[0]) and not isinstance(columns[0], str):
            columns = tuple(columns[0])
        if not all(isinstance(column, str) or arguments.is_count(column) for column in columns):
            raise TypeError(f".on takes names or positions of columns, not {columns!r}.")
        if not columns or len(set(columns)) < len(columns):
            raise ValueError(f".on takes one or more columns, each once, not {columns!r}.")
        self._define(
            basis=basis, columns=tuple(str(c) if isinstance(c, str) else int(c) for c in columns)
        )
        if (size := self._size()) is not None:
            arguments.check_size(self, size)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "basis":
            raise AttributeError(name)
        return getattr(self.basis, name)

    def __repr__(self) -> str:
        inner = f"({self.basis!r})" if isinstance(self.basis, _Combination) else repr(self.basis)
        return f"{inner}.on({', '.join(map(repr, self.columns))})"

    def _size(self, n_inputs: int | None = None) -> int | None:
        return self.basis._size(len(self.columns))

    def families(self) -> Iterator[Any]:
        return self.basis.families()

    def _mentioned(self) -> Iterator[int | str]:
        return iter(self.columns)

    def _inner(self, scope: Scope) -> Scope:
        return scope.like(self.schema).select(self.columns)

    def _leaves(self, scope: Scope) -> Iterator[tuple[tuple[int, ...], Needs, bool]]:
        return self.basis._leaves(self._inner(scope))

    def _resolve(self, scope: Scope, learn: Learn | None) -> Basis:
        inner = self.basis._resolve(self._inner(scope), learn)
        return On(inner, self.columns).stamped(scope.like(self.schema).schema())

    def _terms(self, scope: Scope) -> list[Term]:
        return self.basis._terms(self._inner(scope))
