"""The programs that a model runs on new rows."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastbasis import linalg
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates
from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import Output, evaluate
from fastbasis.kernels.steps.matrix import allocate_outputs, allocate_zeros, combine, sum_squares
from fastbasis.kernels.steps.stencils import add_quadratic_form
from fastbasis.kernels.threads import thread_limit
from fastbasis.model.shortcuts import Means
from fastbasis.noise import Likelihood
from fastbasis.solve.coordinates import conversion_matrix
from fastbasis.sources import open_source
from fastbasis.sources.chunk import rows_per_chunk

Outputs = tuple[Program, np.ndarray]

_MOST_CANCELLATION = 1e12  # Of the terms of φᵀΣφ beside its least value: the sum keeps 4 digits.


class Predictor:
    """Each program is built when it is first needed, and comes with its output slots."""

    def __init__(self, training: Training, estimates: Estimates) -> None:
        self._form, self._scaling = training.form, training.scaling
        self._functions, self._weight = training.design().functions, training.columns.weight
        self._estimates = estimates
        spread = np.sqrt(estimates.total_squares / self._weight)
        self.run_means = Means(training, estimates.working, spread)

    def _start(self, n_outputs: int) -> Outputs:
        program = Program(self._form.reader.n_columns)
        return program, allocate_zeros(program, n_outputs)

    def values(self, coef: np.ndarray) -> Outputs:
        """The working functions times any coefficients."""
        program, outputs = self._start(coef.shape[1])
        self._functions.add_matvec(program, coef, outputs)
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
        return self._gradients(with_means=False)

    @functools.cached_property
    def gradients_and_means(self) -> Outputs:
        return self._gradients(with_means=True)

    def _gradients(self, *, with_means: bool) -> Outputs:
        reader, coef = self._form.reader, self._estimates.working
        program, outputs = self._start((len(reader.schema) + with_means) * coef.shape[1])
        by_column = outputs.reshape(-1, coef.shape[1])
        if with_means:
            self._functions.add_matvec(program, coef, by_column[-1])
        reader.require_derivatives(reader.request.numbers)
        for column, slot in zip(reader.request.numbers, program.columns, strict=False):
            self._functions.derivative(slot).add_matvec(program, coef, by_column[column])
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
        stencils = list(self._functions.stencils(program))
        self._functions.add_matvec(program, self._estimates.working, outputs[:-1])
        add_quadratic_form(program, stencils, linalg.cross(root.T), outputs[-1])

    def _add_by_root(self, program: Program, root: np.ndarray, outputs: np.ndarray) -> None:
        """‖φᵀU‖², which cannot cancel. A triangular U with UUᵀ = Σ is half the work."""
        size = self._form.size
        functions = allocate_outputs(program, size)
        upper = linalg.triangular(root.T[:, ::-1]).T[::-1, ::-1]
        self._functions.fill(program, functions)
        combine(program, functions, self._estimates.working, outputs[:-1])
        rotated = allocate_zeros(program, size)
        combine(program, functions, upper, rotated, upper=True)
        sum_squares(program, rotated, outputs[-1])


def differences(
    training: Training, outputs: Outputs, n_targets: int, X: Any, reference: Any, family: Likelihood
) -> tuple[np.ndarray, np.ndarray]:
    """The means at X less their average over `reference`, and its deviation at unit noise.

    `outputs` gives the means, then the functions times a root of the coefficients' covariance.
    """
    total, n_rows = 0.0, 0
    for block in _blocks(training, outputs, reference, family):
        total += block.sum(axis=0)
        n_rows += len(block)
    if not n_rows or np.isnan(total).any():
        raise ValueError("reference must hold one or more rows, with no missing input.")
    means, deviations = [np.empty((0, n_targets))], [np.empty(0)]
    for block in _blocks(training, outputs, X, family):
        block -= total / n_rows
        means.append(block[:, :n_targets].copy())
        deviations.append(np.linalg.norm(block[:, n_targets:], axis=1))
    return np.concatenate(means), np.concatenate(deviations)


def _blocks(
    training: Training, outputs: Outputs, X: Any, family: Likelihood
) -> Iterator[np.ndarray]:
    """The outputs for a few rows at a time, as there are about M of them."""
    program, slots = outputs
    reader = training.form.reader
    step = rows_per_chunk(len(slots))
    for chunk in reader.chunks(open_source(X, targets=False)):
        for piece in chunk.pieces(step):
            block = np.empty((piece.n_rows, len(slots)))
            evaluate(program, reader.blocks(piece), Output(slots[0], block))
            if family.link_name != "identity":  # Its error is carried over to first order.
                block[:, 1:] *= family.slope(block[:, :1])
                block[:, 0] = family.mean(block[:, 0])
            yield block
