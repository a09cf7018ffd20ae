"""The matrix that is factored, and the programs that compute its rows."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from fastbasis.design.rows import Rows
from fastbasis.design.scaling import Scaling
from fastbasis.design.working import WorkingForm
from fastbasis.kernels.program import UNWANTED, Program
from fastbasis.kernels.runner import Output, evaluate
from fastbasis.kernels.steps.arithmetic import multiply, weigh
from fastbasis.kernels.steps.matrix import allocate_outputs


@dataclass(frozen=True, eq=False)
class Design:
    """The matrix A = √w·[working functions, targets − their shift − a reference fit]."""

    form: WorkingForm
    scaling: Scaling
    wanted: np.ndarray | None = None  # Some of the working functions, if not all.
    reference: np.ndarray | None = None  # Working coefficients.

    @functools.cached_property
    def _key(self) -> Hashable:
        scaling = b"".join([part.tobytes() for part in self.scaling])
        return self.form, scaling, id(self.wanted), id(self.reference)

    # So that programs can be cached: building one is much of a small batch's time, and the next
    # batch has the same frame as a rule.
    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Design) and self._key == other._key

    @property
    def n_targets(self) -> int:
        return len(self.scaling.target_shift)

    @property
    def size(self) -> int:
        return (self.form.size if self.wanted is None else len(self.wanted)) + self.n_targets

    def only(self, wanted: np.ndarray) -> Design:
        return replace(self, wanted=wanted)

    def columns(self) -> np.ndarray:
        """Where its columns stand among those of the whole design."""
        targets = self.form.size + np.arange(self.n_targets)
        return np.concatenate(
            [np.arange(self.form.size) if self.wanted is None else self.wanted, targets]
        )

    def fill_targets(self, program: Program, outputs: np.ndarray) -> None:
        """Add steps for the last columns of A, unweighted."""
        given = program.columns[self.form.reader.n_columns :][: self.n_targets]
        multiply(program, outputs, given, shift=self.scaling.target_shift)
        if self.reference is not None:
            fitted = allocate_outputs(program, self.n_targets)
            multiply(program, fitted, outputs)
            self.form.add_values(program, self.scaling, -self.reference, fitted)
            multiply(program, outputs, fitted)

    def weight_slot(self, program: Program) -> np.ndarray:
        """A list of one slot, or of none."""
        return program.columns[self.form.reader.n_columns + self.n_targets :]

    def program(self, n_columns: int) -> tuple[Program, np.ndarray]:
        """A program that fills consecutive slots with A, and those slots."""
        program, slots = _recent_program(self, n_columns)
        return program.copy(), slots

    def _build_program(self, n_columns: int) -> tuple[Program, np.ndarray]:
        program = Program(n_columns)
        slots = allocate_outputs(program, self.size)
        outputs = np.full(self.form.size + self.n_targets, UNWANTED)
        outputs[self.columns()] = slots
        self.form.fill(program, self.scaling, outputs)
        self.fill_targets(program, slots[self.size - self.n_targets :])
        weigh(program, slots, self.weight_slot(program))
        return program, slots

    def matrix(self, rows: Rows) -> np.ndarray:
        """A itself, for a few rows. It is not checked for values that are not finite."""
        program, slots = _recent_program(self, rows.n_columns)
        out = np.empty((len(rows), self.size), order="F")
        return evaluate(program, rows.blocks, Output(slots[0], out))


_recent_program = functools.lru_cache(maxsize=4)(Design._build_program)
