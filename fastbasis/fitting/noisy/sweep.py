"""One pass of Newton's method: each row becomes a working target with a working weight."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastbasis.dataset import Dataset, Partition
from fastbasis.design.rows import BATCH_BYTES, Rows
from fastbasis.design.training import Training
from fastbasis.gram.state import State
from fastbasis.kernels.threads import in_parallel, workers_for
from fastbasis.noise import Likelihood
from fastbasis.noise.shape_steps import slopes_nearby
from fastbasis.progress import Metered
from fastbasis.sources import Chunk, screen

_CHUNK_ROWS = BATCH_BYTES // 16  # Each row gets a working target and a weight.
_BLOCK_ROWS = 1 << 15  # NumPy's intermediate results then stay in cache.
_CYCLES_PER_ROW = 100
_LEASH = 40  # Safe steps. A first guess may be wild at rows that it had to extrapolate to.
_LONGEST_RESIDUAL = 1e8  # Beyond this many safe steps, a working residual would swamp the rest.


@dataclass
class Totals:
    """Sums over the rows, and two maxima. A pass leaves at 0 those that it does not need."""

    n_rows: int = 0
    n_dropped: int = 0
    n_read: int = 0  # With the dropped rows, and those of weight 0.
    weight: float = 0.0
    log_weights: float = 0.0
    targets: float = 0.0  # Σ w·y
    squares: float = 0.0  # Σ w·y²
    moments: Any = 0.0
    shape_slopes: Any = 0.0
    functions: Any = 0.0  # Φᵀw, for the working functions of the position.
    excess: float = 0.0  # How far the last step left the deviance above its quadratic model.
    deviance: float = 0.0
    saturated: float = 0.0
    unexplained: float = 0.0  # The deviance by which the fit is scored,
    null_deviance: float = 0.0  # and that of the constant mean.
    longest_move: float = 0.0  # Of a predictor, in the last step.
    largest_change: float = 0.0  # The same, as a share of 1 + |predictor|.

    def __add__(self, other: Totals) -> Totals:
        own, theirs = list(vars(self).values()), list(vars(other).values())
        return Totals(*map(operator.add, own[:-2], theirs), *map(max, own[-2:], theirs[-2:]))


class Position(NamedTuple):
    """Working coefficients for the basis and scaling of `training`, and the step that led there."""

    training: Training
    coef: np.ndarray
    step: np.ndarray | None = None
    family: Likelihood | None = None  # With the shapes for which the step was made.


class Assessment(NamedTuple):
    """What the last pass must know to give the likelihood and the deviance explained."""

    scale: float
    mean: float


class Sweep(NamedTuple):
    """The plan of a pass. With no `position`, each row starts from its own target."""

    family: Likelihood
    empty: State
    position: Position | None = None
    counts: Totals | None = None  # From the first pass over the same rows.
    leverage: float = 0.0  # dof / N
    sums_functions: bool = False
    is_expected: bool = False  # Whether to weigh by the information, and not by the curvature.
    is_leashed: bool = False  # Whether to keep each predictor near its own target.
    is_clean: bool = False  # Whether every row is known to be usable.
    assessment: Assessment | None = None  # With one, the pass makes no state.

    def over(self, data: Dataset) -> tuple[State, Totals]:
        return data.reduce(data.request_of(self.empty.training), self._read, _merged)

    def _read(self, partition: Partition) -> tuple[State, Totals]:
        state, totals, missing = self.empty, Totals(), partition.missing
        is_clean = self.is_clean or (self.counts and self.counts.n_rows == self.counts.n_read)
        for chunk in self.empty.training.chunks_of(partition.source):
            for part in chunk.pieces(_CHUNK_ROWS):
                totals.n_read += part.n_rows
                with Metered(partition.advance, part.n_rows) as advance:
                    for piece, n_dropped in [(part, 0)] if is_clean else screen(part, missing):
                        totals.n_dropped += n_dropped
                        if not piece.n_rows:
                            continue
                        rows, own = self.working_rows(piece)
                        rows.advance, totals = advance, totals + own
                        if self.assessment is None:
                            is_last = piece.n_rows == partition.source.n_rows
                            state = state.with_finite_rows(rows, is_last=is_last)
        return state.flushed(), totals

    def working_rows(self, chunk: Chunk) -> tuple[Rows, Totals]:
        """Usable rows, with the targets and weights whose least-squares fit is the next step."""
        training, position = self.empty.training, self.position
        if self.counts is None:
            self.family.check_targets(chunk)
        rows = training.rows_of(chunk)
        inputs, y, weights = rows.split(training.form.reader.n_columns)
        out = np.empty((len(rows), 2), order="F")
        if position is not None:
            columns = [position.coef] if position.step is None else [position.coef, position.step]
            coef = np.column_stack(columns)
            position.training.design().matvec(rows, coef, out[:, : coef.shape[1]])
        starts = range(0, len(rows), _BLOCK_ROWS)
        totals = [Totals()] * len(starts)
        n_workers = min(len(starts), workers_for(len(rows) * _CYCLES_PER_ROW))

        def work(worker: int) -> None:
            for index in range(worker, len(starts), n_workers):
                block = slice(starts[index], starts[index] + _BLOCK_ROWS)
                offsets = 0.0 if chunk.offsets is None else chunk.offsets[block]
                targets = np.ascontiguousarray(y[block, 0], np.float64)
                with np.errstate(all="ignore"):  # The state refuses what is not finite.
                    totals[index] = self._transform(targets, weights[block], offsets, out[block].T)

        in_parallel(work, n_workers)
        if self.sums_functions and position is not None:
            design = position.training.design(weighted=False)
            unshifted = replace(design, scaling=design.scaling._replace(target_shift=np.zeros(1)))
            weights_as_target = Rows([*inputs, weights[:, None]], False)
            totals[0].functions = unshifted.rmatvec(weights_as_target)[:-1, 0]
        return Rows([*inputs, out], True), functools.reduce(operator.add, totals)

    def _transform(self, y: np.ndarray, weights: np.ndarray, offsets: Any, out: Any) -> Totals:
        """`out` holds the predictors less offsets, and their last moves. It gets the results."""
        family, position, totals = self.family, self.position, Totals(len(y))
        if self.counts is None:
            weighted = weights * y
            totals.weight = weights.sum()
            are_equal = not weights.strides[0]
            totals.log_weights = len(y) * np.log(weights[0]) if are_equal else np.log(weights).sum()
            totals.targets, totals.squares = weighted.sum(), (weighted * y).sum()
        if position is None:
            out[0] = family.start(y) - offsets
        elif self.is_leashed:
            _leash(family, y, offsets, out[0])
        predictor = out[0] + offsets if np.ndim(offsets) else out[0]
        if position is not None:
            totals.moments = family.moments(y, predictor, weights)
            if position.step is not None:
                _review_step(position.family or family, y, predictor, weights, out[1], totals)
        if self.assessment:
            _assess(family, y, predictor, weights, self.assessment, totals)
            return totals
        if position is not None and family.shapes:
            totals.shape_slopes = slopes_nearby(family, y, predictor, weights, self.leverage)
        score, curvature = family.derivatives(y, predictor, weights)
        if self.is_expected:
            curvature = family.information(y, predictor, weights)
        out[1] = curvature
        residuals = np.divide(score, curvature, curvature)
        longest = _LONGEST_RESIDUAL * family.safe_step
        if not -longest < residuals.min() <= residuals.max() < longest:
            np.maximum(out[1], abs(score) / longest + 1e-150 * weights, out=out[1])
            residuals = score / out[1]
        out[0] += residuals
        return totals


def _leash(family: Likelihood, y: np.ndarray, offsets: Any, predictor: np.ndarray) -> None:
    """Bring each predictor, less its offset, within reach of its own target."""
    reach, (low, high) = _LEASH * family.safe_step, family.start(np.array([y.min(), y.max()]))
    if np.ndim(offsets) or predictor.max() > low + reach or predictor.min() < high - reach:
        own = family.start(y) - offsets
        np.clip(predictor, own - reach, own + reach, predictor)


def _review_step(
    family: Likelihood,
    y: np.ndarray,
    predictor: np.ndarray,
    weights: np.ndarray,
    moves: np.ndarray,
    totals: Totals,
) -> None:
    """Measure the last step, and how far the rows that moved much left its quadratic model."""
    lengths = abs(moves)
    totals.longest_move = lengths.max()
    totals.largest_change = (lengths / (1 + abs(predictor))).max()
    if totals.longest_move > family.safe_step:
        far = np.flatnonzero(lengths > family.safe_step)
        y, after, weights, moves = y[far], predictor[far], weights[far], moves[far]
        score, curvature = family.derivatives(y, after - moves, weights)
        rise = family.deviance(y, after, weights) - family.deviance(y, after - moves, weights)
        totals.excess = (rise - moves * (curvature * moves - 2 * score)).sum()


def _assess(
    family: Likelihood,
    y: np.ndarray,
    predictor: np.ndarray,
    weights: np.ndarray,
    known: Assessment,
    totals: Totals,
) -> None:
    judge = family.scored_as
    totals.deviance = totals.unexplained = family.deviance(y, predictor, weights).sum()
    if judge is not family:
        totals.unexplained = judge.deviance(y, predictor, weights).sum()
    totals.null_deviance = judge.deviance_about(y, known.mean, weights).sum()
    totals.saturated = family.saturated(y, weights, known.scale)


def _merged(first: tuple[State, Totals], second: tuple[State, Totals]) -> tuple[State, Totals]:
    return first[0].merged(second[0]), first[1] + second[1]
