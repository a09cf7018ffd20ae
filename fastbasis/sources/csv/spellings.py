"""How numbers, dates and missing values are spelled in text files."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from fastbasis.sources.values import scalar_seconds

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "NULL", "null", "None", r"\N")
TRUTH = {"true": "1", "false": "0"}

ISO = "ISO 8601"
# No two of these read one text differently, but for the order of day and month.
_DAY_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%d.%m.%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
)
_CLOCK_FORMATS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_DAY_AND_CLOCK = re.compile(r"(.*?)(?:[ T,]+(\d\d?:\d\d.*?)(?: UTC)?)?", re.DOTALL)
_NUMBER = re.compile(r"[+−-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|[+-]?inf(inity)?|true|false", re.I)
_DATE = re.compile(
    r"(\d{4}-\d\d|\d{1,4}([-/.])\d\d?\2\d{1,4}|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}"
    r"|[a-z]{3,9} \d\d?,? \d{4})([ T,]+\d\d?:\d\d.*)?",
    re.I,
)
_COMMA_DECIMAL = re.compile(r"[+-]?(\d*|\d{1,3}(\.\d{3})+),\d+(e[+-]?\d+)?", re.I)
_POINT_DECIMAL = re.compile(r"[+-]?(\d*|\d{1,3}(,\d{3})+)\.\d+(e[+-]?\d+)?", re.I)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def looks_like_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def looks_like_value(cell: str) -> bool:
    return looks_like_number(cell) or _DATE.fullmatch(cell) is not None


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


def date_formats(cells: list[str], given: str | None) -> list[str]:
    """The formats that read the most cells, if that is most of them. Several are a dilemma."""
    for form in (given, given + "*") if given else ():
        if 2 * _count(cells[:20], form) > len(cells[:20]):
            return [form]
    dates = list(filter(_DATE.fullmatch, cells))
    if 2 * len(dates) <= len(cells):
        return []
    if 2 * _count(dates, ISO) > len(cells):
        return [ISO]
    if given and "%d" in given and _count(dates, given + "*"):
        return [given + "*"]  # it is wrong for most, and must fail rather than be overruled
    counts = {form: _count(dates, form + "*") for form in _DAY_FORMATS}
    best = [
        form + "*" for form, n in counts.items() if 2 * n > len(cells) and n == max(counts.values())
    ]
    return best if all("%m" in form for form in best) else best[:1]  # May fits %b and %B


def parse_date(cell: str, form: str) -> float:
    """Seconds since 1970. A form that ends in * is that of the day, and any clock may follow."""
    if form == ISO:
        if not _DATE.fullmatch(cell):
            raise ValueError(cell)
        return scalar_seconds(dt.datetime.fromisoformat(cell.removesuffix(" UTC")))
    if not form.endswith("*"):
        return scalar_seconds(dt.datetime.strptime(cell, form))
    parts = _DAY_AND_CLOCK.fullmatch(cell)
    assert parts is not None
    return scalar_seconds(
        dt.datetime.combine(_day(parts[1], form[:-1]), _clock(parts[2] or "0:00"))
    )


def _count(cells: list[str], form: str) -> int:
    count = 0
    for cell in cells:
        with suppress(ValueError):
            parse_date(cell, form)
            count += 1
    return count


@lru_cache(1024)
def _day(text: str, form: str) -> dt.date:
    return dt.datetime.strptime(text, form).date()


@lru_cache(2048)
def _clock(text: str) -> dt.time:
    with suppress(ValueError):
        return dt.time.fromisoformat(text)
    for form in _CLOCK_FORMATS:
        with suppress(ValueError):
            return dt.datetime.strptime(text, form).time()
    raise ValueError(text)
