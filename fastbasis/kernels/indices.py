"""Multi-indices: the exponents of the terms of a polynomial in several inputs."""

from __future__ import annotations

import math

import numpy as np

from fastbasis.kernels.jit import kernel


@kernel
def _enumerate(
    degree: int,
    max_interaction: int,
    costs: np.ndarray,
    budget: float,
    exponents: np.ndarray,
    chosen: np.ndarray,
    out: np.ndarray,
) -> None:
    """Walk the sorted lists of inputs of each length, pruning those over either limit.

    `chosen[:depth]` is the list so far, and `exponents` says how often each input is in it.
    """
    n_inputs = len(exponents)
    row = 0
    for total in range(1, degree + 1):
        depth = candidate = n_active = 0
        spent = 0.0
        while depth > 0 or candidate < n_inputs:
            if candidate < n_inputs and depth < total:
                power = exponents[candidate]
                cost = costs[power + 1] - costs[power]
                if spent + cost > budget or (power == 0 and n_active == max_interaction):
                    # If one new input does not fit, neither does any later one.
                    candidate = candidate + 1 if power else n_inputs
                    continue
                chosen[depth] = candidate
                exponents[candidate] += 1
                n_active += power == 0
                spent += cost
                depth += 1
                if depth == total and row < len(out):
                    for axis in range(n_inputs):
                        out[row, axis] = exponents[axis]
                    row += 1
            else:
                depth -= 1
                last = chosen[depth]
                exponents[last] -= 1
                power = exponents[last]
                n_active -= power == 0
                spent -= costs[power + 1] - costs[power]
                candidate = last + 1


def _costs(degree: int, q: float) -> tuple[np.ndarray, float]:
    """Hyperbolic truncation keeps a multi-index if Σ costs[exponent] ≤ budget."""
    return np.arange(degree + 2.0) ** q, degree**q * (1 + 1e-10)


def count_indices(n_inputs: int, degree: int, max_interaction: int | None, q: float) -> int:
    """Exactly how many multi-indices there are, without listing them."""
    most = min(n_inputs, degree, max_interaction or degree)
    if q == 1:
        return sum(
            math.comb(n_inputs, size) * math.comb(degree, size) for size in range(1, most + 1)
        )
    costs, budget = _costs(degree, q)
    count = 0
    ways = {0.0: 1}  # By cost: the ways to give the inputs so far positive exponents.
    for size in range(1, most + 1):
        longer: dict[float, int] = {}
        for spent, number in ways.items():
            for cost in costs[1 : np.searchsorted(costs, budget - spent, side="right")].tolist():
                key = round(spent + cost, 12)
                longer[key] = longer.get(key, 0) + number
        ways = longer
        count += math.comb(n_inputs, size) * sum(ways.values())
    return count


def list_indices(
    n_inputs: int, degree: int, max_interaction: int | None = None, q: float = 1.0
) -> np.ndarray:
    """The multi-indices of total degree 1..degree: by degree, then with early inputs first."""
    out = np.zeros((count_indices(n_inputs, degree, max_interaction, q), n_inputs), np.intp)
    costs, budget = _costs(degree, q)
    scratch = np.zeros(n_inputs, np.intp), np.zeros(degree, np.intp)  # Kernels allocate nothing.
    _enumerate(degree, max_interaction or degree, costs, budget, *scratch, out)
    return out
