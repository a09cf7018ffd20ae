"""A batch of rows, and the programs that turn it into rows of √w·[working functions, targets]."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastbasis.bases.frame import Frame
from fastbasis.bases.working import WorkingForm
from fastbasis.kernels.arithmetic import multiply, weigh
from fastbasis.kernels.linear import GROUP
from fastbasis.kernels.program import UNWANTED, Program
from fastbasis.kernels.runner import Output, evaluate

BATCH_BYTES = 16 << 20
"""The most that any one copy of some rows may take."""

_SAMPLE_ROWS = 2048


class NotFiniteError(ArithmeticError):
    """Some row holds, or leads to, a value that is not finite. The caller finds out which."""


@dataclass(frozen=True)
class Rows:
    """2-D blocks side by side: the reader's columns, the targets and any weights."""

    blocks: Sequence[np.ndarray]
    weighted: bool

    def __len__(self) -> int:
        return len(self.blocks[0])

    @functools.cached_property
    def n_columns(self) -> int:
        return sum(block.shape[1] for block in self.blocks)

    @property
    def capacity(self) -> int:
        """How many such rows fit in `BATCH_BYTES`."""
        return max(1024, BATCH_BYTES // (8 * self.n_columns))

    def __getitem__(self, index: slice | np.ndarray) -> Rows:
        return Rows([block[index] for block in self.blocks], self.weighted)

    def matrix(self) -> np.ndarray:
        """A copy, as one float64 array."""
        return np.concatenate(self.blocks, axis=1, dtype=np.float64)

    def spaced(self, count: int) -> np.ndarray:
        """The positions of `count` rows from first to last, jittered to follow no cycle."""
        if count >= len(self):
            return np.arange(len(self))
        edges = np.arange(count + 1) * len(self) // count
        jitter = np.arange(count) ** 2 * 0.6180339887498949 % 1
        positions = edges[:-1] + (jitter * np.diff(edges)).astype(np.intp)
        positions[-1] = len(self) - 1
        return positions

    @functools.cached_property
    def sample(self) -> np.ndarray:
        sample = (self if len(self) <= _SAMPLE_ROWS else self[self.spaced(_SAMPLE_ROWS)]).matrix()
        return require_finite(sample)


def require_finite(array: np.ndarray) -> np.ndarray:
    if not np.isfinite(array).all():
        raise NotFiniteError
    return array


@dataclass(frozen=True)
class Design:
    """The matrix A = √w·[working functions, targets − their shift − a reference fit]."""

    form: WorkingForm
    frame: Frame
    wanted: np.ndarray | None = None  # Some of the working functions, if not all.
    reference: np.ndarray | None = None  # Working coefficients.

    @property
    def n_targets(self) -> int:
        return len(self.frame.target_shift)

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
        multiply(program, outputs, given, shift=self.frame.target_shift)
        if self.reference is not None:
            fitted = program.allocate(self.n_targets + GROUP)[: self.n_targets]
            multiply(program, fitted, outputs)
            self.form.add_values(program, self.frame, -self.reference, fitted)
            multiply(program, outputs, fitted)

    def weight_slot(self, program: Program) -> np.ndarray:
        """A list of one slot, or of none."""
        return program.columns[self.form.reader.n_columns + self.n_targets :]

    def program(self, rows: Rows) -> tuple[Program, np.ndarray]:
        """A program that fills consecutive slots with A, and those slots."""
        program = Program(rows.n_columns)
        slots = program.allocate(self.size + GROUP)[: self.size]
        outputs = np.full(self.form.size + self.n_targets, UNWANTED)
        outputs[self.columns()] = slots
        self.form.fill(program, self.frame, outputs)
        self.fill_targets(program, slots[self.size - self.n_targets :])
        weigh(program, slots, self.weight_slot(program))
        return program, slots

    def matrix(self, rows: Rows) -> np.ndarray:
        """A itself, for a few rows."""
        program, slots = self.program(rows)
        out = np.empty((len(rows), self.size), order="F")
        return require_finite(evaluate(program, rows.blocks, Output(slots[0], out)))
