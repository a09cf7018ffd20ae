"""The multi-indices of a polynomial: checked and counted before any is listed."""

from __future__ import annotations

import functools
import math
from numbers import Real
from typing import Any

import numpy as np

from fastbasis.bases import arguments
from fastbasis.kernels.indices import count_indices, list_indices

MAX_DEGREE = 1000
_MAX_EXPONENTS = 400_000_000  # Entries in an array of multi-indices.
_QUICKLY_COUNTED = 30  # Up to this degree, for any q and any number of inputs.
_MAX_COUNTED = 1_000_000


def checked_truncation(degree: Any, max_interaction: Any, q: Any) -> tuple[int, int | None, float]:
    degree = arguments.count("degree", degree, least=0)
    if degree > MAX_DEGREE:
        raise ValueError(f"degree must be at most {MAX_DEGREE}, not {degree}. Try a Spline.")
    if not isinstance(q, Real) or not 0 < float(q) <= 1:
        raise ValueError(f"q must be a number above 0 and at most 1, not {q!r}.")
    most = None if max_interaction is None else arguments.count("max_interaction", max_interaction)
    return degree, most, float(q)


def _describe(n_inputs: int, degree: int) -> str:
    return f"A polynomial of degree {degree} in {n_inputs:,} inputs"


@functools.lru_cache(maxsize=256)
def count_exponents(n_inputs: int, degree: int, max_interaction: int | None, q: float) -> int:
    """The number of multi-indices. It refuses a set so large that even counting would be slow."""
    most = min(n_inputs, max_interaction or degree, math.ceil(degree**q))
    if q < 1 and degree > _QUICKLY_COUNTED:
        for size in range(2, most + 1):
            # With so many inputs in a term, the set holds every multi-index up to this degree.
            whole = int(degree * size ** (1 - 1 / q))
            if math.comb(whole + size, size) > _MAX_COUNTED:
                least = f"at least {count_indices(n_inputs, whole, size, 1.0):,}"
                what = _describe(n_inputs, degree)
                raise arguments.too_large(what, least, arguments.MAX_FUNCTIONS)
    return count_indices(n_inputs, degree, most, q)


def multi_indices(
    n_inputs: int, degree: int, *, max_interaction: int | None = None, q: float = 1.0
) -> np.ndarray:
    """The (M, D) exponents of `Polynomial`: every multi-index of total degree 1 to `degree`.

    >>> multi_indices(2, 2).tolist()
    [[1, 0], [0, 1], [2, 0], [1, 1], [0, 2]]
    """
    n_inputs = arguments.count("n_inputs", n_inputs)
    limits = checked_truncation(degree, max_interaction, q)
    size = count_exponents(n_inputs, *limits)
    arguments.check_size(_describe(n_inputs, degree), size, _MAX_EXPONENTS // n_inputs)
    return list_indices(n_inputs, *limits)


def checked_exponents(exponents: Any) -> np.ndarray:
    values = arguments.numbers("exponents", exponents, (1, 2))
    if (values != values.round()).any() or values.min() < 0 or values.max() > MAX_DEGREE:
        raise ValueError(f"exponents must be integers from 0 to {MAX_DEGREE}.")
    integers = values.astype(np.intp).reshape(len(values), -1)
    integers.setflags(write=False)
    return integers
