"""Immutable objects that are defined by the arguments of their constructor."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Hashable
from typing import Any, Self

import numpy as np

_MOST_SHOWN = 8


class Value:
    """Compares, hashes and prints by its arguments."""

    arguments: dict[str, Any]
    """What to pass to the constructor for an equal object."""

    def _define(self, **arguments: Any) -> None:
        vars(self).update(arguments, arguments=arguments)

    def replace(self, **changes: Any) -> Self:
        """A new one, with some arguments changed."""
        return type(self)(**{**self.arguments, **changes})

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(
            f"A {type(self).__name__} cannot be changed. Use .replace({name}=...) for a new one."
        )

    def __getstate__(self) -> dict[str, Any]:
        """Everything but what is cached."""
        cached = functools.cached_property
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _freeze(tuple(self.arguments.values()))

    @functools.cached_property
    def _key(self) -> Hashable:
        return self._content()

    def _content(self) -> Hashable:
        return _hashable((type(self), *self.arguments.values()))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Value) and self._key == other._key)

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        shown: list[str] = []
        for name, parameter in inspect.signature(type(self)).parameters.items():
            value, is_first = self.arguments[name], name == next(iter(self.arguments))
            if value is not None and (is_first or parameter.default is parameter.empty):
                shown.append(_brief(value))
            elif isinstance(value, np.ndarray) or value != parameter.default:
                shown.append(f"{name}={_brief(value)}")
        return f"{type(self).__name__}({', '.join(shown)})"


def _freeze(value: Any) -> None:
    if isinstance(value, np.ndarray):
        value.setflags(write=False)
    elif isinstance(value, tuple):
        for item in value:
            _freeze(item)


def _hashable(value: Any) -> Hashable:
    if isinstance(value, tuple):
        return tuple(map(_hashable, value))
    if isinstance(value, np.ndarray):
        return value.shape, (value + 0).tobytes()  # Adding 0 makes -0.0 and 0.0 alike.
    return value if isinstance(value, Hashable) else id(value)


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        text = _brief(value.tolist()) if value.size <= _MOST_SHOWN else ""
        return text if 0 < len(text) <= 50 else f"<{'×'.join(map(str, value.shape))} values>"
    if isinstance(value, list):
        return f"[{', '.join(map(_brief, value))}]"
    if isinstance(value, tuple):
        if len(value) > _MOST_SHOWN:
            return f"<{len(value)} values>"
        return f"({', '.join(map(_brief, value))}{',' * (len(value) == 1)})"
    if type(value) is float and abs(value) < 1e6:  # Dates need all their digits.
        return repr(float(f"{value:.8g}"))
    return getattr(value, "__name__", None) or repr(value)
