"""The default penalties of a basis: one for each flexible factor of each term."""

from __future__ import annotations

import numpy as np

from fastbasis import linalg
from fastbasis.bases.basis import Basis
from fastbasis.bases.terms import term_labels
from fastbasis.solve.penalties import Flexible, Margin


def flexible_terms(basis: Basis) -> dict[str, Flexible]:
    """By the label of the term."""
    flexible = {}
    for term, label in zip(
        basis.terms, term_labels(basis.terms, basis.resolved_schema), strict=True
    ):
        roots = {
            axis: _with_independent_rows(rough.root)
            for axis, factor in enumerate(term.factors)
            if (rough := factor.functions.roughness())
        }
        ridges = [axis for axis, root in roots.items() if root is None]
        # Ridge is the same along any axis, so one will do.
        axes = [axis for axis in roots if axis not in ridges[1:]]
        margins = [
            Margin(label if len(axes) == 1 else f"{label} [{axis}]", axis, roots[axis])
            for axis in axes
        ]
        if margins and term.places.size:
            flexible[label] = Flexible(term.places, margins)
    return flexible


def _with_independent_rows(root: np.ndarray | None) -> np.ndarray | None:
    """The same penalty. Round a period the bends add up to nothing, so one row is too many."""
    if root is None or len(root) < root.shape[1]:
        return root
    upper = linalg.triangular(root)
    return upper[abs(upper).max(axis=1) > 1e-10 * abs(root).max(axis=0)]
