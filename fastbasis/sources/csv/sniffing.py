"""What the first lines of a text file say about the rest. Guesses are checked on every row."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice, repeat, zip_longest
from typing import NamedTuple

from fastbasis.sources.chunk import Kind
from fastbasis.sources.csv.options import CSV
from fastbasis.sources.csv.spellings import (
    MISSING,
    date_formats,
    decimal_mark,
    half_are,
    looks_like_number,
    looks_like_value,
)

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 100, 1 << 16  # the sample reaches both


class Field(NamedTuple):
    place: int  # among the cells of a row
    name: str
    kind: Kind
    date_formats: list[str]
    sample: list[str]


class Layout(NamedTuple):
    separator: str
    decimal: str
    lines_above: int  # above the first row of data
    width: int  # cells in a usual row
    fields: list[Field]
    empty: bool


class _Sample(NamedTuple):
    n_skipped: int
    comment: str  # the last of the lines skipped
    lines: list[str]
    is_whole: bool


class Record(NamedTuple):
    first_line: int  # counted from 1
    last_line: int
    cells: list[str]

    def extent(self) -> int:
        """The number of cells, without the empty ones at the end."""
        count = len(self.cells)
        while count and not self.cells[count - 1]:
            count -= 1
        return count

    def is_comment(self, width: int) -> bool:
        return len(self.cells) != width and self.cells[0].partition(" ")[0] == "#"

    def is_empty(self) -> bool:
        return not any(self.cells)

    def is_filler(self, width: int) -> bool:
        """An empty row or a comment. In a single column, though, "" is a missing value."""
        return (width > 1 or not self.cells) if self.is_empty() else self.is_comment(width)


def records(lines: Iterable[str], separator: str, above: int, strict: bool) -> Iterator[Record]:
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    else:  # so that a line of spaces has no cells
        lines = (line if line.strip(" \n") else "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    done = above
    try:
        for cells in reader:
            yield Record(done + 1, above + reader.line_num, list(map(str.strip, cells)))
            done = above + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"The row at line {done + 1} has a quote that is not closed properly, or an enormous "
            f"cell ({error}). Correct that line."
        ) from None


def find_layout(file: Iterable[str], options: CSV, separators: str) -> Layout:
    above, comment, lines, whole = _sample(file, options)
    separator = options.separator or _separator(lines, separators)
    rows = [row for row in records(lines, separator, above, False) if not row.is_empty()]
    if not rows:
        raise ValueError("It has no header and no rows. Leave it out, or lower skip_rows=.")
    width = _usual(len(row.cells) for row in rows)
    if options.skip_rows is None and options.header is not False:
        extent = _usual(row.extent() for row in rows if len(row.cells) == width)
        rows = list(dropwhile(lambda row: _is_title(row, extent, width), rows))
    header, body = rows[0], [row for row in rows[1:] if not row.is_comment(width)]
    if options.header is False:
        header, body = Record(0, above, [str(n) for n in range(width)]), rows
    elif options.header is None and _is_data(header, body):
        header, body = _commented_header(comment, separator, above, header), rows
    missing = {*MISSING, *options.missing_values}
    by_column = chain(zip_longest(*(row.cells for row in body), fillvalue=""), repeat(()))
    columns = [
        [cell for cell in cells if cell not in missing]
        for cells in islice(by_column, len(header.cells))
    ]
    fields = [
        _field(place, name, cells, options)
        for place, (name, cells) in enumerate(zip(header.cells, columns, strict=True))
        if name  # one without is a saved row index, or follows a trailing separator
    ]
    if (
        options.skip_rows is None
        and options.header is not False
        and body
        and _is_second_header(body[0], fields, missing)
    ):
        raise ValueError(
            f"Lines {header.first_line} and {body[0].first_line} both look like a header. If the "
            f"first is a title, pass fb.CSV(path, skip_rows={body[0].first_line - 1}); if the "
            f"second holds units, remove it."
        )
    numbers = [cell for f in fields if f.kind == "number" for cell in columns[f.place]]
    decimal = options.decimal or {".": ",", ",": "."}.get(options.thousands or "")
    decimal = decimal or decimal_mark(numbers, separator)
    extent = max((row.extent() for row in body), default=0)
    if header.extent() < min(extent, width) and len(header.cells) < width:
        raise ValueError(
            f"The header in line {header.first_line} has {header.extent()} names for {width} "
            f"columns. Name them all, or pass fb.CSV(path, separator=..., skip_rows=...)."
        )
    width = max(width, header.extent())
    return Layout(separator, decimal, header.last_line, width, fields, whole and not body)


def _sample(file: Iterable[str], options: CSV) -> _Sample:
    above, comment, size = options.skip_rows or 0, "", 0
    lines: list[str] = []
    for line in islice(file, above, None):
        if not lines and (line.isspace() or (line[0] == "#" and options.skip_rows is None)):
            above, comment = above + 1, line.strip() or comment
            continue
        lines.append(line)
        size += len(line)
        if size > _SAMPLE_CHARACTERS and len(lines) > _SAMPLE_LINES:
            return _Sample(above, comment, lines, False)
    return _Sample(above, comment, lines, True)


def _usual(counts: Iterable[int]) -> int:
    """The commonest in the later half, since titles are at the top; the largest in a tie."""
    listed = list(counts)
    tally = Counter(listed[(len(listed) - 1) // 2 :])
    return max(tally, key=lambda count: (tally[count], count), default=0)


def _separator(lines: list[str], candidates: str) -> str:
    """The first candidate that cuts the most rows into equally many cells."""

    def even_rows(separator: str) -> int:
        with suppress(ValueError):
            rows = records(lines, separator, 0, False)
            widths = [len(row.cells) for row in rows if not row.is_empty()]
            return widths.count(_usual(widths)) if _usual(widths) > 1 else 0
        return 0

    text = "".join(lines)
    present = [candidate for candidate in candidates if candidate in text]
    if present in ([], [","]):
        return ","
    counts = {candidate: even_rows(candidate) for candidate in present}
    return max(present, key=counts.__getitem__) if any(counts.values()) else ","


def _is_title(row: Record, extent: int, width: int) -> bool:
    return not extent <= row.extent() <= width and sum(map(looks_like_number, row.cells)) < 2


def _is_data(row: Record, body: list[Record]) -> bool:
    """Whether a row has a number or a date above others."""
    return any(
        looks_like_value(cell) and (not body or looks_like_value(below))
        for other in body[:20] or [row]
        for cell, below in zip(row.cells, other.cells, strict=False)
    )


def _commented_header(comment: str, separator: str, above: int, first: Record) -> Record:
    """The header as numpy.savetxt writes it."""
    header = next(records([comment.lstrip("# ")], separator, above - 1, False))
    if header.extent() != first.extent() or any(map(looks_like_value, header.cells)):
        raise ValueError(
            f"Line {first.first_line} should be the header, but it has numbers or dates: "
            f"{first.cells[:5]}. Pass fb.CSV(path, header=False) if there is no header, "
            f"header=True if these are the names, or else skip_rows= or separator=."
        )
    return header


def _is_second_header(row: Record, fields: list[Field], missing: set[str]) -> bool:
    cells = [c for f in fields if f.kind != "label" for c in row.cells[f.place : f.place + 1]]
    return len(cells) >= min(2, len(fields) or 1) and not any(
        c in missing or looks_like_value(c) for c in cells
    )


def _field(place: int, name: str, cells: list[str], options: CSV) -> Field:
    if formats := date_formats(cells, options.date_format):
        return Field(place, name, "time", formats, cells)
    if options.thousands:
        cells = [cell.replace(options.thousands, "") for cell in cells]
    return Field(
        place, name, "number" if half_are(looks_like_number, cells) else "label", [], cells
    )
