"""The score of some strengths and its derivatives by their logarithms, in dense algebra.

Each target has its own noise level, and the targets' scores are added.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.solve.matrices import bands, dense
from fastbasis.solve.strengths.ray import Ray, eigenvectors, ray_through
from fastbasis.solve.strengths.score import Score
from fastbasis.solve.strengths.search import Evaluation
from fastbasis.solve.system import Solved, System

SEARCH_LIMIT = 1e11
"""Cholesky is good enough to steer by up to this condition number."""

_LARGEST_SCANNED = 150  # With more variables, a dozen Cholesky factors beat one eigendecomposition.
_LARGEST_PROBED = 100  # Up to here, Cholesky factors are too cheap to be worth a rough shortcut.
_RIVALRY = 0.25  # Two terms are rivals if their overlap is that of one direction that both can fit.


class Criterion:
    """Evaluates a score. It keeps one square matrix, for the latest point, to bound the memory.

    Args:
        spectrum: From strengths to the eigenvalues of the penalty, split by strength.
        floor: What rounding leaves of the rss of an exact target.
    """

    def __init__(
        self,
        system: System,
        score: Score,
        spectrum: Callable[[np.ndarray], np.ndarray],
        floor: np.ndarray,
    ) -> None:
        self.system, self.score, self.spectrum, self.floor = system, score, spectrum, floor
        totals = linalg.column_norms(system.equations.rhs) ** 2
        self._is_close = bool((system.equations.leftover < 1e-6 * totals).any())
        self._latest: np.ndarray | None = None
        self._kept: Any = None  # The factor at those strengths, or the inverse in its place.

    def __call__(self, logs: np.ndarray) -> Point:
        return Point(self, logs)

    def _is_kept(self, strengths: np.ndarray, kind: type) -> bool:
        return strengths is self._latest and isinstance(self._kept, kind)

    def solved(self, strengths: np.ndarray) -> Solved:
        if self._is_kept(strengths, Solved):
            return self._kept
        self._kept = None
        solved = self.system.solve(strengths, SEARCH_LIMIT, refine=self._is_close)
        self._latest, self._kept = strengths, solved
        return solved

    def scaled_inverse(self, strengths: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """H⁻¹ with its rows and its columns times `scales`."""
        if self._is_kept(strengths, np.ndarray):
            return self._kept
        solved, self._kept = self.solved(strengths), None
        if solved.graded:
            inverse = linalg.cross(solved.inverse_root().T * scales)
        else:
            inverse = linalg.inverse_of_cross(np.divide(solved.upper, scales, solved.upper))
        self._latest, self._kept = strengths, inverse
        return inverse


class _Couplings(NamedTuple):
    """For each pair of penalties Sₖ and Sₗ, with their strengths in them."""

    overlaps: np.ndarray  # tr(H⁻¹·Sₖ·H⁻¹·Sₗ)
    pulls: np.ndarray  # aᵀ·Sₖ·H⁻¹·Sₗ·a for each target's solution a, summed with its precision.


class Point(Evaluation):
    """The fit at some log strengths."""

    def __init__(self, criterion: Criterion, logs: np.ndarray) -> None:
        system, score = criterion.system, criterion.score
        self._criterion, self._stiffness, self.logs = criterion, system.stiffness, logs
        self._strengths = strengths = np.exp(logs)
        solved = criterion.solved(strengths)
        self._solution, log_determinant = solved.solution, solved.log_determinant
        del solved
        self._penalties = strengths[:, None] * system.stiffness.energies(self._solution)
        self._squares = system.equations.residual_squares(self._solution) + criterion.floor
        self._n_targets = len(self._squares)
        self._objective = self._squares + self._penalties.sum(axis=0)
        if score.is_likelihood:
            self._squares = self._objective
            spectrum = criterion.spectrum(strengths)
            self._prior_shares = spectrum / (eigenvalues := spectrum.sum(axis=1, keepdims=True))
            cost = log_determinant - np.log(eigenvalues).sum()
            self.least_rest = -np.inf if system.stiffness.is_graded else 0.0
        else:
            cost, self._cost_of_dof = score.charge(system.size - self._taken.sum())
        self.misfit = score.misfit(self._squares).sum()
        self.least_misfit = score.misfit(system.equations.leftover + criterion.floor).sum()
        self.value = self.misfit + self._n_targets * cost

    @functools.cached_property
    def gradient(self) -> np.ndarray:
        if self._criterion.score.is_likelihood:
            volume = self._taken - self._prior_shares.sum(axis=0)
            return self._penalties @ self._precisions + self._n_targets * volume
        overlaps, pulls = self._couplings
        freed = self._taken - overlaps.sum(axis=1)
        return 2 * pulls.sum(axis=1) - self._n_targets * self._cost_of_dof * freed

    @property
    def hessian(self) -> np.ndarray | None:
        score = self._criterion.score
        if not score.is_likelihood:
            return None
        overlaps, pulls = self._couplings
        volume = overlaps - self._prior_shares.T @ self._prior_shares
        hessian = np.diag(self.gradient) - 2 * pulls - self._n_targets * volume
        return hessian + score.misfit_curvature(self._penalties, self._squares)

    def scan(self, moving: np.ndarray, least: float, most: float) -> tuple[float, float] | None:
        criterion, system = self._criterion, self._criterion.system
        if len(moving) == len(self.logs) and system.size <= _LARGEST_SCANNED:
            solved = criterion.solved(self._strengths)
            ray, _ = ray_through(system, self._strengths, solved, criterion.floor)
            return ray.best_shift(criterion.score, least, most)
        is_part = len(moving) == 1 < len(self.logs) and criterion.score.is_likelihood
        if is_part and self._stiffness.is_graded and (own := self._ray_of_root(moving.item())):
            return self._best_shift(own, least, most)
        block, is_apart = self._block(moving)
        if not is_apart or len(block) > max(_LARGEST_SCANNED, system.size / 2):
            return None
        return self._best_shift(self._ray_of_block(block), least, most) if self._has_rays else None

    def guess(self, moving: np.ndarray, least: float, most: float) -> tuple[float, float] | None:
        if found := self.scan(moving, least, most):
            return found
        block, _ = self._block(moving)
        others = np.delete(self._diagonal_shares[block], moving, axis=1).sum(axis=1)
        is_single = len(moving) == 1 and not others.any()
        if is_single or not self._has_rays or self._criterion.system.size <= _LARGEST_PROBED:
            return None
        # Each mode of a product is taken alone, as if the data did not tie it to the others.
        shares = self._diagonal_shares[block][:, moving].sum(axis=1)
        from_data = self._data_shares[block].clip(1e-14 * self._data_shares[block].max(), 1)
        penalties = shares[:, None] * (self._scales[block, None] * self._solution[block]) ** 2
        fixed, scaled = others + shares * from_data, shares * (1 - from_data)
        return self._best_shift(Ray(fixed, scaled, penalties, self._objective, others), least, most)

    def rivals(self) -> list[tuple[int, int]]:
        is_held = self._criterion.spectrum(self._strengths) > 0
        are_apart = is_held.T.astype(float) @ is_held == 0
        if not are_apart.any():
            return []
        overlaps = self._couplings.overlaps * are_apart
        is_rival = overlaps.max(axis=1) > _RIVALRY
        return [(own, int(overlaps[own].argmax())) for own in np.flatnonzero(is_rival).tolist()]

    @property
    def _has_rays(self) -> bool:
        """Rays of a part give the likelihood. With many terms, its valleys guide "gcv" too."""
        return self._criterion.score.is_likelihood or len(self.logs) > 3

    def _best_shift(self, ray: Ray, least: float, most: float) -> tuple[float, float]:
        return ray.best_shift(self._criterion.score._replace(method="auto"), least, most)

    def _block(self, moving: np.ndarray) -> tuple[np.ndarray, bool]:
        """The variables under some strengths, and whether those are diagonal and alone on them."""
        is_held = self._stiffness.full_diagonals > 0
        block = np.flatnonzero(is_held[:, moving].any(axis=1))
        is_alone = np.count_nonzero(is_held[block].any(axis=0)) == len(moving)
        return block, is_alone and self._stiffness.roots.keys().isdisjoint(moving.tolist())

    @functools.cached_property
    def _data_shares(self) -> np.ndarray:
        """The diagonal of H⁻¹·Gram, with the digits of a stiff penalty too."""
        inverse, gram = self._inverse, self._criterion.system.upper_gram()
        gram /= self._scales
        gram /= self._scales[:, None]
        gram *= inverse
        return gram.sum(axis=0) + gram.sum(axis=1) - gram.diagonal()

    def _ray_of_root(self, index: int) -> Ray | None:
        """The ray for a small penalty that is not diagonal, if it is its term's only one."""
        shares, root = self._prior_shares[:, index], self._stiffness.roots.get(index)
        if root is None or root.shape[0] > _LARGEST_SCANNED or (shares % 1).any():
            return None
        root = np.sqrt(self._strengths[index]) * dense(root) / self._scales
        held, vectors = eigenvectors(linalg.product(linalg.product(root, self._inverse), root.T))
        kept = slice(-round(shares.sum()), None)
        bends = linalg.product(vectors[:, kept].T, root @ (self._scales[:, None] * self._solution))
        held = held[kept].clip(1e-15, 1 - 1e-14)
        return Ray(1 - held, held, bends**2, self._objective) if held.min() < 1 - 1e-8 else None

    def _ray_of_block(self, block: np.ndarray) -> Ray:
        """The ray for the penalty on some variables, with all the others integrated out."""
        data, scales = self._criterion.system.equations.data, self._scales
        inverse = self._inverse[:, block]
        # This is the identity less the block of `inverse`, with the digits of a stiff penalty too.
        shares = linalg.product(linalg.product(data, inverse / scales[:, None]).T, data[:, block])
        shares /= scales[block]
        data_shares, vectors = eigenvectors((shares + shares.T) / 2)
        penalty_shares = np.einsum("ij,ij->j", vectors, linalg.product(inverse[block], vectors))
        bends = linalg.product(vectors.T, scales[block, None] * self._solution[block])
        data_shares = np.maximum(data_shares, 1e-14 * abs(data_shares[-1]))
        return Ray(data_shares, np.maximum(penalty_shares, 1e-17), bends**2, self._objective)

    @property
    def _precisions(self) -> np.ndarray:
        return self._criterion.score.precision(self._squares)

    @functools.cached_property
    def _scales(self) -> np.ndarray:
        """The root of the penalty's diagonal."""
        return np.sqrt(self._stiffness.full_diagonals @ self._strengths)

    @property
    def _inverse(self) -> np.ndarray:
        return self._criterion.scaled_inverse(self._strengths, self._scales)

    @property
    def _needs_roots(self) -> bool:
        """Whether the penalties' diagonals will not do for their overlaps."""
        is_exact = not self._criterion.score.is_likelihood
        return self._stiffness.is_graded or (is_exact and bool(self._stiffness.roots))

    @functools.cached_property
    def _diagonal_shares(self) -> np.ndarray:
        return self._stiffness.full_diagonals * self._strengths / self._scales[:, None] ** 2

    @functools.cached_property
    def _taken(self) -> np.ndarray:
        """tr(H⁻¹·Sₖ): the degrees of freedom that each penalty takes."""
        if self._needs_roots:
            taken = np.zeros(len(self.logs))
            for index, _, whitened in self._whitened_roots():
                taken[index] += np.einsum("ij,ij", whitened, whitened)
            return taken
        inverse, scales = self._inverse, self._scales
        taken = inverse.diagonal() @ self._diagonal_shares
        for index, (rows, columns, values) in self._stiffness.entries.items():
            values = (rows < columns) * values * self._strengths[index] / scales[rows]
            taken[index] += 2 * (values / scales[columns]) @ inverse[rows, columns]
        return taken

    def _whitened_roots(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """For each root E of a penalty: its strength's position, E·a and E·R⁻¹."""
        inverse_root = self._criterion.solved(self._strengths).inverse_root()
        return [
            (index, linalg.product(root, self._solution), linalg.product(root, inverse_root))
            for index, root in self._stiffness.rows(self._strengths)
        ]

    @functools.cached_property
    def _couplings(self) -> _Couplings:
        count, weights = len(self.logs), np.sqrt(self._precisions)
        if self._needs_roots:
            indices, bends, whitened = zip(*self._whitened_roots(), strict=True)
            owners = np.eye(count)[np.repeat(indices, list(map(len, whitened)))]
            overlaps = owners.T @ linalg.cross(np.vstack(whitened).T) ** 2 @ owners
            pulls = np.zeros((count, *self._solution.shape))
            for index, own, rows in zip(indices, bends, whitened, strict=True):
                pulls[index] += linalg.product(rows.T, own * weights)
            return _Couplings(overlaps, np.einsum("kit,lit->kl", pulls, pulls))
        inverse, shares = self._inverse, self._diagonal_shares
        overlaps = np.zeros((count, count))
        for band in bands(*inverse.shape):
            overlaps += shares[band].T @ linalg.product(inverse[:, band].T ** 2, shares)
        solution = self._solution * weights
        bends = (self._stiffness.diagonals * self._strengths)[:, :, None] * solution[:, None]
        for index, root in self._stiffness.roots.items():
            stretched = self._strengths[index] * linalg.product(root, solution)
            bends[:, index] += linalg.product(root.T, stretched)
        bends /= self._scales[:, None, None]
        pulled = linalg.product(inverse, bends.reshape(len(bends), -1)).reshape(bends.shape)
        return _Couplings(overlaps, np.einsum("ikt,ilt->kl", bends, pulled))
