"""Light passes over the rows: the range of each column, and the sum of the logs of the weights."""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.elementary import log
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
        tile[slot, row] = 1.0
    logs = load(step.sums, 0, 0)
    for row in range(0, step.n_rows, WIDTH):
        value = load(tile, slot, row)
        logs += where_less(1e-300, value, where_less(value, 1e300, log(value), np.nan), np.nan)
    store(step.sums, 0, 0, logs)


def sum_of_logs(values: np.ndarray) -> float:
    """Σ log(value). It is finite only if all values are positive and finite."""
    if len(values) > _FEW_VALUES:
        program = Program(1)
        program.add(_add_logs, program.columns, (), cycles=5)
        result = float(total(program, [values[:, None]], (1, WIDTH)).sum())
        if np.isfinite(result):
            return result
    with np.errstate(all="ignore"):
        parts = range(0, len(values), _FEW_VALUES)
        return float(sum(np.log(values[start : start + _FEW_VALUES]).sum() for start in parts))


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
