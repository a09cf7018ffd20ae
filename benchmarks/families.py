"""Each family of functions as fastbasis writes it and as its peers do.

`basis()` is ours. `naive(X)` is Φ by broadcasting, and `library(X)` is Φ by the usual library call.
`fill(x, F)` is tuned NumPy: it writes Φᵀ into F in place, from x with one input a row.
"""

from itertools import combinations_with_replacement

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

import fastbasis as fb


def scattered(n_centers, n_inputs):
    return np.random.default_rng(1).uniform(-1, 1, (n_centers, n_inputs))


def grid(side):
    axis = np.linspace(-1, 1, side)
    return np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)


class Radial:
    def __init__(self, centers, width):
        self.centers, self.width = centers, width
        self.n_functions, self.n_inputs = centers.shape
        squares = np.einsum("md,md->m", centers, centers)
        self.expanded = np.column_stack([-2 * centers, squares, np.ones_like(squares)]) / width**2

    def fill_squared_distances(self, x, F, factor):
        """factor·r², from one matrix product."""
        lifted = np.vstack([x, np.ones(x.shape[1]), np.einsum("dn,dn->n", x, x)])
        np.matmul(factor * self.expanded, lifted, out=F)


class Gaussians(Radial):
    def basis(self):
        return fb.Gaussian(self.centers, width=self.width)

    def naive(self, X):
        return np.exp(-((X[:, None] - self.centers) ** 2).sum(axis=2) / (2 * self.width**2))

    def library(self, X):
        return rbf_kernel(X, self.centers, gamma=0.5 / self.width**2)

    def fill(self, x, F):
        self.fill_squared_distances(x, F, -0.5)
        if self.width < 0.2:  # underflow is slow, in exp and in the product after it
            np.maximum(F, -300, out=F)
        np.exp(F, out=F)


class Materns(Radial):
    def basis(self):
        return fb.Radial("matern52", self.centers, width=self.width)

    def library(self, X):
        s = cdist(X, self.centers) * (np.sqrt(5) / self.width)
        return (1 + s + s**2 / 3) * np.exp(-s)

    def fill(self, x, F):
        self.fill_squared_distances(x, F, 5)
        s, decay = np.empty_like(x[0]), np.empty_like(x[0])
        for row in F:  # a row at a time, to stay in cache
            np.sqrt(np.abs(row, out=row), out=s)
            np.exp(np.negative(s, out=decay), out=decay)
            row *= 1 / 3
            row += s
            row += 1
            row *= decay


class Sigmoids:
    def __init__(self, n_inputs, n_centers, scale):
        self.n_inputs, self.n_functions = n_inputs, n_inputs * n_centers
        self.centers, self.scale = np.linspace(-1, 1, n_centers), scale

    def basis(self):
        return fb.Sigmoid(self.centers, scale=self.scale)

    def naive(self, X):
        return (1 / (1 + np.exp(-(X[:, :, None] - self.centers) / self.scale))).reshape(len(X), -1)

    def fill(self, x, F):
        for values, block in zip(x / self.scale, np.split(F, self.n_inputs), strict=True):
            np.subtract(self.centers[:, None] / self.scale, values, out=block)
            np.exp(block, out=block)
            block += 1
            np.divide(1, block, out=block)


class Powers:
    def __init__(self, n_inputs, degree):
        self.n_inputs, self.degree = n_inputs, degree
        # A term is the sorted tuple of its factors: (0, 0, 2) is x₀²x₂.
        terms = [
            term
            for total in range(1, degree + 1)
            for term in combinations_with_replacement(range(n_inputs), total)
        ]
        self.row_of = {term: row for row, term in enumerate(terms)}
        self.n_functions = len(terms)

    def basis(self):
        return fb.Polynomial(self.degree)

    def naive(self, X):
        powers = X[:, :, None] ** np.arange(self.degree + 1)
        exponents = np.array([np.bincount(term, minlength=self.n_inputs) for term in self.row_of])
        return powers[:, np.arange(self.n_inputs), exponents].prod(axis=2)

    def library(self, X):
        return PolynomialFeatures(self.degree, include_bias=False).fit_transform(X)

    def fill(self, x, F):
        for term, row in self.row_of.items():
            if len(term) == 1:
                F[row] = x[term[0]]
            else:
                np.multiply(F[self.row_of[term[:-1]]], x[term[-1]], out=F[row])


class Chebyshevs(Powers):
    def basis(self):
        return fb.Polynomial(self.degree, family="chebyshev", bounds=(-1, 1))

    def library(self, X):
        return chebvander(X[:, 0], self.degree)[:, 1:]

    def fill(self, x, F):
        twice, row_of = 2 * x, self.row_of
        for term, row in row_of.items():
            last = term.index(term[-1])
            if len(term) == 1:
                F[row] = x[term[0]]
            elif last:
                np.multiply(F[row_of[term[:last]]], F[row_of[term[last:]]], out=F[row])
            else:
                np.multiply(F[row_of[term[1:]]], twice[term[0]], out=F[row])
                F[row] -= F[row_of[term[2:]]] if term[2:] else 1


class Waves:
    def __init__(self, n_inputs, order):
        self.n_inputs, self.order, self.n_functions = n_inputs, order, 2 * order * n_inputs

    def basis(self):
        return fb.Fourier(self.order, period=2.0)

    def library(self, X):
        angles = X[:, :, None] * (np.pi * np.arange(1, self.order + 1))
        design = np.empty((*angles.shape, 2))
        np.cos(angles, out=design[..., 0])
        np.sin(angles, out=design[..., 1])
        return design.reshape(len(X), -1)

    def fill(self, x, F):
        for angle, block in zip(np.pi * x, np.split(F, self.n_inputs), strict=True):
            np.cos(angle, out=block[0])
            np.sin(angle, out=block[1])
            twice_cos, before = 2 * block[0], np.array([[1.0], [0.0]])
            for k in range(2, len(block), 2):
                np.multiply(block[k - 2 : k], twice_cos, out=block[k : k + 2])
                block[k : k + 2] -= before
                before = block[k - 2 : k]


class Splines:
    # The four cubics that are non-zero between two even knots, in powers of the position there.
    PIECES = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6

    def __init__(self, n_inputs, n_knots):
        self.n_inputs, self.n_functions = n_inputs, n_inputs * (n_knots + 2)
        self.knots = np.linspace(-1, 1, n_knots)

    def basis(self):
        return fb.Spline(len(self.knots), bounds=(-1, 1))

    def library(self, X):
        knots = np.tile(self.knots[:, None], self.n_inputs)
        return SplineTransformer(knots=knots).fit_transform(X)

    def fill(self, x, F):
        F[:] = 0
        n_cells, columns = len(self.knots) - 1, np.arange(x.shape[1])
        for t, block in zip((x + 1) * (n_cells / 2), np.split(F, self.n_inputs), strict=True):
            cell = np.minimum(t.astype(np.intp), n_cells - 1)
            t -= cell
            values = self.PIECES @ np.array([np.ones_like(t), t, t * t, t * t * t])
            block[cell + np.arange(4)[:, None], columns] = values


class TensorSplines:
    n_inputs = 2

    def __init__(self, n_knots):
        self.margin = Splines(1, n_knots)
        self.n_functions = self.margin.n_functions**2

    def basis(self):
        return self.margin.basis().on(0) * self.margin.basis().on(1)

    def fill(self, x, F):
        slow, fast = np.empty((2, self.margin.n_functions, x.shape[1]))
        self.margin.fill(x[:1], slow)
        self.margin.fill(x[1:], fast)
        for values, block in zip(slow, np.split(F, len(slow)), strict=True):
            np.multiply(values, fast, out=block)


class Levels:
    """Indicators of whole numbers from 0 on."""

    def __init__(self, n_inputs, n_levels):
        self.n_inputs, self.n_levels, self.n_functions = n_inputs, n_levels, n_inputs * n_levels

    def basis(self):
        return fb.Categorical(np.arange(self.n_levels))

    def fill(self, x, F):
        F[:] = 0
        for codes, block in zip(x.astype(np.intp), np.split(F, self.n_inputs), strict=True):
            block[codes, np.arange(len(codes))] = 1


class SplinesAndLines(Splines):
    """A sum that is collinear by construction."""

    def __init__(self, n_inputs, n_knots):
        super().__init__(n_inputs, n_knots)
        self.n_functions += n_inputs

    def basis(self):
        return super().basis() + fb.Linear()

    def fill(self, x, F):
        super().fill(x, F[: -self.n_inputs])
        F[-self.n_inputs :] = x


class Inputs:
    def __init__(self, n_inputs):
        self.n_inputs = n_inputs

    def basis(self):
        return fb.Linear()
