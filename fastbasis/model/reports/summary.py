"""`Model.summary`: the fit as tables, in text or HTML."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastbasis.bases.families.radial import RadialFamily
from fastbasis.bases.terms import numbered_repeats
from fastbasis.model.fitted import Fitted, TermInfo
from fastbasis.model.reports.notes import MOST_TARGETS, notes
from fastbasis.model.reports.tables import (
    Row,
    Summary,
    Table,
    abridged,
    listed,
    row_limit,
    rows_used,
    value_range,
)


def summarise(model: Fitted, max_rows: int | None = 60) -> Summary:
    """The summary, with at most `max_rows` rows to a table. None shows all, for every target."""
    limit = row_limit(max_rows)
    targets = model.target_labels
    shown = targets if limit is None else targets[:MOST_TARGETS]
    tables = _lasso_tables if model._estimates.is_lasso else _coefficient_tables
    parts: list[str | Table] = [
        f"{listed(targets)} ~ {listed([term.label for term in model.terms], ' + ')}",
        f"{rows_used(model.n_rows, model.n_dropped)}, {model.basis.n_functions:,} functions, "
        f"rank {model.rank:,}, effective dof {value_range(model.dof, '.5g')}, "
        f"condition {model.condition:.2g}, route {model.route}",
        *model._remarks(),
        _fit_table(model, targets, limit),
        *tables(model, shown, len(targets) > 1, limit),
        _term_table(model, shown, limit, flexible=False),
        _term_table(model, shown, limit, flexible=True),
        _random_table(model, limit),
        *_width_tables(model, limit),
        *_untested(model),
        *notes(model, len(targets) - len(shown)),
    ]
    return Summary(tuple(part for part in parts if not isinstance(part, Table) or part.rows))


def _fit_table(model: Fitted, targets: list[str], limit: int | None) -> Table:
    is_gaussian = model.family == "gaussian"
    share = "R²" if model.family in ("gaussian", "student") else "deviance explained"
    columns = {
        share if model._estimates.spans_constant or not is_gaussian else "uncentred R²": model.r2,
        "sigma": model.sigma,
        "log likelihood": model.log_likelihood,
        "AIC": model.aic,
        "BIC": model.bic,
        **({"GCV": model.gcv} if is_gaussian else {"deviance": model.deviance}),
    }
    values = np.vstack(list(columns.values())).T
    formats = (".6f", ".5g", ".2f", ".2f", ".2f", ".5g")

    def row(target: int) -> Row:
        return targets[target], *map(format, values[target], formats)

    return abridged(("target", *columns), range(len(targets)), row, limit)


def _coefficient_tables(
    model: Fitted, targets: list[str], titled: bool, limit: int | None
) -> Iterator[Table]:
    from scipy.special import stdtr

    is_listed = np.full(model.basis.n_functions + 1, model.has_intercept)
    for term in model.terms:
        is_listed[term.places + 1] = not term.is_flexible
    basis, names = model.basis, np.full(len(is_listed), "(intercept)", object)
    for own in basis.terms:  # Only these are named, since a flexible term can have millions.
        if is_listed[own.places + 1].any():
            names[own.places.ravel() + 1] = own.names(basis.resolved_schema)
    names[is_listed] = numbered_repeats(names[is_listed])
    coef = np.append(model.intercept, model.coef).reshape(len(names), -1)
    stderr = (model._stderrs if is_listed.any() else coef).reshape(len(names), -1)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = coef / stderr
    p = 2 * stdtr(model._spare_rows, -abs(t))

    def row(target: int, place: int) -> Row:
        at = place, target
        ratio = format(t[at], ".0f" if 1e3 <= abs(t[at]) < 1e9 else ".4g")
        return names[place], f"{coef[at]:.6g}", f"{stderr[at]:.3g}", ratio, _p_value(p[at])

    places = np.flatnonzero(is_listed).tolist()
    for target, name in enumerate(targets):
        title = f"coefficient of {name}" if titled else "coefficient"
        header = (title, "estimate", "stderr", "z" if model._noise.family.is_count else "t", "p")
        yield abridged(header, places, functools.partial(row, target), limit)


def _lasso_tables(
    model: Fitted, targets: list[str], titled: bool, limit: int | None
) -> Iterator[Table]:
    """The coefficients that are not 0."""
    names = ["(intercept)", *model.basis.names]
    for name, coef in zip(targets, model._estimates.user.T, strict=False):
        rows = [(names[place], f"{coef[place]:.6g}") for place in np.flatnonzero(coef)]
        header = (f"coefficient of {name}" if titled else "coefficient", "estimate")
        yield abridged(header, range(len(rows)), rows.__getitem__, limit)


def _p_value(p: float) -> str:
    return "<1e-16" if p < 1e-16 else f"{p:.3g}"


def _term_table(model: Fitted, targets: list[str], limit: int | None, *, flexible: bool) -> Table:
    """The flexible terms; or the others, if the test of one coefficient does not settle them."""
    terms = [term for term in _tested_terms(model) if term.is_flexible == flexible]
    dof, alpha = model.term_dof, model.alpha
    p_values = [model._tests.p_values(target) for target in range(len(targets)) if terms]

    def row(index: int) -> Row:
        label, places, _, _ = terms[index]
        smoothing = (value_range(dof[label], ".2f"), _strengths(alpha, label)) if flexible else ()
        return label, f"{len(places):,}", *smoothing, *(_p_value(own[label]) for own in p_values)

    header = (
        ("flexible term", "functions", "effective dof", "alpha")
        if flexible
        else ("term", "functions")
    )
    titles = [f"p for {name}" for name in targets] if len(targets) > 1 else ["p"]
    return abridged((*header, *titles), range(len(terms)), row, limit)


def _tested_terms(model: Fitted) -> list[TermInfo]:
    terms = [] if model._estimates.is_lasso else model.terms
    return [term for term in terms if term.is_flexible or len(term.places) > 1]


def _untested(model: Fitted) -> Iterator[str]:
    reasons: dict[str, list[str]] = {}
    for term in _tested_terms(model):
        if np.isnan(model._tests.p_values(0)[term.label]):
            reasons.setdefault(model._tests.reason(term.label), []).append(term.label)
    for reason, labels in reasons.items():
        yield f"There is no p-value for {listed(labels)}: {reason}."


def _random_table(model: Fitted, limit: int | None) -> Table:
    deviations = model.random_std
    labels = list(deviations)

    def row(index: int) -> Row:
        return labels[index], value_range(deviations[labels[index]], ".5g")

    return abridged(("random effect", "standard deviation"), range(len(labels)), row, limit)


def _width_tables(model: Fitted, limit: int | None) -> Iterator[Table]:
    """For each radial factor, its inputs from the one along which it changes fastest."""
    schema, ranges = model.basis.resolved_schema, model.input_ranges
    for factor in dict.fromkeys(factor for term in model.basis.terms for factor in term.factors):
        if isinstance(factor.functions, RadialFamily):
            widths = factor.functions.geometry()[1]
            with np.errstate(divide="ignore"):
                shares = widths / np.array([ranges[c][2] - ranges[c][0] for c in factor.columns])
            units = [" s" * (schema.kinds[c] in ("time", "duration")) for c in factor.columns]
            rows = [
                (name, f"{width:.4g}{unit}", f"{share:.3g}")
                for name, width, unit, share in zip(
                    factor.input_names(schema), widths, units, shares, strict=True
                )
            ]
            header = (f"input of {factor.label(schema)}", "width", "width / range")
            order = np.argsort(shares, kind="stable").tolist()
            yield abridged(header, order, rows.__getitem__, limit)


def _strengths(alpha: Any, label: str) -> str:
    """A term's strength, or that of each margin or level of a product."""
    if not isinstance(alpha, dict):
        return value_range(alpha, ".3g")
    own = [value for key, value in alpha.items() if key == label or key.startswith(f"{label} [")]
    return listed([value_range(value, ".3g") for value in own])
