"""Penalties as square roots, and the meaning of the arguments `alpha` and `penalty`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from fastbasis.solve.matrices import Matrix, assemble

METHODS = ("auto", "gcv")


class Margin(NamedTuple):
    """‖root @ coef‖² along one axis of a term's coefficients. No root means the identity."""

    label: str
    axis: int
    root: np.ndarray | None


class Flexible(NamedTuple):
    """A term that is penalised, with a strength for each margin."""

    places: np.ndarray  # In `coef`.
    margins: list[Margin]


class Penalty(NamedTuple):
    """The terms, and their strengths or the method that chooses them."""

    terms: Sequence[Flexible]
    strengths: np.ndarray | str
    size: int
    is_single: bool  # Whether one number says it all.

    def labels(self) -> list[str]:
        return [margin.label for term in self.terms for margin in term.margins]

    def roots(self) -> list[Matrix]:
        """E for each strength, with a column for the intercept and each coefficient."""
        roots = []
        for places, margins in self.terms:
            for margin in margins:
                columns = np.moveaxis(places + 1, margin.axis, 0).reshape(
                    places.shape[margin.axis], -1
                )
                count = len(columns if margin.root is None else margin.root)
                rows = np.arange(count * columns.shape[1]).reshape(count, -1)
                roots.append(assemble((rows.size, self.size + 1), [(rows, columns, margin.root)]))
        return roots

    def spectrum(self) -> np.ndarray:
        """The non-zero eigenvalues of the whole penalty are `spectrum @ strengths`."""
        parts = []
        for places, margins in self.terms:  # The margins of a term commute.
            part = np.zeros((*places.shape, len(margins)))
            for index, (_, axis, root) in enumerate(margins):
                values = np.ones(places.shape[axis])
                if (
                    root is not None
                ):  # Roots have independent rows. One margin needs only the count.
                    values[len(root) :] = 0.0
                    if len(margins) > 1:
                        values[: len(root)] = np.maximum(scipy.linalg.svdvals(root) ** 2, 1e-300)
                np.moveaxis(part[..., index], axis, -1)[...] = values
            parts.append(part[part.any(axis=-1)])
        return scipy.linalg.block_diag(*parts)

    def as_alpha(self, strengths: np.ndarray) -> float | dict[str, float]:
        """What `alpha=` takes back."""
        if self.is_single or not self.terms:
            return float(strengths[0]) if len(strengths) else 0.0
        return dict(zip(self.labels(), strengths.tolist(), strict=True))


def check_alpha(alpha: Any, penalty: Any) -> None:
    """What can be checked before the data is read."""
    if isinstance(penalty, str) and penalty not in ("ridge", "smooth"):
        raise ValueError(f'penalty must be "ridge", "smooth", a matrix or None, not {penalty!r}.')
    if isinstance(alpha, str) and alpha in METHODS:
        return
    for value in alpha.values() if isinstance(alpha, Mapping) else [alpha]:
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < np.inf:
            raise (ValueError if isinstance(value, Real | str) else TypeError)(
                f'alpha must be a finite number that is 0 or more, "auto", "gcv", or a mapping like '
                f"model.alpha; not {value!r}."
            )


def interpret(alpha: Any, penalty: Any, size: int, smooth: Sequence[Flexible]) -> Penalty:
    """What the two arguments ask for. `smooth` is the basis's own choice of penalties."""
    check_alpha(alpha, penalty)
    if penalty is None:
        penalty = "ridge" if isinstance(alpha, Real) else "smooth"
    if isinstance(penalty, str) and penalty == "smooth":
        terms, margins = smooth, [margin for term in smooth for margin in term.margins]
        is_ridge = len(margins) == 1 and margins[0].root is None and terms[0].places.size == size
    else:
        root, is_ridge = None if isinstance(penalty, str) else _matrix_root(penalty, size), True
        terms = [Flexible(np.arange(size), [Margin("penalty", 0, root)])] * (
            size > 0 and np.size(root) > 0
        )
    labels = [margin.label for term in terms for margin in term.margins]
    if isinstance(alpha, Mapping):
        if set(alpha) != set(labels):
            raise ValueError(
                f"alpha has strengths for {list(alpha)}, but the penalised terms are {labels}."
            )
        return Penalty(terms, np.array([alpha[label] for label in labels], float), size, False)
    if isinstance(alpha, str):
        return Penalty(terms, alpha, size, is_ridge)
    return Penalty(terms, np.full(len(labels), float(alpha)), size, True)


def _matrix_root(penalty: Any, size: int) -> np.ndarray:
    """E with independent rows and EᵀE = penalty."""
    matrix = np.asarray(penalty.toarray() if hasattr(penalty, "toarray") else penalty)
    if (
        matrix.dtype.kind not in "biuf"
        or matrix.shape != (size, size)
        or not np.isfinite(matrix).all()
    ):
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
