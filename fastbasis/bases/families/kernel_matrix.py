"""Radial functions as a Gaussian process: their values at their own centres, K, and its factor."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import blas

from fastbasis import linalg
from fastbasis.bases.family import Roughness
from fastbasis.kernels.program import ONE, Program
from fastbasis.kernels.runner import Output, evaluate
from fastbasis.kernels.steps.arithmetic import multiply
from fastbasis.kernels.steps.matrix import allocate_outputs, allocate_zeros, combine, substitute
from fastbasis.kernels.steps.radial import PROFILES, add_profile
from fastbasis.kernels.threads import thread_limit

SIDE_DEGREES = {"multiquadric": 0, "thin_plate": 1}
"""These kernels are definite only for coefficients that cancel polynomials of such a degree."""

REDUNDANT = 1e-12
"""A centre adds nothing if the others give all but this share of its variance."""

_WEAK = 1e3  # A trend may be so many times the size of the process, for the same penalty.


def sign_of(kernel: str) -> float:
    """The sign that makes K positive, under the side conditions."""
    return -1.0 if kernel == "multiquadric" else 1.0


def radial_values(
    kernel: str,
    rows: np.ndarray,
    centers: np.ndarray,
    width: np.ndarray,
    *,
    slope: bool = False,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """φ(r), or with `slope` φ′(r)/r, for each row and each centre."""
    program = Program(centers.shape[1])
    slots = program.allocate(len(centers))
    add_profile(program, PROFILES[kernel][slope], program.columns, slots, centers, width)
    out = np.empty((len(rows), len(centers))) if out is None else out
    return evaluate(program, [rows], Output(slots[0], out)) if out.size else out


def side_polynomials(kernel: str, points: np.ndarray) -> np.ndarray:
    """The polynomials of a kernel's side conditions at some points, a column for each."""
    degree = SIDE_DEGREES.get(kernel, -1)
    constant = np.ones((len(points), int(degree >= 0)))
    return np.hstack([constant, points]) if degree > 0 else constant


class Process(NamedTuple):
    """The Gaussian process whose covariance is a kernel, and the centres that represent it.

    Side conditions are met by a few centres, the anchors: their coefficients follow from the
    others'. The process is then what is left once the polynomial through its values at the anchors
    is taken away.
    """

    kernel: str
    centers: np.ndarray
    width: np.ndarray
    anchors: np.ndarray
    lagrange: np.ndarray  # It turns `side_polynomials` into those that are 1 at one anchor each.

    @classmethod
    def of(cls, kernel: str, centers: np.ndarray, width: np.ndarray) -> Process:
        polynomials = side_polynomials(kernel, _in_widths(centers, centers, width))
        return cls(kernel, centers, width, *_anchors(polynomials))

    def factored(self) -> KernelFactor:
        others = np.setdiff1d(np.arange(len(self.centers)), self.anchors)
        middle = np.median(self.centers, axis=0, keepdims=True)
        # The floor is for rounding, where the anchors cancel nearly all of a very wide kernel.
        floor = 1e-14 * _typical(abs(self.values(middle, self.centers)[0]))
        with linalg.blas_threads(len(others), thread_limit()):
            covariance = self.covariance(self.centers[others], self.centers[others])
            least = max(REDUNDANT * _typical(covariance.diagonal()), floor)
            order, upper = linalg.pivoted_cholesky(covariance, least)
        return KernelFactor(self, others[order], upper)

    def times(self, coef: np.ndarray) -> np.ndarray:
        """`values(centers, centers) @ coef`, without the matrix."""
        program = Program(len(self.width))
        slots, outputs = program.allocate(len(coef)), allocate_zeros(program, coef.shape[1])
        profile = PROFILES[self.kernel][0]
        add_profile(program, profile, program.columns, slots, self.centers, self.width)
        combine(program, slots, sign_of(self.kernel) * coef, outputs)
        return evaluate(program, [self.centers], Output(outputs[0], np.empty(coef.shape)))

    def values(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The kernel between two sets of points, with the sign that makes it a covariance."""
        values = radial_values(self.kernel, rows, others, self.width)
        return values if sign_of(self.kernel) > 0 else np.negative(values, values)

    def polynomials(self, rows: np.ndarray) -> np.ndarray:
        """For each anchor, the polynomial that is 1 there and 0 at the others."""
        points = _in_widths(rows, self.centers, self.width)
        return side_polynomials(self.kernel, points) @ self.lagrange

    def _anchored(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """P and H, such that the covariance is the kernel less P·Hᵀ and H·Pᵀ."""
        anchors, polynomials = self.centers[self.anchors], self.polynomials(rows)
        halves = self.values(rows, anchors) - polynomials @ self.values(anchors, anchors) / 2
        return polynomials, halves

    def covariance(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The covariance of the process between two sets of points."""
        values = self.values(rows, others)
        if len(self.anchors) and values.size:
            left, right = np.hstack(self._anchored(rows)), np.hstack(self._anchored(others)[::-1])
            blas.dgemm(-1.0, right, left.T, 1.0, values.T, overwrite_c=True)
        return values

    def variance(self, rows: np.ndarray) -> np.ndarray:
        """The variance of the process at each row."""
        at_centre = self.values(self.centers[:1], self.centers[:1])[0, 0]
        if not len(self.anchors):
            return np.full(len(rows), at_centre)
        with np.errstate(all="ignore"):  # A row with a missing input gives NaN.
            return at_centre - 2 * np.einsum("ij,ij->i", *self._anchored(rows))


class KernelFactor(NamedTuple):
    """The covariance of the centres that are neither anchors nor redundant, as upperᵀ·upper."""

    process: Process
    pivots: np.ndarray  # Those centres, in the order of `upper`.
    upper: np.ndarray

    @property
    def kept(self) -> np.ndarray:
        """The centres in use: the pivots, then the anchors."""
        return np.append(self.pivots, self.process.anchors)

    def leading(self, share: float) -> KernelFactor:
        """The factor without the centres that add less than this share of the variance."""
        least = share * _typical(linalg.column_norms(self.upper)) ** 2
        count = np.count_nonzero(self.upper.diagonal() ** 2 > least)
        upper = np.asfortranarray(self.upper[:count, :count])
        return self._replace(pivots=self.pivots[:count], upper=upper)

    def add_whitened(self, program: Program, inputs: np.ndarray) -> np.ndarray:
        """Add steps for the functions, mixed so that their coefficients have unit variance."""
        process, n_pivots = self.process, len(self.pivots)
        kernel, centers, width, anchors, lagrange = process
        slots = allocate_outputs(program, n_pivots)
        add_profile(program, PROFILES[kernel][0], inputs, slots, centers[self.pivots], width)
        if len(anchors) and n_pivots:  # This takes away the polynomial, as `covariance` does.
            others = program.allocate(len(anchors) + len(lagrange))
            at_anchors, constant, linear = np.split(others, [len(anchors), len(anchors) + 1])
            add_profile(program, PROFILES[kernel][0], inputs, at_anchors, centers[anchors], width)
            multiply(program, constant, ONE)
            if len(linear):
                multiply(program, linear, inputs, shift=np.median(centers, axis=0), scale=1 / width)
            polynomials = process.polynomials(centers[self.pivots]).T
            values = radial_values(kernel, centers[anchors], centers[self.kept], width)
            beyond = values[:, :n_pivots] - values[:, n_pivots:] @ polynomials
            combine(program, others, -np.vstack([polynomials, lagrange @ beyond]), slots)
        if n_pivots:
            substitute(program, slots, self.upper)
        return slots

    def whitened(self, rows: np.ndarray) -> np.ndarray:
        program, out = Program(rows.shape[1]), np.empty((len(rows), len(self.pivots)))
        slots = self.add_whitened(program, program.columns)
        return evaluate(program, [rows], Output(slots[0], out)) if out.size else out

    def roughness(self, supplied_degree: int) -> Roughness:
        """coefᵀK·coef, where other terms supply the polynomials up to some degree, or −1 for none.

        Side conditions leave those polynomials to the other terms. Where no term supplies them,
        the radial functions must take their place: at next to no cost, and with no condition.
        """
        process, n_anchors = self.process, len(self.process.anchors)
        if not n_anchors:
            return Roughness(self.upper, self.pivots)
        centers, anchors = process.centers[self.kept], process.centers[process.anchors]
        root = np.pad(self.upper, ((0, 0), (0, n_anchors)))
        moments = process.polynomials(centers).T
        if supplied_degree >= SIDE_DEGREES[process.kernel]:
            return Roughness(root, self.kept, moments)
        # The penalty is that of the true spline through the same values at the centres.
        at_anchors = process.values(anchors, centers)
        beyond = at_anchors - at_anchors[:, -n_anchors:] @ moments
        root += linalg.solve_upper(self.upper, beyond.T[:-n_anchors], transposed=True) @ moments
        weak = at_anchors / (_WEAK * (_typical(linalg.column_norms(self.upper)) or 1.0))
        if supplied_degree < 0:
            return Roughness(np.vstack([root, weak]), self.kept)
        sum_is_zero = np.ones((1, len(centers)))
        return Roughness(np.vstack([root, weak[1:] - weak[0]]), self.kept, sum_is_zero)


def _typical(sizes: np.ndarray) -> float:
    """A large size, but not that of a few wild centres."""
    return float(np.quantile(sizes, 0.9, method="lower")) if len(sizes) else 0.0


def _in_widths(rows: np.ndarray, centers: np.ndarray, width: np.ndarray) -> np.ndarray:
    return (rows - np.median(centers, axis=0)) / width


def _anchors(polynomials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As many centres as there are independent polynomials, well apart; and `lagrange`."""
    if not polynomials.size:
        return np.empty(0, np.intp), np.empty((0, 0))
    sizes = np.array([_typical(abs(own)) or abs(own).max() or 1.0 for own in polynomials.T])
    scaled = polynomials / sizes
    # A wild centre would make a poor anchor, so the rows compete at equal length.
    directions = scaled / np.linalg.norm(scaled, axis=1, keepdims=True) ** 1.25
    upper, order = scipy.linalg.qr(directions.T, mode="r", pivoting=True)
    anchors = order[: np.count_nonzero(abs(upper.diagonal()) > 1e-9 * abs(upper[0, 0]))]
    return anchors.astype(np.intp), np.linalg.pinv(scaled[anchors]) / sizes[:, None]
