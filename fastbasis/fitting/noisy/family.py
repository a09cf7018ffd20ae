"""A fit under a family of noise: where Newton's method starts, and what is made of its end."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastbasis.bases import Basis
from fastbasis.dataset import Dataset
from fastbasis.design.rows import Rows
from fastbasis.design.training import Training
from fastbasis.fitting.noisy.method import Fit
from fastbasis.fitting.noisy.newton import CLOSE, EXACT, MOST_PASSES, Newton, Outcome, Step
from fastbasis.fitting.noisy.sweep import Sweep
from fastbasis.fitting.resolving import resolved_for_fit, sample_of
from fastbasis.fitting.settings import Settings
from fastbasis.fitting.widths import Purpose, has_open_widths
from fastbasis.gram.state import State
from fastbasis.model.predicting.scoring import r_squared
from fastbasis.noise import Likelihood
from fastbasis.noise.record import Noise
from fastbasis.sources import Chunk, screen

_SAMPLE_ROWS = 1 << 15
_SAMPLE_ROWS_PER_FUNCTION = 200
_MOST_SAMPLE_VALUES = 1 << 22
_MANY_ROWS = 4  # Times the sample's.
_MOST_SAMPLE_STEPS = 25


class SeparationError(ValueError):
    """The basis tells every row's outcome for certain, so the likelihood has no maximum."""


def resolved_under(asked: Basis, data: Dataset, noise: Noise, purpose: Purpose) -> Basis:
    """Radial widths are learned from the targets on the link's scale.

    Outliers would sway them, so under Student's noise they are learned again from a fit's weights.
    """

    def resolved(change: Callable[[Chunk], Chunk]) -> Basis:
        return resolved_for_fit(asked, data.mapped(change), purpose)

    basis = resolved(functools.partial(_on_link_scale, noise.family))
    if noise.family.name != "student" or not has_open_widths(asked):
        return basis
    for _ in range(2):  # Huge outliers spoil the first widths so much that the fit is poor too.
        fit = fit_family(data, noise, basis, Settings(), None)
        basis = resolved(functools.partial(_reweighted, fit.rows_of or fit.training.rows_of))
    return basis


def _reweighted(rows_of: Callable[[Chunk], Rows], chunk: Chunk) -> Chunk:
    """The chunk with its working targets and weights. Unusable rows get the weight 0."""
    working = np.zeros((chunk.n_rows, 2))
    for piece, _ in screen(chunk._replace(first_row=0, selected=None), "drop"):
        if piece.n_rows:
            working[piece.positions()] = rows_of(piece).blocks[-1]
    return chunk._replace(targets=(working[:, :1],), weights=working[:, 1])


def _on_link_scale(family: Likelihood, chunk: Chunk) -> Chunk:
    family.check_targets(chunk)
    with np.errstate(all="ignore"):
        targets = family.start(chunk.targets[0].astype(np.float64))
        if chunk.offsets is not None:
            targets = targets - np.where(np.isfinite(chunk.offsets), chunk.offsets, 0)[:, None]
    return chunk._replace(targets=(targets,))


def fit_family(
    data: Dataset, noise: Noise, basis: Basis, settings: Settings, earlier: Fit | None
) -> Fit:
    empty = State.empty(basis, data.source.targets)
    start, n_usable = None, earlier.training.n_rows if earlier else None
    if earlier and not earlier.noise.problem:
        start = Step(earlier.noise.family, earlier.state, earlier.estimates, 1.0)
    elif size := _sample_size(empty.training, data):
        checked = data.mapped(noise.family.check_targets)
        sample, n_usable = sample_of(checked, data.request_of(empty.training), size)
        if sample and n_usable > _MANY_ROWS * size:
            sample.targets = data.source.targets
            sampled = replace(data.silent(), source=sample)
            rough = Newton(sampled, empty, settings, noise.family, None)
            start = rough.step if rough.approach(_MOST_SAMPLE_STEPS) else None
    newton = Newton(data, empty, settings, noise.family, start, n_usable)
    is_large = newton.counts.n_rows > _MANY_ROWS * _SAMPLE_ROWS
    tolerance = CLOSE if is_large and newton.is_choosing else EXACT
    return _finished(newton.converge(tolerance, is_observed=noise.cov_type != "model"), noise)


def _sample_size(training: Training, data: Dataset) -> int:
    """A rough fit to so many rows saves most of the passes over them all. 0 if it would not pay."""
    size = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_FUNCTION * training.form.size)
    is_small = (data.source.n_rows or np.inf) <= _MANY_ROWS * size
    n_values = size * len(training.form.reader.request.numbers)
    return size if 0 < n_values <= _MOST_SAMPLE_VALUES and not is_small else 0


def _finished(outcome: Outcome, noise: Noise) -> Fit:
    step, counts, totals = outcome.last, outcome.counts, outcome.totals
    family = step.family
    scale = family.scale(totals.moments, counts.n_rows, 0.0 if family.is_count else step.dof)
    explained = r_squared(np.array(totals.unexplained), np.array(totals.null_deviance))
    log_likelihood = totals.saturated - totals.deviance / (2 * family.noise_scale(step.scale))
    working = step.state.training
    misfit = working.n_rows * math.log(2 * math.pi * step.scale)
    misfit += step.estimates.rss[0] / step.scale
    noise = noise._replace(
        family=family,
        scale=float(scale),
        deviance=max(float(totals.deviance), 0.0),
        log_likelihood=float(log_likelihood),
        working_likelihood=float(working.log_weights - misfit) / 2,
        explained=float(explained),
        problem=_problem(outcome),
    )
    training = step.state.training._replace(
        n_rows=counts.n_rows, n_dropped=counts.n_dropped, log_weights=float(counts.log_weights)
    )
    sweep = Sweep(family, State.without_rows(training), step.position, counts, is_expected=True)
    rows_of = functools.partial(_working_rows, sweep)
    factor = family.sandwich_factor(totals.moments)
    return Fit(step.state, training, step.estimates, noise, rows_of, factor)


def _working_rows(sweep: Sweep, chunk: Chunk) -> Rows:
    return sweep.working_rows(chunk)[0]


def _problem(outcome: Outcome) -> str | None:
    """Why the fit did not converge, if it did not. Complete separation is an error."""
    if outcome.is_converged:
        return None
    if outcome.drift is None:
        return (
            f"The fit did not converge in {MOST_PASSES} passes over the rows. Use fewer functions, "
            f"or a larger alpha."
        )
    step, counts = outcome.last, outcome.counts
    remedy = "Give a number such as alpha=1 for a ridge penalty"
    if step.state.training.columns.weight < 1e-5 * counts.weight / counts.n_rows:
        mean = counts.targets / counts.weight
        if mean in step.family.limits:
            raise SeparationError(
                f"Every target is {mean:g}. With a single class the separation is complete, and "
                f"the intercept has no finite estimate. Check y."
            )
        raise SeparationError(
            f"The classes are perfectly separated: the basis tells every row's outcome for "
            f"certain, so the coefficients have no finite estimate. {remedy}, or leave out the "
            f"input that gives the outcome away."
        )
    changes, coef = abs(outcome.drift[1:, 0]), abs(step.estimates.user[1:, 0])
    places = np.flatnonzero((changes > 0.005 * coef) & (changes > 1e-6 * changes.max(initial=0)))
    names = step.state.training.basis.names
    listed = ", ".join(repr(names[place]) for place in places[:3]) + ", ..." * (len(places) > 3)
    ends = " or all 1" * (step.family.limits[1] == 1)
    return (
        f"The fit did not converge, because of separation: the basis sets apart some rows whose "
        f"targets are all 0{ends}. The predictions hold, but some coefficients ({listed}) have no "
        f"finite estimate. {remedy}, or use Random() for a factor with rare levels."
    )
