"""Finding the columns of one schema in another."""

from __future__ import annotations

from collections.abc import Sequence

from fastbasis.sources.chunk import Request, Schema
from fastbasis.sources.values import CONTENTS

_SAME_AS_NO_ZONE = ("", "UTC", "ETC/UTC", "GMT", "TZUTC()", "+00:00")


def find_columns(schema: Schema, names: Sequence[str], title: str = "the data") -> tuple[int, ...]:
    """The positions of columns by name, or an error that lists those there are."""
    if schema.names is None:
        raise ValueError(
            f"Column {names[0]!r} was asked for by name, but the columns of {title} have no "
            f"names. Pass a table, or give arrays and positions instead of names."
        )
    positions = {name: position for position, name in enumerate(schema.names)}
    for name in names:
        if name in positions:
            continue
        alike = [n for n in schema.names if n.casefold() == name.casefold() and n not in names]
        if schema.with_index and name in (schema.with_index.names or ()):
            raise ValueError(
                f"In {title}, {name!r} is an index, which is an input only if every "
                f"part of the basis names its columns. Give each part an .on(...) with names."
            )
        if not (schema.any_case and len(alike) == 1):
            raise ValueError(_not_found(name, schema.names, title))
        positions[name] = positions[alike[0]]
    return tuple(positions[name] for name in names)


def _not_found(name: str, names: tuple[str, ...], title: str) -> str:
    from difflib import get_close_matches

    spelled = {n.casefold(): n for n in names}
    close = get_close_matches(name.casefold(), spelled, n=1)
    listed = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    hint = f" Did you mean {spelled[close[0]]!r}?" if close else ""
    return f"There is no column {name!r} in {title}, which has {listed or 'none'}.{hint}"


def match_columns(
    wanted: Schema, given: Schema, request: Request, title: str = "the data"
) -> Request:
    """Translates a request from positions in `wanted` to positions in `given`.

    Columns go by name if both sides have names, and otherwise by position.
    """
    if wanted is given or (wanted == given and wanted.with_index == given.with_index):
        return request
    positions = request.numbers + request.labels
    if wanted.names is not None and given.names is not None:
        wanted, given = wanted.with_index or wanted, given.with_index or given
        found = find_columns(given, [wanted.name(p) for p in positions], title)
    elif len(wanted) == len(given):
        found = positions
    elif wanted.names is not None and len(given) == len(set(positions)) == 1:
        found = (0,) * len(positions)  # The one column in use, without the rest of its table.
    else:
        raise ValueError(_wrong_count(wanted, given, title))
    for before, now in zip(positions, found, strict=True):
        expected, kind = wanted.kinds[before], given.kinds[now]
        # Plain numbers pass for seconds, and text is refused only when it is read as numbers.
        # A CSV file gives a label such as 18:00 as text.
        is_text = kind == "duration" and expected == "label" and given.any_case
        is_day_count = expected == "time" and any(given.day_counts[now : now + 1])
        if is_day_count or (kind != expected and kind in ("time", "duration") and not is_text):
            raise ValueError(
                f"In {title}, {given.describe(now)} holds {CONTENTS[kind]}, but it held "
                f"{CONTENTS[expected]} before. Convert it to the same type."
            )
        zone = wanted.zone(before)
        if kind == "time" and not given.zone(now) and zone.upper() not in _SAME_AS_NO_ZONE:
            raise ValueError(
                f"In {title}, {given.describe(now)} holds times with no time zone, but its zone "
                f"was {zone} before. Give them their zone, as with pandas' "
                f".dt.tz_localize({zone!r}), or write them with an offset from UTC."
            )
    return Request(found[: len(request.numbers)], found[len(request.numbers) :])


def _wrong_count(wanted: Schema, given: Schema, title: str) -> str:
    listed = f" ({', '.join(wanted.names)})" if wanted.names and len(wanted) <= 20 else ""
    remedy = "Pass the same columns in the same order."
    if wanted.names:
        remedy += " A table or a dict needs only those in use."
    if len(given) == 1:
        remedy += (
            " A 1-D array or a series is many values of one input: write a single row as "
            "[[a, b, ...]] or frame.iloc[[i]]."
        )
    return (
        f"The number of columns in {title} is {len(given)}, but {len(wanted)}{listed} "
        f"{'was' if len(wanted) == 1 else 'were'} expected. {remedy}"
    )
