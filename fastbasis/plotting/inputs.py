"""The inputs of a basis as axes to plot along. Every value is a float: a label is its index."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from fastbasis.sources import Kind, find_columns
from fastbasis.sources.values import as_dates

if TYPE_CHECKING:
    from fastbasis.bases import Basis, Categorical
    from fastbasis.bases.terms import Factor, Term

Values = dict[int, np.ndarray]
"""Some rows, by the position of the column."""
Ranges = Mapping[int, tuple[float, float, float]]
"""The least, mean and greatest value, likewise."""

_LEAST_POINTS, _MOST_POINTS = 600, 20_000
_POINTS_A_PERIOD = 24
_MOST_LEVELS = 100


class Input(NamedTuple):
    position: int
    name: str
    kind: Kind
    low: float
    held: float  # Its value while others vary.
    high: float
    levels: np.ndarray | None = None
    period: float = np.inf  # The shortest of any function of it.

    def grid(self, n_points: int | None = None) -> np.ndarray:
        """Where to draw it: at so many points, or at enough for a curve."""
        if self.levels is not None:
            return np.arange(min(len(self.levels), n_points or _MOST_LEVELS), dtype=float)
        low, high = self.low, self.high
        if low == high:
            margin = max(1, abs(low) * 1e-9)
            low, high = low - margin, high + margin
        wanted = _POINTS_A_PERIOD * (high - low) / self.period
        enough = np.clip(wanted, _LEAST_POINTS, _MOST_POINTS)
        return np.linspace(low, high, n_points or int(enough))

    def typical(self, n_points: int) -> np.ndarray:
        """Values that stand in for the data, with its range and its mean."""
        if self.levels is not None or not self.low < self.held < self.high:
            return np.resize(self.grid(n_points), n_points)
        share_below = (self.high - self.held) / (self.high - self.low)
        shares = (np.arange(n_points) + 0.5) / n_points
        return np.interp(shares, [0, share_below, 1], [self.low, self.held, self.high])

    def drawn(self, values: np.ndarray) -> np.ndarray:
        """The values as Matplotlib should have them."""
        return as_dates(values) if self.kind == "time" and self.levels is None else values

    def level_names(self, codes: np.ndarray) -> list[str]:
        assert self.levels is not None
        levels = self.levels[codes.astype(int)]
        if self.kind == "time":
            return np.datetime_as_string(as_dates(levels), "auto").tolist()
        return list(map(str, levels.tolist()))


def factors_of(basis: Basis) -> list[Factor]:
    return [factor for term in basis.terms for factor in term.factors]


def levels_of(basis: Basis) -> dict[int, np.ndarray]:
    """For each column that is read as labels."""
    return {
        columns[0]: cast("Categorical", functions).level_array
        for functions, columns in factors_of(basis)
        if functions.reads == "labels"
    }


def _shortest_periods(basis: Basis) -> dict[int, float]:
    periods: dict[int, float] = {}
    for functions, columns in factors_of(basis):
        if period := getattr(functions, "period", None):
            periods[columns[0]] = min(period, periods.get(columns[0], np.inf))
    return periods


class Inputs:
    """The columns that a resolved basis uses."""

    def __init__(self, basis: Basis, ranges: Ranges) -> None:
        assert basis.schema is not None
        self._schema = schema = basis.schema
        self._names = list(map(schema.name, range(len(schema))))
        self._groups = [group for term in basis.terms for group in _tied_columns(term)]
        levels, periods = levels_of(basis), _shortest_periods(basis)
        self.used: dict[int, Input] = {}
        for column in dict.fromkeys(column for group in self._groups for column in group):
            about = column, self._names[column], schema.kinds[column]
            if column in levels:
                last = len(levels[column]) - 1
                self.used[column] = Input(*about, 0, last, last, levels[column])
            else:
                period = periods.get(column, np.inf)
                self.used[column] = Input(*about, *ranges[column], period=period)
        if not self.used:
            raise ValueError(f"There is nothing to plot: {basis!r} depends on no input.")

    def panels(self, chosen: Any = None) -> list[tuple[Input, ...]]:
        """One or two inputs a panel: those chosen, or those that the terms tie together."""
        if chosen is not None:
            listed = chosen if isinstance(chosen, list) else [chosen]
            return [self._panel(map(self._find, _one_or_two(columns))) for columns in listed]
        paired = {column for group in self._groups if len(group) == 2 for column in group}
        panels: dict[frozenset[int], Sequence[int]] = {}
        for group in self._groups:
            singles = [(column,) for column in group if column not in paired]
            for part in [group] if len(group) == 2 else singles:
                panels.setdefault(frozenset(part), part)
        return list(map(self._panel, panels.values()))

    def _panel(self, columns: Iterable[int]) -> tuple[Input, ...]:
        """With any labels last."""
        inputs = (self.used[column] for column in columns)
        return tuple(sorted(inputs, key=lambda shown: shown.levels is not None))

    def _find(self, column: Any) -> int:
        position = find_columns(self._schema, [column])[0] if isinstance(column, str) else column
        if position not in self.used:
            names = [self._names[used] if self._schema.names else used for used in self.used]
            raise ValueError(f"{column!r} is not among the inputs in use, which are {names}.")
        return position

    def table(self, values: Values) -> dict[str, np.ndarray]:
        """Rows for `predict` or a basis, with each input that is not given held fixed."""
        n_rows = len(next(iter(values.values())))
        table = {}
        for position, name in enumerate(self._names):
            used = self.used.get(position)
            column = np.broadcast_to(values.get(position, used.held if used else 0.0), n_rows)
            if used and used.levels is not None:
                column = used.levels[column.astype(int)]
            table[name] = column
        return table


def _tied_columns(term: Term) -> list[tuple[int, ...]]:
    """The inputs that act together: all of a term's, unless it is `Linear`."""
    is_linear = len(term.factors) == 1 and term.factors[0].functions.is_linear
    return [(column,) for column in term.columns] if is_linear else [term.columns]


def _one_or_two(columns: Any) -> tuple[Any, ...]:
    columns = columns if isinstance(columns, tuple) else (columns,)
    if not 0 < len(set(columns)) == len(columns) <= 2:
        raise ValueError(f"A panel shows one input or a pair of them, not {columns!r}.")
    return columns


def mesh(panel: Sequence[Input], grids: Sequence[np.ndarray]) -> Values:
    """Every combination of the grids' values, with the first running fastest."""
    columns = np.meshgrid(*grids)
    return {shown.position: column.ravel() for shown, column in zip(panel, columns, strict=True)}
