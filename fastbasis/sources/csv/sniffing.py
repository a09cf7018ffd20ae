"""What the first lines of a text file say about the rest. Guesses are checked on every row."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat, takewhile, zip_longest
from typing import NamedTuple

from fastbasis.sources.chunk import Kind
from fastbasis.sources.csv.dates import date_formats, looks_like_duration, zone_in
from fastbasis.sources.csv.options import CSV
from fastbasis.sources.csv.records import Record, records, without_footer
from fastbasis.sources.csv.spellings import (
    SPREADSHEET_ERRORS,
    decimal_mark,
    half_are,
    looks_like_number,
    looks_like_value,
    missing_texts,
    thousands_marks,
    ungrouped,
)

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 100, 1 << 16  # the sample reaches both


class Field(NamedTuple):
    place: int  # among the cells of a row
    name: str
    kind: Kind
    date_formats: Sequence[str] = ()
    zone: str = ""
    sample: Sequence[str] = ()
    thousands: str = ""  # the characters that group its digits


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


def find_layout(file: Iterable[str], options: CSV, separators: str) -> Layout:
    above, comment, lines, whole = _sample(file, options)
    separator = options.separator or _separator(lines, separators)
    rows = [row for row in records(lines, separator, above, False) if not row.is_empty()]
    if not rows:
        raise ValueError("It has no header and no rows. Leave it out, or lower skip_rows=.")
    width = _usual(len(row.cells) for row in rows)
    has_row_names = _has_row_names(rows, lines[rows[-1].first_line - above - 1], separator)
    header, body = _split_at_header(rows, width, has_row_names, options)
    if options.header is None and _is_data(header, body):
        header, body = _commented_header(comment, separator, above, header), [header, *body]
    lines_above = body.pop(0).last_line if options.units and body else header.last_line
    missing = missing_texts(options)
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
    may_be_two = options.skip_rows is None and options.header is not False and not options.units
    if may_be_two and body and _is_second_header(body[0], fields, missing):
        raise ValueError(
            f"Lines {header.first_line} and {body[0].first_line} both look like a header. If the "
            f"first is a title, pass fb.CSV(path, skip_rows={body[0].first_line - 1}); if the "
            f"second holds units, pass fb.CSV(path, units=True)."
        )
    numbers = [
        cell
        for field in fields
        if field.kind == "number"
        for cell in ungrouped(columns[field.place], field.thousands.strip(",."))
    ]
    decimal = options.decimal or {".": ",", ",": "."}.get(options.thousands or "")
    decimal = decimal or decimal_mark(numbers, separator)
    extent = max((row.extent() for row in body), default=0)
    if header.extent() < min(extent, width) and len(header.cells) < width:
        raise ValueError(
            f"The header in line {header.first_line} has {header.extent()} names for {width} "
            f"columns. Name them all, or pass fb.CSV(path, separator=..., skip_rows=...)."
        )
    width = max(width, header.extent())
    return Layout(separator, decimal, lines_above, width, fields, whole and not body)


def _sample(file: Iterable[str], options: CSV) -> _Sample:
    above, comment, size = options.skip_rows or 0, "", 0
    lines: list[str] = []
    for line in islice(file, above, None):
        is_comment = line[0] in "#%" and not line.startswith(SPREADSHEET_ERRORS)
        if not lines and (line.isspace() or (is_comment and options.skip_rows is None)):
            above, comment = above + 1, line.strip() if line.strip("#% \t\n") else comment
            continue
        lines.append(line)
        size += len(line)
        if size > _SAMPLE_CHARACTERS and len(lines) > _SAMPLE_LINES:
            return _Sample(above, comment, lines, False)
    rows = "".join(lines).encode()
    kept = without_footer(rows, options.skip_footer or 0).decode()
    return _Sample(above, comment, list(io.StringIO(kept)), True)


def _usual(counts: Iterable[int]) -> int:
    """The commonest in the later half, since titles are at the top; the largest in a tie."""
    listed = list(counts)
    seen = Counter(listed[(len(listed) - 1) // 2 :])
    return max(seen, key=lambda count: (seen[count], count), default=0)


def _separator(lines: list[str], candidates: str) -> str:
    """The first candidate that best cuts a header and rows into equally many cells."""

    def merit(separator: str) -> tuple[bool, int, int]:
        with suppress(ValueError):
            rows = [row.cells for row in records(lines, separator, 0, False) if not row.is_empty()]
            width, later = _usual(map(len, rows)), rows[len(rows) // 2 :]
            if width > 1:
                even = (cells for cells in rows[:_SAMPLE_LINES] if len(cells) == width)
                has_header = any(not any(map(looks_like_value, cells)) for cells in even)
                n_words = sum(not looks_like_value(c) for row in later[-5:] for c in row if c)
                return has_header, list(map(len, later)).count(width), -n_words
        return False, 0, 0

    text = "".join(lines).replace("\t\t", "\t ")  # Tabs in a row may only align the columns.
    present = [candidate for candidate in candidates if candidate in text]
    if present in ([], [","]):
        return ","
    merits = {candidate: merit(candidate) for candidate in present}
    best = max(present, key=merits.__getitem__)
    return best if any(merits[best]) else ","


def _split_at_header(
    rows: list[Record], width: int, has_row_names: bool, options: CSV
) -> tuple[Record, list[Record]]:
    if options.header is False:
        return Record(0, rows[0].first_line - 1, [str(n) for n in range(width)]), rows
    extent = _usual(row.extent() for row in rows if len(row.cells) == width)
    candidates = rows if options.skip_rows is None else []
    first = len(list(takewhile(lambda row: _is_title(row, extent, width), candidates)))
    if has_row_names and first and _is_data(rows[first], rows[first + 1 :]):
        first -= 1  # The header passed for a title, since it is one name short.
    header, body = rows[first], [row for row in rows[first + 1 :] if not row.is_comment(width)]
    if has_row_names and len(header.cells) == width - 1:
        header = header._replace(cells=["", *header.cells])
    return header, body


def _has_row_names(rows: list[Record], last_line: str, separator: str) -> bool:
    """R's write.table starts each row with its name, in quotes, or else with its number."""
    names = [row.cells[0] for row in rows if len(row.cells) == len(rows[-1].cells)]
    are_counted = separator != "," and names == [str(n + 1) for n in range(len(names))]
    are_quoted = last_line[0] == '"' and len(set(names)) == len(names)
    return (are_counted or are_quoted) and any(row.cells[-1] for row in rows[len(rows) // 2 :])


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
    is_a_name = comment[:1] == "%" and above == 1 and separator != " "  # as in "% fat,age"
    line = comment if is_a_name else comment.lstrip("#% \t")
    header = next(records([line], separator, above - 1, False))
    if header.extent() != first.extent() or any(map(looks_like_value, header.cells)):
        raise ValueError(
            f"Line {first.first_line} should be the header, but it has numbers or dates: "
            f"{first.cells[:5]}. Pass fb.CSV(path, header=False) if there is no header, "
            f"header=True if these are the names, or else skip_rows= or separator=."
        )
    return header


def _is_second_header(row: Record, fields: list[Field], missing: set[str]) -> bool:
    """True if the row has only words where the rows below it have numbers or dates."""
    cells = [c for f in fields if f.kind != "label" for c in row.cells[f.place : f.place + 1]]
    are_words = not any(c.lstrip("+-−")[:1].isdigit() or looks_like_value(c) for c in cells)
    return len(cells) >= min(2, len(fields)) and are_words and not missing.issuperset(cells)


def _field(place: int, name: str, cells: list[str], options: CSV) -> Field:
    if formats := date_formats(cells, options.date_format):
        return Field(place, name, "time", formats, zone_in(cells), cells)
    marks = thousands_marks(cells, options.thousands)
    if half_are(looks_like_number, ungrouped(cells, marks)):
        return Field(place, name, "number", sample=cells, thousands=marks)
    return Field(place, name, "duration" if half_are(looks_like_duration, cells) else "label")
