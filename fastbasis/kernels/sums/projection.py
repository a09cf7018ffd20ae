"""Qᵀz for a thin Q and very many targets, which are read where they lie and not through a tile."""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.jit import helper, kernel
from fastbasis.kernels.runner import aligned_zeros
from fastbasis.kernels.target import LANES, WIDTH
from fastbasis.kernels.threads import run_workers, share_of, workers_for
from fastbasis.kernels.vector import fma, load, store

_DEPTH = 8  # Rows that are added to the sums together.
_BAND = 256  # Targets whose values in those rows stay in L1.


@helper
def _add_band(
    factors: np.ndarray, band: np.ndarray, first: int, count: int, sums: np.ndarray
) -> None:
    """The last row of `sums` takes the squares."""
    for target in range(0, count, WIDTH):
        for function in range(factors.shape[1]):
            total = load(sums, function, first + target)
            for row in range(_DEPTH):
                total = fma(load(band, row, target), factors[row, function], total)
            store(sums, function, first + target, total)
        total = load(sums, len(sums) - 1, first + target)
        for row in range(_DEPTH):
            total = fma(load(band, row, target), load(band, row, target), total)
        store(sums, len(sums) - 1, first + target, total)


@kernel
def _project(
    worker: int,
    n_workers: int,
    orthogonal: np.ndarray,
    targets: np.ndarray,
    shift: np.ndarray,
    roots: np.ndarray,
    bands: np.ndarray,
    sums: np.ndarray,
) -> None:
    own, band = share_of(worker, n_workers, sums.shape[1] // _BAND), bands[worker]
    for start in range(0, len(targets), _DEPTH):
        for first in range(own.start * _BAND, own.stop * _BAND, _BAND):
            count, shifts = min(_BAND, len(shift) - first), shift[first:]
            for row in range(_DEPTH):
                values = targets[min(start + row, len(targets) - 1)][first:]
                root = roots[start + row]
                for target in range(count):
                    band[row, target] = (values[target] - shifts[target]) * root
            _add_band(orthogonal[start:], band, first, count, sums)


def project(
    orthogonal: np.ndarray, targets: np.ndarray, shift: np.ndarray, roots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`orthogonal.T @ z` and each column's ‖z‖², for `z = roots[:, None] * (targets - shift)`."""
    size, spare = orthogonal.shape[1], -len(targets) % _DEPTH
    n_bands = -(-len(shift) // _BAND)
    n_workers = min(workers_for(targets.size * (size + 4) / LANES), n_bands)
    padded = np.zeros((len(targets) + spare, size))
    padded[: len(targets)] = orthogonal
    sums = aligned_zeros(size + 1, n_bands * _BAND + 8)
    bands = aligned_zeros(n_workers, _DEPTH, _BAND + 8)
    run_workers(_project, n_workers, padded, targets, shift, np.pad(roots, (0, spare)), bands, sums)
    return sums[:-1, : len(shift)], sums[-1, : len(shift)]
