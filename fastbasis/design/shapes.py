"""The shapes that a basis's splines ask for, as linear inequalities on its coefficients.

A spline has a shape everywhere if its coefficients have it. Where it multiplies other factors, the
curve at any row is a mix of such splines, as long as those factors are never negative.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse

from fastbasis.bases import Basis, Categorical, Spline
from fastbasis.bases.terms import Factor, Term
from fastbasis.design.blocks import always_sums_to_one

MOST_INEQUALITIES = 20_000


def shape_inequalities(basis: Basis) -> Any:
    """A sparse C, such that C @ θ ≥ 0 gives the shapes, or None. θ is the intercept and `coef`."""
    factors = dict.fromkeys(factor for term in basis.terms for factor in term.factors)
    inequalities = [
        _of_factor(factor, factor.functions, basis)
        for factor in factors
        if isinstance(factor.functions, Spline) and factor.functions.shape
    ]
    return sparse.csr_array(sparse.vstack(inequalities)) if inequalities else None


def _of_factor(shaped: Factor, spline: Spline, basis: Basis) -> Any:
    """They hold for the sum of the terms that have this factor, as in `curve + curve * groups`."""
    terms = [term for term in basis.terms if shaped in term.factors and term.places.size]
    others = [factor for term in terms for factor in term.factors]
    for _ in terms:
        others.remove(shaped)
    for factor in others:
        _check_partner(shaped, factor, basis)
    axes = [*dict.fromkeys(others), shaped]
    # Where indicators may all be 0, that is one more case.
    lengths = [factor.functions.size + (not always_sums_to_one(factor)) for factor in axes]
    if math.prod(lengths) > MOST_INEQUALITIES:
        raise ValueError(
            f"The shape of {shaped.label(basis.resolved_schema)} takes {math.prod(lengths):,} "
            f"inequalities, and the limit is {MOST_INEQUALITIES:,}. Use fewer knots or levels."
        )
    spreads = (_spread(term, axes, lengths, basis.n_functions + 1) for term in terms)
    nothing = sparse.csr_array((math.prod(lengths), basis.n_functions + 1))
    along = sparse.csr_array(spline.inequalities())
    each_case = sparse.kron(sparse.eye_array(math.prod(lengths[:-1])), along, format="csr")
    return each_case @ sum(spreads, nothing)


def _spread(term: Term, axes: list[Factor], lengths: list[int], n_places: int) -> Any:
    """The matrix that adds a term's coefficients to those of each case."""
    indices = np.indices(lengths).reshape(len(lengths), -1)
    own = indices[[axes.index(factor) for factor in term.factors]]
    cases = np.flatnonzero((term.places.shape > own.T).all(axis=1))
    entries = np.ones(len(cases)), (cases, term.places[tuple(own[:, cases])] + 1)
    return sparse.csr_array(entries, shape=(indices.shape[1], n_places))


def _check_partner(shaped: Factor, other: Factor, basis: Basis) -> None:
    functions, schema = other.functions, basis.resolved_schema
    if other.columns == shaped.columns:
        remedy = "Give each input one factor."
    elif isinstance(functions, Categorical):
        return
    elif isinstance(functions, Spline):
        is_level = functions.extrapolate == "constant" or not functions.degree
        if is_level or functions.period is not None:
            return
        remedy = 'That is negative beyond its bounds: give it extrapolate="constant".'
    else:
        remedy = "A shape can be multiplied only by Categorical, or by another Spline."
    raise ValueError(
        f"{shaped.label(schema)} cannot keep its shape in a product with {other.label(schema)}. "
        f"{remedy}"
    )
