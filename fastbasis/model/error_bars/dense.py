"""Error bars at new rows from the dense roots of a posterior, by compiled programs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from fastbasis import linalg
from fastbasis.bases.evaluation import map_rows
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates
from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import Blocks, Output, evaluate
from fastbasis.kernels.steps.arithmetic import multiply
from fastbasis.kernels.steps.matrix import allocate_outputs, allocate_zeros, combine, sum_squares
from fastbasis.kernels.steps.stencils import add_quadratic_form
from fastbasis.kernels.threads import thread_limit
from fastbasis.model.error_bars.base import ErrorBars, MeansAndVariances
from fastbasis.model.fitted import TermInfo
from fastbasis.model.predicting.programs import Outputs
from fastbasis.model.predicting.shares import Shares
from fastbasis.sources import Source
from fastbasis.sources.chunk import rows_per_chunk

_MOST_CANCELLATION = 1e12  # Of the terms of φᵀΣφ beside its least value: the sum keeps 4 digits.
_SPARSE_SHARE = 0.2  # If fewer of a row's functions than this are not 0, its zeros are skipped.


class DenseErrorBars(ErrorBars):
    def __init__(self, training: Training, estimates: Estimates) -> None:
        self._posterior, self._weight = estimates.roots, training.columns.weight
        is_shared = self._posterior.variances is None
        super().__init__(training, estimates, 1 if is_shared else len(estimates.rss))

    def at(self, source: Source) -> MeansAndVariances:
        return self._run(self._whole_program, source, None)

    def of_term(self, source: Source, shares: Shares, term: TermInfo) -> MeansAndVariances:
        estimates, posterior = self._estimates, self._posterior
        coef = shares.part(term, estimates.working, estimates.user)
        root = shares.part(term, posterior.working_root, posterior.user_root)
        null = shares.part(term, posterior.working_null, posterior.user_null)
        return self._run(self._program(coef, root, null, is_whole=False), source, term)

    def _run(self, outputs: Outputs, source: Source, term: TermInfo | None) -> MeansAndVariances:
        """Run what `_program` gave."""
        start = len(self._estimates.rss)
        end = start + self._n_variances

        def run(program: Program, blocks: Blocks, output: Output) -> None:
            variances = evaluate(program, blocks, output)[:, start:end]
            step = rows_per_chunk(2 * len(program.columns) + 8)  # The priors copy their rows.
            for first in range(0, len(variances), step):
                span = slice(first, first + step)
                self._add_unheld(variances[span], [block[span] for block in blocks], term)

        results = map_rows(*outputs, self._form.reader, source, run=run, order="F")
        means, variances = results[:, :start], results[:, start:end]
        if results.shape[1] > end:
            self._mark_undetermined(variances, results[:, end])
        return means, variances

    def _mark_undetermined(self, variances: np.ndarray, null_squares: np.ndarray) -> None:
        """Mark the rows that null directions move by more than rounding, which grows far out."""
        variances[null_squares > 1 + self._weight * variances.min(axis=1)] = np.inf

    def _linearised(self, source: Source) -> Iterator[tuple[Blocks, np.ndarray, np.ndarray]]:
        """The variables are the columns of the root, and then the null directions."""
        posterior, reader, coef = self._posterior, self._form.reader, self._estimates.working
        program = Program(reader.n_columns)
        matrix = np.hstack([coef, posterior.working_root, posterior.working_null])
        slots = self._times(program, matrix)
        for chunk in reader.chunks(source):
            for piece in chunk.pieces(rows_per_chunk(len(slots))):
                blocks, values = reader.blocks(piece), np.empty((piece.n_rows, len(slots)))
                evaluate(program, blocks, Output(slots[0], values))
                yield blocks, values[:, : coef.shape[1]], values[:, coef.shape[1] :]

    def _variances_about(self, baseline: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        def variances_of(slopes: np.ndarray) -> np.ndarray:
            rotated, moved = np.hsplit(slopes - baseline, [self._posterior.working_root.shape[1]])
            variances = self._posterior.squares(rotated)
            self._mark_undetermined(variances, np.einsum("ij,ij->i", moved, moved))
            return variances

        return variances_of

    @functools.cached_property
    def _whole_program(self) -> Outputs:
        root, null = self._posterior.working_root, self._posterior.working_null
        with linalg.blas_threads(self._form.size, thread_limit()):
            return self._program(self._estimates.working, root, null, is_whole=True)

    def _program(
        self, coef: np.ndarray, root: np.ndarray, null: np.ndarray, *, is_whole: bool
    ) -> Outputs:
        """It gives the means, the variances, and ‖φᵀ·null‖² if there are null directions."""
        form, scales, n_targets = self._form, self._posterior.variances, coef.shape[1]
        program = Program(form.reader.n_columns)
        outputs = allocate_zeros(program, n_targets + self._n_variances + bool(null.size))
        means, variances = outputs[:n_targets], outputs[n_targets : n_targets + self._n_variances]
        is_sparse = sum(block.support for block in form.blocks) < _SPARSE_SHARE * form.size
        cancellation = np.einsum("ij,ij->i", root, root).max() * self._weight
        if scales is None and is_whole and is_sparse and cancellation < _MOST_CANCELLATION:
            stencils = list(self._functions.stencils(program))
            self._functions.add_matvec(program, coef, means)
            add_quadratic_form(program, stencils, linalg.cross(root.T), variances[0])
        elif scales is None and is_whole:
            self._add_by_triangle(program, coef, root, means, variances[0])
        else:
            self._functions.add_matvec(program, coef, means)
            rotated = self._times(program, root)
            if scales is None:
                sum_squares(program, rotated, variances[0])
            else:
                multiply(program, rotated, rotated, rotated)
                combine(program, rotated, scales, variances)
        if null.size:
            sum_squares(program, self._times(program, null), outputs[-1])
        return program, outputs

    def _times(self, program: Program, matrix: np.ndarray) -> np.ndarray:
        """Add steps for Φ @ matrix, and give their slots."""
        slots = allocate_zeros(program, matrix.shape[1])
        self._functions.add_matvec(program, matrix, slots)
        return slots

    def _add_by_triangle(
        self, program: Program, coef: np.ndarray, root: np.ndarray, means: np.ndarray, variance: int
    ) -> None:
        """‖φᵀU‖², which cannot cancel. A triangular U with UUᵀ = Σ is half the work."""
        size = self._form.size
        functions = allocate_outputs(program, size)
        upper = linalg.triangular(root.T[:, ::-1]).T[::-1, ::-1]
        self._functions.fill(program, functions)
        combine(program, functions, coef, means)
        rotated = allocate_zeros(program, size)
        combine(program, functions, upper, rotated, upper=True)
        sum_squares(program, rotated, variance)
