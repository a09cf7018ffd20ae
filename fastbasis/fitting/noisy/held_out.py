"""Held-out deviance under a family of noise, which takes a fit for each fold and strength."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from fastbasis.bases import Basis
from fastbasis.dataset import Advance, Dataset
from fastbasis.estimation import Solver
from fastbasis.fitting.noisy.family import SeparationError, fit_family
from fastbasis.fitting.settings import Settings
from fastbasis.model.other_noise import NoisyModel
from fastbasis.noise import Likelihood
from fastbasis.noise.record import Noise
from fastbasis.sources import Chunk
from fastbasis.sources.source import Header, OneChunk

_EMPTYING_ALPHA = 1e100  # Under it, a lasso leaves the intercept alone.
_PATH_STEP = 4  # Each strength costs passes, so fewer are tried than under Gaussian noise.


def lasso_alphas(data: Dataset, noise: Noise, basis: Basis, intercept: bool) -> list[float]:
    """Strengths in even ratios, down from the least at which every coefficient is 0."""
    empty = fit_family(data, noise, basis, Settings(_EMPTYING_ALPHA, "lasso", intercept), None)
    return Solver(empty.state, intercept=intercept).lasso.alphas()[::_PATH_STEP].tolist()


def mean_deviances(
    data: Dataset,
    noise: Noise,
    basis: Basis,
    folds: Iterable[tuple[Hashable, Basis]],
    candidates: Sequence[Settings],
) -> np.ndarray:
    """The held-out deviance of each candidate: infinite if a fit's rows are perfectly separated.

    `folds` has the label of each fold among the source's groups, and the basis to fit without it.
    """
    judge = noise.family
    if judge.shapes:  # Deviances can be compared only under the same shapes.
        judge = fit_family(data, noise, basis, Settings(), None).noise.family
    totals, separation = np.zeros(len(candidates) + 1), None
    for label, own_basis in folds:
        rest, latest, models = _only(data, label, is_inside=False), None, {}
        for index, settings in enumerate(candidates):
            try:
                latest = fit_family(rest, noise, own_basis, settings, latest)
                models[index] = NoisyModel(latest.training, latest.estimates, latest.noise)
            except SeparationError as error:
                totals[index], separation = np.inf, error
        if separation and np.isinf(totals[:-1]).all():
            separation.add_note(f"This was without the fold {label!r}.")
            raise separation
        assert latest is not None
        of_chunk = functools.partial(
            _deviances, judge, Header.of(data.source), list(models.values())
        )
        totals[[*models, -1]] += _only(data, label, is_inside=True).total(latest.training, of_chunk)
    return totals[:-1] / totals[-1]


def _only(data: Dataset, label: Hashable, *, is_inside: bool) -> Dataset:
    """The rows inside a fold, or those outside it. The others get the weight 0."""
    return data.mapped(functools.partial(_masked, label, is_inside))


def _masked(label: Hashable, is_inside: bool, chunk: Chunk) -> Chunk:
    is_kept = [(value == label) == is_inside for value in chunk.group_labels.values.tolist()]
    is_kept.append(True)  # A row without a label stays, so that it is dropped as missing.
    weights = 1.0 if chunk.weights is None else chunk.weights
    return chunk._replace(
        weights=np.where(np.array(is_kept)[chunk.group_labels.codes], weights, 0.0)
    )


def _deviances(
    judge: Likelihood, header: Header, models: list[NoisyModel], chunk: Chunk, advance: Advance
) -> Any:
    """Each model's deviance on some rows, and then their weight."""
    assert chunk.weights is not None
    y, rows = chunk.targets[0][:, 0].astype(np.float64), OneChunk(header, chunk)
    with np.errstate(over="ignore"):
        each = [judge.deviance(y, own.predict(rows).ravel(), chunk.weights).sum() for own in models]
    return np.array([*each, chunk.weights.sum()])
