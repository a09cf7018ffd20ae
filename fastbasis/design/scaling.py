"""Where the rows lie, and the shifts and scales that make polynomials well conditioned there."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastbasis.bases.families.recurrences import recurrence
from fastbasis.kernels.steps.arithmetic import Recurrence

Placement = tuple[tuple[float, float, bool], ...]
"""The shift and scale of each input, and whether it is in Chebyshev form."""

# Chebyshev's polynomials are best on data that fills its range, and powers on data with long tails.
# An input fills its range if half of that is within so many deviations.
_REACH_ALONE, _REACH_AMONG_OTHERS = 8.0, 2.6
UNSCALED = (0.0, 1.0, False)


class ColumnSummary(NamedTuple):
    """The weight of some rows, and where their numeric inputs and then their targets lie.

    The inputs' `low` and `high` are exact. The rest is from samples, and guides the scaling.
    """

    weight: float
    mean: np.ndarray
    deviation: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def empty(cls, n_columns: int) -> ColumnSummary:
        return cls(0.0, *np.zeros((4, n_columns)))

    def widened(self, low: np.ndarray, high: np.ndarray, n_rows: int) -> ColumnSummary:
        """With the exact range of the first columns, in rows of which it saw only a sample."""
        lows, highs, own = self.low.copy(), self.high.copy(), slice(len(low))
        lows[own], highs[own] = np.minimum(lows[own], low), np.maximum(highs[own], high)
        # One row beyond the sample's range is enough for this much deviation.
        beyond = np.maximum(self.low - lows, highs - self.high) / math.sqrt(n_rows)
        return self._replace(deviation=np.hypot(self.deviation, beyond), low=lows, high=highs)

    def pooled(self, other: ColumnSummary) -> ColumnSummary:
        """The summary of both. Every field may have a first axis of groups, if all have rows."""
        if np.isscalar(self.weight) and not (self.weight and other.weight):
            return self if self.weight else other
        share, gap = other.weight / (self.weight + other.weight), other.mean - self.mean
        within = np.hypot(np.sqrt(1 - share) * self.deviation, np.sqrt(share) * other.deviation)
        return ColumnSummary(
            self.weight + other.weight,
            self.mean + share * gap,
            np.hypot(within, np.sqrt(share * (1 - share)) * gap),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    @property
    def magnitudes(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)


class Scaling(NamedTuple):
    """For each numeric input, polynomials in (x − shift) / scale; for each target, a shift.

    The numbers are rounded to a few bits, so that the scaling seldom changes as rows arrive and
    whole-number inputs are shifted and scaled without error.
    """

    shift: np.ndarray
    scale: np.ndarray
    chebyshev: np.ndarray  # Otherwise powers.
    target_shift: np.ndarray

    @classmethod
    def fitting(cls, summary: ColumnSummary, degrees: np.ndarray) -> Scaling:
        """The scaling for polynomials of these degrees in the inputs. The targets follow those."""
        columns = zip(*(part[: len(degrees)].tolist() for part in summary[1:]), strict=True)
        reach = _REACH_ALONE if np.count_nonzero(degrees) == 1 else _REACH_AMONG_OTHERS
        inputs = tuple(
            _place(column, degree, reach) if degree else UNSCALED
            for column, degree in zip(columns, degrees.tolist(), strict=True)
        )
        means, deviations = summary.mean[len(degrees) :], summary.deviation[len(degrees) :]
        steps = np.ldexp(0.25, np.frexp(deviations)[1])
        with np.errstate(all="ignore"):
            rounded = np.rint(means / steps) * steps
        return cls.placed(inputs, np.where(np.isfinite(rounded) & (deviations > 0), rounded, means))

    @classmethod
    def placed(cls, placement: Placement, target_shift: ArrayLike = ()) -> Scaling:
        shift, scale, chebyshev = zip(*placement, strict=True) if placement else ((), (), ())
        flags = np.array(chebyshev, bool)
        return cls(np.array(shift), np.array(scale), flags, np.array(target_shift))

    @property
    def placement(self) -> Placement:
        return tuple(zip(*(part.tolist() for part in self[:3]), strict=True))

    def shifted(self, working: np.ndarray) -> np.ndarray:
        """From working coefficients for the targets, those for the targets less their shift."""
        return working - np.eye(len(working), 1) * self.target_shift

    def is_like(self, other: Scaling) -> bool:
        return self.has_inputs_of(other) and np.array_equal(self.target_shift, other.target_shift)

    def has_inputs_of(self, other: Scaling) -> bool:
        return self.placement == other.placement

    def rule(self, inputs: np.ndarray, degree: int) -> Recurrence:
        """The working polynomials of some inputs."""
        placement = self.placement
        return _rule(tuple(placement[index] for index in inputs.tolist()), int(degree))


def _place(column: Sequence[float], degree: int, reach: float) -> tuple[float, float, bool]:
    """One input's entry in a `Placement`."""
    mean, deviation, low, high = column
    half_range = high / 2 - low / 2
    chebyshev = degree > 2 and (half_range <= reach * deviation or degree > 24)
    middle, scale = (low + half_range, half_range) if chebyshev else (mean, deviation)
    if not (1e-300 < scale < 1e307 and math.isfinite(middle)):
        return mean, 1.0, False
    # Chebyshev's polynomials stay small up to about 1 / degree² beyond their interval.
    bits = 2 * degree.bit_length() if chebyshev else 1
    step = math.ldexp(1.0, math.frexp(scale)[1] - bits)
    return middle - math.remainder(middle, step / 2), round(scale / step) * step, chebyshev


@functools.lru_cache(maxsize=32)
def _rule(placement: Placement, degree: int) -> Recurrence:
    shift, scale, chebyshev, _ = Scaling.placed(placement)
    first, second = (
        recurrence(family, len(shift), degree, shift, scale) for family in ("chebyshev", "power")
    )
    return Recurrence(first.shift, *np.where(chebyshev[:, None], first[1:], second[1:]))
