"""The training record and the sums as plain data, for saved files and pickles.

The keys date from format 1: "tally" is the record, "spread" its columns, and "frame" its scaling.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastbasis.design.scaling import ColumnSummary, Scaling
from fastbasis.design.training import Memory, Training
from fastbasis.gram.sparse_sums import SparseSums
from fastbasis.gram.state import State
from fastbasis.gram.triangle import Triangle
from fastbasis.sources import Targets
from fastbasis.sparse.documents import sparse_from_document, sparse_to_document
from fastbasis.storage.documents import basis_from_document, basis_to_document

_COUNTS = "n_rows", "n_dropped", "log_weights"


def training_to_document(training: Training, *, for_file: bool) -> dict[str, Any]:
    """A pickle keeps the basis itself, which may be `Custom`."""
    return {
        "basis": basis_to_document(training.basis) if for_file else training.basis,
        "targets": training.targets._asdict(),
        **{name: getattr(training, name) for name in _COUNTS},
        "routes": list(training.routes),
        "has_whole_targets": training.has_whole_targets,
        "has_unit_default": training.has_unit_default,
        "memory": training.memory and training.memory._asdict(),
        "spread": training.columns._asdict() if training.n_rows else None,
        "frame": training.scaling._asdict() if training.n_rows else None,
        "factor": None,
    }


def training_from_document(document: dict[str, Any]) -> Training:
    basis, targets = basis_from_document(document["basis"]), Targets(**document["targets"])
    empty = Training.empty(basis, targets._replace(names=targets.names and tuple(targets.names)))
    counts = (document[name] for name in _COUNTS)
    training = empty.counting(*counts, *document["routes"])
    if not training.n_rows:
        return training
    return training._replace(
        columns=ColumnSummary(**document["spread"]),
        scaling=Scaling(**document["frame"]),
        memory=document["memory"] and Memory(**document["memory"]),
        has_whole_targets=document["has_whole_targets"],
        has_unit_default=document["has_unit_default"],
    )


def state_to_document(state: State, *, for_file: bool) -> dict[str, Any]:
    """The state must be flushed."""
    factor = state.sums._asdict() if state.training.n_rows else None
    if factor and state.is_sparse:
        factor["half"] = sparse_to_document(factor["half"])
        del factor["reference"]  # Only the sums inside a fit have one.
    return training_to_document(state.training, for_file=for_file) | {"factor": factor}


def state_from_document(document: dict[str, Any]) -> State:
    training, factor = training_from_document(document), document["factor"]
    if factor is None:
        return State.without_rows(training)
    if "half" in factor:
        half = sparse_from_document(factor["half"], (training.form.size, training.form.size))
        return State(training, SparseSums(half, factor["moments"], factor["totals"]))
    return State(training, Triangle(**{name: np.asfortranarray(factor[name]) for name in factor}))
