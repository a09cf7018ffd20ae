"""The search for the widths of greatest marginal likelihood, at a cost that is nearly fixed.

A rough fit finds the valley, and a larger one its floor. Where the basis has more centres than that
fit, windows of the data show what they can resolve: each has centres as dense as the whole will.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastbasis.bases.families.centers import nearest_gap, spread_over
from fastbasis.fitting.widths.evidence import Observations, SmallFit, deviance, residuals_of
from fastbasis.kernels.kmeans import kmeans, nearest

_ROUGH_CENTERS, _ROUGH_ROWS, _ROUGH_STEPS = 80, 1200, 20
_CENTERS, _ROWS, _STEPS = 200, 3200, 8
_WINDOWS, _WINDOW_ROWS, _WINDOW_STEPS = 4, 1000, 5
_ROUGH_SCAN, _WINDOW_SCAN = (1, 2, 4, 10), (1.4, 3)  # Widths, in gaps between centres.
_PRIOR_SPREADS = (2.0, 5.0)  # A log width's prior spread, below the inputs' own and above it.
_IDLE = 3.0  # At this log width an input hardly matters.
_LOG_BOUNDS = (-14.0, 9.0)
_SETTLED = 5e-4  # A gain in deviance for each row that is not worth three more steps.
_CLEAR_GAIN = 10.0  # A gain in deviance that chance does not give.
_GRID = 64  # Log widths are multiples of its inverse, so that rounding errors change nothing.


@dataclass(frozen=True)
class Search:
    """Widths, in standard units, for `count` centres or for these given ones."""

    kernel: str
    rows: Observations  # In random order.
    count: int
    given: np.ndarray | None
    is_shared: bool

    def widths(self) -> np.ndarray | None:
        """The best widths, or None if the other terms leave nothing to learn from."""
        even = np.zeros(self._n_inputs)
        fit = self._whole(even, _ROUGH_CENTERS, _ROUGH_ROWS)
        if fit.n_contrasts < 3 or (fit.totals < 1e-16 * np.square(self.rows.targets).sum(0)).all():
            return None
        trials = [self._rough(fit, even)]
        if self._is_free and (seen := _seen_alone(fit.points, fit.targets)).min() < np.inf:
            shape = np.minimum(seen, _IDLE)
            trials.append(self._rough(self._whole(shape, _ROUGH_CENTERS, _ROUGH_ROWS), shape))
        logs = self._fine(min(trials, key=lambda trial: trial[0])[1])
        return np.exp(self._at_full_count(logs) if self.count > self._most(_CENTERS) else logs)

    def _rough(self, fit: SmallFit, shape: np.ndarray) -> tuple[float, np.ndarray]:
        return self._descend([fit], self._scan([fit], shape, _ROUGH_SCAN)[1], _ROUGH_STEPS)

    def _fine(self, logs: np.ndarray) -> np.ndarray:
        """An input that has grown very wide has no slope back, so the residuals must recall it."""
        fit = self._whole(logs, _CENTERS, _ROWS)
        trials = [self._descend([fit], logs, _STEPS)]
        logs = trials[0][1]
        if self._is_free and (is_idle := logs > _IDLE - 1).any():
            seen = _seen_alone(fit.points, residuals_of(fit, np.exp(logs)))
            if (is_recalled := is_idle & (seen < np.inf)).any():
                start = _on_grid(np.where(is_recalled, np.maximum(seen + 1, logs.min()), logs))
                fit = self._whole(start, _CENTERS, _ROWS)
                trials.append(self._descend([fit], start, _STEPS // 2))
        return min(trials, key=lambda trial: trial[0])[1]

    @property
    def _is_free(self) -> bool:
        """Whether the widths may differ between inputs."""
        return self._n_inputs > 1 and not self.is_shared

    @property
    def _n_inputs(self) -> int:
        return self.rows.points.shape[1]

    def _most(self, n_functions: int) -> int:
        """The centres that make about so many functions. Thin plates need one for each input."""
        return max(n_functions // self.rows.gains.shape[1], 24, self._n_inputs + 20)

    def _whole(self, logs: np.ndarray, n_functions: int, n_rows: int) -> SmallFit:
        """A fit over the whole range of the data."""
        count = min(self.count, self._most(n_functions))
        rows = self.rows.take(slice(n_rows + 4 * self.rows.free.shape[1]))
        if self.given is not None and count == self.count:
            return SmallFit(self.kernel, rows, self.given)
        return SmallFit(self.kernel, rows, spread_over(rows.points, count, np.exp(logs)))

    def _scan(
        self, fits: Sequence[SmallFit], shape: np.ndarray, gaps: Sequence[float]
    ) -> tuple[float, np.ndarray]:
        """The best multiple of some widths, of those that span so many `gaps`; and its score."""
        gap = np.median([nearest_gap(fit.centers / np.exp(shape)) for fit in fits])
        trials = [_on_grid(shape + np.log(gap * times)) for times in gaps]
        scores = [self._score(fits, logs)[0] for logs in trials]
        return min(scores), trials[np.argmin(scores)]

    def _score(
        self, fits: Sequence[SmallFit], logs: np.ndarray, *, with_gradient: bool = False
    ) -> tuple[float, np.ndarray]:
        """The deviance plus a weak prior, which keeps a few rows from choosing absurd widths."""
        value, gradient = deviance(fits, np.exp(logs), with_gradient=with_gradient)
        gaps = logs - np.log(self._n_inputs) / 2
        spreads = np.where(gaps < 0, *_PRIOR_SPREADS)
        gaps /= spreads
        share = 1 / len(logs) if self.is_shared else 1.0
        return value + share * gaps @ gaps, gradient + 2 * share * gaps / spreads

    def _descend(
        self, fits: Sequence[SmallFit], logs: np.ndarray, n_steps: int
    ) -> tuple[float, np.ndarray]:
        from scipy.optimize import minimize

        spread = np.ones((len(logs), 1)) if self.is_shared else np.eye(len(logs))
        start = logs[: spread.shape[1]]
        first = self._score(fits, logs, with_gradient=True)
        scale = max(2 * abs(first[1] @ spread).max(), 1.0)  # The first step is then a modest one.
        tried, n_rows = [(first[0], logs)], sum(fit.n_contrasts for fit in fits)

        def objective(own: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = first
            if not np.array_equal(own, start):
                value, gradient = self._score(fits, spread @ own, with_gradient=True)
                tried.append((value, spread @ own))
            return (value - first[0]) / scale, gradient @ spread / scale

        def stop_once_settled(_: np.ndarray) -> None:
            best = np.minimum.accumulate([value for value, _ in tried])
            if len(best) > 3 and best[-4] - best[-1] < _SETTLED * n_rows:
                raise StopIteration

        bounds = [_LOG_BOUNDS] * len(start)
        options = {"maxfun": n_steps, "maxls": 5, "gtol": 0.1 / scale}
        minimize(
            objective, start, jac=True, bounds=bounds, options=options, callback=stop_once_settled
        )
        score, logs = min(tried, key=lambda trial: trial[0])
        return score, _on_grid(logs)

    def _at_full_count(self, logs: np.ndarray) -> np.ndarray:
        windows = self._windows(logs)
        fits = [self._fit_to(window, logs) for window in windows]
        score = self._score(fits, logs)[0]
        trials = [(score, logs, fits), (*self._scan(fits, logs, _WINDOW_SCAN), fits)]
        if np.ptp(logs) > 1:  # Detail that was noise to the smaller fit may run another way.
            even = np.zeros(len(logs))
            fits = [self._fit_to(window, even) for window in windows]
            trials.append((*self._scan(fits, even, _WINDOW_SCAN), fits))
        _, start, fits = min(trials, key=lambda trial: trial[0])
        best, narrower = self._descend(fits, start, _WINDOW_STEPS)
        return narrower if best < score - _CLEAR_GAIN else logs

    def _windows(self, logs: np.ndarray) -> list[Observations]:
        """The rows around a few places: a small fit's share of the centres would serve so many."""
        count, points = self._most(_CENTERS), self.rows.points / np.exp(logs)
        n_rows = min(max(len(points) * count // self.count, count), len(points) - 1)
        windows = []
        for place in kmeans(points[:_ROWS], min(_WINDOWS, -(-self.count // count))):
            squares = np.square(points - place).sum(axis=1)
            inside = np.flatnonzero(squares <= np.partition(squares, n_rows)[n_rows])
            windows.append(self.rows.take(inside[:_WINDOW_ROWS]))
        return windows

    def _fit_to(self, window: Observations, logs: np.ndarray) -> SmallFit:
        width, count, sites = np.exp(logs), self._most(_CENTERS), window.points
        if self.given is not None:
            sites = self.given[np.unique(nearest(sites / width, self.given / width)[0])]
        return SmallFit(self.kernel, window, spread_over(sites, count, width))


def _on_grid(logs: np.ndarray) -> np.ndarray:
    return np.clip(np.round(logs * _GRID) / _GRID, *_LOG_BOUNDS)


def _seen_alone(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each input along which the targets' mean clearly changes, a log width; else infinity.

    With many inputs, a fit that treats all alike cannot see a fast wave in one of them.
    """
    n_rows, n_inputs = points.shape
    logs, clearest = np.full(n_inputs, np.inf), np.full(n_inputs, 4.0)  # In standard errors.
    targets = targets / (targets.std(axis=0) + 1e-300)
    for axis, values in enumerate(points.T):
        in_order = targets[np.argsort(values, kind="stable")]
        for n_bins in (count for count in (6, 16, 40) if 5 * count <= n_rows):
            sums = np.add.reduceat(in_order, np.arange(n_bins) * n_rows // n_bins)
            means = sums / np.sqrt(n_rows / n_bins)  # By chance alone, each has variance 1.
            signal = np.mean(means**2) - 1
            if (clarity := signal / np.sqrt(2 / means.size)) > clearest[axis]:
                steps = max(np.mean(np.diff(means, axis=0) ** 2) - 2, 10 * signal / n_bins**2)
                # A standard input spans about 3.5, and a width is the signal over its slope.
                logs[axis], clearest[axis] = np.log(np.sqrt(signal / steps) * 3.5 / n_bins), clarity
    return logs
