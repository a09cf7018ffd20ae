"""`Sigmoid`: smooth steps."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from fastbasis.bases import arguments
from fastbasis.bases.columns import column_names, entry_names, in_order
from fastbasis.bases.facts import Facts, Needs, evenly
from fastbasis.bases.family import Family, Roughness
from fastbasis.kernels.elementary import exp
from fastbasis.kernels.program import Program, Step, step_kernel
from fastbasis.kernels.target import LANES, WIDTH
from fastbasis.kernels.vector import load, store, where_less

_SCALE_IN_SPACINGS = 0.5


@step_kernel
def _fill_sigmoids(step: Step) -> None:
    tile, source = step.tile, step.inputs[0]
    for index in range(len(step.outputs)):
        center, rate, derivative = step.table[index, 0], step.table[index, 1], step.table[index, 2]
        for row in range(0, step.n_rows, WIDTH):
            z = (load(tile, source, row) - center) * rate
            tail = exp(where_less(z, 0.0, z, 0.0 - z))  # Of −|z|, so that it never overflows.
            if derivative:
                value = rate * tail / ((1.0 + tail) * (1.0 + tail))
            else:
                value = where_less(z, 0.0, tail, 1.0) / (1.0 + tail)
            store(tile, step.outputs[index], row, value)


class Sigmoid(Family):
    """1 / (1 + exp(−(x − centre) / scale)), for each input.

    Args:
        centers: A 1-D array, an array with a column for each input, or a count to spread evenly.
        scale: A number, or one per input. None is half the spacing of the centres.
    """

    additive = True
    centers: np.ndarray | int
    scale: arguments.Scale | None

    def __init__(self, centers: Any, scale: Any = None) -> None:
        scale = in_order(scale, self.name_inputs(column_names(centers) or entry_names(scale)))
        self._define(
            centers=arguments.count_or_centers(centers),
            scale=None if scale is None else arguments.positive("scale", scale),
        )
        arguments.check_size(self, self.count(self.n_inputs))

    def implied_inputs(self) -> int | None:
        columns = self.centers if np.ndim(self.centers) == 2 else None
        return arguments.inputs_implied_by(centers=columns, scale=self.scale)

    def count(self, n_inputs: int) -> int:
        return n_inputs * (self.centers if isinstance(self.centers, int) else len(self.centers))

    def needs(self) -> Needs:
        return Needs(ranges=isinstance(self.centers, int) or self.scale is None)

    def learn(self, facts: Facts) -> Self:
        low, high = facts.bounds()
        centers = self.centers
        if isinstance(centers, int):
            even = evenly(low, high, centers)
            centers = even[:, 0] if len(low) == 1 else even
        if self.scale is not None:
            return self.replace(centers=centers)
        gaps = [np.diff(np.unique(column)) for column in centers.reshape(len(centers), -1).T]
        spacing = [np.median(gap) for gap in gaps] if all(map(len, gaps)) else (high - low) / 2
        return self.replace(centers=centers, scale=_SCALE_IN_SPACINGS * np.asarray(spacing))

    def for_input(self, index: int) -> Self:
        centers, scale = np.asarray(self.centers), np.asarray(self.scale)
        return self.replace(
            centers=centers[:, index] if centers.ndim == 2 else centers,
            scale=scale[index] if scale.ndim else scale,
        )

    def fill(
        self, program: Program, inputs: np.ndarray, outputs: np.ndarray, wrt: int | None = None
    ) -> None:
        columns = np.ravel(self.centers), 1 / np.asarray(self.scale), float(wrt is not None)
        table = np.column_stack(np.broadcast_arrays(*columns))
        program.add(_fill_sigmoids, inputs, outputs, table, cycles=16 * len(outputs) / LANES)

    def roughness(self) -> Roughness:
        """Ridge, where a centre counts once: k copies share a coefficient, at k times the cost."""
        centers = np.asarray(self.centers)
        rows = centers.reshape(len(centers), -1)
        if len(np.unique(rows[:, 0])) == len(rows):
            return Roughness()
        _, owners, copies = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
        return Roughness(None if copies.max() == 1 else np.diag(np.sqrt(copies[owners.ravel()])))

    def smooth_span(self, sample: np.ndarray) -> np.ndarray:
        return 2.0 * np.asarray(self.scale)  # The poles are π scales off the real line.
