"""`Likelihood`: all that a family of noise must give. Its defaults are those of Gaussian noise."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from fastbasis.sources import Chunk

Array = np.ndarray

LARGEST_PREDICTOR = 200.0
"""A fit takes exponentials only up to here, so that a step which overshoots stays finite."""


@dataclass(frozen=True)
class Likelihood:
    """A family of noise. Its fields are its shapes. A row of weight w counts as the mean of w."""

    name: ClassVar[str]
    link_name: ClassVar[str] = "identity"
    limits: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # Of the mean.
    domain: ClassVar[str] = "numbers"  # The targets that it allows, for messages.
    is_count: ClassVar[bool] = False  # Then weight × target is whole, and the scale is 1.
    counts_rows: ClassVar[bool] = False  # Then a weight repeats its row, and a new row has 1.
    is_canonical: ClassVar[bool] = True  # Then the curvature is the information.
    safe_step: ClassVar[float] = np.inf
    """If a predictor moves less than this, its row cannot make a Newton step overshoot."""

    @property
    def shapes(self) -> tuple[float, ...]:
        return astuple(self)

    # The link

    def link(self, mean: Any) -> Any:
        return mean

    def mean(self, predictor: Any) -> Any:
        return predictor

    def slope(self, predictor: Array) -> Array:
        """The derivative of the mean by the predictor."""
        return np.ones_like(predictor)

    # Fitting

    def allows(self, y: Array) -> Array:
        return (y >= self.limits[0]) & (y <= self.limits[1])

    def check_targets(self, chunk: Chunk) -> Chunk:
        """Refuse a target outside the family's range. Missing ones are left for `screen`."""
        y = chunk.targets[0][:, 0]
        if len(y) and not self.allows(np.array([y.min(), y.max()])).all():
            is_wrong = ~self.allows(y) & np.isfinite(y)
            is_wrong &= True if chunk.weights is None else chunk.weights > 0
            if is_wrong.any():
                row = int(is_wrong.argmax())
                raise ValueError(
                    f"y is {y[row]:g} in {chunk.describe_row(row)}, outside the range of "
                    f'family="{self.name}". Its targets must be {self.domain}.'
                )
        return chunk

    def start(self, y: Array) -> Array:
        """Finite predictors whose means are near the targets."""
        return self.link(y)

    def deviance(self, y: Array, predictor: Any, weights: Any) -> Array:
        return weights * np.square(y - predictor)

    def deviance_about(self, y: Array, mean: Any, weights: Any) -> Array:
        """The deviance about one mean, which may lie at a limit."""
        with np.errstate(divide="ignore"):
            predictor = self.link(mean)
        return self.deviance(y, np.nan_to_num(predictor, posinf=700, neginf=-700), weights)

    def derivatives(self, y: Array, predictor: Array, weights: Array) -> tuple[Array, Array]:
        """The score and a positive curvature, as new arrays."""
        return weights * (y - predictor), weights.copy()

    def information(self, y: Array, predictor: Array, weights: Array) -> Array:
        return self.derivatives(y, predictor, weights)[1]

    def saturated(self, y: Array, weights: Array, scale: float) -> float:
        """The log likelihood of these rows if each mean were its target."""
        return -np.log(2 * np.pi * scale / weights).sum() / 2

    def moments(self, y: Array, predictor: Array, weights: Array) -> Array:
        """Sums over these rows, from which `scale` and `sandwich_factor` are estimated."""
        return np.empty(0)

    def scale(self, moments: Array, n_rows: float, dof: float) -> float:
        """The covariance is this times the inverse of the penalised information matrix."""
        return 1.0

    def sandwich_factor(self, moments: Array) -> float:
        """This corrects a sandwich whose bread is not made of the true curvatures."""
        return 1.0

    @property
    def scored_as(self) -> Likelihood:
        """The family whose share of deviance explained stands for R²."""
        return self

    # Shapes

    def started(self, variance: float) -> Self:
        """The family with first guesses of its shapes, from the first step's residual variance."""
        return self

    def shape_bounds(self, mean: float, mean_square: float) -> Array:
        """The least and the greatest value of each shape, given two moments of the targets."""
        return np.empty((0, 2))

    def shape_slopes(self, y: Array, predictor: Array, weights: Array, leverage: float) -> Array:
        """The log likelihood's slope by the log of each shape. `leverage` is dof / N."""
        return np.empty(0)

    # New observations

    def noise_scale(self, scale: float) -> float:
        """The scale of the likelihood, given that of the covariance."""
        return scale

    def whole_weights(self, weights: Any) -> Any:
        """What an observed count is divided by."""
        return weights

    def variance(self, mean: Array, weights: Any, scale: float) -> Array:
        raise NotImplementedError

    def quantile(self, share: float, mean: Array, weights: Any, scale: float) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class Normal(Likelihood):
    """Gaussian noise, which least squares fits in one step."""

    name = "gaussian"


@dataclass(frozen=True)
class LogLinked(Likelihood):
    """A family whose predictor is the logarithm of the mean."""

    link_name = "log"
    limits = (0.0, np.inf)
    safe_step = 0.25  # Curvatures change by at most this share, and deviances by a third of it.

    def link(self, mean: Any) -> Any:
        return np.log(mean)

    def mean(self, predictor: Any) -> Any:
        return np.exp(predictor)

    def slope(self, predictor: Array) -> Array:
        return np.exp(predictor)


def bounded_exp(predictor: Any) -> Any:
    return np.exp(np.clip(predictor, -LARGEST_PREDICTOR, LARGEST_PREDICTOR))
