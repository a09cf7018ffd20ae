"""Polynomials in several inputs: products of one polynomial from each input's recurrence."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbasis.kernels.jit import kernel
from fastbasis.kernels.program import ONE, UNWANTED, ZERO, Program
from fastbasis.kernels.steps.arithmetic import Recurrence, climb, multiply

Monomial = tuple[tuple[int, int], ...]
"""The (input, exponent) pairs of a multi-index, without its zeros."""


def as_monomials(exponents: np.ndarray, inputs: Sequence[int] | None = None) -> list[Monomial]:
    """Rows of exponents as monomials. `inputs` renumbers the columns."""
    pairs: list[list[tuple[int, int]]] = [[] for _ in exponents]
    rows, axes = np.nonzero(exponents)
    for row, axis, power in zip(
        rows.tolist(), axes.tolist(), exponents[rows, axes].tolist(), strict=True
    ):
        pairs[row].append((axis if inputs is None else inputs[axis], power))
    return [tuple(monomial) for monomial in pairs]


class _Plan(NamedTuple):
    """Values are numbered: the outputs, then 1, then whatever else they are built from."""

    n_values: int
    inputs: np.ndarray
    ladders: np.ndarray  # For each of those inputs, its values of degree 1, 2, ...; -1 if unused.
    products: np.ndarray  # Three rows: each result and its two factors.


class Monomials:
    """The polynomials with these exponents, a row each, at one operation for each."""

    def __init__(self, exponents: np.ndarray) -> None:
        self.exponents = exponents

    def __len__(self) -> int:
        return len(self.exponents)

    @functools.cached_property
    def _plan(self) -> _Plan:
        wanted = as_monomials(self.exponents)
        one = len(wanted)
        numbers = {monomial: number for number, monomial in enumerate(wanted)} | {(): one}
        inputs = np.flatnonzero(self.exponents.any(axis=0))
        ladders = np.full((self.exponents.shape[1], self.exponents.max(initial=0)), -1)
        products: list[tuple[int, int, int]] = []
        built: set[Monomial] = {()}
        extra = one + 1

        def build(monomial: Monomial) -> int:
            nonlocal extra
            if monomial not in numbers:
                numbers[monomial], extra = extra, extra + 1
            number = numbers[monomial]
            if monomial not in built:
                built.add(monomial)
                if len(monomial) == 1:
                    ladders[monomial[0][0], monomial[0][1] - 1] = number
                else:
                    products.append((number, build(monomial[:-1]), build(monomial[-1:])))
            return number

        for number, monomial in enumerate(wanted):
            if build(monomial) != number:  # The constant, or a repeat.
                products.append((number, numbers[monomial], one))
        return _Plan(extra, inputs, ladders[inputs], np.array(products, np.intp).reshape(-1, 3).T)

    def fill(
        self,
        program: Program,
        inputs: np.ndarray,
        outputs: np.ndarray,
        rule: Recurrence,
        wrt: int | None = None,
    ) -> None:
        """Add steps that put each polynomial, or its derivative by `wrt`, in its output slot."""
        if wrt is not None:
            self._fill_derivative(program, inputs, outputs, rule, wrt)
            return
        plan = self._plan
        spare = program.allocate(plan.n_values - len(self) - 1)
        slots = np.concatenate([outputs, [ONE], spare, [UNWANTED]])
        unwanted = np.flatnonzero(outputs == UNWANTED)  # Others may be built from them.
        slots[unwanted] = program.allocate(len(unwanted))
        if len(plan.inputs):
            climb(program, inputs[plan.inputs], slots[plan.ladders], rule.of(plan.inputs))
        if plan.products.size:
            multiply(program, *slots[plan.products])

    def _fill_derivative(
        self, program: Program, inputs: np.ndarray, outputs: np.ndarray, rule: Recurrence, wrt: int
    ) -> None:
        degrees = self.exponents[:, wrt]
        top = int(degrees.max(initial=0))
        values = np.append(ONE, program.allocate(top))
        slopes = np.append(ZERO, program.allocate(top))
        climb(program, inputs[[wrt]], values[None, 1:], rule.of([wrt]))
        for degree in range(top):  # The product rule, on the recurrence.
            out, before = slopes[[degree + 1]], slopes[degree - 1] if degree else ZERO
            put = functools.partial(multiply, program, out, scale=rule.lead[wrt, degree])
            put(values[degree], addend=before, share=rule.back[wrt, degree])
            put(inputs[wrt], slopes[degree], shift=rule.shift[wrt], addend=out, share=1.0)
        others, rest = self.exponents.copy(), program.allocate(len(self))
        others[:, wrt] = 0
        Monomials(others).fill(program, inputs, rest, rule)
        multiply(program, outputs, rest, slopes[degrees])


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
