"""The arguments of a basis as nested parameters, such as `degree` or `spline-2__knots`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from fastbasis.bases.basis import Basis, On, Product, Sum


def parameters(basis: Basis) -> dict[str, Any]:
    """The arguments of a single family. Those of several go under the name of each."""
    families = _named_families(basis)
    if len(families) == 1:
        return dict(next(basis.families()).arguments)
    return {
        f"{name}__{argument}": value
        for name, family in families.items()
        for argument, value in family.arguments.items()
    }


def with_parameters(basis: Basis, values: dict[str, Any]) -> Basis:
    """A new basis. An argument's bare name stands for it in each family of one kind."""
    families = _named_families(basis)
    changes: dict[str, dict[str, Any]] = {name: {} for name in families}
    for key in sorted(values, key=lambda key: "__" in key):  # So that a full name wins.
        prefix, _, argument = key.rpartition("__")
        owners = [
            name
            for name, family in families.items()
            if prefix in ("", name) and argument in family.arguments
        ]
        if len({type(families[name]) for name in owners}) != 1:
            known = ", ".join(f"basis__{name}" for name in parameters(basis)) or "none"
            raise ValueError(
                f"{'Ambiguous' if owners else 'Invalid'} parameter 'basis__{key}' for {basis!r}. "
                f"Its parameters are: {known}."
            )
        for name in owners:
            changes[name][argument] = values[key]
    return _rebuilt(basis, iter(changes.values()))


def _named_families(basis: Basis) -> dict[str, Any]:
    """The families, named as `make_pipeline` names steps: by class, with numbers for repeats."""
    kinds = [type(family).__name__.lower() for family in basis.families()]
    totals = Counter(kinds)
    names = [
        kind if totals[kind] == 1 else f"{kind}-{kinds[: index + 1].count(kind)}"
        for index, kind in enumerate(kinds)
    ]
    return dict(zip(names, basis.families(), strict=True))


def _rebuilt(basis: Basis, changes: Iterator[dict[str, Any]]) -> Basis:
    """The basis with the next changes made to each family, left to right."""
    if isinstance(basis, On):
        new: dict[str, Any] = {"basis": _rebuilt(basis.basis, changes)}
    elif isinstance(basis, Sum | Product):
        new = {"parts": tuple(_rebuilt(part, changes) for part in basis.parts)}
    else:
        new = next(changes)
    # A resolved basis that is given its own values back keeps the columns that it knows.
    same = all(_is_same(value, basis.arguments[name]) for name, value in new.items())
    return basis if same else basis.replace(**new)


def _is_same(new: Any, old: Any) -> bool:
    if isinstance(new, tuple) and isinstance(old, tuple) and len(new) == len(old):
        return all(map(_is_same, new, old))
    return new is old
