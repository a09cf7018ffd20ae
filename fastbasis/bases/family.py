"""`Family`: the base class of every basis that is not built from others.

A new family needs a constructor, `count` and `fill`. The rest add features or shortcuts.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from fastbasis.bases.basis import Basis
from fastbasis.bases.columns import Names, Scope
from fastbasis.bases.facts import Facts, Leaf, Learn, Needs
from fastbasis.bases.families.knots import KnotVector
from fastbasis.bases.terms import Factor, Term
from fastbasis.kernels.program import Program
from fastbasis.kernels.steps.arithmetic import Recurrence
from fastbasis.kernels.steps.stencils import Stencil, expand
from fastbasis.sources import Schema

CELL_DEGREE = 22
"""The degree of the polynomials that replace smooth functions on a small cell."""


class Roughness(NamedTuple):
    """The penalty ‖root @ coef[kept]‖². No root means the identity: ridge.

    Without `free` the root must hold every direction that the constraints allow, though it may be
    as ill-conditioned as it likes. A square upper triangle is quickest.
    """

    root: np.ndarray | None = None
    kept: np.ndarray | None = None
    """The functions in use, if not all. The coefficients of the others are 0."""
    constraints: np.ndarray | None = None
    """Independent rows C, for the condition C @ coef[kept] = 0."""
    free: np.ndarray | None = None
    """Columns that span the null space of the root exactly. The constant is the first."""
    slope: np.ndarray | None = None
    """The root of a penalty on slope, for a product with another such family."""
    lattice: tuple[tuple[int, ...], float] | None = None
    """In place of a root: the shape and the cell of a `Lattice`, which has three penalties."""


class PolynomialForm(NamedTuple):
    """Polynomials as multi-indices into a recurrence. No recurrence means plain powers."""

    exponents: np.ndarray
    rule: Recurrence | None


class Boxes(NamedTuple):
    """Boxes that cover some rows of data, with a column for each input of a family."""

    low: np.ndarray
    high: np.ndarray
    sample: np.ndarray  # Some of the rows.
    negligible: float  # A function may be dropped where it is this small beside its largest value.


class Axis(NamedTuple):
    """Functions in a line. Rows and penalties couple only those within `reach` of each other."""

    length: int
    reach: int
    wraps: bool = False

    def steps(self) -> range:
        reach = min(self.reach, self.length - 1)
        return range(-reach, reach + 1)


class Family(Basis):
    """A formula with arguments, some of which may be left to the data."""

    additive = False
    """Whether it has one set of functions for each input. Each set is then a family of its own."""

    reads: Literal["numbers", "labels", "rows"] = "numbers"
    """Steps read numbers directly. Labels and whole rows go through `encode` first."""

    is_local = False
    """Whether few functions are non-zero at a row. It then defines `stencil` and `support`."""

    sums_to_one = False
    is_linear = False
    """Whether function j is input j."""

    input_names: Names = None
    """The names that its arguments gave the inputs. Once it is resolved, `schema` has them."""

    # Its arguments, and what it learns

    def count(self, n_inputs: int) -> int | None:
        """The number of functions of so many inputs. None if that depends on the data."""
        raise NotImplementedError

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

    @property
    def may_grow(self) -> bool:
        """Whether its count is left to the targets. It then defines `knot_lines` and `refined`."""
        return False

    def knot_lines(self) -> list[KnotVector]:
        """The knots of each input, if its functions are the products of B-splines on those."""
        return []

    def refined(self, doublings: np.ndarray, learn: Callable[[Needs], Facts]) -> Self:
        """The resolved family, with the intervals of input i halved `doublings[i]` times."""
        raise NotImplementedError

    def check(self, schema: Schema) -> None:
        """Refuse columns that it makes no sense on."""

    def for_input(self, index: int) -> Self:
        """One input's share of an additive family."""
        return self

    # Its functions, once it is resolved

    def fill(
        self, program: Program, inputs: np.ndarray, outputs: np.ndarray, wrt: int | None = None
    ) -> None:
        """Add steps that put function j, or its derivative by input `wrt`, in slot `outputs[j]`."""
        if not self.is_local:
            raise NotImplementedError
        expand(program, self.stencil(program, inputs, wrt), outputs)

    def stencil(self, program: Program, inputs: np.ndarray, wrt: int | None = None) -> Stencil:
        """Add steps that compute the functions that may be non-zero at each row."""
        values = program.allocate(self.size)
        self.fill(program, inputs, values, wrt)
        return Stencil.dense(values, np.arange(self.size))

    def add_curves(
        self, program: Program, inputs: np.ndarray, coef: np.ndarray, outputs: np.ndarray
    ) -> bool:
        """Add steps for `outputs += functions @ coef`, and say so, if it has a quicker way."""
        return False

    @property
    def support(self) -> int:
        """How many values the stencil has."""
        return self.size

    def axes(self) -> tuple[Axis, ...]:
        """The grid on which its functions lie, the last axis fastest. It orders a sparse factor."""
        return (Axis(self.size, self.size - 1),)

    def encode(self, data: Any, title: str) -> np.ndarray:
        """The columns that `fill` reads, from `Labels` or from rows. `title` names the source."""
        raise NotImplementedError

    def labels(self, inputs: Sequence[str]) -> list[str]:
        """A name for each function, from the names of the inputs."""
        family = type(self).__name__.lower()
        return [f"{family}{index}({', '.join(inputs)})" for index in range(self.size)]

    def roughness(self) -> Roughness | None:
        """The default penalty, if the functions are flexible enough to need one."""
        return None

    @property
    def is_flexible(self) -> bool:
        return self.roughness() is not None

    def as_polynomial(self) -> PolynomialForm | None:
        """The functions as polynomials, which can be refitted in a better conditioned form."""
        return None

    def noise(self, magnitudes: np.ndarray, norms: np.ndarray, whole: float) -> float | np.ndarray:
        """The norm of what rounding leaves in a column near 0, for inputs up to these magnitudes.

        `norms` are those of the columns, with these functions along the last axis. `whole` is the
        constant's.
        """
        return 0.0

    def near(self, boxes: Boxes) -> np.ndarray | None:
        """Which functions reach each box, as an (n_boxes, size) mask. None if all do."""
        return None

    def smooth_span(self, sample: np.ndarray) -> float | np.ndarray:
        """The sides of a box on which polynomials of `CELL_DEGREE` match them, to rounding."""
        return 0.0

    # Its place in a basis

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

    def planned_size(self, scope: Scope, learn: Learn | None, limit: int) -> int | None:
        columns = self._inputs_in(scope).positions()
        return self.planned_count(len(columns), self._facts(columns, learn))

    def _facts(self, columns: tuple[int, ...], learn: Learn | None) -> Facts | None:
        """The facts that it needs, or None if it needs none or there is no data."""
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

    def leaves(self, scope: Scope) -> Iterator[Leaf]:
        yield Leaf(self._inputs_in(scope).positions(), self.needs(), self.reads == "labels")

    def learned(self, scope: Scope, learn: Learn | None) -> Self:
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
