"""The score of some strengths and its derivatives by their logarithms, in sparse algebra."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from fastbasis import linalg
from fastbasis.solve.strengths.ray import Ray, eigenvectors
from fastbasis.solve.strengths.score import Score
from fastbasis.solve.strengths.search import Evaluation
from fastbasis.sparse.prior import Spectrum
from fastbasis.sparse.system import Fit

CHEAP_FLOPS = 2e8
"""Up to this cost of a factor, the search also looks for other valleys."""

_FEW_FLOPS = 2e7  # And up to this one, it does so for each strength of a term by itself.
_LARGEST_SCANNED = 300
_MODES_SAMPLED, _N_DENSITIES = 1000, 12
_UNSOUND = 1e9  # This keeps the search away from strengths at which a pivot has no digits.
_NUDGE = 1e-3


class Criterion:
    """Evaluates a score for one target, and remembers the points.

    Args:
        spectra: From strengths to the spectrum of each term.
    """

    def __init__(
        self, first: Fit, score: Score, spectra: Callable[[np.ndarray], list[Spectrum]]
    ) -> None:
        self.system, self.targets, self.score = first.system, first.targets, score
        self._spectra, self._latest = spectra, (first.strengths, spectra(first.strengths))
        self.terms = [positions for positions, _ in self._latest[1]]
        self.first = Point(self, first)
        self._points = {self.first.logs.tobytes(): self.first}

    def __call__(self, logs: np.ndarray) -> Point:
        if (key := logs.tobytes()) not in self._points:
            self._points[key] = Point(self, Fit(self.system, np.exp(logs), self.targets), logs)
        return self._points[key]

    @functools.cached_property
    def densities(self) -> list[np.ndarray]:
        """For each term, quantiles of how much the rows use its functions."""
        system, shares = self.system, (np.arange(_N_DENSITIES) + 0.5) / _N_DENSITIES
        usages = (np.sort(system.usage[system.stiffness[own].any(axis=0)]) for own in self.terms)
        quantiles = (own[(shares * len(own)).astype(int)] for own in usages)
        return [own / own[-1] if own[-1] else np.ones(1) for own in quantiles]

    def spectra(self, strengths: np.ndarray) -> list[Spectrum]:
        if strengths is not self._latest[0]:
            self._latest = strengths, self._spectra(strengths)
        return self._latest[1]


class Point(Evaluation):
    """The fit at some log strengths."""

    def __init__(self, criterion: Criterion, fit: Fit, logs: np.ndarray | None = None) -> None:
        self._criterion, self.fit, score = criterion, fit, criterion.score
        self.logs = logs = np.log(fit.strengths) if logs is None else logs
        self._penalties, self._squares = fit.penalties[:, 0], fit.rss
        self.prior_shares, log_prior = np.zeros(len(logs)), 0.0
        self.greatest_shares = np.ones(len(logs))
        """For each strength, the most that it gives of any one mode's penalty."""
        for positions, values in criterion.spectra(fit.strengths):
            eigenvalues = values @ np.ones(len(positions))
            for position, own in zip(positions, values.T, strict=True):
                shares = own / eigenvalues
                self.prior_shares[position] = shares.sum()
                self.greatest_shares[position] = shares.max() + 1e-300
            log_prior += np.log(eigenvalues).sum()
        if score.is_likelihood:
            self._squares = fit.rss + self._penalties.sum()
            volume = fit.log_determinant - log_prior
        else:
            volume, self._cost_of_dof = map(float, score.charge(self.freedom.sum()))
        self.misfit = score.misfit(self._squares).item()
        self.value = self.misfit + volume + _UNSOUND * np.any(fit.emergency_pins)

    @functools.cached_property
    def _pulls(self) -> np.ndarray:
        """uᵀ·Sₖ·Σ·Sₗ·u for each pair of penalties, over the variance of the noise."""
        return self._precision * self.fit.covariance_between(np.hstack(self.fit.forces()))

    @property
    def _precision(self) -> float:
        return self._criterion.score.precision(self._squares).item()

    @functools.cached_property
    def freedom(self) -> np.ndarray:
        """The degrees of freedom of the penalised directions, split by strength."""
        # The inverse will replace the factor, so all that needs the factor comes first. That
        # includes what the model needs, if this fit may become it and a new factor is dear.
        _ = self._pulls
        if self._criterion.system.plan.flops > CHEAP_FLOPS:
            self.fit.refine()
            _ = self.fit.pulled
        return np.maximum(self.prior_shares - self.fit.taken, 0.0)

    @functools.cached_property
    def gradient(self) -> np.ndarray:
        criterion = self._criterion
        if criterion.score.is_likelihood:
            return self._precision * self._penalties - self.freedom
        # By symmetry, what each strength does to the dof is what all of them do to its own trace.
        stiffer = Fit(criterion.system, np.exp(self.logs + _NUDGE), criterion.targets)
        freed = (stiffer.taken - self.fit.taken) / _NUDGE
        return 2 * self._pulls.sum(axis=1) - self._cost_of_dof * freed

    @property
    def hessian(self) -> np.ndarray | None:
        """The misfit's part is exact. The rest is as if the rows were spread evenly."""
        score = self._criterion.score
        if not score.is_likelihood:
            return None
        hessian = np.diag(self.gradient) - 2 * self._pulls
        hessian += score.misfit_curvature(self._penalties[:, None], self._squares)
        spectra = self._criterion.spectra(self.fit.strengths)
        for (own, values), densities in zip(spectra, self._criterion.densities, strict=True):
            hessian[np.ix_(own, own)] += _curvature(values, self.freedom[own], densities)
        return hessian

    def scan(self, moving: np.ndarray, least: float, most: float) -> tuple[float, float] | None:
        """A small term has a shortcut. A larger one is probed."""
        criterion, fit = self._criterion, self.fit
        if not any(np.array_equal(positions, moving) for positions in criterion.terms):
            return None if criterion.system.plan.flops < _FEW_FLOPS else (0.0, 0.0)
        roots = [criterion.system.roots[position] for position in moving]
        if len(moving) > 1 or roots[0].shape[0] > _LARGEST_SCANNED:
            return None
        root = np.sqrt(fit.strengths[moving]) * roots[0].toarray()
        held, vectors = eigenvectors(fit.covariance_between(np.ascontiguousarray(root.T)))
        kept = slice(-round(self.prior_shares[moving].item()), None)
        bends = linalg.product(vectors.T, linalg.product(root, fit.solution))[kept]
        held = held[kept].clip(1e-15, 1 - 1e-12)
        if not criterion.score.is_likelihood or held.min() > 1 - 1e-9:
            return None
        return Ray(1 - held, held, bends**2, self._squares).best_shift(criterion.score, least, most)


def _curvature(spectrum: np.ndarray, freedom: np.ndarray, densities: np.ndarray) -> np.ndarray:
    """The part of the Hessian that would take the whole inverse, for one term.

    It is as if the term fell into regions of equal size, in each of which the rows give every mode
    the same precision. Those are in the ratio of the `densities`, and are scaled to match the dof.
    """
    eigenvalues, counts = spectrum @ np.ones(spectrum.shape[1]), np.ones(len(spectrum))
    if (stride := len(spectrum) // _MODES_SAMPLED) > 2:  # The softest modes all count.
        order = np.argpartition(eigenvalues, _MODES_SAMPLED)
        kept = np.append(order[:_MODES_SAMPLED], order[_MODES_SAMPLED::stride])
        spectrum, eigenvalues = spectrum[kept], eigenvalues[kept]
        counts = np.where(np.arange(len(kept)) < _MODES_SAMPLED, 1.0, stride)
    weights = counts / len(densities)
    wanted = np.clip(freedom.sum(), 1e-12, 0.999 * weights.sum() * np.count_nonzero(densities))
    data = densities[:, None] * wanted / (densities.sum() * (weights / eigenvalues).sum())
    for _ in range(30):  # Newton's method on the logarithm, from below.
        free = data / (data + eigenvalues)
        total, slope = (own.sum(axis=0) @ weights for own in (free, free * (1 - free)))
        if abs(gap := np.log(wanted / total)) < 1e-2:
            break
        data *= np.exp(np.clip(gap * total / (slope + 1e-300), -3, 3))
    shares = spectrum / eigenvalues[:, None]
    scales = np.sqrt(freedom / np.maximum((free.sum(axis=0) * weights) @ shares, 1e-300))
    curvatures = (free * (2 - free)).sum(axis=0) * weights
    return np.outer(scales, scales) * ((shares.T * curvatures) @ shares)
