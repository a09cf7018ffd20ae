"""Each family of functions as fastbasis writes it and as its peers do.

`basis()` is ours. `naive(X)` is Φ by broadcasting, and `library(X)` is Φ by the usual library call.
`fill(x, F)` is NumPy at its fastest: it writes Φᵀ into F in place, from x with one input a row.
"""

from itertools import combinations_with_replacement

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

import fastbasis as fb

CHUNK = 4096
LEAST_EXPONENT = -300  # Underflow is slow, in exp and in the product after it.


def scattered(n_centers, n_inputs):
    return np.random.default_rng(1).uniform(-1, 1, (n_centers, n_inputs))


def grid(side):
    axis = np.linspace(-1, 1, side)
    return np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)


class Family:
    def panels(self, X):
        """Yield each chunk's rows and [1, Φ, spare]ᵀ, in one reused buffer."""
        buffer = np.ones((self.n_functions + 2, min(CHUNK, len(X))))
        for start in range(0, len(X), CHUNK):
            x = np.ascontiguousarray(X[start : start + CHUNK].T)
            F = buffer[:, : x.shape[1]]
            self.fill(x, F[1:-1])
            yield slice(start, start + CHUNK), F

    def gram(self, X, y):
        """Return [1, Φ, y]ᵀ[1, Φ, y]."""
        gram, product = np.zeros((2, self.n_functions + 2, self.n_functions + 2))
        for rows, F in self.panels(X):
            F[-1] = y[rows]
            gram += np.matmul(F, F.T, out=product)
        return gram


class Radial(Family):
    def __init__(self, centers, width):
        self.centers, self.width = centers, width
        self.n_functions, self.n_inputs = centers.shape
        self.middle = centers.mean(axis=0)
        scaled = (centers - self.middle) / width
        squares = np.einsum("md,md->m", scaled, scaled)
        self.expanded = np.column_stack([-2 * scaled, squares, np.ones_like(squares)])
        self.may_underflow = 2 * squares.max() > -LEAST_EXPONENT

    def fill_squared_distances(self, x, F, factor):
        """Write factor·r², from one matrix product."""
        x = ((x.T - self.middle) / self.width).T
        lifted = np.vstack([x, np.ones(x.shape[1]), np.einsum("dn,dn->n", x, x)])
        np.matmul(factor * self.expanded, lifted, out=F)


class Gaussians(Radial):
    def basis(self):
        return fb.Gaussian(self.centers, width=self.width)

    def naive(self, X):
        return np.exp(-0.5 * (((X[:, None] - self.centers) / self.width) ** 2).sum(axis=2))

    def library(self, X):
        return rbf_kernel(X / self.width, self.centers / self.width, gamma=0.5)

    def fill(self, x, F):
        self.fill_squared_distances(x, F, -0.5)
        if self.may_underflow:
            np.maximum(F, LEAST_EXPONENT, out=F)
        np.exp(F, out=F)


class Materns(Radial):
    def basis(self):
        return fb.Radial("matern52", self.centers, width=self.width)

    def library(self, X):
        s = cdist(X, self.centers) * (np.sqrt(5) / self.width)
        return (1 + s + s**2 / 3) * np.exp(-s)

    def fill(self, x, F):
        self.fill_squared_distances(x, F, 5)
        for block in np.split(F, range(8, len(F), 8)):  # Eight functions stay in cache.
            s = np.sqrt(np.abs(block, out=block))
            block *= 1 / 3
            block += s
            block += 1
            block *= np.exp(np.negative(s, out=s), out=s)


class Sigmoids(Family):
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


class Powers(Family):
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


class Waves(Family):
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


class Splines(Family):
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


class TensorSplines(Family):
    n_inputs = 2
    SORTED_ROWS = 2**20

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

    def gram(self, X, y):
        """Sort the rows by knot cell, and take one 17×17 product a cell."""
        size, n_cells = self.margin.n_functions, len(self.margin.knots) - 1
        moments = np.zeros((n_cells**2, 17, 17))
        for start in range(0, len(y), self.SORTED_ROWS):
            rows = slice(start, start + self.SORTED_ROWS)
            self._add_moments(moments, X[rows], y[rows], n_cells)
        pieces = block_diag(np.kron(Splines.PIECES, Splines.PIECES), 1.0)
        corner = 1 + np.add.outer(size * np.arange(4), np.arange(4)).ravel()
        gram = np.zeros((self.n_functions + 2,) * 2)
        for cell, block in enumerate(pieces @ moments @ pieces.T):
            places = np.append(corner + size * (cell // n_cells) + cell % n_cells, -1)
            gram[places[:, None], places] += block
        gram[0] = gram[1:-1].sum(axis=0)  # The splines add up to the constant.
        gram[:, 0] = gram[:, 1:-1].sum(axis=1)
        return gram

    @staticmethod
    def _add_moments(moments, X, y, n_cells):
        """Add each cell's products of [tⁱuʲ, y], where (t, u) is the position in the cell."""
        position = X + 1
        position *= n_cells / 2
        corner = np.minimum(position.astype(np.int16), n_cells - 1)
        position -= corner
        cells = corner[:, 0] * n_cells + corner[:, 1]
        order = np.argsort(cells, kind="stable")  # On 16 bits this is a radix sort.
        counts = np.bincount(cells, minlength=n_cells**2)
        position, y, ends = position.take(order, axis=0), y.take(order), np.cumsum(counts)
        buffer = np.ones((17, counts.max()))
        for cell, (start, end) in enumerate(zip(ends - counts, ends, strict=True)):
            F = buffer[:, : end - start]
            F[4], F[1] = position[start:end].T
            F[16] = y[start:end]
            np.multiply(F[1], F[1], out=F[2])
            np.multiply(F[2], F[1], out=F[3])
            np.multiply(F[1:4], F[4], out=F[5:8])
            np.multiply(F[4:8], F[4], out=F[8:12])
            np.multiply(F[8:12], F[4], out=F[12:16])
            moments[cell] += F @ F.T


class Inputs:
    def __init__(self, n_inputs):
        self.n_inputs = n_inputs

    def basis(self):
        return fb.Linear()
