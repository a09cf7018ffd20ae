"""Light passes over the rows: where each column lies, and the sum of the logs of the weights."""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.elementary import log
from fastbasis.kernels.jit import kernel
from fastbasis.kernels.program import Program, Step, in_whole_vectors, step_kernel
from fastbasis.kernels.runner import Blocks, Runner, total
from fastbasis.kernels.target import WIDTH
from fastbasis.kernels.threads import workers_for
from fastbasis.kernels.vector import fma, load, store, where_less

_FEW_VALUES = 50_000  # Up to here NumPy is as quick, and compiles nothing.


@step_kernel
def _add_logs(step: Step) -> None:
    tile, slot = step.tile, step.inputs[0]
    for row in range(step.n_rows, in_whole_vectors(step.n_rows)):
        tile[slot, row] = 0.0
    logs, counts = load(step.sums, 0, 0), load(step.sums, 1, 0)
    for row in range(0, step.n_rows, WIDTH):
        weight = load(tile, slot, row)
        if_positive = where_less(1e-300, weight, log(weight), np.nan)
        term = where_less(0.0, weight, if_positive, where_less(weight, 0.0, np.nan, 0.0))
        logs += where_less(weight, 1e300, term, np.nan)
        counts += where_less(0.0, weight, 1.0, 0.0)
    store(step.sums, 0, 0, logs)
    store(step.sums, 1, 0, counts)


def count_weights(weights: np.ndarray) -> tuple[int, float]:
    """How many weights are positive, and Σ log w over those.

    The sum is finite only if no weight is negative, infinite or NaN.
    """
    if len(weights) > _FEW_VALUES:
        program = Program(1)
        program.add(_add_logs, program.columns, (), cycles=5)
        logs, count = total(program, [weights[:, None]], (2, WIDTH)).sum(axis=1)
        if np.isfinite(logs):
            return int(count), float(logs)
    with np.errstate(all="ignore"):
        parts = (weights[at : at + _FEW_VALUES] for at in range(0, len(weights), _FEW_VALUES))
        logs = sum(np.log(part[part != 0]).sum() for part in parts)
    return int(np.count_nonzero(weights)), float(logs)


@step_kernel
def _widen_ranges(step: Step) -> None:
    tile = step.tile
    for index in range(len(step.inputs)):
        kept = step.outputs[index]  # Lanes of lows, of highs, and of zeros that a NaN would spoil.
        low, high = load(tile, kept, 0), load(tile, kept, WIDTH)
        for row in range(0, step.n_rows, WIDTH):
            value = load(tile, step.inputs[index], row)
            low, high = where_less(value, low, value, low), where_less(high, value, value, high)
            store(tile, kept, 2 * WIDTH, fma(value, 0.0, load(tile, kept, 2 * WIDTH)))
        store(tile, kept, 0, low)
        store(tile, kept, WIDTH, high)


def ranges(blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each column. Both are finite only if all of it is."""
    n_rows, n_columns = len(blocks[0]), sum(block.shape[1] for block in blocks)
    if n_rows * n_columns <= _FEW_VALUES:
        matrix = np.concatenate([block.T for block in blocks], dtype=np.float64)
        return matrix.min(axis=1), matrix.max(axis=1)
    program = Program(n_columns)
    kept = program.allocate(n_columns)
    program.add(_widen_ranges, program.columns, kept, cycles=n_columns)
    runner = Runner(program, blocks, workers_for(n_rows * program.cycles))
    runner.tiles[:, kept, :WIDTH], runner.tiles[:, kept, WIDTH : 2 * WIDTH] = np.inf, -np.inf
    runner.run_all()
    low, high, spoilt = np.split(runner.tiles[:, kept, : 3 * WIDTH], 3, axis=2)
    return (low + spoilt).min(axis=(0, 2)), high.max(axis=(0, 2))


@kernel
def _summarise(sample: np.ndarray, weighted: bool, summary: np.ndarray) -> float:
    """The mean and the deviation are summed as shares of the range, so that none overflows."""
    mean, deviation, low, high, span = summary[0], summary[1], summary[2], summary[3], summary[4]
    n_columns, weight = len(mean), 0.0
    for row in sample:
        weight += row[-1] if weighted else 1.0
        for column in range(n_columns):
            low[column] = min(low[column], row[column])
            high[column] = max(high[column], row[column])
    for column in range(n_columns):
        span[column] = high[column] - low[column] if high[column] > low[column] else 1.0
    for row in sample:
        share = (row[-1] if weighted else 1.0) / weight
        for column in range(n_columns):
            mean[column] += share * ((row[column] - low[column]) / span[column])
    for row in sample:
        share = (row[-1] if weighted else 1.0) / weight
        for column in range(n_columns):
            gap = (row[column] - low[column]) / span[column] - mean[column]
            deviation[column] += share * gap * gap
    for column in range(n_columns):
        mean[column] = low[column] + span[column] * mean[column]
        deviation[column] = span[column] * np.sqrt(deviation[column])
    return weight


def summarise(sample: np.ndarray, weighted: bool) -> tuple[float, np.ndarray]:
    """The weight of some finite rows; and the mean, deviation, low and high of each column.

    The matrix is C-ordered. Any weights are its last column, which gets no summary.
    """
    summary = np.zeros((5, sample.shape[1] - weighted))
    summary[2], summary[3] = np.inf, -np.inf
    return _summarise(sample, weighted, summary), summary[:4]
