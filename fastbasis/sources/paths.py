"""Which files a path, glob, directory or list of them stands for."""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path
from typing import Any, Literal

from fastbasis.sources.csv.options import CSV, PathLike

Format = Literal["npy", "parquet", "csv"]

_SUFFIX = re.compile(r"\.(?:(npy)|(parquet|parq|pq)|((?:csv|tsv|txt)(?:\.gz)?))$", re.IGNORECASE)
_FORMATS: tuple[Format, ...] = ("npy", "parquet", "csv")


def format_of(path: PathLike) -> Format | None:
    match = _SUFFIX.search(os.fspath(path))
    return _FORMATS[match.lastindex - 1] if match and match.lastindex else None


def names_files(value: Any) -> bool:
    """Whether X stands for files. A list of other text is a column of labels."""
    if isinstance(value, list | tuple):
        return bool(value) and all(
            isinstance(item, os.PathLike | CSV)
            or (isinstance(item, str) and (format_of(item) or _is_pattern_or_folder(item)))
            for item in value
        )
    return isinstance(value, str | os.PathLike | CSV)


def _is_pattern_or_folder(text: str) -> bool:
    return "/" in text.replace(os.sep, "/") and (text.endswith("*") or os.path.isdir(text))


def expand(value: Any, options: CSV | None = None) -> list[tuple[Path, CSV | None]]:
    """Each file, with its CSV options if any were given."""
    if isinstance(value, CSV):
        return expand(value.paths, value)
    if isinstance(value, list | tuple) and value:
        return [file for item in value for file in expand(item, options)]
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"Expected a path, a glob or a list of them, but got {value!r}.")
    text = os.path.expanduser(value)
    if os.path.isfile(text):
        return [(Path(text), options)]
    if "://" in text:
        raise ValueError(f"{text!r} is a URL, and only local files can be read. Download it.")
    if os.path.isdir(text):
        found = _data_files_in(text)
        if options is None and len({format_of(f) for f in found}) > 1:
            raise ValueError(
                f"{text!r} holds files of several formats. Choose with a glob, such as "
                f"{os.path.join(text, '*.parquet')!r}."
            )
    elif os.path.exists(text):
        raise ValueError(f"{text!r} is a pipe or a device. Save its contents to a file first.")
    else:
        found = _glob(text)
    if not found:
        raise NoFilesError(
            f"No data file matches {text!r}. Check the path and the working directory."
        )
    return [(Path(file), options) for file in sorted(found, key=_natural_order)]


class NoFilesError(FileNotFoundError, ValueError):
    """A path that leads nowhere, which is both a missing file and bad input."""


def _glob(pattern: str) -> list[str]:
    return [file for file in glob.glob(pattern, recursive=True) if os.path.isfile(file)]


def _data_files_in(folder: str) -> list[str]:
    """Spark and Delta keep unfinished parts and logs under names that start with `_`."""
    return [
        file
        for file in _glob(os.path.join(glob.escape(folder), "**", "*"))
        if format_of(file)
        and not any(map(_is_set_aside, Path(os.path.relpath(file, folder)).parts))
    ]


def _is_set_aside(name: str) -> bool:
    return name.startswith("_") and "=" not in name  # `_day=3` is a partition.


def _natural_order(text: str) -> tuple[list[int | str], str]:
    """Puts part2 before part10."""
    parts = re.split(r"(\d+)", text)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], text
