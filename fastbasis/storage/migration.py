"""Documents of earlier formats, rewritten in today's."""

from __future__ import annotations

from typing import Any

from fastbasis.gram.factor import Triangle
from fastbasis.linalg import is_upper


def upgraded(document: dict[str, Any], version: int) -> dict[str, Any]:
    return _from_format_1(document) if version == 1 else document


def _from_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept the functions and the targets in one square factor."""
    tally = document.get("tally")
    if tally:
        tally |= {"memory": None, "has_whole_targets": False}
    if tally and (factor := tally["factor"]):
        upper, order = factor["upper"], factor["order"]
        if upper.shape != (len(order), len(order)) or not is_upper(upper):
            raise ValueError("The factor is not triangular.")
        functions = order[: -tally["targets"]["n_columns"]]
        tally["factor"] = Triangle.of_augmented(upper, functions)._asdict()
    return document
