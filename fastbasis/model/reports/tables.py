"""Sentences and tables that print as text, or as HTML in a notebook."""

from __future__ import annotations

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastbasis.checks import count

Row = tuple[str, ...]

_MOST_LISTED = 8
_LAST_ROWS = 3  # Of an abridged table.


class Table(NamedTuple):
    header: Row
    rows: list[Row]

    def as_text(self) -> str:
        lines = [tuple(map(_printable, row)) for row in (self.header, *self.rows)]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        header, *body = (
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines
        )
        return "\n".join(line.rstrip() for line in [header, "-" * len(header), *body])

    def as_html(self) -> str:
        def line(row: Row, tag: str) -> str:
            cells = (
                f'<{tag} style="text-align:{"right" if place else "left"}">'
                f"{html.escape(cell)}</{tag}>"
                for place, cell in enumerate(row)
            )
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(line(row, "td") for row in self.rows)
        return f"<table><thead>{line(self.header, 'th')}</thead><tbody>{body}</tbody></table>"


@dataclass(frozen=True, repr=False)
class Summary:
    """Sentences and tables. Print it, or leave it as the last value of a notebook's cell."""

    parts: tuple[str | Table, ...]

    def __repr__(self) -> str:
        return "\n\n".join(
            part.as_text() if isinstance(part, Table) else _printable(part) for part in self.parts
        )

    def _repr_html_(self) -> str:
        inside = "".join(
            part.as_html() if isinstance(part, Table) else f"<p>{html.escape(part)}</p>"
            for part in self.parts
        )
        # The classes keep MathJax, old and new, from reading "$" in a name as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{inside}</div>'


def row_limit(max_rows: int | None) -> int | None:
    return None if max_rows is None else count("max_rows", max_rows, least=_LAST_ROWS + 2)


def abridged(
    header: Row, keys: Sequence[int], row: Callable[[int], Row], limit: int | None
) -> Table:
    """A row for each key. Only those that are shown are formatted."""
    if limit is None or len(keys) <= limit:
        return Table(header, list(map(row, keys)))
    gap = (f"... {len(keys) - limit + 1:,} more", *[""] * (len(header) - 1))
    first, last = keys[: limit - _LAST_ROWS - 1], keys[-_LAST_ROWS:]
    return Table(header, [*map(row, first), gap, *map(row, last)])


def _printable(text: str) -> str:
    """The text with line breaks and terminal codes spelled out, as names may hold anything."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def listed(names: list[str], joint: str = ", ") -> str:
    """The names, or the first few and the last."""
    if len(names) > _MOST_LISTED:
        names = [*names[: _MOST_LISTED - 2], "...", names[-1]]
    return joint.join(names)


def rows_used(n_rows: int, n_dropped: int) -> str:
    return f"{n_rows:,} rows" + (f" ({n_dropped:,} more dropped)" if n_dropped else "")


def value_range(values: float | np.ndarray, form: str) -> str:
    """A number, or the least and the greatest of those of the targets."""
    return " to ".join(dict.fromkeys(format(end(values), form) for end in (np.min, np.max)))
