"""Penalties as square roots, and the meaning of the arguments `alpha` and `penalty`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.solve.lattice import Lattice

METHODS = ("auto", "gcv")
ROUNDING = 2e-15
"""vᵀSv is only rounding below this times vᵀv, if the matrix S has a unit diagonal."""

Alpha = float | np.ndarray | dict[str, Any]


class AxisPenalty(NamedTuple):
    """One index of a term's coefficients. The fields mean what they do in `Roughness`."""

    root: np.ndarray | None = None
    kept: np.ndarray | None = None
    constraints: np.ndarray | None = None
    free: np.ndarray | None = None


class Margin(NamedTuple):
    """‖root @ coef‖² along one axis of a term. Margins with the same label share a strength.

    No root means the norm of all the coefficients, in the metric of each axis that has one.
    """

    label: str
    axis: int
    root: np.ndarray | None
    level: tuple[int, int] | None = None  # It holds only where this other axis has this index.
    lattice: Lattice | None = None  # In place of a root: this power of its Laplacian.
    power: int | None = None
    guards_gaps: bool = (
        False  # Whether its chosen strength has the floor of `solve/strengths/gaps.py`.
    )


class Flexible(NamedTuple):
    """A term that is penalised."""

    places: np.ndarray  # In `coef`, with an axis for each factor.
    margins: list[Margin]
    axes: tuple[AxisPenalty, ...]
    repeats: tuple[tuple[int, ...], ...] = ()
    """Sets of axes. What is constant along all of a set is left to a simpler term."""

    def repeated(self, has_intercept: bool) -> list[tuple[int, ...]]:
        """`repeats`, without the constant itself if there is no intercept to leave it to."""
        return [axes for axes in self.repeats if has_intercept or len(axes) < self.places.ndim]


class Penalty(NamedTuple):
    """The terms, and their strengths or the method that chooses them."""

    terms: Sequence[Flexible]
    strengths: np.ndarray | str  # A row for each label, with one column or one for each target.
    size: int
    is_single: bool  # Whether one number says it all.
    is_smooth: bool = False  # Whether the terms are the basis's own choice.
    is_lasso: bool = False  # Whether the one strength multiplies ‖coef‖₁.
    inequalities: Any = None  # A sparse C, if the fit must have C @ θ ≥ 0.

    @property
    def is_quadratic(self) -> bool:
        """Whether the fit solves linear equations, as every solver but the direct one assumes."""
        return not self.is_lasso and self.inequalities is None

    @property
    def labels(self) -> list[str]:
        """The name of each strength."""
        return list(dict.fromkeys(margin.label for term in self.terms for margin in term.margins))

    @property
    def is_active(self) -> np.ndarray:
        """Which of the strengths are above 0."""
        if isinstance(self.strengths, str):
            return np.ones(len(self.labels), bool)
        return self.strengths[:, 0] > 0

    @property
    def is_ridge(self) -> bool:
        """Whether it is one strength above 0 times ‖coef‖²."""
        return not self.is_lasso and _is_ridge(self.terms, self.size) and bool(self.is_active.all())

    def has_shape_of(self, other: Penalty) -> bool:
        """Whether two penalties on one basis differ only in their strengths that are above 0."""
        if self.is_smooth != other.is_smooth or not np.array_equal(self.is_active, other.is_active):
            return False
        pairs = zip(self.terms, other.terms, strict=True)
        return self.is_smooth or all(
            np.array_equal(own.places, theirs.places)
            and all(map(np.array_equal, own.axes[0], theirs.axes[0]))  # type: ignore[arg-type]
            for own, theirs in pairs
        )

    def spares(self, places: np.ndarray) -> bool:
        """Whether these places in `coef` go unpenalised."""
        is_touched = (np.isin(term.places, places).any() for term in self.terms)
        return not (self.is_active.any() and any(is_touched))

    def is_free(self, direction: np.ndarray) -> bool:
        """Whether a penalty matrix, or ridge, lets θ (the intercept, then `coef`) move this way."""
        [(places, _, [(root, kept, _, _)], _)] = self.terms
        if root is None:
            return False
        own = direction[1:][places][kept]
        return bool(np.linalg.norm(root @ own) <= 1e-7 * np.linalg.norm(abs(root) @ abs(own)))

    def as_alpha(self, strengths: np.ndarray) -> Alpha:
        """What `alpha=` takes back."""
        values = [own.item() if len(own) == 1 else own for own in strengths]
        if self.is_single or not self.terms:
            return values[0] if values else 0.0
        return dict(zip(self.labels, values, strict=True))

    def strengths_of(self, alpha: Any) -> np.ndarray:
        """The inverse of `as_alpha`."""
        labels = self.labels
        if isinstance(alpha, Mapping) and set(alpha) != set(labels):
            raise ValueError(
                f"alpha has strengths for {list(alpha)}, but the penalised terms are {labels}."
            )
        given = (alpha[label] if isinstance(alpha, Mapping) else alpha for label in labels)
        values = [np.atleast_1d(np.asarray(value, float)) for value in given]
        if len({len(value) for value in values} - {1}) > 1:
            raise ValueError("The arrays in alpha differ in length. Give a strength a target.")
        strengths = np.array(np.broadcast_arrays(*values)) if values else np.empty((0, 1))
        if ((strengths > 0) != (strengths[:, :1] > 0)).any():
            raise ValueError("A strength must be 0 for all targets or for none. Fit them apart.")
        return strengths


def check_targets(strengths: np.ndarray, n_targets: int) -> None:
    """Strengths must have one column, or one for each target."""
    if strengths.shape[1] not in (1, n_targets):
        raise ValueError(
            f"alpha has strengths for {strengths.shape[1]} targets, but there are {n_targets}."
        )


def check_alpha(alpha: Any, penalty: Any) -> None:
    """Check what can be checked before the data is read."""
    if isinstance(penalty, str) and penalty not in ("ridge", "smooth", "kernel", "lasso"):
        raise ValueError(
            f'penalty must be "ridge", "smooth", "kernel", "lasso", a matrix or None, '
            f"not {penalty!r}."
        )
    if isinstance(alpha, str) and alpha in METHODS:
        return
    for value in alpha.values() if isinstance(alpha, Mapping) else [alpha]:
        if isinstance(value, np.ndarray):
            is_number = value.ndim == 1 and value.size > 0 and value.dtype.kind in "iuf"
        else:
            is_number = isinstance(value, Real) and not isinstance(value, bool)
        if not is_number or not np.all((value >= 0) & (value < np.inf)):
            raise (ValueError if isinstance(value, Real | str | np.ndarray) else TypeError)(
                f'alpha must be a finite number that is 0 or more, "auto", "gcv", or a mapping '
                f"or array like model.alpha; not {value!r}."
            )


def kind_of(alpha: Any, penalty: Any) -> str:
    """The kind of penalty: one of "ridge", "smooth", "lasso" and "matrix"."""
    if penalty is None:
        return "ridge" if isinstance(alpha, Real | np.ndarray) else "smooth"
    if not isinstance(penalty, str):
        return "matrix"
    return "smooth" if penalty == "kernel" else penalty  # That is a radial term's own penalty.


def interpret(alpha: Any, penalty: Any, size: int, smooth: Sequence[Flexible]) -> Penalty:
    """What the two arguments ask for. `smooth` is the basis's own choice of penalties."""
    check_alpha(alpha, penalty)
    kind = kind_of(alpha, penalty)
    if kind == "smooth":
        terms = smooth
    elif kind in ("ridge", "lasso"):
        whole = Flexible(np.arange(size), [Margin("penalty", 0, None)], (AxisPenalty(),))
        terms = [whole] if size else []
    else:
        terms = _matrix_terms(penalty, size)
    chosen = Penalty(
        terms,
        np.empty((0, 1)),
        size,
        is_single=kind != "smooth" or _is_ridge(terms, size),
        is_smooth=kind == "smooth",
        is_lasso=kind == "lasso" and bool(size and np.any(alpha)),
    )
    if isinstance(alpha, str):
        return chosen._replace(strengths=alpha) if terms else chosen
    strengths = chosen.strengths_of(alpha)
    if not strengths.any():  # This is plain least squares, but for the families' own constraints.
        plain = (tuple(AxisPenalty(None, a.kept, a.constraints) for a in t.axes) for t in terms)
        terms = [t._replace(axes=axes, repeats=()) for t, axes in zip(terms, plain, strict=True)]
    return chosen._replace(
        terms=terms, strengths=strengths, is_single=not isinstance(alpha, Mapping)
    )


def _is_ridge(terms: Sequence[Flexible], size: int) -> bool:
    """Whether the terms are one plain norm of all the coefficients."""
    if len(terms) != 1 or terms[0].places.size != size or terms[0].repeats:
        return False
    return all(part is None for axis in terms[0].axes for part in axis)


def _matrix_terms(penalty: Any, size: int) -> list[Flexible]:
    """A penalty matrix as a term, on the places that it touches.

    The root is a pivoted Cholesky factor, which stops where the matrix has no digits left.
    """
    matrix = np.asarray(penalty.toarray() if hasattr(penalty, "toarray") else penalty)
    is_square = matrix.shape == (size, size)
    if not (is_square and matrix.dtype.kind in "biuf" and np.isfinite(matrix).all()):
        raise ValueError(
            f"A penalty matrix must hold finite numbers and have shape ({size}, {size}), a row for "
            f"each function and none for the intercept. This has shape {matrix.shape}."
        )
    places = np.flatnonzero(matrix.any(axis=0) | matrix.any(axis=1))
    if not len(places):
        return []
    scales = np.sqrt(abs(matrix.diagonal()[places]), dtype=float)
    scales[scales == 0] = 1.0
    scaled = matrix[np.ix_(places, places)] / scales / scales[:, None]
    pivots, upper = linalg.pivoted_cholesky(scaled.copy(), ROUNDING)
    lengths = linalg.column_norms(linalg.invert_upper(upper))
    rank = np.argmax(np.append(lengths**2 * ROUNDING > 1, True))
    pivots, upper = pivots[:rank], upper[:rank, :rank]
    rest = np.setdiff1d(np.arange(len(places)), pivots)
    beside = linalg.solve_upper(upper, scaled[np.ix_(pivots, rest)], transposed=True)
    remainder = scaled[np.ix_(rest, rest)] - linalg.cross(beside)
    root, pivots = np.hstack([upper, beside]), np.append(pivots, rest)
    if max(abs(scaled - scaled.T).max(), abs(remainder).max(initial=0)) > 1e-7:
        raise ValueError(
            "A penalty matrix must be symmetric and positive semi-definite, as DᵀD is."
        )
    axis = AxisPenalty(np.asfortranarray(root * scales[pivots]), kept=pivots)
    return [Flexible(places, [Margin("penalty", 0, None)], (axis,))]
