"""`Model.sobol`: each input's share of the variance of an orthogonal polynomial."""

from __future__ import annotations

import numpy as np

from fastbasis.bases import Basis, Constant, Polynomial
from fastbasis.bases.families.recurrences import FAMILIES


def sobol_indices(basis: Basis, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first-order and the total indices, (D, K) each, from (M, K) coefficients."""
    exponents, deviations = _orthonormal_form(basis)
    # A function that the basis holds twice is one function.
    exponents, owners = np.unique(exponents, axis=0, return_inverse=True)
    merged = np.zeros((len(exponents), coef.shape[1]))
    np.add.at(merged, owners.ravel(), deviations[:, None] * coef)
    is_read, variances = exponents.T > 0, merged**2
    n_read = is_read.sum(axis=0)
    with np.errstate(invalid="ignore"):
        shares = variances / variances[n_read > 0].sum(axis=0)
    return (is_read & (n_read == 1)) @ shares, is_read @ shares


def _orthonormal_form(basis: Basis) -> tuple[np.ndarray, np.ndarray]:
    """Each function's degree in each input, and its root mean square under the inputs' laws."""
    schema = basis.resolved_schema
    exponents = np.zeros((basis.n_functions, len(schema)), np.int16)
    deviations = np.ones(basis.n_functions)
    laws: dict[int, list[float]] = {}  # The bounds of a uniform input, or none for a normal one.
    for term in basis.terms:
        if len(term.columns) < sum(len(factor.columns) for factor in term.factors):
            raise ValueError("sobol() takes no product of two polynomials in the same input.")
        for axis, (functions, columns) in enumerate(term.factors):
            if isinstance(functions, Constant):
                continue
            if not isinstance(functions, Polynomial) or functions.family not in (
                "legendre",
                "hermite",
            ):
                raise ValueError(
                    f'sobol() needs a Polynomial of family="legendre", for uniform inputs, or '
                    f'"hermite", for standard normal ones; not {functions!r}.'
                )
            for index, column in enumerate(columns):
                law = [float(np.take(end, index, mode="clip")) for end in functions.bounds or ()]
                if laws.setdefault(column, law) != law:
                    raise ValueError(
                        f"sobol() needs one family and one pair of bounds for each input, but "
                        f"{schema.describe(column)} has several."
                    )
            places, own = np.moveaxis(term.places, axis, -1), functions.exponents
            exponents[places[..., None], list(columns)] = own
            if not functions.orthonormal:
                gains = FAMILIES[functions.family].gain(np.arange(float(own.max(initial=0))))
                deviations[places] /= np.append(1.0, np.cumprod(gains))[own].prod(axis=1)
    return exponents, deviations
