"""Sandwich errors: Σ·B·Σ, where B sums the outer products of the rows' or the clusters' scores."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from fastbasis import linalg
from fastbasis.dataset import Dataset, Partition
from fastbasis.design.rows import BATCH_BYTES, Rows
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates
from fastbasis.fitting.noisy.problem import Fit
from fastbasis.gram.state import State
from fastbasis.model.generalised import noisy_model
from fastbasis.noise import Normal
from fastbasis.sources import Chunk, find_labels
from fastbasis.sources.labels import label_array

_MOST_VALUES = 1 << 24  # Of the clusters' sums in one pass. More clusters take more passes.


class _Scores(NamedTuple):
    """Gives a chunk's inputs, and each row's weight times its residual."""

    training: Training
    coef: np.ndarray
    rows_of: Callable[[Chunk], Rows]

    def __call__(self, chunk: Chunk) -> tuple[list[np.ndarray], np.ndarray]:
        rows = self.rows_of(chunk)
        inputs, targets, weights = rows.split(self.training.form.reader.n_columns)
        return inputs, weights * (targets - self.training.design().matvec(rows, self.coef))[:, 0]


def with_sandwich(fit: Fit, data: Dataset) -> Fit:
    """The same fit, with a covariance that does not rely on the noise being as the model says.

    Under a penalty S it is Σ·(B + scale·S)·Σ, which keeps the allowance for the bias of smoothing.
    The corrections for few rows or clusters are those of statsmodels.
    """
    training, estimates, noise = fit.training, fit.estimates, fit.noise
    model, root = noisy_model(training, estimates, noise), estimates.posterior.working_root
    scale, n_rows = model._sigmas[0] ** 2, training.n_rows
    scores = _Scores(training, estimates.working, fit.rows_of or training.rows_of)
    if noise.cov_type == "HC1":
        meat = linalg.product(root.T, _by_rows(scores, data).sums.times(root))
        correction = n_rows if noise.family == Normal() else n_rows - model.dof
    else:
        meat, n_clusters = _by_clusters(scores, data, root)
        correction = (n_rows - 1) * n_clusters / (n_clusters - 1)
        noise = noise._replace(n_clusters=n_clusters)
    if not (scale > 0 and n_rows > model.dof):  # The fit is exact, and has no error bars to mend.
        return fit._replace(noise=noise)
    meat *= fit.sandwich_factor * correction / (n_rows - model.dof) / scale
    if np.any(list(model.alpha.values()) if isinstance(model.alpha, dict) else model.alpha):
        meat += np.eye(len(meat)) - linalg.product(root.T, fit.state.sums.times(root))
    values, vectors = np.linalg.eigh(meat)
    return fit._replace(estimates=_mixed(estimates, vectors * np.sqrt(values.clip(0))), noise=noise)


def _mixed(estimates: Estimates, mixing: np.ndarray) -> Estimates:
    posterior = estimates.posterior
    posterior = posterior._replace(
        working_root=linalg.product(posterior.working_root, mixing),
        user_root=linalg.product(posterior.user_root, mixing),
    )
    return estimates.with_posterior(posterior)


def _by_rows(scores: _Scores, data: Dataset) -> State:
    """The sums of the rows, with the squared scores as weights."""
    read = functools.partial(_read_rows, scores)
    state = data.reduce(data.request_of(scores.training), read, State.merged)
    return state.rescaled(scores.training.scaling)


def _read_rows(scores: _Scores, partition: Partition) -> State:
    state = State.empty(scores.training.basis, scores.training.targets)
    for chunk, _ in partition.usable(scores.training):
        if chunk.n_rows:
            inputs, values = scores(chunk)
            last = np.column_stack([np.zeros(len(values)), np.square(values)])
            state = state.with_finite_rows(Rows([*inputs, last], True))
    return state.flushed()


def _by_clusters(scores: _Scores, data: Dataset, root: np.ndarray) -> tuple[np.ndarray, int]:
    """rootᵀ·B·root, and the number of clusters."""
    training = scores.training
    read = functools.partial(_read_labels, training)
    labels = label_array(list(data.silent().reduce(data.request_of(training), read, operator.or_)))
    if len(labels) < 2:
        raise ValueError(
            "Clustered errors need two or more clusters, and dozens to be reliable, but all rows "
            "have the same label. Give smaller clusters."
        )
    meat = np.zeros((root.shape[1],) * 2)
    for some in np.array_split(labels, -(-len(labels) * len(root) // _MOST_VALUES)):
        read_sums = functools.partial(_read_clusters, scores, some)
        sums = data.reduce(data.request_of(training), read_sums, operator.add)
        meat += linalg.cross(linalg.product(sums, root))
    return meat, len(labels)


def _read_labels(training: Training, partition: Partition) -> dict[object, None]:
    labels: dict[object, None] = {}
    for chunk, _ in partition.usable(training):
        assert chunk.groups is not None
        codes, values = chunk.groups
        labels |= dict.fromkeys(values[np.bincount(codes, minlength=len(values)) > 0].tolist())
    return labels


def _read_clusters(scores: _Scores, labels: np.ndarray, partition: Partition) -> np.ndarray:
    """Φᵀ·scores over the rows of each of these clusters."""
    design = scores.training.design()
    sums = np.zeros((len(labels), design.form.size))
    for chunk, _ in partition.usable(scores.training):
        assert chunk.groups is not None
        owners = find_labels(labels, chunk.groups.values)[chunk.groups.codes]
        if not (is_wanted := owners >= 0).any():
            continue
        inputs, values = scores(chunk if is_wanted.all() else chunk.take(is_wanted))
        rows, owners = Rows([*inputs, values[:, None]], False), owners[is_wanted]
        step = max(64, BATCH_BYTES // (8 * design.size))
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            present, places = np.unique(owners[part], return_inverse=True)
            adding = csc_array((values[part], places, np.arange(len(places) + 1)))
            sums[present] += (adding @ design.matrix(rows[part]))[:, :-1]
    return sums
