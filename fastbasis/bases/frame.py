"""Where the rows lie, and the shifts and scales that make polynomials well conditioned there."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastbasis.bases.recurrences import recurrence
from fastbasis.kernels.arithmetic import Recurrence


class Spread(NamedTuple):
    """The weight of some rows and, roughly, where each column lies. It never affects the answer."""

    weight: float
    mean: np.ndarray
    deviation: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, sample: np.ndarray, weights: np.ndarray | None, n_rows: int) -> Spread:
        """From a sample of `n_rows` rows."""
        columns = np.ascontiguousarray(sample.T)
        low, high = columns.min(axis=1), columns.max(axis=1)
        weights = np.ones(len(sample)) if weights is None else weights
        span, total = np.where(high > low, high - low, 1.0), weights.sum()
        unit, shares = (columns - low[:, None]) / span[:, None], weights / total
        middle = np.einsum("ij,j->i", unit, shares)
        variance = np.einsum("ij,j->i", (unit - middle[:, None]) ** 2, shares)
        return cls(
            float(total * n_rows / len(sample)),
            low + span * middle,
            span * np.sqrt(variance),
            low,
            high,
        )

    def pooled(self, other: Spread) -> Spread:
        share, gap = other.weight / (self.weight + other.weight), other.mean - self.mean
        within = np.hypot(np.sqrt(1 - share) * self.deviation, np.sqrt(share) * other.deviation)
        return Spread(
            self.weight + other.weight,
            self.mean + share * gap,
            np.hypot(within, np.sqrt(share * (1 - share)) * gap),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    @property
    def magnitudes(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)


class Frame(NamedTuple):
    """For each numeric input, polynomials in (x − shift) / scale; for each target, a shift.

    The numbers are rounded to a few bits, so that the frame seldom changes as rows arrive and
    whole-number inputs are shifted and scaled without error.
    """

    shift: np.ndarray
    scale: np.ndarray
    chebyshev: np.ndarray  # Otherwise powers.
    target_shift: np.ndarray

    @classmethod
    def fitting(cls, spread: Spread, degrees: np.ndarray) -> Frame:
        """The frame for polynomials of these degrees, one an input. The other columns are targets."""
        n_inputs, used = len(degrees), degrees > 0
        half_range = spread.high / 2 - spread.low / 2
        # Chebyshev's are best on data that fills its range, powers on data with long tails.
        reach = 8.0 if used.sum() == 1 else 2.6
        filled = (half_range <= reach * spread.deviation)[:n_inputs] | (degrees > 24)
        chebyshev = np.zeros(len(half_range), bool)
        chebyshev[:n_inputs] = filled & (degrees > 2) & (half_range[:n_inputs] > 0)
        scale = np.where(chebyshev, half_range, spread.deviation)
        step = np.ldexp(np.where(chebyshev, 2.0**-9, 0.5), np.frexp(scale)[1])
        middle = np.where(chebyshev, spread.low + half_range, spread.mean)
        shift = np.where(scale > 0, np.round(middle / step * 2) * step / 2, spread.mean)
        scale = np.where(scale > 0, np.round(scale / step) * step, 1.0)
        inputs = slice(n_inputs)
        return cls(
            shift[inputs] * used,
            np.where(used, scale[inputs], 1.0),
            chebyshev[inputs],
            shift[n_inputs:],
        )

    def has_inputs_of(self, other: Frame) -> bool:
        return all(map(np.array_equal, self[:3], other[:3]))

    def rule(self, inputs: np.ndarray, degree: int) -> Recurrence:
        """The working polynomials of some inputs."""
        place = (len(inputs), degree, self.shift[inputs], self.scale[inputs])
        chebyshev = self.chebyshev[inputs, None]
        if chebyshev.all() or not chebyshev.any():
            return recurrence("chebyshev" if chebyshev.any() else "power", *place)
        first, second = recurrence("chebyshev", *place), recurrence("power", *place)
        return Recurrence(first.shift, *np.where(chebyshev, first[1:], second[1:]))
