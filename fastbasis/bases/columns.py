"""Which columns of a source each part of a basis sees, by position or by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from fastbasis.sources import Schema, find_columns


class Scope(NamedTuple):
    """Some of a source's columns, by position. A name stands for one that the source lacks."""

    source: Schema
    columns: tuple[int | str, ...]
    picked: tuple[int, ...] | None = None  # What the nearest `.on` picked, if there is one.

    @classmethod
    def whole(cls, source: Schema) -> Scope:
        return cls(source, tuple(range(len(source))))

    def schema(self) -> Schema:
        names, kinds, zones = self.source.names, self.source.kinds, self.source.zones
        return Schema(
            names and tuple(c if isinstance(c, str) else names[c] for c in self.columns),
            tuple("number" if isinstance(c, str) else kinds[c] for c in self.columns),
            self.source.any_case,
            zones and tuple("" if isinstance(c, str) else zones[c] for c in self.columns),
        )

    def positions(self) -> tuple[int, ...]:
        """The columns, which must all be there."""
        return tuple(self._find(c) if isinstance(c, str) else c for c in self.columns)

    def _find(self, name: str) -> int:
        [position] = find_columns(self.source, [name])
        if self.picked is not None and position not in self.picked:
            raise ValueError(
                f"The basis is tied to the column {name!r}, which .on(...) leaves out. Pick that "
                f"column too, or resolve the basis after .on(...)."
            )
        return position

    def select(self, wanted: Sequence[int | str]) -> Scope:
        """The columns that `.on(*wanted)` picks."""
        schema = self.schema()
        chosen = []
        for column in wanted:
            if isinstance(column, str):
                [column] = find_columns(schema, [column], "the inputs")
            if not -len(schema) <= column < len(schema):
                raise ValueError(
                    f".on({column}) asks for a column that is not there: the number of inputs is "
                    f"{len(schema)}, and positions count from 0."
                )
            chosen.append(self.columns[column])
        picked = self._replace(columns=tuple(chosen)).positions()
        return Scope(self.source, picked, picked)

    def like(self, before: Schema | None) -> Scope:
        """The columns that stand for those that a basis was resolved on."""
        return self if before is None else self.named(before.names)

    def named(self, names: Sequence[str] | None) -> Scope:
        """The columns of these names, unless `.on` has moved the basis to as many others."""
        if names is None or self.source.names is None:
            return self
        found = dict(zip(self.schema().names or (), self.columns, strict=True))
        if self.picked and len(names) == len(self.columns) and found.keys() != set(names):
            return self
        return self._replace(columns=tuple(found.get(name, name) for name in names))


Names = tuple[str, ...] | None


def column_names(table: Any) -> Names:
    """The names of the columns of a pandas, Polars or Arrow table."""
    return _as_names(getattr(table, "column_names", getattr(table, "columns", ())))


def entry_names(value: Any) -> Names:
    """The names of the inputs in a value that has one entry, or one column, for each."""
    if isinstance(value, tuple | list):  # (low, high)
        return next(filter(None, map(entry_names, value)), None)
    is_series = hasattr(value, "iloc") and value.ndim == 1
    return _as_names(value.index) if is_series else column_names(value)


def in_order(value: Any, inputs: Names) -> Any:
    """The value with its entries in the order of the inputs, if both have names."""
    names = entry_names(value)
    if inputs is None or names in (None, inputs) or isinstance(value, tuple | list):
        return value
    if sorted(names or ()) != sorted(inputs):
        raise ValueError(
            f"The arguments name different inputs: {inputs} and {names}. Give them the same names."
        )
    return value.select(inputs) if hasattr(value, "select") else value[list(inputs)]


def _as_names(labels: Any) -> Names:
    names = tuple(labels)
    if not names or not all(isinstance(name, str) for name in names):
        return None
    if len(set(names)) < len(names):
        raise ValueError(f"An argument names an input twice: {names}. Rename one.")
    return tuple(map(str, names))
