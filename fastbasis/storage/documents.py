"""Bases as plain data, for saved files. Reading one calls only the constructors listed here."""

from __future__ import annotations

from typing import Any, get_args

from fastbasis.bases.arguments import Duration, positive
from fastbasis.bases.basis import Basis, On, Product, Sum, check_basis
from fastbasis.bases.families.categorical import Categorical
from fastbasis.bases.families.fourier import Fourier
from fastbasis.bases.families.polynomial import Constant, Linear, Polynomial
from fastbasis.bases.families.radial import Gaussian, Radial
from fastbasis.bases.families.random import Random
from fastbasis.bases.families.sigmoid import Sigmoid
from fastbasis.bases.families.spline import Spline
from fastbasis.bases.families.surface import Surface
from fastbasis.bases.family import Family
from fastbasis.sources import Kind, Schema

FAMILIES: dict[str, type[Basis]] = {
    family.__name__: family
    for family in (
        Categorical,
        Constant,
        Fourier,
        Gaussian,
        Linear,
        Polynomial,
        Radial,
        Random,
        Sigmoid,
        Spline,
        Surface,
    )
}
_TYPES = FAMILIES | {"On": On, "Product": Product, "Sum": Sum}


def basis_to_document(value: Any) -> Any:
    if isinstance(value, Duration):
        return {"seconds": float(value)}
    if isinstance(value, tuple):
        return [basis_to_document(item) for item in value]
    if not isinstance(value, Basis):
        return value
    if type(value) not in _TYPES.values():
        raise ValueError(
            f"{value!r} cannot be saved, because a saved file holds no code. Use pickle, or "
            f"compute those columns beforehand and fit them with Linear()."
        )
    inputs = value.input_names if isinstance(value, Family) else None
    schema = value.schema
    columns = None if schema is None else (schema.names, schema.kinds, schema.zones)
    return {
        **({"inputs": list(inputs)} if inputs else {}),
        "type": type(value).__name__,
        "arguments": {name: basis_to_document(item) for name, item in value.arguments.items()},
        "schema": basis_to_document(columns),
    }


def basis_from_document(document: Any) -> Basis:
    """A pickle's document holds the basis itself."""
    if isinstance(document, Basis):
        return document
    basis = check_basis(_rebuilt(document))
    if basis.schema is None:
        return basis
    # Resolving again puts each part's columns through the checks that a new basis gets.
    resolved = basis.completed_as(basis.schema)
    if resolved != basis:
        raise ValueError(f"{basis!r} does not match its columns.")
    return resolved


def _rebuilt(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_rebuilt, value))
    if not isinstance(value, dict):
        return value
    if "seconds" in value:
        return Duration(positive("period", value["seconds"]))
    arguments = {name: _rebuilt(item) for name, item in value["arguments"].items()}
    parts = map(check_basis, arguments.pop("parts", ()))
    basis = _TYPES[value["type"]](*parts, **arguments)
    if not list(basis.families()):
        raise ValueError("A sum or product has no parts.")
    if "inputs" in value and isinstance(basis, Family):
        names = _rebuilt(value["inputs"])
        basis.name_inputs(_schema(names, ("number",) * basis.n_inputs).names)
    if value["schema"] is None:
        return basis
    basis.require_complete()
    return basis.stamped(_schema(*_rebuilt(value["schema"])))


def _schema(names: Any, kinds: Any, zones: Any = ()) -> Schema:
    named = names is None or (
        type(names) is tuple
        and all(type(name) is str for name in names)
        and len(set(names)) == len(names) == len(kinds)
    )
    if not (named and type(kinds) is tuple and set(kinds) <= set(get_args(Kind))):
        raise ValueError("The names or kinds of the columns are not valid.")
    if zones != () and list(map(type, zones)) != [str] * len(kinds):
        raise ValueError("The time zones of the columns are not valid.")
    return Schema(names, kinds, zones=zones)
