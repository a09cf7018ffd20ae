"""`Model.grid`: the mean and its standard deviation at the nodes of a regular grid."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbasis.checks import count, is_count, require
from fastbasis.sources import find_columns
from fastbasis.sources.values import as_dates

if TYPE_CHECKING:
    from fastbasis.model.model import Model

MOST_NODES = 200_000_000
_NODES_AT_ONCE = 1 << 22


class Grid:
    """An axis for each input in use that is not held at a value. Labels have their levels."""

    def __init__(self, model: Model, shape: Any, at: Mapping[Any, Any] | None) -> None:
        self._model, self._schema = model, model.basis.resolved_schema
        factors = [factor for term in model.basis.terms for factor in term.factors]
        levels = {c[0]: own.level_array for own, c in factors if own.reads == "labels"}  # type: ignore[attr-defined]
        ranges = {column: own for column, own in model.input_ranges.items() if column not in levels}
        used = sorted({*ranges, *levels})
        held = {self._position(column, used): value for column, value in (at or {}).items()}
        self._held = {column: np.array([v]) for column, v in held.items() if np.ndim(v) == 0}
        even = [column for column in used if column not in held and column in ranges]
        lengths = [shape] * len(even) if is_count(shape) else shape
        if not np.iterable(lengths) or len(lengths := list(lengths)) != len(even):
            names = [self._schema.name(column) for column in even]
            raise ValueError(
                f"shape must be a count of nodes, or one for each of {names}, not {shape!r}. "
                f"Hold any other input at a value with at={{name: value}}."
            )
        counts = {c: count("shape", n, least=2) for c, n in zip(even, lengths, strict=True)}
        given = {c: np.asarray(held.get(c, levels.get(c))) for c in used if c not in counts}
        given = {column: own for column, own in given.items() if column not in self._held}
        if any(own.ndim != 1 for own in given.values()) or not (given or counts):
            raise ValueError("at takes a value or a list for an input, and must leave one to vary.")
        if (size := math.prod([*counts.values(), *map(len, given.values())])) > MOST_NODES:
            raise ValueError(
                f"The grid would have {size:,} nodes, and the limit is {MOST_NODES:,}. Give a "
                f"smaller shape, or hold some inputs at a value with at={{name: value}}."
            )
        axes = given | {c: np.linspace(ranges[c][0], ranges[c][2], n) for c, n in counts.items()}
        self._axes = dict(sorted(axes.items()))
        self.shape = tuple(map(len, self._axes.values()))

    def _position(self, column: Any, used: list[int]) -> int:
        position = find_columns(self._schema, [column])[0] if isinstance(column, str) else column
        if position not in used:
            names = [self._schema.name(own) for own in used]
            raise ValueError(f"at names {column!r}, but the inputs in use are {names}.")
        return position

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        """The values along each axis, by the input's name."""
        return {
            self._schema.name(column): (
                as_dates(own)
                if self._schema.kinds[column] == "time" and own.dtype == float
                else own
            )
            for column, own in self._axes.items()
        }

    def blocks(self, threads: int | None) -> Iterator[tuple[tuple[np.ndarray, ...], Any, Any]]:
        """For some nodes at a time, the last axis fastest: their indices, means and deviations."""
        size, schema = math.prod(self.shape), self._schema
        for start in range(0, max(size, 1), _NODES_AT_ONCE):
            numbers = np.arange(start, min(start + _NODES_AT_ONCE, size))
            indices = np.unravel_index(numbers, self.shape)
            nodes = zip(self._axes.items(), indices, strict=True)
            columns = self._held | {column: axis[own] for (column, axis), own in nodes}
            table = {
                schema.name(column): np.broadcast_to(columns.get(column, 0.0), len(numbers))
                for column in range(len(schema))
            }
            yield indices, *self._model._mean_and_its_std(table, threads)

    def dataset(self, threads: int | None) -> Any:
        xarray, coordinates = require("xarray", "grid"), self.coordinates
        _, means, deviations = zip(*self.blocks(threads), strict=True)
        shape = self.shape + means[0].shape[1:]
        if len(shape) > len(self.shape):
            coordinates["target"] = np.array(self._model.target_labels)
        if clashes := {"mean", "std"} & set(coordinates):
            raise ValueError(f"The input {clashes.pop()!r} has the name of a result. Rename it.")
        values = {"mean": np.concatenate(means), "std": np.concatenate(deviations)}
        arrays = {name: (list(coordinates), own.reshape(shape)) for name, own in values.items()}
        return xarray.Dataset(arrays, coordinates)
