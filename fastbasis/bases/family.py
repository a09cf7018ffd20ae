"""`Family`: the base class of every basis that is not built from others."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Hashable, Iterator
from typing import Any, Self

import numpy as np

from fastbasis.bases.basis import Basis
from fastbasis.bases.columns import Names, Scope
from fastbasis.bases.contract import Functions
from fastbasis.bases.expression import Leaf, Learn
from fastbasis.bases.resolving import Facts, Needs
from fastbasis.bases.terms import Factor, Term
from fastbasis.sources import Schema


class Family(Basis, Functions):
    """A formula with arguments, some of which may be left to the data.

    Once it is resolved it is a set of `Functions`, or, if it is `additive`, one set an input.
    """

    additive = False
    input_names: Names = None
    """The names that its arguments gave the inputs. Once it is resolved, `schema` has them."""

    def name_inputs(self, names: Names) -> Names:
        vars(self)["input_names"] = names
        return names

    def replace(self, **changes: Any) -> Self:
        new = super().replace(**changes)
        names = self.input_names
        if names is None or new.input_names == names:
            return new
        kept = (value for name, value in self.arguments.items() if name not in changes)
        if new.input_names is None and new.n_inputs == len(names):
            new.name_inputs(names)
        elif new.input_names and any(isinstance(value, np.ndarray | tuple) for value in kept):
            raise ValueError(
                f"The other arguments are for the inputs {names}, not {new.input_names}. Give "
                f"those, in that order."
            )
        return new

    def stamped(self, schema: Schema) -> Self:
        stamped = super().stamped(schema)
        stamped.name_inputs(None)
        return stamped

    @abstractmethod
    def count(self, n_inputs: int) -> int | None:
        """The number of functions of so many inputs. None if that depends on the data."""

    def planned_count(self, n_inputs: int, facts: Facts | None) -> int | None:
        """The number that it asks for, before any work. Repeated values may leave it fewer."""
        return self.count(n_inputs)

    def implied_inputs(self) -> int | None:
        """The number of inputs, if the arguments fix it."""
        return None

    def needs(self) -> Needs:
        """What it must learn from the data."""
        return Needs()

    def learn(self, facts: Facts) -> Self:
        """The same, with nothing left to learn."""
        return self

    def settled(self) -> Self:
        """The same, with counts spelled out where that takes no data."""
        return self

    def check(self, schema: Schema) -> None:
        """Refuse columns that it makes no sense on."""

    def for_input(self, index: int) -> Self:
        """One input's share of an additive family."""
        return self

    @property
    def _fixed_inputs(self) -> int | None:
        return self.implied_inputs() if self.schema is None else len(self.schema)

    @property
    def n_inputs(self) -> int:
        return 1 if self._fixed_inputs is None else self._fixed_inputs

    @property
    def size(self) -> int:
        return self.n_functions

    def _content(self) -> Hashable:
        return super()._content(), self._fixed_inputs

    def _size(self, n_inputs: int | None = None) -> int | None:
        if self.schema is not None:
            return self._own_count
        if n_inputs is not None:
            self._check_inputs(n_inputs)
        known = self.implied_inputs() or n_inputs
        if known is None:
            return self.count(1) if self.count(1) == self.count(2) else None
        return self.count(known)

    @functools.cached_property
    def _own_count(self) -> int | None:
        return self.count(self.n_inputs)

    def _planned_size(self, scope: Scope, learn: Learn | None, limit: int) -> int | None:
        columns = self._inputs_in(scope).positions()
        return self.planned_count(len(columns), self._facts(columns, learn))

    def _facts(self, columns: tuple[int, ...], learn: Learn | None) -> Facts | None:
        """None if it needs none, or there is no data to learn from."""
        needs = self.needs()
        return learn(columns, needs) if learn and needs != Needs() else None

    def families(self) -> Iterator[Family]:
        yield self

    def _mentioned(self) -> Iterator[int | str]:
        names = self.schema.names if self.schema is not None else self.input_names
        return iter(names or range(self.n_inputs))

    def _check_inputs(self, n_inputs: int) -> None:
        if n_inputs == 0 or self._fixed_inputs not in (None, n_inputs):
            raise ValueError(
                f"The number of inputs is {n_inputs}, but {self!r} takes "
                f"{self._fixed_inputs or 'at least 1'}. Pass as many columns, or pick them with "
                f".on(...)."
            )

    def _inputs_in(self, scope: Scope) -> Scope:
        scope = scope.named(self.input_names).like(self.schema)
        self._check_inputs(len(scope.columns))
        self.check(scope.schema())
        return scope

    def _leaves(self, scope: Scope) -> Iterator[Leaf]:
        yield Leaf(self._inputs_in(scope).positions(), self.needs(), self.reads == "labels")

    def _resolve(self, scope: Scope, learn: Learn | None) -> Self:
        scope = self._inputs_in(scope)
        facts = self._facts(scope.positions(), learn)
        complete = self.settled() if facts is None else self.learn(facts)
        return complete.stamped(scope.schema())

    def _terms(self, scope: Scope) -> list[Term]:
        scope = self._inputs_in(scope)
        columns, kinds = scope.positions(), scope.schema().kinds
        if not self.additive or len(columns) == 1:
            return [Term((Factor(self, columns),), np.arange(self.size))]
        terms, start = [], 0
        for index, column in enumerate(columns):
            share = self.for_input(index).stamped(Schema(None, (kinds[index],)))
            terms.append(Term((Factor(share, (column,)),), start + np.arange(share.size)))
            start += share.size
        return terms
