"""A basis as a tree of families: how it is bound to a source's columns, and completed from data."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

from fastbasis.bases.arguments import MAX_FITTED, check_size
from fastbasis.bases.columns import Scope
from fastbasis.bases.resolving import Facts, Needs, Summary
from fastbasis.bases.terms import Term
from fastbasis.bases.value import Value
from fastbasis.sources import Missing, Request, Schema, Source

Learn = Callable[[tuple[int, ...], Needs], Facts]
"""Gives a family the facts that it needs about its columns."""


class Leaf(NamedTuple):
    """What one family reads and must learn."""

    columns: tuple[int, ...]
    needs: Needs
    reads_labels: bool


class Expression(Value, ABC):
    """The side of `Basis` that the library uses.

    It is *complete* when it has nothing left to learn from data, and *resolved* when it also knows
    its columns.
    """

    schema: Schema | None = None
    """The columns that it was resolved on."""

    @property
    def n_functions(self) -> int:
        """M, the number of functions."""
        size = self._size()
        if size is None:
            raise ValueError(f"The size of {self!r} depends on the data. Call .resolve(X) first.")
        return size

    @functools.cached_property
    def terms(self) -> list[Term]:
        """The resolved basis as a flat list, over the columns of `schema`."""
        assert self.schema is not None
        return self._terms(Scope.whole(self.schema))

    @property
    def is_complete(self) -> bool:
        return all(family.needs() == Needs() for family in self.families())

    def require_complete(self) -> None:
        if not self.is_complete:
            raise ValueError(
                f"{self!r} takes its centres, widths, bounds or levels from the data, and one call "
                f"or a first chunk says little about the rest. Either give them explicitly, or "
                f"call basis.resolve(X) first, on all the data or on a fair sample of it."
            )

    def resolved_on(self, source: Source, missing: Missing, limit: int = MAX_FITTED) -> Self:
        """`resolve`, for an open source. It makes a light pass if anything is to be learnt."""
        summary = self.blank_summary(source.schema, missing, limit)
        if summary is None:
            return self.completed_for(source)
        summary.read(source.chunks(summary.request, targets=missing == "drop"), missing)
        return self.resolved_from(source.schema, summary, limit)

    def blank_summary(
        self, schema: Schema, missing: Missing, limit: int = MAX_FITTED
    ) -> Summary | None:
        """An empty summary of what there is to learn, or None if the basis is complete."""
        if self.is_complete:
            return None
        leaves = list(self._leaves(Scope.whole(schema)))
        self._check_plan(schema, None, limit)
        # Whether a row is dropped depends on every column in use.
        read = [leaf for leaf in leaves if missing == "drop" or leaf.needs != Needs()]
        numbers = {column for leaf in read if not leaf.reads_labels for column in leaf.columns}
        labels = {column for leaf in read if leaf.reads_labels for column in leaf.columns}
        request = Request(tuple(sorted(numbers)), tuple(sorted(labels)))
        return Summary(request, max(leaf.needs.sample for leaf in leaves))

    def resolved_from(self, schema: Schema, summary: Summary, limit: int = MAX_FITTED) -> Self:
        """The resolved basis, from a summary of all the rows."""
        if summary.end == 0:
            raise ValueError(
                f"There are no rows to resolve {self!r} on: none were given, or all have missing "
                f"values or weight 0."
            )
        learn = functools.cache(functools.partial(summary.of, schema))
        self._check_plan(schema, learn, limit)
        return self._resolve(Scope.whole(schema), learn)

    def _check_plan(self, schema: Schema, learn: Learn | None, limit: int) -> None:
        """Refuse too many functions now, and not after a pass over the rows or after k-means."""
        check_size(self, self._planned_size(Scope.whole(schema), learn, limit), limit)

    def completed_for(self, source: Source) -> Self:
        """The resolved basis, if that takes no more than knowing the source's columns."""
        if self.schema is not None and (self.schema.names or self.schema == source.schema):
            return self
        return self.completed_as(source.schema)

    def completed_as(self, schema: Schema) -> Self:
        resolved = self._last_completion.get(schema)
        if resolved is None:
            self.require_complete()
            resolved = self._resolve(Scope.whole(schema), None)
            self._last_completion.clear()
            self._last_completion[schema] = resolved
        return resolved

    @functools.cached_property
    def _last_completion(self) -> dict[Schema, Self]:
        """Kept because small calls are mostly this work. Bases like `Polynomial(3)` share it."""
        values = self.arguments.values()
        is_simple = all(type(value) in (int, float, bool, str, type(None)) for value in values)
        if is_simple and self.schema is None and not self.named_columns:
            return _shared_completion(type(self), *values)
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
        check_size(self, stamped.n_functions)
        return stamped

    @abstractmethod
    def families(self) -> Iterator[Any]:
        """The families that it is built from, left to right."""

    @abstractmethod
    def _size(self, n_inputs: int | None = None) -> int | None:
        """The number of functions, if it is known already."""

    @abstractmethod
    def _planned_size(self, scope: Scope, learn: Learn | None, limit: int) -> int | None:
        """The number of functions that it asks for, if that is known already."""

    @abstractmethod
    def _mentioned(self) -> Iterator[int | str]:
        """The columns that the arguments alone call for."""

    @abstractmethod
    def _leaves(self, scope: Scope) -> Iterator[Leaf]: ...

    @abstractmethod
    def _resolve(self, scope: Scope, learn: Learn | None) -> Self: ...

    @abstractmethod
    def _terms(self, scope: Scope) -> list[Term]: ...


@functools.lru_cache(maxsize=16, typed=True)
def _shared_completion(*definition: object) -> dict[Schema, Any]:
    return {}
