"""The arguments of a basis as a value: read-only, hashable, and short enough to print."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Hashable
from typing import Any

import numpy as np

_MOST_SHOWN = 8


class PlainTuple(tuple[Any, ...]):
    """Text or numbers that were checked. There may be millions, so nothing walks through them."""

    @functools.cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return PlainTuple, (tuple(self),)  # The hash of text differs between processes.


def as_call(kind: type, arguments: dict[str, Any]) -> str:
    """The call of the constructor, without the arguments that have their default."""
    shown: list[str] = []
    for name, parameter in inspect.signature(kind).parameters.items():
        value, is_first = arguments[name], name == next(iter(arguments))
        if value is not None and (is_first or parameter.default is parameter.empty):
            shown.append(_brief(value))
        elif isinstance(value, np.ndarray) or value != parameter.default:
            shown.append(f"{name}={_brief(value)}")
    return f"{kind.__name__}({', '.join(shown)})"


def freeze(value: Any) -> None:
    if isinstance(value, np.ndarray):
        value.setflags(write=False)
    elif isinstance(value, tuple) and not isinstance(value, PlainTuple):
        for item in value:
            freeze(item)


def hashable(value: Any) -> Hashable:
    if isinstance(value, tuple) and not isinstance(value, PlainTuple):
        return tuple(map(hashable, value))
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
