"""`Design`: the matrix whose least-squares problem is solved, as a plan that can be run again."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from fastbasis.bases.matrix import FunctionMatrix, fill_product, is_sparse, product_stencil
from fastbasis.design.rows import Rows
from fastbasis.design.scaling import ColumnSummary, Placement, Scaling
from fastbasis.design.working import WorkingForm
from fastbasis.kernels.program import ONE, UNWANTED, Program
from fastbasis.kernels.runner import Blocks, Output, evaluate, reporting_to, total
from fastbasis.kernels.scans import summarise
from fastbasis.kernels.steps.arithmetic import multiply, weigh
from fastbasis.kernels.steps.matrix import allocate_outputs, allocate_zeros
from fastbasis.kernels.steps.screening import blank_weightless, track_extremes
from fastbasis.kernels.steps.stencils import Stencil
from fastbasis.kernels.sums.dense import prepare_gram
from fastbasis.kernels.sums.transposed import add_transposed_product

Plan = TypeVar("Plan")
GramPlan = Callable[["Design"], Callable[[Blocks], np.ndarray]]
"""Builds the function from rows to AᵀA."""
RowTransform = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From the predictor η, the targets and the weights to working targets and weights."""


@dataclass(frozen=True, eq=False)
class Design:
    """A = √w·[Φ, y], where Φ holds the working functions, and y the targets less their shift.

    Each program is built once and kept. Coefficients are (M, K), for Φ and the shifted targets.
    """

    form: WorkingForm
    scaling: Scaling
    weighted: bool = False
    wanted: np.ndarray | None = None  # Some of the working functions, if not all.
    reference: np.ndarray | None = None  # The coefficients of a fit to subtract from the targets.
    _plans: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def n_targets(self) -> int:
        return len(self.scaling.target_shift)

    @property
    def size(self) -> int:
        """The number of columns of A."""
        return (self.form.size if self.wanted is None else len(self.wanted)) + self.n_targets

    @functools.cached_property
    def functions(self) -> FunctionMatrix:
        return self.form.matrix(self.scaling)

    def only(self, wanted: np.ndarray) -> Design:
        return replace(self, wanted=wanted)

    def columns(self) -> np.ndarray:
        """Where its columns stand among those of the whole design."""
        functions = np.arange(self.form.size) if self.wanted is None else self.wanted
        return np.concatenate([functions, self.form.size + np.arange(self.n_targets)])

    # Its products with some rows

    def matrix(self, rows: Rows) -> np.ndarray:
        """A itself, for a few rows. It is not checked for values that are not finite."""
        program, slots = self.planned(type(self).program)
        out = np.empty((len(rows), self.size), order="F")
        with reporting_to(rows.advance):
            return evaluate(program, rows.blocks, Output(slots[0], out))

    def gram(self, rows: Rows, plan: GramPlan | None = None) -> np.ndarray:
        """`A.T @ A`, but for the products between two different targets."""
        with reporting_to(rows.advance):
            return self.planned(plan or _dense_plan)(rows.blocks)

    def matvec(self, rows: Rows, coef: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """`Φ @ coef`."""
        program = Program(rows.n_columns)
        outputs = allocate_zeros(program, coef.shape[1])
        self.functions.add_matvec(program, coef, outputs)
        out = np.empty((len(rows), len(outputs)), order="F") if out is None else out
        return evaluate(program, rows.blocks, Output(outputs[0], out))

    def rmatvec(self, rows: Rows, *, with_constant: bool = False) -> np.ndarray:
        """The targets' columns of `A.T @ A`, and if asked the constant's after them.

        With a reference fit, those are `Φ.T @ (w * residual)` and the rss, and Φ is computed once.
        """
        program = self.start()
        targets = allocate_outputs(program, self.n_targets)
        self.fill_targets(program, targets)
        sources = np.append(targets, np.full(int(with_constant), ONE))
        vectors = allocate_outputs(program, len(sources))
        multiply(program, vectors, sources, self.weight_slot(program) if self.weighted else ONE)
        own = Stencil.dense(targets, self.form.size + np.arange(self.n_targets))
        stencils = [*self.functions.stencils(program), own]
        shape, gathered = add_transposed_product(program, stencils, vectors)
        with reporting_to(rows.advance):
            return gathered(total(program, rows.blocks, shape), self.size)

    def transformed(self, rows: Rows, coef: np.ndarray, transform: RowTransform) -> Rows:
        """The same inputs, with the targets and weights that a transform makes of a fit to them."""
        inputs, targets, weights = rows.split(self.form.reader.n_columns)
        predictor = self.matvec(rows, coef) + self.scaling.target_shift
        targets, weights = transform(predictor, targets, weights)
        return Rows([*inputs, targets, weights[:, None]], True, rows.advance)

    # Where the rows lie

    @functools.cached_property
    def _extremes(self) -> np.ndarray:
        """The least of each numeric input and of the weight, and the least of their negatives."""
        return np.full((len(self.form.degrees) + self.weighted, 2), np.inf)

    def widen_ranges(self, low: np.ndarray, high: np.ndarray) -> None:
        np.minimum(self._extremes, np.column_stack([low, -high]), out=self._extremes)

    def ranges(self, rows: Rows | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The low and high of each numeric input, then of any weight, in all the rows so far.

        Each program from `start` tracks them on its way, so no pass is needed unless `rows` have
        gone through none.
        """
        if rows is not None:
            total(self.planned(Design.start), rows.blocks, (1, 1))
        return self._extremes[:, 0].copy(), -self._extremes[:, 1]

    def with_ranges(self, summary: ColumnSummary, n_rows: int) -> ColumnSummary:
        """The summary of a sample, widened to the exact `ranges`."""
        low, high = (ends[: len(self.form.degrees)] for ends in self.ranges())
        return summary.widened(low, high, n_rows)

    # The pieces of its programs

    def planned(self, build: Callable[[Design], Plan]) -> Plan:
        """`build(self)`, called only once."""
        if build not in self._plans:
            self._plans[build] = build(self)
        return self._plans[build]

    def new_program(self) -> Program:
        return Program(self.form.reader.n_columns + self.n_targets + self.weighted)

    def start(self) -> Program:
        """A new program that reads the rows, tracks their ranges and blanks those of weight 0."""
        n_inputs, n_read = len(self.form.degrees), self.form.reader.n_columns
        program = self.new_program()
        weight = self.weight_slot(program)
        tracked = np.append(program.columns[:n_inputs], weight)
        track_extremes(program, tracked, weight[0] if self.weighted else ONE, self._extremes)
        if self.weighted:
            codes = np.zeros(n_read - n_inputs)
            blank_weightless(program, np.r_[self.scaling.shift, codes, self.scaling.target_shift])
        return program

    def weight_slot(self, program: Program) -> np.ndarray:
        """A list of one slot, or of none."""
        return program.columns[self.form.reader.n_columns + self.n_targets :]

    def fill_targets(self, program: Program, outputs: np.ndarray) -> None:
        """Add steps for the last columns of A, unweighted."""
        given = program.columns[self.form.reader.n_columns :][: self.n_targets]
        multiply(program, outputs, given, shift=self.scaling.target_shift)
        if self.reference is not None:
            residuals = allocate_outputs(program, self.n_targets)
            multiply(program, residuals, outputs)
            self.functions.add_matvec(program, -self.reference, residuals)
            multiply(program, outputs, residuals)

    def stencils(self, program: Program) -> tuple[Stencil, list[Stencil]]:
        """Add steps for the non-zeros of A, unweighted.

        Returns one stencil for the dense blocks and then the targets, and one for each local block.
        """
        products = self.functions.products
        dense = [(factors, columns) for factors, columns in products if not is_sparse(factors)]
        columns = [own for _, own in dense] + [np.arange(self.form.size, self.size)]
        full = Stencil.dense(program.allocate(sum(map(len, columns))), np.concatenate(columns))
        *parts, targets = np.split(full.values, np.cumsum([len(part) for part in columns[:-1]]))
        for (factors, _), slots in zip(dense, parts, strict=True):
            fill_product(program, factors, slots)
        self.fill_targets(program, targets)
        return full, [
            product_stencil(program, factors).renumbered(own)
            for factors, own in products
            if is_sparse(factors)
        ]

    def program(self) -> tuple[Program, np.ndarray]:
        """A new program that fills consecutive slots with A, and those slots."""
        program = self.start()
        slots = allocate_outputs(program, self.size)
        if self.wanted is None:
            filling = _filling(self.form, self.scaling.placement, int(slots[0]), program.n_slots)
            program.add_steps_of(filling)
            program.n_slots = filling.n_slots
        else:
            outputs = np.full(self.form.size + self.n_targets, UNWANTED)
            outputs[self.columns()] = slots
            self.functions.fill(program, outputs)
        self.fill_targets(program, slots[self.size - self.n_targets :])
        weigh(program, slots, self.weight_slot(program))
        return program, slots


@functools.lru_cache(maxsize=4)
def _filling(form: WorkingForm, placement: Placement, first_slot: int, n_slots: int) -> Program:
    """Steps that put the functions in consecutive slots, for a program that has `n_slots` so far.

    They are kept, since scalings are coarse: batches, folds and fits of like data often share one.
    """
    program = Program(0)
    program.n_slots = n_slots
    form.matrix(Scaling.placed(placement)).fill(program, first_slot + np.arange(form.size))
    return program


def _dense_plan(design: Design) -> Callable[[Blocks], np.ndarray]:
    return prepare_gram(*design.program(), design.n_targets)


def summarise_sample(form: WorkingForm, rows: Rows, n_rows: int) -> ColumnSummary:
    """Where the numeric inputs and the targets lie, in `n_rows` rows that are like these."""
    weight, summary = summarise(rows.sample, rows.weighted)
    inputs, targets = summary[:, : len(form.degrees)], summary[:, form.reader.n_columns :]
    return ColumnSummary(weight * n_rows / len(rows.sample), *np.hstack([inputs, targets]))
