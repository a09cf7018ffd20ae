"""`Categorical`: one indicator a level."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from fastbasis import checks
from fastbasis.bases import arguments
from fastbasis.bases.facts import Facts, Needs
from fastbasis.bases.family import Axis, Boxes, Family
from fastbasis.bases.value import PlainTuple
from fastbasis.kernels.program import ONE, Program, Step, step_kernel
from fastbasis.kernels.steps.stencils import NO_COLUMN, Stencil
from fastbasis.kernels.target import WIDTH
from fastbasis.kernels.vector import load, store, where_less
from fastbasis.sources import Labels, find_labels, label_array, to_seconds
from fastbasis.sources.values import as_dates

Levels = tuple[Any, ...]


@step_kernel
def _indicate(step: Step) -> None:
    tile, unseen = step.tile, step.table[0, 0]
    for row in range(0, step.n_rows, WIDTH):
        code = load(tile, step.inputs[0], row)
        store(tile, step.outputs[0], row, where_less(code, unseen, code, unseen))  # NaN too.
        store(tile, step.outputs[1], row, load(tile, ONE, row))


def _is_list(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str | bytes)


def _plain(label: Any) -> Any:
    """A label as a source gives it: Python's own text or number, or seconds."""
    if isinstance(label, bytes):
        return label.decode()
    if isinstance(label, np.generic) and label.dtype.kind in "biufU":
        return label.item()
    if isinstance(label, str | int | float):
        return label
    try:
        return to_seconds(label)[0].item()
    except (TypeError, ValueError):
        raise TypeError(f"levels must hold text, numbers or dates, not {label!r}.") from None


def _listed_levels(labels: Iterable[Any]) -> Levels:
    if isinstance(labels, PlainTuple):
        return labels
    levels = list(labels)
    is_mixed = has_missing = False
    if set(map(type, levels)) not in ({int}, {str}):
        levels = list(map(_plain, levels))
        has_missing = any(level != level for level in levels)
        is_mixed = len({isinstance(level, str) for level in levels}) > 1
    if not levels or has_missing or len(set(levels)) < len(levels):
        raise ValueError("levels must list one or more labels, each once, and no missing value.")
    if is_mixed:
        raise ValueError("The levels mix text and numbers. Convert the column to one type.")
    return PlainTuple(sorted(levels) if isinstance(labels, set | frozenset) else levels)


def _checked_levels(levels: Any) -> Levels:
    """The labels in order or, for several inputs, a tuple of those."""
    if not _is_list(levels):
        raise TypeError(f"levels must be a list of labels, not {levels!r}.")
    items = levels if isinstance(levels, set | frozenset | PlainTuple) else list(levels)
    is_nested = items and all(map(_is_list, items))
    lists = tuple(map(_listed_levels, items if is_nested else [items]))
    return lists if len(lists) > 1 else lists[0]


class Categorical(Family):
    """An indicator for each level, for each input.

    Args:
        levels: The labels, or a list of them for each input. None takes those in the data,
            sorted, or in the order of an ordered categorical.
        drop_first: Leave out the first level, so that the others are contrasts with it.
        unseen: At a label that is not a level, "raise" an error or "ignore" it and give zeros.

    >>> Categorical(["low", "high"])(["low", "high"])
    array([[1., 0.],
           [0., 1.]])
    """

    additive = True
    is_local = True
    reads = "labels"
    levels: Levels | None
    drop_first: bool
    unseen: str

    def __init__(
        self, levels: Any = None, *, drop_first: bool = False, unseen: str = "raise"
    ) -> None:
        arguments.refuse_column_name(self, "a list of labels", levels)
        self._define(
            levels=None if levels is None else _checked_levels(levels),
            drop_first=checks.flag("drop_first", drop_first),
            unseen=checks.choice("unseen", unseen, ["raise", "ignore"]),
        )
        vars(self)["sums_to_one"] = not drop_first
        arguments.check_size(self, self.count(self.n_inputs), self.size_limit)

    def _levels_of(self, index: int) -> Levels:
        levels = self.levels or ()
        return levels[index] if self.implied_inputs() else levels

    def implied_inputs(self) -> int | None:
        return len(self.levels) if self.levels and isinstance(self.levels[0], tuple) else None

    def count(self, n_inputs: int) -> int | None:
        if self.levels is None:
            return None
        return sum(len(self._levels_of(index)) - self.drop_first for index in range(n_inputs))

    def planned_count(self, n_inputs: int, facts: Facts | None) -> int | None:
        if facts is None:
            return self.count(n_inputs)
        return sum(len(levels) - self.drop_first for levels in facts.levels)

    def needs(self) -> Needs:
        return Needs(levels=self.levels is None)

    def learn(self, facts: Facts) -> Self:
        return self.replace(levels=facts.levels)

    def for_input(self, index: int) -> Self:
        return self.replace(levels=self._levels_of(index))

    @functools.cached_property
    def level_array(self) -> np.ndarray:
        """The levels of the first input, in a type that keeps them apart."""
        return label_array(self._levels_of(0))

    def encode(self, data: Labels, title: str) -> np.ndarray:
        known = find_labels(self.level_array, data.values)
        unseen = len(self.level_array)  # The code after those of the levels.
        codes = np.append(np.where(known < 0, unseen, known), np.nan).take(data.codes)
        if self.unseen == "raise" and (known < 0).any() and (is_unseen := codes == unseen).any():
            label = data.values.item(data.codes[is_unseen.argmax()])
            raise ValueError(
                f"The label {label!r} in {title} is not among the levels of {self!r}. List it in "
                f'levels, or pass unseen="ignore" to give it zeros.'
            )
        return codes[:, None]

    @property
    def support(self) -> int:
        return 1

    def axes(self) -> tuple[Axis, ...]:
        return (Axis(self.size, 0),)

    def stencil(self, program: Program, inputs: np.ndarray, wrt: int | None = None) -> Stencil:
        n_levels = len(self._levels_of(0))
        slots = program.allocate(2)
        program.add(_indicate, inputs, slots, [[n_levels]], cycles=1)
        columns = np.append(np.arange(n_levels) - self.drop_first, NO_COLUMN)
        return Stencil(int(slots[0]), slots[1:], np.zeros(1, np.intp), columns)

    def labels(self, inputs: Sequence[str]) -> list[str]:
        levels: Iterable[Any] = self._levels_of(0)[self.drop_first :]
        if self.schema and self.schema.kinds == ("time",) and self.level_array.dtype != object:
            levels = np.datetime_as_string(as_dates(np.array(levels)), unit="auto")
        return [f"{inputs[0]}={level}" for level in levels]

    def near(self, boxes: Boxes) -> np.ndarray:
        codes = np.arange(self.size) + self.drop_first
        return (boxes.low <= codes) & (codes <= boxes.high)
