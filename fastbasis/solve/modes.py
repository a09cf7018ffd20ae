"""The modes of a flexible term: combinations of its functions that the penalty holds one by one.

In them the penalty is diagonal, however ill-conditioned its matrix, and a direction that goes free
has exactly no penalty. The modes of a product are the products of those of its axes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from fastbasis import linalg
from fastbasis.solve.matrices import complement, dense
from fastbasis.solve.penalties import AxisPenalty, Flexible, Margin

_LARGEST_DECOMPOSED = 600  # A longer spline is whitened instead, which takes no SVD.


class AxisModes(NamedTuple):
    """The columns of B = [vectors, T⁻¹], where the rows of T⁻¹ stand at `kept`."""

    values: np.ndarray  # The penalty of each mode.
    vectors: np.ndarray
    triangle: np.ndarray = np.empty((0, 0))
    kept: np.ndarray = np.empty(0, np.intp)

    def expand(self, modes: np.ndarray) -> np.ndarray:
        """B @ modes"""
        count = self.vectors.shape[1]
        coef = linalg.product(self.vectors, modes[:count])
        if len(self.kept):
            coef[self.kept] += linalg.solve_upper(self.triangle, modes[count:])
        return coef

    def pull(self, values: np.ndarray) -> np.ndarray:
        """B.T @ values"""
        leading = linalg.product(self.vectors.T, values)
        if not len(self.kept):
            return leading
        rest = linalg.solve_upper(self.triangle, values[self.kept], transposed=True)
        return np.vstack([leading, rest]) if len(leading) else rest


def axis_modes(axis: AxisPenalty, size: int, *, is_alone: bool) -> AxisModes | None:
    """The modes along an axis, or None if they are the functions themselves.

    Args:
        is_alone: Whether this axis has the term's only margin, so the modes need not be orthogonal.
    """
    root, kept, constraints, free = axis
    root = None if root is None else dense(root)
    if free is not None and kept is None:
        if root is None or not is_alone or size <= _LARGEST_DECOMPOSED:
            return _orthogonal_modes(root, free)
        kept = np.arange(size - free.shape[1])
        root = root[:, : len(kept)]
    if root is None and kept is None and constraints is None:
        return None
    kept = np.arange(size) if kept is None else kept
    if root is not None and constraints is None:
        if root.shape[0] != root.shape[1] or not linalg.is_upper(root):
            root = linalg.triangular(root)
        free = np.empty((size, 0)) if free is None else free
        values = np.append(np.zeros(free.shape[1]), np.ones(len(root)))
        return AxisModes(values, free, np.asfortranarray(root), kept)
    allowed = np.eye(len(kept)) if constraints is None else complement(constraints.T)
    if root is not None and allowed.size:
        upper = linalg.triangular(linalg.product(root, allowed))
        allowed = linalg.solve_upper(upper, allowed.T, transposed=True).T
    vectors = np.zeros((size, allowed.shape[1]))
    vectors[kept] = allowed
    return AxisModes(np.ones(allowed.shape[1]), vectors)


def _values_alone(root: Any, free: np.ndarray) -> AxisModes:
    """A long spline gets the eigenvalues of even knots, scaled to the true determinant."""
    size, n_free = free.shape
    if root is None:
        return AxisModes(np.zeros(size), free)
    if size <= _LARGEST_DECOMPOSED:
        return _orthogonal_modes(root, free)
    is_periodic = n_free == 1
    values = (2 * np.sin(np.pi * np.arange(n_free, size) / size / (2 - is_periodic))) ** 4
    if not is_periodic:
        volume = np.linalg.slogdet(free.T @ free)[1] - 2 * np.linalg.slogdet(free[-n_free:])[1]
        volume += 2 * np.log(abs(root.diagonal())).sum()
        values *= np.exp((volume - np.log(values).sum()) / len(values))
    return AxisModes(np.append(np.zeros(n_free), values), free)


def _orthogonal_modes(root: np.ndarray | None, free: np.ndarray) -> AxisModes:
    """The free directions, and then the eigenvectors of the penalty."""
    rest = complement(free)
    values = np.zeros(rest.shape[1])
    if root is not None:
        singular, vectors = _svd(linalg.product(root, rest))
        values, rest = singular**2, linalg.product(rest, vectors)
    vectors = np.hstack([free / linalg.column_norms(free), rest])
    return AxisModes(np.append(np.zeros(free.shape[1]), values), vectors)


def _svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The singular values, none of them 0, and the right singular vectors as columns."""
    _, values, vectors, failed = scipy.linalg.lapack.dgesdd(matrix, full_matrices=False)
    if failed:
        _, values, vectors = scipy.linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")
    return np.maximum(values, 1e-17 * values[0]), vectors.T


class Part(NamedTuple):
    """A margin, in the modes of its axis."""

    strength: int  # Its position among the strengths.
    margin: Margin
    values: np.ndarray  # The diagonal of its matrix.
    root: np.ndarray | None  # None if that matrix is diagonal.


class TermModes:
    """The modes of a term. Mode (i, j, ...) takes the place of the coefficient (i, j, ...).

    Args:
        positions: The position of each strength that is not 0, by its label.
        has_vectors: If not, only the spectrum is of use, and an axis may be of any length.
    """

    def __init__(
        self, term: Flexible, positions: dict[str, int], *, has_vectors: bool = True
    ) -> None:
        margins = [margin for margin in term.margins if margin.label in positions]
        is_alone = len({margin.axis for margin in term.margins}) == 1
        self.term = term
        lattices = {margin.axis: margin.lattice for margin in term.margins}
        self.axes: list[AxisModes | None] = []
        for index, (axis, size) in enumerate(zip(term.axes, term.places.shape, strict=True)):
            if lattice := lattices.get(index):
                vectors = lattice.modes() if has_vectors else np.empty((size, 0))
                self.axes.append(AxisModes(np.zeros(size), vectors))
            elif not has_vectors and axis.free is not None and (axis.root is None or is_alone):
                self.axes.append(_values_alone(axis.root, axis.free))
            else:
                self.axes.append(axis_modes(axis, size, is_alone=is_alone))
        self.shape = tuple(
            size if modes is None else len(modes.values)
            for modes, size in zip(self.axes, term.places.shape, strict=True)
        )
        self.places = term.places[tuple(map(slice, self.shape))]
        self.parts = [self._part(positions[margin.label], margin) for margin in margins]

    def _part(self, strength: int, margin: Margin) -> Part:
        modes = self.axes[margin.axis]
        if margin.lattice and margin.power is not None:
            return Part(strength, margin, margin.lattice.eigenvalues(margin.power), None)
        if modes is None:
            return Part(strength, margin, np.ones(self.shape[margin.axis]), None)
        if margin.root is None or margin.root is self.term.axes[margin.axis].root:
            return Part(strength, margin, modes.values, None)
        root = linalg.product(margin.root, modes.vectors)
        root[:, 0] = 0.0  # The constant has no slope.
        return Part(strength, margin, linalg.column_norms(root) ** 2, root)

    def _spread(self, part: Part, values: np.ndarray) -> np.ndarray:
        """A value for each mode of the term, from those along a part's axis."""
        spread = np.zeros(self.shape)
        spread[...] = values.reshape(-1, *[1] * (len(self.shape) - 1 - part.margin.axis))
        if part.margin.level is not None:
            axis, index = part.margin.level
            spread.swapaxes(0, axis)[np.arange(self.shape[axis]) != index] = 0.0
        return spread.ravel()

    def diagonal(self, part: Part) -> np.ndarray:
        """The diagonal of a part's matrix, over all the modes of the term."""
        return self._spread(part, part.values)

    def spectrum(self, strengths: np.ndarray) -> np.ndarray:
        """The eigenvalues of the term's penalty, a row each, split by the strength that gives them.

        The penalty is a Kronecker sum, so its eigenvalues are sums of one from each axis.
        """
        spectrum = np.zeros((self.places.size, len(strengths)))
        for axis in {part.margin.axis for part in self.parts}:
            parts = [part for part in self.parts if part.margin.axis == axis]
            values = [strengths[part.strength] * part.values for part in parts]
            if any(part.root is not None for part in parts):
                values = _joint_eigenvalues(parts, strengths)
            for part, own in zip(parts, values, strict=True):
                spectrum[:, part.strength] += self._spread(part, own)
        return spectrum

    def expand(self, modes: np.ndarray) -> np.ndarray:
        """Coefficients from modes. Both have the axes of the term, and one more at the end."""
        return self._along_axes(AxisModes.expand, modes)

    def pull(self, values: np.ndarray) -> np.ndarray:
        """The transpose of `expand`."""
        return self._along_axes(AxisModes.pull, values)

    def _along_axes(
        self, apply: Callable[[AxisModes, np.ndarray], np.ndarray], array: np.ndarray
    ) -> np.ndarray:
        for axis, modes in enumerate(self.axes):
            if modes is not None:
                array = array.swapaxes(0, axis)
                result = apply(modes, array.reshape(len(array), np.prod(array.shape[1:])))
                array = result.reshape(len(result), *array.shape[1:]).swapaxes(0, axis)
        return array


def _joint_eigenvalues(parts: list[Part], strengths: np.ndarray) -> list[np.ndarray]:
    """Each part's share of the eigenvalues of their sum. The constant stays the first mode."""
    roots = [
        np.sqrt(strengths[part.strength])
        * (np.diag(np.sqrt(part.values)) if part.root is None else part.root)[:, 1:]
        for part in parts
    ]
    _, vectors = _svd(np.vstack(roots))
    return [np.append(0.0, linalg.column_norms(root @ vectors) ** 2) for root in roots]
