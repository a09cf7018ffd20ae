"""Which terms of a model have too few knots or centres for the curve that they follow."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastbasis.bases.families.radial import RadialFamily
from fastbasis.bases.terms import term_labels
from fastbasis.model.fitted import Fitted

_MOST_USED = 0.6  # Below this share of a term's functions, its penalty is what limits it.
_MOST_CENTRES_USED = 0.85


def used_up(model: Fitted) -> Iterator[str]:
    """The labels of terms whose knots cost them more accuracy than the noise does.

    The model does not know where its rows lay, so they are taken to be spread over the knots.
    """
    basis = model.basis
    coef, noise = model.coef.reshape(basis.n_functions, -1), np.square(model.sigma)
    weight, spread = model._training.columns.weight, model._training.columns.deviation
    # Targets that have no noise would call for knots without end.
    least = (1e-6 * spread[-coef.shape[1] :]) ** 2
    term_dof = model.term_dof
    for term, label in zip(
        basis.terms, term_labels(basis.terms, basis.resolved_schema), strict=True
    ):
        families = [factor.functions for factor in term.factors]
        if not (term.places.size and all(family.is_local for family in families)):
            continue
        bias = np.zeros(coef.shape[1])
        for axis, family in enumerate(families):
            if len(lines := family.knot_lines()) == 1 and lines[0].n_intervals > 1:
                errors = lines[0].squared_errors(coef[term.places].swapaxes(axis, -1))
                bias += np.median(errors.swapaxes(axis, -1).reshape(-1, len(bias)), axis=0)
        is_limited = bias > np.maximum(noise * term.places.size / weight, least) / 2
        if (is_limited & (term_dof[label] > _MOST_USED * term.places.size)).any():
            yield label


def short_of_centres(model: Fitted) -> Iterator[str]:
    """The labels of radial terms whose penalty holds back hardly any of their functions."""
    if not model._estimates.is_smooth:
        return
    labels = term_labels(model.basis.terms, model.basis.resolved_schema)
    for term, label in zip(model.basis.terms, labels, strict=True):
        size = term.places.size
        is_radial = any(isinstance(factor.functions, RadialFamily) for factor in term.factors)
        is_full = is_radial and np.max(model.term_dof[label]) > _MOST_CENTRES_USED * size
        if is_full and 2 * size < model.n_rows:
            yield label
