"""A `Penalty` as sparse matrices on the variables."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from fastbasis import linalg
from fastbasis.solve.matrices import complement
from fastbasis.solve.modes import TermModes
from fastbasis.solve.penalties import AxisPenalty, Flexible, Margin, Penalty


class Spectrum(NamedTuple):
    """The eigenvalues of one term's penalty, split by the strengths at these positions."""

    positions: np.ndarray
    values: np.ndarray


class Prior:
    """The penalties whose strengths are not 0, on the variables u, where θ = `to_user @ u`.

    The size of a surface is measured from its mean, which would couple all its coefficients. So
    that mean is one more variable, which nothing but the penalty holds.

    Attributes:
        roots: A sparse root for each strength.
        means: Gives those further variables from the others.
        to_user: With columns for them too.
        is_normed: Which of θ a penalty holds in every direction.
        unused: The places in θ of functions that their terms leave out.
        n_lost: For each strength, how many of its functions rounding has made dependent.
    """

    def __init__(self, penalty: Penalty, to_user: csr_array, *, has_intercept: bool) -> None:
        active = np.array(penalty.labels, object)[penalty.is_active]
        self._positions = {label: position for position, label in enumerate(active)}
        self.terms = [
            term
            for term in penalty.terms
            if penalty.is_smooth or any(margin.label in self._positions for margin in term.margins)
        ]
        self._n_places, self._has_intercept = to_user.shape[0], has_intercept
        self.n_lost = np.zeros(len(active), np.intp)
        self.is_normed, is_unused = np.zeros((2, self._n_places), bool)
        parts: list[list[csr_array]] = [[] for _ in active]
        means: dict[int, csr_array] = {}
        for term in self.terms:
            for margin in self._margins(term):
                parts[self._positions[margin.label]].append(self._root(term, margin, means))
                if margin.power is None and term.axes[margin.axis].free is None:
                    self.is_normed[term.places + 1] = True
            for index, axis in enumerate(term.axes):
                if axis.kept is not None:
                    is_unused[np.delete(term.places, axis.kept, index) + 1] = True
        self.unused = np.flatnonzero(is_unused)
        self.means = _stacked(list(means.values()), self._n_places) @ to_user
        n_means = self.means.shape[0]
        widened = to_user
        if n_means:
            widened = sparse.block_diag([to_user, sparse.eye_array(n_means)], "csr")
        self.to_user = widened[: self._n_places]
        self.roots = [_stacked(own, self._n_places + n_means) @ widened for own in parts]

    def take_roots(self) -> list[csr_array]:
        """A model keeps the prior for its evidence, and that needs no roots."""
        return vars(self).pop("roots")

    def _margins(self, term: Flexible) -> list[Margin]:
        return [margin for margin in term.margins if margin.label in self._positions]

    def _root(self, term: Flexible, margin: Margin, means: dict[int, csr_array]) -> csr_array:
        """A margin's root, with a column for each of θ and of `means`, which it may add to."""
        factors = [
            _metric(axis, size) for axis, size in zip(term.axes, term.places.shape, strict=True)
        ]
        own = term.axes[margin.axis]
        if margin.lattice and margin.power is not None:
            factors[margin.axis] = margin.lattice.root(margin.power)
        elif margin.root is not None:
            factors[margin.axis] = _spread(margin.root, own.kept, term.places.shape[margin.axis])
        if margin.level is not None:
            factors[margin.level[0]] = factors[margin.level[0]][[margin.level[1]]]
        root = self.on_places(term, factors)
        if margin.power != 0:
            return root
        size = term.places.shape[margin.axis]
        sums = [_identity(length) for length in term.places.shape]
        sums[margin.axis] = csr_array(np.ones((1, size)))
        totals = self.on_places(term, sums)
        skipped = csr_array((root.shape[0], sum(earlier.shape[0] for earlier in means.values())))
        means[len(means)] = totals / size
        return sparse.hstack([root, skipped, -(root @ totals.T)], "csr")

    def on_places(self, term: Flexible, factors: Sequence[csr_array]) -> csr_array:
        """The Kronecker product of a matrix for each axis, with a column for each of θ."""
        product = functools.reduce(lambda slow, fast: sparse.kron(slow, fast, "csr"), factors)
        columns = (term.places.ravel() + 1).astype(np.int32)[product.indices]
        return csr_array(
            (product.data, columns, product.indptr), (product.shape[0], self._n_places)
        )

    def conditions(self) -> Iterator[tuple[csr_array, bool]]:
        """Rows C with C·θ = 0, and whether a penalty tells apart the fits that they rule out.

        They are the side conditions of a term, and what it leaves to simpler ones.
        """
        for term in self.terms:
            shape, margins = term.places.shape, self._margins(term)
            for index, axis in enumerate(term.axes):
                if axis.constraints is not None:
                    factors = [_identity(length) for length in shape]
                    factors[index] = _spread(axis.constraints, axis.kept, shape[index])
                    yield self.on_places(term, factors), True
            for axes in term.repeated(self._has_intercept):
                factors = [
                    csr_array(np.ones((1, length))) if index in axes else _identity(length)
                    for index, length in enumerate(shape)
                ]
                is_held = any(margin.axis not in axes for margin in margins)
                yield self.on_places(term, factors), is_held

    def spectra(self, strengths: np.ndarray) -> list[Spectrum]:
        """Each term's eigenvalues, for the modes that are penalised and in use."""
        spectra = []
        for modes in self._modes:
            is_used = np.ones(modes.shape, bool)
            for axes in modes.term.repeated(self._has_intercept):
                is_used[tuple(0 if i in axes else slice(None) for i in range(is_used.ndim))] = False
            positions = np.unique([part.strength for part in modes.parts])
            values = modes.spectrum(strengths)[:, positions]
            values = values[is_used.ravel() & values.any(axis=1)]
            for part in modes.parts:
                if part.margin.power == 0:  # The means have eigenvalues too.
                    size = modes.shape[part.margin.axis]
                    is_own = positions == part.strength
                    own = size * part.values[1] * strengths[positions] * is_own
                    values = np.vstack([values, np.tile(own, (is_used.size // size, 1))])
            if any(part.margin.level for part in modes.parts):
                for index, column in enumerate(values.T):
                    spectra.append(Spectrum(positions[[index]], column[column > 0, None]))
            else:
                spectra.append(Spectrum(positions, values[self.n_lost[positions].max() :]))
        return [spectrum for spectrum in spectra if len(spectrum.values)]

    def log_metric(self) -> float:
        """What the norms of the axes add to the log determinant. The spectra leave it out."""
        total = 0.0
        for modes in self._modes:
            axes = zip(modes.term.axes, modes.shape, strict=True)
            for (root, _, constraints, free), size in axes:
                if root is not None and free is None:
                    root = root if constraints is None else root @ complement(constraints.T)
                    volume = 2 * np.log(abs(linalg.triangular(root).diagonal())).sum()
                    total += volume * modes.places.size / max(size, 1)
        return total

    def n_free_modes(self) -> int:
        count = self._n_places
        for term in filter(self._margins, self.terms):
            count += math.prod(own.shape[0] for own in self._free_along(term)) - term.places.size
        return count

    def _free_along(self, term: Flexible) -> list[csr_array]:
        """For each axis of a term, orthonormal rows that span what its margins let go free."""
        factors = [_identity(size) for size in term.places.shape]
        for margin in self._margins(term):
            root, _, _, free, *_ = term.axes[margin.axis]
            free = np.empty((term.places.shape[margin.axis], 0)) if free is None else free
            free = free if margin.root is root else free[:, :1]
            if free.shape[1] < factors[margin.axis].shape[0]:
                factors[margin.axis] = csr_array(np.linalg.qr(free)[0].T)
        return factors

    def free_modes(self) -> csr_array:
        """Orthonormal columns that span the values of θ which go unpenalised."""
        is_spared, parts = np.ones(self._n_places, bool), []
        for term in filter(self._margins, self.terms):
            is_spared[term.places + 1] = False
            parts.append(self.on_places(term, self._free_along(term)))
        return _stacked([_identity(self._n_places)[is_spared], *parts], self._n_places).T.tocsr()

    @functools.cached_property
    def _modes(self) -> list[TermModes]:
        held = filter(self._margins, self.terms)
        return [TermModes(term, self._positions, has_vectors=False) for term in held]


def _identity(size: int) -> csr_array:
    return sparse.eye_array(size, format="csr")


def _metric(axis: AxisPenalty, size: int) -> csr_array:
    """The root of the norm in which an axis measures the penalties of the others."""
    is_norm = axis.root is not None and (axis.free is None or axis.kept is not None)
    return _spread(axis.root, axis.kept, size) if is_norm else _identity(size)


def _spread(matrix: np.ndarray | None, kept: np.ndarray | None, size: int) -> csr_array:
    """A matrix with a column for each function that is kept, as one for all of them."""
    given = _identity(size) if matrix is None else csr_array(matrix)
    return given if kept is None else given @ _identity(size)[kept]


def _stacked(matrices: Sequence[csr_array], n_columns: int) -> csr_array:
    """The matrices one below another, with zeros to the right of the narrower ones."""
    parts = [csr_array((m.data, m.indices, m.indptr), (m.shape[0], n_columns)) for m in matrices]
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts, "csr") if parts else csr_array((0, n_columns))
