"""What every source hands over: a schema, then chunks of the columns that were asked for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

Kind = Literal["number", "time", "duration", "label"]
Missing = Literal["raise", "drop"]


@dataclass(frozen=True)
class Schema:
    """The input columns of a source: all but its targets, weights and fold labels."""

    names: tuple[str, ...] | None
    kinds: tuple[Kind, ...]

    def __len__(self) -> int:
        return len(self.kinds)


class Request(NamedTuple):
    """Positions in a schema, by how they are to be read. A column may be in both."""

    numbers: tuple[int, ...]
    labels: tuple[int, ...]


class Labels(NamedTuple):
    """A column of labels: row n holds `values[codes[n]]`, or nothing where the code is -1."""

    codes: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a source.

    `numbers` and `targets` are 2-D blocks that stand side by side: native, aligned float64 or
    float32 of any strides, and views of the caller's data wherever possible. Missing is NaN.
    """

    n_rows: int
    numbers: tuple[np.ndarray, ...]
    labels: tuple[Labels, ...]
    targets: tuple[np.ndarray, ...]
    weights: np.ndarray | None
