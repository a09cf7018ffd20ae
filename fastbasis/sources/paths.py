"""Finds the files that a path, a glob, a directory or a list of them stands for."""

from __future__ import annotations

import bz2
import glob
import gzip
import lzma
import os
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from fastbasis.sources.csv.options import CSV, PathLike

Format = Literal["npy", "parquet", "csv"]

COMPRESSORS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}

_SUFFIXES: dict[Format, str] = {
    "npy": r"\.npy$",
    "parquet": r"\.(parquet|parq|pq)(\.(gzip|snappy|zstd?))?$",
    "csv": r"\.(csv|tsv|tab|txt|dat|data|xyz)(\.(gz|bz2|xz))?$",
}
_FIRST_BYTES: dict[bytes, Format] = {b"\x93NUM": "npy", b"PAR1": "parquet"}
_NOT_DATA = re.compile(
    r"^(readme|licen[cs]e)(\.\w+)?$"
    r"|\.(md|rst|json|ya?ml|toml|ini|xml|html|pdf|png|jpe?g|svg|log|crc|md5|py|ipynb|r|sh|fb)$",
    re.IGNORECASE,
)
# Such a table keeps replaced rows in its files, and only its log tells which are current.
_LOGGED_TABLES = {
    "_delta_log": ("a Delta", "deltalake.DeltaTable(path).to_pyarrow_dataset()"),
    "metadata/*metadata.json*": ("an Iceberg", "PyIceberg's table.scan().to_arrow_batch_reader()"),
    ".hoodie": ("a Hudi", "the Arrow batches that Hudi's own reader gives"),
}


class File(NamedTuple):
    path: Path
    options: CSV | None
    keys: dict[str, str]  # from the `key=value` folders that it lies in


def format_of(path: PathLike) -> Format | None:
    """The format that a file's name shows."""
    name = os.fspath(path).lower()
    return next((form for form, suffix in _SUFFIXES.items() if re.search(suffix, name)), None)


def stored_format(path: PathLike) -> Format | None:
    """The format that a file's name shows or, failing that, its first bytes."""
    if form := format_of(path):
        return form
    with open(path, "rb") as file:
        return _FIRST_BYTES.get(file.read(4))


def names_files(value: Any) -> bool:
    """True if the value stands for files. A list of other text is a column of labels."""
    if isinstance(value, list | tuple):
        return bool(value) and all(
            isinstance(item, os.PathLike | CSV)
            or (isinstance(item, str) and (format_of(item) or _is_pattern_or_path(item)))
            for item in value
        )
    return isinstance(value, str | os.PathLike | CSV)


def _is_pattern_or_path(text: str) -> bool:
    return "/" in text.replace(os.sep, "/") and (text.endswith("*") or os.path.exists(text))


class NoFilesError(FileNotFoundError, ValueError):
    """A path leads nowhere, which is both a missing file and bad input."""


def expand(value: Any) -> list[File]:
    """Lists the files in reading order. Only folders below the paths that were given are keys."""
    given = _flattened(value, None)
    found = [(file, options) for text, options in given for file in _files_at(text, options)]
    root = os.path.commonpath([_fixed_folder(text) for text, _ in given])
    return [File(Path(file), options, _keys(file, root)) for file, options in found]


def _flattened(value: Any, options: CSV | None) -> list[tuple[str, CSV | None]]:
    if isinstance(value, CSV):
        return _flattened(value.paths, value)
    if isinstance(value, list | tuple) and value:
        return [path for item in value for path in _flattened(item, options)]
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"Expected a path, a glob or a list of them, but got {value!r}.")
    return [(os.path.expanduser(value), options)]


def _fixed_folder(text: str) -> Path:
    """The deepest folder that a path or a glob spells out."""
    return next(filter(Path.is_dir, [path := Path(os.path.abspath(text)), *path.parents]))


def _keys(file: str, root: str) -> dict[str, str]:
    folders = Path(os.path.relpath(file, root)).parts[:-1]
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:])
    return {unquote(key): unquote(value) for key, value in pairs}


def _files_at(text: str, options: CSV | None) -> list[str]:
    if os.path.isfile(text):
        return [text]
    if "://" in text:
        raise ValueError(f"{text!r} is a URL, and only local files can be read. Download it.")
    if os.path.isdir(text):
        matches = [text]
    elif os.path.exists(text):
        raise ValueError(f"{text!r} is a pipe or a device. Save its contents to a file first.")
    else:
        matches = [path for path in glob.glob(text, recursive=True) if _is_wanted(path, text)]
    named = set(filter(os.path.isfile, matches))
    in_folders = {file for path in matches if path not in named for file in _files_in(path)}
    formats = {file: stored_format(file) for file in sorted(named | in_folders, key=_natural_order)}
    if not formats:
        raise NoFilesError(
            f"No data file matches {text!r}. Check the path and the working directory."
        )
    _refuse_logged_tables([file for file in formats if formats[file] == "parquet"])
    examples = {form: file for file, form in formats.items() if file in in_folders}
    if options is None and len(examples) > 1:
        raise ValueError(
            f"{text!r} holds files of several formats, such as "
            f"{' and '.join(map(repr, examples.values()))}. Choose with a glob, such as "
            f"{os.path.join(text, '*.parquet')!r}."
        )
    return list(formats)


def _files_in(folder: str) -> list[str]:
    """The files that may hold rows. Empty ones are markers, which Spark and others leave."""
    files = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not _is_set_aside(name)]
        wanted = [n for n in names if not (_is_set_aside(n) or _NOT_DATA.search(n))]
        files += [os.path.join(parent, name) for name in wanted]
    return [file for file in files if format_of(file) or os.path.getsize(file)]


def _is_set_aside(name: str) -> bool:
    """Spark keeps logs and unfinished parts under `_` names, but `_day=3` is a partition."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _is_wanted(match: str, pattern: str) -> bool:
    """False if a wildcard led to a marker such as `_SUCCESS`, or to a folder like `_temporary`."""
    *folders, name = Path(match).parts
    names = folders if os.path.isfile(match) and format_of(name) else [*folders, name]
    return not any(_is_set_aside(name) and name not in Path(pattern).parts for name in names)


def _refuse_logged_tables(files: list[str]) -> None:
    for folder in {folder for file in files for folder in Path(os.path.abspath(file)).parents}:
        for log, (kind, reader) in _LOGGED_TABLES.items():
            if glob.glob(log, root_dir=folder):
                raise ValueError(
                    f"{str(folder)!r} is {kind} table, whose files also hold rows that were "
                    f"deleted or replaced. Pass {reader} in place of the path."
                )


def _natural_order(text: str) -> tuple[list[int | str], str]:
    """Puts part2 before part10."""
    parts = re.split(r"(\d+)", text)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], text
