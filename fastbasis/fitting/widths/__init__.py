"""Learn the widths of radial functions from a sample of the rows, given the model's other terms."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np

from fastbasis.bases import Basis
from fastbasis.bases.basis import AnyBasis, with_families
from fastbasis.bases.columns import Scope
from fastbasis.bases.facts import Learn
from fastbasis.bases.families.centers import Standard, distinct_rows
from fastbasis.bases.families.radial import RadialFamily
from fastbasis.fitting.widths.evidence import Observations
from fastbasis.fitting.widths.interpolation import narrowed_to_interpolate
from fastbasis.fitting.widths.observations import observations, without_repeats
from fastbasis.fitting.widths.search import Search
from fastbasis.kernels.threads import blas_limited_to
from fastbasis.sources.sample import Sample

_DRAFT_CENTERS = 30  # For a radial term whose own turn is still to come.
_MOST_WILD = 0.05  # If a larger share of the rows is wild, they are the data's own tail.
_LEAST_ROWS = 4


class Purpose(NamedTuple):
    """What the widths are for, if not for one smoothed fit to all the rows."""

    interpolates: bool = False  # The fit will have no penalty.
    is_grouped: bool = False  # Each of the source's groups will get a model of its own.
    held_out: Collection[Hashable] = ()  # The targets of these groups must play no part.


ONE_FIT = Purpose()


def has_open_widths(basis: Basis) -> bool:
    return any(map(_is_open, basis.families()))


def _is_open(family: Basis) -> bool:
    return isinstance(family, RadialFamily) and family.is_open


def with_learned_widths(
    basis: AnyBasis, scope: Scope, learn: Learn, sample: Sample, purpose: Purpose
) -> AnyBasis:
    """The same basis, with centres and widths for each radial family that left its width open."""
    if purpose.held_out and (groups := sample.rows.groups) is not None:
        is_held_out = np.array([label in purpose.held_out for label in groups.values.tolist()])
        sample = sample.take(~is_held_out[groups.codes])
    if not purpose.is_grouped:
        sample = Sample(sample.schema, sample.request, sample.rows._replace(groups=None))
    sample = sample.take(without_repeats(sample))
    families, leaves = list(basis.families()), list(basis.leaves(scope))
    waiting = {n: own.at_most(_DRAFT_CENTERS) for n, own in enumerate(families) if _is_open(own)}
    for index in list(waiting):
        family, columns = families[index], leaves[index].columns
        facts = learn(columns, family.needs())
        standard, width = Standard.of(facts, is_shared=family.is_shared), None
        inputs = sample.numbers(columns)
        kept = _shuffled_without_wild(standard.is_wild(inputs))
        if len(kept) >= _LEAST_ROWS and family.has_shape(standard.varies.sum()):
            drafts = (waiting.get(place, own) for place, own in enumerate(families))
            draft = with_families(basis, drafts).learned(scope, learn)
            points = standard.points(inputs[kept])[:, standard.varies]
            with blas_limited_to(1):
                rows = observations(points, sample.take(kept), draft, list(draft.families())[index])
                count = family.planned_count(len(columns), facts)
                width = _widths(family, count, standard, rows, purpose)
        families[index] = family.placed(facts, standard, width)
        del waiting[index]
    return with_families(basis, iter(families))


def _shuffled_without_wild(is_wild: np.ndarray) -> np.ndarray:
    are_few = is_wild.sum() <= max(1, _MOST_WILD * len(is_wild))
    return np.random.default_rng(0).permutation(np.flatnonzero(~(is_wild & are_few)))


def _widths(
    family: RadialFamily, count: int, standard: Standard, rows: Observations, purpose: Purpose
) -> np.ndarray | None:
    """The widths in standard units, or None if the targets say nothing about them."""
    n_distinct = len(distinct_rows(rows.points))
    if not rows.targets.size or len(rows.points) < _LEAST_ROWS or n_distinct < 2:
        return None
    given = None
    if isinstance(family.centers, np.ndarray):
        given = standard.points(family.centers)[:, standard.varies]
        given = given[distinct_rows(given)]
        count = len(given)
    learned = Search(family.kernel, rows, min(count, n_distinct), given, family.is_shared).widths()
    if learned is None:
        return None
    if purpose.interpolates and count >= n_distinct:
        learned = narrowed_to_interpolate(family.kernel, rows, learned)
    width = np.full(len(standard.unit), learned[0] if family.is_shared else 1.0)
    width[standard.varies] = learned
    return width
