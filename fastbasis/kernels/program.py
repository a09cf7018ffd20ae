"""Programs: the steps that turn a tile of inputs into basis functions, and those into sums.

Steps are called by address, so each is compiled once, and a new program compiles nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numba
import numpy as np
from numpy.typing import ArrayLike

from fastbasis.kernels.jit import address_of, helper, kernel
from fastbasis.kernels.target import WIDTH

ZERO = 0
"""The slot that holds 0."""
UNWANTED = 1
"""The slot for results that nobody reads. A step may skip them."""
ONE = 2
"""The slot that holds 1 for each row, or NaN where one of the row's inputs is not finite."""

FIRST_COLUMN = 3
"""The slots from here on hold the columns of the data."""

Result = TypeVar("Result")
Span = tuple[int, int]
"""A stretch of memory: its first address and its end."""


class Step(NamedTuple):
    """The argument of every step. A step may compute up to `WIDTH - 1` rows past `n_rows`."""

    tile: np.ndarray
    n_rows: int
    inputs: np.ndarray  # The slots that it reads.
    outputs: np.ndarray  # The slots that it writes.
    params: np.ndarray  # Any other integers that it needs.
    table: np.ndarray  # A matrix of any floats that it needs.
    sums: np.ndarray  # The matrix that it may add to.
    next_inputs: Span  # Where the next tile's data lies, for a step with time to prefetch it.
    next_targets: Span


_MATRIX, _INDICES = numba.float64[:, ::1], numba.intp[::1]
_SPAN = numba.types.UniTuple(numba.intp, 2)
_STEP = numba.types.NamedTuple(
    (_MATRIX, numba.intp, _INDICES, _INDICES, _INDICES, _MATRIX, _MATRIX, _SPAN, _SPAN), Step
)
_NO_TABLE = np.empty((0, 0))


def step_kernel(function: Callable[[Step], None]) -> Callable[[], int]:
    """Declare a step. It is compiled when a program first uses it."""
    return functools.cache(functools.partial(address_of, kernel(function), (_STEP,)))


@helper
def in_whole_vectors(n_rows: int) -> int:
    """The rows that a step may compute: `n_rows`, rounded up to a multiple of `WIDTH`."""
    return (n_rows + WIDTH - 1) & -WIDTH


class Program:
    """A list of steps, and the slots that they use. The first slots hold the rows' columns."""

    def __init__(self, n_columns: int) -> None:
        self.n_slots = FIRST_COLUMN
        self.tile_rows: int | None = None  # A step may ask for a length. If not, the runner picks.
        self.columns = self.allocate(n_columns)
        self.cycles = 2.0 * n_columns  # The rough cost of a row.
        self._scratch = self.allocate(0)
        self._built: dict[Hashable, Any] = {}
        self._steps: list[tuple[int, ...]] = []
        self._arrays: list[np.ndarray] = []  # These keep the addresses in `_steps` valid.

    def without_steps(self) -> Program:
        """A program with the same slots, which can take this one's steps any number of times."""
        twin = Program(len(self.columns))
        twin.n_slots = self.n_slots
        return twin

    def add_steps_of(self, other: Program) -> None:
        self._steps += other._steps
        self._arrays += other._arrays
        self.cycles += other.cycles

    def allocate(self, count: int) -> np.ndarray:
        """Reserve consecutive slots."""
        self.n_slots += count
        return np.arange(self.n_slots - count, self.n_slots)

    def scratch(self, count: int) -> np.ndarray:
        """Consecutive slots that the next call of this method may hand out again."""
        if len(self._scratch) < count:
            self._scratch = self.allocate(count)
        return self._scratch[:count]

    def once(self, key: Hashable, build: Callable[[], Result]) -> Result:
        """Call `build` the first time for this key, so that its steps are not added twice."""
        if key not in self._built:
            self._built[key] = build()
        return self._built[key]

    def add(
        self,
        step: Callable[[], int],
        inputs: ArrayLike,
        outputs: ArrayLike,
        table: ArrayLike = _NO_TABLE,
        *,
        params: ArrayLike = (),
        cycles: float,
    ) -> None:
        """Append a step, which costs about `cycles` for each row. See `Step` for the arguments."""
        lists = [np.ascontiguousarray(numbers, np.intp) for numbers in (inputs, outputs, params)]
        table = np.ascontiguousarray(table, np.float64)
        self._arrays += [*lists, table]
        places = [field for numbers in lists for field in (numbers.ctypes.data, numbers.size)]
        self._steps.append((step(), *places, table.ctypes.data, *table.shape))
        self.cycles += cycles
        vars(self).pop("listing", None)

    @functools.cached_property
    def listing(self) -> np.ndarray:
        """A row for each step: its address, then the address and shape of each of its arrays."""
        return np.array(self._steps, np.intp).reshape(-1, 10)
