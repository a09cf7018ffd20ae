"""The mathematics of B-splines on one input: their polynomial pieces and their roughness."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy.sparse import csr_array

_LONGEST_DENSE = 3000


class KnotVector:
    """Knots, extended by `degree` more at each end: evenly, or around the period."""

    def __init__(self, knots: np.ndarray, degree: int, period: float | None) -> None:
        self.knots = knots
        self.degree = degree
        self.period = period
        gaps = knots[1:] - knots[:-1]
        # Gaps and not positions, which would lose digits far from the origin.
        places = np.arange(-degree, len(gaps) + degree)
        self._gaps = gaps.take(places, mode="clip" if period is None else "wrap")
        self.columns = np.arange(len(gaps) + degree)
        """The function that each B-spline adds to. Periodic ones wrap around."""
        if period is not None:
            self.columns %= len(gaps)
        self.n_intervals, self.size = len(gaps), int(self.columns.max()) + 1

    @functools.cached_property
    def _coefficients(self) -> np.ndarray:
        """`[i, p, j]` multiplies uᵖ in B-spline i + j, where u runs from 0 to 1 over interval i."""
        degree = self.degree
        around = self._gaps[np.arange(self.n_intervals)[:, None] + np.arange(2 * degree + 1)]
        around = around / around[:, degree, None]
        behind = np.zeros((len(around), 1, degree + 1))  # From u = 0 back to each earlier knot.
        behind[:, 0, 1:] = around[:, :degree][:, ::-1].cumsum(axis=1)
        ahead = np.cumsum(around[:, degree:], axis=1)[:, None]  # From u = 0 on to each later one.
        values = np.zeros((len(around), degree + 1, degree + 1))
        values[:, 0, 0] = 1.0
        for order in range(1, degree + 1):  # Cox and de Boor's recursion, on polynomials.
            back, front = behind[..., :order][..., ::-1], ahead[..., :order]
            share = values[..., :order] / (back + front)
            times_u = share[:, np.arange(-1, degree)]
            values[..., :order] = front * share - times_u
            values[..., 1 : order + 1] += back * share + times_u
        return values

    @functools.cached_property
    def _extended(self) -> np.ndarray:
        inner = self._coefficients
        before, after = np.zeros((2, 1, *inner.shape[1:]))
        before[0, :2] = inner[0, :2]
        after[0, 0] = inner[-1].sum(axis=0)
        if self.degree:
            after[0, 1] = np.arange(self.degree + 1) @ inner[-1]
            after[0, : 1 + (self.degree > 1), 0] = 0.0  # It ends here: leave no rounding.
        return np.concatenate([before, inner, after])

    def pieces(self, derivative: bool) -> np.ndarray:
        """The coefficients for each interval, after and before those of a straight extension."""
        pieces = self._extended
        if not derivative:
            return pieces
        gaps = np.pad(np.diff(self.knots), 1, mode="edge")[:, None, None]
        return np.roll(pieces * np.arange(self.degree + 1)[:, None], -1, axis=1) / gaps

    @property
    def functions_of_pieces(self) -> np.ndarray:
        """`[i, j]` is the function to which B-spline j of piece i adds."""
        firsts = np.arange(-1, self.n_intervals + 1).clip(0, self.n_intervals - 1)
        return self.columns[firsts[:, None] + np.arange(self.degree + 1)]

    def curves(self, coef: np.ndarray) -> np.ndarray:
        """The pieces of sums of splines: `[i, p, k]` multiplies uᵖ in `splines @ coef[:, k]`."""
        return self._extended @ coef[self.functions_of_pieces]

    def squared_errors(self, coef: np.ndarray) -> np.ndarray:
        """About each inner knot, how far a spline must miss the smooth curve that it follows.

        The coefficients lie along the last axis. At degree p the error is √2 / (2π)ᵖ⁺¹ times the
        jump in the pth derivative, in units of a gap. That is too little for waves of under four
        gaps, so a higher difference is added, which only they have.
        """
        degree, gaps = self.degree, self._gaps
        derivative = coef[..., self.columns]
        for order in range(degree, 0, -1):
            spans = np.convolve(gaps[1 + degree - order :], np.ones(order) / order, "valid")
            derivative = np.diff(derivative) / (spans[: derivative.shape[-1] - 1] / gaps[degree])
        inner = gaps[degree : degree + self.n_intervals] / gaps[degree]
        jumps = np.diff(derivative) * np.minimum(inner[:-1], inner[1:]) ** degree
        squares, ripples = jumps**2, np.diff(jumps, degree + 1) / 2
        squares[..., (degree + 1) // 2 :][..., : ripples.shape[-1]] += ripples**2
        return 2 * squares / (2 * np.pi) ** (2 * degree + 2)

    @functools.cached_property
    def _steps(self) -> np.ndarray:
        """The distances between the Greville points, in units of the mean gap between knots."""
        gaps = self._gaps * (self.n_intervals / (self.knots[-1] - self.knots[0]))
        if self.degree:
            steps = np.convolve(gaps[1:], np.ones(self.degree) / self.degree, "valid")
        else:
            steps = (gaps + np.roll(gaps, -1)) / 2
        return steps[: self.size - (self.period is None)]

    def bends(self) -> np.ndarray:
        """E, with ‖E·coef‖² close to ∫f″² in units of the mean gap between knots.

        These are second divided differences at the Greville points, so only straight lines go
        free, and on even knots this is the penalty of P-splines.
        """
        steps = self._steps if self.period is None else np.append(self._steps, self._steps[0])
        left, right = steps[:-1], steps[1:]
        diagonals = np.array([1 / left, -1 / left - 1 / right, 1 / right])
        return self._banded(diagonals * np.sqrt(2 / (left + right)))

    def slopes(self) -> np.ndarray:
        """The same for ∫f′², from first divided differences."""
        return self._banded(np.array([[-1], [1]]) * self._steps**-0.5)

    def lines(self) -> np.ndarray:
        """The coefficients of the constant and, if there is no period, of a sloping line."""
        if self.period is not None:
            return np.ones((self.size, 1))
        points = np.append(0.0, np.cumsum(self._steps))
        return np.column_stack([np.ones(self.size), points - points.mean()])

    def _banded(self, diagonals: np.ndarray) -> Any:
        """The matrix with these diagonals, from the main one up. They wrap around a period.

        A very long one is a SciPy sparse array.
        """
        shape, rows = (diagonals.shape[1], self.size), np.arange(diagonals.shape[1])
        columns = np.add.outer(np.arange(len(diagonals)), rows) % self.size
        if self.size > _LONGEST_DENSE:
            places = np.tile(rows, len(diagonals)), columns.ravel()
            return csr_array((diagonals.ravel(), places), shape)
        matrix = np.zeros(shape)
        np.add.at(matrix, (rows, columns), diagonals)
        return matrix
