"""A file format for nested JSON values and numeric arrays. Reading it runs no code.

The file is an uncompressed zip archive, whose members each carry a CRC-32:

    document.json   {"format": "fastbasis", "version": 2, "document": ...}
    0.bin, 1.bin    the elements of each array, little-endian, in C order

In the document, {"$array": [member, dtype, shape]} stands for an array and {"$float": "nan"}
for a float that JSON cannot hold. A key of the document's own that starts with $ gets another.
"""

from __future__ import annotations

import json
import math
import os
import re
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from fastbasis.storage.migration import upgraded

FORMAT = "fastbasis"
VERSION = 2

_INDEX = "document.json"
_DTYPES = re.compile(r"\|[biu]1|<[iuf][248]")
# What zipfile, json and NumPy raise on bytes that are not what they should be.
_DAMAGE = (zipfile.BadZipFile, EOFError, OSError, RuntimeError, OverflowError)
_NONSENSE = (ValueError, TypeError, LookupError, AttributeError)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path, with the same suffixes, that replaces `path` if the block succeeds."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise IsADirectoryError(f"{str(target)!r} is a directory. Give the name of a file.")
    if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
        yield target
        return
    target = target.resolve()
    temporary = target.with_name(f".{os.urandom(4).hex()}.{target.name}")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with suppress(FileNotFoundError):
            temporary.chmod(stat.S_IMODE(target.stat().st_mode))
        yield temporary
        with open(temporary, "rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write(path: str | os.PathLike[str], document: Any) -> None:
    """Save nested dicts and lists of JSON values and numeric arrays, all or nothing."""
    arrays: list[np.ndarray] = []
    index = {"format": FORMAT, "version": VERSION, "document": _encode(document, arrays)}
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal documents give equal files.
        archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(index, allow_nan=False))
        for number, array in enumerate(arrays):
            archive.writestr(zipfile.ZipInfo(f"{number}.bin"), array.ravel().view(np.uint8).data)


def read(path: str | os.PathLike[str]) -> Any:
    """The document that `write` saved, in today's format. Tuples come back as lists."""
    with open(Path(path).expanduser(), "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            members = _checked_members(archive, os.fstat(file.fileno()).st_size)
            index = json.loads(archive.read(members.pop(_INDEX)))
            if index["format"] != FORMAT or index["version"] < 1:
                raise ValueError("unknown format")
            if index["version"] in range(1, VERSION + 1):
                return upgraded(_decode(index["document"], archive, members), index["version"])
        except _DAMAGE + _NONSENSE as error:
            raise ValueError(
                f"{os.fspath(path)!r} is damaged, truncated or not a fastbasis file. "
                f"Restore it from a copy, or save it again."
            ) from error
    raise ValueError(
        f"{os.fspath(path)!r} has the newer format {index['version']}, and this fastbasis reads "
        f"format {VERSION}. Upgrade fastbasis."
    )


def _checked_members(archive: zipfile.ZipFile, file_size: int) -> dict[str, zipfile.ZipInfo]:
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("a member is compressed")
    if sum(max(member.file_size, member.compress_size) for member in members) > file_size:
        raise ValueError("the members are larger than the file")
    return {member.filename: member for member in members}


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        dtype = value.dtype.newbyteorder("<")
        if not _DTYPES.fullmatch(dtype.str):
            raise TypeError(f"Only arrays of real numbers can be saved, not of {value.dtype}.")
        arrays.append(value.astype(dtype, copy=False))
        return {"$array": [f"{len(arrays) - 1}.bin", dtype.str, value.shape]}
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    if isinstance(value, list | tuple):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError(f"Only text keys can be saved, not {list(value)!r}.")
        return {re.sub(r"^\$", "$$", key): _encode(item, arrays) for key, item in value.items()}
    return value


def _decode(value: Any, archive: zipfile.ZipFile, unread: dict[str, zipfile.ZipInfo]) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive, unread) for item in value]
    if not isinstance(value, dict):
        return value
    if "$float" in value:
        return float(value["$float"])
    if "$array" in value:
        member, dtype, shape = value["$array"]
        if not _DTYPES.fullmatch(dtype):
            raise ValueError("an array is not numeric")
        # Each member is read once, so memory stays in proportion to the file.
        elements = np.frombuffer(archive.read(unread.pop(member)), dtype)
        return elements.astype(elements.dtype.newbyteorder("=")).reshape(shape)
    return {key.removeprefix("$"): _decode(item, archive, unread) for key, item in value.items()}
