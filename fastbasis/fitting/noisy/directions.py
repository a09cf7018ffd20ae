"""The directions of a posterior in which sandwich errors take the place of the model's own."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.bases import Basis
from fastbasis.bases.arguments import MAX_FITTED
from fastbasis.bases.terms import Term
from fastbasis.estimation import Estimates
from fastbasis.solve.inference.posterior import Posterior
from fastbasis.sparse.covariance import Stretch
from fastbasis.sparse.posterior import SparsePosterior

_MOST_DENSE = 2000  # Up to so many functions, all the directions are affordable.
_MOST_LEVELS = 500


class Directions(NamedTuple):
    """Working coefficients, a column each, in which the penalised Gram matrix is the identity."""

    root: np.ndarray
    stretched: Callable[[np.ndarray, np.ndarray], Posterior | SparsePosterior]
    """The posterior, given the eigenvalues and eigenvectors of its covariance in them."""


def _is_large_factor(term: Term) -> bool:
    reads_labels = any(factor.functions.reads == "labels" for factor in term.factors)
    return reads_labels and term.places.size > _MOST_LEVELS


def check_size(basis: Basis) -> None:
    size = sum(term.places.size for term in basis.terms if not _is_large_factor(term))
    if basis.n_functions > MAX_FITTED and size > _MOST_DENSE:
        raise ValueError(
            f"Sandwich errors take at most {MAX_FITTED:,} functions, or {_MOST_DENSE:,} beside "
            f"factors of many levels, and this basis has {size:,}. Use fewer, or leave them out."
        )


def directions_of(basis: Basis, estimates: Estimates) -> Directions:
    """All the directions, or those of every term but the large factors of a sparse fit.

    Given the other terms, such a factor's levels keep the model's own errors. A level's few rows
    say little of its variance, and none at all if it lies within one cluster.
    """
    posterior = estimates.posterior
    terms = [term.places.ravel() + 1 for term in basis.terms if not _is_large_factor(term)]
    places = np.concatenate([[0], *terms]).astype(np.intp)
    if isinstance(posterior, SparsePosterior) and len(places) <= _MOST_DENSE < basis.n_functions:
        return _of_some(posterior, places)
    roots = estimates.roots

    def stretched(values: np.ndarray, vectors: np.ndarray) -> Posterior:
        mixing = vectors * np.sqrt(values)
        working = linalg.product(roots.working_root, mixing)
        user = linalg.product(roots.user_root, mixing)
        return roots._replace(working_root=working, user_root=user)

    return Directions(roots.working_root, stretched)


def _of_some(posterior: SparsePosterior, places: np.ndarray) -> Directions:
    [covariance] = posterior.parts
    probes = posterior.to_user[places].T.toarray()
    directions = covariance.times(probes)
    own = linalg.product(probes.T, directions)
    deviations = np.sqrt(np.where(own.diagonal() > 0, own.diagonal(), np.inf))
    values, vectors = np.linalg.eigh(own / np.outer(deviations, deviations))
    kept = values > 1e-11
    whitening = vectors[:, kept] / np.sqrt(values[kept]) / deviations[:, None]
    probes, directions = linalg.product(probes, whitening), linalg.product(directions, whitening)

    def stretched(values: np.ndarray, vectors: np.ndarray) -> SparsePosterior:
        part = copy.copy(covariance)
        sides = linalg.product(probes, vectors), linalg.product(directions, vectors)
        part.stretch = Stretch(*sides, values)
        return posterior._replace(parts=[part])

    return Directions(posterior.to_working @ directions, stretched)
