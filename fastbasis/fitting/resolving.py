"""Resolve a basis: learn its centres, widths, bounds and levels from a light pass over the rows."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from fastbasis.bases import Basis
from fastbasis.bases.arguments import MAX_FITTED, check_size, fitting_limit
from fastbasis.bases.basis import AnyBasis
from fastbasis.bases.columns import Scope
from fastbasis.bases.facts import Facts, InputSummary, Needs
from fastbasis.dataset import Dataset, Partition
from fastbasis.fitting.widths import ONE_FIT, Purpose, has_open_widths, with_learned_widths
from fastbasis.sources import Partitioned, Request
from fastbasis.sources.sample import Sample


def resolved_for_fit(basis: AnyBasis, data: Dataset, purpose: Purpose = ONE_FIT) -> AnyBasis:
    """The resolved basis. A stream can be read only once, so its basis must be complete."""
    if not data.source.rereadable:
        return basis.completed_for(data.source)
    return resolved_on(basis, data, purpose=purpose)


def resolved_on(
    basis: AnyBasis, data: Dataset, limit: int | None = None, purpose: Purpose = ONE_FIT
) -> AnyBasis:
    """The resolved basis, with at most `limit` functions. None is as many as a fit takes."""
    if basis.is_complete:
        return basis.completed_for(data.source)
    scope = Scope.whole(data.source.schema)
    limit = limit or _fitting_limit(basis, scope)
    # Too many functions are refused now, and not after the pass or after placing centres.
    check_size(basis, basis.planned_size(scope, None, limit), limit)
    summary = _summarise(_blank_summary(basis, scope, data), data.silent())
    if summary.end == 0:
        raise ValueError(
            f"There are no rows to resolve {basis!r} on: none were given, or all have missing "
            f"values or weight 0."
        )
    learn = functools.cache(functools.partial(summary.of, data.source.schema))
    check_size(basis, basis.planned_size(scope, learn, limit), limit)
    if summary.has_targets and has_open_widths(basis):
        sample = summary.sample(data.source.schema, summary.sample_size)
        basis = with_learned_widths(basis, scope, learn, sample, purpose)
    return basis.learned(scope, learn)


def _fitting_limit(basis: Basis, scope: Scope) -> int:
    """The most functions that a fit takes, as far as the arguments alone show it."""
    pairs = list(zip(basis.families(), basis.leaves(scope), strict=True))
    dense = [f.planned_count(len(leaf.columns), None) or 0 for f, leaf in pairs if not f.is_local]
    return fitting_limit(sum(dense)) if len(dense) < len(pairs) else MAX_FITTED


def _blank_summary(basis: Basis, scope: Scope, data: Dataset) -> InputSummary:
    leaves = list(basis.leaves(scope))
    has_targets = data.source.targets.n_columns > 0 and any(leaf.needs.targets for leaf in leaves)
    # Whether a row is dropped depends on every column in use.
    reads_all = has_targets or data.missing == "drop"
    read = [leaf for leaf in leaves if reads_all or leaf.needs != Needs()]
    numbers = {column for leaf in read if not leaf.reads_labels for column in leaf.columns}
    labels = {column for leaf in read if leaf.reads_labels for column in leaf.columns}
    request = Request(tuple(sorted(numbers)), tuple(sorted(labels)))
    by_size = sorted((leaf.needs.distinct, column) for leaf in leaves for column in leaf.columns)
    distinct = {column: size for size, column in by_size if size}
    return InputSummary(request, max(leaf.needs.sample for leaf in leaves), has_targets, distinct)


def facts_of(basis: Basis, data: Dataset, number: int, needs: Needs) -> Facts:
    """One more pass: the ranges and distinct values of the family of this number in a basis."""
    scope = Scope.whole(data.source.schema)
    blank, columns = _blank_summary(basis, scope, data), list(basis.leaves(scope))[number].columns
    request = blank.request if data.missing == "drop" else Request(tuple(sorted(columns)), ())
    blank = replace(blank, request=request, distinct_sizes=dict.fromkeys(columns, needs.distinct))
    return _summarise(blank, data.silent()).of(data.source.schema, columns, needs)


def sample_of(data: Dataset, request: Request, size: int) -> tuple[Sample | None, int]:
    """One pass: at most `size` usable rows with their targets, if any, and how many there are."""
    summary = _summarise(InputSummary(request, size, has_targets=True), data.silent())
    return summary.sample(data.source.schema, size) if summary.end else None, summary.end


def _summarise(blank: InputSummary, data: Dataset) -> InputSummary:
    starts = [0, *accumulate(_usable_rows(blank, data))] if blank.sample_size else None
    return data.reduce(blank.request, functools.partial(_read, blank, starts), _merge)


def _usable_rows(blank: InputSummary, data: Dataset) -> Sequence[int]:
    """The count in each Dask partition. The sample picks rows by their place among the usable."""
    source = data.source
    if not (isinstance(source, Partitioned) and source.is_lazy):
        return []
    if source.lengths is not None and data.missing == "raise" and not source.is_weighted:
        return source.lengths
    count = functools.partial(_count, replace(blank, sample_size=0, distinct_sizes={}))
    return data.reduce(blank.request, count, list.__add__)


def _read(blank: InputSummary, starts: list[int] | None, partition: Partition) -> InputSummary:
    source, number, missing, _ = partition
    summary = blank.starting_at(starts[number] if starts else 0)
    targets = blank.has_targets or missing == "drop"
    return summary.read(source.chunks(blank.request, targets=targets), missing)


def _count(blank: InputSummary, partition: Partition) -> list[int]:
    return [_read(blank, None, partition).end]


def _merge(first: InputSummary, later: InputSummary) -> InputSummary:
    merged = copy.deepcopy(first).merge(later)  # A task may be run again.
    if not merged.sample_size:  # Each one counted from 0.
        merged.end = first.end + later.end
    return merged
