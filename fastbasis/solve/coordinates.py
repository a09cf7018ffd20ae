"""The variables that are solved for: as many as the user's coefficients, but well conditioned.

The working coefficients are T·θ, where θ is the intercept and `coef`. T may be hopeless, as it is
for powers of timestamps, so it is never multiplied into the factor. Instead T·S = Q, where the
columns of Q are orthonormal or zero, and variables u give θ = S·u and working coefficients Q·u.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.solve.matrices import GradedQR, Matrix, assemble


class Conversion(NamedTuple):
    """One block of T: `matrix[i, f]` joins working column `rows[i, k]` to θ at `places[f, k]`."""

    matrix: np.ndarray
    leads: np.ndarray  # The last non-zero row of each column.
    rows: np.ndarray
    places: np.ndarray  # The intercept is at 0.


class Coordinates(NamedTuple):
    to_working: Matrix | None  # Q. None is the identity.
    to_user: Matrix  # S
    owners: np.ndarray  # The place in θ that each variable stands for.
    converted: np.ndarray  # Whether it differs from that coefficient.

    def working(self, variables: np.ndarray) -> np.ndarray:
        """The working coefficients for some values of the variables."""
        return variables if self.to_working is None else linalg.product(self.to_working, variables)

    def with_intercept_in(self, places: np.ndarray) -> Coordinates:
        """The same fits with no intercept: it is added to `coef` where the functions sum to one.

        Polynomials then keep their constant. Far from the origin they would all but span it anyway,
        and it would be lost in rounding against the sum of those functions.
        """
        kept, (n_places, n_variables) = self.owners != places[0], self.to_user.shape
        others, every = np.arange(1, n_places)[:, None], np.arange(n_variables)[:, None]
        spreading = (places[:, None], every[:1], np.ones((len(places), 1)))
        folding = assemble((n_places, n_places), [(others, others, None), spreading])
        to_working = self.to_working
        if to_working is None:
            to_working = assemble((n_variables, n_variables), [(every, every, None)])
        owners = np.where(self.owners == 0, places[0], self.owners)[kept]
        converted = self.converted[kept] | np.isin(owners, places)
        to_user = linalg.product(folding, self.to_user[:, kept])
        return Coordinates(to_working[:, kept], to_user, owners, converted)


def conversion_matrix(conversions: list[Conversion]) -> Matrix:
    """T itself."""
    shape = (
        sum(part.rows.size for part in conversions),
        sum(part.places.size for part in conversions),
    )
    return assemble(shape, ((part.rows, part.places, part.matrix) for part in conversions))


def coordinates(conversions: Iterable[Conversion], *, intercept: bool) -> Coordinates:
    to_working, to_user, owners, converted = [], [], [], []
    n_working = n_variables = n_places = 0
    for matrix, leads, rows, places in conversions:
        n_working, n_places = n_working + rows.size, n_places + places.size
        if places[0, 0] == 0 and not intercept:
            matrix, leads, places = matrix[:, 1:], leads[1:], places[1:]
        if not np.isfinite(matrix).all() or not matrix[leads, np.arange(len(leads))].all():
            raise _beyond_float64()
        basis, inverse, order = _orthonormalise(matrix, leads)
        if not np.isfinite(inverse).all():
            raise _beyond_float64()
        variables = n_variables + np.arange(places.size).reshape(places.shape)
        n_variables += places.size
        to_working.append((rows, variables, basis))
        to_user.append((places, variables, inverse))
        owners.append(places[order].ravel())
        converted.append(np.full(places.size, matrix.size > 1))
    identity = all(basis is None for _, _, basis in to_working)
    return Coordinates(
        None if identity else assemble((n_working, n_variables), to_working),
        assemble((n_places, n_variables), to_user),
        np.concatenate(owners),
        np.concatenate(converted),
    )


def _beyond_float64() -> ValueError:
    return ValueError(
        "The coefficients of these polynomials overflow float64 in the inputs' own units. Rescale "
        'the inputs, lower the degree, or use family="chebyshev".'
    )


def _orthonormalise(
    matrix: np.ndarray, leads: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """Q (None if it is the identity) and S for one block, and the column behind each variable."""
    n_rows, n_columns = matrix.shape
    order = np.argsort(leads, kind="stable")
    if n_rows == n_columns and (leads[order] == np.arange(n_rows)).all():
        return None, linalg.invert_upper(matrix[:, order])[np.argsort(order)], order
    matrix, mixing, pivots = _eliminate_repeats(matrix, leads, order)
    # Where a polynomial and all below it are there, the working function itself is a variable.
    free = np.zeros(n_rows, bool)
    for row in sorted(pivots):
        free[row] = free[:row][matrix[:row, pivots[row]] != 0].all()
    own = [pivots[row] for row in np.flatnonzero(free).tolist()]
    rest = [column for row, column in pivots.items() if not free[row]]
    size = len(own) + len(rest)
    basis, upper = np.zeros((n_rows, n_columns)), np.zeros((size, size))
    basis[free, : len(own)] = np.eye(len(own))
    if rest:
        factors = GradedQR(matrix[~free][:, rest])
        basis[~free, len(own) : size] = factors.expand(np.eye(len(rest)))
        upper[len(own) :, len(own) :] = factors.upper
        rest = [rest[index] for index in factors.pivots]
    upper[: len(own)] = matrix[free][:, own + rest]
    order = np.array(own + rest + sorted(set(range(n_columns)) - set(pivots.values())), np.intp)
    inverse = mixing[:, order]
    inverse[:, :size] = linalg.product(inverse[:, :size], linalg.invert_upper(upper))
    return basis, inverse, order


def _eliminate_repeats(
    matrix: np.ndarray, leads: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray, dict[int, int]]:
    """Mix the columns until each is zero or ends in a row of its own.

    `Linear() + Polynomial(2)` needs this. Returns the new columns, the mixing matrix, and the
    column that ends in each row.
    """
    matrix, mixing = matrix.copy(), np.eye(len(leads))
    pivots = {int(leads[column]): int(column) for column in order[::-1]}
    for column in order:
        lead = int(leads[column])
        while lead >= 0 and (pivot := pivots.setdefault(lead, int(column))) != column:
            share = matrix[lead, column] / matrix[lead, pivot]
            rest = matrix[:, column] - share * matrix[:, pivot]
            matrix[:, column] = np.where(abs(rest) > 1e-13 * abs(matrix[:, column]), rest, 0.0)
            mixing[:, column] -= share * mixing[:, pivot]
            lead = int(np.flatnonzero(matrix[:, column]).max(initial=-1))
    return matrix, mixing, pivots
