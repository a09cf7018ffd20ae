"""Arguments that name their inputs: a table of centres, or a pandas series such as `df.min()`."""

from __future__ import annotations

from typing import Any

Names = tuple[str, ...] | None


def column_names(table: Any) -> Names:
    """Those of a pandas, Polars or Arrow table."""
    return _as_names(getattr(table, "column_names", getattr(table, "columns", ())))


def entry_names(value: Any) -> Names:
    """The names of the inputs in a value that has one entry, or one column, for each."""
    if isinstance(value, tuple | list):  # (low, high)
        return next(filter(None, map(entry_names, value)), None)
    is_series = hasattr(value, "iloc") and value.ndim == 1
    return _as_names(value.index) if is_series else column_names(value)


def in_order(value: Any, inputs: Names) -> Any:
    """The value with its entries in the order of the inputs, if both have names."""
    names = entry_names(value)
    if inputs is None or names in (None, inputs) or isinstance(value, tuple | list):
        return value
    if sorted(names or ()) != sorted(inputs):
        raise ValueError(
            f"The arguments name different inputs: {inputs} and {names}. Give them the same names."
        )
    return value.select(inputs) if hasattr(value, "select") else value[list(inputs)]


def _as_names(labels: Any) -> Names:
    names = tuple(labels)
    if not names or not all(isinstance(name, str) for name in names):
        return None
    if len(set(names)) < len(names):
        raise ValueError(f"An argument names an input twice: {names}. Rename one.")
    return tuple(map(str, names))
