"""Differences between a model's means at different rows, with their standard errors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastbasis.kernels.runner import Output, evaluate
from fastbasis.prediction import Outputs
from fastbasis.sources import open_source
from fastbasis.sources.chunk import rows_per_chunk
from fastbasis.tally import Tally


def differences(
    tally: Tally, outputs: Outputs, n_targets: int, X: Any, reference: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The means at X less their average over `reference`, and its deviation at unit noise.

    `outputs` gives the means, then the functions times a root of the coefficients' covariance.
    """
    total, n_rows = 0.0, 0
    for block in _blocks(tally, outputs, reference):
        total += block.sum(axis=0)
        n_rows += len(block)
    if not n_rows or np.isnan(total).any():
        raise ValueError("reference must hold one or more rows, with no missing input.")
    means, deviations = [np.empty((0, n_targets))], [np.empty(0)]
    for block in _blocks(tally, outputs, X):
        block -= total / n_rows
        means.append(block[:, :n_targets].copy())
        deviations.append(np.linalg.norm(block[:, n_targets:], axis=1))
    return np.concatenate(means), np.concatenate(deviations)


def _blocks(tally: Tally, outputs: Outputs, X: Any) -> Iterator[np.ndarray]:
    """The outputs for a few rows at a time, as there are about M of them."""
    program, slots = outputs
    reader = tally.form.reader
    step = rows_per_chunk(len(slots))
    for chunk in reader.chunks(open_source(X, targets=False)):
        for piece in chunk.pieces(step):
            block = np.empty((piece.n_rows, len(slots)))
            yield evaluate(program, reader.blocks(piece), Output(slots[0], block))
