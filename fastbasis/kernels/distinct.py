"""A sample of a column's distinct values, which does not depend on the order of the rows.

A value is kept if its hash begins with `level` zeros, and the level is the lowest at which the
sample is small enough. A value in one row is therefore as likely to be kept as one in a million.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbasis.kernels.jit import helper
from fastbasis.kernels.program import Program, Step, step_kernel
from fastbasis.kernels.runner import Blocks, Runner
from fastbasis.kernels.threads import workers_for

MULTIPLIERS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9)
"""The odd constants of SplitMix64, by which every hash here mixes its bits."""

_FEW_ROWS = 20_000  # Up to here NumPy is as quick, and compiles nothing.
_RUN = 32  # So many rows are tested at once for a value to keep.
_LEVEL, _COUNT, _HEADER = 0, 1, 2  # A set begins with its level and its count.


@helper
def scrambled(bits: Any) -> Any:
    """A hash of 64-bit integers, whose high bits are as good as random."""
    mixed = bits * np.uint64(MULTIPLIERS[0])
    return (mixed ^ (mixed >> np.uint64(29))) * np.uint64(MULTIPLIERS[1])


@helper
def _hash(bits: Any) -> Any:
    """Round floats differ only in their high bits, so those are folded down first."""
    return scrambled(bits ^ (bits >> np.uint64(32)))


@helper
def _largest_hash(level: float) -> Any:
    return np.uint64(0xFFFFFFFFFFFFFFFF) >> np.uint64(level)


class Distinct(NamedTuple):
    """Sorted values. At level 0 they are all that there are."""

    values: np.ndarray = np.empty(0)
    level: int = 0

    def merged(self, other: Distinct, size: int) -> Distinct:
        """The sample of the rows of both, with at most `size` values."""
        values = np.sort(np.concatenate([self.values, other.values]) + 0.0)  # -0.0 becomes 0.0.
        values = values[np.diff(values, prepend=-np.inf) > 0]
        return Distinct(values, max(self.level, other.level)).thinned(size)

    def thinned(self, size: int) -> Distinct:
        """With at most `size` values, and none that its level leaves out."""
        values, level = self
        if level == 0 and len(values) <= size:
            return self
        hashes = _hash(values.view(np.uint64))
        while np.count_nonzero(kept := hashes <= _largest_hash(level)) > size:
            level += 1
        return Distinct(values.compress(kept), level)


@helper
def _insert(places: np.ndarray, value: float, hashed: Any) -> bool:
    """Put a value in a hash table in which NaN marks the free places. Tells if it was new."""
    mask = np.uint64(len(places) - 1)
    place = (hashed >> np.uint64(12)) & mask
    while places[place] != value:
        if np.isnan(places[place]):
            places[place] = value
            return True
        place = (place + np.uint64(1)) & mask
    return False


@helper
def _raise_level(header: np.ndarray, places: np.ndarray, scratch: np.ndarray) -> None:
    header[_LEVEL] += 1
    largest, count = _largest_hash(header[_LEVEL]), 0
    for place in range(len(places)):
        value = scratch[count] = places[place]
        count += (value == value) & (_hash(np.float64(value).view(np.uint64)) <= largest)
        places[place] = np.nan
    for value in scratch[:count]:
        _insert(places, value, _hash(np.float64(value).view(np.uint64)))
    header[_COUNT] = count


@step_kernel
def _collect(step: Step) -> None:
    """Each worker has a row of the table for each column: a header, a hash table and scratch."""
    size, n_places = step.params[0], step.params[1]
    first_row = np.intp(step.tile[step.outputs[0], 0])
    for index in range(len(step.inputs)):
        values, own = step.tile[step.inputs[index]], step.table[first_row + index]
        places, scratch = own[_HEADER : _HEADER + n_places], own[_HEADER + n_places :]
        largest = _largest_hash(own[_LEVEL])
        for start in range(0, step.n_rows, _RUN):
            run, least = values[start : min(start + _RUN, step.n_rows)], _largest_hash(0)
            for row in range(len(run)):  # This loop runs in vectors, and seldom finds a value.
                least = min(least, _hash(np.float64(run[row] + 0.0).view(np.uint64)))
            for row in range(len(run) if least <= largest else 0):
                value = run[row] + 0.0
                hashed = _hash(np.float64(value).view(np.uint64))
                if hashed <= largest and _insert(places, value, hashed):
                    own[_COUNT] += 1
                    while own[_COUNT] > size:
                        _raise_level(own, places, scratch)
                    largest = _largest_hash(own[_LEVEL])


def with_rows(samples: Sequence[Distinct], columns: Blocks, size: int) -> list[Distinct]:
    """The samples with more rows, which are finite. There is a block of one column for each."""
    n_rows, n_columns = len(columns[0]), len(columns)
    if n_rows <= max(_FEW_ROWS, size):
        pairs = zip(samples, columns, strict=True)
        return [sample.merged(Distinct(column[:, 0]), size) for sample, column in pairs]
    n_workers = min(workers_for(4.0 * n_columns * n_rows), 1 + n_rows // (32 * size))
    n_places = 1 << (4 * size - 1).bit_length()
    sets = np.full((n_workers, n_columns, _HEADER + n_places + size + 2), np.nan)
    sets[..., _LEVEL], sets[..., _COUNT] = [sample.level for sample in samples], 0
    program = Program(n_columns)
    first_row = program.allocate(1)
    table, params = sets.reshape(n_workers * n_columns, -1), [size, n_places]
    program.add(_collect, program.columns, first_row, table, params=params, cycles=4 * n_columns)
    runner = Runner(program, columns, n_workers)
    runner.tiles[:, first_row[0], 0] = np.arange(n_workers) * n_columns
    runner.run_all()
    merged = []
    for sample, own in zip(samples, sets.swapaxes(0, 1), strict=True):
        places = own[:, _HEADER : _HEADER + n_places].ravel()
        found = Distinct(places.compress(~np.isnan(places)), int(own[:, _LEVEL].max()))
        merged.append(sample.merged(found, size))
    return merged
