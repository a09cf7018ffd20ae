"""Which columns of a source each part of a basis sees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fastbasis.sources import Schema, find_columns


class Scope(NamedTuple):
    """Some of a source's columns, by position. A name stands for one that the source lacks."""

    source: Schema
    columns: tuple[int | str, ...]

    @classmethod
    def whole(cls, source: Schema) -> Scope:
        return cls(source, tuple(range(len(source))))

    def schema(self) -> Schema:
        names, kinds = self.source.names, self.source.kinds
        return Schema(
            names and tuple(c if isinstance(c, str) else names[c] for c in self.columns),
            tuple("number" if isinstance(c, str) else kinds[c] for c in self.columns),
            self.source.any_case,
        )

    def positions(self) -> tuple[int, ...]:
        """The columns, which must all be there."""
        return tuple(
            find_columns(self.source, [c])[0] if isinstance(c, str) else c for c in self.columns
        )

    def select(self, wanted: Sequence[int | str]) -> Scope:
        """The columns that `.on(*wanted)` picks."""
        schema, picked = self.schema(), []
        for column in wanted:
            index = (
                find_columns(schema, [column], "the inputs")[0]
                if isinstance(column, str)
                else column
            )
            if not -len(schema) <= index < len(schema):
                raise ValueError(
                    f".on({column}) asks for a column that is not there: the number of inputs is "
                    f"{len(schema)}, and positions count from 0."
                )
            picked.append(self.columns[index])
        return Scope(self.source, tuple(picked))

    def like(self, before: Schema | None) -> Scope:
        """The columns that stand for those that a basis was resolved on."""
        if before is None or before.names is None or self.source.names is None:
            return self
        found = dict(zip(self.schema().names or (), self.columns, strict=True))
        return Scope(self.source, tuple(found.get(name, name) for name in before.names))
