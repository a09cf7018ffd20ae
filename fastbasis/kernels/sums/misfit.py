"""Sums of the residuals in small cells, which show where a fit misses the data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastbasis.kernels.program import Program, Step, in_whole_vectors, step_kernel
from fastbasis.kernels.runner import Blocks, Runner, aligned_zeros
from fastbasis.kernels.steps.stencils import Stencil
from fastbasis.kernels.threads import workers_for
from fastbasis.kernels.vector import load_quad, store, transpose


@step_kernel
def _add_misfit(step: Step) -> None:
    """Each worker has a row of the table for each target, with four entries for each column."""
    tile, table, n_values = step.tile, step.table, len(step.inputs) // 2
    starts, weight = tile[step.inputs[0]], step.params[1]
    for target in range(len(step.outputs)):
        residual, own = step.outputs[target], np.intp(tile[step.params[2], 0]) + target
        for index in range(1, n_values + 1):
            offset = step.params[0] + step.inputs[n_values + index]
            for row in range(0, in_whole_vectors(step.n_rows), 4):
                value = load_quad(tile, step.inputs[index], row)
                weighted = load_quad(tile, weight, row) * value
                score = weighted * load_quad(tile, residual, row)
                terms = transpose((weighted * value, score, score * score, score))
                for lane in range(4):
                    if row + lane < step.n_rows:
                        place = 4 * (offset + np.intp(starts[row + lane]))
                        store(table, own, place, load_quad(table, own, place) + terms[lane])


def misfit_sums(
    program: Program,
    blocks: Blocks,
    stencils: Sequence[Stencil],
    residuals: np.ndarray,
    weight: int,
) -> np.ndarray:
    """Σwφ², Σwφr and Σ(wφr)², for each residual r and each of the stencils' columns φ in turn.

    The program leaves the residuals and the weight in these slots. The weight's may be `ONE`.
    """
    places = np.cumsum([0, *(len(stencil.columns) for stencil in stencils)])
    n_rows, n_targets = len(blocks[0]), len(residuals)
    cycles = program.cycles + 4.0 * n_targets * sum(len(stencil.values) for stencil in stencils)
    worth_a_table = int(n_rows * cycles / (40 * n_targets * places[-1]))
    n_workers = max(1, min(workers_for(n_rows * cycles), worth_a_table))
    table, first_row = aligned_zeros(n_workers * n_targets, 4 * places[-1]), program.allocate(1)[0]
    for stencil, place in zip(stencils, places, strict=False):
        params, own = [place, weight, first_row], 4.0 * n_targets * len(stencil.values)
        program.add(_add_misfit, stencil.packed(), residuals, table, params=params, cycles=own)
    runner = Runner(program, blocks, n_workers)
    runner.tiles[:, first_row, 0] = np.arange(n_workers) * n_targets
    runner.run_all()
    return table.reshape(n_workers, n_targets, -1, 4).sum(axis=0).transpose(2, 0, 1)[:3]
