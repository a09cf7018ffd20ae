"""The default penalties of a basis: one for each flexible factor of each term."""

from __future__ import annotations

from fastbasis.bases.basis import Basis
from fastbasis.bases.terms import term_labels
from fastbasis.solve.penalties import Flexible, Margin


def flexible_terms(basis: Basis) -> dict[str, Flexible]:
    """By the label of the term."""
    assert basis.schema is not None
    flexible = {}
    for term, label in zip(basis.terms, term_labels(basis.terms, basis.schema), strict=True):
        roots = {
            axis: rough.root
            for axis, factor in enumerate(term.factors)
            if (rough := factor.functions.roughness())
        }
        ridges = [axis for axis, root in roots.items() if root is None]
        axes = [
            axis for axis in roots if axis not in ridges[1:]
        ]  # Ridge is the same along any axis.
        labels = [label if len(axes) == 1 else f"{label} [{axis}]" for axis in axes]
        if axes and term.places.size:
            flexible[label] = Flexible(
                term.places,
                [Margin(name, axis, roots[axis]) for name, axis in zip(labels, axes, strict=True)],
            )
    return flexible
