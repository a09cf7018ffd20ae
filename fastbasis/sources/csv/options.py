"""The options of delimited text files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class CSV:
    """Delimited text files, with the options that cannot be told from their first lines.

    paths: a path, glob or directory, or a list of them, with any suffix.
    separator: one character; " " stands for any run of spaces and tabs.
    decimal: "." or ",".
    thousands: the character that groups digits.
    skip_rows: the number of lines above the header.
    skip_footer: the number of lines below the data, such as totals and notes.
    units: True if the row under the header holds units.
    header: True if the first row holds names although it looks like data; False if none does.
    names: a name for each column of a file that has no header.
    date_format: as for `datetime.strptime`. It applies to the columns whose values fit it.
    missing_values: more missing values, such as [-999, "?"]. A number matches by value.
    encoding: the name of a Python codec.
    """

    paths: PathLike | Sequence[PathLike]
    _: KW_ONLY
    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    units: bool = False
    header: bool | None = None
    names: Sequence[str] | None = None
    date_format: str | None = None
    missing_values: Sequence[Any] = ()
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        for name in ("separator", "thousands"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, str) and len(value) == 1):
                raise ValueError(f"{name} must be one character, not {value!r}.")
        if self.separator and (self.separator in '"\r\n' or not self.separator.isascii()):
            raise ValueError("separator must be ASCII, and neither a quote nor a line break.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {self.decimal!r}.')
        if self.thousands is not None and self.thousands == self.decimal:
            raise ValueError("thousands and decimal must differ.")
        for name in ("skip_rows", "skip_footer"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and value >= 0):
                raise ValueError(f"{name} must be a count of lines, not {value!r}.")
        if self.names is not None:
            if self.header or isinstance(self.names, str):
                raise ValueError("names must be a list of names, for a file that has no header.")
            object.__setattr__(self, "names", tuple(map(str, self.names)))
            object.__setattr__(self, "header", False)
        values = self.missing_values
        if isinstance(values, str) or not isinstance(values, Iterable):
            values = [values]
        object.__setattr__(self, "missing_values", tuple(map(str, values)))
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"{self.encoding!r} is not an encoding that Python knows.") from None
