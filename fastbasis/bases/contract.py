"""What the rest of the library asks of a set of functions. Only `size` and `fill` are required."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from fastbasis.kernels.program import Program
from fastbasis.kernels.steps.arithmetic import Recurrence
from fastbasis.kernels.steps.stencils import Stencil, expand
from fastbasis.sources import Labels

CELL_DEGREE = 22
"""The degree of the polynomials that stand in for smooth functions on a small cell."""


class Roughness(NamedTuple):
    """The penalty ‖root @ coef‖². No root means the identity: ridge."""

    root: np.ndarray | None = None


def ridge_over(centers: np.ndarray) -> Roughness:
    """Ridge in which a centre counts once: k copies share a coefficient, at k times the cost."""
    rows = centers.reshape(len(centers), -1)
    if len(np.unique(rows[:, 0])) == len(rows):
        return Roughness()
    _, owners, copies = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    return Roughness(None if copies.max() == 1 else np.diag(np.sqrt(copies[owners.ravel()])))


class PolynomialForm(NamedTuple):
    """Polynomials as multi-indices into a recurrence. No recurrence means plain powers."""

    exponents: np.ndarray
    rule: Recurrence | None


class Boxes(NamedTuple):
    """Boxes that cover some rows of data, with a column for each input of a family."""

    low: np.ndarray
    high: np.ndarray
    sample: np.ndarray  # Some of the rows.
    negligible: float  # A function may be dropped where it is this small beside its largest value.


class Functions(ABC):
    """`size` functions of some inputs, with nothing left to learn from the data."""

    reads: Literal["numbers", "labels", "rows"] = "numbers"
    """Steps read numbers directly. Labels and whole rows go through `encode` first."""

    sums_to_one = False
    is_linear = False
    """Whether function j is input j."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def fill(
        self, program: Program, inputs: np.ndarray, outputs: np.ndarray, wrt: int | None = None
    ) -> None:
        """Add steps that put function j, or its derivative by input `wrt`, in slot `outputs[j]`."""

    def stencil(self, program: Program, inputs: np.ndarray, wrt: int | None = None) -> Stencil:
        """Add steps that compute the functions that may be non-zero at each row."""
        values = program.allocate(self.size)
        self.fill(program, inputs, values, wrt)
        return Stencil.dense(values, np.arange(self.size))

    @property
    def support(self) -> int:
        """How many values the stencil has."""
        return self.size

    def encode(self, data: Labels | np.ndarray, title: str) -> np.ndarray:
        """The columns that `fill` reads, from labels or from rows. `title` names the source."""
        raise NotImplementedError

    def labels(self, inputs: Sequence[str]) -> list[str]:
        """A name for each function, from the names of the inputs."""
        family = type(self).__name__.lower()
        return [f"{family}{index}({', '.join(inputs)})" for index in range(self.size)]

    def roughness(self) -> Roughness | None:
        """The default penalty, if the functions are flexible enough to need one."""
        return None

    def as_polynomial(self) -> PolynomialForm | None:
        """The functions as polynomials, which can be refitted in a better conditioned form."""
        return None

    def noise(self, magnitudes: np.ndarray, norms: np.ndarray, whole: float) -> float | np.ndarray:
        """The norm of what rounding leaves in a column near 0, for inputs up to these magnitudes.

        `norms` are those of the columns, with these functions along the last axis. `whole` is the
        constant's.
        """
        return 0.0

    def near(self, boxes: Boxes) -> np.ndarray | None:
        """Which functions reach each box, as an (n_boxes, size) mask. None if all do."""
        return None

    def smooth_span(self, sample: np.ndarray) -> float | np.ndarray:
        """The sides of a box on which polynomials of `CELL_DEGREE` match them, to rounding."""
        return 0.0


class LocalFunctions(Functions):
    """Functions of which few are non-zero at a row. They define `stencil` and `support` instead."""

    def fill(
        self, program: Program, inputs: np.ndarray, outputs: np.ndarray, wrt: int | None = None
    ) -> None:
        expand(program, self.stencil(program, inputs, wrt), outputs)
