"""The plain route: AᵀA and Cholesky, kept only where that is as good as QR."""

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
from fastbasis.kernels.runner import Blocks
from fastbasis.kernels.sums.dense import prepare_gram

CONDITION_LIMIT = 4e6
"""Of an equilibrated Gram matrix. Fitted values then err by about eps/2 times that: 5e-10."""

_HOPELESS = 1e10  # For a sample of the rows, which is worse conditioned than the whole.
_LEAST_RESIDUAL = 1e-8  # Below this share of the sums that it is the difference of, rss is vague.

GramOf = Callable[[Design, Rows], np.ndarray]


def limit_for(n_rows: int, n_seen: int) -> float:
    """For a batch. Each one rounds the total again, so a long stream needs a margin."""
    return CONDITION_LIMIT * min(1, 10 * math.sqrt(n_rows / (n_rows + n_seen)))


def dense_gram(design: Design, rows: Rows) -> np.ndarray:
    return _prepared(design, rows.n_columns)(rows.blocks)


@functools.lru_cache(maxsize=4)
def _prepared(design: Design, n_columns: int) -> Callable[[Blocks], np.ndarray]:
    return prepare_gram(*design.program(n_columns), design.n_targets)


def looks_hopeless(before: Triangle, design: Design, sample: Rows) -> bool:
    """Whether a few rows suggest that the plain route would be wasted work."""
    # Once woken, BLAS's threads spin for a tenth of a second, into the pass that follows.
    with linalg.blas_threads(design.size, 1 if design.size < 1500 else None):
        return factorize(_total(before, dense_gram(design, sample)), design, _HOPELESS) is None


def add_plainly(
    before: Triangle, design: Design, rows: Rows, gram: np.ndarray, gram_of: GramOf, limit: float
) -> Triangle | None:
    """The factor with these rows in it, or None if the total is too ill-conditioned.

    `gram` is what `gram_of` gave for the rows.
    """
    after = factorize(_total(before, gram), design, limit)
    if after is None:
        return None
    reference, margins = residual_margins(after, design.form.size)
    if margins.min() >= 1:
        return after
    # The residual has cancelled away. Go again on what a first fit leaves of the targets.
    rest = gram_of(replace(design, reference=reference), rows)
    after = factorize(_total(before.with_targets_plus(-reference), rest), design, np.inf)
    return after and after.with_targets_plus(reference)


def _total(before: Triangle, gram: np.ndarray) -> np.ndarray:
    if np.isnan(gram[0, 0]):
        require_finite(gram)
    if before.is_zero():
        return gram
    total = linalg.cross(before.root()).T
    total += gram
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
    upper = with_targets(gram, kept, size, limit)
    if upper is None:
        return None
    rank = len(kept)
    if len(dropped):
        rebuilt = linalg.product(upper[:rank, :rank], relations[kept])
        upper[:rank, rank : rank + len(dropped)] = rebuilt
    return Triangle(upper, np.concatenate([kept, dropped, zero, np.arange(size, len(gram))]))


def with_targets(gram: np.ndarray, kept: np.ndarray, size: int, limit: float) -> np.ndarray | None:
    """The factor of the `kept` functions, zeros for the rest, then each target by itself."""
    rank = len(kept)
    functions = gram[:size, :size] if rank == size else gram[np.ix_(kept, kept)]
    leading = linalg.cholesky(functions, limit)
    if leading is None:
        return None
    explained = linalg.solve_upper(leading, gram[kept, size:], transposed=True)
    upper = np.zeros(gram.shape, order="F")
    upper[:rank, :rank], upper[:rank, size:] = leading, explained
    residuals = gram.diagonal()[size:] - np.einsum("ij,ij->j", explained, explained)
    np.fill_diagonal(upper[size:, size:], np.sqrt(np.maximum(residuals, 0.0)))
    return upper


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


def residual_margins(factor: Triangle, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The least-squares coefficients; and each target's rss over the least that can be measured."""
    leading, targets = factor.leading(size), factor.upper[:, size:]
    solved = linalg.solve_upper(leading, targets[: len(leading)])
    coef = np.zeros((size, targets.shape[1]))
    coef[factor.order[: len(leading)]] = solved
    sums = linalg.column_norms(np.vstack([targets, solved * linalg.column_norms(leading)[:, None]]))
    shares = np.divide(targets[size:].diagonal(), sums, np.ones(len(sums)), where=sums > 0)
    return coef, shares**2 / _LEAST_RESIDUAL
