"""Checks on plain arguments, and on the presence of optional libraries."""

from __future__ import annotations

import importlib
from collections.abc import Collection
from numbers import Integral
from typing import Any, Literal

import numpy as np

Extra = Literal["files", "dask", "sklearn", "plot", "grid", "all"]


def is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool | np.timedelta64)


def count(name: str, value: Any, least: int = 1) -> int:
    if not is_count(value):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)


def choice(name: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def require(module: str, extra: Extra) -> Any:
    """The module, or an ImportError that says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which could not be imported ({error}). "
            f'Run pip install ".[{extra}]" in the fastbasis checkout.'
        ) from error
