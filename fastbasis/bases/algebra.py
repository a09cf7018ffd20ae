"""A resolved basis with other families in the place of its own."""

from __future__ import annotations

from collections.abc import Iterator

from fastbasis.bases.basis import Basis, On, Product, Sum


def with_families(basis: Basis, families: Iterator[Basis]) -> Basis:
    """The families are resolved, and come in the order of `basis.families()`."""
    if isinstance(basis, On):
        new: Basis = On(with_families(basis.basis, families), basis.columns)
    elif isinstance(basis, Sum | Product):
        new = type(basis)(*(with_families(part, families) for part in basis.parts))
    else:
        return next(families)
    return new.stamped(basis.resolved_schema)
