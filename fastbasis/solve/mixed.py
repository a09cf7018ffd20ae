"""A penalised fit as a mixed model: the variables that go free are eliminated first.

What is left has a positive definite penalty, so it needs no test of rank. Its targets have lost
what the free variables explain, so a steep trend cannot drown a small wiggle in rounding.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastbasis import linalg
from fastbasis.solve.matrices import apply_reflectors, bands
from fastbasis.solve.problem import Problem
from fastbasis.solve.rank import reduce
from fastbasis.solve.system import Equations, System
from fastbasis.solve.variables import Variables


class MixedModel(NamedTuple):
    """For held variables h, the free ones f solve `fixed.data @ f = fixed.rhs − coupling @ h`."""

    variables: Variables
    fixed: Equations  # Square and triangular, over the free variables that the data determines.
    coupling: np.ndarray
    system: System  # For the held variables.
    null: np.ndarray  # Directions of u that neither the data nor the penalty fixes.
    noise: np.ndarray  # How much of each held variable's column is too small to count.

    def lift(self, held: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        """The problem's variables u, from the held ones and the right side for the free ones."""
        values = np.zeros((len(self.null), held.shape[1]))
        values[self.system.equations.order] = held
        rest = rhs - linalg.product(self.coupling, held)
        values[self.fixed.order] = linalg.solve_upper(self.fixed.data, rest)
        return self.variables.expand(values)

    def spans(self, problem: Problem, unit: np.ndarray) -> bool:
        """Whether the free variables, or any one variable, can fit this column of norm 1."""
        if (abs(problem.pull(unit)[:, 0]) > (1 - 1e-14) * problem.norms).any():
            return True
        held, residual = np.zeros((self.system.size, 1)), unit
        for _ in range(2):  # The second round refines the first.
            pulls = self.variables.pull(problem.pull(residual))[self.fixed.order]
            rhs = linalg.solve_upper(self.fixed.data, pulls, transposed=True)
            residual = residual - problem.fitted(self.lift(held, rhs))
        return bool(np.linalg.norm(residual) < 1e-10)


def mixed_model(problem: Problem, variables: Variables, *, is_reduced: bool) -> MixedModel:
    """With `is_reduced` it starts from the data's numerical rank, which may take a pivoted QR."""
    size = len(problem.order)
    if not (len(variables.held) or variables.terms):
        return _unpenalised(problem, variables)
    free, held = _split_data(problem, variables, is_reduced)
    source = problem.reduced.equations if is_reduced else problem.factor
    # Errors of unrelated signs add up in B's columns as rounding does.
    signs = np.sign(np.sin(np.arange(1.0, 4 * size + 1) ** 2)).reshape(size, 4)
    errors = variables.pull(signs * problem.thresholds[:, None])
    noise = linalg.column_norms(errors.T) / 2
    order = variables.free
    blur = variables.blur[order] * linalg.column_norms(free)
    packed, scales = _qr(free)
    upper = np.triu(packed[: len(order)])
    equations = Equations(np.arange(len(order)), upper, upper[:, :0], np.empty(0), True)
    reduced = reduce(equations, noise[order] + blur)
    kept, rank = reduced.equations.order[: reduced.rank], reduced.rank
    if (kept != np.arange(rank)).any():
        packed, scales = _qr(free[:, kept])
    held = apply_reflectors(packed, scales[:rank], held, "T", overwrite=True)
    rhs = apply_reflectors(packed, scales[:rank], source.rhs, "T")
    fixed = Equations(order[kept], np.triu(packed[:rank, :rank]), rhs[:rank], source.leftover, True)
    coupling = held[:rank].copy()
    if 8 * rank > len(held) or held.size < 1e6:
        held, rhs = np.asfortranarray(held[rank:]), rhs[rank:]
    else:  # Rows of zeros cost less than a copy.
        held[:rank], rhs = 0.0, np.vstack([np.zeros_like(rhs[:rank]), rhs[rank:]])
    null = np.zeros((size, reduced.null.shape[1]))
    null[order] = reduced.null
    equations = Equations(variables.held, held, rhs, source.leftover, is_triangular=False)
    system = System(equations, variables.stiffness)
    null, noise = variables.expand(null), noise[variables.held]
    return MixedModel(variables, fixed, coupling, system, null, noise)


def _unpenalised(problem: Problem, variables: Variables) -> MixedModel:
    equations, null, _ = problem.reduced
    rank = len(equations.data)
    system = System(equations.leading(0)._replace(is_triangular=False), variables.stiffness)
    fixed, coupling = equations.leading(rank), np.empty((rank, 0))
    return MixedModel(variables, fixed, coupling, system, null, np.empty(0))


def _split_data(
    problem: Problem, variables: Variables, is_reduced: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The data times B: the columns of the free variables, and those of the held ones."""
    reduced = problem.reduced.equations if is_reduced else None
    n_rows = len(reduced.data if reduced else problem.factor.upper)
    positions = np.argsort(reduced.order if reduced else problem.order)
    free = np.empty((n_rows, len(variables.free)), order="F")
    held = np.empty((n_rows, len(variables.held)), order="F")
    for band in bands(n_rows, len(positions)):
        rows = reduced.data[band] if reduced else problem.rows(band)
        columns = variables.pull(rows.T[positions])
        free[band], held[band] = columns[variables.free].T, columns[variables.held].T
    return free, held


def _qr(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """R above the reflectors, as LAPACK packs them, and the reflectors' scales."""
    if not matrix.size:
        return matrix, np.empty(0)
    return lapack.dgeqrf(matrix, lwork=64 * matrix.shape[1])[:2]
