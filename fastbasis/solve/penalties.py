"""Penalties as square roots, and the meaning of the arguments `alpha` and `penalty`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from fastbasis import linalg
from fastbasis.solve.criteria import CRITERIA
from fastbasis.solve.matrices import Matrix, assemble


class Margin(NamedTuple):
    """‖root @ coef‖² along one axis of a term's coefficients. No root means the identity."""

    label: str
    axis: int
    root: np.ndarray | None


class Flexible(NamedTuple):
    """A term that is penalised, with a strength for each margin."""

    places: np.ndarray  # In `coef`.
    margins: list[Margin]

    def spectrum(self) -> np.ndarray:
        """The non-zero eigenvalues of its penalty are `spectrum @ strengths`: margins commute."""
        spectrum = np.zeros((*self.places.shape, len(self.margins)))
        for index, (_, axis, root) in enumerate(self.margins):
            values = np.ones(self.places.shape[axis])
            if root is not None:  # Roots have independent rows. One margin needs only the count.
                values[len(root) :] = 0.0
                if len(self.margins) > 1:
                    values[: len(root)] = np.maximum(scipy.linalg.svdvals(root) ** 2, 1e-300)
            np.moveaxis(spectrum[..., index], axis, -1)[...] = values
        return spectrum[spectrum.any(axis=-1)]


class Penalty(NamedTuple):
    """The terms, and their strengths or the method that chooses them."""

    terms: Sequence[Flexible]
    strengths: np.ndarray | str
    size: int
    is_single: bool  # Whether one number says it all.

    @property
    def is_definite(self) -> bool:
        """Whether one strength above 0 holds every direction of `coef`, as in ridge."""
        if len(self.terms) != 1 or not (isinstance(self.strengths, str) or self.strengths[0] > 0):
            return False
        [(places, (margin, *others))] = self.terms
        is_square = margin.root is None or len(margin.root) == self.size
        return is_square and not others and places.size == self.size

    @property
    def is_ridge(self) -> bool:
        return self.is_definite and self.terms[0].margins[0].root is None

    def spares(self, places: np.ndarray) -> bool:
        """Whether these places in `coef` go unpenalised."""
        if not isinstance(self.strengths, str) and not self.strengths.any():
            return True
        return not any(np.isin(term.places, places).any() for term in self.terms)

    def coef_behind(self, rows: np.ndarray) -> np.ndarray:
        """The `coef` at which the root of a definite penalty gives these rows."""
        root = self.terms[0].margins[0].root
        return rows if root is None else np.linalg.solve(root, rows)

    def root(self, to_user: Matrix) -> tuple[Matrix, np.ndarray]:
        """The roots of the penalties that are not 0, times `to_user`; and each row's strength."""
        if self.is_ridge:
            return to_user[1:], np.zeros(self.size, np.intp)
        margins = [(places, margin) for places, own in self.terms for margin in own]
        parts, owners = [], np.empty(0, np.intp)
        for index, (places, (_, axis, root)) in enumerate(margins):
            if isinstance(self.strengths, str) or self.strengths[index] > 0:
                columns = np.moveaxis(places + 1, axis, 0).reshape(places.shape[axis], -1)
                count = len(columns if root is None else root)
                rows = len(owners) + np.arange(count * columns.shape[1]).reshape(count, -1)
                parts.append((rows, columns, root))
                owners = np.append(owners, np.full(rows.size, index))
        if not parts:
            return np.empty((0, to_user.shape[1])), owners
        return linalg.product(assemble((len(owners), self.size + 1), parts), to_user), owners

    def spectrum(self) -> np.ndarray:
        """The non-zero eigenvalues of the whole penalty are `spectrum @ strengths`."""
        return scipy.linalg.block_diag(*(term.spectrum() for term in self.terms))

    def as_alpha(self, strengths: np.ndarray) -> float | dict[str, float]:
        """What `alpha=` takes back."""
        if self.is_single or not self.terms:
            return float(strengths[0]) if len(strengths) else 0.0
        return dict(zip(_labels(self.terms), strengths.tolist(), strict=True))


def _labels(terms: Sequence[Flexible]) -> list[str]:
    return [margin.label for term in terms for margin in term.margins]


def check_alpha(alpha: Any, penalty: Any) -> None:
    """What can be checked before the data is read."""
    if isinstance(penalty, str) and penalty not in ("ridge", "smooth"):
        raise ValueError(f'penalty must be "ridge", "smooth", a matrix or None, not {penalty!r}.')
    if isinstance(alpha, str) and alpha in CRITERIA:
        return
    for value in alpha.values() if isinstance(alpha, Mapping) else [alpha]:
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < np.inf:
            raise (ValueError if isinstance(value, Real | str) else TypeError)(
                f'alpha must be a finite number that is 0 or more, "auto", "gcv", or a mapping '
                f"like model.alpha; not {value!r}."
            )


def interpret(alpha: Any, penalty: Any, size: int, smooth: Sequence[Flexible]) -> Penalty:
    """What the two arguments ask for. `smooth` is the basis's own choice of penalties."""
    check_alpha(alpha, penalty)
    if penalty is None:
        penalty = "ridge" if isinstance(alpha, Real) else "smooth"
    if isinstance(penalty, str) and penalty == "smooth":
        terms, margins = smooth, [margin for term in smooth for margin in term.margins]
        is_single = len(margins) == 1 and margins[0].root is None and terms[0].places.size == size
    else:
        root, is_single = None if isinstance(penalty, str) else _matrix_root(penalty, size), True
        is_empty = not size or (root is not None and not len(root))
        terms = [] if is_empty else [Flexible(np.arange(size), [Margin("penalty", 0, root)])]
    labels = _labels(terms)
    if isinstance(alpha, Mapping):
        if set(alpha) != set(labels):
            raise ValueError(
                f"alpha has strengths for {list(alpha)}, but the penalised terms are {labels}."
            )
        return Penalty(terms, np.array([alpha[label] for label in labels], float), size, False)
    if isinstance(alpha, str):
        return Penalty(terms, alpha if terms else np.empty(0), size, is_single)
    return Penalty(terms, np.full(len(labels), float(alpha)), size, True)


def _matrix_root(penalty: Any, size: int) -> np.ndarray:
    """E with independent rows and EᵀE = penalty."""
    matrix = np.asarray(penalty.toarray() if hasattr(penalty, "toarray") else penalty)
    is_square = matrix.shape == (size, size)
    if not (is_square and matrix.dtype.kind in "biuf" and np.isfinite(matrix).all()):
        raise ValueError(
            f"A penalty matrix must hold finite numbers and have shape ({size}, {size}), a row for "
            f"each function and none for the intercept. This has shape {matrix.shape}."
        )
    scales = np.sqrt(abs(matrix.diagonal()), dtype=float)
    scaled = matrix / np.outer(*[np.where(scales > 0, scales, 1.0)] * 2)
    values, vectors = scipy.linalg.eigh(scaled)
    if abs(scaled - scaled.T).max() > 1e-8 or values[0] < -1e-8 * abs(values[-1]):
        raise ValueError(
            "A penalty matrix must be symmetric and positive semi-definite, as DᵀD is."
        )
    kept = values > 1e-15 * np.sqrt(size) * values[-1]
    return np.sqrt(values[kept])[:, None] * vectors[:, kept].T * scales
