"""The programs that a model runs on new rows."""

from __future__ import annotations

import functools

import numpy as np

from fastbasis.design.training import Training
from fastbasis.estimation import Estimates
from fastbasis.kernels.program import Program
from fastbasis.kernels.steps.matrix import allocate_zeros
from fastbasis.model.predicting.shortcuts import Means

Outputs = tuple[Program, np.ndarray]


class Predictor:
    """Each program is built when it is first needed, and comes with its output slots."""

    def __init__(self, training: Training, estimates: Estimates) -> None:
        self._form = training.form
        self._functions = training.design().functions
        self._estimates = estimates
        spread = np.sqrt(estimates.total_squares / training.columns.weight)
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
