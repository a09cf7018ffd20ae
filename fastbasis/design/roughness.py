"""The default penalties of a basis: one for each flexible factor of each term."""

from __future__ import annotations

from collections import Counter

import numpy as np

from fastbasis.bases.basis import Basis
from fastbasis.bases.families.radial import RadialFamily
from fastbasis.bases.family import Roughness
from fastbasis.bases.terms import Factor, Term, term_labels
from fastbasis.design.centring import is_flexible, overlaps
from fastbasis.solve.lattice import POWERS, Lattice
from fastbasis.solve.penalties import AxisPenalty, Flexible, Margin

MOST_LEVELS = 50
"""A spline times indicators has a strength for each level, up to this many. Beyond, they share."""


def flexible_terms(basis: Basis) -> dict[str, Flexible]:
    """The penalties of each flexible term, by its label."""
    terms, schema = basis.terms, basis.resolved_schema
    if not any(map(is_flexible, terms)):
        return {}
    labels = zip(term_labels(terms, schema), terms, strict=True)
    flexible = {label: term for label, term in labels if term.places.size and is_flexible(term)}
    repeats = {
        label: tuple(overlap.axes for overlap in overlaps(term, terms))
        for label, term in flexible.items()
    }
    # Indicators become the constant and contrasts where a simpler term has a curve of its own.
    # Terms that differ only in polynomials are solved for together, so they must agree on that.
    contrasted = {
        (_other_factors(term), term.factors[axis])
        for label, term in flexible.items()
        for axes in repeats[label]
        for axis in axes
        if any(f.functions.is_flexible for a, f in enumerate(term.factors) if a not in axes)
    }
    return {
        label: _flexible(label, term, basis, repeats[label], contrasted)
        for label, term in flexible.items()
    }


def _other_factors(term: Term) -> frozenset[tuple[Factor, int]]:
    """The factors that are not polynomials, each with its count."""
    others = (factor for factor in term.factors if not factor.functions.as_polynomial())
    return frozenset(Counter(others).items())


def _flexible(
    label: str,
    term: Term,
    basis: Basis,
    repeats: tuple[tuple[int, ...], ...],
    contrasted: set[tuple[frozenset[tuple[Factor, int]], Factor]],
) -> Flexible:
    roughness = [_roughness(factor, term, basis.terms) for factor in term.factors]
    axes = []
    for factor, rough in zip(term.factors, roughness, strict=True):
        if rough is not None:
            axes.append(AxisPenalty(rough.root, rough.kept, rough.constraints, rough.free))
        elif contrasted and (_other_factors(term), factor) in contrasted:
            axes.append(AxisPenalty(free=np.ones((factor.functions.size, 1))))
        else:
            axes.append(AxisPenalty())
    margins = _margins(label, roughness)
    levelled = [axis for axis, f in enumerate(term.factors) if f.functions.reads == "labels"]
    if len(margins) == len(levelled) == 1 and margins[0].root is not None:
        [axis], [margin] = levelled, margins
        functions, _ = factor = term.factors[axis]
        if axes[axis].free is None and 1 < functions.size <= MOST_LEVELS:
            names = enumerate(functions.labels(factor.input_names(basis.resolved_schema)))
            margins = [margin._replace(label=f"{label} [{n}]", level=(axis, i)) for i, n in names]
    return Flexible(term.places, margins, tuple(axes), repeats)


def _roughness(factor: Factor, term: Term, terms: list[Term]) -> Roughness | None:
    """The side conditions of a radial factor depend on the polynomials that other terms supply."""
    if not isinstance(factor.functions, RadialFamily):
        return factor.functions.roughness()
    if len(term.factors) > 1:
        return factor.functions.kernel_factor_in(term).roughness(supplied_degree=-1)
    sloped = {
        own.columns[index]
        for own in (other.factors[0] for other in terms if len(other.factors) == 1)
        if (form := own.functions.as_polynomial())
        for index in form.exponents[form.exponents.sum(axis=1) == 1].nonzero()[1]
    }
    supplied_degree = int(sloped.issuperset(factor.columns))
    return factor.functions.kernel_factor_in(term).roughness(supplied_degree)


def _margins(label: str, roughness: list[Roughness | None]) -> list[Margin]:
    """A margin for each factor that bends, and one for all that have a norm.

    Bending alone lets a surface overshoot far into gaps, so two splines also pay for their slope.
    """
    flexible = {axis: rough for axis, rough in enumerate(roughness) if rough is not None}
    norms = [axis for axis, rough in flexible.items() if rough.free is None]
    roots = {a: None if a in norms else flexible[a].root for a in flexible if a not in norms[1:]}
    margins = []
    for axis, root in roots.items():
        own = Margin(label if len(roots) == 1 else f"{label} [{axis}]", axis, root)
        if grid := flexible[axis].lattice:
            margins += [
                own._replace(label=f"{own.label} [{name}]", lattice=Lattice(*grid), power=power)
                for name, power in POWERS.items()
            ]
        else:
            margins.append(own)
    slopes = {axis: rough.slope for axis, rough in flexible.items() if rough.slope is not None}
    if len(slopes) > 1:
        is_surface = len(slopes) == len(roughness)
        margins += [
            Margin(f"{label} [slope]", a, root, guards_gaps=is_surface)
            for a, root in slopes.items()
        ]
    return margins
