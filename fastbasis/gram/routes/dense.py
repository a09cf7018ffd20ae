"""The dense route, and what all plain routes share: Cholesky, where it is as good as QR."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.linalg

from fastbasis import linalg
from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows, require_finite
from fastbasis.gram.factor import Triangle
from fastbasis.gram.routes.batch import CALL, Batch, Offer, gram_cost, qr_cost

CONDITION_LIMIT = 4e6
"""Of an equilibrated Gram matrix. Fitted values then err by about eps/2 times that: 5e-10."""

_HOPELESS = 1e10  # For a sample of the rows, which is worse conditioned than the whole.
_LEAST_RESIDUAL = 1e-8  # Below this share of the sums that it is the difference of, rss is vague.

GramOf = Callable[[Design, Rows], np.ndarray]


def cost(design: Design, n_rows: int) -> float:
    is_polynomial = len(design.form.blocks) == 1
    return gram_cost(n_rows, design.size, 1.5 if is_polynomial else 4.0, design.n_targets)


def offer(batch: Batch, to_beat: float) -> Offer:
    return Offer(cost(batch.design, len(batch.rows)), functools.partial(add, batch, Design.gram))


def is_promising(batch: Batch, plain: Offer, careful_cycles: float) -> bool:
    """Whether to try a plain route first. A sample decides, where a wasted pass would cost much."""
    design, n_rows = batch.design, len(batch.rows)
    if careful_cycles < 2 * CALL:
        return False
    if plain.cycles < careful_cycles / 15:
        return True
    if n_rows + batch.n_before <= 2 * design.size:
        return False
    count = 3 * design.size + 64
    probing = gram_cost(count, design.size) + qr_cost(design.size / 4, design.size) + 2 * CALL
    has_long_tails = (~design.scaling.chebyshev & (design.form.degrees > 2)).any()
    # A sample would miss most local functions.
    if plain.is_local or plain.cycles < (2 if has_long_tails else 10) * probing:
        return True
    # Once woken, BLAS's threads spin for a tenth of a second, into the pass that follows.
    with linalg.blas_threads(design.size, 1 if design.size < 1500 else None):
        gram = design.gram(batch.rows[batch.rows.spaced(count)])
        return factorize(plus_earlier(gram, batch.before), design, _HOPELESS) is not None


def limit_for(n_rows: int, n_before: int) -> float:
    """The condition limit for a batch. Each rounds the total again, so a stream needs a margin."""
    return CONDITION_LIMIT * min(1, 10 * math.sqrt(n_rows / (n_rows + n_before)))


def add(batch: Batch, gram_of: GramOf, gram: np.ndarray | None = None) -> Triangle | None:
    """The sums with a batch in them, or None if the total is too ill-conditioned.

    `gram` is what `gram_of` gives for the batch, if that is known already.
    """
    before, design, rows = batch.before, batch.design, batch.rows
    gram = gram_of(design, rows) if gram is None else gram
    after = factorize(plus_earlier(gram, before), design, limit_for(len(rows), batch.n_before))
    if after is None:
        return None
    reference, margins = residual_margins(after)
    if margins.min() >= 1:
        return after
    # The residual has cancelled away. Go again on what a first fit leaves of the targets.
    rest = gram_of(replace(design, reference=reference), rows)
    after = factorize(plus_earlier(rest, before.with_targets_plus(-reference)), design, np.inf)
    return after and after.with_targets_plus(reference)


def plus_earlier(gram: np.ndarray, before: Triangle) -> np.ndarray:
    """AᵀA of some rows and of the earlier ones together."""
    if np.isnan(gram[0, 0]):
        require_finite(gram)
    if before.is_zero():
        return gram
    size, root = len(before.order), before.root()
    total = gram.copy()
    total[:size, :size] += linalg.cross(root).T
    total[:size, size:] += linalg.product(root.T, before.rhs)
    squares = linalg.column_norms(before.rhs) ** 2 + before.leftover
    np.fill_diagonal(total[size:, size:], gram.diagonal()[size:] + squares)
    return total


def factorize(gram: np.ndarray, design: Design, limit: float) -> Triangle | None:
    """Cholesky, with the columns that are zero or redundant by construction set aside."""
    size, diagonal = design.form.size, gram.diagonal()
    if not np.isfinite(diagonal).all():
        return None
    dropped, relations = _redundant(gram[:size, :size], design.form.redundancy)
    keep = diagonal[:size] > 0
    keep[dropped] = False
    kept, zero = np.flatnonzero(keep), np.flatnonzero(diagonal[:size] <= 0)
    factor = cholesky(gram, size, limit, kept)
    if factor is None or len(kept) == size:
        return factor
    rank, whole = len(kept), Triangle.zero(size, design.n_targets)
    whole.upper[:rank, :rank], whole.rhs[:rank] = factor.upper, factor.rhs
    whole.upper[:rank, rank : rank + len(dropped)] = linalg.product(factor.upper, relations[kept])
    return whole._replace(order=np.concatenate([kept, dropped, zero]), leftover=factor.leftover)


def cholesky(
    gram: np.ndarray, size: int, limit: float, kept: np.ndarray | None = None
) -> Triangle | None:
    """The factor of the `kept` functions, from AᵀA for `size` functions and then the targets."""
    kept = np.arange(size) if kept is None else kept
    functions = gram[:size, :size] if len(kept) == size else gram[np.ix_(kept, kept)]
    upper = linalg.cholesky(functions, limit)
    if upper is None:
        return None
    rhs = linalg.solve_upper(upper, gram[kept, size:], transposed=True)
    leftover = gram.diagonal()[size:] - np.einsum("ij,ij->j", rhs, rhs)
    return Triangle(upper, kept, rhs, np.maximum(leftover, 0.0))


def _redundant(gram: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns that the others give exactly, and how: a column of coefficients for each."""
    nothing = np.empty(0, np.intp), np.empty((len(gram), 0))
    if not candidates.size:
        return nothing
    norms = np.sqrt(gram.diagonal().clip(0))
    lengths = linalg.column_norms(candidates * norms[:, None])
    values = np.einsum("ij,ij->j", candidates, linalg.product(gram, candidates))
    true = (lengths > 0) & (abs(values) <= 1e-12 * lengths**2)  # Unseen labels can break one.
    if not true.any():
        return nothing
    # Drop the columns that weigh most in the relations: the rest are then best conditioned.
    relations = candidates[:, true].T * (norms > 0)
    basis, upper, _ = scipy.linalg.qr(relations.T, mode="economic", pivoting=True)
    relations = basis[:, abs(upper.diagonal()) > 1e-8].T
    pivots = scipy.linalg.qr(relations * norms, mode="r", pivoting=True)[1][: len(relations)]
    return pivots, -np.linalg.solve(relations[:, pivots], relations).T


def residual_margins(factor: Triangle) -> tuple[np.ndarray, np.ndarray]:
    """The least-squares coefficients; and each target's rss over the least that can be measured."""
    leading = factor.leading()
    solved = linalg.solve_upper(leading, factor.rhs[: len(leading)])
    coef = np.zeros(factor.rhs.shape)
    coef[factor.order[: len(leading)]] = solved
    parts = np.vstack([factor.rhs, solved * linalg.column_norms(leading)[:, None]])
    sums = linalg.column_norms(parts) ** 2 + factor.leftover
    shares = np.divide(factor.leftover, sums, np.ones(len(sums)), where=sums > 0)
    return coef, shares / _LEAST_RESIDUAL
