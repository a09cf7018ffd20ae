"""The models of fits whose noise is not independent and Gaussian, or that have an offset."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from fastbasis.checks import choice
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates
from fastbasis.model.model import Model, scaled_deviations
from fastbasis.model.predicting.new_rows import NewRows
from fastbasis.noise import Likelihood, Normal
from fastbasis.noise.record import Noise

_KNOWN = 1e12  # Degrees of freedom, on which Student's t is the normal law.


class NoisyModel(Model):
    """A fit with an offset, sandwich errors or AR(1) errors; or a family's linear predictor."""

    def __init__(self, training: Training, estimates: Estimates, noise: Noise) -> None:
        super().__init__(training, estimates)
        self._noise = noise

    @functools.cached_property
    def _sigmas(self) -> np.ndarray:
        if self._noise.family != Normal():
            return np.sqrt([self._noise.scale])
        return np.sqrt(self._estimates.rss / super()._spare_rows)

    @property
    def _spare_rows(self) -> float:
        if self._noise.n_clusters:
            return self._noise.n_clusters - 1
        return _KNOWN if self._noise.family.is_count else super()._spare_rows

    @property
    def gcv(self) -> Any:
        return self.n_rows * self.deviance / super()._spare_rows ** 2

    @property
    def log_likelihood(self) -> Any:
        return super().log_likelihood - self._log_determinant / 2

    @property
    def log_evidence(self) -> Any:
        return super().log_evidence - self._log_determinant / 2

    @property
    def _log_determinant(self) -> float:
        """The log determinant of the errors' correlation matrix."""
        return (self.n_rows - 1) * math.log1p(-(self.ar1**2))

    def _remarks(self) -> Iterator[str]:
        noise = self._noise
        if noise.family != Normal():
            shapes = "".join(f", {name} {own:.4g}" for name, own in asdict(noise.family).items())
            yield f"Family {noise.family.name}, with the {noise.family.link_name} link{shapes}."
        if noise.has_offset:
            column = f" in column {noise.offset_column!r}" if noise.offset_column else ""
            yield f"Fitted with an offset{column}."
        if noise.ar1:
            yield f"The errors follow an AR(1) process in row order, with ar1 = {noise.ar1:.4g}."
        if noise.cov_type != "model":
            kind = f"{noise.n_clusters:,} clusters" if noise.n_clusters else noise.cov_type
            yield f"Standard errors are sandwich errors ({kind})."
        if noise.problem:
            yield noise.problem

    def _document(self, *, for_file: bool) -> dict[str, Any]:
        return super()._document(for_file=for_file) | {"noise": self._noise.to_document()}

    def __setstate__(self, document: dict[str, Any]) -> None:
        super().__setstate__(document)
        self._noise = Noise.from_document(document["noise"])


class GeneralisedModel(NoisyModel):
    """A fit under a family of noise. The mean is the inverse link of the linear predictor."""

    @functools.cached_property
    def _on_link_scale(self) -> Model:
        return NoisyModel(self._training, self._estimates, self._noise)

    @property
    def _link(self) -> Likelihood:
        return self._noise.family

    def _mean_of(self, predictor: Any) -> Any:
        with np.errstate(over="ignore"):
            return self._link.mean(predictor)

    def _number(self, value: float) -> Any:
        """One number, in the shape that y had."""
        return self._shaped(np.array([value]))

    @property
    def rss(self) -> Any:
        """The deviance."""
        return self._number(self._noise.deviance)

    @property
    def r2(self) -> Any:
        """The share of the deviance that is explained. Under "student" it is the plain R²."""
        return self._number(self._noise.explained)

    @property
    def sigma(self) -> Any:
        """The root of the scale: 1 for counts, and the coefficient of variation for "gamma"."""
        return self._number(self._noise.family.noise_scale(self._noise.scale) ** 0.5)

    @property
    def beta(self) -> Any:
        with np.errstate(divide="ignore"):
            return 1 / np.square(self.sigma)

    @property
    def log_likelihood(self) -> Any:
        return self._number(self._noise.log_likelihood)

    @property
    def log_evidence(self) -> Any:
        """Laplace's approximation."""
        return super().log_evidence + self._noise.log_likelihood - self._noise.working_likelihood

    @property
    def _n_parameters(self) -> Any:
        """The family's shapes count. As under Gaussian noise, the scale does not count."""
        family = self._noise.family
        return self.dof + len(family.shapes) - hasattr(family, "sigma")

    def _weights_of(self, rows: NewRows) -> Any:
        usual = 1.0 if self._noise.family.counts_rows else self.typical_weight
        return self._shaped(np.reshape(rows.weights(usual), (-1, 1)))

    def _observation_std(self, rows: NewRows, threads: int | None) -> tuple[Any, Any]:
        predictor, std = self._predictor_and_std(rows, threads, with_noise=False)
        family, weights = self._link, self._weights_of(rows)
        with np.errstate(all="ignore"):
            mean = family.mean(predictor)
            noise = family.variance(mean, weights, self._noise.scale)
            spread = np.where(std == np.inf, std, family.slope(predictor) * std)
            return mean, np.hypot(np.sqrt(noise), spread)

    def interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "observation",
        *,
        sample_weight: Any = None,
        offset: Any = None,
        threads: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """(low, high) for a new "observation" or for the "mean", on the scale of y."""
        reach, kind = self._t_quantile(level), choice("kind", kind, ["observation", "mean"])
        rows = self._new_rows(X, sample_weight, offset)
        predictor, std = self._predictor_and_std(rows, threads, with_noise=False)
        doubt = scaled_deviations(std, reach)
        if kind == "mean":
            return self._mean_of(predictor - doubt), self._mean_of(predictor + doubt)
        return self._observation_interval(predictor, doubt, self._weights_of(rows), level)

    def gradient(self, X: Any, *, offset: Any = None, threads: int | None = None) -> np.ndarray:
        """The (N, D) slopes of the mean, on the scale of y."""
        rows, program = self._new_rows(X, None, offset), self._predictor.gradients_and_means
        both = self._run(program, rows.source, threads)
        with np.errstate(over="ignore"):
            slopes = self._noise.family.slope(rows.plus_offsets(both[:, -1].copy()))
        return self._shaped((both[:, :-1] * slopes[:, None])[..., None])

    def _observation_interval(
        self, predictor: Any, doubt: Any, weights: Any, level: float
    ) -> tuple[Any, Any]:
        """On the link's scale, the noise's reach and the mean's `doubt` add in squares."""
        family = self._noise.family
        with np.errstate(all="ignore"):
            mean, shares = family.mean(predictor), ((1 - level) / 2, (1 + level) / 2)
            low, high = (
                family.link(family.quantile(share, mean, weights, self._noise.scale))
                for share in shares
            )
            centre = predictor if family.is_count else np.clip(predictor, low, high)
            ends = (
                family.mean(centre - np.hypot(np.maximum(centre - low, 0), doubt)),
                family.mean(centre + np.hypot(np.maximum(high - centre, 0), doubt)),
            )
            if family.is_count:
                trials = family.whole_weights(weights)
                ends = np.round(ends[0] * trials) / trials, np.round(ends[1] * trials) / trials
        is_open = (np.equal(weights, 0) | np.isinf(doubt)) & ~np.isnan(predictor)
        least, most = family.limits
        return np.where(is_open, least, ends[0]), np.where(is_open, most, ends[1])


def model_class(family: str) -> type[NoisyModel]:
    return NoisyModel if family == Normal.name else GeneralisedModel


def with_offset(model: Model, noise: Noise) -> Model:
    """A least-squares fit to the targets less their offsets, as a model of the targets."""
    return NoisyModel(model._training, model._estimates, noise) if noise.has_offset else model


def model_from_document(document: dict[str, Any]) -> Model:
    kind = model_class(document["noise"]["family"]) if "noise" in document else Model
    model = object.__new__(kind)
    model.__setstate__(document)
    return model
