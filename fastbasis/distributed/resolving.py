"""Resolve a basis from a summary of each partition."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate

import dask

from fastbasis.bases import Basis
from fastbasis.bases.resolving import Summary
from fastbasis.distributed.scheduling import compute, merged_in_tree
from fastbasis.kernels.threads import limited_to
from fastbasis.sources import Missing, Partitioned, Source


def resolve_partitions(basis: Basis, source: Partitioned, missing: Missing) -> Basis:
    """What `basis.resolved_on` gives for the same rows in memory."""
    blank = basis.blank_summary(source.schema, missing)
    if blank is None:
        return basis.completed_for(source)
    starts = [0, *accumulate(_usable_rows(blank, source, missing))] if blank.sample_size else None
    summaries = source.map(partial(_summarise, blank, missing, starts), blank.request)
    return basis.resolved_from(source.schema, compute(merged_in_tree(_merge, summaries)))


def _usable_rows(blank: Summary, source: Partitioned, missing: Missing) -> Sequence[int]:
    """For each partition. The sample picks rows by their position among the usable ones."""
    if source.lengths is not None and missing == "raise" and not source.is_weighted:
        return source.lengths
    counts = source.map(partial(_count, replace(blank, sample_size=0), missing), blank.request)
    return compute(dask.delayed(counts))


def _summarise(
    blank: Summary, missing: Missing, starts: list[int] | None, part: Source, number: int
) -> Summary:
    summary = replace(copy.deepcopy(blank), end=starts[number] if starts else 0)
    with limited_to(1):
        return summary.read(part.chunks(blank.request, targets=missing == "drop"), missing)


def _count(blank: Summary, missing: Missing, part: Source, number: int) -> int:
    return _summarise(blank, missing, None, part, number).end


def _merge(first: Summary, *later: Summary) -> Summary:
    merged = reduce(Summary.merge, later, copy.deepcopy(first))  # A task may be run again.
    if not merged.sample_size:  # Each one counted from 0.
        merged.end = sum(summary.end for summary in (first, *later))
    return merged
