"""`Spline`: B-splines."""

from __future__ import annotations

import functools
from typing import Any, Self

import numpy as np

from fastbasis import checks
from fastbasis.bases import arguments
from fastbasis.bases.columns import column_names, entry_names
from fastbasis.bases.facts import Facts, Needs
from fastbasis.bases.families.knots import KnotVector
from fastbasis.bases.family import Axis, Boxes, Family, Roughness
from fastbasis.kernels.program import Program
from fastbasis.kernels.steps.splines import add_pieces
from fastbasis.kernels.steps.stencils import Stencil
from fastbasis.sources import Schema

MAX_DEGREE = 15
_QUANTILE_SAMPLE = 1 << 17

Knots = np.ndarray | tuple[np.ndarray, ...]


def _checked_knots(knots: Any) -> Knots | int:
    """A count, a 1-D array, a column for each input, or (if they differ in length) a tuple."""
    if checks.is_count(knots):
        return checks.count("knots", knots, least=2)
    if isinstance(knots, tuple) and knots and all(isinstance(item, np.ndarray) for item in knots):
        lists = [arguments.numbers("knots", item, (1,)) for item in knots]
    else:
        array = arguments.numbers("knots, if it is not a count,", knots, (1, 2))
        lists = list(array.reshape(len(array), -1).T)
    if any(len(column) < 2 or (np.diff(column) <= 0).any() for column in lists):
        raise ValueError(
            "knots must hold at least two values for each input, in strictly rising order."
        )
    if len(lists) == 1:
        return lists[0]
    same_length = len(set(map(len, lists))) == 1
    return arguments.numbers("knots", np.column_stack(lists), (2,)) if same_length else tuple(lists)


def _quantiles(ordered: np.ndarray, count: int) -> np.ndarray:
    """As `np.quantile`, whose many partitions take several times as long as one sort."""
    below, share = np.divmod(np.linspace(0, len(ordered) - 1, count), 1)
    left, right = (ordered.take(below.astype(np.intp) + step, mode="clip") for step in (0, 1))
    return left + share * (right - left)


def _without_ties(knots: np.ndarray) -> np.ndarray:
    """Both ends, and the knots between that differ from their neighbours by more than rounding."""
    inner = knots[1:-1]
    is_apart = np.minimum(inner - knots[:-2], knots[-1] - inner) > 1e-15 * abs(inner)
    return np.concatenate([knots[:1], inner[is_apart], knots[-1:]])


class Spline(Family):
    """B-splines for each input: the columns of scikit-learn's `SplineTransformer`.

    They go on in a straight line beyond the outer knots, unless they are periodic.

    Args:
        knots: A count, with both ends; a 1-D array; an array with a column for each input; or a
            tuple with an array for each input.
        bounds: The outer knots, each a number or one per input. None takes the range of the data,
            or (0, period).
        spacing: "even", or "quantile" to follow the data. Quantiles that coincide count once.
        period: Makes them periodic. The outer knots are then one period apart.

    >>> Spline(3, degree=1, bounds=(0, 2))([0.5])
    array([[0.5, 0.5, 0. ]])
    """

    additive = True
    is_local = True
    sums_to_one = True
    knots: Knots | int
    degree: int
    bounds: tuple[arguments.Scale, arguments.Scale] | None
    spacing: str
    period: float | None

    def __init__(
        self,
        knots: Any = 20,
        degree: int = 3,
        *,
        bounds: Any = None,
        spacing: str = "even",
        period: Any = None,
    ) -> None:
        inputs = self.name_inputs(column_names(knots) or entry_names(bounds))
        self._define(
            knots=_checked_knots(knots),
            degree=checks.count("degree", degree, least=0),
            bounds=None if bounds is None else arguments.bounds(bounds, inputs),
            spacing=checks.choice("spacing", spacing, ["even", "quantile"]),
            period=None if period is None else arguments.period(period),
        )
        if degree > MAX_DEGREE:
            raise ValueError(
                f"degree must be at most {MAX_DEGREE}, not {degree}. Add knots instead."
            )
        arguments.check_size(self, self.planned_count(self.n_inputs, None), self.size_limit)
        for index in range(self.n_inputs):
            self._check_ends(index)

    def _check_ends(self, index: int) -> None:
        ends = self._ends_of(index)
        if not isinstance(self.knots, int):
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
        if isinstance(self.knots, int) and self.knots <= self.degree:
            raise ValueError(f"A periodic spline needs more knots than its degree, {self.degree}.")

    def _ends_of(self, index: int) -> tuple[float, ...] | None:
        if self.bounds is None:
            return None if self.period is None else (0.0, float(self.period))
        return tuple(float(np.take(end, index, mode="clip")) for end in self.bounds)

    def _knots_of(self, index: int) -> np.ndarray:
        if isinstance(self.knots, int):
            low, high = self._ends_of(index) or ()
            return np.unique(np.linspace(low, high, self.knots))
        if isinstance(self.knots, tuple):
            return self.knots[index]
        return self.knots[:, index] if self.knots.ndim == 2 else self.knots

    def implied_inputs(self) -> int | None:
        low, high = self.bounds or (0.0, 0.0)
        knots = self.knots
        if isinstance(knots, tuple):
            knots = np.empty((0, len(knots)))
        columns = knots if np.ndim(knots) == 2 else None
        return arguments.inputs_implied_by(knots=columns, bounds=low + high)

    def count(self, n_inputs: int) -> int | None:
        may_coincide = isinstance(self.knots, int) and self.spacing == "quantile"
        return None if may_coincide else self.planned_count(n_inputs, None)

    def planned_count(self, n_inputs: int, facts: Facts | None) -> int:
        extra = self.degree - 1 if self.period is None else -1
        if isinstance(self.knots, int):
            return n_inputs * (self.knots + extra)
        return sum(len(self._knots_of(index)) + extra for index in range(n_inputs))

    def check(self, schema: Schema) -> None:
        arguments.check_period(self.period, schema)

    def needs(self) -> Needs:
        if not isinstance(self.knots, int):
            return Needs()
        if self.spacing == "quantile":
            return Needs(sample=max(_QUANTILE_SAMPLE, 8 * self.knots))
        return Needs(ranges=self._ends_of(0) is None)

    def learn(self, facts: Facts) -> Self:
        assert isinstance(self.knots, int)
        bounds = np.transpose(facts.bounds())
        lists = []
        for index, values in enumerate(facts.sample.T):
            low, high = self._ends_of(index) or bounds[index]
            knots = np.linspace(low, high, self.knots)
            values = values if self.period is None else low + (values - low) % self.period
            inside = np.sort(values[(low <= values) & (values <= high)])
            if len(inside):  # Only quantile spacing asks for a sample.
                knots[1:-1] = _quantiles(inside, self.knots)[1:-1]
            lists.append(_without_ties(knots))
        ends = tuple(np.array([knots[end] for knots in lists]) for end in (0, -1))
        return self.replace(knots=tuple(lists), bounds=ends)

    def settled(self) -> Self:
        if not isinstance(self.knots, int):
            return self
        return self.replace(knots=tuple(map(self._knots_of, range(self.implied_inputs() or 1))))

    def for_input(self, index: int) -> Self:
        return self.replace(knots=self._knots_of(index), bounds=None)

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
        start, values = add_pieces(program, inputs, vector.knots, pieces, self.period)
        return Stencil(start, values, np.arange(self.support), vector.columns)

    def roughness(self) -> Roughness | None:
        root = self._vector.bends()
        return Roughness(root) if len(root) else None

    def noise(self, magnitudes: np.ndarray, norms: np.ndarray, whole: float) -> np.ndarray:
        """Rounding matters only where a spline ends, and there its neighbours add up to one.

        It rises as a pure power, which keeps its digits. It falls by cancellation, which does not.
        """
        eps, size, degree = float(np.finfo(float).eps), self.size, self.degree
        ends = [(0, 0)] * (norms.ndim - 1) + [(degree, degree)]
        padded = np.pad(norms, ends, "constant" if self.period is None else "wrap")
        shifted = [padded[..., start : start + size] for start in range(2 * degree + 1)]
        earlier, later = np.sum(shifted[:degree], axis=0), np.sum(shifted[degree + 1 :], axis=0)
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
