"""The inputs of a basis as axes to plot along. Every value is a float: a label is its index."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from fastbasis.bases.terms import split_linear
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
MOST_LEVELS = 100
MOST_NAMED_CURVES = 10  # As many as there are colours.
_SECONDS_IN = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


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
            return np.arange(min(len(self.levels), n_points or MOST_LEVELS), dtype=float)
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

    @property
    def unit(self) -> str:
        """For a duration or a step in time: the longest that fits three times into the range."""
        span = self.high - self.low
        return next((name for name, size in _SECONDS_IN.items() if span >= 3 * size), "seconds")

    @property
    def step(self) -> float:
        """The size of one unit."""
        return _SECONDS_IN[self.unit] if self.kind in ("time", "duration") else 1

    def drawn(self, values: np.ndarray) -> np.ndarray:
        """The values as Matplotlib should have them."""
        if self.levels is not None:
            return values
        return as_dates(values) if self.kind == "time" else values / self.step

    def level_names(self, codes: np.ndarray) -> list[str]:
        assert self.levels is not None
        levels = self.levels[codes.astype(int)]
        if self.kind == "time":
            return np.datetime_as_string(as_dates(levels), "auto").tolist()
        return list(map(str, levels.tolist()))


class Panel(NamedTuple):
    """What one Axes shows: the fit along one or two inputs, or its slope by another."""

    along: tuple[Input, ...]  # Labels come last.
    slope_by: Input | None = None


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
        self._terms = split_linear(basis.terms)
        levels, periods = levels_of(basis), _shortest_periods(basis)
        self.used: dict[int, Input] = {}
        for column in dict.fromkeys(column for term in self._terms for column in term.columns):
            about = column, self._names[column], schema.kinds[column]
            if column in levels:
                last = len(levels[column]) - 1
                self.used[column] = Input(*about, 0, last, last, levels[column])
            else:
                period = periods.get(column, np.inf)
                self.used[column] = Input(*about, *ranges[column], period=period)
        if not self.used:
            raise ValueError(f"There is nothing to plot: {basis!r} depends on no input.")

    def panels(self, chosen: Any = None) -> list[Panel]:
        """For a model: those chosen, or the inputs that the terms tie together."""
        if chosen is not None:
            listed = chosen if isinstance(chosen, list) else [chosen]
            return [self._panel(map(self._find, _one_or_two(columns))) for columns in listed]
        slopes = [self._slopes(term) for term in self._terms]
        others = [term for term, own in zip(self._terms, slopes, strict=True) if not own]
        # A pair's panel holds its inputs' own terms, and a slope holds its input's constant slope.
        covered = {column for term in others if len(term.columns) == 2 for column in term.columns}
        covered |= {by for own in slopes for _, by in own}
        panels: dict[Any, Panel] = {}
        for term, own in zip(self._terms, slopes, strict=True):
            singles = [(column,) for column in term.columns if column not in covered]
            plain = [
                (part, None) for part in ([term.columns] if len(term.columns) == 2 else singles)
            ]
            for columns, by in own or plain:
                panels.setdefault((frozenset(columns), by), self._panel(columns, by))
        return list(panels.values())

    def panels_of_functions(self) -> list[Panel]:
        """For a basis: the inputs of each term, together if they are two."""
        panels: dict[frozenset[int], Panel] = {}
        for term in self._terms:
            for columns in [term.columns] if len(term.columns) == 2 else zip(term.columns):
                panels.setdefault(frozenset(columns), self._panel(columns))
        return list(panels.values())

    def interacts(self, panel: Panel) -> bool:
        """Whether its shape depends on where the other inputs are held."""
        along = {shown.position for shown in panel.along}
        moved = {panel.slope_by.position} if panel.slope_by else along
        terms = (set(term.columns) for term in self._terms)
        return any(columns & moved and columns - along - moved for columns in terms)

    def _slopes(self, term: Term) -> list[tuple[tuple[int, ...], int]]:
        """A term's varying coefficients: the inputs that each varies with, and its own input."""
        linear = [factor for factor in term.factors if factor.functions.is_linear]
        if len(linear) != 1 or not all(map(self._is_straight_in, linear[0].columns)):
            return []
        along = tuple(column for column in term.columns if column not in linear[0].columns)
        levels = self.used[along[0]].levels if len(along) == 1 else None
        if levels is not None and len(levels) <= MOST_NAMED_CURVES:
            return []  # A few lines say more than their slopes.
        return [(along, by) for by in linear[0].columns] if len(along) in (1, 2) else []

    def _is_straight_in(self, column: int) -> bool:
        """Whether the whole model is a straight line in this input, and so has one slope by it."""
        readers = ([own for own in term.factors if column in own.columns] for term in self._terms)
        return all(len(own) == 1 and own[0].functions.is_linear for own in readers if own)

    def _panel(self, columns: Iterable[int], slope_by: int | None = None) -> Panel:
        along = sorted((self.used[c] for c in columns), key=lambda shown: shown.levels is not None)
        return Panel(tuple(along), None if slope_by is None else self.used[slope_by])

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


def _one_or_two(columns: Any) -> tuple[Any, ...]:
    columns = columns if isinstance(columns, tuple) else (columns,)
    if not 0 < len(set(columns)) == len(columns) <= 2:
        raise ValueError(f"A panel shows one input or a pair of them, not {columns!r}.")
    return columns


def mesh(panel: Sequence[Input], grids: Sequence[np.ndarray]) -> Values:
    """Every combination of the grids' values, with the first running fastest."""
    columns = np.meshgrid(*grids)
    return {shown.position: column.ravel() for shown, column in zip(panel, columns, strict=True)}
