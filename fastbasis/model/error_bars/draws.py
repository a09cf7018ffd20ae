"""`Model.sample`: curves from the posterior."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastbasis import linalg
from fastbasis.kernels.runner import Output, evaluate
from fastbasis.model.error_bars.beyond import Beyond
from fastbasis.model.error_bars.unreached import Unreached
from fastbasis.sources import Chunk, Source

if TYPE_CHECKING:
    from fastbasis.model.model import Model

_DRAWS_AT_ONCE, _VALUES_AT_ONCE = 512, 1e7
_MOST_JOINT_ROWS = 2000


def draw_predictors(
    model: Model, source: Source, n_draws: int, rng: np.random.Generator
) -> np.ndarray:
    """(N, n_draws, K) values of the linear predictor, without offsets. NaN where undetermined.

    Each curve has its own draw of the noise's size, so that a row follows the t of `interval`.
    """
    training, posterior = model._training, model._estimates.posterior
    reader, n_targets = training.form.reader, training.targets.n_columns
    parts = [np.empty((0, reader.n_columns))]

    def keep(chunk: Chunk) -> Chunk:
        parts.append(np.hstack(reader.blocks(chunk), dtype=np.float64))
        return chunk

    means, variances = model._error_bars.at(source.mapped(keep))
    table, draws = np.vstack(parts), np.empty((n_targets, len(means), n_draws))
    step = int(np.clip(_VALUES_AT_ONCE / training.form.size, 1, _DRAWS_AT_ONCE))
    spare_rows = np.broadcast_to(model._spare_rows, n_targets)
    for target, own in enumerate(draws):
        for start in range(0, n_draws, step):
            some = own[:, start : start + step]
            program, slots = model._predictor.values(posterior.draws(rng, some.shape[1], target))
            evaluate(program, [table], Output(slots[0], some))
        for term in model._error_bars.priors:
            _add_unreached(own, term, term.scales[target % len(term.scales)], table, rng)
        spare = spare_rows[target]
        own *= model._sigmas[target] * np.sqrt(spare / rng.chisquare(spare, n_draws))
        own += means[:, target, None]
        own[np.isinf(variances[:, target % variances.shape[1]])] = np.nan
    return np.moveaxis(draws, 0, -1)


def _add_unreached(
    draws: np.ndarray,
    term: Unreached | Beyond,
    scale: float,
    table: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Add the part of a term's prior that no coefficient holds. Each row gets the right variance.

    For radial functions that is a Gaussian process. It is drawn jointly at some of the rows, and
    at the others given those. At new levels and beyond a surface, rows are drawn independently.
    """
    variances = scale * term.variances([table])
    if not len(rows := np.flatnonzero(variances > 0)):
        return
    if isinstance(term, Beyond):
        normal = rng.standard_normal((len(rows), draws.shape[1]))
        draws[rows] += np.sqrt(variances[rows, None]) * normal
        return
    joint = table[rng.permutation(rows)[:_MOST_JOINT_ROWS]]
    values, vectors = np.linalg.eigh(scale * term.covariances(joint, joint))
    kept = values > 1e-10 * abs(values).max()
    whitening = vectors[:, kept] / np.sqrt(values[kept])
    normal = rng.standard_normal((whitening.shape[1], draws.shape[1]))
    for some in np.array_split(rows, 1 + len(rows) // _MOST_JOINT_ROWS):
        root = linalg.product(scale * term.covariances(table[some], joint), whitening)
        rest = np.sqrt(np.maximum(variances[some] - np.square(root).sum(axis=1), 0))
        draws[some] += linalg.product(root, normal)
        draws[some] += rest[:, None] * rng.standard_normal((len(some), draws.shape[1]))
