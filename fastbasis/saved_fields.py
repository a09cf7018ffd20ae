"""What each field of a saved file may hold. Its arrays go to kernels that trust them.

Sizes depend on the basis, so they are checked where each object is rebuilt.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Rule = Callable[[Any], Any] | dict[str, "Rule"]


def _check(value: Any, rule: Rule, name: str) -> None:
    if isinstance(rule, dict):
        for key, own in rule.items():
            _check(value[key], own, key)
    elif not rule(value):
        raise ValueError(f"The field {name!r} is not valid.")


def _count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _flag(value: Any) -> bool:
    return type(value) is bool


def _number(value: Any) -> bool:
    return type(value) in (int, float) and not math.isnan(value)


def _texts(value: Any) -> bool:
    return type(value) is list and all(type(item) is str for item in value)


def _strengths(value: Any) -> bool:
    strengths = value.values() if type(value) is dict else [value]
    return all(_number(strength) and strength >= 0 for strength in strengths)


def _array(dtype: type, holds: Callable[[np.ndarray], Any] | None = None) -> Rule:
    return lambda value: (
        type(value) is np.ndarray
        and value.dtype == dtype
        and (holds is None or np.all(holds(value)))
    )


_FLOATS = _array(np.float64)
_FINITE = _array(np.float64, np.isfinite)
_NOT_NEGATIVE = _array(np.float64, lambda values: values >= 0)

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
}
_LOCATION: Rule = {
    "spread": {
        "weight": lambda value: _number(value) and value > 0,
        "mean": _FINITE,
        "deviation": _NOT_NEGATIVE,
        "low": _FINITE,
        "high": _FINITE,
    },
    "frame": {
        "shift": _FINITE,
        "scale": _array(np.float64, lambda values: values > 0),
        "chebyshev": _array(np.bool_),
        "target_shift": _FINITE,
    },
}
_FACTOR: Rule = {
    "upper": _array(np.float64, lambda values: np.tril(values, -1) == 0),
    "order": _array(np.int64),
}
_ESTIMATES: Rule = {
    "working": _FINITE,
    "user": _FINITE,
    "rss": _NOT_NEGATIVE,
    "total_squares": _NOT_NEGATIVE,
    "rank": _count,
    "condition": _number,
    "alpha": _strengths,
    "has_intercept": _flag,
    # In the user's units, the uncertainty of high powers can overflow in a sound model.
    "uncertainty": {"working_root": _FINITE, "user_root": _FLOATS, "dof_shares": _FLOATS},
}


def check_fields(document: dict[str, Any]) -> None:
    """Raises an error unless each field is there, with a value that a fit could have left."""
    is_model = document["kind"] == "model"
    if not is_model and "tally" not in document:
        return
    tally = document["tally"]
    _check(tally, _TALLY, "tally")
    n_targets, names, is_single = map(tally["targets"].get, ("n_columns", "names", "is_single"))
    if (is_single and n_targets > 1) or (names is not None and len(names) != n_targets):
        raise ValueError("The targets do not match their count.")
    if not (is_model or tally["n_rows"]):
        _check(tally, dict.fromkeys(("spread", "frame", "factor"), lambda v: v is None), "tally")
        return
    _check(tally, _LOCATION, "tally")
    if not tally["n_rows"] or np.any(tally["spread"]["low"] > tally["spread"]["high"]):
        raise ValueError("The rows do not match their spread.")
    if is_model:
        _check(document["estimates"], _ESTIMATES, "estimates")
        return
    _check(tally["factor"], _FACTOR, "factor")
    upper, order = tally["factor"]["upper"], tally["factor"]["order"]
    if (order != np.arange(len(order)))[-n_targets:].any() or not upper[:, order.argmin()].any():
        raise ValueError("The factor lacks its constant, or does not end in the targets.")
