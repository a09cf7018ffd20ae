"""Sums of the residuals in small cells, which show where a fit misses the data."""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.program import Program, Step, step_kernel
from fastbasis.kernels.steps.stencils import Stencil

N_SUMS = 3
"""For each function φ and target: Σwφ², Σwφr and Σ(wφr)², where r is the residual."""


@step_kernel
def _add_misfit(step: Step) -> None:
    tile, n_values = step.tile, len(step.inputs) // 2
    starts, weights = tile[step.inputs[0]], tile[step.params[1]]
    for target in range(len(step.outputs)):
        residuals = tile[step.outputs[target]]
        for index in range(1, n_values + 1):
            values = tile[step.inputs[index]]
            sums = step.sums[target, N_SUMS * (step.params[0] + step.inputs[n_values + index]) :]
            for row in range(step.n_rows):
                place = np.uintp(N_SUMS * np.int32(starts[row]))
                weighted = weights[row] * values[row]
                mass, score = weighted * values[row], weighted * residuals[row]
                sums[place] += mass
                sums[place + np.uintp(1)] += score
                sums[place + np.uintp(2)] += score * score


def add_misfit(
    program: Program, stencil: Stencil, residuals: np.ndarray, weight: int, place: int
) -> None:
    """Add a step for the sums of each of a stencil's columns, counted from `place`.

    The program's sums have a row for each target. `weight` is a slot, which may be `ONE`.
    """
    cycles = 6.0 * len(stencil.values) * len(residuals)
    program.add(_add_misfit, stencil.packed(), residuals, params=[place, weight], cycles=cycles)
