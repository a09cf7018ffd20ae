"""`Model.summary`: the fit as tables, in text or HTML."""

from __future__ import annotations

import functools
import html
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastbasis.bases.families.radial import RadialFamily
from fastbasis.bases.terms import numbered_repeats
from fastbasis.checks import count
from fastbasis.model.fitted import Fitted, TermInfo
from fastbasis.model.reports.notes import short_of_centres, used_up

Row = tuple[str, ...]

_MOST_TARGETS = 5
_LARGE_COUNT = 100  # Whole numbers that are all above this are more likely rounded measurements.
_LAST_ROWS = 3  # Of an abridged table.


class Table(NamedTuple):
    header: Row
    rows: list[Row]

    def as_text(self) -> str:
        lines = [tuple(map(_printable, row)) for row in (self.header, *self.rows)]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        header, *body = (
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines
        )
        return "\n".join(line.rstrip() for line in [header, "-" * len(header), *body])

    def as_html(self) -> str:
        def line(row: Row, tag: str) -> str:
            cells = (
                f'<{tag} style="text-align:{"right" if place else "left"}">'
                f"{html.escape(cell)}</{tag}>"
                for place, cell in enumerate(row)
            )
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(line(row, "td") for row in self.rows)
        return f"<table><thead>{line(self.header, 'th')}</thead><tbody>{body}</tbody></table>"


@dataclass(frozen=True, repr=False)
class Summary:
    """Sentences and tables. Print it, or leave it as the last value of a notebook's cell."""

    parts: tuple[str | Table, ...]

    def __repr__(self) -> str:
        return "\n\n".join(
            part.as_text() if isinstance(part, Table) else _printable(part) for part in self.parts
        )

    def _repr_html_(self) -> str:
        inside = "".join(
            part.as_html() if isinstance(part, Table) else f"<p>{html.escape(part)}</p>"
            for part in self.parts
        )
        # The classes keep MathJax, old and new, from reading "$" in a name as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{inside}</div>'


def summarise(model: Fitted, max_rows: int | None = 60) -> Summary:
    """The summary, with at most `max_rows` rows to a table. None shows all, for every target."""
    limit = None if max_rows is None else count("max_rows", max_rows, least=_LAST_ROWS + 2)
    targets = model.target_labels
    shown = targets if limit is None else targets[:_MOST_TARGETS]
    dropped = f" ({model.n_dropped:,} more dropped)" if model.n_dropped else ""
    tables = _lasso_tables if model._estimates.is_lasso else _coefficient_tables
    parts: list[str | Table] = [
        f"{_listed(targets, ', ')} ~ {_listed([term.label for term in model.terms], ' + ')}",
        f"{model.n_rows:,} rows{dropped}, {model.basis.n_functions:,} functions, "
        f"rank {model.rank:,}, effective dof {_range(model.dof, '.5g')}, "
        f"condition {model.condition:.2g}, route {model.route}",
        *model._remarks(),
        _fit_table(model, targets, limit),
        *tables(model, shown, len(targets) > 1, limit),
        _term_table(model, shown, limit, flexible=False),
        _term_table(model, shown, limit, flexible=True),
        _random_table(model, limit),
        *_width_tables(model, limit),
        *_untested(model),
        *_notes(model, len(targets) - len(shown)),
    ]
    return Summary(tuple(part for part in parts if not isinstance(part, Table) or part.rows))


def _listed(names: list[str], joint: str) -> str:
    return joint.join(names if len(names) <= 8 else [*names[:6], "...", names[-1]])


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

    listed = np.full(model.basis.n_functions + 1, model.has_intercept)
    for term in model.terms:
        listed[term.places + 1] = not term.is_flexible
    basis, names = model.basis, np.full(len(listed), "(intercept)", object)
    for own in basis.terms:  # Only these are named, since a flexible term can have millions.
        if listed[own.places + 1].any():
            names[own.places.ravel() + 1] = own.names(basis.resolved_schema)
    names[listed] = numbered_repeats(names[listed])
    coef = np.append(model.intercept, model.coef).reshape(len(names), -1)
    stderr = (model._stderrs if listed.any() else coef).reshape(len(names), -1)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = coef / stderr
    p = 2 * stdtr(model._spare_rows, -abs(t))

    def row(target: int, place: int) -> Row:
        at = place, target
        ratio = format(t[at], ".0f" if 1e3 <= abs(t[at]) < 1e9 else ".4g")
        return names[place], f"{coef[at]:.6g}", f"{stderr[at]:.3g}", ratio, _p_value(p[at])

    places = np.flatnonzero(listed).tolist()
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
        smoothing = (_range(dof[label], ".2f"), _strengths(alpha, label)) if flexible else ()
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
        yield f"There is no p-value for {_listed(labels, ', ')}: {reason}."


def _random_table(model: Fitted, limit: int | None) -> Table:
    deviations = model.random_std
    labels = list(deviations)

    def row(index: int) -> Row:
        return labels[index], _range(deviations[labels[index]], ".5g")

    return abridged(("random effect", "standard deviation"), range(len(labels)), row, limit)


def _range(values: float | np.ndarray, form: str) -> str:
    """A number, or the least and the greatest of those of the targets."""
    return " to ".join(dict.fromkeys(format(end(values), form) for end in (np.min, np.max)))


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
        return _range(alpha, ".3g")
    own = [value for key, value in alpha.items() if key == label or key.startswith(f"{label} [")]
    return _listed([_range(value, ".3g") for value in own], ", ")


def _notes(model: Fitted, n_hidden_targets: int) -> Iterator[str]:
    if not isinstance(model.alpha, dict) and np.any(model.alpha):
        alpha = _range(model.alpha, ".3g")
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
            f"The data does not determine {_listed(names, ', ')}. These are not estimable: other "
            f"values fit as well, so they have no standard error."
        )
    notes = (whole_number_note(model, target) for target in range(len(model.target_labels)))
    yield from (" ".join(note) for note in itertools.islice(filter(None, notes), _MOST_TARGETS))
    if coarse := list(used_up(model)):
        yield (
            f"The knots of {_listed(coarse, ', ')} are used up, so the fit misses detail and its "
            f"intervals are too narrow. Give more knots, or no count."
        )
    if crowded := list(short_of_centres(model)):
        yield (
            f"The fit uses nearly all the centres of {_listed(crowded, ', ')}, so more of them "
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
    """The coefficients that are, with a flexible term named as a whole, and the intercept last."""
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


def abridged(
    header: Row, keys: Sequence[int], row: Callable[[int], Row], limit: int | None
) -> Table:
    """A row for each key. Only those that are shown are formatted."""
    if limit is None or len(keys) <= limit:
        return Table(header, list(map(row, keys)))
    gap = (f"... {len(keys) - limit + 1:,} more", *[""] * (len(header) - 1))
    first, last = keys[: limit - _LAST_ROWS - 1], keys[-_LAST_ROWS:]
    return Table(header, [*map(row, first), gap, *map(row, last)])


def _printable(text: str) -> str:
    """With line breaks and terminal codes spelled out, as names may hold anything."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
