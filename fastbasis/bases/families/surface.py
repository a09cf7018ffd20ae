"""`Surface`: quadratic B-splines on a square grid, for maps and volumes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastbasis import checks
from fastbasis.bases import arguments
from fastbasis.bases.columns import Scope, entry_names
from fastbasis.bases.facts import Facts, Learn, Needs
from fastbasis.bases.families.knots import KnotVector
from fastbasis.bases.family import Axis, Family, Roughness
from fastbasis.kernels.program import ONE, Program, Step, step_kernel
from fastbasis.kernels.steps.stencils import Stencil, outer
from fastbasis.kernels.target import WIDTH
from fastbasis.kernels.vector import floor, load, store, where_less
from fastbasis.sources import Schema

DEGREE = 2
_MOST_CHOSEN = {2: 1_000_000, 3: 50_000}  # By the number of axes. A volume's factor is far larger.
_MOST_AT_FIRST = 2400
_MARGIN_GAPS, _MARGIN_SHARE = 4, 0.08  # The margin is so many gaps between rows, up to this share.


def most_chosen(n_rows: int, n_axes: int) -> int:
    """The most functions that the data can call for: about one a row, and more if rows are few."""
    return min(n_rows + min(7 * n_rows + 100, 30_000), _MOST_CHOSEN[min(n_axes, 3)])


@step_kernel
def _quadratics(step: Step) -> None:
    """Each row's cell along one input, and the three B-splines there or their slopes."""
    tile, table = step.tile, step.table[0]
    low, rate, end, last_cell = table[0], table[1], table[2], table[3]
    for row in range(0, step.n_rows, WIDTH):
        given, one = (load(tile, step.inputs[0], row) - low) * rate, load(tile, ONE, row)
        position = where_less(0.0, given, where_less(given, end, given, end), 0.0)  # NaN too.
        cell = where_less(position, last_cell, floor(position), last_cell)
        ahead = position - cell
        behind = 1.0 - ahead
        if step.params[0]:
            scale = where_less(given, 0.0, 0.0, where_less(end, given, 0.0, one * rate))
            first, last, total = behind * scale * -1.0, ahead * scale, one * 0.0
        else:
            first, last, total = behind * behind * one * 0.5, ahead * ahead * one * 0.5, one
        store(tile, step.outputs[0], row, cell)
        store(tile, step.outputs[1], row, first)
        store(tile, step.outputs[2], row, total - first - last)
        store(tile, step.outputs[3], row, last)


def _shape(spans: np.ndarray, spacing: float) -> tuple[int, ...]:
    """The number of functions along each input."""
    return tuple(math.ceil(min(span / spacing, 1e18) * (1 - 1e-12)) + DEGREE for span in spans)


def _spacing_for(spans: np.ndarray, size: int) -> float:
    """The finest spacing that gives at most so many functions, by bisection."""
    fine, coarse = spans.max() / size, spans.max()
    for _ in range(60):
        middle = math.sqrt(fine) * math.sqrt(coarse)
        fits = math.prod(_shape(spans, middle)) <= size
        fine, coarse = (fine, middle) if fits else (middle, coarse)
    return float(max(spans / (np.array(_shape(spans, coarse)) - DEGREE)))


class Surface(Family):
    """A smooth surface over two inputs in one unit, such as east and north in metres; or three.

    Its functions are products of quadratic B-splines on a square grid, the last input's fastest.
    By default it is penalised by its bending, its slope and its size, each with a chosen strength.
    Beyond the bounds it stays level.

    Args:
        size: About how many functions. With neither this nor `spacing`, the data decides.
        spacing: The side of a cell of the grid, in the inputs' unit.
        bounds: (low, high), each a number or one per input. None takes the range of the data, with
            a margin.

    >>> Surface(spacing=0.5, bounds=([0, 0], [2, 1])).n_functions
    24
    """

    is_local = True
    is_flexible = True
    sums_to_one = True
    spacing: float | None
    bounds: tuple[arguments.Scale, arguments.Scale] | None

    def __init__(self, size: int | None = None, *, spacing: Any = None, bounds: Any = None) -> None:
        arguments.refuse_column_name(self, "its size", size)
        if size is not None and spacing is not None:
            raise ValueError("Each of size and spacing sets the resolution. Give only one of them.")
        inputs = self.name_inputs(entry_names(bounds))
        if spacing is not None:
            spacing = arguments.positive("spacing", arguments.numbers("spacing", spacing, (0,)))
        self._define(
            size=None if size is None else checks.count("size", size, least=9),
            spacing=spacing,
            bounds=None if bounds is None else arguments.bounds(bounds, inputs),
        )
        self._check_inputs(self.n_inputs)
        self._check_count(self.planned_count(self.n_inputs, None))

    def _check_count(self, count: int | None) -> None:
        remedy = "Give a smaller size, a wider spacing or narrower bounds."
        arguments.check_size(self, count, arguments.MAX_LOCAL, remedy)

    def _check_inputs(self, n_inputs: int) -> None:
        if n_inputs not in (2, 3):
            raise ValueError(
                f"A Surface takes two or three inputs, not {n_inputs}. Pick them with .on(...), or "
                f"use Spline for one input and Gaussian for more."
            )
        super()._check_inputs(n_inputs)

    def check(self, schema: Schema) -> None:
        if len({kind in ("time", "duration") for kind in schema.kinds}) > 1:
            raise ValueError(
                "The inputs of a Surface share one unit, but only some of these are dates or "
                "durations. Multiply a Surface of the others by a Spline of the time."
            )

    def implied_inputs(self) -> int | None:
        low, high = self.bounds or (0.0, 0.0)
        return arguments.inputs_implied_by(bounds=low + high)

    @property
    def n_inputs(self) -> int:
        return self._fixed_inputs or 2

    @property
    def size(self) -> int:
        return self.arguments["size"] if self.schema is None else self.n_functions

    def _size(self, n_inputs: int | None = None) -> int | None:
        return super()._size(self._fixed_inputs or 2 if n_inputs is None else n_inputs)

    def _ends(self, n_inputs: int, facts: Facts | None = None) -> np.ndarray:
        """Learned bounds have a margin, since the penalties level the surface at its edges."""
        if self.bounds or facts is None:
            return np.array([np.broadcast_to(end, n_inputs) for end in self.bounds or ()])
        low, high = facts.bounds()
        spans = high - low
        between_rows = _spacing_for(spans, max(facts.n_rows, 100))
        margin = min(_MARGIN_GAPS * between_rows, _MARGIN_SHARE * spans.max()) / (n_inputs - 1)
        margins = np.minimum(margin, spans / 4)
        return np.array([low - margins, high + margins])

    def _spacing(self, n_inputs: int, facts: Facts | None = None) -> float:
        [spans] = np.diff(self._ends(n_inputs, facts), axis=0)
        size = self.arguments["size"]
        if size is None and facts:  # Halving the spacing will lead from here to the most.
            size = most_chosen(facts.n_rows, n_inputs)
            while size > _MOST_AT_FIRST:
                size //= 2**n_inputs
        return self.spacing or _spacing_for(spans, size)

    def count(self, n_inputs: int) -> int | None:
        return None if self.needs() != Needs() else self.planned_count(n_inputs, None)

    def planned_count(self, n_inputs: int, facts: Facts | None) -> int | None:
        if facts is None and self.needs() != Needs():
            return self.arguments["size"]
        [spans] = np.diff(self._ends(n_inputs, facts), axis=0)
        count = math.prod(_shape(spans, self._spacing(n_inputs, facts)))
        if facts:
            self._check_count(count)
        return count

    @property
    def may_grow(self) -> bool:
        return self.spacing is None and self.arguments["size"] is None

    def needs(self) -> Needs:
        return Needs(ranges=self.bounds is None or self.may_grow)

    def learned(self, scope: Scope, learn: Learn | None) -> Self:
        scope = self._inputs_in(scope)
        n_inputs, facts = len(scope.columns), self._facts(scope.positions(), learn)
        spacing, ends = self._spacing(n_inputs, facts), tuple(self._ends(n_inputs, facts))
        return self.replace(size=None, spacing=spacing, bounds=ends).stamped(scope.schema())

    # Its grid, once it is resolved

    @property
    def ends(self) -> np.ndarray:
        """The low bounds and the high ones, as two rows."""
        return self._ends(self.n_inputs)

    @functools.cached_property
    def spans(self) -> np.ndarray:
        return self.ends[1] - self.ends[0]

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of functions along each input, so that `coef.reshape(shape)` is a grid."""
        return _shape(self.spans, self._spacing(self.n_inputs))

    @property
    def support(self) -> int:
        return (DEGREE + 1) ** self.n_inputs

    def rescaled(self, factor: float) -> Self:
        """The same, with its spacing times a factor. Powers of two give grids that are nested."""
        spacing = factor * self._spacing(self.n_inputs)
        return self.replace(spacing=spacing).stamped(self.resolved_schema)

    def refined(self, doublings: np.ndarray, learn: Callable[[Needs], Facts]) -> Self:
        return self.rescaled(0.5 ** int(doublings.max()))

    def knot_lines(self) -> list[KnotVector]:
        spacing, lows = self._spacing(self.n_inputs), self.ends[0]
        return [
            KnotVector(low + spacing * np.arange(length - DEGREE + 1), DEGREE, None)
            for low, length in zip(lows, self.shape, strict=True)
        ]

    def roughness(self) -> Roughness:
        cell = self._spacing(self.n_inputs) / self.spans.max()
        return Roughness(free=np.ones((self.size, 1)), lattice=(self.shape, cell))

    def axes(self) -> tuple[Axis, ...]:
        return tuple(Axis(length, DEGREE) for length in self.shape)

    def stencil(self, program: Program, inputs: np.ndarray, wrt: int | None = None) -> Stencil:
        low, rate, lines = self.ends[0], 1 / self._spacing(self.n_inputs), []
        for index, length in enumerate(self.shape):
            slots = program.allocate(2 + DEGREE)
            table = [[low[index], rate, self.spans[index] * rate, length - DEGREE - 1]]
            program.add(_quadratics, inputs[[index]], slots, table, params=[wrt == index], cycles=3)
            columns = np.arange(length) * math.prod(self.shape[index + 1 :])
            lines.append(Stencil(int(slots[0]), slots[1:], np.arange(DEGREE + 1), columns))
        product = lines[0]
        for line in lines[1:]:
            slots = program.allocate(len(product.values) * len(line.values))
            product = outer(program, product, line, slots)
        return product
