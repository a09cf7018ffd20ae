"""Recognises and reads the dates and clock times of text files."""

from __future__ import annotations

import datetime as dt
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastbasis.sources import from_arrow
from fastbasis.sources.values import as_floats, scalar_seconds

ISO = "%Y-%m-%d"
# Any clock time may follow a day. Formats that fit one text differ in the order of its parts.
_DAY_FORMATS = (
    *(ISO, "%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%b %d, %Y", "%b %d %Y"),
    *("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d %b %Y"),
    *("%d.%m.%y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%y", "%m-%d-%y", "%d-%b-%y", "%d %b %y"),
    *("%y.%m.%d", "%y/%m/%d", "%y-%m-%d"),
)
_DIRECTIVES = {
    "%Y": r"(?P<year>\d{4})",
    "%y": r"(?P<year>\d\d)",
    "%m": r"(?:1[0-2]|0?[1-9])",
    "%b": r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*",
    "%d": r"(?P<day>[12]\d|3[01]|0?[1-9])",
    r"\ ": " +",
}
_THEN_CLOCK = r"(?:[ T,]+(?P<clock>\d\d?:.*))?"
_CLOCK = re.compile(
    r"(?P<minus>-)?(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)"
    r"(:(?P<seconds>[0-5]\d)([.,](?P<fraction>\d+))?)? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>Z|UTC|GMT|(?P<sign>[+-])(?P<zone_hours>\d\d)(:?(?P<zone_minutes>\d\d))?)?",
    re.IGNORECASE,
)
# With a month of one digit, 1.2.10 is more likely a version than a date.
_DATE = re.compile(
    r"(?!\d\d?\.\d\.\d\d?$)(\d{4}-\d\d|\d{1,4}([-/.])\d\d?\2\d{1,4}|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}"
    rf"|[a-z]{{3,9}} +\d\d?,? \d{{4}}){_THEN_CLOCK}",
    re.IGNORECASE,
)
_MAY_HAVE_ZONE = re.compile(r":[^:]*[-+A-Za-z]")
_USUAL_CLOCK_FORMAT = re.compile(r"[ T,]+%[HI]:%M(:%S(\.%f)?)?( ?%p)?$")


def looks_like_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def looks_like_duration(cell: str) -> bool:
    return not math.isnan(_duration(cell))


def date_formats(cells: list[str], given: str | None) -> list[str]:
    """The formats that read the most cells, if that is most of them. Several are a dilemma."""
    has_dates = any(map(looks_like_date, cells[:20] + cells[-5:]))
    dates = list(filter(looks_like_date, cells)) if has_dates else []
    are_dates = 2 * len(dates) > len(cells)
    if given:  # If it fits only some of the dates, it must fail rather than be overruled.
        tried, needed = (dates, 1) if are_dates else (cells[:20], len(cells[:20]) // 2 + 1)
        if sum(_fits(cell, given) for cell in tried) >= needed:
            return [given]
    if not are_dates:
        return []
    years: dict[str, list[str]] = {}
    for form in _DAY_FORMATS:
        years[form] = [found["year"] for found in map(_pattern(form).fullmatch, dates) if found]
        if form == ISO and len(years[ISO]) == len(dates):
            break
    most = max(map(len, years.values()))
    best = [form for form in years if len(years[form]) == most and 2 * most > len(cells)]
    # Any 15/01/24 can be read year first too, but that is a rival only if it spans no more years.
    return [f for f in best if f[:2] != "%y" or len({*years[f]}) <= len({*years[best[0]]})]


def zone_in(cells: list[str]) -> str:
    """The first offset from UTC that is not zero, or else "UTC" or "" for times with no zone."""
    clocks = map(_CLOCK.search, filter(_MAY_HAVE_ZONE.search, cells))
    zoned = [clock for clock in clocks if clock and clock["zone"]]
    return next((clock["zone"] for clock in zoned if _offset(clock)), "UTC" if zoned else "")


def read_dates(cells: Any, form: str, zone: str) -> np.ndarray:
    """Seconds since 1970 for an Arrow array of text, with NaN where a cell does not fit."""
    if (day_form := _day_format(form)) is None:
        return _of_distinct(cells, lambda text: _by_python(text, form))
    clocks = np.zeros(1)
    if pc.any(pc.match_substring(cells, ":")).as_py():
        parts = pc.extract_regex(cells, rf"(?i)^(?P<day>[^:]+?){_THEN_CLOCK}$")
        cells, clock = pc.struct_field(parts, "day"), pc.struct_field(parts, "clock")
        clocks = _clocks(clock, lambda text: _since_midnight(text, zone), not zone)
    elif zone not in ("", "UTC"):
        clocks[0] = np.nan
    days = cells.dictionary_encode()
    midnights = np.append(_midnights(days.dictionary, day_form), np.datetime64("NaT", "s"))
    return as_floats(midnights[days.indices.fill_null(-1).to_numpy()] + clocks.astype("m8[us]"))


def read_durations(cells: Any) -> np.ndarray:
    """Seconds for an Arrow array of clock times, with NaN where a cell does not fit."""
    return as_floats(_clocks(cells, _duration, True).astype("m8[us]"))


def _clocks(cells: Any, convert: Callable[[str], float], may_be_plain: bool) -> np.ndarray:
    """Microseconds. Arrow reads the usual spelling, and `convert` all the others."""
    times = pc.strptime(cells, "%H:%M:%S", "us", error_is_null=True)
    plain = pc.cast(times.cast(pa.time64("us")), pa.int64()).to_numpy(zero_copy_only=False)
    is_plain = pc.and_(times.is_valid(), may_be_plain)
    return np.where(is_plain, plain, _of_distinct(pc.if_else(is_plain, None, cells), convert))


def _of_distinct(cells: Any, convert: Callable[[str], float]) -> np.ndarray:
    """Converts each distinct text once. Nulls give NaN."""
    codes, texts = from_arrow.convert(cells)
    return np.array([*map(convert, texts), np.nan])[codes]


def _day_format(form: str) -> str | None:
    """The day's part of a format, or None if the format needs Python's own strptime."""
    day_form = _USUAL_CLOCK_FORMAT.sub("", form)
    is_numeric = re.fullmatch(r"(%[dmYy][-/. ]?){3}", day_form) and "%d" in day_form
    return day_form if is_numeric or day_form in _DAY_FORMATS else None


@cache
def _pattern(day_form: str) -> re.Pattern[str]:
    day = re.sub(r"%.|\\ ", lambda found: _DIRECTIVES[found[0]], re.escape(day_form))
    return re.compile(f"(?i)^{day}{_THEN_CLOCK}$")


def _fits(cell: str, form: str) -> bool:
    if day_form := _day_format(form):
        return _pattern(day_form).fullmatch(cell) is not None
    return not math.isnan(_by_python(cell, form))


def _by_python(text: str, form: str) -> float:
    with suppress(ValueError):
        return scalar_seconds(dt.datetime.strptime(text, form))
    return math.nan


def _midnights(days: Any, day_form: str) -> np.ndarray:
    """Arrow takes 24 for the year 0024, and older versions take 30 February for 1 March."""
    parts = pc.extract_regex(days, _pattern(day_form).pattern)
    parsed = pc.strptime(days, day_form, "s", error_is_null=True)
    written = pc.struct_field(parts, "day").cast(pa.int64()) if "%d" in day_form else 1
    is_right = pc.and_(parts.is_valid(), pc.equal(pc.day(parsed), written))
    return pc.if_else(is_right, parsed, None).to_numpy(zero_copy_only=False)


def _since_midnight(text: str, zone: str) -> float:
    """Microseconds since the day began in UTC. Local times must all have an offset, or none."""
    clock = _CLOCK.fullmatch(text or "0:00")
    if clock is None or int(clock["hours"]) > 24:
        return math.nan
    is_mixed = _offset(clock) if not zone else zone != "UTC" and not clock["zone"]
    return math.nan if is_mixed else _microseconds(clock) - 1e6 * _offset(clock)


def _duration(text: str) -> float:
    """The microseconds that a clock time or a count of hours spells, or NaN."""
    clock = _CLOCK.fullmatch(text)
    # 45:10 may be minutes and seconds.
    if clock is None or clock["zone"] or (int(clock["hours"]) > 24 and not clock["seconds"]):
        return math.nan
    return -_microseconds(clock) if clock["minus"] else _microseconds(clock)


def _microseconds(clock: re.Match[str]) -> float:
    hours = int(clock["hours"])
    if clock["half"]:
        hours = hours % 12 + 12 * (clock["half"].lower() == "pm")
    seconds = 3600 * hours + 60 * int(clock["minutes"]) + int(clock["seconds"] or 0)
    return 1e6 * seconds + float(f"0.{clock['fraction'] or 0}e6")


def _offset(clock: re.Match[str]) -> int:
    """The seconds by which a clock's zone is ahead of UTC."""
    if not clock["sign"]:
        return 0
    seconds = 3600 * int(clock["zone_hours"]) + 60 * int(clock["zone_minutes"] or 0)
    return seconds if clock["sign"] == "+" else -seconds
