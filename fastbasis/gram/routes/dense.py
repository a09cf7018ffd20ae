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
from fastbasis.gram.routes.batch import CALL, Batch, Leeway, Offer, gram_cost, qr_cost
from fastbasis.gram.triangle import Triangle

CONDITION_LIMIT = 4e6
"""The worst condition of an equilibrated Gram matrix. Fitted values then err by about 5e-10."""

ROUGH_LIMIT = 1e11
"""The same with leeway, for the Gram matrix plus the ridge. Error bars then keep three digits."""

WORTH_LEEWAY = 100 * CALL
"""Leeway is not used for a batch that could be whitened in fewer cycles than this."""

_HOPELESS = 1e10  # For a sample of the rows, which is worse conditioned than the whole.
LEAST_RESIDUAL = 1e-8
"""An rss has few digits left below this share of the sums that it is the difference of."""

GramOf = Callable[[Design, Rows], np.ndarray]


def cost(design: Design, n_rows: int) -> float:
    is_polynomial = len(design.form.blocks) == 1
    return gram_cost(n_rows, design.size, 1.5 if is_polynomial else 4.0, design.n_targets)


def offer(batch: Batch, to_beat: float) -> Offer:
    return Offer(cost(batch.design, len(batch.rows)), functools.partial(add, batch, Design.gram))


def is_promising(batch: Batch, plain: Offer, careful_cycles: float) -> bool:
    """Whether to try a plain route first. A sample decides, where a wasted pass would cost much."""
    design, n_rows = batch.design, len(batch.rows)
    if plain.cycles < careful_cycles / 15:
        return True
    if n_rows + batch.n_before <= 2 * design.size:
        return False
    probing = gram_cost(_probe_size(design), design.size) + qr_cost(design.size / 4, design.size)
    odds = 10 if batch.has_ridge else 3
    return plain.cycles < odds * (probing + 2 * CALL) or seems_conditioned(batch, plain)


def _probe_size(design: Design) -> int:
    return 3 * design.size + 64


def seems_conditioned(batch: Batch, plain: Offer) -> bool:
    """Whether a sample of the rows leaves hope for a plain route."""
    if plain.is_local:  # A sample would miss most of the functions.
        return True
    design, n_rows, count = batch.design, len(batch.rows), _probe_size(batch.design)
    gram = plus_earlier(design.gram(batch.rows[batch.rows.spaced(count)]), batch.before)
    if (leeway := _leeway(batch)) is None:
        return factorize(gram, design, _HOPELESS) is not None
    ridge = leeway.ridge * (count + batch.n_before) / (n_rows + batch.n_before)
    return factorize(gram, design, 10 * ROUGH_LIMIT, _ridge(design, ridge)) is not None


def _leeway(batch: Batch) -> Leeway | None:
    is_worth_it = 2 * gram_cost(len(batch.rows), batch.design.size) > WORTH_LEEWAY
    return batch.leeway if is_worth_it else None


def _ridge(design: Design, strength: float) -> np.ndarray:
    """What ridge adds to the diagonal. Working polynomials are not the user's, so they get 0."""
    diagonal = np.zeros(design.form.size)
    for block in design.form.blocks[1:]:
        diagonal[block.indices()] = strength * (len(block.monomials) == 1)
    return diagonal


def rounding_share(size: int) -> float:
    """A bound on the error of an equilibrated Gram matrix, in any direction."""
    return 16 * np.finfo(float).eps * math.sqrt(size)


def limit_for(n_rows: int, n_before: int) -> float:
    """The condition limit for a batch. Each rounds the total again, so a stream needs a margin."""
    return CONDITION_LIMIT * min(1, 10 * math.sqrt(n_rows / (n_rows + n_before)))


def add(batch: Batch, gram_of: GramOf, gram: np.ndarray | None = None) -> Triangle | None:
    """The sums with a batch in them, or None if the total is too ill-conditioned.

    `gram` is what `gram_of` gives for the batch, if that is known already.
    """
    before, design, rows = batch.before, batch.design, batch.rows
    gram = gram_of(design, rows) if gram is None else gram
    total = plus_earlier(gram, before)
    if leeway := _leeway(batch):
        return _roughly(total, design, leeway.ridge)
    after = factorize(total, design, limit_for(len(rows), batch.n_before))
    if after is None:
        return None
    reference, margins = residual_margins(after)
    if margins.min() >= 1:
        return after
    # The residual has cancelled away. Go again on what a first fit leaves of the targets.
    rest = gram_of(replace(design, reference=reference), rows)
    after = factorize(plus_earlier(rest, before.with_targets_plus(-reference)), design, np.inf)
    return after and after.with_targets_plus(reference)


def _roughly(gram: np.ndarray, design: Design, ridge: float) -> Triangle | None:
    """A factor that is good enough beside the ridge, even where the Gram matrix alone has none."""
    factor = factorize(gram, design, ROUGH_LIMIT)
    if factor or not (ridge and factorize(gram, design, ROUGH_LIMIT, _ridge(design, ridge))):
        return factor
    return within_rounding(gram, design)


def within_rounding(gram: np.ndarray, design: Design) -> Triangle | None:
    """The factor of a Gram matrix that may be singular, with its rounding added to the diagonal."""
    size = design.form.size
    return factorize(gram, design, np.inf, rounding_share(size) * gram.diagonal()[:size])


def may_be_rough_outside(is_apart: np.ndarray, batch: Batch, gram: np.ndarray) -> bool:
    """Whether a batch has leeway, and could use it if only some functions were summed with care."""
    if _leeway(batch) is None:
        return False
    total = plus_earlier(gram, batch.before)
    shift = is_apart * total.diagonal()[: len(is_apart)] * (1e3 / ROUGH_LIMIT)
    return factorize(total, batch.design, ROUGH_LIMIT, shift) is not None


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
    np.fill_diagonal(total[size:, size:], gram.diagonal()[size:] + before.target_squares)
    return total


def factorize(
    gram: np.ndarray, design: Design, limit: float, shift: np.ndarray | None = None
) -> Triangle | None:
    """Cholesky, with the columns that are zero or redundant by construction set aside.

    `shift` is added to the diagonal of the other functions.
    """
    size, diagonal = design.form.size, gram.diagonal()
    if not np.isfinite(diagonal).all():
        return None
    dropped, relations = _redundant(gram[:size, :size], design.form.redundancy)
    keep = diagonal[:size] > 0
    keep[dropped] = False
    kept, zero = np.flatnonzero(keep), np.flatnonzero(diagonal[:size] <= 0)
    if shift is not None:
        gram = gram.copy()
        gram[kept, kept] += shift[kept]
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
    leftover = gram.diagonal()[size:] - linalg.column_squares(rhs)
    return Triangle(upper, kept, rhs, np.maximum(leftover, 0.0))


def _redundant(gram: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns that the others give exactly, and how: a column of coefficients for each."""
    nothing = np.empty(0, np.intp), np.empty((len(gram), 0))
    if not candidates.size:
        return nothing
    norms = np.sqrt(gram.diagonal().clip(0))
    lengths = linalg.column_norms(candidates * norms[:, None])
    values = linalg.column_dots(candidates, linalg.product(gram, candidates))
    holds = (lengths > 0) & (abs(values) <= 1e-12 * lengths**2)  # Unseen labels can break one.
    if not holds.any():
        return nothing
    # Drop the columns that weigh most in the relations: the rest are then best conditioned.
    relations = candidates[:, holds].T * (norms > 0)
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
    return coef, shares / LEAST_RESIDUAL
