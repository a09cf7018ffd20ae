"""Documents of earlier formats, rewritten in today's."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastbasis.gram.triangle import Triangle
from fastbasis.linalg import is_upper


def upgraded(document: dict[str, Any], version: int) -> dict[str, Any]:
    return _from_format_1(document) if version == 1 else document


def _from_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept the functions and the targets in one square factor."""
    tally = document.get("tally")
    if tally:
        tally |= {"memory": None, "has_whole_targets": False, "has_unit_default": True}
    if tally and (factor := tally["factor"]):
        upper, order = factor["upper"], factor["order"]
        if upper.shape != (len(order), len(order)) or not is_upper(upper):
            raise ValueError("The factor is not triangular.")
        functions = order[: -tally["targets"]["n_columns"]]
        tally["factor"] = Triangle.of_augmented(upper, functions)._asdict()
    if document["kind"] == "model":
        _complete_estimates(document["estimates"])
    return document


def _complete_estimates(estimates: dict[str, Any]) -> None:
    """In format 1 nothing was undetermined, and radial terms had ridge."""
    working, user, posterior = estimates["working"], estimates["user"], estimates["uncertainty"]
    estimates.update(
        log_evidence=np.full(working.shape[1], np.nan),
        spans_constant=estimates["has_intercept"],
        function_means=np.zeros(len(working)),
        open_labels=[],
        is_smooth=False,
        is_lasso=False,
    )
    posterior.update(
        dof_shares=posterior["dof_shares"][:, None],
        variances=None,
        working_null=working[:, :0],
        user_null=user[:, :0],
    )
