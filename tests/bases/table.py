"""One table of bases, each beside an independent formula for its design matrix."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev, hermite_e, legendre, polynomial
from scipy.spatial.distance import cdist
from scipy.special import expit, xlogy
from sklearn.gaussian_process.kernels import Matern
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

import fastbasis as fb


def rows(n_rows, seed, reach=1.0):
    """Three smooth inputs of different sizes, then two columns of labels."""
    rng = np.random.default_rng(seed)
    smooth = rng.uniform(-reach, reach, (n_rows, 3)) * [1, 2, 0.5] + [0, 1, 0.25]
    return np.column_stack(
        [smooth, rng.integers(4, size=n_rows), 10 * rng.integers(3, size=n_rows)]
    )


TRAIN = rows(701, seed=1)
NEW = rows(203, seed=2, reach=1.3)  # Some lie beyond the bounds.


@dataclass(frozen=True)
class Case:
    """A basis, and `formula(X, train)` for what it gives on X once it is resolved on `train`."""

    basis: fb.Basis
    formula: Callable

    def __add__(self, other):
        def formula(X, train):
            return np.hstack([self.formula(X, train), other.formula(X, train)])

        return Case(self.basis + other.basis, formula)

    def __mul__(self, other):
        def formula(X, train):
            slow, fast = self.formula(X, train), other.formula(X, train)
            return (slow[:, :, None] * fast[:, None]).reshape(len(X), -1)

        return Case(self.basis * other.basis, formula)

    def on(self, *columns):
        def formula(X, train):
            return self.formula(X[:, columns], train[:, columns])

        return Case(self.basis.on(*columns), formula)


def brute_indices(n_inputs, degree, max_interaction=None, q=1.0):
    every = itertools.product(range(degree + 1), repeat=n_inputs)
    kept = [
        index
        for index in every
        if 0 < np.count_nonzero(index) <= (max_interaction or n_inputs)
        and sum(power**q for power in index) ** (1 / q) <= degree + 1e-9
    ]
    kept.sort(key=lambda index: (sum(index), [-power for power in index]))
    return np.array(kept, int).reshape(-1, n_inputs)


def powers(degree):
    features = PolynomialFeatures(degree, include_bias=False)
    return Case(fb.Polynomial(degree), lambda X, _: features.fit_transform(X))


_VANDERMONDE = {
    "power": (polynomial.polyvander, None),
    "chebyshev": (chebyshev.chebvander, lambda k: math.sqrt(2 if k else 1)),
    "legendre": (legendre.legvander, lambda k: math.sqrt(2 * k + 1)),
    "hermite": (hermite_e.hermevander, lambda k: 1 / math.sqrt(math.factorial(k))),
}


def polynomials(degree=None, family="power", bounds=None, orthonormal=False, **indices):
    vandermonde, norm = _VANDERMONDE[family]

    def formula(X, train):
        exponents = indices.get("exponents")
        if exponents is None:
            exponents = brute_indices(X.shape[1], degree, **indices)
        if family in ("chebyshev", "legendre"):
            low, high = map(np.asarray, bounds or (train.min(axis=0), train.max(axis=0)))
            X = (2 * X - low - high) / (high - low)
        top = np.max(exponents, initial=0)
        single = vandermonde(X, top) * [norm(k) if orthonormal else 1 for k in range(top + 1)]
        return single[:, np.arange(X.shape[1]), exponents].prod(axis=2)

    basis = fb.Polynomial(degree, family=family, bounds=bounds, orthonormal=orthonormal, **indices)
    return Case(basis, formula)


def splines(knots, degree=3, *, bounds=None, spacing="even", period=None):
    def formula(X, train):
        positions = "quantile" if spacing == "quantile" else "uniform"
        ends = bounds or (period and (0, period))
        if np.ndim(knots):
            positions = np.reshape(knots, (len(knots), -1)) * np.ones(X.shape[1])
        elif ends:
            positions = np.linspace(*(np.broadcast_to(end, X.shape[1]) for end in ends), knots)
        beyond = "periodic" if period else "linear" if degree else "continue"
        count = 2 if np.ndim(knots) else knots
        features = SplineTransformer(count, degree, knots=positions, extrapolation=beyond)
        if beyond != "linear" or degree > 1:
            return features.fit(train).transform(X)
        return features.set_params(extrapolation="continue").fit(train).transform(X)

    return Case(fb.Spline(knots, degree, bounds=bounds, spacing=spacing, period=period), formula)


PROFILES = {
    "gaussian": lambda r: np.exp(-(r**2) / 2),
    **{
        f"matern{twice}2": lambda r, nu=twice / 2: Matern(nu=nu)(r.reshape(-1, 1), [[0]])
        for twice in (1, 3, 5)
    },
    "thin_plate": lambda r: xlogy(r**2, r),
    "multiquadric": lambda r: np.sqrt(1 + r**2),
    "inverse_multiquadric": lambda r: 1 / np.sqrt(1 + r**2),
}


def radial(kernel, centers, width=None):
    basis = (
        fb.Gaussian(centers, width) if kernel == "gaussian" else fb.Radial(kernel, centers, width)
    )

    def formula(X, train):
        resolved = basis.resolve(train)  # Where the centres go has tests of its own.
        at = np.reshape(centers, (len(centers), -1)) if np.ndim(centers) else resolved.centers
        scale = resolved.width if width is None else np.asarray(width)
        distances = cdist(X / scale, at / scale)
        return PROFILES[kernel](distances).reshape(distances.shape)

    return Case(basis, formula)


def sigmoids(centers, scale=None):
    def formula(X, train):
        blocks = []
        for index, (x, seen) in enumerate(zip(X.T, train.T, strict=True)):
            at = centers if np.ndim(centers) else np.linspace(seen.min(), seen.max(), centers)
            own = (
                np.median(np.diff(at)) / 2 if scale is None else np.resize(scale, X.shape[1])[index]
            )
            blocks.append(expit((x[:, None] - at) / own))
        return np.hstack(blocks)

    return Case(fb.Sigmoid(centers, scale), formula)


def fourier(order, period):
    def formula(X, _):
        phases = 2 * np.pi * X[:, :, None] * np.arange(1, order + 1) / period
        return np.stack([np.cos(phases), np.sin(phases)], axis=-1).reshape(len(X), -1)

    return Case(fb.Fourier(order, period), formula)


def indicators(levels=None, **options):
    def formula(X, train):
        first = options.get("drop_first", False)
        blocks = [
            x[:, None] == np.array(levels or np.unique(seen))[first:]
            for x, seen in zip(X.T, train.T, strict=True)
        ]
        return np.hstack(blocks).astype(float)

    return Case(fb.Categorical(levels, **options), formula)


def bumps(X):
    return np.column_stack([np.tanh(X.sum(axis=1)), np.cos(3 * X[:, 0]) ** 3])


constant = Case(fb.Constant(), lambda X, _: np.ones((len(X), 1)))
linear = Case(fb.Linear(), lambda X, _: X)
custom = Case(fb.Custom(bumps), lambda X, _: bumps(X))
nothing = polynomials(0)

_CENTERS = rows(9, seed=3)[:, :2]
_UNEVEN = [-1.0, -0.7, -0.1, 0.05, 0.6, 1.0]

FAMILIES = {
    "constant": constant,
    "linear": linear.on(0, 1, 2),
    "powers": powers(3).on(0, 1, 2),
    "powers of one input": powers(7).on(1),
    "few interactions": polynomials(4, max_interaction=2).on(0, 1, 2),
    "hyperbolic": polynomials(6, q=0.5).on(0, 1, 2),
    "exponents with gaps": polynomials(exponents=[[3, 0], [0, 1], [2, 2]]).on(0, 1),
    "exponents with a constant and a repeat": polynomials(exponents=[[2], [0], [2]]).on(1),
    "chebyshev": polynomials(4, "chebyshev").on(0, 1),
    "chebyshev exponents": polynomials(None, "chebyshev", exponents=[[0, 4], [1, 2]]).on(2, 1),
    "legendre on bounds": polynomials(4, "legendre", ([-2, -1], 4)).on(0, 1),
    "hermite": polynomials(4, "hermite").on(0, 1),
    **{
        f"orthonormal {family}": polynomials(4, family, orthonormal=True).on(0, 1)
        for family in ("chebyshev", "legendre", "hermite")
    },
    **{f"spline of degree {degree}": splines(6, degree).on(0, 1) for degree in range(6)},
    "spline on bounds": splines(5, bounds=([-1, 0], [1, 2])).on(0, 1),
    "spline on quantiles": splines(6, spacing="quantile").on(0, 1),
    "spline on given knots": splines(_UNEVEN).on(0, 2),
    "spline with knots for each input": splines(np.outer(_UNEVEN, [1, 3]), 2).on(0, 1),
    "periodic spline": splines(7, period=1.5).on(0, 1),
    "periodic spline on given knots": splines(_UNEVEN, 2, period=2).on(1),
    **{kernel: radial(kernel, _CENTERS, [0.4, 0.9]).on(0, 1) for kernel in PROFILES},
    "gaussian of one input": radial("gaussian", _UNEVEN, 0.3).on(0),
    "gaussians by count": radial("gaussian", 12).on(0, 1, 2),
    "matern with a default width": radial("matern32", _CENTERS).on(0, 1),
    "sigmoids": sigmoids(_UNEVEN, [0.2, 0.3]).on(0, 1),
    "sigmoids by count": sigmoids(5).on(0, 1),
    "fourier": fourier(3, 2.5).on(0, 1),
    "categorical": indicators().on(3, 4),
    "contrasts": indicators(drop_first=True).on(4, 3),
    "ignored labels": indicators([2, 0, 7], unseen="ignore").on(3),
    "custom": custom.on(1, 0),
}

EXPRESSIONS = {
    "additive": splines(5).on(0) + linear.on(1, 2) + indicators().on(3),
    "tensor": splines(4).on(0) * splines(5, 2).on(1),
    "tensor of additive families": splines(3, 1).on(0, 1) * fourier(1, 2.0).on(2, 0),
    "curve for each label": indicators().on(3) * splines(4, period=2.0).on(0),
    "slope for each label": (constant + linear.on(1)) * indicators(drop_first=True).on(3),
    "three factors": linear.on(0) * indicators().on(4) * radial("gaussian", 3).on(1),
    "labels by labels": indicators().on(3) * indicators(drop_first=True).on(4),
    "one column as number and label": linear.on(3) * indicators().on(3) + powers(2).on(0),
    "powers times powers": powers(2).on(0, 1) * powers(2).on(1, 2),
    "families that share a column": (polynomials(2, "legendre") * powers(2) * sigmoids(2)).on(1),
    "a spline squared": (splines(3, 2) * splines(3, 2)).on(0),
    "sums of sums": (linear.on(0) + fourier(1, 3.0).on(1)) * (constant + splines(3).on(2)),
    "nested columns": (linear.on(-1) + (powers(2).on(1) * linear.on(0)).on(2, 0)).on(1, 0, 2),
    "custom in a product": custom.on(0) * splines(3, 1).on(1) + custom.on(2, 0),
    "degree 0": nothing,
    "an empty term": nothing.on(0) + linear.on(1),
    "an empty factor": splines(4).on(0) * nothing + linear.on(0) * nothing.on(1) + linear.on(2),
    "only a first level": indicators([0], drop_first=True, unseen="ignore").on(3) + linear.on(0),
}

CASES = FAMILIES | EXPRESSIONS


def random_case(rng, depth=2):
    """An expression of small families, by `+` and `*`."""
    if depth:
        left, right = (random_case(rng, rng.integers(depth)) for _ in range(2))
        return left + right if rng.random() < 0.5 else left * right
    if rng.random() < 0.2:
        return indicators(drop_first=bool(rng.integers(2))).on(rng.integers(3, 5))
    small = [
        *(constant, linear, powers(2), polynomials(2, "chebyshev"), polynomials(2, "hermite")),
        *(splines(2, 2), splines(3, 1, period=1.0), radial("matern52", 2), fourier(1, 2.0)),
    ]
    return small[rng.integers(len(small))].on(*rng.permutation(3)[: rng.choice([1, 1, 2])])
