"""R², in training and on new rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastbasis.design.training import Training
from fastbasis.kernels.runner import Output
from fastbasis.model.predicting.programs import Predictor
from fastbasis.noise.record import Noise
from fastbasis.sources import Chunk, Missing, Source, screen

_ROWS = 1 << 17


def r_squared(residual: np.ndarray, total: np.ndarray) -> np.ndarray:
    """R² from sums of squares. As in scikit-learn, a constant target scores 1 if met, else 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(total > 0, 1 - residual / total, residual == 0)


def _usable_pieces(training: Training, source: Source, missing: Missing) -> Iterator[Chunk]:
    for chunk in training.chunks_of(source):
        for piece, _ in screen(chunk, missing):
            yield from piece.pieces(_ROWS)


def score(
    training: Training, predictor: Predictor, noise: Noise, source: Source, missing: Missing
) -> np.ndarray:
    """The share of a source's deviance that a model explains, for each target."""
    (program, slots), judge = predictor.means, noise.family.scored_as
    weight, mean, total, residual = 0.0, *np.zeros((3, len(slots)))
    for piece in _usable_pieces(training, source, missing):
        noise.family.check_targets(piece)
        noise.require_offsets(piece.offsets)
        targets = np.hstack(piece.targets, dtype=np.float64)
        fitted = np.empty(targets.shape)
        predictor.run_means(program, training.form.reader.blocks(piece), Output(slots[0], fitted))
        if piece.offsets is not None:
            fitted += piece.offsets[:, None]
        weights = np.ones(piece.n_rows) if piece.weights is None else piece.weights
        own_weight = weights.sum()
        own_mean = targets[0] + np.einsum("n,nk->k", weights, targets - targets[0]) / own_weight
        residual += judge.deviance(targets, fitted, weights[:, None]).sum(axis=0)
        total += judge.deviance_about(targets, own_mean, weights[:, None]).sum(axis=0)
        # As with squares, the deviance about a pooled mean is that within plus that between parts.
        pooled = mean + (own_mean - mean) * (own_weight / (weight + own_weight))
        if weight:
            total += judge.deviance_about(mean, pooled, weight)
            total += judge.deviance_about(own_mean, pooled, own_weight)
        weight, mean = weight + own_weight, pooled
    if not weight:
        raise ValueError(
            "There are no rows to score: none were given, or all were dropped or weigh 0."
        )
    return r_squared(residual, total)
