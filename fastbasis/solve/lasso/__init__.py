"""The lasso on a triangular factor: rss + alpha·‖coef‖₁, at given strengths or a chosen one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.solve.inference.posterior import Posterior
from fastbasis.solve.lasso.path import Stretch, follow
from fastbasis.solve.matrices import Matrix
from fastbasis.solve.penalties import check_targets
from fastbasis.solve.problem import Factor

_CAUTION = 0.2  # How far "auto" leans from generalised cross-validation to the corrected AIC.
_PATIENCE = 3  # The search ends once the fits have about this many times the best one's size.
_N_ALPHAS = 100
_LEAST_SHARE = 1e-9  # Of the strength before it, for one that stands in for 0.


class LassoFit(NamedTuple):
    """Arrays have a last axis of targets."""

    alphas: np.ndarray
    working: np.ndarray
    user: np.ndarray  # The intercept, then `coef`.
    rss: np.ndarray

    def posterior(self, intercept: bool) -> Posterior:
        """It has no directions, and gives a degree of freedom to each coefficient that is not 0."""
        shares = (self.user != 0).astype(float)
        shares[0], n_targets = intercept, len(self.rss)
        working, user = self.working[:, :0], self.user[:, :0]
        variances = np.empty((0, n_targets)) if n_targets > 1 else None
        return Posterior(working, user, shares, variances, working, user)


class Lasso:
    """The problem in the user's own coefficients, since those are what the penalty counts.

    Args:
        conversion: The working coefficients are this matrix times the intercept and `coef`.
        noise: How much of each working column is rounding.
        shift: What was taken from the targets. None means that there is no intercept.
    """

    def __init__(
        self,
        factor: Factor,
        conversion: Matrix,
        noise: np.ndarray,
        n_rows: float,
        shift: np.ndarray | None,
    ) -> None:
        intercept = shift is not None
        root, targets = factor.upper[:, np.argsort(factor.order)], factor.rhs
        noise = np.maximum(noise, 1e-15 * linalg.column_norms(root))
        self._means, self._target_means = np.zeros(len(root)), np.zeros(targets.shape[1])
        if shift is not None:
            # Centring the working functions keeps the digits of inputs far from 0.
            ones = root[:, 0].copy()
            self._means = ones @ root / (ones @ ones)
            self._target_means = ones @ targets / (ones @ ones)
            root -= np.outer(ones, self._means)
            targets = targets - np.outer(ones, self._target_means)
            root[:, 0] = noise[0] = 0.0
            self._target_means += shift
        self._conversion, self._has_intercept = conversion[:, 1:], intercept
        is_used = root.any(axis=1)
        self._data = linalg.product(root[is_used], self._conversion)
        self._noise, self._n_rows = abs(self._conversion).T @ noise, n_rows - intercept
        self._targets = targets[is_used]
        self._leftover = factor.leftover + np.square(targets[~is_used]).sum(axis=0)

    def _path(self, target: int) -> Iterator[Stretch]:
        return follow(self._data, self._targets[:, target], self._leftover[target], self._noise)

    def alphas(self) -> np.ndarray:
        """Strengths in even ratios, from where every coefficient is 0 to where the last changes."""
        paths = map(self._path, range(len(self._leftover)))
        turns = [stretch.low for path in paths for stretch in path if stretch.low]
        high = max(turns, default=1.0)
        low = np.clip(min(turns, default=0), 1e-9 * high, 1e-3 * high)
        return np.geomspace(high, low, _N_ALPHAS)

    def at(self, alphas: np.ndarray) -> list[LassoFit]:
        """The fit at each row of strengths, which has one column or one for each target."""
        n_targets = len(self._leftover)
        check_targets(alphas, n_targets)
        alphas = np.broadcast_to(alphas, (len(alphas), n_targets))
        coef = np.zeros((len(alphas), self._data.shape[1], alphas.shape[1]))
        rss = np.empty(alphas.shape)
        for target, own in enumerate(alphas.T):
            waiting = np.argsort(own).tolist()
            for stretch in self._path(target):
                while waiting and (alpha := own[waiting[-1]]) >= stretch.low:
                    index = waiting.pop()
                    coef[index, stretch.places, target] = stretch.coef(alpha)
                    rss[index, target] = stretch.rss(alpha)
                if not waiting:
                    break
        return list(map(self._fit, alphas, coef, rss))

    def chosen(self, method: str, scale: float | None) -> LassoFit:
        """The fit at the best strength for each target. `scale` is the noise's variance, if known.

        The count of coefficients that are not 0 is the lasso's degrees of freedom. Within a stretch
        that count is fixed, so only the lower ends need be compared.
        """
        alphas, rss = np.empty((2, len(self._leftover)))
        coef = np.zeros((self._data.shape[1], len(rss)))
        for target in range(len(rss)):
            path = self._path(target)
            best = next(path)
            floor = 1e-28 * best.least_rss + 1e-300  # An exact fit leaves only rounding.
            least = self._score(method, scale, best.least_rss + floor, 0)
            for stretch in path:
                count, misfit = len(stretch.places), stretch.rss(stretch.low) + floor
                if count > _PATIENCE * (len(best.places) + 50):
                    break
                if (score := self._score(method, scale, misfit, count)) < least:
                    best, least = stretch, score
            # A strength of 0 would ask for least squares on all the functions.
            alpha = best.low or (_LEAST_SHARE * best.high if len(best.places) else 1.0)
            alphas[target], rss[target] = alpha, best.rss(alpha)
            coef[best.places, target] = best.coef(alpha)
        return self._fit(alphas, coef, rss)

    def _score(self, method: str, scale: float | None, rss: float, count: int) -> float:
        """With few rows to spare, GCV is drawn to exact fits, and the corrected AIC is too shy."""
        if scale is not None:
            return rss / scale + 2 * count
        if (spare := self._n_rows - count) < 1:
            return np.inf
        caution, by_gcv = _CAUTION * (method == "auto"), 2 * np.log(self._n_rows / spare)
        return np.log(rss) + (1 - caution) * by_gcv + caution * 2 * count / spare

    def _fit(self, alphas: np.ndarray, coef: np.ndarray, rss: np.ndarray) -> LassoFit:
        working = linalg.product(self._conversion, coef)
        intercept = np.zeros(len(rss))
        if self._has_intercept:
            constant = self._target_means - self._means[1:] @ working[1:]
            intercept, working[0] = constant - working[0], constant
        return LassoFit(alphas, working, np.vstack([intercept, coef]), rss)
