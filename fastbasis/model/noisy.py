"""`NoisyModel`: the `Model` of a fit with an offset, sandwich errors or AR(1) errors."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from fastbasis.design.training import Training
from fastbasis.estimation import Estimates
from fastbasis.model.model import Model
from fastbasis.noise import Normal
from fastbasis.noise.record import Noise

_KNOWN = 1e12  # Degrees of freedom, on which Student's t is the normal law.


class NoisyModel(Model):
    """Under a family, this is the model of the linear predictor."""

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
        """Of the errors' correlation matrix."""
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


def with_offset(model: Model, noise: Noise) -> Model:
    """A least-squares fit to the targets less their offsets, as a model of the targets."""
    return NoisyModel(model._training, model._estimates, noise) if noise.has_offset else model
