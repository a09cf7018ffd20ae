"""The families of counts. A weight multiplies its row's log likelihood, or is its trials."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastbasis.noise.likelihood import Array, Likelihood, LogLinked, bounded_exp

_MOST_TRIALS = 1e9  # With far more, SciPy's search for a binomial quantile never ends.
_HUGE = 1e9  # SciPy's quantiles are NaN for larger counts.


def _special() -> Any:
    """It is imported late, so that a Gaussian fit never waits for it."""
    import scipy.special

    return scipy.special


def _log_or_zero(values: Array) -> Array:
    return np.log(np.where(values > 0, values, 1.0))


@dataclass(frozen=True)
class Binomial(Likelihood):
    """The share of successes in as many trials as the weight. The predictor is the log odds."""

    name = "binomial"
    link_name = "logit"
    limits = (0.0, 1.0)
    domain = "between 0 and 1 (give the share of successes, and the trials as sample_weight)"
    is_count = True
    safe_step = LogLinked.safe_step

    def link(self, mean: Any) -> Any:
        return _special().logit(mean)

    def mean(self, predictor: Any) -> Any:
        return _special().expit(predictor)

    def slope(self, predictor: Array) -> Array:
        return self.mean(predictor) * self.mean(-predictor)

    def start(self, y: Array) -> Array:
        return np.log((y + 0.5) / (1.5 - y))

    def deviance(self, y: Array, predictor: Any, weights: Any) -> Array:
        loss = np.log(1 + np.exp(-abs(predictor))) + (np.maximum(predictor, 0) - predictor * y)
        mixed = _mixed(y)
        loss[mixed] -= _entropy(y[mixed])
        return 2 * weights * loss

    def derivatives(self, y: Array, predictor: Array, weights: Array) -> tuple[Array, Array]:
        odds = np.exp(-abs(predictor))  # Of the less likely outcome, which keeps all its digits.
        likelier = 1 / (1 + odds)
        rarer = odds * likelier
        score = y - ~np.signbit(predictor)
        score += np.copysign(rarer, predictor, odds)
        score *= weights
        rarer *= weights
        return score, np.multiply(rarer, likelier, rarer)

    def saturated(self, y: Array, weights: Array, scale: float) -> float:
        mixed = _mixed(y)
        share, trials = y[mixed], weights[mixed]
        ways = -np.log1p(trials) - _special().betaln(trials * share + 1, trials * (1 - share) + 1)
        return (ways - trials * _entropy(share)).sum()

    def whole_weights(self, weights: Any) -> Any:
        return np.maximum(np.round(weights), 1)

    def variance(self, mean: Array, weights: Any, scale: float) -> Array:
        return mean * (1 - mean) / weights

    def quantile(self, share: float, mean: Array, weights: Any, scale: float) -> Array:
        from scipy.stats import binom

        trials = self.whole_weights(weights)
        exact = binom.ppf(share, np.minimum(trials, _MOST_TRIALS), mean) / trials
        if np.all(trials <= _MOST_TRIALS):
            return exact
        # The count of the rarer outcome is then Poisson's, with its spread narrowed.
        rare, side = np.minimum(mean, 1 - mean), np.where(mean < 0.5, 1, -1)
        reach = Poisson().quantile(0.5 + side * (share - 0.5), rare, trials, scale) - rare
        return np.where(trials <= _MOST_TRIALS, exact, mean + side * reach * np.sqrt(1 - rare))


def _mixed(y: Array) -> tuple[Array, ...]:
    """The rows that hold both successes and failures."""
    return np.nonzero((y > 0) & (y < 1))


def _entropy(share: Array) -> Array:
    return -share * np.log(share) - (1 - share) * np.log1p(-share)


@dataclass(frozen=True)
class Poisson(LogLinked):
    """Counts whose variance is their mean."""

    name = "poisson"
    domain = "0 or more"
    is_count = counts_rows = True

    def start(self, y: Array) -> Array:
        return np.log(y + 0.25)

    def deviance(self, y: Array, predictor: Any, weights: Any) -> Array:
        return 2 * weights * (y * (_log_or_zero(y) - predictor) - (y - bounded_exp(predictor)))

    def derivatives(self, y: Array, predictor: Array, weights: Array) -> tuple[Array, Array]:
        mean = bounded_exp(predictor)
        return weights * (y - mean), weights * mean

    def saturated(self, y: Array, weights: Array, scale: float) -> float:
        return (weights * (y * (_log_or_zero(y) - 1) - _special().gammaln(y + 1))).sum()

    def variance(self, mean: Array, weights: Any, scale: float) -> Array:
        return mean / weights

    def quantile(self, share: Any, mean: Array, weights: Any, scale: float) -> Array:
        from scipy.stats import poisson

        total = weights * mean
        exact = poisson.ppf(share, np.minimum(total, _HUGE))
        normal = total + np.sqrt(total) * _special().ndtri(share)
        return np.where(total < _HUGE, exact, normal) / weights


@dataclass(frozen=True)
class NegativeBinomial(LogLinked):
    """Counts whose variance is mean + mean² / theta."""

    theta: float = 1.0

    name = "negative_binomial"
    domain = Poisson.domain
    is_count = counts_rows = True
    is_canonical = False

    def start(self, y: Array) -> Array:
        return Poisson().start(y)

    def deviance(self, y: Array, predictor: Any, weights: Any) -> Array:
        mean = bounded_exp(predictor)
        # This is log((y + theta) / (mean + theta)), with all its digits on either side of 0.
        ratio = np.copysign(np.log1p(abs(y - mean) / (np.minimum(y, mean) + self.theta)), y - mean)
        return 2 * weights * (y * (_log_or_zero(y) - np.log(mean)) - (y + self.theta) * ratio)

    def derivatives(self, y: Array, predictor: Array, weights: Array) -> tuple[Array, Array]:
        mean = bounded_exp(predictor)
        damped = weights * self.theta / (mean + self.theta)
        return damped * (y - mean), damped * (y + self.theta) * (mean / (mean + self.theta))

    def information(self, y: Array, predictor: Array, weights: Array) -> Array:
        return weights / (1 / bounded_exp(predictor) + 1 / self.theta)

    def saturated(self, y: Array, weights: Array, scale: float) -> float:
        theta, total = self.theta, y + self.theta
        ways = -np.log(total) - _special().betaln(y + 1, theta)
        chance = y * (_log_or_zero(y) - np.log(total)) - theta * np.log1p(y / theta)
        return (weights * (ways + chance)).sum()

    def shape_bounds(self, mean: float, mean_square: float) -> Array:
        return np.array([[1e-6, 1e4 * (1 + mean)]])  # The second is Poisson's, to 0.01%.

    def shape_slopes(self, y: Array, predictor: Array, weights: Array, leverage: float) -> Array:
        theta, mean, digamma = self.theta, bounded_exp(predictor), _special().digamma
        slopes = digamma(y + theta) - digamma(theta) - np.log1p(mean / theta)
        return np.array([theta * (weights * (slopes + (mean - y) / (mean + theta))).sum()])

    def variance(self, mean: Array, weights: Any, scale: float) -> Array:
        return mean * (1 + mean / self.theta) / weights

    def quantile(self, share: float, mean: Array, weights: Any, scale: float) -> Array:
        from scipy.stats import nbinom

        shape, total = weights * self.theta, weights * mean
        chance = shape / (shape + np.minimum(total, _HUGE))
        # Among huge counts only the gamma law of their rate is left.
        rate = _special().gammaincinv(shape, share) * (total / shape)
        return np.where(total < _HUGE, nbinom.ppf(share, shape, chance), rate) / weights
