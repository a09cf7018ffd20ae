"""One delimited text file, read a block of lines at a time.

Arrow parses a block if all its rows are regular. Any other block goes through the csv module,
which is slower, but passes over empty rows and knows the line of each fault.
"""

from __future__ import annotations

import codecs
import io
import lzma
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from fastbasis.sources.chunk import Request
from fastbasis.sources.csv.options import CSV
from fastbasis.sources.csv.parsing import BlockParser, IrregularError, count_lines
from fastbasis.sources.csv.records import Record, records, without_footer
from fastbasis.sources.csv.sniffing import find_layout
from fastbasis.sources.csv.spellings import looks_like_number
from fastbasis.sources.paths import COMPRESSORS
from fastbasis.sources.table import Batch, Table, named_schema
from fastbasis.sources.values import BadValueError

BLOCK_BYTES = 8 << 20
_CELLS_AS_OBJECTS = 1 << 18
_DAY_COUNT = re.compile(r"\d{4,8}([.,]\d*)?")
_TOTAL = re.compile(
    r"(grand |sub-?)?(total[est]?|totaal|gesamt\w*|summe)\b.*|(sum|mean|average|all):?", re.I
)


class CsvFile(Table):
    def __init__(self, path: Path, options: CSV) -> None:
        self._path, self._options = path, options
        self._is_utf8 = codecs.lookup(options.encoding).name == "utf-8"
        separators = "\t;|," if ".csv" in path.name.lower() else "\t;|, "
        with self._opened() as file:
            self._layout = find_layout(file, options, separators)
            # Such bytes can go to Arrow as they are, without being decoded.
            self._is_raw = self._is_utf8 and file.newlines in ("\n", "\r\n")
        fields = self._layout.fields
        given = options.names if fields else None
        if given and len(given) != len(fields):
            raise ValueError(
                f"{str(path)!r} has {len(fields)} columns, but {len(given)} names were given. "
                f"Name them all."
            )
        kinds, zones = [f.kind for f in fields], [f.zone for f in fields]
        schema = named_schema(given or [f.name for f in fields], kinds, zones, repr(str(path)))
        names = None if options.header is False and not given else schema.names
        day_counts = tuple(
            f.kind == "number" and bool(f.sample) and all(map(_DAY_COUNT.fullmatch, f.sample[:20]))
            for f in fields
        )
        self.schema = replace(schema, names=names, any_case=True, day_counts=day_counts)
        self.n_rows = 0 if self._layout.empty else None
        self.flat = names is None and len(fields) == 1

    def read(self, request: Request) -> Iterator[Batch]:
        with self._opened() as text:
            parser = BlockParser(self._layout, self._options, request)
            file = text.buffer if self._is_raw else text
            done = sum(1 for _ in islice(file, self._layout.lines_above))
            blocks = self._blocks(file)
            for block in blocks:
                block = block if done else block.removeprefix(codecs.BOM_UTF8)
                batch, n_lines = None, count_lines(block)
                with suppress(pa.ArrowInvalid, BadValueError, IrregularError):
                    batch = parser.parse_block(block, n_lines)
                if batch is None:
                    done = yield from self._row_by_row(parser, block, blocks, done)
                else:
                    done += n_lines
                    yield batch

    def _blocks(self, file: Any) -> Iterator[bytes]:
        """Blocks of whole lines. The last is long enough to hold the whole footer."""
        block = _next_block(file)
        while len(following := _next_block(file)) > BLOCK_BYTES // 8:
            yield block
            block = following
        block += following
        if self._options.skip_footer is None:
            _refuse_totals(block, self._layout.separator)
        if block := without_footer(block, self._options.skip_footer or 0):
            yield block

    def _row_by_row(
        self, parser: BlockParser, block: bytes, later: Iterator[bytes], done: int
    ) -> Generator[Batch, None, int]:
        """Reads later blocks too if this one ends within quotes. Returns the lines now done."""
        layout, end = self._layout, done

        def lines() -> Iterator[str]:
            nonlocal end
            for each in chain([block], later):
                own = io.StringIO(each.decode(), newline=None).readlines()
                end += len(own)
                yield from own

        rows: list[Record] = []
        for row in records(lines(), layout.separator, done, strict=True):
            if not row.is_filler(layout.width):
                rows.append(row)
            last = row.last_line >= end
            if rows and (last or len(rows) * layout.width > _CELLS_AS_OBJECTS):
                yield parser.parse_rows(rows)
                rows = []
            if last:
                break
        return row.last_line

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        title, encoding = repr(str(self._path)), self._options.encoding
        opener = COMPRESSORS.get(self._path.suffix.lower(), io).open
        try:
            with opener(self._path, "rt", encoding="utf-8-sig" if self._is_utf8 else encoding) as f:
                yield f
        except UnicodeError:
            raise ValueError(
                f"{title} is not {encoding} text. Name its encoding, as in "
                f'fb.CSV(path, encoding="cp1252") or "utf-16".'
            ) from None
        except (OSError, zlib.error, lzma.LZMAError, EOFError) as error:
            if getattr(error, "errno", None):  # The system refused, and not a decompressor.
                raise
            raise ValueError(f"{title} is damaged ({error}). Compress it again.") from None
        except ValueError as error:
            raise ValueError(f"Cannot read {title}. {error}") from None


def _refuse_totals(block: bytes, separator: str) -> None:
    """Refuses a last row of numbers that starts with a word like Total, as no other row does."""
    for line in reversed(block[-(1 << 14) :].decode(errors="ignore").splitlines()[-10:]):
        cells = list(filter(None, next(records([line], separator, 0, False)).cells))
        if cells and _TOTAL.fullmatch(cells[0]) and any(cell[-1].isdigit() for cell in cells):
            start = line[: line.find(cells[0]) + len(cells[0]) + 1]
            if (b"\n" + block).count(b"\n" + start.encode()) == 1:
                raise ValueError(
                    f"Its last row, {line[:60]!r}, looks like a summary of the others. Pass "
                    f"fb.CSV(path, skip_footer=1) to leave out the last line, or skip_footer=0 "
                    f"if it is data."
                )
        if any(map(looks_like_number, cells)):
            return


def _next_block(file: Any) -> bytes:
    """Whole lines. In a plain file their end is found first, which saves copying them twice."""
    if not isinstance(file, io.BufferedReader):
        return _as_bytes(file.read(BLOCK_BYTES) + file.readline())
    start = file.tell()
    file.seek(start + BLOCK_BYTES)
    length = BLOCK_BYTES + len(file.readline())
    left = file.seek(0, io.SEEK_END) - start
    file.seek(start)
    return file.read(length if left > length + BLOCK_BYTES // 8 else left)


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text
