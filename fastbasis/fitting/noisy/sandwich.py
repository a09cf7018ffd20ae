"""Sandwich errors, which do not rely on the noise being as the model says.

With Σ the inverse of the penalised Gram matrix, S the penalty and B the variance of the score, the
covariance is Σ·(B + scale·S)·Σ. Its second part allows for the bias of smoothing. The scale is the
noise that the penalised directions really feel, and the strengths are chosen for it: otherwise the
curve would follow what the rows of a cluster have in common.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.bases import Basis
from fastbasis.dataset import Dataset
from fastbasis.fitting.noisy.directions import Directions, check_size, directions_of
from fastbasis.fitting.noisy.method import Fit, Method
from fastbasis.fitting.noisy.scores import Scores, by_clusters, by_rows, cluster_labels
from fastbasis.fitting.settings import Settings
from fastbasis.noise import Normal

_MOST_ROUNDS = 8
_SETTLED = 0.2  # In the log of the scale. A curve's dof changes by about a quarter of that.
_MOST_LEVERAGE = 0.5
_CLUSTERS_PER_DOF = 10  # With fewer, the curve may have taken up their errors.


class _Sandwich(NamedTuple):
    directions: Directions
    middle: np.ndarray  # B + scale·S, in those directions.
    scale: float
    model_scale: float  # What the model itself takes the scale to be.


class Robust:
    """A method of fitting, with sandwich errors. It is a method itself."""

    def __init__(self, method: Method, data: Dataset) -> None:
        self._method, self._data = method, data
        self._labels: np.ndarray | None = None
        self._scale: float | None = None  # It carries over from one basis to the next.

    def __call__(self, basis: Basis, settings: Settings, earlier: Fit | None) -> Fit:
        check_size(basis)
        fit = self._method(basis, settings._replace(scale=self._scale), earlier)
        n_rows, model = fit.training.n_rows, fit.model()
        if fit.noise.cov_type == "cluster" and self._labels is None:
            self._labels = cluster_labels(fit.training, self._data)
        n_clusters = 0 if self._labels is None else len(self._labels)
        if not model._sigmas[0] > 0:  # The fit is exact, and has no error bars to mend.
            return fit._replace(noise=fit.noise._replace(n_clusters=n_clusters))
        is_chosen = isinstance(settings.alpha, str) and fit.estimates.is_penalised
        if is_chosen and not self._scale and 0 < n_clusters < _CLUSTERS_PER_DOF * model.dof:
            self._scale = model._sigmas[0] ** 2 * n_rows / n_clusters  # The most that it can be.
            fit = self._method(basis, settings._replace(scale=self._scale), fit)
        found = self._sandwich(fit)
        for _ in range(_MOST_ROUNDS if is_chosen else 0):
            if abs(math.log(found.scale / (self._scale or found.model_scale))) < _SETTLED:
                break
            self._scale = found.scale
            fit = self._method(basis, settings._replace(scale=self._scale), fit)
            found = self._sandwich(fit)
        values, vectors = np.linalg.eigh(found.middle / found.model_scale)
        values = values.clip(1e-20)  # Above 0, so that the model's own covariance can be had again.
        posterior = found.directions.stretched(values, vectors)
        noise = fit.noise._replace(
            n_clusters=n_clusters,
            sandwich_ratios=tuple(values.tolist()),
            sandwich_prior=float(found.scale / found.model_scale),
        )
        return fit._replace(estimates=fit.estimates.with_posterior(posterior), noise=noise)

    def _sandwich(self, fit: Fit) -> _Sandwich:
        directions = directions_of(fit.training.basis, fit.estimates)
        training, root = fit.training, directions.root
        model = fit.model()
        n_rows, dof, model_scale = training.n_rows, model.dof, model._sigmas[0] ** 2
        scores = Scores(training, fit.estimates.working, fit.rows_of or training.rows_of)
        if self._labels is None:
            meat, n_groups, used = by_rows(scores, self._data, root), n_rows, dof / n_rows
        else:
            meat, used = by_clusters(self._labels, scores, self._data, root)
            n_groups = len(self._labels)
        meat *= fit.sandwich_factor
        # These are the corrections of statsmodels, which has none for HC1 under a family.
        correction = n_groups / (n_groups - 1) * (n_rows - 1) / max(n_rows - dof, 1)
        if self._labels is None and fit.noise.family != Normal():
            correction = 1.0
        if not fit.estimates.is_penalised:
            return _Sandwich(directions, correction * meat, model_scale, model_scale)
        gram = linalg.product(root.T, fit.state.sums.times(root))
        penalty = np.eye(len(gram)) - gram
        felt, expected = (penalty * meat).sum(), (penalty * gram).sum()
        scale = felt / expected if expected > 1e-9 and felt > 0 else model_scale
        # A residual is short by the share that the fit has taken up. This is much like HC3.
        correction = max(correction, 1 / (1 - min(used, _MOST_LEVERAGE)) ** 2)
        middle = correction * (meat + scale * penalty)
        return _Sandwich(directions, middle, correction * scale, model_scale)
