"""What each field of a saved file may hold. Its arrays go to kernels that trust them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from fastbasis.bases import Basis
from fastbasis.bases.terms import term_labels
from fastbasis.design.centring import is_flexible
from fastbasis.design.training import Training
from fastbasis.linalg import is_upper
from fastbasis.sources import Kind, Targets
from fastbasis.storage.documents import basis_from_document

Rule = Callable[[Any], Any] | dict[str, "Rule"]


def _check(value: Any, rule: Rule, name: str) -> None:
    if isinstance(rule, dict):
        for key, own in rule.items():
            _check(value[key], own, key)
    elif not rule(value):
        raise ValueError(f"The field {name!r} is not valid.")


def _count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _absent(value: Any) -> bool:
    return value is None


def _flag(value: Any) -> bool:
    return type(value) is bool


def _number(value: Any) -> bool:
    return type(value) in (int, float) and not math.isnan(value)


def _positive(value: Any) -> bool:
    return _number(value) and 0 < value < math.inf


def _texts(value: Any) -> bool:
    return type(value) is list and all(type(item) is str for item in value)


def _strengths(value: Any, n_targets: int) -> bool:
    strengths = value.values() if type(value) is dict else [value]
    return all(
        _array((n_targets,), _lengths)(own) or (_number(own) and own >= 0) for own in strengths
    )


def _array(
    shape: tuple[int, ...], holds: Callable[..., Any], dtype: type = np.float64
) -> Callable[[Any], Any]:
    return lambda value: (
        type(value) is np.ndarray
        and (value.shape, value.dtype) == (shape, dtype)
        and np.all(holds(value))
    )


def _anything(values: np.ndarray) -> bool:
    return True


def _lengths(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values) & (values >= 0)


_TALLY: Rule = {
    "targets": {
        "n_columns": lambda value: _count(value) and value > 0,
        "names": lambda value: value is None or _texts(value),
        "is_single": _flag,
    },
    "n_rows": _count,
    "n_dropped": _count,
    "log_weights": lambda value: _number(value) and math.isfinite(value),
    "routes": _texts,
    "has_whole_targets": _flag,
    "has_unit_default": _flag,
    "memory": lambda value: (
        value is None or (_positive(value["total"]) and _positive(value["squares"]))
    ),
}


def _location(n_inputs: int, n_targets: int) -> Rule:
    finite = _array((n_inputs + n_targets,), np.isfinite)
    return {
        "spread": {
            "weight": _positive,
            "mean": finite,
            "deviation": _array((n_inputs + n_targets,), _lengths),
            "low": finite,
            "high": finite,
        },
        "frame": {
            "shift": _array((n_inputs,), np.isfinite),
            "scale": _array((n_inputs,), lambda values: _lengths(values) & (values > 0)),
            "chebyshev": _array((n_inputs,), _anything, np.bool_),
            "target_shift": _array((n_targets,), np.isfinite),
        },
    }


def _factor(size: int, n_targets: int) -> Rule:
    return {
        "upper": _array((size, size), lambda upper: np.isfinite(upper).all() and is_upper(upper)),
        "order": _array((size,), lambda order: np.sort(order) == np.arange(size), np.int64),
        "rhs": _array((size, n_targets), np.isfinite),
        "leftover": _array((n_targets,), _lengths),
    }


def _estimates(n_working: int, n_user: int, n_targets: int, posterior: dict[str, Any]) -> Rule:
    squares = _array((n_targets,), lambda values: values >= 0)
    return {
        "working": _array((n_working, n_targets), np.isfinite),
        "user": _array((n_user, n_targets), np.isfinite),
        "rss": squares,
        "total_squares": squares,
        "rank": _count,
        "condition": _number,
        "log_evidence": _array((n_targets,), _anything),
        "alpha": lambda value: _strengths(value, n_targets),
        "has_intercept": _flag,
        "spans_constant": _flag,
        "is_smooth": _flag,
        "is_lasso": _flag,
        "function_means": _array((n_working,), np.isfinite),
        "open_labels": lambda value: type(value) is list and all(map(_count, value)),
        "uncertainty": _posterior(n_working, n_user, n_targets, posterior),
    }


def _posterior(n_working: int, n_user: int, n_targets: int, posterior: dict[str, Any]) -> Rule:
    if "parts" in posterior:  # It is sparse, and its arrays are checked as they are read.
        return {
            "shape": lambda shape: shape[:2] == [n_working, n_user] and _count(shape[2]),
            "parts": lambda parts: type(parts) is list and len(parts) in (1, n_targets),
        }
    width, n_open = posterior["user_root"].shape[1], posterior["user_null"].shape[1]
    is_shared = posterior["variances"] is None
    return {
        "working_root": _array((n_working, width), np.isfinite),
        # In the user's units, the uncertainty of high powers can overflow in a sound model.
        "user_root": _array((n_user, width), _anything),
        "dof_shares": _array((n_user, 1 if is_shared else n_targets), _anything),
        "variances": _absent if is_shared else _array((width, n_targets), _lengths),
        "working_null": _array((n_working, n_open), np.isfinite),
        "user_null": _array((n_user, n_open), _anything),
    }


def _check_strengths(alpha: dict[str, Any], basis: Basis) -> None:
    """Error bars and p-values look up a term's strengths by its label."""
    labels = term_labels(basis.terms, basis.resolved_schema)
    for label, term in zip(labels, basis.terms, strict=True):
        is_named = label in alpha or any(key.startswith(f"{label} [") for key in alpha)
        if not is_named and term.places.size and is_flexible(term):
            raise ValueError(f"The term {label} has no strength.")


def _check_groups(document: dict[str, Any]) -> None:
    basis, models = basis_from_document(document["basis"]), document["models"]
    grouping: Rule = {
        "labels": lambda labels: 0 < len(models) == len(labels) == len(set(labels)),
        "kind": lambda kind: kind in get_args(Kind),
        "column": lambda column: column is None or type(column) is str,
        "n_dropped": _count,
    }
    _check(document["grouping"], grouping, "grouping")
    for model in models:
        check_fields(model | {"kind": "model", "tally": model["tally"] | {"basis": basis}})


def check_fields(document: dict[str, Any]) -> None:
    """Raise an error unless each field is there, with a value that a fit could have left."""
    if document["kind"] == "groups":
        return _check_groups(document)
    is_model = document["kind"] == "model"
    if not is_model and "tally" not in document:
        return
    tally = document["tally"]
    _check(tally, _TALLY, "tally")
    targets, basis = Targets(**tally["targets"]), basis_from_document(tally["basis"])
    n_targets, names, is_single = targets
    if (is_single and n_targets > 1) or (names is not None and len(names) != n_targets):
        raise ValueError("The targets do not match their count.")
    if basis.schema is None:
        raise ValueError("The basis lacks its columns.")
    if not (is_model or tally["n_rows"]):
        _check(tally, dict.fromkeys(("spread", "frame", "factor"), _absent), "tally")
        return
    form = Training.empty(basis, targets).form
    _check(tally, _location(len(form.degrees), n_targets), "tally")
    if not tally["n_rows"] or np.any(tally["spread"]["low"] > tally["spread"]["high"]):
        raise ValueError("The rows do not match their spread.")
    if is_model:
        estimates = document["estimates"]
        rule = _estimates(form.size, basis.n_functions + 1, n_targets, estimates["uncertainty"])
        _check(estimates, rule, "model")
        if estimates["is_smooth"] and type(estimates["alpha"]) is dict:
            _check_strengths(estimates["alpha"], basis)
        _check(tally["factor"], _absent, "factor")
        return
    if "half" in tally["factor"]:  # The matrix itself is checked as it is read.
        moments, totals = (_array(s, np.isfinite) for s in [(form.size, n_targets), (n_targets,)])
        _check(tally["factor"], {"moments": moments, "totals": totals}, "factor")
        if not (len(tally["factor"]["half"]["data"]) and any(b.is_local for b in form.blocks)):
            raise ValueError("The sparse sums do not suit their basis.")
        return
    _check(tally["factor"], _factor(form.size, n_targets), "factor")
    if not tally["factor"]["upper"][:, tally["factor"]["order"].argmin()].any():
        raise ValueError("The factor lacks its constant.")
