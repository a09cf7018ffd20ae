"""Bases as plain data, for saved files. Reading one back calls only the constructors listed here."""

from __future__ import annotations

from typing import Any

from fastbasis.bases.arguments import Duration
from fastbasis.bases.basis import Basis, On, Product, Sum
from fastbasis.bases.categorical import Categorical
from fastbasis.bases.fourier import Fourier
from fastbasis.bases.polynomial import Constant, Linear, Polynomial
from fastbasis.bases.radial import Gaussian, Radial
from fastbasis.bases.sigmoid import Sigmoid
from fastbasis.bases.spline import Spline
from fastbasis.sources import Schema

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
        Sigmoid,
        Spline,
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
            f"{value!r} cannot be saved, because a saved file holds no code. Use pickle, or compute "
            f"those columns beforehand and fit them with Linear()."
        )
    return {
        "type": type(value).__name__,
        "arguments": {name: basis_to_document(item) for name, item in value.arguments.items()},
        "schema": None
        if value.schema is None
        else basis_to_document((value.schema.names, value.schema.kinds)),
    }


def basis_from_document(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(basis_from_document(item) for item in value)
    if not isinstance(value, dict):
        return value
    if "seconds" in value:
        return Duration(value["seconds"])
    arguments = {name: basis_from_document(item) for name, item in value["arguments"].items()}
    parts = arguments.pop("parts", ())
    basis = _TYPES[value["type"]](*parts, **arguments)
    if value["schema"] is None:
        return basis
    names, kinds = basis_from_document(value["schema"])
    if not (basis.is_complete and len(names or kinds) == len(kinds)):
        raise ValueError(f"{basis!r} does not match its columns.")
    return basis.stamped(Schema(names, kinds))
