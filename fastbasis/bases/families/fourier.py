"""`Fourier`: cosines and sines of a known period."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastbasis import checks
from fastbasis.bases import arguments
from fastbasis.bases.family import Family
from fastbasis.kernels.elementary import cos_sin
from fastbasis.kernels.program import Program, Step, step_kernel
from fastbasis.kernels.target import LANES, WIDTH
from fastbasis.kernels.vector import floor, fma, load, store
from fastbasis.sources import Schema


@step_kernel
def _fill_harmonics(step: Step) -> None:
    tile = step.tile
    period, derivative = step.table[0, 0], step.table[0, 1]
    for row in range(0, step.n_rows, WIDTH):
        x = load(tile, step.inputs[0], row)
        # Whole periods go first, so that late dates keep their digits.
        first_cos, first_sin = cos_sin(fma(floor(x / period), -period, x) / period)
        cos, sin = first_cos, first_sin
        for order in range(len(step.outputs) // 2):
            rate = 2 * np.pi * (order + 1) / period
            store(tile, step.outputs[2 * order], row, sin * -rate if derivative else cos)
            store(tile, step.outputs[2 * order + 1], row, cos * rate if derivative else sin)
            cos, sin = cos * first_cos - sin * first_sin, sin * first_cos + cos * first_sin


class Fourier(Family):
    """cos(2πkx / period) and sin(2πkx / period) for k = 1 to `order`, for each input.

    On dates or durations the period must be a timedelta.

    >>> Fourier(1, period=4).resolve([0.0]).names
    ['cos1(x0)', 'sin1(x0)']
    """

    additive = True
    order: int
    period: float

    def __init__(self, order: int, period: Any) -> None:
        self._define(order=checks.count("order", order), period=arguments.period(period))
        arguments.check_size(self, self.count(1))

    def count(self, n_inputs: int) -> int:
        return 2 * self.order * n_inputs

    def check(self, schema: Schema) -> None:
        arguments.check_period(self.period, schema)

    def fill(
        self, program: Program, inputs: np.ndarray, outputs: np.ndarray, wrt: int | None = None
    ) -> None:
        table = [[self.period, wrt is not None]]
        program.add(_fill_harmonics, inputs, outputs, table, cycles=(30 + 2 * len(outputs)) / LANES)

    def labels(self, inputs: Sequence[str]) -> list[str]:
        orders = range(1, self.order + 1)
        return [f"{wave}{order}({inputs[0]})" for order in orders for wave in ("cos", "sin")]

    def noise(self, magnitudes: np.ndarray, norms: np.ndarray, whole: float) -> np.ndarray:
        # Monthly data has a sixth yearly sine that is nothing but this.
        phases = 2 * np.pi * np.arange(1, self.order + 1) * (1 + magnitudes[0] / self.period)
        return whole * np.finfo(float).eps * np.repeat(phases, 2)

    def smooth_span(self, sample: np.ndarray) -> float:
        return 0.7 * self.period / self.order
