"""Cuts the lines of a delimited text file into cells."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Record(NamedTuple):
    first_line: int  # counted from 1
    last_line: int
    cells: list[str]

    def extent(self) -> int:
        """The number of cells, without the empty ones at the end."""
        count = len(self.cells)
        while count and not self.cells[count - 1]:
            count -= 1
        return count

    def is_comment(self, width: int) -> bool:
        return len(self.cells) != width and self.cells[0].partition(" ")[0] in ("#", "%")

    def is_empty(self) -> bool:
        return not any(self.cells)

    def is_filler(self, width: int) -> bool:
        """An empty row or a comment. In a single column, though, "" is a missing value."""
        return (width > 1 or not self.cells) if self.is_empty() else self.is_comment(width)


def records(lines: Iterable[str], separator: str, above: int, strict: bool) -> Iterator[Record]:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    else:  # so that a line of spaces has no cells
        lines = (line if line.strip(" \n") else "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    done = above
    try:
        for cells in reader:
            yield Record(done + 1, above + reader.line_num, list(map(str.strip, cells)))
            done = above + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"The row at line {done + 1} has a quote that is not closed properly, or an enormous "
            f"cell ({error}). Correct that line."
        ) from None


def without_footer(block: bytes, n_lines: int) -> bytes:
    """Removes lines from the end. Those that hold no cells, or only empty ones, do not count."""
    for _ in range(n_lines):
        block = block[: block.rstrip(b' \t\r\n,;|"').rfind(b"\n") + 1]
    return block
