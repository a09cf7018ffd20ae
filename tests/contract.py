"""The accuracy contract as a check, and seeded problems to hold to it."""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from numpy.polynomial.polynomial import polyvander

import fastbasis as fb
from fastbasis.gram import routes

EPS = np.finfo(float).eps


def _grid(count, origin):
    side = np.linspace(-1, 1, count)
    return origin + np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)


def _spline(knots, origin):
    return fb.Spline(knots, bounds=(origin - 1, origin + 1))


# Each is a function of where the square of inputs has its middle.
BASES = {
    "linear": lambda origin: fb.Linear(),
    "cubic": lambda origin: fb.Polynomial(3),
    "degree 8": lambda origin: fb.Polynomial(8),
    "narrow gaussians": lambda origin: fb.Gaussian(_grid(9, origin), 0.15),
    "wide gaussians": lambda origin: fb.Gaussian(_grid(7, origin), 0.8),
    "few gaussians": lambda origin: fb.Gaussian(_grid(4, origin), 1.0),
    "matern": lambda origin: fb.Radial("matern32", _grid(5, origin), 0.7),
    "sigmoids": lambda origin: fb.Sigmoid(origin + np.linspace(-1, 1, 9), 0.5),
    "fourier": lambda origin: fb.Fourier(5, 4.0),
    "additive splines": lambda origin: _spline(12, origin),
    "tensor spline": lambda origin: _spline(6, origin).on(0) * _spline(5, origin).on(1),
    "spline and waves": lambda origin: _spline(9, origin).on(0) + fb.Fourier(2, 2.0).on(1),
}


def _around(points, spread, rng, n_rows):
    return points[rng.integers(len(points), size=n_rows)] + rng.normal(0, spread, (n_rows, 2))


def _with_outlier(X):
    X[-3] = 1.0
    return X


LAYOUTS = {
    "even": lambda rng, n: rng.uniform(-1, 1, (n, 2)),
    "skewed": lambda rng, n: rng.lognormal(0, 1, (n, 2)) / 30 - 1,
    "line": lambda rng, n: rng.integers(-4096, 4096, (n, 1)) / [4096, 8192],
    "level line": lambda rng, n: rng.uniform(-1, 1, (n, 1)) * [1, 0] + [0, 0.25],
    "band": lambda rng, n: rng.uniform(-0.9, 0.9, (n, 1)) + rng.uniform(-0.03, 0.03, (n, 2)),
    "few points": lambda rng, n: _around(rng.uniform(-1, 1, (7, 2)), 0, rng, n),
    "clusters": lambda rng, n: _around(rng.uniform(-0.8, 0.8, (6, 2)), 0.04, rng, n),
    "late outlier": lambda rng, n: _with_outlier(rng.uniform(-0.2, 0.2, (n, 2))),
}

WEIGHTS = {
    "none": lambda rng, n: None,
    "mild": lambda rng, n: rng.uniform(0.5, 2, n),
    "wild": lambda rng, n: 10 ** rng.uniform(-4, 4, n),
}


def _shards(basis, X, y, weights, count, rng):
    cuts = np.sort(rng.choice(np.arange(1, len(y)), count - 1, replace=False))
    for rows in np.split(np.arange(len(y)), cuts):
        yield fb.Statistics(basis).update(
            X[rows], y[rows], None if weights is None else weights[rows]
        )


def _whole(basis, X, y, weights, rng):
    return fb.accumulate(basis, X, y, sample_weight=weights)


def _streamed(basis, X, y, weights, rng):
    statistics = fb.Statistics(basis)
    for rows in np.array_split(np.arange(len(y)), 6):
        statistics.update(X[rows], y[rows], None if weights is None else weights[rows])
        assert statistics.weight_sum > 0  # Reading it folds in the rows that were waiting.
    return statistics


def _merged(basis, X, y, weights, rng):
    shards = list(_shards(basis, X, y, weights, 5, rng))
    return functools.reduce(operator.add, (shards[index] for index in rng.permutation(5)))


FEEDS = {"whole": _whole, "streamed": _streamed, "merged": _merged}


class Trial(NamedTuple):
    basis: str
    layout: str = "even"
    route: Any = None
    origin: float = 0.0
    weights: str = "none"
    feed: str = "whole"
    is_sorted: bool = False
    noise: float = 0.1
    n_rows: int = 2500
    seed: int = 0

    @classmethod
    def drawn(cls, seed, **fixed):
        rng = np.random.default_rng(seed)
        choices = {
            "basis": list(BASES),
            "layout": list(LAYOUTS),
            "route": [None],
            "origin": [0.0, 2000.0],
            "weights": list(WEIGHTS),
            "feed": list(FEEDS),
            "is_sorted": [False, True],
            "noise": [0.1, 0.1, 0.0],
        }
        drawn = {name: values[rng.integers(len(values))] for name, values in choices.items()}
        return cls(**drawn | fixed, seed=seed)

    def run(self):
        """Fit, hold the model to the contract, and return it."""
        rng = np.random.default_rng(self.seed)
        unit = LAYOUTS[self.layout](rng, self.n_rows)
        unit = unit[np.argsort(unit[:, 0])] if self.is_sorted else unit
        X, basis = self.origin + unit, BASES[self.basis](self.origin)
        weights = WEIGHTS[self.weights](rng, self.n_rows)
        designs = reference_designs(basis, X, weights)
        if self.noise:
            y = np.sin(3 * unit[:, 0]) + unit[:, 1] ** 2 + rng.normal(0, self.noise, self.n_rows)
        else:
            y = designs[0] @ rng.normal(size=designs[0].shape[1])
        y += self.origin
        with routes.forced(self.route):
            model = FEEDS[self.feed](basis, X, y, weights, rng).solve(0)
        assert_contract(model, designs, X, y, weights)
        return model


def reference_designs(basis, X, weights=None):
    """[1, Φ]. Polynomials come in standardised powers and in Chebyshev form."""
    if not isinstance(basis, fb.Polynomial | fb.Linear):
        return [np.c_[np.ones(len(X)), basis(X)]]
    X, degree = X.reshape(len(X), -1), getattr(basis, "degree", 1)
    exponents = fb.multi_indices(X.shape[1], degree)
    X = X - X[0]
    mean, half = np.average(X, axis=0, weights=weights), np.ptp(X, axis=0) / 2
    deviation = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weights))
    designs = []
    for vander, shift, scale in (
        (polyvander, mean, deviation),
        (chebvander, X.min(axis=0) + half, half),
    ):
        tables = vander((X - shift) / np.where(half > 0, scale, 1), degree)
        products = (tables[:, axis, powers] for axis, powers in enumerate(exponents.T))
        designs.append(np.c_[np.ones(len(X)), functools.reduce(operator.mul, products)])
    return designs


class _Reference(NamedTuple):
    """Least squares by orthogonal transformations, on the directions above 1e-11."""

    condition: float  # Over the directions that are more than rounding.
    ranks: range
    fitted: np.ndarray


def _reference(design, root, y):
    weighted = design * root[:, None]
    norms = np.linalg.norm(weighted, axis=0)
    live = norms > 1e-140
    left, values, _ = np.linalg.svd(weighted[:, live] / norms[live], full_matrices=False)
    values /= values[0]
    sure, possible = (np.count_nonzero(values > cutoff) for cutoff in (1e-11, 2e-15))
    fitted = left[:, :sure] @ (left[:, :sure].T @ y)
    return _Reference(1 / values[possible - 1], range(sure, possible + 1), fitted)


def assert_contract(model, designs, X, y, weights=None):
    root = np.ones(len(y)) if weights is None else np.sqrt(weights)
    mean = np.average(y, weights=weights)
    centred, fitted = root * (y - mean), root * (model.predict(X) - mean)
    references = [_reference(design, root, centred) for design in designs]
    best = min(references, key=lambda reference: reference.condition)
    spread, rss = np.linalg.norm(centred), np.sum((centred - fitted) ** 2)
    tolerance = max(1e-8, 100 * EPS * min(best.condition, 1e11)) * spread
    if best.condition <= 1e11:
        error = np.linalg.norm(fitted - best.fitted)
        assert error <= tolerance, f"{error / spread:.1e} at κ = {best.condition:.1e}"
        assert model.rank == best.ranks[0]
    else:
        least = np.sum((centred - best.fitted) ** 2)
        assert rss <= least * (1 + 1e-6) + (1e-8 * spread) ** 2, f"{rss} against {least}"
    slack = 2 * np.sqrt(rss) * tolerance + 1e-13 * spread**2
    assert abs(model.rss - rss) <= slack, f"rss is {model.rss}, not {rss}"
