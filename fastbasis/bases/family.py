"""`Family`: the base class of every basis that is not built from others."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Self

import numpy as np

from fastbasis.bases import arguments
from fastbasis.bases.basis import Basis, Learn
from fastbasis.bases.contract import Functions
from fastbasis.bases.scope import Scope
from fastbasis.bases.summary import Facts, Needs
from fastbasis.bases.terms import Factor, Term
from fastbasis.sources import Schema


class Family(Basis, Functions):
    """A formula with arguments, some of which may be left to the data.

    Once it is resolved it is a set of `Functions`, or, if it is `additive`, one set an input.
    """

    additive = False

    @abstractmethod
    def count(self, n_inputs: int) -> int | None:
        """The number of functions of so many inputs. None if that depends on the data."""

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
    def n_inputs(self) -> int:
        return len(self.schema) if self.schema is not None else self.implied_inputs() or 1

    @property
    def size(self) -> int:
        return self.n_functions

    def _content(self) -> Hashable:
        return super()._content(), self.implied_inputs() if self.schema is None else len(
            self.schema
        )

    def _size(self, n_inputs: int | None = None) -> int | None:
        if self.schema is not None:
            return self._own_count
        known = self.implied_inputs() or n_inputs
        if known is None:
            return self.count(1) if self.count(1) == self.count(2) else None
        return self.count(known)

    @functools.cached_property
    def _own_count(self) -> int | None:
        return self.count(self.n_inputs)

    def families(self) -> Iterator[Family]:
        yield self

    def _mentioned(self) -> Iterator[int | str]:
        return iter(range(self.n_inputs))

    def _inputs_in(self, scope: Scope) -> Scope:
        scope = scope.like(self.schema)
        expected = self.implied_inputs() if self.schema is None else len(self.schema)
        if len(scope.columns) != (expected or len(scope.columns)) or not scope.columns:
            raise ValueError(
                f"The number of inputs is {len(scope.columns)}, but {self!r} takes "
                f"{expected or 'at least 1'}. Pass as many columns, or pick them with .on(...)."
            )
        return scope

    def _leaves(self, scope: Scope) -> Iterator[tuple[tuple[int, ...], Needs, bool]]:
        scope = self._inputs_in(scope)
        self.check(scope.schema())
        if (size := self._size(len(scope.columns))) is not None:
            arguments.check_size(self, size)
        yield scope.positions(), self.needs(), self.reads == "labels"

    def _resolve(self, scope: Scope, learn: Learn | None) -> Basis:
        [(columns, needs, _)] = self._leaves(scope)
        complete = (
            self.settled()
            if learn is None or needs == Needs()
            else self.learn(learn(columns, needs))
        )
        return complete.stamped(self._inputs_in(scope).schema())

    def _terms(self, scope: Scope) -> list[Term]:
        columns = self._inputs_in(scope).positions()
        factors: Sequence[Factor] = [Factor(self, columns)]
        if self.additive and len(columns) > 1:
            one = Schema(None, ("number",))
            factors = [Factor(self.for_input(i).stamped(one), (c,)) for i, c in enumerate(columns)]
        ends = np.cumsum([0] + [factor.functions.size for factor in factors])
        return [Term((factor,), np.arange(*ends[i : i + 2])) for i, factor in enumerate(factors)]
