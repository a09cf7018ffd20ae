"""Settings that hold within a `with` block, for one thread or task."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any


class Setting:
    """A class and not a generator, which would take a tenth of a small call's time."""

    def __init__(self, variable: ContextVar[Any], value: Any) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *error: object) -> None:
        self._variable.reset(self._token)
