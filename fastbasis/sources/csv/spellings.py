"""How numbers and missing values are spelled in text files."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice

from fastbasis.sources.csv.dates import looks_like_date
from fastbasis.sources.csv.options import CSV

SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
_MISSING = ("", "NA", "N/A", "<NA>", "NaN", "NaT", "NULL", "None", r"\N")
TRUTH = {"true": "1", "false": "0"}

_NUMBER = re.compile(r"[+−-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|[+-]?inf(inity)?|true|false", re.I)
_COMMA_DECIMAL = re.compile(r"[+-]?(\d*|\d{1,3}(\.\d{3})+),\d+(e[+-]?\d+)?", re.I)
_POINT_DECIMAL = re.compile(r"[+-]?(\d*|\d{1,3}(,\d{3})+)\.\d+(e[+-]?\d+)?", re.I)
_GROUPED = re.compile(
    r"[+−-]?\d{1,3}(?:(?P<before_decimals>[,. ])\d{3}(\1\d{3})*(?!\1)[.,]\d+"
    r"|((?P<typeset>['’\xa0\u202f\u2009])\d{3})+([.,]\d+)?)"
)
_ALIKE = (" \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}", "'’")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def missing_texts(options: CSV, among_words: bool = False) -> set[str]:
    """The cells that are missing. Among words, NA may be Namibia, and is a label like any other."""
    in_any_case = [*_MISSING, *map(str.lower, _MISSING), *map(str.upper, _MISSING)]
    return {*([""] if among_words else in_any_case), *SPREADSHEET_ERRORS, *options.missing_values}


def spelled_numbers(texts: Iterable[str]) -> set[float]:
    """The values of those texts that are numbers, with a decimal point or comma."""
    numbers = set()
    for text in texts:
        with suppress(ValueError):
            numbers.add(float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-")))
    return numbers


def thousands_marks(cells: list[str], given: str | None) -> str:
    """The characters that group digits, as given or as a cell like 1,234.5 shows beyond doubt."""
    if given is None and any(map("".join(cells).__contains__, "".join(_ALIKE) + ",")):
        shown = filter(None, map(_GROUPED.fullmatch, cells))
        given = next((found["before_decimals"] or found["typeset"] for found in shown), "")
    return next((marks for marks in _ALIKE if given and given in marks), given or "")


def ungrouped(cells: list[str], marks: str) -> list[str]:
    for mark in marks:
        cells = [cell.replace(mark, "") for cell in cells]
    return cells


def looks_like_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def looks_like_value(cell: str) -> bool:
    return looks_like_number(cell) or looks_like_date(cell)


def half_are(test: Callable[[str], object], cells: list[str]) -> bool:
    """Whether at least half of the cells pass. It stops once they have."""
    needed = -(-len(cells) // 2)
    return len(list(islice(filter(test, cells), needed))) == needed


def decimal_mark(cells: list[str], separator: str) -> str:
    """A comma if more cells can only be read so than with a point. 1,234 alone tells nothing."""
    if separator != ";" and "," not in "".join(cells):
        return "."
    telling = [cell for cell in cells if not _MAYBE_THOUSANDS.fullmatch(cell)]
    commas = sum(_COMMA_DECIMAL.fullmatch(cell) is not None for cell in telling)
    if not commas and separator != ";":
        return "."
    points = sum(_POINT_DECIMAL.fullmatch(cell) is not None for cell in telling)
    if not commas and not points and (doubtful := next((c for c in cells if "." in c), None)):
        raise ValueError(
            f"Between semicolons, the point in {doubtful!r} may mark decimals or thousands. "
            f'Pass fb.CSV(path, decimal=".") or thousands=".".'
        )
    return "," if commas > points else "."
