"""The programs that a model runs on new rows."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastbasis import linalg
from fastbasis.bases.terms import product_stencil
from fastbasis.estimation import Estimates
from fastbasis.gram.tally import Tally
from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import Output, evaluate
from fastbasis.kernels.steps.matrix import allocate_outputs, allocate_zeros, combine, sum_squares
from fastbasis.kernels.steps.stencils import add_quadratic_form
from fastbasis.kernels.threads import thread_limit
from fastbasis.model.shortcuts import Means
from fastbasis.solve.coordinates import conversion_matrix
from fastbasis.sources import open_source
from fastbasis.sources.chunk import rows_per_chunk

Outputs = tuple[Program, np.ndarray]

_MOST_CANCELLATION = 1e12  # Of the terms of φᵀΣφ beside its least value: the sum keeps 4 digits.


class Predictor:
    """Each program is built when it is first needed, and comes with its output slots."""

    def __init__(self, tally: Tally, estimates: Estimates) -> None:
        state = tally.accumulation
        assert state.scaling is not None and state.spread is not None
        self._form, self._scaling, self._weight = tally.form, state.scaling, state.spread.weight
        self._estimates = estimates
        self.run_means = Means(
            state, estimates.working, np.sqrt(estimates.total_squares / self._weight)
        )

    def _start(self, n_outputs: int) -> Outputs:
        program = Program(self._form.reader.n_columns)
        return program, allocate_zeros(program, n_outputs)

    def values(self, coef: np.ndarray) -> Outputs:
        """The working functions times any coefficients."""
        program, outputs = self._start(coef.shape[1])
        self._form.add_values(program, self._scaling, coef, outputs)
        return program, outputs

    @functools.cached_property
    def means(self) -> Outputs:
        return self.values(self._estimates.working)

    def shares(self, groups: list[np.ndarray]) -> Outputs:
        """For each group of places in `coef`, their share of each target's mean."""
        to_working = conversion_matrix(list(self._form.conversions(self._scaling)))
        parts = [to_working[:, places + 1] @ self._estimates.user[places + 1] for places in groups]
        return self.values(np.hstack(parts))

    @functools.cached_property
    def gradients(self) -> Outputs:
        """For each column of the schema, the derivative of each target's mean."""
        reader, coef = self._form.reader, self._estimates.working
        program, outputs = self._start(len(reader.schema) * coef.shape[1])
        by_column = outputs.reshape(len(reader.schema), -1)
        self._form.add_gradients(
            program, self._scaling, coef, by_column[list(reader.request.numbers)]
        )
        return program, outputs

    @functools.cached_property
    def means_and_variance(self) -> Outputs:
        """The means, then the variance of the mean at unit noise."""
        form, root = self._form, self._estimates.posterior.working_root
        program, outputs = self._start(self._estimates.working.shape[1] + 1)
        is_sparse = 5 * sum(block.support for block in form.blocks) < form.size
        cancellation = np.einsum("ij,ij->i", root, root).max() * self._weight
        with linalg.blas_threads(form.size, thread_limit()):
            if is_sparse and cancellation < _MOST_CANCELLATION:
                self._add_by_covariance(program, root, outputs)
            else:
                self._add_by_root(program, root, outputs)
        return program, outputs

    def _add_by_covariance(self, program: Program, root: np.ndarray, outputs: np.ndarray) -> None:
        """φᵀΣφ over the non-zeros of φ."""
        form, stencils = self._form, []
        for block in form.blocks:
            stencil = product_stencil(program, form.factors(block, self._scaling))
            stencils.append(stencil.renumbered(block.indices().ravel()))
        form.add_values(program, self._scaling, self._estimates.working, outputs[:-1])
        add_quadratic_form(program, stencils, linalg.cross(root.T), outputs[-1])

    def _add_by_root(self, program: Program, root: np.ndarray, outputs: np.ndarray) -> None:
        """‖φᵀU‖², which cannot cancel. A triangular U with UUᵀ = Σ is half the work."""
        size = self._form.size
        functions = allocate_outputs(program, size)
        upper = linalg.triangular(root.T[:, ::-1]).T[::-1, ::-1]
        self._form.fill(program, self._scaling, functions)
        combine(program, functions, self._estimates.working, outputs[:-1])
        rotated = allocate_zeros(program, size)
        combine(program, functions, upper, rotated, upper=True)
        sum_squares(program, rotated, outputs[-1])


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
