"""What the fits under other noise share: the form of a method, and of its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fastbasis.bases import Basis
from fastbasis.design.rows import Rows
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates
from fastbasis.fitting.settings import Settings
from fastbasis.gram.state import State
from fastbasis.model.other_noise import NoisyModel, model_class
from fastbasis.noise.record import Noise
from fastbasis.sources import Chunk


class Fit(NamedTuple):
    state: State  # Of the least-squares problem that the estimates solve.
    training: Training  # With the counts of the rows as they were given.
    estimates: Estimates
    noise: Noise
    rows_of: Callable[[Chunk], Rows] | None = None  # The working rows, if they differ.
    sandwich_factor: float = 1.0

    def model(self) -> NoisyModel:
        return model_class(self.noise.family.name)(self.training, self.estimates, self.noise)


Method = Callable[[Basis, Settings, Fit | None], Fit]
"""Fits a resolved basis. It may start from an earlier fit to the same rows."""
