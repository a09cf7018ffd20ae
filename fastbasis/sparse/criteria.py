"""The score of some strengths and its derivatives by their logarithms, in sparse algebra."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from fastbasis import linalg
from fastbasis.solve.ray import Ray, Score, eigenvectors
from fastbasis.solve.search import FLAT, Evaluation, descend, minimise
from fastbasis.sparse.prior import Spectrum
from fastbasis.sparse.system import Fit

_STIFFEST = 28.0  # So far above its balance, a penalty leaves the data about four digits.
_SOFTEST = 23.0
_CHEAP_FLOPS = 2e8  # Up to this cost of a factor, the search also looks for other valleys.
_FEW_FLOPS = 2e7  # And up to this one, it does so for each strength of a term by itself.
_LARGEST_SCANNED = 300
_CLOSE_ENOUGH = 0.01  # A slope this small beside the dof moves a fit by 1% of its standard error.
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
        self._first = Point(self, first)
        self._points = {self._first.logs.tobytes(): self._first}

    def __call__(self, logs: np.ndarray) -> Point:
        if (key := logs.tobytes()) not in self._points:
            self._points[key] = Point(self, Fit(self.system, np.exp(logs), self.targets), logs)
        return self._points[key]

    def spectra(self, strengths: np.ndarray) -> list[Spectrum]:
        if strengths is not self._latest[0]:
            self._latest = strengths, self._spectra(strengths)
        return self._latest[1]

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The softest strengths are those at which even the smoothest mode all but goes free."""
        balance = self.system.balance
        low, high = np.log(balance) - _SOFTEST, np.log(balance) + _STIFFEST
        for positions, values in self.spectra(balance):
            least = np.where(values > 0, values, np.inf).min(axis=0)
            low[positions] -= np.log(least / least.min())
        return low, high

    def best(self, others: list[np.ndarray], floors: np.ndarray, *, is_local: bool) -> Fit:
        """The fit at the best strengths, from the first fit's or else the best of some others.

        No log strength goes below its floor. With `is_local`, the search keeps to the valley that
        it starts in.
        """
        low, high = self.bounds()
        low = floors.clip(low, high - 1)
        starts = [self._first.logs, *map(np.log, others)]
        point = min((self(logs.clip(low, high)) for logs in starts), key=lambda own: own.value)
        point = self._descended(point, low, high)
        if not is_local and self.system.plan.flops < _CHEAP_FLOPS:
            terms = [positions for positions, _ in self.spectra(point.fit.strengths)]
            point = self(minimise(self, point.logs, low, high, terms).logs)
        return point.fit

    def _descended(self, point: Point, low: np.ndarray, high: np.ndarray) -> Point:
        while True:  # What counts as flat depends on the dof, which changes on the way.
            flat = np.maximum(FLAT, _CLOSE_ENOUGH * point.freedom)
            if self.system.plan.flops < _CHEAP_FLOPS:
                flat = np.maximum(FLAT, flat / 10)
            before, point = point, self(descend(self, point, low, high, flat).logs)
            if point is before:
                escaped = self(point.escape().clip(low, high))
                if not escaped.value < point.value - FLAT:
                    return point
                point = escaped


class Point(Evaluation):
    """The fit at some log strengths."""

    def __init__(self, criterion: Criterion, fit: Fit, logs: np.ndarray | None = None) -> None:
        self._criterion, self.fit, score = criterion, fit, criterion.score
        self.logs = logs = np.log(fit.strengths) if logs is None else logs
        self._penalties, self._squares = fit.penalties[:, 0], fit.rss
        self._prior_shares, log_prior = np.zeros(len(logs)), 0.0
        for positions, values in criterion.spectra(fit.strengths):
            eigenvalues = values @ np.ones(len(positions))
            self._prior_shares[positions] += (1 / eigenvalues) @ values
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
        _ = self._pulls  # They need the factor, which the inverse will replace.
        if self._criterion.system.plan.flops > _CHEAP_FLOPS:  # So will the model, if this is it.
            self.fit.refine()
            _ = self.fit.pulled
        return np.maximum(self._prior_shares - self.fit.taken, 0.0)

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
        if score.scale is None:
            shares = self._penalties / self._squares
            hessian -= score.n_residuals * np.outer(shares, shares)
        for positions, values in self._criterion.spectra(self.fit.strengths):
            hessian[np.ix_(positions, positions)] += _curvature(values, self.freedom[positions])
        return hessian

    def escape(self) -> np.ndarray:
        """The logs, with each strength that has all but no effect, yet would gain by one, given some.

        Towards 0 or ∞ the slope dies away with the strength's dof, but their ratio does not.
        """
        freedom, slopes = np.maximum(self.freedom, 1e-12), self.gradient
        is_soft = self._prior_shares < 2 * freedom + 0.01  # The term's other penalties outweigh it.
        is_stuck = (freedom < 0.5) & (np.where(is_soft, -slopes, slopes) > 0.1 * freedom)
        return self.logs + is_stuck * np.where(is_soft, -1, 1) * np.log(freedom / 2)

    def scan(self, moving: np.ndarray, least: float, most: float) -> tuple[float, float] | None:
        """A small term has a shortcut. A larger one is probed."""
        criterion, fit = self._criterion, self.fit
        spectra = criterion.spectra(fit.strengths)
        if not any(np.array_equal(positions, moving) for positions, _ in spectra):
            return None if criterion.system.plan.flops < _FEW_FLOPS else (0.0, 0.0)
        roots = [criterion.system.roots[position] for position in moving]
        if len(moving) > 1 or roots[0].shape[0] > _LARGEST_SCANNED:
            return None
        root = np.sqrt(fit.strengths[moving]) * roots[0].toarray()
        held, vectors = eigenvectors(fit.covariance_between(np.ascontiguousarray(root.T)))
        kept = slice(-round(self._prior_shares[moving].item()), None)
        bends = linalg.product(vectors.T, linalg.product(root, fit.solution))[kept]
        held = held[kept].clip(1e-15, 1 - 1e-12)
        if not criterion.score.is_likelihood or held.min() > 1 - 1e-9:
            return None
        return Ray(1 - held, held, bends**2, self._squares).best_shift(criterion.score, least, most)


def _curvature(spectrum: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """The part of the Hessian that would take the whole inverse, for one term.

    Rows that are spread evenly give each mode the same precision. That is set to match the dof.
    """
    eigenvalues = spectrum @ np.ones(spectrum.shape[1])
    wanted = np.clip(freedom.sum(), 1e-12, (1 - 1e-9) * len(eigenvalues))
    data = wanted / (1 / eigenvalues).sum()
    for _ in range(30):  # Newton's method on the logarithm, from below.
        free = data / (data + eigenvalues)
        if abs(gap := np.log(wanted / free.sum())) < 1e-3:
            break
        data *= np.exp(np.clip(gap * free.sum() / (free @ (1 - free) + 1e-300), -3, 3))
    shares = spectrum / eigenvalues[:, None]
    scales = np.sqrt(freedom / np.maximum(free @ shares, 1e-300))
    return np.outer(scales, scales) * ((shares.T * (free * (2 - free))) @ shares)
