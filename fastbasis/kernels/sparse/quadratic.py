"""φᵀΣφ for sparse rows φ, where only some entries of Σ are known."""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.jit import helper, kernel
from fastbasis.kernels.sparse.elimination import NONE, search
from fastbasis.kernels.threads import share_of


@helper
def _find(indptr: np.ndarray, indices: np.ndarray, row: int, column: int) -> int:
    start = indptr[np.uintp(row)]
    found = search(indices, start, indptr[np.uintp(row + 1)] - start, column)
    return NONE if found == NONE else start + found


@kernel
def quadratic_forms(
    worker: int,
    n_workers: int,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    out: np.ndarray,
) -> None:
    """The rows, and then Σ with sorted indices, are CSR arrays. An entry stands for its mirror too.

    A row that needs an entry which is not there gives −∞.
    """
    for row in share_of(worker, n_workers, len(out)):
        total = 0.0
        for first in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            for second in range(np.uintp(starts[row]), first + np.uintp(1)):
                product = values[first] * values[second]
                if product == 0.0:
                    continue
                later = max(columns[first], columns[second])
                earlier = min(columns[first], columns[second])
                place = _find(indptr, indices, later, earlier)
                if place == NONE:
                    place = _find(indptr, indices, earlier, later)
                if place == NONE:
                    total -= np.inf + product
                else:
                    total += product * data[np.uintp(place)] * (1.0 if first == second else 2.0)
        out[row] = total
