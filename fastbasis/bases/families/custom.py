"""`Custom`: the user's own functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastbasis.bases.family import Family
from fastbasis.kernels.program import Program
from fastbasis.kernels.steps.arithmetic import multiply


class Custom(Family):
    """Any NumPy function from (n, D) rows to (n, M) values, or to (n,) for one function.

    It is called a block of rows at a time, so each row's values must depend on that row alone. To
    learn M it is first called on a row of ones or, if it cannot take that, on no rows. A model
    with such a term cannot be saved, and has no gradient.

    >>> Custom(np.sqrt)([[4, 9]])
    array([[2., 3.]])
    """

    reads = "rows"
    function: Callable[[np.ndarray], Any]

    def __init__(self, function: Callable[[np.ndarray], Any]) -> None:
        if not callable(function):
            raise TypeError(f"Custom takes a function from rows to values, not {function!r}.")
        self._define(function=function)

    def count(self, n_inputs: int) -> int | None:
        return None if self.schema is None else self._width

    @functools.cached_property
    def _width(self) -> int:
        with np.errstate(all="ignore"):
            try:
                return self._values(np.ones((1, self.n_inputs))).shape[1]
            except (ValueError, ArithmeticError):  # 1 is outside its domain.
                return self._values(np.empty((0, self.n_inputs))).shape[1]

    def _values(self, rows: np.ndarray) -> np.ndarray:
        values = np.asarray(self.function(rows))
        if values.dtype.kind not in "biuf":
            raise TypeError(f"{self!r} must return real numbers, not {values.dtype}.")
        if values.ndim not in (1, 2) or len(values) != len(rows) or values.shape[1:] == (0,):
            raise ValueError(
                f"{self!r} returned shape {values.shape} for {len(rows)} rows. It must return an "
                f"(n, M) array: a row of values for each row of inputs."
            )
        return np.require(values[:, None] if values.ndim == 1 else values, np.float64, "A")

    def encode(self, data: np.ndarray, title: str) -> np.ndarray:
        usable = np.isfinite(data).all(axis=1)
        if not usable.any():
            return np.full((len(data), self.size), np.nan)
        # The function never sees a missing value. Those rows come out as NaN all the same.
        data[~usable] = data[usable.argmax()]
        values = self._values(np.ascontiguousarray(data))
        if values.shape[1] != self.size:
            raise ValueError(
                f"{self!r} returned {values.shape[1]} columns, but {self.size} before. It must "
                f"return the same functions for any rows."
            )
        return values

    def fill(
        self, program: Program, inputs: np.ndarray, outputs: np.ndarray, wrt: int | None = None
    ) -> None:
        multiply(program, outputs, inputs)

    def labels(self, inputs: Sequence[str]) -> list[str]:
        name = getattr(self.function, "__name__", "custom").replace("<lambda>", "custom")
        return [f"{name}({', '.join(inputs)})[{index}]" for index in range(self.size)]
