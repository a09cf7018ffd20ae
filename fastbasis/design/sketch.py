"""A sketch of the design matrix: far fewer rows, whose AᵀA is nearly the same.

Each row of the sketch is the sum of a group of rows with random signs, so the products between
different rows cancel on average. Unlike a sample, it misses no rare row.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows
from fastbasis.kernels.program import Program
from fastbasis.kernels.steps.arithmetic import multiply
from fastbasis.kernels.steps.matrix import allocate_zeros


@dataclass(frozen=True, eq=False)
class Sketch(Design):
    """It reads rows from `grouped`, which hold a whole group side by side and then its signs."""

    group_size: int = 1

    def grouped(self, rows: Rows, seed: tuple[int, int]) -> Rows:
        """The rows of a group lie far apart, since neighbours in sorted data may all be rare."""
        n_groups, advance = len(rows) // self.group_size, rows.advance
        parts = (rows[at * n_groups : (at + 1) * n_groups] for at in range(self.group_size))
        blocks = [block for part in parts for block in part.blocks]
        random = np.random.default_rng(seed)
        coins = random.integers(2, size=(self.group_size, n_groups), dtype=bool)
        signs = np.subtract(1, 2 * coins.T.view(np.int8), dtype=np.float32)
        return Rows([*blocks, signs], False, advance and (lambda n: advance(n * self.group_size)))

    def new_program(self) -> Program:
        program = super().new_program()
        program.allocate((len(program.columns) + 1) * self.group_size - len(program.columns))
        return program

    def program(self) -> tuple[Program, np.ndarray]:
        """Each row of a group is moved to the first columns, and goes through the same steps."""
        one_row, values = super().program()
        columns, program = one_row.columns, one_row.without_steps()
        signs = columns[0] + len(columns) * self.group_size + np.arange(self.group_size)
        sums = allocate_zeros(program, self.size)
        for index, sign in enumerate(signs):
            multiply(program, columns, columns + index * len(columns))
            program.add_steps_of(one_row)
            multiply(program, sums, values, sign, addend=sums, share=1.0)
        return program, sums
