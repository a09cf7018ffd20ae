"""The classical polynomials as three-term recurrences, and changes from one to another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastbasis.kernels.steps.arithmetic import Recurrence


class _Family(NamedTuple):
    """pₖ₊₁ = lead(k)·z·pₖ + back(k)·pₖ₋₁. Orthonormal pₖ₊₁ is scaled by gain(k) more than pₖ."""

    symbol: str
    bounded: bool
    lead: Callable[[np.ndarray], Any]
    back: Callable[[np.ndarray], Any]
    gain: Callable[[np.ndarray], Any]


FAMILIES = {
    "power": _Family("", bounded=False, lead=np.ones_like, back=np.zeros_like, gain=np.ones_like),
    "chebyshev": _Family(
        "T",
        bounded=True,
        lead=lambda k: np.where(k == 0, 1.0, 2.0),
        back=lambda k: -np.ones_like(k),
        gain=lambda k: np.where(k == 0, np.sqrt(2.0), 1.0),
    ),
    "legendre": _Family(
        "P",
        bounded=True,
        lead=lambda k: (2 * k + 1) / (k + 1),
        back=lambda k: -k / (k + 1),
        gain=lambda k: np.sqrt((2 * k + 3) / (2 * k + 1)),
    ),
    "hermite": _Family(
        "He",
        bounded=False,
        lead=np.ones_like,
        back=np.negative,
        gain=lambda k: 1 / np.sqrt(k + 1),
    ),
}


def recurrence(
    family: str,
    n_inputs: int,
    degree: int,
    shift: Any = 0.0,
    scale: Any = 1.0,
    orthonormal: bool = False,
) -> Recurrence:
    """A family in z = (x − shift) / scale, where each is a number or one per input."""
    kind = FAMILIES[family]
    degrees = np.arange(float(degree))
    lead, back = kind.lead(degrees), kind.back(degrees)
    if orthonormal:
        gain = kind.gain(degrees)
        lead, back = lead * gain, back * gain * np.roll(gain, 1)
    ones = np.ones(n_inputs)
    return Recurrence(ones * shift, lead / (ones * scale)[:, None], ones[:, None] * back)


def conversion(source: Recurrence, target: Recurrence) -> np.ndarray:
    """C, where input d's source polynomial k is Σⱼ C[d, j, k] times its target polynomial j."""
    n_inputs, degree = source.lead.shape
    table = np.zeros((n_inputs, degree + 1, degree + 1))
    table[:, 0, 0] = 1.0
    offset = (target.shift - source.shift)[:, None]
    lead, back = target.lead[:, :degree], target.back[:, 1:degree]
    for power in range(degree):
        # Times (x − shift), which the target's own recurrence turns into its neighbours.
        current = table[:, :, power]
        times_x = offset * current
        raised = current[:, :-1] / lead
        times_x[:, 1:] += raised
        times_x[:, :-2] -= raised[:, 1:] * back
        table[:, :, power + 1] = source.lead[:, power, None] * times_x
        if power:
            table[:, :, power + 1] += source.back[:, power, None] * table[:, :, power - 1]
    return table


def convert(table: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Polynomials in several inputs by others: `[i, f]` is the share of `target[i]` in `source[f]`.

    Both hold multi-indices, and `table` is the `conversion` for single inputs.
    """
    matrix = np.ones((len(target), len(source)))
    unmatched = np.repeat(target.sum(axis=1, dtype=np.int16)[:, None], len(source), axis=1)
    n_active = np.count_nonzero(source, axis=1)
    by_activity = np.argsort(source == 0, axis=1, kind="stable")[:, : n_active.max(initial=0)]
    for axes in by_activity.T:  # Each function's first active input, then its second...
        degrees = target[:, axes]
        matrix *= table[axes, degrees, source[np.arange(len(source)), axes]]
        unmatched -= degrees
    matrix[unmatched != 0] = 0.0
    return matrix
