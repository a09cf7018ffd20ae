"""The sample as the search for widths needs it: distinct rows, beside the model's other terms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastbasis.bases import Basis
from fastbasis.bases.evaluation import Evaluator
from fastbasis.bases.families.centers import distinct_rows
from fastbasis.bases.families.radial import RadialFamily
from fastbasis.bases.terms import Term
from fastbasis.fitting.widths.evidence import Observations
from fastbasis.sources import Labels
from fastbasis.sources.sample import Sample

_MOST_FREE = 150  # Functions of other terms that the small fits carry.
_MOST_COPIES = 8  # The radial functions are copied for each multiplier, and for each group.


def without_repeats(sample: Sample) -> np.ndarray:
    """The rows in sorted order, as they would be had none been given twice.

    Copies of a row would look like targets without noise. Where the same inputs have several
    targets, these keep their proportions, for they may be counts or yes and no.
    """
    rows = sample.rows
    codes = [_ranks(column) for column in (*rows.labels, rows.groups) if column is not None]
    inputs = np.column_stack([*rows.numbers, *codes])
    order = distinct_rows(inputs)
    if len(order) == len(inputs):
        return order
    whole = np.hstack([inputs, *rows.targets])
    order = np.lexsort(whole.T[::-1])
    changes = np.vstack([np.ones(whole.shape[1], bool), whole[order[1:]] != whole[order[:-1]]])
    firsts = np.flatnonzero(changes.any(axis=1))
    copies = np.diff(firsts, append=len(order))
    is_new = changes[firsts, : inputs.shape[1]].any(axis=1)
    divisors = np.gcd.reduceat(copies, np.flatnonzero(is_new))[np.cumsum(is_new) - 1]
    return np.repeat(order[firsts], copies // divisors)


def _ranks(labels: Labels) -> np.ndarray:
    """Codes that do not depend on the order in which the labels came."""
    return np.argsort(np.argsort(labels.values.astype(str)))[labels.codes]


def observations(points: np.ndarray, sample: Sample, draft: Basis, family: Basis) -> Observations:
    """The rows for one family of a resolved basis. Each of the sample's groups is fitted apart."""
    n_rows, weights, offsets = len(points), sample.rows.weights, sample.rows.offsets
    roots = np.ones(n_rows) if weights is None else _rounded(np.sqrt(weights / np.median(weights)))
    roots = roots[:, None]
    multipliers, others = _beside(family, draft.terms)
    small: list[Term] = []
    large = []
    for term in sorted(others, key=lambda term: term.places.size):
        if sum(own.places.size for own in [*small, term]) <= min(_MOST_FREE, n_rows // 3):
            small.append(term)
        elif _can_go_first(term, n_rows):
            large.append(term)
    free = _values(small, draft, sample).toarray()
    free = free if offsets is None else np.column_stack([free, offsets])
    free = np.column_stack([np.ones(n_rows), free - np.median(free, axis=0)]) * roots
    targets = np.hstack(sample.rows.targets)
    targets = targets[:, np.ptp(targets, axis=0) > 1e-14 * abs(targets).max(axis=0)]
    targets = (targets - np.median(targets, axis=0)) / np.ptp(targets, axis=0) * roots
    if large and targets.size:
        targets = _less_their_fit(targets, _values(large, draft, sample).multiply(roots).tocsr())
    gains = _leading_mixes(_values(multipliers, draft, sample), multipliers)
    gains = _rounded(gains / (abs(gains).max() or 1.0)) * roots
    if sample.rows.groups is not None:
        codes = _ranks(sample.rows.groups)
        in_group = codes[:, None] == _heaviest(np.bincount(codes), _MOST_COPIES // gains.shape[1])
        free, gains = (
            (in_group[:, :, None] * own[:, None]).reshape(n_rows, -1) for own in (free, gains)
        )
    return Observations(points, _rounded(targets), free, gains, roots).take(gains.any(axis=1))


def _leading_mixes(functions: Any, terms: Sequence[Term]) -> np.ndarray:
    """A few mixes of the functions that multiply the radial ones, which hold most of them."""
    functions = functions[:, _heaviest(functions.power(2).sum(axis=0), _MOST_FREE)]
    is_radial = any(isinstance(own.functions, RadialFamily) for t in terms for own in t.factors)
    if functions.shape[1] <= _MOST_COPIES and not is_radial:
        return functions.toarray()
    values, vectors = np.linalg.eigh((functions.T @ functions).toarray())
    values, vectors = values[-_MOST_COPIES:], vectors[:, -_MOST_COPIES:]
    if is_radial:  # Under their own penalty, their variance goes as the root of these values.
        vectors = vectors / np.maximum(values, 1e-12 * values[-1] + 1e-300) ** 0.25
    return functions @ vectors


def _heaviest(weights: np.ndarray, count: int) -> np.ndarray:
    return np.sort(np.argsort(-weights, kind="stable")[:count])


def _rounded(values: np.ndarray) -> np.ndarray:
    """So that a change of units leaves every bit as it was."""
    return np.round(values * 2.0**30) / 2.0**30


def _beside(family: Basis, terms: Sequence[Term]) -> tuple[list[Term], list[Term]]:
    """What the family is multiplied by in each of its terms; and the terms that do not rival it.

    A flexible term of the same inputs would take up the very signal that shows the widths.
    """
    multipliers, others = [], []
    columns: set[int] = set()
    for term in terms:
        rest = tuple(factor for factor in term.factors if factor.functions is not family)
        if len(rest) < len(term.factors):
            columns |= {c for own in term.factors if own.functions is family for c in own.columns}
            multipliers.append(Term(rest, np.empty([own.functions.size for own in rest])))
        else:
            others.append(term)

    def is_rival(term: Term) -> bool:
        shared = (own.functions for own in term.factors if columns.intersection(own.columns))
        return any(functions.is_flexible for functions in shared)

    return multipliers, [term for term in others if not is_rival(term)]


def _values(terms: Sequence[Term], draft: Basis, sample: Sample) -> Any:
    """The functions of some terms, as a sparse matrix. A term without factors is the constant."""
    from scipy.sparse import csr_array, hstack

    parts = [csr_array((sample.rows.n_rows, 0))]
    for factors, places in terms:
        alone = Term(factors, np.arange(places.size).reshape(places.shape))
        if factors:
            parts.append(Evaluator.of([alone], draft.resolved_schema).sparse(sample))
        else:
            parts.append(csr_array(np.ones((sample.rows.n_rows, 1))))
    return hstack(parts, format="csr")


def _can_go_first(term: Term, n_rows: int) -> bool:
    """Whether a large term is cheap to fit alone, and leaves most of the signal that is not its."""
    return term.places.size < n_rows / 2 and all(own.functions.is_local for own in term.factors)


def _less_their_fit(targets: np.ndarray, functions: Any) -> np.ndarray:
    from scipy.sparse.linalg import lsqr

    norms = np.sqrt(functions.power(2).sum(axis=0))
    functions = functions.multiply(1 / np.where(norms > 0, norms, 1.0)).tocsr()
    fits = [functions @ lsqr(functions, target, iter_lim=20)[0] for target in targets.T]
    return targets - np.column_stack(fits)
