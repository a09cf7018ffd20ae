"""The programs that a model runs on new rows."""

from __future__ import annotations

import functools

import numpy as np

from fastbasis import linalg
from fastbasis.bases.terms import product_stencil
from fastbasis.estimation import Estimates
from fastbasis.kernels.linear import GROUP, combine, sum_squares
from fastbasis.kernels.program import Program
from fastbasis.kernels.sparse import add_quadratic_form, clear
from fastbasis.solve.coordinates import conversion_matrix
from fastbasis.tally import Tally

Outputs = tuple[Program, np.ndarray]

_SAFE_CONDITION = 1e5  # Up to here φᵀΣφ keeps six digits when it is summed as it stands.


class Predictor:
    """Each program is built when it is first needed, and comes with its output slots."""

    def __init__(self, tally: Tally, estimates: Estimates) -> None:
        assert tally.accumulation.frame is not None
        self._form, self._frame, self._estimates = tally.form, tally.accumulation.frame, estimates

    def _start(self, n_outputs: int) -> Outputs:
        program = Program(self._form.reader.n_columns)
        outputs = program.allocate(n_outputs + GROUP)[:n_outputs]
        clear(program, outputs)
        return program, outputs

    def _values(self, coef: np.ndarray) -> Outputs:
        program, outputs = self._start(coef.shape[1])
        self._form.add_values(program, self._frame, coef, outputs)
        return program, outputs

    @functools.cached_property
    def means(self) -> Outputs:
        return self._values(self._estimates.working)

    def shares(self, groups: list[np.ndarray]) -> Outputs:
        """For each group of places in `coef`, their share of each target's mean."""
        to_working, user = (
            conversion_matrix(list(self._form.conversions(self._frame))),
            self._estimates.user,
        )
        return self._values(
            np.hstack([to_working[:, places + 1] @ user[places + 1] for places in groups])
        )

    @functools.cached_property
    def gradients(self) -> Outputs:
        """For each column of the schema, the derivative of each target's mean."""
        reader, coef = self._form.reader, self._estimates.working
        program, outputs = self._start(len(reader.schema) * coef.shape[1])
        by_column = outputs.reshape(len(reader.schema), -1)
        self._form.add_gradients(
            program, self._frame, coef, by_column[list(reader.request.numbers)]
        )
        return program, outputs

    @functools.cached_property
    def means_and_variance(self) -> Outputs:
        """The means, then the variance of the mean at unit noise."""
        form, coef, root = (
            self._form,
            self._estimates.working,
            self._estimates.posterior.working_root,
        )
        program, outputs = self._start(coef.shape[1] + 1)
        n_nonzero = sum(block.support for block in form.blocks)
        if 5 * n_nonzero < form.size and self._estimates.condition < _SAFE_CONDITION:
            stencils = [
                product_stencil(program, form.factors(block, self._frame)).renumbered(
                    block.indices().ravel()
                )
                for block in form.blocks
            ]
            form.add_values(program, self._frame, coef, outputs[:-1])
            add_quadratic_form(program, stencils, linalg.cross(root.T), outputs[-1])
            return program, outputs
        functions, rotated = (program.allocate(form.size + GROUP)[: form.size] for _ in range(2))
        form.fill(program, self._frame, functions)
        combine(program, functions, coef, outputs[:-1])
        clear(program, rotated)
        with linalg.blas_threads(
            form.size, None
        ):  # A triangular root of the same matrix is half the work.
            upper = linalg.triangular(root.T[:, ::-1]).T[::-1, ::-1]
        combine(program, functions, upper, rotated, upper=True)
        sum_squares(program, rotated, outputs[-1])
        return program, outputs
