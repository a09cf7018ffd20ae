"""The families of continuous targets, other than the Gaussian. Weights are relative precisions."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastbasis.noise.likelihood import Array, Likelihood, LogLinked, Normal, bounded_exp

_NORMAL_REACH = 1.959963984540054  # Half the width of the standard normal law's 95% interval.


@dataclass(frozen=True)
class Gamma(LogLinked):
    """Positive targets whose variance is scale × mean² / weight."""

    name = "gamma"
    domain = 'above 0 (for counts with zeros, use "negative_binomial")'
    is_canonical = False

    def allows(self, y: Array) -> Array:
        return y > 0

    def deviance(self, y: Array, predictor: Any, weights: Any) -> Array:
        log_ratio = np.log(y) - predictor
        return 2 * weights * (bounded_exp(log_ratio) - 1 - log_ratio)

    def derivatives(self, y: Array, predictor: Array, weights: Array) -> tuple[Array, Array]:
        curvature = weights * bounded_exp(np.log(y) - predictor)
        return curvature - weights, curvature

    def information(self, y: Array, predictor: Array, weights: Array) -> Array:
        return weights.copy()

    def saturated(self, y: Array, weights: Array, scale: float) -> float:
        from scipy.special import gammaln

        shape = weights / scale
        return (shape * (np.log(shape) - 1) - gammaln(shape) - np.log(y)).sum()

    def moments(self, y: Array, predictor: Array, weights: Array) -> Array:
        """Pearson's statistic."""
        return np.array([(weights * np.square(bounded_exp(np.log(y) - predictor) - 1)).sum()])

    def scale(self, moments: Array, n_rows: float, dof: float) -> float:
        return moments[0] / (n_rows - dof) if n_rows - dof > 1e-9 * n_rows else np.nan

    def variance(self, mean: Array, weights: Any, scale: float) -> Array:
        return scale * np.square(mean) / weights

    def quantile(self, share: float, mean: Array, weights: Any, scale: float) -> Array:
        from scipy.special import gammaincinv

        shape = weights / max(scale, 1e-300)
        return mean * (gammaincinv(shape, share) / shape)


@dataclass(frozen=True)
class Student(Likelihood):
    """The mean, plus sigma / √weight times Student's t on `df` degrees of freedom.

    Outliers have a negative curvature. Each row therefore gets the weight of the EM algorithm,
    times the factor that makes its expected value the information. Steps overshoot only if that
    factor nears a half, so it is kept well above.
    """

    df: float = np.inf  # The first step is least squares.
    sigma: float = 1.0

    name = "student"
    is_canonical = False

    def _squares(self, y: Array, predictor: Any, weights: Any) -> Array:
        return weights * np.square((y - predictor) / self.sigma)

    def _trust(self, squares: Array) -> Array:
        """The EM algorithm's factor on each weight."""
        return (1 + 1 / self.df) / (1 + squares / self.df)

    @property
    def _efficiency(self) -> float:
        return max(1 - 2 / (self.df + 3), 0.7)

    def deviance(self, y: Array, predictor: Any, weights: Any) -> Array:
        logs = np.log1p(self._squares(y, predictor, weights) / self.df)
        return self.sigma**2 * (self.df + 1) * logs

    def derivatives(self, y: Array, predictor: Array, weights: Array) -> tuple[Array, Array]:
        trusted = weights * self._trust(self._squares(y, predictor, weights))
        return trusted * (y - predictor), trusted * self._efficiency

    def saturated(self, y: Array, weights: Array, scale: float) -> float:
        peak = math.lgamma((self.df + 1) / 2) - math.lgamma(self.df / 2)
        return (peak - np.log(np.pi * self.df * self.sigma**2 / weights) / 2).sum()

    def moments(self, y: Array, predictor: Array, weights: Array) -> Array:
        """The sums of the squared scores, the curvatures in use and the true curvatures."""
        squares = self._squares(y, predictor, weights)
        trust = self._trust(squares)
        scores = np.square(trust) * squares
        curvatures = trust - 2 * scores / (self.df + 1)
        return np.array([scores.sum(), trust.sum() * self._efficiency, curvatures.sum()])

    def scale(self, moments: Array, n_rows: float, dof: float) -> float:
        """Huber's estimate, which holds even where the noise is not Student's."""
        if n_rows - dof <= 1e-9 * n_rows:
            return np.nan
        variance = self.sigma**2 * moments[0] / moments[1] * n_rows / (n_rows - dof)
        return variance * self.sandwich_factor(moments)

    def sandwich_factor(self, moments: Array) -> float:
        _, in_use, true = moments
        return (in_use / max(true, in_use / 2)) ** 2  # Far from the fit, `true` may be negative.

    @property
    def scored_as(self) -> Likelihood:
        return Normal()

    def started(self, variance: float) -> Self:
        return replace(self, df=4.0, sigma=math.sqrt(variance))

    def shape_bounds(self, mean: float, mean_square: float) -> Array:
        return np.array([[1.0, 1000.0], [1e-14 * math.sqrt(mean_square) + 1e-150, 1e150]])

    def shape_slopes(self, y: Array, predictor: Array, weights: Array, leverage: float) -> Array:
        from scipy.special import digamma

        df, squares = self.df, self._squares(y, predictor, weights)
        # As in N − dof, the rows that the fit has used up do not count towards sigma.
        by_sigma = (self._trust(squares) * squares).sum() - len(y) * (1 - leverage)
        by_df = len(y) * (digamma((df + 1) / 2) - digamma(df / 2)) - np.log1p(squares / df).sum()
        return np.array([(df * by_df + by_sigma - len(y) * leverage) / 2, by_sigma])

    def noise_scale(self, scale: float) -> float:
        return self.sigma**2

    def variance(self, mean: Array, weights: Any, scale: float) -> Array:
        """The variance of a normal law with the same 95% interval. The true one may be infinite."""
        return np.square(self.quantile(0.975, 0 * mean, weights, scale) / _NORMAL_REACH)

    def quantile(self, share: float, mean: Array, weights: Any, scale: float) -> Array:
        from scipy.special import stdtrit

        return mean + self.sigma / np.sqrt(weights) * stdtrit(self.df, share)
