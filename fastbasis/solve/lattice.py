"""`Lattice`: the penalties on coefficients that lie on a square grid, as those of a surface do."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

POWERS = {"bending": 2, "slope": 1, "size": 0}


class Lattice(NamedTuple):
    """Each penalty is a power of the grid's Laplacian, so all of them have cosines as their modes.

    They approximate ∫(Δf)², ∫|∇f|² and ∫(f − its mean)², so that a strength means the same on any
    grid. `cell` is the side of a cell, where the longest side of the region is 1.
    """

    shape: tuple[int, ...]
    cell: float

    def _scale(self, power: int) -> float:
        return self.cell ** (len(self.shape) - 2 * power)

    def eigenvalues(self, power: int) -> np.ndarray:
        """The penalty of each mode. The first is the constant, which goes free."""
        lines = [4 * np.sin(np.pi / 2 * np.arange(length) / length) ** 2 for length in self.shape]
        values = self._scale(power) * functools.reduce(np.add.outer, lines).ravel() ** power
        values[0] = 0.0
        return values

    def modes(self) -> np.ndarray:
        """The orthonormal modes, as the columns of a dense matrix."""
        cosines = [
            np.cos(np.pi * np.outer(np.arange(n) + 0.5, np.arange(n)) / n) for n in self.shape
        ]
        return functools.reduce(np.kron, [own / np.linalg.norm(own, axis=0) for own in cosines])

    def root(self, power: int) -> Any:
        """A sparse E with ‖E·coef‖² as the penalty. For the size, the caller subtracts the mean."""
        from scipy.sparse import csr_array, eye_array

        grid = np.arange(math.prod(self.shape), dtype=np.int32).reshape(self.shape)
        if power == 0:
            return math.sqrt(self._scale(power)) * eye_array(grid.size, format="csr")
        lines = (grid.swapaxes(0, axis) for axis in range(grid.ndim))
        ends = np.concatenate([np.stack([line[:-1], line[1:]], -1).ravel() for line in lines])
        signs, starts = np.tile([-1.0, 1.0], len(ends) // 2), np.arange(0, len(ends) + 1, 2)
        steps = csr_array((signs, ends, starts.astype(np.int32)), (len(ends) // 2, grid.size))
        return math.sqrt(self._scale(power)) * (steps if power == 1 else steps.T.tocsr() @ steps)

    def drift(self, strengths: dict[int, float], axis: int) -> np.ndarray:
        """The prior variance of a change over 0, 1, 2, ... cells along an axis, at unit noise."""
        precision = sum(strength * self.eigenvalues(power) for power, strength in strengths.items())
        variances = 1 / np.append(np.inf, np.ravel(precision)[1:]).reshape(self.shape)
        along = variances.swapaxes(0, axis).reshape(self.shape[axis], -1).mean(axis=1)
        covariances = np.fft.rfft(along, 2 * len(along)).real / len(along)
        return np.maximum.accumulate(2 * (covariances[0] - covariances))
