"""`Spline`: B-splines."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, Self

import numpy as np

from fastbasis import checks
from fastbasis.bases import arguments
from fastbasis.bases.columns import column_names, entry_names
from fastbasis.bases.facts import Facts, Needs
from fastbasis.bases.families import spacing as spacings
from fastbasis.bases.families.knots import KnotVector
from fastbasis.bases.family import Axis, Boxes, Family, Roughness
from fastbasis.bases.value import freeze, hashable
from fastbasis.kernels.program import Program
from fastbasis.kernels.steps.arithmetic import multiply
from fastbasis.kernels.steps.splines import add_clip, add_curves, add_pieces, add_search, is_even
from fastbasis.kernels.steps.stencils import Stencil
from fastbasis.sources import Schema

MAX_DEGREE = 15
FIRST_COUNT = 20
"""The knots where none are asked for, until the targets show that more are needed."""
_QUANTILE_SAMPLE = 1 << 17
_CROWDING_SAMPLE = 1 << 11
_SHAPES = ["increasing", "decreasing", "convex", "concave"]
_SPACINGS = ["even", "quantile"]


class Spline(Family):
    """B-splines for each input: the columns of scikit-learn's `SplineTransformer`.

    Args:
        knots: A count, with both ends; a 1-D array; an array with a column for each input; or a
            tuple with an array for each input. With None, `fit` takes as many as the data needs,
            and 20 where it cannot tell.
        bounds: The outer knots, each a number or one per input. None takes the range of the data,
            or (0, period).
        spacing: "even", or "quantile" for quantiles of the distinct values. None is even, unless
            the range of the data would leave most of its values in a few intervals.
        period: Makes them periodic. The outer knots are then one period apart.
        extrapolate: "linear" goes on in a straight line beyond the outer knots. "constant" stays
            level there.
        shape: "increasing", "decreasing", "convex" or "concave", which then holds at any input.

    >>> Spline(3, degree=1, bounds=(0, 2))([0.5])
    array([[0.5, 0.5, 0. ]])
    """

    additive = True
    is_local = True
    sums_to_one = True
    knots: arguments.Knots | int | None
    degree: int
    bounds: tuple[arguments.Scale, arguments.Scale] | None
    spacing: str | None
    period: float | None
    extrapolate: str
    shape: str | None

    def __init__(
        self,
        knots: Any = None,
        degree: int = 3,
        *,
        bounds: Any = None,
        spacing: str | None = None,
        period: Any = None,
        extrapolate: str = "linear",
        shape: str | None = None,
    ) -> None:
        arguments.refuse_column_name(self, "the knots: a count or their positions", knots)
        inputs = self.name_inputs(column_names(knots) or entry_names(bounds))
        self._define(
            knots=None if knots is None else arguments.knots(knots),
            degree=checks.count("degree", degree, least=0),
            bounds=None if bounds is None else arguments.bounds(bounds, inputs),
            spacing=None if spacing is None else checks.choice("spacing", spacing, _SPACINGS),
            period=None if period is None else arguments.period(period),
            extrapolate=checks.choice("extrapolate", extrapolate, ["linear", "constant"]),
            shape=None if shape is None else checks.choice("shape", shape, _SHAPES),
        )
        if period is not None and (extrapolate != "linear" or shape):
            raise ValueError("A periodic spline repeats itself. Leave out extrapolate and shape.")
        if shape in ("convex", "concave") and (extrapolate != "linear" or not degree):
            raise ValueError(
                f"A curve that has steps, or is level beyond both bounds, cannot be {shape}. Use a "
                f"degree of 1 or more, and leave out extrapolate."
            )
        if degree > MAX_DEGREE:
            raise ValueError(
                f"degree must be at most {MAX_DEGREE}, not {degree}. Add knots instead."
            )
        arguments.check_size(self, self.planned_count(self.n_inputs, None), self.size_limit)
        for index in range(self.n_inputs):
            self._check_ends(index)

    @property
    def _count(self) -> int:
        """The number of knots that are still to be placed, which is 0 once they are."""
        if self.knots is None:
            return FIRST_COUNT
        return self.knots if isinstance(self.knots, int) else 0

    def _content(self) -> Hashable:
        """Once the knots are placed, it does not matter how."""
        arguments = self.arguments if self._count else {**self.arguments, "spacing": None}
        return hashable((type(self), *arguments.values())), self._fixed_inputs

    def _check_ends(self, index: int) -> None:
        ends = self._ends_of(index)
        if not self._count:
            outer = tuple(self._knots_of(index)[[0, -1]])
            if self.bounds is not None and ends != outer:
                raise ValueError(
                    "The first and last knots are the bounds already. Leave out bounds."
                )
            ends = outer
        if self.period is None or ends is None:
            return
        if abs(ends[1] - ends[0] - self.period) > 1e-9 * self.period + 1e-15 * abs(ends[1]):
            raise ValueError(
                f"The outer knots or bounds must be one period ({self.period!r}) apart."
            )
        if self._count and self._count <= self.degree:
            raise ValueError(f"A periodic spline needs more knots than its degree, {self.degree}.")

    def _ends_of(self, index: int) -> tuple[float, ...] | None:
        if self.bounds is None:
            return None if self.period is None else (0.0, float(self.period))
        return tuple(
            float(end[index] if isinstance(end, np.ndarray) else end) for end in self.bounds
        )

    def _knots_of(self, index: int) -> np.ndarray:
        if not isinstance(self.knots, np.ndarray | tuple):
            low, high = self._ends_of(index) or ()
            return np.unique(np.linspace(low, high, self.knots or FIRST_COUNT))
        if isinstance(self.knots, tuple):
            return self.knots[index]
        return self.knots[:, index] if self.knots.ndim == 2 else self.knots

    def implied_inputs(self) -> int | None:
        low, high = self.bounds or (0.0, 0.0)
        knots = self.knots
        if isinstance(knots, tuple):
            knots = np.empty((0, len(knots)))
        columns = knots if isinstance(knots, np.ndarray) and knots.ndim == 2 else None
        return arguments.inputs_implied_by(knots=columns, bounds=low + high)

    def count(self, n_inputs: int) -> int | None:
        may_be_fewer = self._count and self.spacing == "quantile"
        return None if may_be_fewer else self.planned_count(n_inputs, None)

    def planned_count(self, n_inputs: int, facts: Facts | None) -> int:
        extra = self.degree - 1 if self.period is None else -1
        if self._count:
            return n_inputs * (self._count + extra)
        return sum(len(self._knots_of(index)) + extra for index in range(n_inputs))

    def check(self, schema: Schema) -> None:
        arguments.check_period(self.period, schema)

    def needs(self) -> Needs:
        if not self._count:
            return Needs()
        if self.spacing == "quantile":
            return Needs(distinct=max(_QUANTILE_SAMPLE, 8 * self._count))
        if self._ends_of(0) is not None:
            return Needs()
        if self.spacing == "even":
            return Needs(ranges=True)
        return Needs(distinct=max(_CROWDING_SAMPLE, 16 * self._count))

    def learn(self, facts: Facts) -> Self:
        count, lists = self._count, []
        for index, bounds in enumerate(np.transpose(facts.bounds())):
            low, high = self._ends_of(index) or bounds
            knots = np.linspace(low, high, count)
            if self.spacing != "even":
                values = facts.distinct[index]
                if self.spacing == "quantile" or spacings.is_crowded(values, low, high):
                    knots = spacings.at_quantiles(values, count, low, high, self.period)
            if self.spacing is None and len(knots) < count:  # This count was promised.
                knots = spacings.with_count(knots, count)
            lists.append(spacings.without_ties(knots))
        ends = tuple(np.array([knots[end] for knots in lists]) for end in (0, -1))
        return self.replace(knots=tuple(lists), bounds=ends)

    def settled(self) -> Self:
        if not self._count:
            return self
        return self.replace(knots=tuple(map(self._knots_of, range(self.implied_inputs() or 1))))

    @property
    def may_grow(self) -> bool:
        return self.knots is None

    def knot_lines(self) -> list[KnotVector]:
        return [self._vector]

    def refined(self, doublings: np.ndarray, learn: Callable[[Needs], Facts]) -> Self:
        lists = [self._knots_of(index) for index in range(self.n_inputs)]
        for index in np.flatnonzero(doublings).tolist():
            knots = lists[index]
            low, high, count = knots[0], knots[-1], ((len(knots) - 1) << doublings[index]) + 1
            finer = np.linspace(low, high, count)
            if not is_even(knots, spacings.NEARLY_EVEN):
                distinct = learn(Needs(distinct=_QUANTILE_SAMPLE)).distinct[index]
                finer = spacings.at_quantiles(distinct, count, low, high, self.period)
                if self.spacing is None:
                    finer = spacings.with_gaps_split(finer, 4 * (high - low) / (count - 1))
            lists[index] = max(knots, spacings.without_ties(finer), key=len)
        return self.replace(knots=tuple(lists))

    def for_input(self, index: int) -> Self:
        share = object.__new__(type(self))  # Its arguments have been checked already.
        share._define(**self.arguments | {"knots": self._knots_of(index).copy(), "bounds": None})
        freeze(share.knots)
        return share

    @functools.cached_property
    def _vector(self) -> KnotVector:
        return KnotVector(self._knots_of(0), self.degree, self.period)

    @property
    def support(self) -> int:
        return self.degree + 1

    def axes(self) -> tuple[Axis, ...]:
        return (Axis(self.size, max(self.degree, 2), self.period is not None),)  # Bends reach 2.

    def stencil(self, program: Program, inputs: np.ndarray, wrt: int | None = None) -> Stencil:
        vector = self._vector
        pieces = vector.pieces(derivative=wrt is not None)
        is_level = self.extrapolate == "constant"
        if is_level:
            inputs, is_inside = np.split(add_clip(program, inputs, *vector.knots[[0, -1]]), 2)
        start, values = add_pieces(program, inputs, vector.knots, pieces, self.period)
        if is_level and wrt is not None:
            multiply(program, values, values, is_inside)
        return Stencil(start, values, np.arange(self.support), vector.columns)

    def locate(self, program: Program, inputs: np.ndarray) -> np.ndarray:
        """Add steps for each row's piece and its position there, as `add_pieces` counts them."""
        inputs = self._clipped(program, inputs)
        return add_search(program, inputs, self._vector.knots, self.period, self.degree)

    def _clipped(self, program: Program, inputs: np.ndarray) -> np.ndarray:
        """The input's slot, held within the bounds if the splines stay level beyond them."""
        if self.extrapolate != "constant":
            return inputs
        return add_clip(program, inputs, *self._vector.knots[[0, -1]])[:1]

    def add_curves(
        self, program: Program, inputs: np.ndarray, coef: np.ndarray, outputs: np.ndarray
    ) -> bool:
        if self.degree > 3:
            return False
        vector, inputs = self._vector, self._clipped(program, inputs)
        add_curves(program, inputs, vector.knots, vector.curves(coef), self.period, outputs)
        return True

    def roughness(self) -> Roughness | None:
        vector = self._vector
        if not self.is_flexible:
            return None
        return Roughness(vector.bends(), free=vector.lines(), slope=vector.slopes())

    @property
    def is_flexible(self) -> bool:
        return self.size > (2 if self.period is None else 1)

    def inequalities(self) -> np.ndarray:
        """C, such that the curve has its `shape` if C @ coef ≥ 0."""
        if self.shape in ("convex", "concave"):
            rows = self._vector.bends()
            rows = rows / abs(rows).max(axis=1, keepdims=True)
        else:
            rows = np.diff(np.eye(self.size), axis=0)
        return rows if self.shape in ("increasing", "convex") else -rows

    def noise(self, magnitudes: np.ndarray, norms: np.ndarray, whole: float) -> float | np.ndarray:
        """Rounding matters only where a spline ends, and there its neighbours add up to one.

        It rises as a pure power, which keeps its digits. It falls by cancellation, which does not.
        """
        eps, size, degree = float(np.finfo(float).eps), self.size, self.degree
        places = np.arange(-degree, size + degree)
        padded = norms.take(places, axis=-1, mode="wrap")
        if self.period is None:
            padded[..., (places < 0) | (places >= size)] = 0.0
        shifted = [padded[..., start : start + size] for start in range(2 * degree + 1)]
        earlier, later = sum(shifted[:degree]), sum(shifted[degree + 1 :])
        past_a_knot = (2 * eps * size) ** degree
        return max(4 * eps, past_a_knot) * later + past_a_knot * earlier

    def near(self, boxes: Boxes) -> np.ndarray | None:
        if self.period is not None:
            return None
        inner = self._vector.knots[1:-1]
        first = np.searchsorted(inner, boxes.low, "right")
        last = np.searchsorted(inner, boxes.high, "right")
        functions = np.arange(self.size)
        return (first <= functions) & (functions <= last + self.degree)
