"""`Model.check`: what the residuals say against a model, and the argument that cures each fault."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastbasis.bases.terms import Term
from fastbasis.model.fitted import Fitted
from fastbasis.model.reports import residuals as tests
from fastbasis.model.reports.notes import whole_number_note
from fastbasis.model.reports.tables import Summary
from fastbasis.sources import Chunk, Missing, Source, screen
from fastbasis.sources.source import OneChunk

if TYPE_CHECKING:
    from fastbasis.model.model import Model

_LEVEL = 1e-3  # The most often that each test may speak against a sound model.
_LEAST_ROWS = 20
_SAMPLE_ROWS, _SAMPLE_VALUES = 100_000, 2_000_000
_N_LAGS = 20
_NORMAL_QUARTILE = 0.67449  # The median size of a standard normal error.
_MOST_MISFIT = 0.3  # Beyond this share of the residuals, they say little about the noise.
_SPREAD_BY_OUTLIERS = 3.0  # They pull the fit unevenly, which changes the spread up to this much.
# A residual is mere rounding below these shares of its target's size and of its deviation.
_LEVEL_ROUNDING, _SPREAD_ROUNDING = 1e-12, 1e-8
_COUNTED_BY = {
    "Spline": "knots",
    "Gaussian": "centers",
    "Radial": "centers",
    "Sigmoid": "centers",
    "Surface": "size",
    "Fourier": "order",
    "Polynomial": "degree",
}


class Finding(NamedTuple):
    kind: str
    """"too few functions", "correlated errors", "uneven errors", "heavy tails" or "family"."""
    target: str
    evidence: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.kind.capitalize()} ({self.target}): {self.evidence} {self.remedy}"


class Residuals(NamedTuple):
    """A random sample of the rows, and what needs them all. Arrays have a last axis of targets."""

    inputs: np.ndarray  # The numeric ones, (n, D).
    means: np.ndarray
    standardised: np.ndarray  # Each over the deviation that the model gives its noise.
    correlations: np.ndarray  # Of the rows in order, by lag from 0.
    n_rows: int


@dataclass(frozen=True, repr=False, eq=False)
class Check:
    """Print it, or leave it as the last value of a notebook's cell."""

    findings: tuple[Finding, ...]
    model: Fitted
    residuals: Residuals

    def plot(self, ax: Any = None, *, target: int | str = 0) -> Any:
        """Draw the residuals against the fit and an input, their quantiles and correlations."""
        from fastbasis.plotting import plot_check

        return plot_check(self, ax, target)

    def _summary(self) -> Summary:
        quiet = f"The residuals of {self.residuals.n_rows:,} rows show nothing amiss."
        return Summary(tuple(map(str, self.findings)) or (quiet,))

    def __repr__(self) -> str:
        return repr(self._summary())

    def _repr_html_(self) -> str:
        return self._summary()._repr_html_()


def check(model: Model, source: Source, missing: Missing) -> Check:
    residuals = _read(model, source, missing)
    shares = [tests.rank_shares(column) for column in residuals.inputs.T]
    findings = (
        Finding(kind, label, evidence, remedy)
        for target, label in enumerate(model.target_labels)
        for kind, evidence, remedy in _findings(model, residuals, shares, target)
    )
    return Check(tuple(findings), model, residuals)


def _read(model: Model, source: Source, missing: Missing) -> Residuals:
    """Read the rows once. Those with the least random keys are the sample, whatever the chunks."""
    training = model._training
    n_inputs, n_targets = len(training.form.degrees), training.targets.n_columns
    width = 1 + n_inputs + 2 * n_targets
    size = int(np.clip(_SAMPLE_VALUES // width, 1000, _SAMPLE_ROWS))
    rng, parts, n_kept, threshold, n_rows = np.random.default_rng(0), [], 0, 1.0, 0
    products, recent = np.zeros((_N_LAGS + 1, n_targets)), np.zeros((_N_LAGS, n_targets))
    for whole in training.chunks_of(source):
        for chunk in (own for piece, _ in screen(whole, missing) for own in piece.pieces(size)):
            means, errors = _standardised(model, source, chunk)
            recent = np.vstack([recent[-_N_LAGS:], errors])
            for lag in range(_N_LAGS + 1):
                earlier = recent[_N_LAGS - lag :][: len(errors)]
                products[lag] += np.einsum("nk,nk->k", errors, earlier)
            keys = rng.random((chunk.n_rows, 1))
            parts.append(np.hstack([keys, *chunk.numbers, means, errors])[keys[:, 0] <= threshold])
            n_rows, n_kept = n_rows + chunk.n_rows, n_kept + len(parts[-1])
            if n_kept > 2 * size:
                parts = [_with_least_keys(parts, size)]
                n_kept, threshold = size, parts[0][:, 0].max()
    if n_rows < _LEAST_ROWS:
        raise ValueError(f"A check needs {_LEAST_ROWS} or more usable rows, not {n_rows}.")
    sample = _with_least_keys(parts, size)[:, 1:]
    inputs, means, errors = np.hsplit(sample, [n_inputs, n_inputs + n_targets])
    return Residuals(inputs, means, errors, products / np.maximum(products[0], 1e-300), n_rows)


def _standardised(model: Model, source: Source, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    """The means, and Pearson's residuals. Under Gaussian noise, mere rounding counts as 0."""
    noise, columns = model._noise, model._training.columns
    noise.require_offsets(chunk.offsets)
    targets = np.hstack(chunk.targets, dtype=np.float64)
    means = model.predict(OneChunk(source, chunk)).reshape(targets.shape)
    errors, weights = targets - means, 1.0 if chunk.weights is None else chunk.weights[:, None]
    if model.family != "gaussian":
        variances = noise.family.variance(means, weights, noise.scale)
        return means, errors / np.sqrt(np.maximum(variances, 1e-100))
    rounding = _LEVEL_ROUNDING * columns.magnitudes + _SPREAD_ROUNDING * columns.deviation
    errors[abs(errors) < rounding[-targets.shape[1] :]] = 0.0
    return means, errors * np.sqrt(weights) / np.where(model.sigma > 0, model.sigma, 1.0)


def _with_least_keys(parts: list[np.ndarray], size: int) -> np.ndarray:
    rows = np.vstack(parts)
    return rows if len(rows) <= size else rows[rows[:, 0].argpartition(size)[:size]]


def _findings(
    model: Fitted, sample: Residuals, shares: list[np.ndarray], target: int
) -> Iterator[tuple[str, str, str]]:
    errors, means = sample.standardised[:, target], sample.means[:, target]
    correlations, level = sample.correlations[:, target], _LEVEL / sample.means.shape[1]
    dof = float(np.broadcast_to(model.dof, sample.means.shape[1])[target])
    if not errors.any():
        return
    correlation = tests.noise_correlation(correlations, sample.n_rows)
    inflation = 1 + 2 * correlation / (1 - correlation) * len(errors) / sample.n_rows
    fit_share = 0.0 if sample.n_rows == model.n_rows else len(errors) / model.effective_rows
    chance = tests.Chance(level, inflation, dof, fit_share)
    patterns = tests.patterns(shares, errors, chance)
    for pattern in patterns:
        yield "too few functions", *_misfit(model, pattern)
    first = correlations[1]
    beyond = max(abs(first) - abs(model.ar1), 0) * np.sign(first)
    is_correlated = tests.is_correlated(beyond, sample.n_rows, dof, level)
    if is_correlated and (correlation or not patterns) and not model._noise.n_clusters:
        allows_ar1 = model.family == "gaussian"
        yield (
            "correlated errors",
            f"The residuals of neighbouring rows have a correlation of {first:.2f}.",
            "Pass "
            + 'ar1="auto" for a time series, or ' * allows_ar1
            + "clusters= for rows that belong together.",
        )
    if sum(pattern.share for pattern in patterns) > _MOST_MISFIT:
        return
    for inputs, _, side in patterns:
        cells = tests.cells_of([shares[place] for place in inputs], side)
        errors = errors - tests.cell_means(cells, errors)
    yield from _noise_findings(model, [*shares, tests.rank_shares(means)], errors, chance, target)


def _noise_findings(
    model: Fitted, shares: list[np.ndarray], errors: np.ndarray, chance: tests.Chance, target: int
) -> Iterator[tuple[str, str, str]]:
    """The last of the shares are those of the fitted means."""
    is_robust = model._noise.cov_type != "model"
    if model._noise.family.is_count:  # Their residuals are uneven and skewed by nature.
        if not is_robust and tests.is_overdispersed(errors, chance.level):
            remedy = 'family="negative_binomial", or ' * (model.family == "poisson")
            yield (
                "uneven errors",
                f"The residuals have {np.mean(errors**2):.1f} times the family's variance.",
                f'Pass {remedy}cov_type="HC1" for error bars that hold.',
            )
        return
    spread = tests.uneven_spread(shares, errors, chance)
    note = whole_number_note(model, target)
    is_binary = note and model._training.columns.high[len(shares) - 1 + target] == 1
    errors = errors / spread.sizes if spread else errors
    is_heavy = model.family == "gaussian" and tests.has_heavy_tails(errors, chance.level)
    if spread and is_heavy and spread.ratio < _SPREAD_BY_OUTLIERS:
        spread = None
    if note and (is_binary or spread or is_heavy):
        yield "family", *note
    if is_binary:
        return
    if spread and not is_robust:
        along = [*input_names(model), "the fitted value"][spread.place]
        yield (
            "uneven errors",
            f"The residuals' spread changes by a factor of {spread.ratio:.1f} along {along}.",
            'Pass cov_type="HC1" for error bars that hold, or sample_weight= with 1 / variance.',
        )
    if is_heavy:
        deviations = abs(errors - np.median(errors))
        share = np.mean(deviations > 3 * np.median(deviations) / _NORMAL_QUARTILE)
        yield (
            "heavy tails",
            f"Of the residuals, {share:.1%} lie beyond three robust standard deviations, where "
            f"0.3% of normal ones do.",
            'Pass family="student", which outliers do not sway.',
        )


def input_names(model: Fitted) -> list[str]:
    """The names of the numeric inputs."""
    return [model.basis.resolved_schema.name(column) for column in model.input_ranges]


def _misfit(model: Fitted, pattern: tests.Pattern) -> tuple[str, str]:
    """The evidence and the remedy."""
    columns = [list(model.input_ranges)[place] for place in pattern.inputs]
    schema = model.basis.resolved_schema
    evidence = (
        f"A pattern in {' and '.join(map(schema.name, columns))} explains {pattern.share:.1%} of "
        f"the residuals' variance."
    )
    terms = [term for term in model.basis.terms if set(columns) <= set(term.columns)]
    if raises := list(dict.fromkeys(_counts(terms, columns, model))):
        is_fixed = isinstance(model.alpha, float) and model.alpha > 0
        return evidence, f"Raise {' or '.join(raises)}{', or lower alpha=' * is_fixed}."
    named = (repr(schema.names[column] if schema.names else column) for column in columns)
    return evidence, f"Add {' * '.join(f'Spline().on({name})' for name in named)} to the basis."


def _counts(terms: list[Term], columns: list[int], model: Fitted) -> Iterator[str]:
    """The arguments that would give these terms more functions of these columns."""
    for factor in (factor for term in terms for factor in term.factors):
        argument = _COUNTED_BY.get(type(factor.functions).__name__)
        if argument and not set(columns).isdisjoint(factor.columns):
            yield f"{argument}= of {factor.label(model.basis.resolved_schema)}"
