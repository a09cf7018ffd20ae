"""The rate of fused multiply-adds that no kernel can exceed."""

import numpy as np

from fastbasis.kernels.jit import kernel
from fastbasis.kernels.target import WIDTH
from fastbasis.kernels.threads import run_workers, workers_for
from fastbasis.kernels.vector import fma, load, store


@kernel
def _repeat_fmas(worker: int, n_workers: int, tiles: np.ndarray, repeats: int) -> None:
    tile = tiles[worker]
    first, second, third = load(tile, 0, 0), load(tile, 1, 0), load(tile, 2, 0)
    number = tile[3, 0]
    for _ in range(repeats):
        first = fma(first, number, number)
        second = fma(second, number, number)
        third = fma(third, number, number)
    store(tile, 0, 0, first + second + third)


def fma_burst(repeats: int) -> int:
    """Do nothing but FMAs in registers, on all cores, and count the flops: the peak to aim at."""
    n_workers, repeats = workers_for(1e12), 32 * repeats
    run_workers(_repeat_fmas, n_workers, np.full((n_workers, 4, WIDTH), 0.5), repeats)
    return n_workers * repeats * 3 * WIDTH * 2
