"""Accumulate each partition on its worker, so that only M×M factors travel."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

from fastbasis.distributed.scheduling import compute, merged_in_tree
from fastbasis.gram.tally import Tally
from fastbasis.kernels.threads import limited_to
from fastbasis.sources import Missing, Partitioned, Source, match_columns


def with_partitions(
    tally: Tally, source: Partitioned, missing: Missing, advance: Callable[[int], None]
) -> Tally:
    """As `tally.with_source`, by Dask's scheduler."""
    reader, empty = tally.form.reader, Tally.empty(tally.basis, tally.targets)
    request = match_columns(reader.schema, source.schema, reader.request)
    leaves = source.map(partial(_accumulate, empty, missing), request)
    whole = merged_in_tree(_merge, [leaf[0] for leaf in leaves])
    return tally.settled().merged(compute(whole, [leaf[1] for leaf in leaves], advance))


def _accumulate(empty: Tally, missing: Missing, part: Source, number: int) -> tuple[Tally, int]:
    """The partition's tally, and how many rows it had."""
    with limited_to(1):
        tally = empty.with_source(part, missing, lambda n_rows: None, final=True)
        return tally.settled(), part.n_rows or 0


def _merge(*tallies: Tally) -> Tally:
    with limited_to(1):
        return reduce(Tally.merged, tallies)
