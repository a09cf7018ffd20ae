"""The notes under a summary: what the tables do not show, and what to try next."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from fastbasis.bases.families.radial import RadialFamily
from fastbasis.bases.terms import terms_by_label
from fastbasis.model.fitted import Fitted
from fastbasis.model.reports.tables import listed, value_range

MOST_TARGETS = 5  # A summary says no more of the others, unless it is asked to.
_LARGE_COUNT = 100  # Whole numbers that are all above this are more likely rounded measurements.
_MOST_USED = 0.6  # Below this share of a term's functions, its penalty is what limits it.
_MOST_CENTRES_USED = 0.85


def notes(model: Fitted, n_hidden_targets: int) -> Iterator[str]:
    """The sentences that end a summary."""
    if not isinstance(model.alpha, dict) and np.any(model.alpha):
        alpha = value_range(model.alpha, ".3g")
        if model._estimates.is_lasso:
            yield f"A lasso with alpha = {alpha}. Other coefficients are 0. It has no error bars."
        else:
            yield f"Penalised with alpha = {alpha}. Standard errors are the posterior's."
    if any(isinstance(getattr(family, "shape", None), str) for family in model.basis.families()):
        yield "The dof and the widths of the error bars are those of the fit without the shapes."
    if model.effective_rows != model.n_rows:
        yield f"After forgetting, the rows count as {model.effective_rows:,.1f}."
    if names := _undetermined(model):
        yield (
            f"The data does not determine {listed(names)}. These are not estimable: other "
            f"values fit as well, so they have no standard error."
        )
    hints = (whole_number_note(model, target) for target in range(len(model.target_labels)))
    yield from (" ".join(note) for note in itertools.islice(filter(None, hints), MOST_TARGETS))
    if coarse := list(used_up(model)):
        yield (
            f"The knots of {listed(coarse)} are used up, so the fit misses detail and its "
            f"intervals are too narrow. Give more knots, or no count."
        )
    if crowded := list(short_of_centres(model)):
        yield (
            f"The fit uses nearly all the centres of {listed(crowded)}, so more of them "
            f"may fit better."
        )
    if n_hidden_targets:
        yield f"summary(max_rows=None) shows the coefficients of {n_hidden_targets} more targets."


def whole_number_note(model: Fitted, target: int) -> tuple[str, str] | None:
    """What a target looks like, and the family that suits it, if that is not the Gaussian."""
    training, label = model._training, model.target_labels[target]
    place = len(training.form.degrees) + target
    low, high = training.columns.low[place], training.columns.high[place]
    if model.family != "gaussian" or model._noise.has_offset:
        return None
    if not (training.has_whole_targets and 0 <= low < min(high, _LARGE_COUNT)):
        return None
    if high == 1:
        return f"{label} is 0 or 1, but was fitted as Gaussian.", 'Pass family="binomial".'
    if training.columns.deviation[place] ** 2 < training.columns.mean[place] / 2:
        return None  # Counts vary more than this. Ratings do not.
    return (
        f"{label} holds whole numbers from {low:,.0f} up, but was fitted as Gaussian.",
        'If they are counts, pass family="poisson" or "negative_binomial".',
    )


def _undetermined(model: Fitted) -> list[str]:
    """The names of the undetermined coefficients. A flexible term is named as a whole."""
    is_open = model._estimates.posterior.is_undetermined
    if not is_open.any():
        return []
    names, functions = [], model.basis.names
    for term in sorted(model.terms, key=lambda term: len(term.places)):
        places = term.places[is_open[term.places + 1]]
        names += (
            [term.label] if term.is_flexible and len(places) else [functions[p] for p in places]
        )
    return names + ["(intercept)"] * bool(is_open[0])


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
    for label, term in terms_by_label(basis.terms, basis.resolved_schema).items():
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
    for label, term in terms_by_label(model.basis.terms, model.basis.resolved_schema).items():
        size = term.places.size
        is_radial = term.has(RadialFamily)
        is_full = is_radial and np.max(model.term_dof[label]) > _MOST_CENTRES_USED * size
        if is_full and 2 * size < model.n_rows:
            yield label
